//! Bills that come after their attempt has ended: those of replies written in the background, and of batches.

use std::collections::HashMap;

use spendgate_core::budget::Spend;
use spendgate_core::replay::Arrival;
use spendgate_core::{Basis, Bill, Charge, Record, Reply, Source, Usage};
use spendgate_wire::Observed;
use spendgate_wire::batch::Item;

use super::attempt::Weighed;
use super::{Attempt, Session};

/// What the breakers have counted for a request whose bill was unknown.
#[derive(Clone, Copy, Debug)]
pub(super) struct Guess {
    pub(super) weighed: Weighed,
    /// They also keep the rest of what it may have cost.
    pub(super) keeps_the_rest: bool,
}

/// The requests in each uploaded file, by its id. A fixture may upload what a test submits.
pub(super) type Uploads = HashMap<String, Vec<Item>>;

impl Attempt {
    /// Settles a request that the provider will answer later. Until its result is fetched, its bill is an estimate, and
    /// the breakers keep the most that it can cost.
    pub(crate) fn bill_until_fetched(&mut self, asked: Charge) {
        self.is_cut_short = true;
        // The running totals can replace only a bill that is unknown.
        self.bill(Bill::unknown(), || None);
        self.deliver(Reply::default(), None);
        let mut state = self.session.state();
        let record = state.builder.record(self.index);
        let output = self.session.usage_history().forecast.typical_output(record);
        let usage = Usage::new(
            state.builder.estimator().input(&record.request),
            if record.request.embeds { 0 } else { output },
        );
        let bill = Bill::new(Basis::Estimated, Charge { usage, ..asked }).at_tier_of(&record.request);
        state.builder.bill(self.index, bill, None);
    }
}

impl Session {
    /// Has a case paired with a stored one by a request that travels within another, as if that had come by itself.
    /// Returns the session of that case.
    pub(crate) fn recognise_case_by(&self, arrival: &Arrival) -> Self {
        self.part_for(&mut arrival.clone())
    }

    pub(crate) fn note_uploaded_batch(&self, id: String, items: Vec<Item>) {
        self.usage_history().uploads.insert(id, items);
    }

    pub(crate) fn uploaded_batch(&self, id: &str) -> Vec<Item> {
        self.usage_history().uploads.get(id).cloned().unwrap_or_default()
    }

    /// Whether the answer to a request for this path may bring a reply that is still to be settled.
    pub(crate) fn awaits_replies(&self, path: &str) -> bool {
        let state = self.state();
        state.background.awaits(path) || state.batches.awaits(path)
    }

    /// Settles the replies that this answer brings.
    pub(crate) fn settle_fetched(&self, path: &str, headers: &http::HeaderMap, body: &[u8]) {
        let written = self.state().background.finish(path, headers, body);
        let batched = self.state().batches.finish(path, headers, body);
        for (index, observed) in written.into_iter().chain(batched) {
            self.settle_late(index, &observed);
        }
    }

    fn settle_late(&self, index: usize, observed: &Observed) {
        let mut guard = self.state();
        let state = &mut *guard;
        let (ended, mut reply) = (state.builder.record(index).ended, observed.reply());
        state.redact(&mut reply.blocks);
        state.builder.deliver(index, reply, observed.failure.clone(), ended);
        // Its wait has been counted, and its tool calls have not.
        self.count_reply(&Record { source: Source::Replay, ..state.builder.record(index).clone() });
        let record = state.builder.record(index);
        if record.source != Source::Live {
            return;
        }
        let mut bill = observed.bill(&record.request, state.builder.estimator());
        if record.request.is_batched() {
            bill = bill.at_tier_of(&record.request);
        }
        let answer = record.answer.clone();
        state.builder.bill(index, bill, answer);
        state.builder.record_mut(index).was_unseen = false;
        let record = state.builder.record(index);
        self.count_bill(record, true);
        let tokens = record.bill.usage().unwrap_or_default().total_tokens();
        let billed = Spend { requests: 0, tokens, cost: self.pricing().cost(record).unwrap_or_default() };
        if let Some(Guess { weighed, keeps_the_rest }) = state.guesses.remove(&index) {
            for breaker in &self.plan().breakers {
                let most = if keeps_the_rest { weighed.most_for(breaker) } else { Spend::default() };
                breaker.lock().take_back(weighed.likely, most);
            }
        }
        self.settle_breakers(state, None, billed);
    }
}
