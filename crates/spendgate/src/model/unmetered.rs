//! Requests that are not spend: token counts, and endpoints that no dialect knows.

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use spendgate_core::replay::Arrival;
use spendgate_core::{Answer, Bill, Fit, RecordKind, Reply, Source};
use spendgate_wire::{ModelCall, Rendered, unmetered};
use tower::BoxError;

use super::client::{self, Client, Outcome};
use super::respond::respond;
use crate::session::Attempt;
use crate::{Body, Session};

pub(super) async fn count(
    session: &Session,
    call: &ModelCall,
    asked: &spendgate_core::Request,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    if session.source() == Source::Live {
        return client(request).await;
    }
    let tokens = session.state().builder.estimator().input(asked);
    Ok(respond(call.render_count(tokens)))
}

pub(super) async fn pass(
    session: &Session,
    arrival: Arrival,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    let asked = unmetered::request(request.method(), request.uri(), request.headers(), request.body());
    let attempt = session.open(Arrival { kind: RecordKind::Unmetered, request: asked, ..arrival });
    exchange(attempt, request, client).await
}

/// Answers an open attempt, from the provider or the recording.
pub(super) async fn exchange(mut attempt: Attempt, request: Request<Bytes>, client: Client) -> Outcome {
    let session = &attempt.session.clone();
    attempt.edit(|record| record.had_no_effect = unmetered::is_free(request.method(), request.uri()));
    if let Err(why) = attempt.admit_unpriced() {
        attempt.refuse(&why, true);
        return Ok(respond(Rendered::refusal(&why)));
    }
    attempt.deliver(Reply::default(), None);
    let path = request.uri().path().to_owned();
    let response = if attempt.is_live() {
        let host = client::host(&request);
        let sent = client(request).await;
        let response = sent
            .inspect_err(|error| attempt.deliver(Reply::default(), Some(client::failure_of(error, &host))))?;
        if session.plan().records { recorded(attempt, response) } else { response }
    } else {
        let answer = replayed(&attempt);
        attempt.bill(Bill::default(), || answer.clone());
        answer.as_ref().map(Rendered::stored).map_or_else(not_recorded, respond)
    };
    if !response.status().is_success() || !session.awaits_replies(&path) {
        return Ok(response);
    }
    // The body is read whole, since the agent's next request may continue it at once.
    let (mut head, mut body) = whole(response).await?;
    session.settle_fetched(&path, &head.headers, &body);
    if let Some(results) = session.state().batches.with_own_keys(&path, &body) {
        head.headers.insert(http::header::CONTENT_LENGTH, results.len().into());
        body = results.into();
    }
    Ok(self::response(head, body))
}

pub(super) async fn whole(response: Response<Body>) -> Result<(Parts, Bytes), BoxError> {
    let (head, body) = response.into_parts();
    Ok((head, body.collect().await?.to_bytes()))
}

pub(super) fn response(head: Parts, body: Bytes) -> Response<Body> {
    Response::from_parts(head, Body::new(Full::new(body)))
}

/// Finds the recorded answer. A changed request gets the endpoint's recorded answer too, so that the run can go on.
/// The judge reports it.
fn replayed(attempt: &Attempt) -> Option<Answer> {
    let recording = attempt.session.plan().replies.recording()?;
    let exchanges = recording.exchanges();
    let chosen = attempt.read(|record, _| match record.fit {
        Fit::Same(chosen) | Fit::Drifted(chosen) => Some(chosen),
        _ => exchanges.iter().position(|exchange| exchange.request.callee == record.request.callee),
    });
    let answer = chosen.and_then(|chosen| attempt.restored(recording, &exchanges[chosen]).answer.clone());
    let plan = attempt.session.plan();
    // Under a fault, the checks must know that the agent has left the recording.
    if answer.is_none()
        && (plan.chaos.is_some() || plan.load.is_some())
        && attempt.read(|record, _| record.may_cost_unseen())
    {
        attempt.edit(|record| record.source = Source::Synthetic);
    }
    answer
}

/// Marks the response to a request that the recording has no answer to.
#[derive(Clone, Copy, Debug)]
pub struct NotRecorded;

fn not_recorded() -> Response<Body> {
    let why = "no reply to this request is recorded, and only a live run reaches a provider";
    let mut response = respond(Rendered::own_error(404, "not_found", why));
    response.extensions_mut().insert(NotRecorded);
    response
}

/// Keeps a copy of a body as it passes.
struct BodyCopy {
    attempt: Attempt,
    status: u16,
    headers: HeaderMap,
    bytes: Vec<u8>,
}

fn recorded(attempt: Attempt, response: Response<Body>) -> Response<Body> {
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let mut copy = BodyCopy { attempt, status, headers, bytes: Vec::new() };
    response.map(|body| Body::new(body.inspect_frame(move |frame| copy.push(frame.data_ref()))))
}

impl BodyCopy {
    fn push(&mut self, chunk: Option<&Bytes>) {
        self.bytes.extend_from_slice(chunk.map_or(&[], |chunk| chunk));
    }
}

impl Drop for BodyCopy {
    fn drop(&mut self) {
        self.attempt
            .bill(Bill::default(), || Some(unmetered::answer(self.status, &self.headers, &self.bytes)));
    }
}
