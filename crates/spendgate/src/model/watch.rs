//! Reads a reply as it passes to the agent, and settles the attempt.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::{Body as _, Frame, SizeHint};
use spendgate_wire::{End, Progress, Reader, UsageFilter};
use tower::BoxError;

use super::stage::{InFlight, bill};
use crate::Body;
use crate::session::Attempt;

struct Watched {
    inner: Body,
    /// The attempt and the reader of its reply. It is `None` once the attempt is settled.
    open: Option<(Attempt, Reader)>,
    progress: Progress,
    /// A server stops reading a body at its stated length, so the end itself may never be polled.
    bytes_left: Option<u64>,
    filter: Option<UsageFilter>,
    held_error: Option<BoxError>,
    ended: bool,
    let_flush: bool,
}

pub(super) fn watched(
    in_flight: InFlight,
    mut response: Response<Body>,
    hides_usage: bool,
) -> Response<Body> {
    let reader = Reader::new(&in_flight.call, response.status().as_u16(), response.headers());
    let stated = response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let filters =
        hides_usage && response.status().is_success() && !response.headers().contains_key(CONTENT_ENCODING);
    if filters {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    // An agent may act on an error's status without reading its body.
    let InFlight { mut attempt, call } = in_flight;
    if !response.status().is_success() {
        let unread = Reader::new(&call, response.status().as_u16(), response.headers()).finish(End::Complete);
        attempt.deliver(Default::default(), unread.failure);
    }
    response.map(|inner| {
        let mut watched = Watched {
            bytes_left: stated.or(inner.size_hint().exact()),
            inner,
            open: Some((attempt, reader)),
            progress: Progress::Open,
            filter: filters.then(UsageFilter::default),
            held_error: None,
            ended: false,
            let_flush: false,
        };
        watched.read(&[]);
        Body::new(watched)
    })
}

impl Watched {
    /// Reads a chunk. The attempt is settled before the last bytes are handed on, since the agent's next request
    /// may follow at once.
    fn read(&mut self, chunk: &[u8]) {
        let Some((attempt, reader)) = &mut self.open else { return };
        reader.push(chunk);
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(chunk.len() as u64));
        match (std::mem::replace(&mut self.progress, reader.progress()), reader.progress()) {
            (_, Progress::Ended) => self.settle(End::Complete),
            _ if self.bytes_left == Some(0) => self.settle(End::Complete),
            (Progress::Open, Progress::ContentDone) => attempt.deliver(reader.reply_so_far(), None),
            _ => {}
        }
    }

    fn settle(&mut self, end: End) {
        if let Some((mut attempt, reader)) = self.open.take() {
            let observed = reader.finish(end);
            bill(&mut attempt, &observed);
            attempt.session.state().background.note(attempt.index, &observed);
            // Some agents mend a call that a fault has cut short, and run it.
            let was_struck = attempt.read(|record, _| !record.whole_calls.is_empty());
            let reply = if was_struck { observed.written().clone() } else { observed.reply() };
            attempt.deliver(reply, observed.failure);
        }
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        while !this.ended {
            let rest = match ready!(Pin::new(&mut this.inner).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    let Some(chunk) = frame.data_ref() else { return Poll::Ready(Some(Ok(frame))) };
                    this.read(chunk);
                    match this.filter.as_mut().map(|filter| filter.push(chunk)) {
                        None => return Poll::Ready(Some(Ok(frame))),
                        passed => passed,
                    }
                }
                end => {
                    this.held_error = end.and_then(Result::err);
                    this.settle(if this.held_error.is_some() { End::Cut } else { End::Complete });
                    this.ended = true;
                    this.filter.as_mut().map(UsageFilter::rest)
                }
            };
            if let Some(bytes) = rest.filter(|bytes| !bytes.is_empty()) {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        // A server drops what it has not flushed when a body fails, so it first gets a turn to flush.
        if this.held_error.is_some() && !std::mem::replace(&mut this.let_flush, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(this.held_error.take().map(Err))
    }

    fn size_hint(&self) -> SizeHint {
        if self.filter.is_some() { SizeHint::default() } else { self.inner.size_hint() }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.settle(End::Cancelled);
    }
}
