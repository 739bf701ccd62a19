//! A request's path, its body and the reply's body, each ended by a zero byte.

#![no_main]

use http::{HeaderMap, Method, Uri};
use spendgate_core::cost::Estimator;
use spendgate_wire::{End, Reader, Route, UsageFilter, unmetered};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let parts: Vec<&[u8]> = data.splitn(3, |&byte| byte == 0).collect();
    let [path, body, reply] = parts[..] else { return };
    let (Ok(uri), headers) = (Uri::try_from(path), HeaderMap::new()) else { return };
    let Route::Model(call, request) = Route::of(&Method::POST, &uri, &headers, body) else {
        unmetered::request(&Method::POST, &uri, &headers, body);
        unmetered::answer(200, &headers, reply);
        return;
    };
    call.with_earlier_turns(&headers, body, &["Asked.".into(), "Answered.".into()]);
    call.asking_for_usage(&headers, body);
    let (mut head, ()) = http::Request::post(uri).body(()).unwrap().into_parts();
    let _ = call.asking(&"gpt-4o-mini".parse().unwrap(), &mut head, body);
    let read = |chunk_bytes: usize| {
        let (mut reader, mut filter) = (Reader::new(&call, 200, &headers), UsageFilter::default());
        for chunk in reply.chunks(chunk_bytes) {
            reader.push(chunk);
            filter.push(chunk);
        }
        reader.finish(End::Complete)
    };
    let (whole, split, estimator) = (read(usize::MAX), read(13), Estimator::default());
    assert_eq!(whole.bill(&request, &estimator), split.bill(&request, &estimator));
    whole.answer();
    call.render(whole.document());
});
