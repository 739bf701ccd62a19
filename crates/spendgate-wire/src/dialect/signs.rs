//! How a dialect's bodies are known by their shape alone.

use crate::Json;
use crate::batch::Row;

#[derive(Clone, Copy)]
pub(crate) struct Signs {
    /// Says how much of a reply an object is, if it is any of one.
    pub(crate) piece: fn(&Json) -> Option<Piece>,
    /// The key under which a request has its prompt.
    pub(crate) prompt_key: &'static str,
    /// The key under which each event of a stream names its reply, where events do.
    pub(crate) id_key: &'static str,
    /// Gives the usual path of the endpoint that sends such a piece, if it has one. The flag says that it came in a stream.
    pub(crate) path: fn(&Json, bool) -> Option<String>,
    /// Gives the usual path of its endpoint that counts tokens, if an object is an answer from there.
    pub(crate) path_of_count: fn(&Json) -> Option<&'static str>,
    /// The batches whose results hold its replies.
    pub(crate) batch_rows: &'static [Row],
    pub(crate) embeds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Whole,
    /// A reply as it stood before its final counts.
    Unfinished,
    /// The first event of a stream.
    Start,
    Event,
    /// The last event of a stream.
    End,
    /// A whole reply, unless a stream is open. It is then that stream's last event.
    WholeOrLast,
}

impl Signs {
    pub(super) fn new(piece: fn(&Json) -> Option<Piece>, prompt_key: &'static str) -> Self {
        Self {
            piece,
            prompt_key,
            id_key: "id",
            path: |_, _| None,
            path_of_count: |_| None,
            batch_rows: &[],
            embeds: false,
        }
    }
}
