//! The kinds of client that the tool layer wraps.

use std::any::Any;
use std::fmt::Display;

use tower::{BoxError, Service};

use super::call::{Outcome, ToolCall, ToolError, ToolResult};
use super::stages;
use crate::intercept::{Answering, Intercept, Tools};
use crate::{Error, Session, ToolRequest};

impl<S> Intercept<S, Tools> for ToolCall
where
    S: Service<Self, Response = ToolResult, Error: Into<BoxError>, Future: Send> + Send + 'static,
{
    type Response = ToolResult;
    type Error = BoxError;

    fn error_of(inner: <S as Service<Self>>::Error) -> BoxError {
        inner.into()
    }

    fn through(self, session: Session, mut inner: S) -> Answering<Self, S, Tools> {
        Box::pin(async move {
            let attempt = stages::open(&session, &self, None, String::new());
            stages::run(attempt, async move { inner.call(self).await.map_err(Into::into) }).await
        })
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Tools> {
        let running = inner.call(self);
        Box::pin(async move { running.await.map_err(Into::into) })
    }

    fn refusal(why: Error) -> BoxError {
        why.into()
    }

    fn tool(&self) -> Option<String> {
        Some(self.name.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<S, Q: ToolRequest> Intercept<S, Tools> for Q
where
    S: Service<Q, Response = Q::Response, Future: Send> + Send + 'static,
    S::Error: From<Q::Error> + Display + Send + 'static,
{
    type Response = Q::Response;
    type Error = S::Error;

    fn error_of(inner: S::Error) -> S::Error {
        inner
    }

    fn through(self, session: Session, mut inner: S) -> Answering<Self, S, Tools> {
        Box::pin(async move {
            let attempt = stages::open(&session, &self.call(), None, String::new());
            let mut kept = None;
            let tool = async {
                let real = inner.call(self).await;
                let outcome: Outcome = real.as_ref().map(Q::result).map_err(|error| {
                    let meaning = (error as &dyn Any).downcast_ref().and_then(Q::classify);
                    meaning.map_or_else(|| error.to_string().into(), Into::into)
                });
                kept = Some((real, outcome.as_ref().ok().cloned()));
                outcome
            };
            let got = stages::run_typed(attempt, tool, |result| Q::response(result).is_some()).await;
            let error = match (got, kept) {
                (_, Some((Err(error), _))) => return Err(error),
                (Ok(got), Some((Ok(response), real))) if Some(&got) == real.as_ref() => return Ok(response),
                (Ok(got), _) => match Q::response(&got) {
                    Some(response) => return Ok(response),
                    None if got.is_error => ToolError::Failed(got.content),
                    None => ToolError::Malformed,
                },
                (Err(error), _) => error
                    .downcast()
                    .map_or_else(|other| ToolError::Recorded(other.to_string()), |tool_error| *tool_error),
            };
            Err(Q::error(error).into())
        })
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Tools> {
        Box::pin(inner.call(self))
    }

    fn refusal(why: Error) -> S::Error {
        Q::error(ToolError::Refused(why.to_string())).into()
    }

    fn tool(&self) -> Option<String> {
        Some(self.call().name)
    }
}
