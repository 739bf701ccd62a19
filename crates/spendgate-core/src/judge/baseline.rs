//! The figures that a case or a total is held to, worked out from its stored requests as those of the run are.

use std::sync::Arc;

use super::cache::ColdStart;
use crate::budget::{Figures, Scenario};
use crate::cost::{Metric, Pricing};
use crate::ledger::{Ledger, MAIN_AGENT, Record, Source};
use crate::stored::{KnownFindings, Samples, StoredCase};

pub(crate) struct Baseline {
    pub(crate) provider_caches: bool,
    /// Its requests, with the bills that are compared.
    pub(crate) requests: Arc<Ledger>,
    pub(crate) figures: Figures,
    pub(crate) known: KnownFindings,
    pub(crate) live: Option<Samples>,
    /// A refresh with no key has priced its requests, and no provider has.
    pub(crate) is_estimate: bool,
}

/// How stored requests are billed, to be compared with a run from this source.
pub(super) fn billed_like(source: Source) -> Source {
    if source == Source::Import { Source::Live } else { source }
}

impl Baseline {
    pub(super) fn of_total(ledger: &Ledger, cache: &ColdStart, source: Source, pricing: Pricing<'_>) -> Self {
        let requests = cache.shared_compared(billed_like(source) == Source::Live).cloned();
        let requests = requests.unwrap_or_else(|| Arc::new(ledger.clone()));
        Self {
            provider_caches: cache.provider_caches,
            figures: Figures::of_ledger(&requests, pricing),
            requests,
            known: KnownFindings::default(),
            live: None,
            is_estimate: false,
        }
    }

    pub(super) fn of_case(
        stored: &StoredCase,
        cache: &ColdStart,
        source: Source,
        pricing: Pricing<'_>,
    ) -> Self {
        let recorded_cost =
            || stored.recording.exchanges().iter().map(|exchange| pricing.cost(exchange)).sum();
        Self {
            known: stored.known.clone(),
            live: stored.measured.live.as_ref().map(|live| live.repriced(recorded_cost())),
            is_estimate: stored.is_estimate() && !stored.recording.is_empty(),
            ..Self::of_total(stored.ledger(), cache, source, pricing)
        }
    }

    /// The baseline of a case that has the cache to itself.
    pub(super) fn alone(stored: &StoredCase, source: Source, pricing: Pricing<'_>) -> Self {
        let teaches = source != Source::Script && !stored.recording.is_empty();
        let cache = ColdStart::of(
            stored.ledger(),
            teaches.then_some(&stored.recording),
            billed_like(source),
            false,
            pricing.book,
        );
        Self::of_case(stored, &cache, source, pricing)
    }

    /// Whether a provider's error left it without an answer, so that it shows only part of what the task costs.
    pub(crate) fn is_floor(&self, scenario: &Scenario) -> bool {
        !scenario.expects_provider_errors() && self.requests.provider_errors().next().is_some()
    }

    /// A metric's value in each live run, if there were several.
    pub(crate) fn samples(&self, metric: Metric) -> Option<Vec<f64>> {
        Some(self.live.as_ref()?.of(metric)?.to_vec())
    }

    /// Its samples, or else its value in the one run that it was made from.
    pub(crate) fn live_values(&self, metric: Metric) -> Option<Vec<f64>> {
        self.samples(metric).or_else(|| Some(vec![self.figures.metrics.get(metric)?]))
    }
}

/// The tools that models asked for, one agent after another, so that concurrency does not reorder them.
pub(super) fn tool_sequence(ledger: &Ledger) -> Vec<String> {
    let in_order = ledger.call_order().into_iter().map(|index| &ledger.records[index]);
    let mut good: Vec<&Record> = in_order.filter(|record| record.is_good()).collect();
    good.sort_by_key(|record| (record.agent != MAIN_AGENT, &record.agent));
    good.iter().flat_map(|record| record.reply.tool_names()).map(str::to_owned).collect()
}
