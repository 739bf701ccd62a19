//! The meter: opens a request's record, and completes it from the response as the agent reads that.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use spendgate_core::replay::Arrival;
use spendgate_wire::ModelCall;
use tower::ServiceExt;

use super::client::{Client, Outcome};
use super::stage::{Call, InFlight, Stage};
use super::watch;
use crate::{Body, Session};

pub(super) fn open(
    session: &Session,
    arrival: Arrival,
    call: ModelCall,
    request: Request<Bytes>,
    client: Client,
) -> Box<Call> {
    let attempt = session.open(arrival);
    let count = request.headers().get("x-stainless-retry-count");
    attempt.edit(|record| {
        (record.is_from_sdk, record.sdk_retry) = (count.is_some(), count.is_some_and(|count| count != "0"));
    });
    Box::new(Call { in_flight: Box::new(InFlight { attempt, call }), request, client, holds_reply: false })
}

pub(super) async fn pass(call: Box<Call>, next: impl Stage) -> Outcome {
    let answer = next.oneshot(call).await?;
    if !answer.is_refusal {
        let holds_others_up = answer.in_flight.attempt.holds_others_up();
        let response = watch::watched(*answer.in_flight, answer.response, answer.hides_usage);
        return Ok(if holds_others_up { response.map(read_ahead) } else { response });
    }
    drop(answer.in_flight);
    // Yield, so that an agent that loops on refusals cannot starve the task that would stop it.
    tokio::task::yield_now().await;
    Ok(answer.response)
}

/// Reads a reply whether or not the agent does. The agent may be waiting for a request that waits for this reply.
fn read_ahead(mut body: Body) -> Body {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return body };
    let (sender, mut frames) = tokio::sync::mpsc::unbounded_channel();
    runtime.spawn(async move {
        while let Some(frame) =
            tokio::select! { biased; () = sender.closed() => None, frame = body.frame() => frame }
        {
            let _ = sender.send(frame);
        }
    });
    let frames = stream::poll_fn(move |cx| frames.poll_recv(cx)).then(|frame| async {
        // A server drops what it has not flushed when a body fails.
        if frame.is_err() {
            tokio::task::yield_now().await;
        }
        frame
    });
    Body::new(StreamBody::new(frames))
}
