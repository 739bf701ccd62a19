//! Bayesian linear regression of token counts on tallies, one observation at a time.

use super::family::Family;
use super::tally::{ITEMS, Item, Tally};

/// A count that is more standard deviations than this from its prediction is trusted less.
const OUTLIER: f64 = 3.0;
/// The degrees of freedom of the Student's t by which predictions are scored. One odd count must not decide.
const TAIL: f64 = 4.0;
/// The standard deviation of the size of a prompt that a provider or a gateway adds unseen.
const HIDDEN_PROMPT_SPREAD: f64 = 400.0;
/// The log odds against there being such a hidden prompt.
const DOUBT_OF_HIDDEN_PROMPT: f64 = 1.0;
/// No tokenizer is much more compact than ours. A lower count means that the provider left something out.
const MIN_TEXT_RATE: f64 = 0.8;

/// A provider's count for some amounts, or the change in its count for a change in them.
#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub(super) amounts: Tally,
    pub(super) tokens: f64,
    /// How far the count may be off even with the right rates.
    pub(super) variance: f64,
}

/// A model's rates, supposing that it is of one family.
#[derive(Clone, Debug)]
pub(super) struct Fit {
    pub(super) family: Family,
    /// The negative log likelihood of the counts so far.
    pub(super) surprise: f64,
    mean: Tally,
    covariance: [Tally; ITEMS],
}

impl Fit {
    pub(super) fn new(family: Family) -> Self {
        let prior = family.prior();
        let mut covariance = [Tally::default(); ITEMS];
        for (index, spread) in prior.spreads.0.into_iter().enumerate() {
            covariance[index].0[index] = spread * spread;
        }
        Self { family, surprise: 0.0, mean: prior.rates, covariance }
    }

    /// Makes the fit suppose that every request is also billed for a prompt that it does not show.
    pub(super) fn with_hidden_prompt(mut self) -> Self {
        self.covariance[Item::Request as usize][Item::Request] = HIDDEN_PROMPT_SPREAD * HIDDEN_PROMPT_SPREAD;
        self.surprise += DOUBT_OF_HIDDEN_PROMPT;
        self
    }

    pub(super) fn observe(&mut self, seen: &Observation) {
        let leverage = Tally(self.covariance.map(|row| row.tokens_at(&seen.amounts)));
        let variance = seen.amounts.tokens_at(&leverage).max(0.0) + seen.variance;
        let error = seen.tokens - seen.amounts.tokens_at(&self.mean);
        let deviations = error.abs() / variance.sqrt();
        self.surprise += (variance.ln() + (TAIL + 1.0) * (deviations * deviations / TAIL).ln_1p()) / 2.0;

        let variance = variance * (deviations / OUTLIER).max(1.0);
        for ((rate, row), lever) in self.mean.0.iter_mut().zip(&mut self.covariance).zip(leverage.0) {
            let gain = lever / variance;
            *rate += gain * error;
            row.0.iter_mut().zip(leverage.0).for_each(|(cell, other)| *cell -= gain * other);
        }
    }

    /// Returns the fitted rates, bounded so that whatever the counts were, more content never costs less.
    pub(super) fn rates(&self) -> Tally {
        let mut rates = Tally(self.mean.0.map(|rate| rate.max(0.0)));
        rates[Item::Text] = self.mean[Item::Text].max(MIN_TEXT_RATE);
        rates[Item::Symbol] = self.mean[Item::Symbol].max(-MIN_TEXT_RATE / 4.0);
        rates
    }
}
