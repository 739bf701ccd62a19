//! Takes credentials out of what a replay compares, and puts them back in what it serves.

use std::borrow::Cow;
use std::sync::Arc;

use spendgate_core::replay::{Recording, Restorer};
use spendgate_core::{Block, Record, RecordKind};

use super::{Attempt, Session, State};

impl State {
    /// Takes out of these blocks what was taken out of the recording.
    pub(super) fn redact(&mut self, blocks: &mut [Arc<Block>]) {
        if let Some(redaction) = &mut self.redaction {
            redaction.apply(blocks, &self.scrubber);
        }
    }

    /// Returns what the run has shown up to the record at `index`, or with `None` up to now.
    pub(crate) fn restorer<'a>(&'a self, recording: &'a Recording, index: Option<usize>) -> Restorer<'a> {
        let all = &self.builder.ledger().records;
        Restorer { records: index.map_or(all, |index| &all[..=index]), recording, scrubber: &self.scrubber }
    }
}

impl Session {
    /// Finds the values for the recorded answer to a new record, and keeps them out of every file from now on.
    /// Returns the labels of those that a model's reply needs and that cannot be found.
    pub(super) fn find_removed_values(&self, state: &mut State, index: usize) -> Vec<String> {
        let chosen = self.plan().replies.recording().zip(state.builder.record(index).fit.exchange());
        let Some((recording, chosen)) = chosen else { return Vec::new() };
        let (restorer, exchange) = (state.restorer(recording, Some(index)), &recording.exchanges()[chosen]);
        let missing = match exchange.kind {
            RecordKind::Llm => restorer
                .missing(exchange, |call| self.replayed_tools().is_some() && self.plan().replays_tool(call)),
            _ => Vec::new(),
        };
        restorer.values(exchange).iter().for_each(|value| state.scrubber.add(value));
        missing
    }
}

impl Attempt {
    /// Returns a recorded exchange as it is to be served to this attempt.
    pub(crate) fn restored<'r>(&self, recording: &Recording, exchange: &'r Record) -> Cow<'r, Record> {
        self.session.state().restorer(recording, Some(self.index)).exchange(exchange)
    }
}
