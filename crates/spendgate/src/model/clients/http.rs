//! A Tower service over `http` requests, such as hyper's client.

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::{Request, Response};
use http_body_util::BodyExt as _;
use tower::{BoxError, Service};

use crate::intercept::{Answering, Intercept, Models};
use crate::model::client::Sending;
use crate::model::pipeline;
use crate::{Body, Error, Session};

impl<S, B, R> Intercept<S, Models> for Request<B>
where
    S: Service<Self, Response = Response<R>, Error: Into<BoxError>, Future: Send> + Send + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;

    fn error_of(inner: <S as Service<Self>>::Error) -> BoxError {
        inner.into()
    }

    fn through(self, session: Session, inner: S) -> Answering<Self, S, Models> {
        Box::pin(async move {
            let (parts, body) = self.into_parts();
            let body = body.collect().await.map_err(Into::into)?.to_bytes();
            let send = move |request: Request<Bytes>| -> Sending { request.map(B::from).past(inner) };
            pipeline::handle(session, Request::from_parts(parts, body), Box::new(send)).await
        })
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Models> {
        Box::pin(inner.call(self).map_ok(|response| response.map(Body::new)).map_err(Into::into))
    }

    fn refusal(why: Error) -> BoxError {
        why.into()
    }
}
