//! Joins the chunks of a reply that arrived together, so that passing them on takes one write and not one each.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, Peekable};
use futures_util::{FutureExt, StreamExt};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Body as _, Frame};
use spendgate::Body;
use tower::BoxError;

/// A burst is passed on at this size, even if more has arrived.
const MAX_BYTES: usize = 64 << 10;

type Frames = Peekable<BodyStream<reqwest::Body>>;

pub(super) fn joined(body: reqwest::Body) -> Body {
    // A body of a stated length comes in pieces as large as were read.
    if body.size_hint().exact().is_some() {
        return Body::new(body);
    }
    Body::new(StreamBody::new(stream::try_unfold(BodyStream::new(body).peekable(), next_burst)))
}

async fn next_burst(mut frames: Frames) -> Result<Option<(Frame<Bytes>, Frames)>, BoxError> {
    let Some(frame) = frames.next().await.transpose()? else { return Ok(None) };
    Ok(Some(match frame.into_data() {
        // A server polls a body twice before it yields, so only another task can take turns with the connection.
        Ok(chunk) => tokio::spawn(gather(chunk.as_ref().into(), frames)).await?,
        Err(trailers) => (trailers, frames),
    }))
}

/// Appends the chunks that have already arrived, without waiting for the network. The connection's task
/// hands over one chunk each time this one yields.
async fn gather(mut burst: BytesMut, mut frames: Frames) -> (Frame<Bytes>, Frames) {
    let is_data = |frame: &reqwest::Result<Frame<Bytes>>| frame.as_ref().is_ok_and(Frame::is_data);
    poll_fn(|cx| {
        let at_hand = Pin::new(&mut frames).next_if(is_data).now_or_never().flatten();
        let Some(chunk) = at_hand.and_then(|frame| frame.ok()?.into_data().ok()) else {
            return Poll::Ready(());
        };
        burst.extend_from_slice(&chunk);
        if burst.len() >= MAX_BYTES {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    (Frame::data(burst.freeze()), frames)
}
