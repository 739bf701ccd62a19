//! What a run came to.

use std::collections::BTreeMap;

use crate::cost::{Metrics, Priced, Pricing, plain_name};
use crate::ledger::{Charge, Ledger, Quote, Usd};

/// Prompt sizes above which some model's rates change. Calls on both sides of one are not summed.
const TIER_STARTS: [u64; 8] = [32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub metrics: Metrics,
    /// Empty where there is one agent.
    pub agents: BTreeMap<String, Metrics>,
    /// What the cost is made of.
    charges: Vec<Charges>,
}

/// The sum of one agent's calls that have the same rates.
#[derive(Clone, Debug, PartialEq)]
struct Charges {
    agent: String,
    calls: u64,

    sum: Charge,
}

impl Figures {
    pub(crate) fn of(ledger: &Ledger, costs: &[Priced<'_>], pricing: Pricing<'_>) -> Self {
        let agents = if ledger.agents.len() > 1 {
            Metrics::by(costs, |record| Some(&record.agent))
        } else {
            BTreeMap::new()
        };
        let mut figures =
            Self { metrics: Metrics::sum(costs), agents, charges: Charges::of(ledger).collect() };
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
}

impl Charges {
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
