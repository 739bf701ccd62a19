//! Responses that no provider sent.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use spendgate_wire::Rendered;
use tower::BoxError;

use crate::Body;

/// One step of a body that a fault has staged.
pub(super) enum BodyStep {
    Send(Bytes),
    Silence(Duration),
    Break,
}

/// How a fault has broken a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("connection reset by a spendgate fault")]
pub(super) enum Break {
    AtOnce,
    AfterSilence,
}

impl Break {
    pub(super) fn into_error(self) -> BoxError {
        std::io::Error::new(std::io::ErrorKind::ConnectionReset, self).into()
    }

    pub(super) fn of(error: &BoxError) -> Option<Self> {
        error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref().copied()
    }
}

/// Returns whether an error is an injected break, which a proxy passes on by closing its own connection.
pub fn is_injected_break(error: &BoxError) -> bool {
    Break::of(error).is_some()
}

/// Returns the response for what has been rendered.
pub fn respond(mut rendered: Rendered) -> Response<Body> {
    let frames = std::mem::take(&mut rendered.frames);
    if rendered.is_stream {
        return staged(&rendered, frames.into_iter().map(BodyStep::Send).collect());
    }
    let body = Bytes::from(frames.concat());
    let mut response = head(&rendered);
    response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    response.map(|()| Body::new(Full::new(body)))
}

/// Returns the status and headers of `rendered`, with another body.
pub(super) fn staged(rendered: &Rendered, steps: Vec<BodyStep>) -> Response<Body> {
    head(rendered).map(|()| body_of(steps))
}

pub(super) fn body_of(steps: Vec<BodyStep>) -> Body {
    let frames = stream::iter(steps).filter_map(|step| async move {
        match step {
            BodyStep::Send(bytes) => Some(Ok(Frame::data(bytes))),
            BodyStep::Silence(length) => {
                tokio::time::sleep(length).await;
                None
            }
            BodyStep::Break => Some(Err(Break::AtOnce.into_error())),
        }
    });
    Body::new(StreamBody::new(frames))
}

fn head(rendered: &Rendered) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::from_u16(rendered.status).unwrap_or(StatusCode::BAD_GATEWAY);
    add_headers(&mut response, &rendered.headers);
    response
}

pub(super) fn add_headers<B>(response: &mut Response<B>, headers: &[(&'static str, String)]) {
    for (name, value) in headers {
        if let Ok(value) = HeaderValue::from_str(value) {
            response.headers_mut().insert(*name, value);
        }
    }
}
