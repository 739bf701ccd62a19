//! Reads a streamed reply: cuts it into events, whatever its framing, and folds them into a document.

mod array;
#[cfg_attr(not(feature = "bedrock"), path = "no_eventstream.rs")]
pub(crate) mod eventstream;
mod run;
pub(crate) mod sse;

use spendgate_core::util::weight;

use crate::dialect::Fold;
use crate::{Json, MAX_BODY_BYTES, MAX_STREAM_BYTES, ModelCall, Progress};
use run::Run;

/// Most streams end before they have had this many bytes parsed, and are never weighed.
const UNWEIGHED_BYTES: usize = 256 << 10;
/// The most memory that a fold may take. It is less than for a plain reply, since reading a fold copies it.
const MAX_WEIGHT: usize = weight::MAX / 3;

/// Cuts chunks of any size into the JSON texts of events.
pub(crate) trait Framing: Send {
    /// Calls `event` for each event that the chunk completes. An error means that no more can be read.
    fn push(&mut self, chunk: &[u8], event: &mut dyn FnMut(&[u8])) -> Result<(), Corrupt>;

    /// Returns the size of the event that is still arriving.
    fn pending_bytes(&self) -> usize;

    /// Offers what is left at the end of the body, if that could be a whole event.
    fn finish(&mut self, _event: &mut dyn FnMut(&[u8])) {}
}

pub(crate) struct Corrupt;

/// Returns the framing of a body that starts with this byte, or `None` for a plain document.
///
/// Content types are missing or wrong too often to be relied on.
pub(crate) fn framing(first_byte: u8, call: &ModelCall) -> Option<Box<dyn Framing>> {
    const BYTE_ORDER_MARK: u8 = 0xef;
    let asked_for_stream = call.stream;
    match first_byte {
        b'd' | b'e' | b'i' | b'r' | b':' => Some(Box::<sse::Framer>::default()),
        BYTE_ORDER_MARK if asked_for_stream => Some(Box::<sse::Framer>::default()),
        b'[' if asked_for_stream => Some(Box::<array::Framer>::default()),
        b'{' if asked_for_stream && call.dialect.streams_lines() => Some(Box::<array::Framer>::default()),
        // This is the top byte of a frame's length.
        #[cfg(feature = "bedrock")]
        0..=4 if asked_for_stream => Some(Box::<eventstream::Framer>::default()),
        _ => None,
    }
}

pub(crate) struct StreamReader {
    framing: Box<dyn Framing>,
    events: Events,
    total_bytes: usize,
    corrupt: bool,
    too_large: bool,
}

struct Events {
    fold: Box<dyn Fold>,
    run: Option<Run>,
    malformed: bool,
    parsed_bytes: usize,
    /// The most that the fold can be holding.
    weight: usize,
    too_heavy: bool,
}

impl StreamReader {
    pub(crate) fn new(framing: Box<dyn Framing>, fold: Box<dyn Fold>) -> Self {
        let events =
            Events { fold, run: None, malformed: false, parsed_bytes: 0, weight: 0, too_heavy: false };
        Self { framing, events, total_bytes: 0, corrupt: false, too_large: false }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        // The chunk is read in slices, so that a limit also holds for a body that arrives all at once.
        for slice in chunk.chunks(1 << 20) {
            if self.corrupt || self.is_too_large() {
                return;
            }
            self.corrupt = self.framing.push(slice, &mut |data| self.events.read(data)).is_err();
            self.total_bytes += slice.len();
            self.too_large =
                self.framing.pending_bytes() > MAX_BODY_BYTES || self.total_bytes > MAX_STREAM_BYTES;
        }
    }

    /// Reads what is left at the end of the body. A last event may lack its ending, but a torn one is no fault in
    /// the stream's content.
    pub(crate) fn finish(&mut self) {
        if !self.too_large {
            let malformed = self.events.malformed;
            self.framing.finish(&mut |data| self.events.read(data));
            self.events.malformed = malformed;
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        self.events.fold.progress()
    }

    pub(crate) fn document(&mut self) -> Json {
        self.events.end_run();
        self.events.fold.document()
    }

    pub(crate) fn is_malformed(&self) -> bool {
        self.corrupt || self.events.malformed
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.too_large || self.events.too_heavy
    }
}

impl Events {
    fn read(&mut self, data: &[u8]) {
        if self.run.as_mut().is_some_and(|run| run.absorb(data)) {
            return;
        }
        self.end_run();
        if data == b"[DONE]" {
            return self.fold.end_marker();
        }
        if !self.has_room_for(data) {
            return;
        }
        match Json::parse(data) {
            Some(event) => {
                self.run = self.fold.piece_key(&event).and_then(|key| Run::after(data, key));
                self.fold.event(event);
            }
            None => self.malformed = true,
        }
    }

    fn has_room_for(&mut self, data: &[u8]) -> bool {
        self.parsed_bytes += data.len();
        if self.parsed_bytes > UNWEIGHED_BYTES && !self.too_heavy {
            let added = weight::of(data);
            self.weight = self.weight.saturating_add(added);
            // A fold keeps little of most events, so the sum only says when to look at what it has kept.
            if self.weight > 2 * MAX_WEIGHT {
                self.weight = weight::of(self.fold.document().encode().as_bytes()).saturating_add(added);
                self.too_heavy = self.weight > MAX_WEIGHT;
            }
        }
        !self.too_heavy
    }

    fn end_run(&mut self) {
        if let Some(event) = self.run.take().and_then(Run::into_event) {
            self.fold.event(event);
        }
    }
}
