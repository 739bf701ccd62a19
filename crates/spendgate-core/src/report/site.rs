//! A run's cost by call site and kind of block.

#![warn(missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cost::{Estimator, Priced, Pricing, spans};
use crate::ledger::{Ledger, Usd};
use crate::util::Scrubber;

/// The figures of one call site: the requests that share a model, tools, an output schema and instructions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SiteTotals {
    /// Its case, its agent or its opening words.
    pub name: String,
    /// The model that was asked for.
    pub model: String,
    /// How many of its requests were billed.
    pub requests: u64,
    /// Their input and output tokens.
    pub tokens: u64,
    /// Their cost. `None` if it is unknown.
    pub cost_usd: Option<Usd>,
    /// What those were spent on, in the order of a prompt. The split is an estimate.
    pub parts: Vec<PartTotals>,
}

/// What a call site spent on one kind of block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartTotals {
    /// The kind, such as `system prompt`, `tool results` or `output`.
    pub part: String,
    /// Its tokens, over all the requests.
    pub tokens: u64,
    /// Their cost. `None` if it is unknown.
    pub cost_usd: Option<Usd>,
}

impl SiteTotals {
    /// Returns every call site, the most expensive first. `costs` are those of the ledger's records.
    pub(crate) fn all(
        (ledger, costs): (&Ledger, &[Priced<'_>]),
        estimator: &Estimator,
        pricing: Pricing<'_>,
        scrubber: &Scrubber,
    ) -> Vec<Self> {
        let site = |indexes: Vec<usize>| {
            let billed =
                indexes.into_iter().map(|index| costs[index]).filter(|(record, _)| record.was_billed());
            let (records, costs): (Vec<_>, Vec<_>) = billed.unzip();
            let cost_usd: Option<Usd> = costs.iter().copied().sum();
            let mut parts = BTreeMap::<_, (u64, f64)>::new();
            for (record, cost) in records.iter().zip(costs) {
                for span in spans(record, cost.unwrap_or_default().dollars(), estimator, pricing) {
                    let sum = parts.entry(span.part.without_name()).or_default();
                    *sum = (sum.0 + span.tokens, sum.1 + span.dollars());
                }
            }
            let parts =
                parts.into_iter().filter(|(_, sum)| sum.0 > 0).map(|(part, (tokens, dollars))| PartTotals {
                    part: part.kind().to_owned(),
                    tokens,
                    cost_usd: cost_usd.and_then(|_| Usd::from_dollars(dollars.max(0.0))),
                });
            let first = &records.first()?.request;
            let totals = Self {
                model: scrubber.scrub(&first.model),
                name: ledger.name_of_site(&records, scrubber),
                requests: records.len() as u64,
                tokens: records
                    .iter()
                    .filter_map(|record| record.bill.usage())
                    .map(|usage| usage.total_tokens())
                    .sum(),
                cost_usd,
                parts: parts.collect(),
            };
            Some((totals, first))
        };
        let sites = Vec::from_iter(ledger.sites().into_iter().filter_map(site));
        let mut namesakes = BTreeMap::<_, usize>::new();
        for (site, _) in &sites {
            *namesakes.entry((site.name.clone(), site.model.clone())).or_default() += 1;
        }
        // The steps of one case or agent would all have its name.
        let mut sites = Vec::from_iter(sites.into_iter().map(|(mut site, first)| {
            if namesakes[&(site.name.clone(), site.model.clone())] > 1
                && let Some(step) = first.name_of_step(scrubber)
                && step != site.name
            {
                site.name = format!("{}: {step}", site.name);
            }
            site
        }));
        sites.sort_by_key(|site| std::cmp::Reverse((site.cost_usd, site.tokens)));
        sites
    }
}
