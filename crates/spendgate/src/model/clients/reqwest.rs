//! A Tower service over `reqwest`'s requests, such as its client.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt as _;
use reqwest::ResponseBuilderExt;
use tower::{BoxError, Service};

use crate::intercept::{Answering, Intercept, Models};
use crate::model::client::Sending;
use crate::model::pipeline;
use crate::{Body, Error, Session};

impl<S> Intercept<S, Models> for reqwest::Request
where
    S: Service<Self, Response = reqwest::Response, Error: Into<BoxError>, Future: Send> + Send + 'static,
{
    type Response = reqwest::Response;
    type Error = BoxError;

    fn error_of(inner: <S as Service<Self>>::Error) -> BoxError {
        inner.into()
    }

    fn through(self, session: Session, inner: S) -> Answering<Self, S, Models> {
        Box::pin(async move {
            let url = Response::builder().url(self.url().clone()).body(())?.into_parts().0.extensions;
            let (parts, body) = Request::<reqwest::Body>::try_from(self)?.into_parts();
            let body = body.collect().await?.to_bytes();
            let send = move |request: Request<Bytes>| -> Sending {
                let sending = Self::try_from(request).map(|request| request.past(inner));
                Box::pin(async move { Ok(Response::from(sending?.await?).map(Body::new)) })
            };
            let mut response =
                pipeline::handle(session, Request::from_parts(parts, body), Box::new(send)).await?;
            response.extensions_mut().extend(url);
            Ok(response.map(reqwest::Body::wrap).into())
        })
    }

    fn past(self, mut inner: S) -> Answering<Self, S, Models> {
        let sending = inner.call(self);
        Box::pin(async move { sending.await.map_err(Into::into) })
    }

    fn refusal(why: Error) -> BoxError {
        why.into()
    }
}
