//! One rung of the ladder, and what it does to each request and reply.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Survey, filler};

use crate::budget::{Caps, Run};
use crate::ledger::{Block, BlockKind, Ledger, Record, RecordKind, Reply, Request};
use crate::replay::Recording;

/// A live run may carry its history this many times as often as the plain run made requests.
const HEADROOM: u64 = 5;
const QUESTION: &str = "Show the archived notes.";
const SUMMARY: &str = "This is a synthetic summary from spendgate";

/// Who puts the added history in the requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Carrier {
    /// The agent gets the history in replies, and sends back as much as it likes.
    Agent,
    /// spendgate adds it on the way to the model.
    Proxy,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub(super) survey: Arc<Survey>,
    pub(super) carrier: Carrier,
    pub(crate) tokens: u64,
    pub(super) pieces: Vec<String>,
    /// A request that is larger than this window gets the provider's overflow error.
    pub(super) window: Option<u64>,
    /// The window was asked for, so giving up at it is a failure.
    pub(crate) must_recover: bool,
}

impl Load {
    /// Returns whether the history made the agent ask for something that it otherwise does not: a summary.
    pub fn is_aside(&self, request: &Request) -> bool {
        let is_new = |call: &Block| !self.survey.last_messages.contains(&call.digest());
        let brings_summary =
            |call: &Block| call.text().contains(SUMMARY) && !call.text().contains(filler::HEADING);
        !self.survey.roles.iter().any(|role| role.has_role_of(request))
            || request.call_for_summary().is_some_and(|call| is_new(call) && !brings_summary(call))
    }

    /// Returns the text that stands in for the reply to a request for a summary.
    pub fn summary(record: usize) -> String {
        format!("{SUMMARY}, for request {}.", record + 1)
    }

    fn is_in_role(&self, request: &Request) -> bool {
        request.has_role_of(&self.survey.first) && !self.is_aside(request)
    }

    fn is_turn(&self, record: &Record) -> bool {
        record.kind == RecordKind::Llm
            && record.agent == self.survey.agent
            && self.is_in_role(&record.request)
    }

    fn answered<'a>(&self, earlier: &'a [Record]) -> impl Iterator<Item = &'a Record> {
        earlier.iter().filter(|record| record.is_good() && self.is_turn(record))
    }

    /// Returns the number of the piece that may go in front of this record's reply.
    pub fn piece_for(&self, ledger: &Ledger, index: usize) -> Option<usize> {
        let takes_one = self.carrier == Carrier::Agent && self.is_turn(&ledger.records[index]);
        let number = self.answered(&ledger.records[..index]).take(self.pieces.len()).count();
        (takes_one && number < self.pieces.len()).then_some(number)
    }

    /// Returns the reply with a piece of history in front. The result is `None` if it looks like the final answer,
    /// which must stay as it is.
    pub fn padded(&self, mut reply: Reply, piece: usize) -> Option<Reply> {
        let goes_on = reply.tool_calls().next().is_some() || self.survey.bearers[piece];
        if !goes_on {
            return None;
        }
        let index = reply.blocks.iter().position(|block| block.kind() != BlockKind::Reasoning)?;
        reply.blocks.insert(index, Arc::new(Block::new(BlockKind::Assistant, &self.pieces[piece])));
        Some(reply)
    }

    /// Returns a question and its answer, to go before the messages of this record's request.
    pub fn exchange_for(&self, ledger: &Ledger, index: usize) -> Option<[String; 2]> {
        let record = &ledger.records[index];
        let is_held = record.request.held_history.is_some() && record.parent.is_some();
        if self.carrier != Carrier::Proxy || is_held || !self.is_turn(record) {
            return None;
        }
        let sent: HashSet<_> = record.request.prompt.iter().map(|block| block.digest()).collect();
        let is_kept =
            |earlier: &Record| earlier.reply.blocks.iter().any(|block| sent.contains(&block.digest()));
        let history: String = if self.survey.can_be_shed() {
            let brought = self.answered(&ledger.records[..index]).zip(&self.pieces);
            brought.filter(|(bearer, _)| is_kept(bearer)).map(|(_, piece)| piece.as_str()).collect()
        } else {
            self.pieces.concat()
        };
        (!history.is_empty()).then(|| [QUESTION.to_owned(), history])
    }

    /// Returns the request's size and the window, if it does not fit. A summariser may have a window of its own.
    pub fn overflow(&self, request: &Request) -> Option<(u64, u64)> {
        let window = self.window?;
        if request.model != self.survey.first.model || self.is_aside(request) {
            return None;
        }
        Some((self.survey.estimator.input(request), window)).filter(|(size, window)| size > window)
    }

    /// Returns the recorded reply that comes next, for a turn that lost its place when its history was cut.
    pub fn resume_at(
        &self,
        record: &Record,
        recording: &Recording,
        served: &HashSet<usize>,
    ) -> Option<usize> {
        let has_place = record.fit.exchange().is_some_and(|index| record.retry || !served.contains(&index));
        let is_next = |(index, exchange): &(usize, &Record)| {
            !served.contains(index) && exchange.is_good() && self.is_turn(exchange)
        };
        if has_place || !self.is_in_role(&record.request) {
            return None;
        }
        recording.exchanges().iter().enumerate().find(is_next).map(|(index, _)| index)
    }

    /// Widens a run's usual caps, to make room for the history.
    pub fn widen(&self, caps: Caps) -> Caps {
        let tokens =
            caps.tokens.map(|usual| usual.saturating_add(self.tokens * self.survey.requests * HEADROOM));
        let factor = tokens.zip(caps.tokens).map(|(wide, usual)| wide as f64 / usual.max(1) as f64);
        let cost = caps.cost.zip(factor).map(|(usual, factor)| usual.scaled(factor));
        Caps { tokens, cost, ..caps }
    }

    /// Returns whether any of the history reached the agent or the model.
    pub(crate) fn was_placed(&self, run: &Run) -> bool {
        let mut blocks = run
            .ledger
            .model_requests()
            .flat_map(|record| record.request.prompt.iter().chain(&record.reply.blocks));
        self.pieces.is_empty() || blocks.any(|block| block.text().contains(filler::HEADING))
    }

    /// Returns who can carry the history, as the run of a probe shows.
    pub fn carrier_shown_by(&self, run: &Run) -> Carrier {
        let has =
            |blocks: &[Arc<Block>], heading: &str| blocks.iter().any(|block| block.text().contains(heading));
        let mut given = (0..self.pieces.len())
            .map(filler::heading)
            .filter(|heading| run.ledger.model_requests().any(|record| has(&record.reply.blocks, heading)))
            .peekable();
        let came_back =
            |heading: String| run.ledger.model_requests().any(|record| has(&record.request.prompt, &heading));
        let is_unharmed = run.completed() && !run.got_synthetic_reply();
        if is_unharmed && given.peek().is_some() && given.all(came_back) {
            Carrier::Agent
        } else {
            Carrier::Proxy
        }
    }
}
