//! A Tower service over `reqwest`'s requests, such as its client.

use std::any::Any;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt as _, StreamBody};
use reqwest::ResponseBuilderExt;
use spendgate_core::util::parse_duration;
use tower::{BoxError, Service};

use crate::intercept::{Answering, Intercept, Models};
use crate::model::client::{ClientTimeout, Sending};
use crate::model::pipeline;
use crate::model::respond::Break;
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
            let timeout =
                session.chaos().and_then(|_| self.timeout().copied().or_else(|| timeout_of(&inner)));
            let (mut parts, body) = Request::<reqwest::Body>::try_from(self)?.into_parts();
            if let Some(timeout) = timeout {
                parts.extensions.insert(ClientTimeout(timeout));
            }
            let body = body.collect().await?.to_bytes();
            let send = move |request: Request<Bytes>| -> Sending {
                let sending = Self::try_from(request).map(|request| request.past(inner));
                Box::pin(async move { Ok(Response::from(sending?.await?).map(Body::new)) })
            };
            let mut response =
                match pipeline::handle(session, Request::from_parts(parts, body), Box::new(send)).await {
                    Ok(response) => response,
                    Err(error) => return Err(as_reqwests_own(error).await),
                };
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

/// The shortest timeout of a plain `reqwest::Client`. Only its `Debug` text shows that.
fn timeout_of(client: &dyn Any) -> Option<Duration> {
    let text = format!("{:?}", client.downcast_ref::<reqwest::Client>()?);
    let field = |name| parse_duration(text.rsplit_once(name)?.1.split([',', ' ']).next()?).ok();
    ["TotalTimeout: ", "read_timeout: "].into_iter().filter_map(field).min()
}

/// Turns an injected break into a `reqwest::Error`, so that code which looks for one finds it. Only reqwest can make
/// its errors, and it makes one of a body that fails.
async fn as_reqwests_own(error: BoxError) -> BoxError {
    let cause = match Break::of(&error) {
        Some(how @ Break::AfterSilence) => io::Error::new(io::ErrorKind::TimedOut, how),
        Some(how @ Break::AtOnce) => io::Error::new(io::ErrorKind::ConnectionReset, how),
        None => return error,
    };
    let failing = StreamBody::new(stream::iter([Err::<Frame<Bytes>, _>(cause)]));
    reqwest::Body::wrap(failing).collect().await.err().map_or(error, Into::into)
}
