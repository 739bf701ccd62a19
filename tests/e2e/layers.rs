//! The layers keep Tower's contract, and settle every attempt once.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde_json::json;
use spendgate::report::{Basis, FailureKind};
use spendgate::{Breaker, Session, ToolCall, ToolResult};
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::in_process::{Sent, chat, chat_reply, no_provider};
use crate::support::chat_request;

const SECOND: Duration = Duration::from_secs(1);

async fn slow_provider(_: Sent) -> Result<Response<Full<Bytes>>, Infallible> {
    sleep(SECOND).await;
    Ok(Response::new(chat_reply("Done.", 100, 7).to_string().into()))
}

/// Sends an event each second.
async fn streaming_provider(
    _: Sent,
) -> Result<Response<impl http_body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let piece =
        json!({ "model": "gpt-4o", "choices": [{ "index": 0, "delta": { "content": "Refunded it. " } }] });
    let end = json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "stop" }] });
    let usage = json!({ "choices": [], "usage": { "prompt_tokens": 100, "completion_tokens": 7 } });
    let events = [&piece, &piece, &end, &usage].map(ToString::to_string).into_iter().chain(["[DONE]".into()]);
    Ok(Response::new(StreamBody::new(stream::iter(events).then(|data| async move {
        sleep(SECOND).await;
        Ok(Frame::data(Bytes::from(format!("data: {data}\n\n"))))
    }))))
}

#[tokio::test(start_paused = true)]
async fn readiness_is_the_wrapped_services() {
    let session = Session::new();
    let mut model = session.model_layer().layer(ConcurrencyLimit::new(service_fn(slow_provider), 1));
    let mut other = model.clone();
    // A concurrency limit panics if it is called on a clone that was not made ready.
    let first = ServiceExt::<Sent>::ready(&mut model).await.unwrap().call(chat(chat_request(false)));
    assert!(ServiceExt::<Sent>::ready(&mut other).now_or_never().is_none());
    first.await.unwrap();
    assert!(ServiceExt::<Sent>::ready(&mut other).now_or_never().is_some());

    let tool = service_fn(|_| async { Ok::<_, Infallible>(ToolResult::ok("1")) });
    let mut tools = session.tool_layer().layer(ConcurrencyLimit::new(tool, 1));
    let mut other = tools.clone();
    let first = tools.ready().await.unwrap().call(ToolCall::new("count", json!({})));
    assert!(other.ready().now_or_never().is_none());
    first.await.unwrap();
    assert!(other.ready().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn each_event_of_a_stream_passes_when_it_arrives() {
    let session = Session::builder().record().breaker(Breaker::max_cost(1.0)).build();
    let model = session.model_layer().layer(service_fn(streaming_provider));
    let started = Instant::now();
    let mut body = model.oneshot(chat(chat_request(true))).await.unwrap().into_body();
    let mut arrivals = Vec::new();
    while body.frame().await.is_some() {
        arrivals.push(started.elapsed().as_secs());
    }
    // The fourth is the usage that the client did not ask for.
    assert_eq!(arrivals, [1, 2, 3, 5]);
    drop(body);
    let metrics = session.metrics();
    assert_eq!((metrics.requests, metrics.total_tokens, metrics.basis), (1, Some(107), Basis::Reported));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_dropped_is_still_counted() {
    let session = Session::new();
    let plain = session.model_layer().layer(service_fn(slow_provider));
    assert!(timeout(SECOND / 2, plain.oneshot(chat(chat_request(false)))).await.is_err());
    let streaming = session.model_layer().layer(service_fn(streaming_provider));
    let mut body = streaming.oneshot(chat(chat_request(true))).await.unwrap().into_body();
    body.frame().await;
    assert_eq!(session.metrics().total_tokens, None, "a reply on its way is not free");
    drop(body);

    let report = session.report("dropped");
    assert_eq!((report.metrics.requests, report.metrics.retries), (2, 1));
    for entry in report.ledger {
        let usage = entry.usage.unwrap();
        assert!(
            usage.input_tokens > 0 && usage.output_tokens > 0 && entry.basis == Basis::Estimated,
            "{entry:?}"
        );
        assert_eq!(entry.failure.unwrap().kind, FailureKind::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn one_breaker_caps_several_sessions() {
    let (breaker, reached) = (Breaker::max_requests(2), Arc::new(AtomicUsize::new(0)));
    let mut statuses = Vec::new();
    for _ in 0..3 {
        let reached = reached.clone();
        let provider = service_fn(move |request| {
            reached.fetch_add(1, SeqCst);
            slow_provider(request)
        });
        let model = Session::builder().breaker(breaker.clone()).build().model_layer().layer(provider);
        statuses.push(model.oneshot(chat(chat_request(false))).await.unwrap().status());
    }
    assert_eq!(statuses, [200, 200, 429]);
    assert!(breaker.is_open() && reached.load(SeqCst) == 2);
}

#[tokio::test(start_paused = true)]
async fn models_and_tools_are_recorded_and_replayed() {
    let call = || ToolCall::new("get_order", json!({ "id": 7 }));
    let live = Session::builder().record().build();
    let response =
        live.model_layer().layer(service_fn(slow_provider)).oneshot(chat(chat_request(false))).await;
    let said = response.unwrap().into_body().collect().await.unwrap().to_bytes();
    let tool = service_fn(|_| async { Ok::<_, Infallible>(ToolResult::ok("paid")) });
    live.tool_layer().layer(tool).oneshot(call()).await.unwrap();

    let replay = Session::builder().replay(&live.recording()).unwrap().replay_tools().build();
    let response =
        replay.model_layer().layer(service_fn(no_provider)).oneshot(chat(chat_request(false))).await;
    assert_eq!(response.unwrap().into_body().collect().await.unwrap().to_bytes(), said);
    let absent = replay.tool_layer().layer(service_fn(|_| async { Err::<ToolResult, _>("the tool ran") }));
    assert_eq!(absent.clone().oneshot(call()).await.unwrap().content, "paid");
    let unrecorded = absent.oneshot(ToolCall::new("get_order", json!({ "id": 8 }))).await;
    assert!(unrecorded.unwrap_err().to_string().contains("not in the recording"));
    assert_eq!(replay.metrics().cost_usd, live.metrics().cost_usd);
}

#[tokio::test(start_paused = true)]
async fn a_billed_fault_reaches_the_provider_and_a_refused_one_does_not() {
    for (kind, billed) in [("rate-limit", 0), ("timeout", 107), ("malformed-json", 107)] {
        let session = Session::builder().chaos(&format!("[[fault]]\nkind = \"{kind}\""), 1).unwrap().build();
        let started = Instant::now();
        let outcome =
            session.model_layer().layer(service_fn(slow_provider)).oneshot(chat(chat_request(false))).await;
        assert_eq!(
            (outcome.is_err(), started.elapsed() >= SECOND),
            (kind == "timeout", billed > 0),
            "{kind}"
        );
        drop(outcome);
        assert_eq!(session.metrics().total_tokens, Some(billed), "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_agent_is_not_ended_before_its_paid_replies_have_shown_their_cost() {
    let session = Session::builder().breaker(spendgate::Breaker::max_requests(1)).build();
    let slow = session.model_layer().layer(service_fn(|_: Sent| async {
        tokio::time::sleep(Duration::from_secs(20)).await;
        Ok::<_, BoxError>(Response::new(Full::<Bytes>::from(chat_reply("Done.", 4807, 9).to_string())))
    }));
    let ask = async || slow.clone().oneshot(chat(chat_request(false))).await?.into_body().collect().await;
    let agent = async {
        let _ = tokio::join!(ask(), ask());
        std::future::pending().await
    };
    tokio::select! {
        () = agent => {}
        () = session.must_be_stopped() => {}
    }
    assert_eq!(session.metrics().input_tokens, Some(4807));
}
