//! How a set of runs differs from its baseline, and why.

use super::Judge;
use super::measured::Measured;
use crate::budget::Baseline;
use crate::cost::{Cause, Explainer, Metric, cache};
use crate::report::Comparison;
use crate::util::diff;

#[derive(Debug, Default)]
pub(super) struct Change {
    pub(super) causes: Vec<Cause>,
    pub(super) monthly_usd: Option<String>,
    pub(super) tool_sequence_diff: Vec<String>,
}

impl Change {
    /// A replay that ended early, or that is stale, shows some of the cost. What it lacks is not saved.
    pub(super) fn claim_no_saving(&mut self, rows: &mut [Comparison]) {
        for row in rows {
            row.at_least = row.now.zip(row.baseline).is_some_and(|(now, then)| now < then);
        }
        self.causes.retain(|cause| cause.dollars() > 0.0 || (cause.dollars() == 0.0 && cause.tokens > 0));
        self.monthly_usd.take_if(|change| change.starts_with('-'));
    }
}

impl Judge<'_> {
    pub(super) fn change(&self, typical: &Measured<'_>, rows: &[Comparison]) -> Change {
        let Some(baseline) = self.baseline.as_ref().filter(|_| typical.bill.metrics.requests > 0) else {
            return Change::default();
        };
        let mut causes = self.causes(baseline, typical);
        if typical.mode.is_under_chaos() {
            return Change { causes, ..Change::default() };
        }
        let cost = rows.iter().find(|row| row.metric == Metric::CostUsd && row.agent.is_none());
        let change = cost.and_then(|row| Some(row.now? - row.baseline?));
        if let Some(change) = change.filter(|_| baseline.requests.is_some() || !baseline.parts.is_empty()) {
            let is_sampled = cost.is_some_and(|row| row.interval.is_some());
            Cause::add_rest(
                &mut causes,
                change,
                if is_sampled { "the spread between runs" } else { "small changes" },
            );
        }
        let monthly = change.zip(self.scenario.runs_per_month).map(|(change, runs)| change * runs as f64);
        Change {
            causes,
            monthly_usd: monthly.filter(|change| change.abs() >= 0.005).map(|change| format!("{change:.2}")),
            tool_sequence_diff: diff::of_lists(&baseline.tool_sequence, &typical.tool_sequence(), 2),
        }
    }

    fn causes(&self, baseline: &Baseline, typical: &Measured<'_>) -> Vec<Cause> {
        let (estimator, now) = (&*typical.estimator, &*typical.compared_ledger);
        let explainer = Explainer { estimator, pricing: self.pricing, scrubber: &typical.run.scrubber };
        let Some(billed) = baseline.requests.as_deref() else {
            let figures = [baseline.cold(), &typical.cold];
            let [old, new] = figures.map(|figures| Vec::from_iter(figures.tariffs()).join(", "));
            let (then, tariffs) =
                ((&baseline.parts, figures[0].usage()), (old != new).then(|| format!("{old} → {new}")));
            return if then.0.is_empty() {
                Vec::new()
            } else {
                explainer.causes_by_totals(then, now, tariffs)
            };
        };
        let provider_caches = baseline.provider_caches || cache::shows_cache_use(billed);
        let cold = cache::from_cold(billed, provider_caches, estimator, self.pricing.book);
        if !typical.mode.has_real_model() {
            return explainer.causes(&cold, now);
        }
        explainer.causes(cache::without_warm_start(billed, &cold, estimator).as_ref().unwrap_or(billed), now)
    }
}
