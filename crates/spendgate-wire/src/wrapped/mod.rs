//! Finds providers' replies in other programs' files, whatever those have wrapped them in.
//!
//! Each dialect knows its replies and the events of its streams by their shape. An object that holds exactly one
//! reply is taken to describe that call, so a request, a model or a time in it belongs to the reply.

mod found;
mod hints;

use crate::Json;
use crate::Progress;
pub use crate::dialect::messages::{loose_reply, loose_request};
use crate::dialect::{Fold, Piece};
pub use found::{Found, Reading, path_shown_by};
use found::{Known, recognise};
pub use hints::Hints;

/// How many streams may have their events mixed in one file.
const MAX_OPEN_STREAMS: usize = 256;
/// How many times JSON may have been written into a string of other JSON.
const MAX_QUOTING: usize = 4;

/// A search through the values of one file, in their order.
#[derive(Default)]
pub struct Search {
    found: Vec<Found>,
    streams: Vec<OpenStream>,
    /// How many events have been folded so far.
    events: usize,
    /// How many had been folded when the text of the stream that is being read began.
    text_start: Option<usize>,
    quoting: usize,
    /// What stands outside any reply, such as a tool's own total. While a row is searched, it is of that row alone.
    pub hints: Hints,
    rows_without_replies: Vec<(Hints, usize)>,
}

struct OpenStream {
    known: Known,
    id: String,
    first_event: usize,
    fold: Box<dyn Fold>,
}

/// The replies under a value.
enum Held {
    Nothing,
    One(Box<Found>),
    /// They have been put with the results, since no object above them can describe one of them alone.
    Several,
}

impl Search {
    pub fn value(&mut self, value: &Json) {
        let (held, hints) = self.row(value);
        self.keep(held);
        self.rows_without_replies.extend(hints.map(|hints| (hints, self.found.len())));
    }

    /// Returns what the rows with no reply show, since it was last called, each with how many replies [`Self::take`]
    /// has before it. A row is one of the file's values, or an item of a list that has replies.
    pub fn take_rows_without_replies(&mut self) -> Vec<(Hints, usize)> {
        std::mem::take(&mut self.rows_without_replies)
    }

    /// Returns the replies that have been found since it was last called. A reply that a file has twice comes twice.
    pub fn take(&mut self) -> Vec<Found> {
        std::mem::take(&mut self.found)
    }

    /// Ends the streams that are still open.
    pub fn finish(&mut self) {
        let held = self.close(|_| true);
        self.keep(held);
    }

    fn keep(&mut self, held: Held) {
        if let Held::One(found) = held {
            self.found.push(*found);
        }
    }

    fn join(&mut self, earlier: Held, later: Held) -> Held {
        match (earlier, later) {
            (Held::Nothing, only) | (only, Held::Nothing) => only,
            (earlier, later) => {
                self.keep(earlier);
                self.keep(later);
                Held::Several
            }
        }
    }

    /// Also returns the row's hints, if it has some and has no part of a reply.
    fn row(&mut self, value: &Json) -> (Held, Option<Hints>) {
        let (events, earlier) = (self.events, std::mem::take(&mut self.hints));
        let held = self.walk(value);
        let own = self.hints;
        self.hints = own.and(earlier);
        let has_no_reply = matches!(held, Held::Nothing) && self.events == events;
        (held, (has_no_reply && own != Hints::default()).then_some(own))
    }

    fn walk(&mut self, value: &Json) -> Held {
        match value {
            Json::Object(_) => match recognise(value) {
                Some((known, piece)) => self.piece(known, piece, value),
                None => self.wrapper(value),
            },
            // A recorder may keep a stream's text in the chunks that it came in.
            Json::Array(chunks) if chunks.first().is_some_and(|first| is_event_stream(first.text())) => {
                let is_by_line = chunks.iter().all(|chunk| !chunk.text().contains('\n'));
                let pieces = chunks.iter().map(Json::text);
                self.text(&String::from_iter(pieces.flat_map(|it| [it, if is_by_line { "\n" } else { "" }])))
            }
            Json::Array(items) => self.sequence(items),
            Json::String(text) => self.text(text),
            _ => Held::Nothing,
        }
    }

    fn wrapper(&mut self, object: &Json) -> Held {
        let mut held = Held::Nothing;
        for (_, value) in object.fields() {
            held = match (held, self.walk(value)) {
                (Held::One(first), Held::One(second)) if first.is_copy_of(&second) => Held::One(first),
                (earlier, later) => self.join(earlier, later),
            };
        }
        self.hints = self.hints.and(Hints::of_object(object));
        if let Held::One(found) = &mut held {
            found.describe(object);
        }
        held
    }

    /// Searches values that may be the events of a stream.
    fn sequence(&mut self, items: impl IntoIterator<Item = impl std::borrow::Borrow<Json>>) -> Held {
        let (events, mut held, mut without_replies) = (self.events, Held::Nothing, Vec::new());
        for item in items {
            let (later, hints) = self.row(item.borrow());
            held = self.join(held, later);
            let before = self.found.len() + usize::from(matches!(held, Held::One(_)));
            without_replies.extend(hints.map(|hints| (hints, before)));
        }
        if !matches!(held, Held::Nothing) || self.events != events {
            self.rows_without_replies.append(&mut without_replies);
        }
        if self.events == events {
            return held;
        }
        let ended = self.close(|stream| stream.fold.progress() != Progress::Open);
        self.join(held, ended)
    }

    fn text(&mut self, text: &str) -> Held {
        let text = text.trim_start();
        let is_json = text.starts_with(['{', '[']);
        if self.quoting == MAX_QUOTING || !(is_json || is_event_stream(text)) {
            return Held::Nothing;
        }
        self.quoting += 1;
        let held = match is_json.then(|| Json::parse(text)).flatten() {
            Some(value) => self.walk(&value),
            None => {
                let outer = self.text_start.replace(self.events);
                let held = self.sequence(text.lines().filter_map(|line| Json::parse(json_of_line(line)?)));
                self.text_start = outer;
                if is_json && Json::parse(text.lines().next().unwrap_or_default()).is_none() {
                    self.hints = self.hints.and(Hints::of_broken_json(text));
                }
                held
            }
        };
        self.quoting -= 1;
        held
    }

    fn piece(&mut self, known: Known, piece: Piece, value: &Json) -> Held {
        let is_of_dialect = |stream: &OpenStream| stream.known.dialect.name() == known.dialect.name();
        // Some providers give each event an id of its own. One text does not mix streams, so there the id is not needed.
        let goes_on = |stream: &&OpenStream| {
            is_of_dialect(stream)
                && stream.fold.progress() == Progress::Open
                && self.text_start.is_some_and(|start| stream.first_event >= start)
        };
        let id = self
            .streams
            .last()
            .filter(goes_on)
            .map_or(value[known.signs.id_key].text(), |stream| &stream.id)
            .to_owned();
        let is_own = |stream: &OpenStream| is_of_dialect(stream) && stream.id == id;
        let ended = match piece {
            Piece::Event | Piece::End => Held::Nothing,
            Piece::Start => self.close(is_own),
            Piece::WholeOrLast if self.streams.iter().any(is_own) => Held::Nothing,
            _ => return Held::One(Box::new(Found::new(known, value.clone(), piece != Piece::Unfinished))),
        };
        if self.streams.len() == MAX_OPEN_STREAMS && !self.streams.iter().any(is_own) {
            let oldest = self.streams.remove(0).into_found();
            self.found.extend(oldest);
        }
        let at = self.streams.iter().rposition(is_own).unwrap_or_else(|| {
            self.streams.push(OpenStream {
                known,
                id: id.clone(),
                first_event: self.events,
                fold: known.dialect.fold(),
            });
            self.streams.len() - 1
        });
        self.streams[at].fold.event(value.clone());
        self.events += 1;
        // A stream that ended before this one began is not this event's to describe.
        self.keep(ended);
        if matches!(piece, Piece::End | Piece::WholeOrLast) { self.close(is_own) } else { Held::Nothing }
    }

    fn close(&mut self, is_over: impl Fn(&OpenStream) -> bool) -> Held {
        let over = Vec::from_iter(self.streams.extract_if(.., |stream| is_over(stream)));
        let found = over.into_iter().filter_map(OpenStream::into_found);
        found.fold(Held::Nothing, |held, found| self.join(held, Held::One(Box::new(found))))
    }
}

impl OpenStream {
    fn into_found(self) -> Option<Found> {
        let is_whole = self.fold.progress() != Progress::Open;
        Some(Found::new(self.known, self.fold.document(), is_whole)).filter(Found::is_of_a_call)
    }
}

/// Returns the JSON on a line of JSON Lines or of an event stream, or `None` if the line is not meant to have any.
pub fn json_of_line(line: &str) -> Option<&str> {
    let line = line.trim();
    let json = line.strip_prefix("data:").map_or(line, str::trim_start);
    let is_framing = ["event:", "id:", "retry:", ":"].iter().any(|start| line.starts_with(start));
    (!is_framing && !json.is_empty() && json != "[DONE]").then_some(json)
}

fn is_event_stream(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(':'));
    first.is_some_and(|line| {
        line.starts_with("event:")
            || line.strip_prefix("data:").is_some_and(|data| data.trim_start().starts_with('{'))
    })
}
