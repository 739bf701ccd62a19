//! The layer for tool clients.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{BoxError, Layer, Service};

use super::call::{Outcome, ToolCall, ToolResult};
use super::stages;
use crate::Session;

/// Meters, faults, records and replays tool calls. It comes from [`Session::tool_layer`].
#[derive(Clone, Debug)]
pub struct ToolLayer {
    session: Session,
}

impl Session {
    /// The layer for a service that runs tools.
    pub fn tool_layer(&self) -> ToolLayer {
        ToolLayer { session: self.clone() }
    }
}

impl<S> Layer<S> for ToolLayer {
    type Service = ToolService<S>;

    fn layer(&self, inner: S) -> ToolService<S> {
        ToolService { session: self.session.clone(), inner }
    }
}

/// A tool client behind a [`ToolLayer`].
#[derive(Clone, Debug)]
pub struct ToolService<S> {
    session: Session,
    inner: S,
}

impl<S> Service<ToolCall> for ToolService<S>
where
    S: Service<ToolCall, Response = ToolResult, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
{
    type Response = ToolResult;
    type Error = BoxError;
    type Future = BoxFuture<'static, Outcome>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, call: ToolCall) -> Self::Future {
        let clone = self.inner.clone();
        let (session, mut ready) = (self.session.clone(), std::mem::replace(&mut self.inner, clone));
        Box::pin(async move {
            let attempt = stages::open(&session, &call, None, String::new());
            stages::run(attempt, async move { ready.call(call).await.map_err(Into::into) }).await
        })
    }
}
