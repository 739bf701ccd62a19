//! Puts removed values back in recorded answers, so that no tool is handed a placeholder.
//!
//! A value is what this run's requests have where the recorded ones lack it. Failing that, it is the value of the
//! variable that its label names. Either may differ from the recorded one, as it does once a key has been rotated.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Recording, gaps};
use crate::ledger::{Answer, Block, BlockKind, Record, RecordKind, Request};
use crate::util::placeholder::{self, UNKNOWN_LABEL};
use crate::util::{DUMMY_KEY, Scrubber};

/// What a run has shown of the values that its recording lacks.
#[derive(Clone, Copy, Debug)]
pub struct Restorer<'a> {
    /// The run's records, up to the one that is being answered.
    pub records: &'a [Record],
    pub recording: &'a Recording,
    pub scrubber: &'a Scrubber,
}

impl Restorer<'_> {
    /// Returns a text with each value that can be found in its place.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if placeholder::labels(text).next().is_none() {
            return text.into();
        }
        let put_back = |place: std::ops::Range<usize>| {
            let value = placeholder::label(&text[place.clone()]).and_then(|label| self.value(label));
            value.map_or(text[place.clone()].to_owned(), |value| {
                placeholder::spelled_at(text, place.start, &value)
            })
        };
        placeholder::replace(text, placeholder::labels(text).map(|(place, _)| place), put_back).into()
    }

    /// Returns an exchange with each value that can be found in its reply and its answer.
    pub fn exchange<'r>(&self, exchange: &'r Record) -> Cow<'r, Record> {
        if labels_in_answer(exchange).next().is_none() {
            return Cow::Borrowed(exchange);
        }
        let mut restored = exchange.clone();
        for block in &mut restored.reply.blocks {
            *block = Arc::new(block.with_text(self.text(block.whole_text())));
        }
        if let Some(Answer { document, .. }) = &mut restored.answer {
            *document = self.text(document).into();
        }
        Cow::Owned(restored)
    }

    /// Returns the values that [`Self::exchange`] puts back.
    pub fn values(&self, exchange: &Record) -> Vec<String> {
        BTreeSet::from_iter(labels_in_answer(exchange))
            .into_iter()
            .filter_map(|label| self.value(label))
            .collect()
    }

    /// Returns the labels of the values without which a model's reply must not be served. `is_replayed` says whether
    /// the recording answers a call of a tool, which then reaches nothing real.
    pub fn missing(&self, exchange: &Record, is_replayed: impl Fn(&Request) -> bool) -> Vec<String> {
        let stays_in_the_replay = |call: &Block, label: &str| {
            let calls = self.recording.ledger().of_kind(RecordKind::Tool).map(|recorded| &*recorded.request);
            // A client may put the server's name before the tool's.
            let mut calls = calls.filter(|ran| call.name().is_some_and(|name| name.ends_with(ran.target())));
            calls.any(|ran| is_replayed(ran) && labels_in(&ran.prompt).any(|known| known == label))
        };
        let mut needed = BTreeSet::new();
        for block in &exchange.reply.blocks {
            let labels = labels_in(std::slice::from_ref(block));
            match block.kind() {
                // Some agents run the code in a reply's text, or write that text to a file.
                BlockKind::Assistant => needed.extend(labels),
                BlockKind::ToolCall => {
                    needed.extend(labels.filter(|label| !stays_in_the_replay(block, label)))
                }
                _ => {}
            }
        }
        // A pattern may have taken more from the document, where text is escaped, than it did from the block.
        let is_in_the_document = |label: &str| {
            exchange
                .answer
                .as_ref()
                .is_none_or(|answer| answer.document.contains(&placeholder::labelled(label)))
        };
        needed.retain(|label| !is_in_the_document(label) || self.value(label).is_none());
        needed.into_iter().map(str::to_owned).collect()
    }

    fn value(&self, label: &str) -> Option<String> {
        if label == UNKNOWN_LABEL {
            return None;
        }
        let mut shown = self.records.iter().rev().map(|record| self.shown_in(record, label));
        let mut shown = shown.find(|values| !values.is_empty()).unwrap_or_default();
        // Our dummy must not take the place of a key that the project's own file has.
        let dummy = shown.take(DUMMY_KEY);
        match shown.len() {
            0 => self.scrubber.value_of(label).map(str::to_owned).or(dummy),
            1 => shown.pop_first(),
            _ => None,
        }
    }

    /// Returns what a request has in the places where the recorded one has this label.
    fn shown_in(&self, record: &Record, label: &str) -> BTreeSet<String> {
        let mut values = BTreeSet::new();
        let Some(exchange) = record.fit.exchange() else { return values };
        let recorded = &self.recording.exchanges()[exchange].request;
        for (position, old) in recorded.prompt.iter().enumerate() {
            // A history only repeats what we put into its replies.
            if record.kind == RecordKind::Llm && old.kind().is_reply() {
                continue;
            }
            for (gap, _) in old.removed_values().filter(|(_, value)| placeholder::label(value) == Some(label))
            {
                values.extend(counterparts(recorded, position, &record.request).into_iter().filter_map(
                    |new| {
                        let offset = gaps::locate(new.text(), old.text(), gap)?;
                        let (_, value) = new.removed_values().find(|(at, _)| *at == offset)?;
                        let is_whole = gaps::end_alike(new.text(), offset, old.text(), gap);
                        (is_whole && placeholder::labels(&value).next().is_none()).then(|| value.clone())
                    },
                ));
            }
        }
        values
    }
}

/// Returns the blocks of a new request that may be the one at `position` in the recorded request.
fn counterparts<'r>(recorded: &Request, position: usize, new: &'r Request) -> Vec<&'r Block> {
    let old = &recorded.prompt[position];
    let has_id = new.prompt.iter().any(|block| block.id() == old.id());
    let is_alike = |block: &&Arc<Block>| {
        (block.kind(), block.name()) == (old.kind(), old.name()) && (!has_id || block.id() == old.id())
    };
    let peers = || recorded.prompt.iter().filter(is_alike);
    let alike = Vec::from_iter(new.prompt.iter().filter(is_alike).map(AsRef::as_ref));
    if alike.len() == peers().count() {
        vec![alike[recorded.prompt[..position].iter().filter(is_alike).count()]]
    } else if peers().filter(|block| !block.removed_places().is_empty()).count() == 1 {
        alike
    } else {
        Vec::new()
    }
}

pub(crate) fn labels_in(blocks: &[Arc<Block>]) -> impl Iterator<Item = &str> {
    blocks.iter().flat_map(|block| {
        block
            .removed_places()
            .iter()
            .filter_map(|place| placeholder::label(&block.whole_text()[place.clone()]))
    })
}

fn labels_in_answer(exchange: &Record) -> impl Iterator<Item = &str> {
    let in_document = exchange.answer.iter().flat_map(|answer| placeholder::labels(&answer.document));
    labels_in(&exchange.reply.blocks).chain(in_document.map(|(_, label)| label))
}
