//! The meter: opens a request's record, and completes it from the response as the agent reads that.

use bytes::Bytes;
use http::Request;
use spendgate_core::replay::Arrival;
use spendgate_wire::ModelCall;
use tower::ServiceExt;

use super::client::{Client, Outcome};
use super::exchange::{Call, Exchange, Stage};
use super::watch;
use crate::Session;

pub(super) fn open(
    session: &Session,
    arrival: Arrival,
    call: ModelCall,
    request: Request<Bytes>,
    client: Client,
) -> Box<Call> {
    let attempt = session.open(arrival);
    let count = request.headers().get("x-stainless-retry-count");
    attempt.edit(|record| record.sdk_retry = count.is_some_and(|count| count != "0"));
    Box::new(Call { exchange: Box::new(Exchange { attempt, call }), request, client, holds_reply: false })
}

pub(super) async fn pass(call: Box<Call>, next: impl Stage) -> Outcome {
    let answer = next.oneshot(call).await?;
    if !answer.is_refusal {
        return Ok(watch::watched(*answer.exchange, answer.response, answer.hides_usage));
    }
    drop(answer.exchange);
    // An agent that loops on refusals must leave room for whoever is to stop it.
    tokio::task::yield_now().await;
    Ok(answer.response)
}
