//! A client with types of its own, and its requests for a whole reply.

use std::sync::Arc;

use spendgate_wire::{ModelCall, Rendered};
use tokio::sync::oneshot;

use super::typed_stages::{TypedClient, as_if_over_http, read, through_the_stages};
use super::typed_stream;
use crate::intercept::{Answering, Intercept, Models};
use crate::model::respond::respond;
use crate::session::Unread;
use crate::{Error, ModelError, ModelRequest, Reply, Session};

#[diagnostic::do_not_recommend]
impl<S: TypedClient<Q>, Q: ModelRequest> Intercept<S, Models> for Q {
    type Response = Q::Response;
    type Error = S::Error;

    fn error_of(inner: S::Error) -> S::Error {
        inner
    }

    fn through(self, session: Session, inner: S) -> Answering<Self, S, Models> {
        match Q::streaming() {
            Some(streaming) => Box::pin(typed_stream::pass((self, streaming), session, inner)),
            None => Box::pin(pass(self, session, inner)),
        }
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Models> {
        Box::pin(inner.call(self))
    }

    fn refusal(why: Error) -> S::Error {
        Q::error(ModelError::Refused(why.to_string())).into()
    }
}

async fn pass<Q: ModelRequest, S: TypedClient<Q>>(
    request: Q,
    session: Session,
    mut inner: S,
) -> Result<Q::Response, S::Error> {
    let (prompt, (keep, mut kept)) = (request.prompt().whole(), oneshot::channel());
    let send = move |call: ModelCall, session: Session| async move {
        let real = inner.call(request).await;
        let (outcome, document) = match &real {
            Ok(response) => {
                let reply = Q::reply(response);
                let is_blank = reply.is_blank();
                let document = reply.into_document(&call);
                let mut response = respond(Rendered::json(200, &document));
                if is_blank {
                    response.extensions_mut().insert(Unread(Arc::new(true.into())));
                }
                (Ok(response), Some(document))
            }
            Err(error) => (as_if_over_http::<Q, _>(error, &session), None),
        };
        let _ = keep.send((real, document));
        outcome
    };
    let takes_only_real_replies = Q::response(&Reply::new("Any text.")).is_none();
    let (passed, outcome) = through_the_stages(&session, prompt, takes_only_real_replies, send).await;
    let got = read(&passed.call, outcome).await;
    let error = match (got, kept.try_recv().ok()) {
        (_, Some((Err(error), _))) => return Err(error),
        (Ok(got), Some((Ok(response), real))) if Some(&got) == real.as_ref() => return Ok(response),
        (Ok(got), _) => match Q::response(&Reply::of_document(&passed.call, &got)) {
            Some(response) => return Ok(response),
            // A fault has left what the client would not parse.
            None if passed.fault().is_some() => ModelError::Malformed,
            None => ModelError::Refused(session.set_config_error(&cannot_answer::<Q>()).to_string()),
        },
        (Err(error), _) => error,
    };
    Err(Q::error(error).into())
}

fn cannot_answer<Q>() -> String {
    format!(
        "a reply cannot be played back, since `ModelRequest::response` of {} gave None; build the response there, \
         record again if its type has changed, or run live",
        std::any::type_name::<Q>()
    )
}
