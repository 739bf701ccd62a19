//! A row's rates for one day. The table takes microseconds to price a call, and a folder of transcripts has
//! millions, so the rates are asked for once and the calls are multiplied out.

use std::sync::OnceLock;

use serde_json::Value;

use crate::ledger::{Usage, Usd};

/// A probe this large shows a rate that has a fraction of a picodollar.
const PROBE_TOKENS: u64 = 10_000;

/// Picodollars for a token of each kind, in the order of [`kinds`].
type Rates = [u64; 6];

#[derive(Debug)]
pub(super) struct RateCard {
    /// The largest prompt of each tier but the last, in order.
    tops: Vec<u64>,
    /// Each tier's rates, or `None` where the price is not a sum of whole rates, as with a fee per request.
    tiers: Vec<OnceLock<Option<Rates>>>,
}

impl RateCard {
    /// Makes an empty card with the rows' tiers. Returns `None` if their prices change within a day.
    pub(super) fn of<'a>(rows: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut tops = Vec::new();
        let mut left: Vec<Value> = rows.map(|row| serde_json::from_str(row).ok()).collect::<Option<_>>()?;
        if left.is_empty() {
            return None;
        }
        while let Some(value) = left.pop() {
            match value {
                Value::Array(items) => left.extend(items),
                Value::Object(fields) if fields.contains_key("start_time") => return None,
                Value::Object(fields) => {
                    tops.extend(fields.get("start").and_then(Value::as_f64).map(|start| start as u64));
                    left.extend(fields.into_values());
                }
                _ => {}
            }
        }
        tops.sort_unstable();
        tops.dedup();
        Some(Self { tiers: vec![OnceLock::new(); tops.len() + 1], tops })
    }

    /// Returns exactly the cost that `ask` would give for this usage, or `None` if the card cannot.
    pub(super) fn cost(&self, usage: &Usage, ask: impl Fn(&Usage) -> Option<Usd>) -> Option<Usd> {
        let tier = self.tops.partition_point(|&top| top < usage.input_tokens);
        let prompt =
            self.tops.get(tier).copied().or(self.tops.last().unwrap_or(&0).checked_add(PROBE_TOKENS))?;
        let rates = self.tiers[tier].get_or_init(|| probe(prompt, ask)).as_ref()?;
        let costs =
            rates.iter().zip(kinds(usage)?).map(|(&rate, tokens)| u128::from(rate) * u128::from(tokens));
        Some(costs.map(Usd::from_picos).sum())
    }
}

/// Fresh, read, written, written for longer, output and reasoning tokens, each counted once.
fn kinds(usage: &Usage) -> Option<[u64; 6]> {
    Some([
        usage.input_tokens.checked_sub(usage.cache_read_tokens)?.checked_sub(usage.cache_write_tokens)?,
        usage.cache_read_tokens,
        usage.cache_write_tokens.checked_sub(usage.long_cache_write_tokens)?,
        usage.long_cache_write_tokens,
        usage.output_tokens.checked_sub(usage.reasoning_tokens)?,
        usage.reasoning_tokens,
    ])
}

/// The rates of the tier that a prompt of this size is in.
fn probe(prompt: u64, ask: impl Fn(&Usage) -> Option<Usd>) -> Option<Rates> {
    if prompt < PROBE_TOKENS || ask(&Usage::default())? != Usd::ZERO {
        return None;
    }
    let (input, both) = (Usage::new(prompt, 0), Usage::new(prompt, prompt));
    let fresh = ask(&input)?.picos();
    let rate = |usage: Usage, less: u128| {
        let cost = ask(&usage)?.picos().checked_sub(less)?;
        (cost % u128::from(prompt) == 0).then(|| (cost / u128::from(prompt)).try_into().ok())?
    };
    Some([
        rate(input, 0)?,
        rate(input.with_cache(prompt, 0, 0), 0)?,
        rate(input.with_cache(0, prompt, 0), 0)?,
        rate(input.with_cache(0, prompt, prompt), 0)?,
        rate(both, fresh)?,
        rate(both.with_reasoning(prompt), fresh)?,
    ])
}
