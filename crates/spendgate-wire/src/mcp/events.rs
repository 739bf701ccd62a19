//! Messages in the event stream of a Streamable HTTP response.

use bytes::Bytes;

use super::Message;
use crate::stream::Framing;
use crate::stream::sse::{Framer, data_of};

#[derive(Debug, Default)]
pub struct Events(Framer);

/// One event, as it came.
#[derive(Debug)]
pub struct Frame(pub Bytes);

impl Events {
    /// Returns the events that this chunk completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.0.frames(chunk, |frame| frames.push(Frame(Bytes::copy_from_slice(frame))));
        frames
    }

    pub fn pending_bytes(&self) -> usize {
        self.0.pending_bytes()
    }

    /// Returns what has come since the last whole event.
    pub fn rest(&mut self) -> Frame {
        Frame(self.0.rest().into())
    }
}

impl Frame {
    pub fn message(&self) -> Option<Message> {
        data_of(&self.0).map(|data| Message::read(&data))
    }

    /// Returns the value of a field other than `data`, such as `id` or `retry`.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = str::from_utf8(&self.0).ok()?.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    pub fn of(message: &str) -> Self {
        Self(format!("event: message\ndata: {message}\n\n").into())
    }
}
