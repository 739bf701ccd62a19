//! A typed request passes the stages as a Chat Completions request, and what comes back is read as its response or
//! its error.

use std::any::Any;
use std::fmt::Display;

use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body_util::BodyExt;
use spendgate_core::Failure;
use spendgate_core::ledger::FaultKind;
use spendgate_core::replay::Arrival;
use spendgate_wire::{End, Json, ModelCall, Reader, Rendered, Route};
use tower::{BoxError, Service};

use crate::model::client::{Described, Outcome, Sending};
use crate::model::respond::{Break, respond};
use crate::model::{meter, pipeline};
use crate::session::route_of;
use crate::{ModelError, ModelRequest, Session};

const PATH: &str = "/chat/completions";
const UPSTREAM: &str = "typed client";
const CANNOT_GROW: &str = "a live stress run cannot add history to a typed request; stress a replay, or wrap the HTTP client below it";

/// A service that takes the requests of a typed client.
pub trait TypedClient<Q: ModelRequest>:
    Service<Q, Response = Q::Response, Error: From<Q::Error> + Display + Send + 'static, Future: Send>
    + Send
    + 'static
{
}

impl<S, Q: ModelRequest> TypedClient<Q> for S where
    S: Service<Q, Response = Q::Response, Error: From<Q::Error> + Display + Send + 'static, Future: Send>
        + Send
        + 'static
{
}

/// A typed request that has passed the stages.
pub(super) struct Passed {
    pub(super) call: ModelCall,
    pub(super) is_live: bool,
    /// The part of the session that has its record, and the index of that.
    record: (Session, usize),
}

impl Passed {
    pub(super) fn fault(&self) -> Option<FaultKind> {
        self.record.0.state().builder.record(self.record.1).fault
    }
}

/// Passes a prompt through the stages. `send` calls the client, if the request gets that far.
pub(super) async fn through_the_stages<F: Future<Output = Outcome> + Send + 'static>(
    session: &Session,
    prompt: String,
    takes_only_real_replies: bool,
    send: impl FnOnce(ModelCall, Session) -> F + Send + 'static,
) -> (Passed, Outcome) {
    let mut request = Request::new(Bytes::from(prompt));
    let (session, body) = (session.current(request.body().len()), request.body().clone());
    *request.uri_mut() = Uri::from_static(PATH);
    *request.method_mut() = Method::POST;
    let Route::Model(call, mut asked) = route_of(&request, session.plan().routes.as_deref()) else {
        unreachable!("the path is that of a model");
    };
    asked.takes_only_real_replies = takes_only_real_replies;
    let (of_client, wiring) = (call.clone(), session.clone());
    let send = move |sent: Request<Bytes>| -> Sending {
        if *sent.body() == body {
            return Box::pin(send(of_client, wiring));
        }
        let refusal = Rendered::refusal(&wiring.set_config_error(CANNOT_GROW).to_string());
        Box::pin(std::future::ready(Ok(respond(refusal))))
    };
    let arrival = Arrival { request: asked, upstream: UPSTREAM.into(), ..Arrival::default() };
    let opened = meter::open(&session, arrival, call.clone(), request, Box::new(send));
    let attempt = &opened.in_flight.attempt;
    let passed =
        Passed { call, is_live: attempt.is_live(), record: (attempt.session.clone(), attempt.index) };
    (passed, meter::pass(opened, pipeline::stages()).await)
}

/// Finds the client's own error, also where a layer in between has boxed it.
fn own_error<Q: ModelRequest>(error: &dyn Any) -> Option<&Q::Error> {
    error.downcast_ref().or_else(|| {
        let boxed: &(dyn std::error::Error + 'static) = error.downcast_ref::<BoxError>()?.as_ref();
        std::iter::successors(Some(boxed), |error| error.source()).find_map(|error| error.downcast_ref())
    })
}

/// Turns the client's own error into what the stages would have met over HTTP.
pub(super) fn as_if_over_http<Q: ModelRequest, E: Any + Display>(error: &E, session: &Session) -> Outcome {
    let meaning = own_error::<Q>(error).and_then(Q::classify).unwrap_or(ModelError::TimedOut);
    let message = error.to_string();
    let message = session.state().scrubber.scrub(&message);
    let status = meaning.status().map_err(|kind| Described(Failure::new(kind, &message)))?;
    let mut rendered = Rendered::json(status, &Json::Null.with("error", Json::Null.with("message", message)));
    if let ModelError::RateLimited { retry_after: Some(wait) } = meaning {
        rendered = rendered.with_header("retry-after-ms", wait.as_millis());
    }
    Ok(respond(rendered))
}

/// Returns the document that the stages answered with.
pub(super) async fn read(call: &ModelCall, outcome: Outcome) -> Result<Json, ModelError> {
    let broken = |error| match Break::of(&error) {
        Some(Break::AtOnce) => ModelError::Unreachable,
        _ => ModelError::TimedOut,
    };
    let (head, body) = outcome.map_err(broken)?.into_parts();
    let mut reader = Reader::new(call, head.status.as_u16(), &head.headers);
    reader.push(&body.collect().await.map_err(broken)?.to_bytes());
    let observed = reader.finish(End::Complete);
    match &observed.failure {
        None => Ok(observed.document().clone()),
        Some(failure) if head.headers.contains_key("x-should-retry") => {
            Err(ModelError::Refused(failure.message.trim_start_matches("spendgate: ").into()))
        }
        Some(failure) => Err(ModelError::of(failure)),
    }
}
