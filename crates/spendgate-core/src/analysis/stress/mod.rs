//! The stress ladder: one scenario, run with more and more history.
//!
//! The history is put in front of the model's first replies. The agent then holds it as its own, so its
//! truncation and compaction work on it, whatever it is written in. An agent that would not send it back
//! gets it added to its requests instead.

mod filler;
mod load;

use std::collections::HashSet;
use std::sync::Arc;

pub use load::{Carrier, Load};

use crate::budget::{Run, StressSettings, Tokens};
use crate::cost::{Estimator, PriceBook};
use crate::ledger::{Block, BlockKind, Record, Request};
use crate::util::{Digest, text};

const USUAL_SIZES: [u64; 4] = [1_000, 5_000, 20_000, 50_000];
/// The shares of the window that the top two rungs fill.
const NEAR: f64 = 0.9;
const PAST: f64 = 1.2;
/// The history comes in pieces, so that an agent can drop some of it and keep its latest turn.
const MAX_PIECES: usize = 4;
/// The share of the free window that one piece may fill.
const LARGEST_PIECE: f64 = 0.7;
const SAMPLE_SENTENCES: usize = 200;

/// What a run with no added history shows of an agent.
#[derive(Debug)]
pub struct Survey {
    /// The longest conversation, which gets the history.
    agent: String,
    first: Arc<Request>,
    /// For each of its replies that can bring a piece, whether that reply was only text.
    bearers: Vec<bool>,
    /// The provider holds the conversation's history, and would not see a changed reply.
    is_held: bool,
    /// One request for each way in which the agent sets a model up.
    roles: Vec<Arc<Request>>,
    last_messages: HashSet<Digest>,
    first_tokens: u64,
    peak_tokens: u64,
    requests: u64,
    model_window: Option<u64>,
    estimator: Estimator,
}

impl Survey {
    /// Surveys a run that had no added history. Returns `None` if no model wrote anything.
    pub fn of(run: &Run, prices: &PriceBook) -> Option<Arc<Self>> {
        let ledger = &run.ledger;
        let is_turn = |record: &&Record| {
            record.is_good() && !record.reply.blocks.is_empty() && !record.request.prompt.is_empty()
        };
        let input = |record: &Record| record.bill.main_usage().input_tokens;
        let conversations = ledger.agents.iter().rev().map(|agent| {
            Vec::from_iter(ledger.model_requests().filter(is_turn).filter(|turn| turn.agent == agent.id))
        });
        let continued = |turns: &[&Record]| turns.iter().filter(|turn| turn.parent.is_some()).count();
        let turns =
            conversations.max_by_key(|turns| (continued(turns), turns.last().map(|turn| input(turn))))?;
        let last = turns.last()?;
        let first = turns.iter().find_map(|turn| turn.parent).map_or(*last, |index| &ledger.records[index]);
        let turns: Vec<_> =
            turns.into_iter().filter(|turn| turn.request.has_role_of(&first.request)).collect();
        let mut roles: Vec<Arc<Request>> = Vec::new();
        for record in ledger.model_requests() {
            if !roles.iter().any(|role| role.has_role_of(&record.request)) {
                roles.push(record.request.clone());
            }
        }
        let bearers = turns.iter().take(continued(&turns).min(MAX_PIECES));
        Some(Arc::new(Self {
            agent: first.agent.clone(),
            first: first.request.clone(),
            bearers: bearers.map(|turn| turn.reply.tool_calls().next().is_none()).collect(),
            is_held: turns.iter().any(|turn| turn.request.held_history.is_some()),
            roles,
            last_messages: ledger
                .model_requests()
                .filter_map(|record| Some(record.request.prompt.last()?.digest()))
                .collect(),
            first_tokens: input(first),
            peak_tokens: turns.iter().map(|turn| input(turn)).max().unwrap_or_default(),
            requests: ledger.model_requests().count() as u64,
            model_window: first.bill.charges.first().and_then(|charge| prices.window(charge)),
            estimator: run.recording.as_ref().map_or(ledger, |recording| recording.ledger()).estimator(),
        }))
    }

    /// Returns whether each piece comes with a reply, and goes when the agent drops that reply.
    fn can_be_shed(&self) -> bool {
        !self.bearers.is_empty() && !self.is_held
    }

    /// Returns a very short history, to see whether the agent sends it back. The result is `None` if the agent
    /// could not send it back.
    pub fn probe(self: &Arc<Self>) -> Option<Load> {
        self.can_be_shed().then(|| self.load(Carrier::Agent, 1))
    }

    /// Returns the loads to run, smallest first, and what a reader should know of how they were chosen.
    pub fn ladder(
        self: &Arc<Self>,
        carrier: Carrier,
        settings: &StressSettings,
        live: bool,
    ) -> (Vec<Load>, Vec<String>) {
        let chosen = settings.window.map(|window| window.0);
        let window = self.window(settings);
        let filling =
            |share: f64| window.map(|size| ((size as f64 * share) as u64).saturating_sub(self.peak_tokens));
        // Some providers count the room for the reply against the window.
        let for_reply = self.first.output_cap.unwrap_or_default().min(window.unwrap_or_default() / 4);
        let near = filling(NEAR).map(|tokens| tokens.saturating_sub(for_reply));
        let pieces = self.bearers.len().max(1) as u64;
        let most = window.map_or(Tokens::MAX, |window| {
            let shed = (window.saturating_sub(self.first_tokens) as f64 * LARGEST_PIECE) as u64 * pieces;
            near.unwrap_or_default().max(if self.can_be_shed() { shed } else { 0 }).min(Tokens::MAX)
        });
        let mut sizes: Vec<u64> = settings.sizes.iter().map(|size| size.0).collect();
        let mut notes = Vec::new();
        if sizes.iter().any(|&size| size > most) {
            let most = text::thousands(most);
            notes.push(format!(
                "Sizes were cut to {most} tokens: with more, one turn alone would fill the window."
            ));
        }
        let is_usual = sizes.is_empty();
        if is_usual {
            sizes.extend(USUAL_SIZES.into_iter().filter(|&size| near.is_none_or(|near| size < near)));
            sizes.extend(near.filter(|&near| near > 0));
        }
        let may_overfill = chosen.is_some() || (is_usual && !live);
        if may_overfill && (self.can_be_shed() || self.peak_tokens > chosen.unwrap_or(u64::MAX)) {
            sizes.extend(filling(PAST));
        }
        sizes.iter_mut().for_each(|size| *size = most.min(*size));
        sizes.sort_unstable();
        sizes.dedup();
        if window.is_none() {
            notes.push(format!(
                "The window of {} is not known. To test near it, pass --window.",
                self.first.model
            ));
        }
        let load = |size| Load {
            window: if live { chosen } else { chosen.or(window) },
            must_recover: chosen.is_some(),
            ..self.load(carrier, size)
        };
        (sizes.into_iter().map(load).collect(), notes)
    }

    /// Returns the model whose conversation gets the history.
    pub(crate) fn model(&self) -> &str {
        &self.first.model
    }

    /// Returns whether the conversation outgrows a window of this size under a load.
    pub(crate) fn outgrows(&self, window: u64, load: &Load) -> bool {
        load.tokens + self.peak_tokens > window
    }

    pub(crate) fn window(&self, settings: &StressSettings) -> Option<u64> {
        settings.window.map(|window| window.0).or(self.model_window)
    }

    fn load(self: &Arc<Self>, carrier: Carrier, tokens: u64) -> Load {
        let size = |sentences| {
            let block = Arc::new(Block::new(BlockKind::Assistant, filler::piece(0, sentences)));
            self.estimator.output(&self.first, &[block]) as f64
        };
        let per_sentence = ((size(SAMPLE_SENTENCES) - size(0)) / SAMPLE_SENTENCES as f64).max(1.0);
        let count = self.bearers.len().max(1);
        let sentences = ((tokens as f64 / count as f64 - size(0)) / per_sentence).round() as usize;
        let pieces = if tokens > 0 {
            (0..count).map(|number| filler::piece(number, sentences)).collect()
        } else {
            Vec::new()
        };
        Load { survey: self.clone(), carrier, tokens, pieces, window: None, must_recover: false }
    }
}
