//! The replies that a provider finished after the agent had stopped waiting. Their length is only a guess.

use crate::budget::Forecast;
use crate::cost::{Metric, Pricing};
use crate::ledger::{Charge, Ledger, Usage};

/// The most that those replies can have come to, beyond the guess.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unseen {
    tokens: f64,
    dollars: f64,
}

impl Unseen {
    pub(super) fn of(ledger: &Ledger, pricing: Pricing<'_>) -> Self {
        let mut unseen = Self::default();
        for record in ledger.records.iter().filter(|record| record.was_unseen) {
            let Some(guess) = record.bill.charges.first() else { continue };
            let longest = Forecast::largest(record, guess, pricing.book).usage.output_tokens;
            let more = longest.saturating_sub(guess.usage.output_tokens);
            let charge = Charge { usage: Usage::new(0, more), ..guess.clone() };
            unseen.tokens += more as f64;
            unseen.dollars +=
                pricing.book.cost_of_calls(&charge, 1, pricing.date).unwrap_or_default().dollars();
        }
        unseen
    }

    pub(super) fn most(self, metric: Metric) -> f64 {
        match metric {
            Metric::OutputTokens | Metric::TotalTokens => self.tokens,
            Metric::CostUsd => self.dollars,
            _ => 0.0,
        }
    }
}
