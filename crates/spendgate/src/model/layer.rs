//! The layer for model clients.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{BoxError, Layer, Service};

use super::client::Sending;
use super::pipeline;
use crate::{Body, Session};

/// Meters, caps, faults, records and replays the model requests of an HTTP client.
///
/// It comes from [`Session::model_layer`]. Request bodies are read whole; replies are never held back,
/// unless a fault strikes them.
#[derive(Clone, Debug)]
pub struct ModelLayer {
    session: Session,
}

impl Session {
    /// The layer for a model's HTTP client. Put it below any retry layer, so that it sees each attempt.
    pub fn model_layer(&self) -> ModelLayer {
        ModelLayer { session: self.clone() }
    }
}

impl<S> Layer<S> for ModelLayer {
    type Service = ModelService<S>;

    fn layer(&self, inner: S) -> ModelService<S> {
        ModelService { session: self.session.clone(), inner }
    }
}

/// An HTTP client behind a [`ModelLayer`].
#[derive(Clone, Debug)]
pub struct ModelService<S> {
    session: Session,
    inner: S,
}

impl<S: Clone> ModelService<S> {
    /// The instance that `poll_ready` was called on. A clone of it need not be ready.
    fn take_ready(&mut self) -> (Session, S) {
        let clone = self.inner.clone();
        (self.session.clone(), std::mem::replace(&mut self.inner, clone))
    }
}

impl<S, B, R> Service<Request<B>> for ModelService<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (session, mut inner) = self.take_ready();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let body = body.collect().await.map_err(Into::into)?.to_bytes();
            let send = move |request: Request<Bytes>| -> Sending {
                let sending = inner.call(request.map(B::from));
                Box::pin(async move { Ok(sending.await.map_err(Into::into)?.map(Body::new)) })
            };
            pipeline::handle(session, Request::from_parts(parts, body), Box::new(send)).await
        })
    }
}

#[cfg(feature = "reqwest")]
impl<S> Service<reqwest::Request> for ModelService<S>
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = reqwest::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<reqwest::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: reqwest::Request) -> Self::Future {
        use reqwest::ResponseBuilderExt;
        let (session, mut inner) = self.take_ready();
        Box::pin(async move {
            let url = Response::builder().url(request.url().clone()).body(())?.into_parts().0.extensions;
            let (parts, body) = Request::<reqwest::Body>::try_from(request)?.into_parts();
            let body = body.collect().await?.to_bytes();
            let send = move |request: Request<Bytes>| -> Sending {
                let sending = reqwest::Request::try_from(request).map(|request| inner.call(request));
                Box::pin(
                    async move { Ok(Response::from(sending?.await.map_err(Into::into)?).map(Body::new)) },
                )
            };
            let mut response =
                pipeline::handle(session, Request::from_parts(parts, body), Box::new(send)).await?;
            response.extensions_mut().extend(url);
            Ok(response.map(reqwest::Body::wrap).into())
        })
    }
}
