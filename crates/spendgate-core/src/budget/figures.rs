//! What a run came to, in a form that can be priced again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cost::{Metrics, Priced, Pricing, plain_name};
use crate::ledger::{Charge, Ledger, Quote, Usage, Usd};

/// Prompt sizes above which some model's rates change. Calls on both sides of one are not summed.
const TIER_STARTS: [u64; 8] = [32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288];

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

impl Figures {
    pub(crate) fn of(ledger: &Ledger, costs: &[Priced<'_>], pricing: Pricing<'_>) -> Self {
        let priced = |group: Charges| Charges { cost_usd: group.cost(pricing), ..group };
        let agents = if ledger.agents.len() > 1 {
            Metrics::by(costs, |record| Some(&record.agent))
        } else {
            BTreeMap::new()
        };
        let mut figures =
            Self { metrics: Metrics::sum(costs), agents, charges: Charges::of(ledger).map(priced).collect() };
        figures.weigh_unpriced(pricing);
        figures
    }

    pub(crate) fn of_ledger(ledger: &Ledger, pricing: Pricing<'_>) -> Self {
        Self::of(ledger, &pricing.each(&ledger.records), pricing)
    }

    fn weigh_unpriced(&mut self, pricing: Pricing<'_>) {
        let mut sums = BTreeMap::<Option<&str>, f64>::new();
        for group in self.charges.iter().filter(|group| group.cost(pricing).is_none()) {
            let tokens = pricing.book.weighted_tokens(&group.sum);
            [None, Some(&*group.agent)]
                .into_iter()
                .for_each(|agent| *sums.entry(agent).or_default() += tokens);
        }
        let agents = self.agents.iter_mut().map(|(id, metrics)| (Some(id.as_str()), metrics));
        for (agent, metrics) in agents.chain([(None, &mut self.metrics)]) {
            let sum = sums.get(&agent).filter(|_| metrics.cost_usd.is_none());
            metrics.weighted_tokens = sum.map(|tokens| tokens.round() as u64);
        }
    }

    /// Whether the ledger has the same tokens on the same models, whatever their prices.
    pub(super) fn has_usage_of(&self, ledger: &Ledger) -> bool {
        let other = Vec::from_iter(Charges::of(ledger));
        let [own, other] = [&self.charges, &other].map(|it| it.iter().map(|group| (group.calls, &group.sum)));
        own.eq(other)
    }

    /// Moves each model's cached shares by as much as they differ between `from` and `to`.
    /// Returns the factor by which the cost changed.
    pub(super) fn shift_cache(&mut self, from: &Self, to: &Self, pricing: Pricing<'_>) -> f64 {
        let mut by_model = BTreeMap::new();
        for group in &mut self.charges {
            let [from, to] = *by_model.entry(group.sum.model.clone()).or_insert_with(|| {
                [from, to].map(|figures| {
                    let of_model = figures.charges.iter().filter(|it| it.sum.model == group.sum.model);
                    of_model.map(|it| it.sum.usage).sum::<Usage>()
                })
            });
            let old = group.sum.usage;
            let shifted = |part: fn(&Usage) -> u64| {
                let share = (part(&to) as f64 - part(&from) as f64) / from.input_tokens.max(1) as f64;
                (part(&old) as f64 + share * old.input_tokens as f64).round() as u64
            };
            let long_write = shifted(|it| it.long_cache_write_tokens);
            let new = old.with_cache(
                shifted(|it| it.cache_read_tokens),
                shifted(|it| it.cache_write_tokens),
                long_write,
            );
            for metrics in self.agents.get_mut(&group.agent).into_iter().chain([&mut self.metrics]) {
                type Part = fn(&Usage) -> u64;
                let parts: [(_, Part); 3] = [
                    (&mut metrics.cache_read_tokens, |it| it.cache_read_tokens),
                    (&mut metrics.cache_write_tokens, |it| it.cache_write_tokens),
                    (&mut metrics.uncached_input_tokens, Usage::fresh_input_tokens),
                ];
                for (total, part) in parts {
                    *total = total.map(|total| total.saturating_add(part(&new)).saturating_sub(part(&old)));
                }
            }
            group.sum.usage = new;
        }
        self.reprice(pricing)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.charges.iter().map(|group| group.sum.usage).sum()
    }

    pub(crate) fn has_model(&self, model: &str) -> bool {
        self.charges.iter().any(|group| plain_name(&group.sum.model) == plain_name(model))
    }

    pub(crate) fn has_models_of(&self, other: &Self) -> bool {
        other.charges.iter().all(|group| self.has_model(&group.sum.model))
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
    pub(super) fn reprice(&mut self, pricing: Pricing<'_>) -> f64 {
        let before = self.metrics.cost_usd;
        let costs = Vec::from_iter(self.charges.iter().map(|group| group.cost(pricing)));
        let mut by_agent = BTreeMap::<_, Vec<_>>::new();
        for (group, &cost) in self.charges.iter().zip(&costs) {
            for agent in [None, Some(&group.agent)] {
                by_agent.entry(agent).or_default().push((group.cost_usd, cost));
            }
        }
        let agents = self.agents.iter_mut().map(|(id, metrics)| (Some(id), metrics));
        for (agent, metrics) in agents.chain([(None, &mut self.metrics)]) {
            let own = by_agent.get(&agent).into_iter().flatten();
            let then: Option<Usd> = own.clone().map(|(stored, _)| *stored).sum();
            let costs = own.map(|(_, cost)| *cost);
            let now: Option<Usd> = costs.clone().sum();
            // The stored cost is exact and the sums are not quite, so only their difference is used.
            metrics.cost_usd = match (metrics.cost_usd, then, now) {
                (Some(exact), Some(then), Some(now)) => Some((exact + now).saturating_sub(then)),
                (exact, ..) => exact.or(now.filter(|_| metrics.total_tokens.is_some())),
            };
            metrics.cost_usd_at_least = metrics.cost_usd.is_none().then(|| costs.flatten().sum());
        }
        self.charges.iter_mut().zip(costs).for_each(|(group, cost)| group.cost_usd = cost.or(group.cost_usd));
        self.weigh_unpriced(pricing);
        let factor = self.metrics.cost_usd.zip(before).map(|(now, before)| now.dollars() / before.dollars());
        factor.filter(|factor| factor.is_finite()).unwrap_or(1.0)
    }
}

impl Charges {
    /// They are not yet priced.
    fn of(ledger: &Ledger) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::new();
        for record in &ledger.records {
            for charge in &record.bill.charges {
                let tier = TIER_STARTS.partition_point(|&start| start < charge.usage.input_tokens);
                let Charge { model, asked_model, provider_url, terms, quote, .. } = charge;
                let key = (&record.agent, model, asked_model, provider_url, terms, tier, quote.is_some());
                groups.entry(key).and_modify(|group: &mut Self| group.add(charge)).or_insert_with(|| Self {
                    agent: record.agent.clone(),
                    calls: 1,
                    cost_usd: None,
                    sum: charge.clone(),
                });
            }
        }
        groups.into_values()
    }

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
