//! The layer for tool clients.

use std::task::{Context, Poll};

use tower::{Layer, Service};

use crate::Session;
use crate::intercept::{Answering, Intercept, Tools, inner_accessors, take_ready};

/// Meters, faults, records and replays tool calls. It comes from [`Session::tool_layer`].
///
/// It wraps a service from [`ToolCall`](crate::ToolCall) to [`ToolResult`](crate::ToolResult), whose error becomes a
/// `BoxError`, or a service over a [`ToolRequest`](crate::ToolRequest), which keeps its types.
///
/// ```
/// use serde_json::json;
/// use spendgate::{Session, ToolCall, ToolResult};
/// use tower::{BoxError, Layer, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// let session = Session::new();
/// let shop = tower::service_fn(async |_: ToolCall| Ok::<_, BoxError>(ToolResult::ok("4 in stock")));
/// session.tool_layer().layer(shop).oneshot(ToolCall::new("stock", json!({ "item": "lamp" }))).await?;
/// assert_eq!(session.metrics().tool_calls, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ToolLayer {
    session: Session,
}

impl Session {
    /// Returns the layer for a service that runs tools.
    pub fn tool_layer(&self) -> ToolLayer {
        ToolLayer { session: self.clone() }
    }
}

impl<S: Clone> Layer<S> for ToolLayer {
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

impl<S> ToolService<S> {
    inner_accessors!();
}

impl<S: Service<R> + Clone, R: Intercept<S, Tools>> Service<R> for ToolService<S> {
    type Response = R::Response;
    type Error = R::Error;
    type Future = Answering<R, S, Tools>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        self.session.probe(|| self.inner.poll_ready(cx)).map_err(R::error_of)
    }

    fn call(&mut self, request: R) -> Self::Future {
        request.through(self.session.clone(), take_ready(&mut self.inner))
    }
}
