//! Checks on the tool trace.

pub(super) mod broken;
pub(super) mod contract;
pub(super) mod effect;
pub(super) mod files;
pub(super) mod loops;
pub(super) mod mistyped;
mod pattern;
mod progress;
pub(super) mod size;
pub(super) mod workflow;

use std::collections::BTreeMap;

use super::CheckContext;
use crate::analysis::Step;
use crate::budget::{Check, Finding, Setting, Severity};

impl CheckContext<'_> {
    /// Returns the severity of going over a default limit. That only warns in a run that is merely metered and has
    /// no written scenario.
    fn severity_by_default(&self) -> Severity {
        let is_unbudgeted = self.mode.only_meters() && !self.scenario.is_written();
        if is_unbudgeted { Severity::Warn } else { Severity::Fail }
    }

    /// Returns the severity of a finding that usually warns. A refresh accepts only what would fail, so the finding
    /// itself must fail if the scenario turns its check up.
    fn warning(&self, check: Check) -> Severity {
        if self.scenario.checks.get(&check) == Some(&Setting::Fail) { Severity::Fail } else { Severity::Warn }
    }

    /// Formats a call for a message, as in `refund({"order":"A1"})`.
    fn show(&self, step: &Step<'_>) -> String {
        let arguments = if step.call.is_abridged() { "…".into() } else { step.call.canonical_text() };
        format!("{}({})", self.trace.tool_of(step).name, self.quote(&arguments))
    }

    /// Says where in the run a step is, as in `call 3`.
    fn place(&self, step: &Step<'_>) -> String {
        let record = &self.run.ledger.records[step.record];
        format!("{}call {}", if step.was_asked() { "" } else { "tool " }, record.call)
    }
}

/// Keeps one finding for each check and tool: the worst, with the requests of all.
fn worst_of_each_tool(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<Finding>> = BTreeMap::new();
    for finding in findings {
        groups.entry((finding.check, finding.tool.clone())).or_default().push(finding);
    }
    let size = |finding: &Finding| finding.observed.unwrap_or_default();
    let worst = |mut group: Vec<Finding>| {
        group.sort_by(|a, b| size(b).total_cmp(&size(a)));
        Finding::once(group)
    };
    groups.into_values().flat_map(worst).collect()
}
