//! What is found of a figure that passes its limit, or that cannot be shown to keep it.

use super::{AT_THE_LIMIT, Budget, Side, Values};
use crate::budget::{Bound, Check, Finding, Limit, Remedy, Severity};
use crate::cost::Metric;
use crate::judge::growth::{ACCEPT, Growth};
use crate::judge::sampled;
use crate::judge::unrecorded::Unrecorded;
use crate::report::Comparison;
use crate::util::stats::Paired;
use crate::util::text;

impl Side<'_> {
    fn is_short_of(&self, metric: Metric) -> bool {
        self.is_lower_bound || (metric == Metric::ToolCalls && self.hides_tool_calls)
    }

    /// Whether a figure may be short of calls that were not seen, which any agent could have made.
    fn lacks_calls(&self, row: &Comparison) -> bool {
        self.unattributed_to.is_some_and(|holder| {
            let is_elsewhere = row.agent.as_ref().is_some_and(|agent| agent != holder);
            row.metric.needs_each_call() || (is_elsewhere && row.metric != Metric::ToolCalls)
        })
    }
}

impl Budget<'_> {
    /// The new cases that were turned away, which count in the whole run's figures.
    fn unrecorded(&self, row: &Comparison) -> Option<&Unrecorded> {
        if row.agent.is_some() { None } else { self.sides[0].unrecorded }
    }

    pub(super) fn over_max(&self, row: &Comparison, values: &Values, max: f64) -> Option<Finding> {
        let added = self.unrecorded(row).map_or(0.0, |unrecorded| unrecorded.least(row.metric));
        let least = values.at_least + added;
        (least > max * AT_THE_LIMIT).then(|| {
            let [observed, allowed] = row.metric.format_apart(least, max);
            let floor = if values.billed.is_none() || row.at_least || added > 0.0 { "at least " } else { "" };
            let with_new = if added > 0.0 { " with the new cases" } else { "" };
            let scope = if self.sides.len() > 1 { " in the worst run" } else { "" };
            Finding::new(
                Check::OverLimit,
                if self.mode.is_refresh() { Severity::Warn } else { Severity::Fail },
                format!("{} is {floor}{observed}{with_new}{scope}; the limit is {allowed}", row.label()),
                "Bring it down, or raise its limit.",
            )
            .measuring(least, max)
            .past(Bound::Absolute)
        })
    }

    /// An absolute limit is not shown to be kept if new cases like the stored ones could pass it.
    pub(super) fn no_room(&self, row: &Comparison, values: &Values, max: f64) -> Option<Finding> {
        let unrecorded = self.unrecorded(row).filter(|_| self.mode.is_gate())?;
        (values.at_least + unrecorded.likely_at_most(row.metric) > max * AT_THE_LIMIT).then(|| {
            let message = format!(
                "{} is {} without {} that could take it past the limit of {}",
                row.label(),
                row.metric.format(values.at_least),
                text::count(unrecorded.cases, "new case"),
                row.metric.format(max)
            );
            Finding::new(Check::UnknownFigure, Severity::Inconclusive, message, "Record what is new.")
                .settled_by(Remedy::RecordStale)
        })
    }

    pub(super) fn over_growth(&self, row: &Comparison, values: &Values, growth: f64) -> Option<Finding> {
        let (now, then, factor) = (row.comparable()?, row.baseline?, 1.0 + growth);
        let [_, _, change, _] = row.cells();
        let [label, shown_now, shown_then] = [row.label(), row.metric.format(now), row.metric.format(then)];
        let floor = if row.at_least { "at least " } else { "" };
        let is_over = match values.then.as_deref().zip(values.now.as_deref()) {
            Some((then, now)) if self.samples.is_some() => {
                sampled::is_over(&Paired(vec![[then, now]]), growth)
            }
            _ => now > then * factor * AT_THE_LIMIT,
        };
        if !is_over {
            return None;
        }
        if self.mode.is_under_chaos() {
            let message = format!(
                "{label} is {shown_now}, {:.1} times the baseline's {shown_then}; the limit is {factor} times",
                now / then
            );
            let fix = "Cap retries and turns, and resume from the failed call instead of starting again.";
            return Some(
                Finding::new(Check::Amplification, Severity::Fail, message, fix)
                    .measuring(now, then * factor),
            );
        }
        let message = format!(
            "{label} went from {shown_then} to {floor}{shown_now} ({change}); the limit is {}",
            text::percent_change(growth)
        );
        let is_from_a_floor = self.baseline.is_some_and(|baseline| baseline.is_floor(self.scenario));
        let growth = Growth { metric: row.metric, observed: now, allowed: then * factor, is_from_a_floor };
        Some(growth.finding(message, ACCEPT))
    }

    /// A limit on an unknown figure is never met.
    pub(super) fn unknown(&self, row: &Comparison, values: &Values, limit: Limit) -> Option<Finding> {
        let counts_known = || self.sides.iter().all(|side| side.bill.metrics.total_tokens.is_some());
        let unseen = self.sides.iter().map(|side| side.unseen.most(row.metric)).fold(0.0, f64::max);
        let (why, fix) = match &values.now {
            _ if limit == Limit::default() || self.mode.is_refresh() => return None,
            // The `unpriced` check names the model.
            None if row.metric == Metric::CostUsd && row.agent.is_none() && counts_known() => return None,
            None => ("is unknown", "The ledger shows which request has no figure."),
            Some(_) if self.sides.iter().any(|side| side.is_short_of(row.metric)) => {
                ("is only a lower bound", "Meter the agent through the proxy to see all of it.")
            }
            Some(_) if self.sides.iter().any(|side| side.lacks_calls(row)) => (
                "leaves out the unattributed calls, so it is only a lower bound",
                "Limit the whole run's tokens or cost instead, or meter the agent through the proxy.",
            ),
            Some(_) if unseen > 0.0 && limit.max.is_some_and(|max| values.at_least + unseen > max) => (
                "a reply that the agent did not wait for was billed all the same, and may have passed it",
                "Wait for the reply, or give the request a limit on its output that fits.",
            ),
            Some(_) if limit.growth.is_some() && values.then.is_none() => {
                ("has no figure in the baseline", "Refresh the baseline, or give an absolute limit.")
            }
            Some(_) => return None,
        };
        let message = format!("{} has a limit, but {why}", row.label());
        Some(Finding::new(Check::UnknownFigure, Severity::Inconclusive, message, fix))
    }
}
