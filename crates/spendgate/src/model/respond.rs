//! Responses that no provider sent.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use spendgate_wire::Rendered;
use tower::BoxError;

use crate::Body;

/// One step of a body that comes slowly or breaks.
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
        let first: &(dyn std::error::Error + 'static) = error.as_ref();
        let mut chain = std::iter::successors(Some(first), |error| error.source());
        chain.find_map(|error| error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref().copied())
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

/// Makes a body that is at hand take this long. Its first half trickles, so that a client sees no long silence, and its
/// end comes in one piece, as it would at once.
pub(super) fn drawn_out(response: Response<Body>, time: Duration) -> Response<Body> {
    const PAUSE: Duration = Duration::from_millis(50);
    if time.is_zero() {
        return response;
    }
    let trickle = move |mut rest: Bytes| {
        let pauses = time.div_duration_f64(PAUSE).ceil() as u32;
        let size = rest.len() / 2 / pauses as usize;
        let mut steps = Vec::new();
        for _ in 0..pauses {
            let piece = rest.split_to(size.max(1).min(rest.len() / 2));
            steps.extend([BodyStep::Send(piece), BodyStep::Silence(time / pauses)]);
        }
        steps.push(BodyStep::Send(rest));
        BodyStream::new(body_of(steps))
    };
    response.map(|body| {
        let whole = stream::once(body.collect()).map_ok(move |whole| trickle(whole.to_bytes()));
        Body::new(StreamBody::new(whole.try_flatten()))
    })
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
