//! Says why a cost moved: each part's size, times how often it was sent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Estimator, Pricing};
use crate::ledger::{Block, BlockKind, Charge, Ledger, Record, Source, Usage};
use crate::util::text;

const HISTORY: &str = "history";
const OUTPUT: &str = "output";
const RETRIES: &str = "retries";
const EXTRA: &str = "extra requests";

/// One reason why the cost moved from the baseline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Cause {
    /// What moved, such as `system prompt`, `retries` or `lost cache`.
    pub part: String,
    /// The change in dollars, as a decimal with a minus sign for a saving.
    pub cost_usd: String,
    /// The change in tokens over the whole run, which is 0 where only the cache or the price moved.
    pub tokens: i64,
    /// The part and how it changed, in words.
    pub message: String,
}

#[warn(missing_docs)]
impl Cause {
    pub(crate) fn new(part: &str, description: &str, tokens: i64, dollars: f64) -> Self {
        let price =
            if dollars == 0.0 { String::new() } else { format!(", {}", text::signed_dollars(dollars)) };
        Self {
            part: part.to_owned(),
            cost_usd: format!("{dollars:.9}"),
            tokens,
            message: format!("{part}: {description}{price}"),
        }
    }

    /// `cost_usd` as a number.
    pub fn dollars(&self) -> f64 {
        self.cost_usd.parse().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parts(BTreeMap<String, Part>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Part {
    /// Its greatest size in one request.
    tokens: u64,
    /// The requests that had it.
    sent: u64,
    total_tokens: u64,
    /// What it would have cost with no cache, and what it did cost.
    uncached_usd: f64,
    cost_usd: f64,
}

/// Dollars for one token of a request.
#[derive(Default)]
struct Rates {
    fresh: f64,
    read: f64,
    write: f64,
}

impl Parts {
    /// `extra` holds the indexes of the requests that the baseline has no counterpart of.
    pub(crate) fn of(
        ledger: &Ledger,
        extra: &BTreeSet<usize>,
        estimator: &Estimator,
        pricing: Pricing<'_>,
    ) -> Self {
        let mut parts = Self::default();
        for index in ledger.call_order() {
            let record = &ledger.records[index];
            let Some(usage) = record.bill.usage().filter(|usage| usage.total_tokens() > 0) else { continue };
            let cost = pricing.cost(record).unwrap_or_default().dollars();
            let whole = |name: &str| {
                BTreeMap::from([(name.to_owned(), Part::once(usage.total_tokens(), cost, cost))])
            };
            // A lost attempt is the price of retrying, so the one that got through counts as the call.
            // A request that a replay had no reply for is priced as if it had been answered.
            let own =
                match record.fault.is_some() || (!record.is_good() && record.source != Source::Synthetic) {
                    _ if extra.contains(&index) => whole(EXTRA),
                    true => whole(RETRIES),
                    false => split(record, cost, estimator, pricing),
                };
            own.into_iter().for_each(|(name, part)| parts.0.entry(name).or_default().add(part));
        }
        parts.scale_dollars(1.0);
        parts
    }

    /// Also rounds them, to keep the stored figures short.
    pub(crate) fn scale_dollars(&mut self, factor: f64) {
        for part in self.0.values_mut() {
            for dollars in [&mut part.uncached_usd, &mut part.cost_usd] {
                *dollars = (*dollars * factor * 1e9).round() / 1e9;
            }
        }
    }

    /// What moved since `then`, largest first. `tariffs` says how the models changed, if they did.
    pub(crate) fn causes_since(&self, then: &Self, tariffs: Option<String>) -> Vec<Cause> {
        let (mut cache_effect, mut price_effect) = (0.0, 0.0);
        let mut causes = Vec::new();
        for name in self.0.keys().chain(then.0.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [then, self].map(|parts| parts.0.get(name).copied().unwrap_or_default());
            let mut size_effect = new.cost_usd - old.cost_usd;
            if old.uncached_usd > 0.0 && new.uncached_usd > 0.0 {
                let cache = old.uncached_usd * (new.paid_share() - old.paid_share());
                let at_old_rate = old.uncached_usd * new.total_tokens as f64 / old.total_tokens.max(1) as f64;
                let price =
                    tariffs.as_ref().map_or(0.0, |_| (new.uncached_usd - at_old_rate) * new.paid_share());
                (cache_effect, price_effect) = (cache_effect + cache, price_effect + price);
                size_effect -= cache + price;
            }
            if old.total_tokens != new.total_tokens {
                let tokens = new.total_tokens as i64 - old.total_tokens as i64;
                causes.push(Cause::new(name, &describe(name, old, new), tokens, size_effect));
            }
        }
        let total = |parts: &Self| parts.0.values().map(|part| part.cost_usd).sum::<f64>();
        let noticeable = total(self).max(total(then)) / 200.0;
        if cache_effect.abs() > noticeable {
            let [old, new] = [then, self].map(|parts| 100.0 * (1.0 - parts.input().paid_share()));
            let name = if cache_effect > 0.0 { "lost cache" } else { "gained cache" };
            causes.push(Cause::new(
                name,
                &format!("its saving on input went from {old:.0}% to {new:.0}%"),
                0,
                cache_effect,
            ));
        }
        causes.extend(
            tariffs
                .filter(|_| price_effect.abs() > noticeable)
                .map(|how| Cause::new("model price", &how, 0, price_effect)),
        );
        // Splitting a prompt among its blocks is an estimate, which moves every part a little.
        let tokens = self.0.values().map(|part| part.total_tokens).sum::<u64>();
        causes
            .retain(|cause| cause.dollars().abs() > noticeable || cause.tokens.unsigned_abs() > tokens / 100);
        causes.sort_by(|a, b| {
            b.dollars().abs().total_cmp(&a.dollars().abs()).then(b.tokens.abs().cmp(&a.tokens.abs()))
        });
        causes
    }

    fn input(&self) -> Part {
        let mut sum = Part::default();
        let prompt = self.0.iter().filter(|(name, _)| ![OUTPUT, RETRIES, EXTRA].contains(&name.as_str()));
        prompt.for_each(|(_, part)| sum.add(*part));
        sum
    }
}

impl Part {
    fn once(tokens: u64, uncached_usd: f64, cost_usd: f64) -> Self {
        Self { tokens, sent: 1, total_tokens: tokens, uncached_usd, cost_usd }
    }

    fn add(&mut self, other: Self) {
        self.tokens = self.tokens.max(other.tokens);
        self.sent += other.sent;
        self.total_tokens = self.total_tokens.saturating_add(other.total_tokens);
        self.uncached_usd += other.uncached_usd;
        self.cost_usd += other.cost_usd;
    }

    fn paid_share(&self) -> f64 {
        if self.uncached_usd > 0.0 { self.cost_usd / self.uncached_usd } else { 1.0 }
    }
}

fn describe(name: &str, old: Part, new: Part) -> String {
    let change = |old: u64, new: u64| match old == new {
        true => text::thousands(new),
        false => format!("{} → {}", text::thousands(old), text::thousands(new)),
    };
    let total = change(old.total_tokens, new.total_tokens);
    match name {
        RETRIES | EXTRA => format!("{}, with {total} tokens", change(old.sent, new.sent)),
        OUTPUT | HISTORY => format!("{total} tokens in all"),
        _ => {
            let sent = if old.sent == 0 || new.sent == 0 {
                [old.sent.max(new.sent); 2]
            } else {
                [old.sent, new.sent]
            };
            let times =
                if sent == [1, 1] { "once".into() } else { format!("{} times", change(sent[0], sent[1])) };
            format!("{} tokens, sent {times}", change(old.tokens, new.tokens))
        }
    }
}

fn part_name(block: &Block) -> String {
    let tool = block.name().unwrap_or("unknown");
    match block.kind() {
        BlockKind::System => "system prompt".into(),
        BlockKind::ToolDefinition => format!("tool definition: {tool}"),
        BlockKind::ToolResult => format!("tool results: {tool}"),
        _ => HISTORY.into(),
    }
}

/// One request's parts. A cache serves the start of a prompt, so a block's position decides its rate.
fn split(record: &Record, cost: f64, estimator: &Estimator, pricing: Pricing<'_>) -> BTreeMap<String, Part> {
    let usage = record.bill.main_usage();
    let rates = record.bill.charges.first().map(|charge| rates(charge, pricing)).unwrap_or_default();
    let sizes = estimator.split(&record.request, usage.input_tokens);
    let framing = (HISTORY.to_owned(), usage.input_tokens.saturating_sub(sizes.iter().sum()));
    let blocks = record.request.prompt.iter().map(|block| part_name(block)).zip(sizes);
    let (mut read_left, mut write_left, mut input_cost) =
        (usage.cache_read_tokens, usage.cache_write_tokens, 0.0);
    let mut parts: BTreeMap<String, Part> = BTreeMap::new();
    for (name, tokens) in [framing].into_iter().chain(blocks) {
        let read = tokens.min(read_left);
        let write = (tokens - read).min(write_left);
        (read_left, write_left) = (read_left - read, write_left - write);
        let paid = read as f64 * rates.read
            + write as f64 * rates.write
            + (tokens - read - write) as f64 * rates.fresh;
        input_cost += paid;
        parts.entry(name).or_default().add(Part::once(tokens, tokens as f64 * rates.fresh, paid));
    }
    parts.values_mut().for_each(|part| (part.tokens, part.sent) = (part.total_tokens, 1));
    let rest = (cost - input_cost).max(0.0);
    parts.insert(OUTPUT.into(), Part::once(usage.output_tokens, rest, rest));
    parts
}

fn rates(charge: &Charge, pricing: Pricing<'_>) -> Rates {
    let Usage { input_tokens: all, cache_read_tokens, cache_write_tokens, long_cache_write_tokens, .. } =
        charge.usage;
    let rate = |read: u64, write: u64, long_write: u64| {
        let usage = Usage::new(all, 0).with_cache(read, write, long_write);
        let input = Charge { usage, extras: BTreeMap::new(), ..charge.clone() };
        pricing.book.cost_of_calls(&input, 1, pricing.date).unwrap_or_default().dollars() / all.max(1) as f64
    };
    let long_share = long_cache_write_tokens as f64 / cache_write_tokens.max(1) as f64;
    Rates {
        fresh: rate(0, 0, 0),
        read: if cache_read_tokens > 0 { rate(all, 0, 0) } else { 0.0 },
        write: if cache_write_tokens > 0 { rate(0, all, (all as f64 * long_share) as u64) } else { 0.0 },
    }
}
