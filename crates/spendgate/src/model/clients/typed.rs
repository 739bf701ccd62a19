//! A client with types of its own. Its request passes the stages as a Chat Completions request, and what comes back
//! is read as its response or its error.

use std::any::Any;
use std::fmt::Display;

use bytes::Bytes;
use http::{Method, Request, Uri};
use http_body_util::BodyExt;
use spendgate_core::Failure;
use spendgate_core::replay::Arrival;
use spendgate_wire::{End, Json, ModelCall, Reader, Rendered, Route};
use tokio::sync::oneshot;
use tower::Service;

use crate::intercept::{Answering, Intercept, Models};
use crate::model::client::{Described, Outcome, Sending};
use crate::model::respond::{Break, respond};
use crate::model::{meter, pipeline};
use crate::session::route_of;
use crate::{Error, ModelError, ModelRequest, Reply, Session};

const PATH: &str = "/chat/completions";
const UPSTREAM: &str = "typed client";
const CANNOT_GROW: &str = "a live stress run cannot add history to a typed request; stress a replay, or wrap the HTTP client below it";

#[diagnostic::do_not_recommend]
impl<S, Q: ModelRequest> Intercept<S, Models> for Q
where
    S: Service<Q, Response = Q::Response, Future: Send> + Send + 'static,
    S::Error: From<Q::Error> + Display + Send + 'static,
{
    type Response = Q::Response;
    type Error = S::Error;

    fn error_of(inner: S::Error) -> S::Error {
        inner
    }

    fn through(self, session: Session, mut inner: S) -> Answering<Self, S, Models> {
        Box::pin(async move {
            let mut request = Request::new(Bytes::from(self.prompt().into_body()));
            let (session, body) = (session.current(request.body().len()), request.body().clone());
            *request.uri_mut() = Uri::from_static(PATH);
            *request.method_mut() = Method::POST;
            let Route::Model(call, mut asked) = route_of(&request, session.plan().routes.as_deref()) else {
                unreachable!("the path is that of a model");
            };
            asked.takes_only_real_replies = Q::response(&Reply::new("Any text.")).is_none();

            let (keep, mut kept) = oneshot::channel();
            let (of_client, wiring) = (call.clone(), session.clone());
            let send = move |sent: Request<Bytes>| -> Sending {
                Box::pin(async move {
                    if *sent.body() != body {
                        return Ok(respond(Rendered::refusal(
                            &wiring.set_config_error(CANNOT_GROW).to_string(),
                        )));
                    }
                    let real = inner.call(self).await;
                    let (outcome, document) = match &real {
                        Ok(response) => {
                            let document = Q::reply(response).into_document(&of_client);
                            (Ok(respond(Rendered::json(200, &document))), Some(document))
                        }
                        Err(error) => {
                            let meaning = (error as &dyn Any).downcast_ref().and_then(Q::classify);
                            let message = error.to_string();
                            (as_if_over_http(meaning, wiring.state().scrubber.scrub(&message)), None)
                        }
                    };
                    let _ = keep.send((real, document));
                    outcome
                })
            };
            let arrival = Arrival { request: asked, upstream: UPSTREAM.into(), ..Arrival::default() };
            let opened = meter::open(&session, arrival, call.clone(), request, Box::new(send));
            let (part, index) = (opened.in_flight.attempt.session.clone(), opened.in_flight.attempt.index);
            let was_struck = || part.state().builder.record(index).fault.is_some();
            let got = read(&call, meter::pass(opened, pipeline::stages()).await).await;
            let error = match (got, kept.try_recv().ok()) {
                (_, Some((Err(error), _))) => return Err(error),
                (Ok(got), Some((Ok(response), real))) if Some(&got) == real.as_ref() => return Ok(response),
                (Ok(got), _) => match Q::response(&Reply::of_document(&call, &got)) {
                    Some(response) => return Ok(response),
                    // A fault has left what the client would not parse.
                    None if was_struck() => ModelError::Malformed,
                    None => ModelError::Refused(session.set_config_error(&cannot_answer::<Q>()).to_string()),
                },
                (Err(error), _) => error,
            };
            Err(Q::error(error).into())
        })
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Models> {
        Box::pin(inner.call(self))
    }

    fn refusal(why: Error) -> S::Error {
        Q::error(ModelError::Refused(why.to_string())).into()
    }
}

fn cannot_answer<Q>() -> String {
    format!(
        "a reply cannot be played back, since `ModelRequest::response` of {} gave None; build the response there, \
         record again if its type has changed, or run live",
        std::any::type_name::<Q>()
    )
}

/// Turns the client's own error into what the stages would have met over HTTP.
fn as_if_over_http(meaning: Option<ModelError>, message: String) -> Outcome {
    let meaning = meaning.unwrap_or(ModelError::TimedOut);
    let status = meaning.status().map_err(|kind| Described(Failure::new(kind, &message)))?;
    let mut rendered = Rendered::json(status, &Json::Null.with("error", Json::Null.with("message", message)));
    if let ModelError::RateLimited { retry_after: Some(wait) } = meaning {
        rendered = rendered.with_header("retry-after-ms", wait.as_millis());
    }
    Ok(respond(rendered))
}

/// Returns the document that the stages answered with.
async fn read(call: &ModelCall, outcome: Outcome) -> Result<Json, ModelError> {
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
