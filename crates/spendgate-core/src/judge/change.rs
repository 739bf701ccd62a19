//! How a set of runs differs from its baseline, and why.

use super::Assessor;
use super::baseline::tool_sequence;
use super::measured::Measured;
use crate::cost::{Cause, Explainer, Metric};
use crate::report::Comparison;
use crate::util::diff;

#[derive(Debug, Default)]
pub(super) struct Change {
    pub(super) causes: Vec<Cause>,
    pub(super) monthly_usd: Option<f64>,
    pub(super) tool_sequence_diff: Vec<String>,
}

impl Assessor<'_> {
    /// `is_partial` says that the run shows only some of the cost, so that what it lacks is no saving.
    pub(super) fn change(&self, typical: &Measured<'_>, rows: &[Comparison], is_partial: bool) -> Change {
        let Some(baseline) = self.baseline.filter(|_| typical.bill.metrics.requests > 0) else {
            return Change::default();
        };
        let (then, now) = (&*baseline.requests, typical.compared_ledger);
        // Beside requests that have prompts, those that lack them would seem to have dropped them all.
        let can_be_explained = then.has_prompts() == now.has_prompts() || then.records.is_empty();
        let explainer = Explainer {
            estimator: &typical.estimator,
            pricing: self.judge.pricing,
            scrubber: &typical.run.scrubber,
        };
        let mut causes = if can_be_explained { explainer.causes(then, now) } else { Vec::new() };
        if typical.mode.is_under_chaos() {
            return Change { causes, ..Change::default() };
        }

        let cost = rows.iter().find(|row| row.metric == Metric::CostUsd && row.agent.is_none());
        let change = cost.and_then(|row| Some(row.comparable()? - row.baseline?));
        if let Some(change) = change
            && can_be_explained
        {
            let is_sampled = cost.is_some_and(|row| row.interval.is_some());
            Cause::add_rest(
                &mut causes,
                change,
                if is_sampled { "the spread between runs" } else { "small changes" },
            );
        }
        if is_partial {
            causes.retain(|cause| cause.dollars() > 0.0 || (cause.dollars() == 0.0 && cause.tokens > 0));
        }
        let (volumes, runs) = (&self.scenario.volumes, self.scenario.runs_per_month);
        // One case has only some of a call site's requests, so only the total stands for the site's traffic.
        let by_site = change
            .filter(|change| self.scope.is_total && *change != 0.0)
            .and_then(|change| volumes.monthly_change((then, now), change, runs, self.judge.pricing));
        let monthly = by_site.or(change.zip(runs).map(|(change, runs)| change * runs as f64));
        Change {
            causes,
            monthly_usd: monthly.filter(|&change| change >= 0.005 || (change <= -0.005 && !is_partial)),
            tool_sequence_diff: diff::of_lists(&tool_sequence(then), &tool_sequence(now), 2),
        }
    }
}
