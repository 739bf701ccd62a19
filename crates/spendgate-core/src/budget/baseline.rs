//! `budgets/baselines/NAME.toml`: the figures that a scenario is held to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cost::{Metric, Metrics, Parts, Priced, Pricing};
use crate::ledger::{Charge, Ledger, Quote, Usd};
use crate::util::{FileError, check_format, from_toml, is_default};

const FORMAT: u32 = 2;
const HEADING: &str = "# Written by `spendgate baseline refresh`. Review it like code, and do not edit it.\n";

/// Prompt sizes above which some model's rates change. Calls on both sides of one are not summed.
const TIER_STARTS: [u64; 8] = [32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub(crate) format: u32,
    /// Why it was last changed.
    pub note: Option<String>,
    /// The date whose prices apply, to the baseline and to every run judged against it.
    pub priced_at: Timestamp,
    /// The hash of the recording that belongs to it. A scripted scenario has none.
    pub recording: Option<String>,
    /// Whether the provider was seen to cache prompts unasked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) provider_caches: bool,
    #[serde(default)]
    pub(crate) tool_sequence: Vec<String>,
    /// The size of each finding that was accepted with it, by the check's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) known: BTreeMap<String, f64>,
    pub(crate) bill: Figures,
    /// The same run from a cold cache, where that is another figure.
    pub(crate) cold: Option<Figures>,
    #[serde(default)]
    pub(crate) parts: Parts,
    pub(crate) live: Option<Samples>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub metrics: Metrics,
    /// Empty where there is one agent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, Metrics>,
    /// What the cost is made of, so that it can be priced again when prices change.
    #[serde(default)]
    charges: Vec<Charges>,
}

/// The sum of one agent's calls that have the same rates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Charges {
    agent: String,
    calls: u64,
    cost_usd: Option<Usd>,
    sum: Charge,
}

/// The figures of each completed live run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub runs: usize,
    pub completed: usize,
    /// By the metric's name. A metric that is unknown in any run is left out.
    pub samples: BTreeMap<String, Vec<f64>>,
}

impl Baseline {
    pub(crate) const FORMAT: u32 = FORMAT;

    pub fn parse(text: &str) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let corrupt = |error: FileError| FileError {
            message: format!(
                "the baseline is corrupt ({}); restore it from version control, or delete it and refresh",
                error.message
            ),
            ..error
        };
        check_format(from_toml::<Version>(text).map_err(corrupt)?.format, FORMAT)?;
        from_toml(text).map_err(corrupt)
    }

    pub fn to_text(&self) -> Result<String, FileError> {
        let text =
            toml::to_string(self).map_err(|error| FileError::new(format!("cannot be written: {error}")))?;
        Ok(format!("{HEADING}{text}"))
    }

    pub(crate) fn cold(&self) -> &Figures {
        self.cold.as_ref().unwrap_or(&self.bill)
    }

    /// What a live run is compared with.
    pub(crate) fn without_warm_start(&self) -> &Figures {
        self.bill.without_warm_start(self.cold())
    }

    /// A metric's value in each live run, if there were several.
    pub(crate) fn samples(&self, metric: Metric) -> Option<Vec<f64>> {
        self.live.as_ref()?.samples.get(&metric.to_string()).filter(|values| !values.is_empty()).cloned()
    }

    /// Its samples, or else its value in the one run that the baseline was made from.
    pub(crate) fn live_values(&self, metric: Metric) -> Option<Vec<f64>> {
        self.samples(metric).or_else(|| Some(vec![self.without_warm_start().metrics.get(metric)?]))
    }

    pub(crate) fn largest(&self, metric: Metric) -> Option<f64> {
        self.live_values(metric)?.into_iter().chain(self.cold().metrics.get(metric)).reduce(f64::max)
    }

    /// The baseline at other prices, so that a change of prices is not taken for a change of the agent.
    pub fn repriced(&self, pricing: Pricing<'_>) -> Self {
        let mut new = self.clone();
        let factor = new.bill.reprice(pricing);
        new.parts.scale_dollars(new.cold.as_mut().map_or(factor, |cold| cold.reprice(pricing)));
        let costs = new.live.as_mut().and_then(|live| live.samples.get_mut(&Metric::CostUsd.to_string()));
        costs.into_iter().flatten().for_each(|cost| *cost *= factor);
        new
    }
}

impl Figures {
    pub(crate) fn of(ledger: &Ledger, costs: &[Priced<'_>], pricing: Pricing<'_>) -> Self {
        let mut groups = BTreeMap::new();
        for record in &ledger.records {
            for charge in &record.bill.charges {
                let tier = TIER_STARTS.partition_point(|&start| start < charge.usage.input_tokens);
                let Charge { model, asked_model, provider_url, terms, quote, .. } = charge;
                let key = (&record.agent, model, asked_model, provider_url, terms, tier, quote.is_some());
                groups.entry(key).and_modify(|group: &mut Charges| group.add(charge)).or_insert_with(|| {
                    Charges { agent: record.agent.clone(), calls: 1, cost_usd: None, sum: charge.clone() }
                });
            }
        }
        let priced = |group: Charges| Charges { cost_usd: group.cost(pricing), ..group };
        let agents = if ledger.agents.len() > 1 {
            Metrics::by(costs, |record| Some(&record.agent))
        } else {
            BTreeMap::new()
        };
        Self { metrics: Metrics::sum(costs), agents, charges: groups.into_values().map(priced).collect() }
    }

    /// This bill, or `cold` if earlier runs had warmed the cache. A bill shows the misses that no model can.
    pub(crate) fn without_warm_start<'a>(&'a self, cold: &'a Self) -> &'a Self {
        let read = |figures: &Self| figures.metrics.cache_read_tokens.unwrap_or_default();
        let was_warm = read(self) > read(cold) + self.metrics.input_tokens.unwrap_or_default() / 50;
        if was_warm { cold } else { self }
    }

    pub(crate) fn has_unpriced(&self, model: &str) -> bool {
        self.charges.iter().any(|group| group.cost_usd.is_none() && group.sum.model == model)
    }

    pub(crate) fn has_tier(&self, tier: &String) -> bool {
        self.charges.iter().any(|group| group.sum.terms.get("service_tier") == Some(tier))
    }

    /// One agent's own figures, or with `None` the whole run's.
    pub(crate) fn of_agent(&self, agent: Option<&str>) -> Option<&Metrics> {
        let is_alone =
            |id: &str| self.agents.is_empty() && self.charges.iter().all(|group| group.agent == id);
        match agent {
            Some(id) if !is_alone(id) => self.agents.get(id),
            _ => Some(&self.metrics),
        }
    }

    /// The models and terms that were billed.
    pub(crate) fn tariffs(&self) -> std::collections::BTreeSet<String> {
        let tariff = |Charges { sum, .. }: &Charges| match sum.terms.get("service_tier") {
            Some(tier) if !matches!(tier.as_str(), "default" | "standard") => {
                format!("{} ({tier})", sum.model)
            }
            _ => sum.model.clone(),
        };
        self.charges.iter().map(tariff).collect()
    }

    /// Returns the factor by which the cost changed. A cost that can no longer be priced is kept.
    fn reprice(&mut self, pricing: Pricing<'_>) -> f64 {
        let before = self.metrics.cost_usd;
        let prices: Vec<_> = self.charges.iter().map(|group| (group, group.cost(pricing))).collect();
        let agents = self.agents.iter_mut().map(|(id, metrics)| (Some(id), metrics));
        for (agent, metrics) in agents.chain([(None, &mut self.metrics)]) {
            let own = prices.iter().filter(|(group, _)| agent.is_none_or(|id| *id == group.agent));
            let then: Option<Usd> = own.clone().map(|(group, _)| group.cost_usd).sum();
            let costs = own.map(|(_, cost)| *cost);
            let now: Option<Usd> = costs.clone().sum();
            // The stored cost is exact and the sums are not quite, so only their difference is used.
            metrics.cost_usd = match (metrics.cost_usd, then, now) {
                (Some(exact), Some(then), Some(now)) => Some((exact + now).saturating_sub(then)),
                (exact, ..) => exact.or(now.filter(|_| metrics.total_tokens.is_some())),
            };
            metrics.cost_usd_at_least = metrics.cost_usd.is_none().then(|| costs.flatten().sum());
        }
        let factor = self.metrics.cost_usd.zip(before).map(|(now, before)| now.dollars() / before.dollars());
        factor.filter(|factor| factor.is_finite()).unwrap_or(1.0)
    }
}

impl Charges {
    fn add(&mut self, charge: &Charge) {
        self.calls += 1;
        self.sum.usage = self.sum.usage + charge.usage;
        for (key, count) in &charge.extras {
            let sum = self.sum.extras.entry(key.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
        let both = self.sum.quote.zip(charge.quote);
        self.sum.quote =
            both.map(|(a, b)| Quote { cost_usd: a.cost_usd + b.cost_usd, usage: a.usage + b.usage });
    }

    fn cost(&self, pricing: Pricing<'_>) -> Option<Usd> {
        pricing.book.cost_of_calls(&self.sum, self.calls, pricing.date)
    }
}
