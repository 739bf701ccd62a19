//! A model call as a transcript shows it. A folder can hold millions, so it is much smaller than a record.

use std::sync::Arc;

use jiff::Timestamp;
use spendgate_core::{Basis, Charge, Failure, Stop, Usage};

use super::piece::{Piece, hash};

/// One agent's calls in one file.
#[derive(Debug, Default)]
pub(super) struct Thread {
    /// The agent's id. It is `None` for the agent that the session started with.
    pub(super) agent: Option<String>,
    pub(super) parent: Option<String>,
    pub(super) name: Option<String>,
    pub(super) calls: Vec<Call>,
}

impl Thread {
    pub(super) fn note_compaction(&mut self) {
        self.calls.last_mut().into_iter().for_each(|call| call.precedes_compaction = true);
    }
}

#[derive(Debug, Default)]
pub(super) struct Call {
    /// A key that is the same in every copy of this call.
    pub(super) key: Option<u128>,
    pub(super) at: Option<Timestamp>,
    pub(super) tariff: Arc<Tariff>,
    pub(super) usage: Usage,
    pub(super) basis: Basis,
    pub(super) stop: Stop,
    /// The tool results that the request was the first to carry, then the reply.
    pub(super) pieces: Vec<Piece>,
    /// The call was made beside the conversation, such as to compact it.
    pub(super) is_aside: bool,
    pub(super) precedes_compaction: bool,
    /// The call is history that was taken over from another file, and is not this file's spend.
    pub(super) is_copy: bool,
    /// For a copy, the index of the file that made the call, if that file is being read too.
    pub(super) made_in: Option<u32>,
    pub(super) rare: Option<Box<Rare>>,
}

/// The details that few calls have.
#[derive(Debug, Default)]
pub(super) struct Rare {
    pub(super) failure: Option<Failure>,
    /// The agent gave up after this failure.
    pub(super) is_final: bool,
    pub(super) web_searches: u64,
    /// Other work on the same bill, such as an advisor model's.
    pub(super) further: Vec<Charge>,
    /// The running total that the call was read from, in a Codex file that has nothing better.
    pub(super) counter: Option<Counter>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Counter {
    pub(super) total: Usage,
    /// Nothing in the file says where the total stood before this call.
    pub(super) start_unknown: bool,
}

/// What picks a call's price.
#[derive(Debug, Default)]
pub(super) struct Tariff {
    pub(super) model: String,
    tier: String,
    us_only: bool,
}

impl Tariff {
    /// Replaces `last` unless it says the same, so that a stretch of calls shares one.
    pub(super) fn update(last: &mut Arc<Self>, model: &str, tier: &str, us_only: bool) -> Arc<Self> {
        let tier = if matches!(tier, "standard" | "default" | "auto") { "" } else { tier };
        if (&*last.model, &*last.tier, last.us_only) != (model, tier, us_only) {
            *last = Arc::new(Self { model: model.to_owned(), tier: tier.to_owned(), us_only });
        }
        last.clone()
    }

    pub(super) fn charge(&self, usage: Usage) -> Charge {
        let model = if self.model.is_empty() { "unknown" } else { &self.model };
        let mut charge = Charge { model: model.to_owned(), usage, ..Charge::default() };
        if !self.tier.is_empty() {
            charge.terms.insert("service_tier".into(), self.tier.clone());
        }
        if self.us_only {
            charge.terms.insert("inference_geo".into(), "us".into());
        }
        charge
    }
}

impl Call {
    pub(super) fn key(id: &str, qualifier: &str) -> Option<u128> {
        (!id.is_empty()).then(|| hash(id.as_bytes()) ^ hash(qualifier.as_bytes()).rotate_left(1))
    }

    pub(super) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        self.rare.as_ref()?.failure.as_ref()
    }

    pub(super) fn counter(&self) -> Option<Counter> {
        self.rare.as_ref()?.counter
    }

    pub(super) fn charges(&self) -> Vec<Charge> {
        if self.failure().is_some() && self.usage == Usage::default() {
            return Vec::new();
        }
        let mut charges = vec![self.tariff.charge(self.usage)];
        if let Some(rare) = &self.rare {
            add_web_searches(&mut charges[0], rare.web_searches);
            charges.extend(rare.further.iter().cloned());
        }
        charges
    }
}

pub(super) const WEB_SEARCHES: &str = "web_searches";

pub(super) fn add_web_searches(charge: &mut Charge, count: u64) {
    if count > 0 {
        charge.extras.insert(WEB_SEARCHES.into(), count);
    }
}

/// Returns what a running total gained since `earlier`. Each part is taken alone, so a surplus in one hides no other.
pub(super) fn gained(total: Usage, earlier: Usage) -> Usage {
    let part = |of: fn(&Usage) -> u64| of(&total).saturating_sub(of(&earlier));
    let (read, write) = (part(|usage| usage.cache_read_tokens), part(|usage| usage.cache_write_tokens));
    let input = part(Usage::fresh_input_tokens).saturating_add(read).saturating_add(write);
    Usage::new(input, part(|usage| usage.output_tokens))
        .with_cache(read, write, part(|usage| usage.long_cache_write_tokens))
        .with_reasoning(part(|usage| usage.reasoning_tokens))
}
