//! The layer for model clients.

use std::task::{Context, Poll};

use tower::{Layer, Service};

use crate::Session;
use crate::intercept::{Answering, Intercept, Models, inner_accessors, take_ready};

/// Meters, caps, faults, records and replays the requests of a model's client.
///
/// It comes from [`Session::model_layer`], and wraps a service that is `Clone` and `Send`, over any of these:
///
/// | Request | Response | Error |
/// |---|---|---|
/// | `http::Request<B>` | `http::Response` with a [`Body`](crate::Body) | `BoxError` |
/// | `reqwest::Request`, with the `reqwest` feature | `reqwest::Response` | `BoxError` |
/// | A [`ModelRequest`](crate::ModelRequest) or a [`StreamRequest`](crate::StreamRequest) | The service's own | The service's own |
///
/// Request bodies are read whole; replies are never held back, unless a fault strikes them.
///
/// With the `reqwest-middleware` feature it is also a middleware. Add it last, so that it sees each attempt:
///
/// ```
/// # #[cfg(feature = "reqwest-middleware")]
/// fn client(session: &spendgate::Session, http: reqwest::Client) -> reqwest_middleware::ClientWithMiddleware {
///     reqwest_middleware::ClientBuilder::new(http).with(session.model_layer()).build()
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ModelLayer {
    pub(super) session: Session,
}

impl Session {
    /// Returns the layer for a model's client. Put it below any retry layer, so that it sees each attempt.
    pub fn model_layer(&self) -> ModelLayer {
        ModelLayer { session: self.clone() }
    }
}

impl<S: Clone> Layer<S> for ModelLayer {
    type Service = ModelService<S>;

    fn layer(&self, inner: S) -> ModelService<S> {
        ModelService { session: self.session.clone(), inner }
    }
}

/// A model's client behind a [`ModelLayer`].
#[derive(Clone, Debug)]
pub struct ModelService<S> {
    session: Session,
    inner: S,
}

impl<S> ModelService<S> {
    inner_accessors!();
}

impl<S: Service<R> + Clone, R: Intercept<S, Models>> Service<R> for ModelService<S> {
    type Response = R::Response;
    type Error = R::Error;
    type Future = Answering<R, S, Models>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        self.session.probe(|| self.inner.poll_ready(cx)).map_err(R::error_of)
    }

    fn call(&mut self, request: R) -> Self::Future {
        request.through(self.session.clone(), take_ready(&mut self.inner))
    }
}
