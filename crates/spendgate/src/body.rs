//! The body of a response that has passed through the layers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use sync_wrapper::SyncWrapper;
use tower::BoxError;

/// A response body. The attempt is settled when it ends or is dropped.
pub struct Body {
    frames: SyncWrapper<UnsyncBoxBody<Bytes, BoxError>>,
    size: SizeHint,
}

impl Body {
    /// Wraps any other body.
    #[doc(hidden)]
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Body { size: body.size_hint(), frames: SyncWrapper::new(body.map_err(Into::into).boxed_unsync()) }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(self.frames.get_mut()).poll_frame(cx);
        self.size = self.frames.get_mut().size_hint();
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
