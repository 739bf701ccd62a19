//! `[prices.MODEL]` in the settings: a price that the project sets.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::ledger::{Usage, Usd};
use crate::util::whole_number;
#[cfg(feature = "schemars")]
use crate::util::written;

/// A model's price in dollars per million tokens, set by the project.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct OwnPrice {
    input_mtok: Option<Usd>,
    output_mtok: Option<Usd>,
    cache_read_mtok: Option<Usd>,
    cache_write_mtok: Option<Usd>,
    cache_write_1h_mtok: Option<Usd>,
    /// The price of a thousand web searches.
    web_searches_kcount: Option<Usd>,
    /// Rates for every token of a call whose prompt is longer than `above`.
    long_context: Option<Box<OwnPrice>>,
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    above: Option<u64>,
    free: bool,
    /// A model in the table whose price this one has.
    pub(crate) same_as: Option<String>,
}

impl OwnPrice {
    pub(crate) fn validate(&self) -> Result<(), String> {
        let has_rates = self.input_mtok.is_some() || self.output_mtok.is_some();
        if [has_rates, self.free, self.same_as.is_some()].iter().filter(|&&given| given).count() != 1 {
            return Err("needs one of: `input_mtok` with `output_mtok`, `same_as`, or `free = true`".into());
        }
        if has_rates && (self.input_mtok.is_none() || self.output_mtok.is_none()) {
            return Err("needs both `input_mtok` and `output_mtok`; write 0 for one that is free".into());
        }
        match &self.long_context {
            Some(tier) if tier.above.is_none() => Err("needs `above`, in tokens, in `long_context`".into()),
            Some(tier) => tier.validate(),
            None => Ok(()),
        }
    }

    /// The cost of `calls` calls that together had this usage.
    pub(crate) fn dollars(&self, usage: &Usage, extras: &BTreeMap<String, u64>, calls: u64) -> f64 {
        let prompt = usage.input_tokens / calls.max(1);
        let mut tier = self;
        while let Some(next) = tier.long_context.as_deref().filter(|next| next.above < Some(prompt)) {
            tier = next;
        }
        let write_rate = tier.cache_write_mtok.or(tier.input_mtok);
        let searches = extras.get("web_searches").copied().unwrap_or_default();
        let per_million = [
            (usage.fresh_input_tokens(), tier.input_mtok),
            (usage.cache_read_tokens, tier.cache_read_mtok.or(tier.input_mtok)),
            (usage.cache_write_tokens.saturating_sub(usage.long_cache_write_tokens), write_rate),
            (usage.long_cache_write_tokens, tier.cache_write_1h_mtok.or(write_rate)),
            (usage.output_tokens, tier.output_mtok),
            (searches.saturating_mul(1000), self.web_searches_kcount),
        ];
        per_million.iter().map(|(count, rate)| *count as f64 * rate.unwrap_or_default().dollars() / 1e6).sum()
    }
}
