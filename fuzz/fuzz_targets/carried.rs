//! A path, a request's body and the reply's body, each ended by a zero byte. They are read as a batch, as messages of a
//! WebSocket, and as an exchange with a host that has no model.

#![no_main]

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use spendgate_core::util::Scrubber;
use spendgate_wire::batch::{Carried, Pending, Submission};
use spendgate_wire::host::{HostAnswer, HostRequest};
use spendgate_wire::socket::{FromClient, FromProvider, Messages};

const MEDIA_TYPES: [&str; 3] =
    ["application/json", "multipart/form-data; boundary=cut", "application/x-www-form-urlencoded"];

fn as_a_batch(uri: &Uri, headers: &HeaderMap, body: &[u8], reply: &[u8]) {
    let Some(made) = Submission::of(&Method::POST, uri, headers, body) else { return };
    let (Carried::Upload(items) | Carried::Requests(items)) = &made.carried else { return };
    let (mut pending, results) = (Pending::default(), "/batches/b1/results");
    made.id(headers, reply);
    pending.add(&made, "b1".into(), items.iter().cloned().enumerate());
    pending.finish(results, headers, reply);
    assert!(pending.finish(results, headers, reply).is_empty(), "no result is billed twice");
    pending.add_replayed(&made, "b1".into(), [("a".into(), "b".into())].into());
    pending.with_own_keys(results, reply);
}

fn as_messages(body: &[u8], reply: &[u8]) {
    let (FromClient::Request(lane, _) | FromClient::Unknown(lane, _)) = FromClient::read(body);
    lane.request(body);
    lane.error(429, &HeaderMap::new(), reply);
    let event = FromProvider::read(String::from_utf8_lossy(reply).into_owned()).to_sse();
    Messages::new(lane).push(&event);
}

fn as_another_host(uri: &Uri, headers: &HeaderMap, body: &[u8], reply: &[u8]) {
    let (mut request, mut scrubber) = (Request::new(body), Scrubber::default());
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
        (Method::POST, uri.clone(), headers.clone());
    let (mut head, ()) = Response::new(()).into_parts();
    head.headers = headers.clone();
    let variables = HostRequest::read(&request, &mut scrubber).variables;
    let answer = HostAnswer::read(&head, reply, variables, &mut scrubber);
    answer.stored();
    answer.into_response();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let parts: Vec<&[u8]> = data.splitn(3, |&byte| byte == 0).collect();
    let [path, body, reply] = parts[..] else { return };
    let Ok(uri) = Uri::try_from([b"https://shop.test", path].concat()) else { return };
    as_messages(body, reply);
    for media_type in MEDIA_TYPES {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))]);
        as_a_batch(&uri, &headers, body, reply);
        as_another_host(&uri, &headers, body, reply);
    }
});
