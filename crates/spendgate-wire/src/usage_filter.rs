//! Hides the usage chunk of a Chat stream whose client did not ask for one.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;

use crate::stream::Framing;
use crate::stream::sse::{self, Framer};
use crate::{Json, MAX_BODY_BYTES};

/// Passes each event on as soon as it is whole.
#[derive(Debug, Default)]
pub struct UsageFilter(Framer);

impl UsageFilter {
    pub fn push(&mut self, chunk: &[u8]) -> Bytes {
        let mut passed = Vec::with_capacity(chunk.len());
        self.0.frames(chunk, |frame| {
            if !is_usage_chunk(frame) {
                passed.extend_from_slice(frame);
            }
        });
        if self.0.pending_bytes() > MAX_BODY_BYTES {
            passed.append(&mut self.0.rest());
        }
        passed.into()
    }

    /// Returns what is left when the stream ends.
    pub fn rest(&mut self) -> Bytes {
        self.0.rest().into()
    }
}

fn is_usage_chunk(frame: &[u8]) -> bool {
    static COUNTS: LazyLock<Finder> = LazyLock::new(|| Finder::new("prompt_tokens"));
    COUNTS.find(frame).and_then(|_| sse::data_of(frame)).and_then(Json::parse).is_some_and(|chunk| {
        chunk["usage"].is_object() && chunk["choices"].items().is_empty() && chunk["error"].is_null()
    })
}
