//! Adapts a Tower service to rig, which has an HTTP client trait of its own.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use rig_http::http_client::{
    BoxedStream, Error, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse,
};
use tower::{BoxError, Service, ServiceExt};

use crate::intercept::inner_accessors;

/// Makes any Tower service over `reqwest` the HTTP client of a rig 0.44 provider. It needs the `rig` feature.
///
/// It carries plain and streamed calls, and refuses multipart uploads.
///
/// ```
/// use spendgate::{RigClient, Session};
/// use tower::Layer;
///
/// // Pass this to a provider's `connect`.
/// fn http(session: &Session, client: reqwest::Client) -> impl rig_http::http_client::HttpClientExt + use<> {
///     RigClient::new(session.model_layer().layer(client))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RigClient<S> {
    inner: S,
}

impl<S> RigClient<S> {
    /// Wraps a service.
    pub fn new(inner: S) -> Self {
        Self { inner }
    }

    inner_accessors!();
}

impl<S> HttpClientExt for RigClient<S>
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    fn send<T, U>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        T: Into<Bytes> + Send,
        U: From<Bytes> + Send + 'static,
    {
        let sending = send(self.inner.clone(), request.map(Into::into));
        async move {
            Ok(sending
                .await?
                .map(|body| -> LazyBody<U> { Box::pin(async { read(body).await.map(U::from) }) }))
        }
    }

    fn send_multipart<U>(
        &self,
        _request: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        U: From<Bytes> + Send + 'static,
    {
        std::future::ready(Err(Error::Instance("uploads need rig's own client".into())))
    }

    async fn send_streaming<T>(&self, request: Request<T>) -> Result<StreamingResponse>
    where
        T: Into<Bytes> + Send,
    {
        let response = send(self.inner.clone(), request.map(Into::into)).await?;
        Ok(response.map(|body| -> BoxedStream { Box::pin(body.into_data_stream().map_err(Error::instance)) }))
    }
}

/// Sends a request, and turns an error status into an error, as rig expects.
async fn send<S>(service: S, request: Request<Bytes>) -> Result<Response<reqwest::Body>>
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Into<BoxError>>,
{
    let request = request.try_into().map_err(Error::instance)?;
    let response = service.oneshot(request).await.map_err(|error| Error::Instance(error.into()))?;
    let (head, body) = Response::from(response).into_parts();
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let text = String::from_utf8_lossy(&read(body).await?).into_owned();
    Err(Error::non_success_with_details(head.status, head.headers, text))
}

async fn read(body: reqwest::Body) -> Result<Bytes> {
    Ok(body.collect().await.map_err(Error::instance)?.to_bytes())
}
