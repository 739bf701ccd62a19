//! Token counts for text that no provider has counted.
//!
//! A prompt is a tally of items: tokens of text, messages, tool calls and so on. A model has a rate for each
//! item, which starts at what is usual for its family and is fitted to the counts that its provider gave.

mod amounts;
mod calibration;
mod family;
mod fit;
mod fits;
mod tally;
mod thoughts;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::{Block, Request};
pub(crate) use amounts::image_tokens;
use calibration::Calibration;
use family::Family;
use tally::Tally;

use thoughts::Thoughts;

/// Estimates token counts, calibrated on requests whose true counts it has been shown.
#[derive(Clone, Debug, Default)]
pub struct Estimator {
    models: BTreeMap<String, Box<Calibration>>,
    thoughts: Thoughts,
}

impl Estimator {
    /// Notes a provider's count. A block's text is measured once, when an estimate first needs it.
    pub fn learn(&mut self, request: &Arc<Request>, input_tokens: u64) {
        let model = &request.model;
        self.models
            .entry(model.clone())
            .or_insert_with(|| Box::new(Calibration::new(model)))
            .learn(request, input_tokens);
    }

    /// Notes a provider's count of the reasoning in its reply, which later requests may carry unseen.
    pub fn learn_reasoning(&mut self, request: &Request, reply: &[Arc<Block>], reasoning_tokens: u64) {
        self.thoughts.note(request, reply, reasoning_tokens);
    }

    pub fn input(&self, request: &Request) -> u64 {
        self.predict(request).max(1.0).round() as u64
    }

    /// Estimates the input of `request`, as the known count of a similar request plus the difference between the two.
    pub fn input_near(&self, request: &Request, known: &Request, known_tokens: u64) -> u64 {
        let may_be_relative = Family::named_by(&request.model)
            .is_none_or(|family| Some(family) == Family::named_by(&known.model));
        let counts_like_known = may_be_relative && !self.models.contains_key(&request.model);
        let now = Tally::of(request, &self.thoughts).tokens_at(&self.rates(if counts_like_known {
            &known.model
        } else {
            &request.model
        }));
        let (then, known_tokens) = (self.predict(known), known_tokens as f64);
        // Where we overrate the known request, we overrate what was removed from it too.
        let least = if now < then { known_tokens * now / then } else { 0.0 };
        (known_tokens + now - then).max(least).max(1.0).round() as u64
    }

    /// Returns the tokens of each prompt block. They sum to at most `input_tokens`; the rest is the provider's framing.
    pub fn split(&self, request: &Request, input_tokens: u64) -> Vec<u64> {
        let rates = self.rates(&request.model);
        let blocks: Vec<(f64, f64)> = Tally::of_blocks(request, &self.thoughts)
            .map(|block| (block.tokens_at(&rates), block.unseen().tokens_at(&rates)))
            .collect();
        let (all, unseen) = blocks.iter().fold((0.0, 0.0), |sum, block| (sum.0 + block.0, sum.1 + block.1));
        // What we cannot read takes the error, so that a text has the same size in every request.
        let error = input_tokens as f64 - Tally::of_framing(request).tokens_at(&rates) - all;
        let stretch = if unseen > 0.0 { (error / unseen).max(-1.0) } else { 0.0 };
        let shrink = (input_tokens as f64 / (all + stretch * unseen).max(1.0)).min(1.0);
        let mut left = input_tokens;
        let sizes = blocks.into_iter().map(|(all, unseen)| {
            let tokens = ((shrink * (all + stretch * unseen)).round() as u64).min(left);
            left -= tokens;
            tokens
        });
        sizes.collect()
    }

    /// Returns the tokens that the request's model needs to write these blocks.
    pub fn output(&self, request: &Request, blocks: &[Arc<Block>]) -> u64 {
        let rates = self.rates(&request.model);
        let family = Family::named_by(&request.model);
        blocks.iter().map(|block| Tally::of_written(block, family).tokens_at(&rates)).sum::<f64>().round()
            as u64
    }

    fn predict(&self, request: &Request) -> f64 {
        Tally::of(request, &self.thoughts).tokens_at(&self.rates(&request.model))
    }

    /// Returns a model's rate for each item. A model that has not been seen counts like a relative that has, or
    /// else as its name suggests.
    fn rates(&self, model: &str) -> Tally {
        let family = Family::named_by(model);
        let relative = || self.models.values().find(|known| known.named_family == family);
        let calibration = self.models.get(model).or_else(relative);
        calibration.map_or_else(
            || family.unwrap_or(Family::Plain).prior().rates,
            |known| known.rates(&self.thoughts),
        )
    }
}

#[cfg(test)]
mod tests;
