//! Server-sent events, framed from arbitrary chunks. Nothing is decoded until an event is whole.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Corrupt, Framing};

/// An event to send.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: Option<String>,
    pub data: String,
}

impl Event {
    pub(crate) fn data(data: impl ToString) -> Self {
        Self { name: None, data: data.to_string() }
    }

    /// Makes an event named after its `type` field.
    pub(crate) fn typed(data: crate::Json) -> Self {
        Self { name: data["type"].str().map(str::to_owned), data: data.to_string() }
    }

    pub fn to_sse(&self) -> Bytes {
        match &self.name {
            Some(name) => format!("event: {name}\ndata: {}\n\n", self.data).into(),
            None => format!("data: {}\n\n", self.data).into(),
        }
    }
}

/// Cuts a byte stream after each blank line. The frames, joined, are the original bytes.
#[derive(Debug, Default)]
pub(crate) struct Framer {
    /// The start of a frame. One that lies within a chunk is never copied.
    pending: Vec<u8>,
}

impl Framer {
    pub(crate) fn frames(&mut self, mut chunk: &[u8], mut frame: impl FnMut(&[u8])) {
        while let Some(end) = self.end_of_frame(chunk) {
            let (last_part, rest) = chunk.split_at(end + 1);
            if self.pending.is_empty() {
                frame(last_part);
            } else {
                self.pending.extend_from_slice(last_part);
                frame(&self.pending);
                self.pending.clear();
            }
            chunk = rest;
        }
        self.pending.extend_from_slice(chunk);
    }

    /// Returns the bytes after the last whole frame.
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.pending)
    }

    /// Returns where in the chunk the first blank line ends.
    fn end_of_frame(&self, chunk: &[u8]) -> Option<usize> {
        memchr::memchr_iter(b'\n', chunk).find(|&end| {
            let mut before = chunk[..end].iter().rev().chain(self.pending.iter().rev());
            match before.next() {
                Some(b'\r') => matches!(before.next(), None | Some(b'\n')),
                last => matches!(last, None | Some(b'\n')),
            }
        })
    }
}

impl Framing for Framer {
    fn push(&mut self, chunk: &[u8], event: &mut dyn FnMut(&[u8])) -> Result<(), Corrupt> {
        self.frames(chunk, |frame| data_of(frame).iter().for_each(|data| event(data)));
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    fn finish(&mut self, event: &mut dyn FnMut(&[u8])) {
        data_of(&self.rest()).iter().for_each(|data| event(data));
    }
}

/// Returns a frame's `data` lines, joined. The result is `None` for a frame without any, such as a comment.
pub(crate) fn data_of(frame: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut rest = frame.strip_prefix("\u{feff}".as_bytes()).unwrap_or(frame).trim_ascii_end();
    let mut data: Option<Cow<[u8]>> = None;
    while !rest.is_empty() {
        let line;
        (line, rest) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
        match (line.strip_prefix(b"data:").map(<[u8]>::trim_ascii), &mut data) {
            (None, _) => {}
            (Some(first), None) => data = Some(first.into()),
            (Some(more), Some(data)) => data.to_mut().extend(b"\n".iter().chain(more)),
        }
    }
    data.filter(|data| !data.is_empty())
}
