//! Learns one model's rates from its provider's counts.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::family::Family;
use super::fit::Observation;
use super::fits::Fits;
use super::tally::{Item, Tally};
use super::thoughts::Thoughts;
use crate::ledger::Request;

/// How many conversations can be interleaved and still be followed.
const MAX_CONVERSATIONS: usize = 8;
/// The standard deviation of a block's count, for one of each item, even with the right rates.
const NOISE: [(Item, f64); 16] = [
    (Item::Text, 0.015),
    (Item::ScriptSurplus, 0.1),
    (Item::SchemaSyntax, 0.1),
    (Item::Message, 0.7),
    (Item::Definition, 2.0),
    (Item::BuiltInTool, 300.0),
    (Item::DeferredText, 0.2),
    (Item::Call, 1.0),
    (Item::Result, 0.7),
    (Item::Reasoning, 0.4),
    (Item::EarlierReasoning, 0.2),
    (Item::SealedResult, 0.4),
    (Item::Image, 0.03),
    (Item::ReplySyntax, 0.1),
    (Item::ReplyPreamble, 2.0),
    (Item::Media, 400.0),
];

#[derive(Debug)]
pub(super) struct Calibration {
    pub(super) named_family: Option<Family>,
    evidence: Mutex<Evidence>,
}

#[derive(Clone, Debug, Default)]
struct Evidence {
    /// Counts wait here until a rate is asked for. Measuring text is slow, and most live runs need no estimate.
    waiting: Vec<(Arc<Request>, u64)>,
    fits: Fits,
    /// The rates that the counts give, until there is another.
    rates: Option<Box<Tally>>,
    /// The latest request of each recent conversation, oldest first.
    latest: VecDeque<Counted>,
}

#[derive(Clone, Debug)]
struct Counted {
    request: Arc<Request>,
    amounts: Tally,
    tokens: f64,
}

impl Calibration {
    pub(super) fn new(model: &str) -> Self {
        Self { named_family: Family::named_by(model), evidence: Mutex::default() }
    }

    pub(super) fn learn(&mut self, request: &Arc<Request>, tokens: u64) {
        self.evidence().waiting.push((request.clone(), tokens));
    }

    /// Returns the rates of the family that explains the counts best.
    pub(super) fn rates(&self, thoughts: &Thoughts) -> Tally {
        let mut evidence = self.evidence();
        for (request, tokens) in std::mem::take(&mut evidence.waiting) {
            evidence.weigh(&request, tokens, thoughts);
        }
        let Evidence { fits, rates, .. } = &mut *evidence;
        **rates.get_or_insert_with(|| Box::new(fits.best_rates(self.named_family)))
    }

    fn evidence(&self) -> MutexGuard<'_, Evidence> {
        self.evidence.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Calibration {
    fn clone(&self) -> Self {
        Self { named_family: self.named_family, evidence: self.evidence().clone().into() }
    }
}

impl Evidence {
    /// Updates each fit with a provider's count. A history that is sent again has the same error again, so only
    /// what differs from an earlier request is evidence.
    fn weigh(&mut self, request: &Arc<Request>, tokens: u64, thoughts: &Thoughts) {
        let now = Counted {
            request: request.clone(),
            amounts: Tally::of(request, thoughts),
            tokens: tokens as f64,
        };
        let shared_starts = self.latest.iter().map(|earlier| shared_blocks(&earlier.request, request));
        let nearest =
            shared_starts.enumerate().max_by_key(|&(_, shared)| shared).filter(|&(_, shared)| shared > 0);
        let seen = match nearest {
            Some((index, shared)) => {
                let earlier = &self.latest[index];
                let seen = Observation {
                    amounts: now.amounts - earlier.amounts,
                    tokens: now.tokens - earlier.tokens,
                    variance: variance_after(shared, request, thoughts)
                        + variance_after(shared, &earlier.request, thoughts),
                };
                if shared == earlier.request.prompt.len() {
                    self.latest.remove(index);
                }
                seen
            }
            None => Observation {
                amounts: now.amounts,
                tokens: now.tokens,
                variance: variance_after(0, request, thoughts),
            },
        };
        self.fits.observe(seen);
        self.rates = None;
        if self.latest.len() == MAX_CONVERSATIONS {
            self.latest.pop_front();
        }
        self.latest.reserve_exact(1);
        self.latest.push_back(now);
    }
}

fn shared_blocks(a: &Request, b: &Request) -> usize {
    a.prompt.iter().zip(&b.prompt).take_while(|(a, b)| a.digest() == b.digest()).count()
}

/// Returns the variance of the count of the blocks after the first `shared`. It is never zero, since a count is
/// rounded.
fn variance_after(shared: usize, request: &Request, thoughts: &Thoughts) -> f64 {
    let of_block =
        |block: Tally| NOISE.iter().map(|&(item, noise)| block[item] * noise).map(|n| n * n).sum::<f64>();
    0.25 + Tally::of_blocks(request, thoughts).skip(shared).map(of_block).sum::<f64>()
}
