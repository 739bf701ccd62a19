//! How a set of runs differs from its baseline, and why.

use super::Judge;
use super::measured::Measured;
use crate::cost::{Cause, Metric};
use crate::report::Comparison;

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
        let [then, now] =
            [baseline.cold(), &typical.cold].map(|figures| Vec::from_iter(figures.tariffs()).join(", "));
        let tariffs = (then != now).then(|| format!("{then} → {now}"));
        let billed = baseline.billed.as_ref().filter(|_| typical.mode.has_real_model());
        let mut parts_then = billed.map_or(&baseline.parts, |billed| &billed.1).clone();
        let mut parts = typical.parts(Some(baseline), self.pricing);
        // A price that is missing on one side would read as a saving.
        if typical.bill.metrics.cost_usd.is_some() != baseline.bill.metrics.cost_usd.is_some() {
            [&mut parts, &mut parts_then].into_iter().for_each(|parts| parts.scale_dollars(0.0));
        }
        let causes = parts.causes_since(&parts_then, tariffs);
        if typical.mode.is_under_chaos() {
            return Change { causes, ..Change::default() };
        }
        let cost = rows.iter().find(|row| row.metric == Metric::CostUsd && row.agent.is_none());
        let monthly =
            cost.and_then(|row| Some((row.now? - row.baseline?) * self.scenario.runs_per_month? as f64));
        Change {
            causes,
            monthly_usd: monthly.filter(|change| change.abs() >= 0.005).map(|change| format!("{change:.2}")),
            tool_sequence_diff: sequence_diff(&baseline.tool_sequence, &typical.tool_sequence()),
        }
    }
}

/// The change from one sequence of tools to another, with a little around it. Empty if there is none.
fn sequence_diff(old: &[String], new: &[String]) -> Vec<String> {
    let changes = similar::capture_diff_slices(similar::Algorithm::Myers, old, new);
    let mut lines = Vec::new();
    for group in similar::group_diff_ops(changes, 2) {
        lines.extend((!lines.is_empty()).then(|| "  …".to_owned()));
        let changes = group.iter().flat_map(|change| change.iter_changes(old, new));
        lines.extend(changes.map(|change| format!("{} {}", change.tag(), change.value())));
    }
    lines
}
