//! What it means that cases have come, gone or been renamed.

use super::Judged;
use crate::budget::{Check, Finding, Mode, Run, Severity, StoredCase, fits_case};
use crate::judge::Judge;
use crate::ledger::Ledger;
use crate::report::CaseStatus;
use crate::util::text;

/// How many names a message lists.
const MAX_NAMES: usize = 5;

impl Judge<'_> {
    pub(super) fn findings_on_cases(&self, run: &Run, mode: Mode, cases: &[Judged<'_>]) -> Vec<Finding> {
        let with = |status| cases.iter().map(|(member, _)| member).filter(move |it| it.status == status);
        let mut findings = Vec::new();
        let new = Vec::from_iter(
            with(CaseStatus::New).filter(|it| it.run.is_none() || mode.is_gate()).map(|it| &*it.name),
        );
        if !new.is_empty() {
            let message =
                format!("no baseline holds {}: {}", text::count(new.len(), "new case"), listed(&new));
            findings.push(Finding::new(
                Check::NewCase,
                Severity::Warn,
                message,
                "Record what is new with a key, and commit budgets/.",
            ));
        }
        let ledgers = |status| with(status).filter_map(|member| Some(member.stored?.1.held_to.ledger()));
        let is_priced = ledgers(CaseStatus::Removed)
            .chain(ledgers(CaseStatus::Compared))
            .all(|it| self.cost_of(it).is_some());
        let size = |ledger: &Ledger| match self.cost_of(ledger).filter(|_| is_priced) {
            Some(cost) => cost.dollars(),
            None => ledger.records.iter().map(|record| record.bill.main_usage().total_tokens() as f64).sum(),
        };
        // Each from a cold cache, or the first case would carry what it wrote for all.
        let own_size = |stored: &StoredCase| match stored.held_to.baseline.spend() {
            (.., Some(cost)) if is_priced => cost.dollars(),
            _ => size(stored.held_to.ledger()),
        };
        let [gone, left] = [CaseStatus::Removed, CaseStatus::Compared]
            .map(|status| with(status).filter_map(|it| Some(own_size(it.stored?.1))).sum::<f64>());
        if gone > left && mode.is_gate() {
            let message = format!(
                "the cases that are gone had {:.0}% of the baseline's cost",
                100.0 * gone / (gone + left)
            );
            let fix = "Check that the whole suite runs. To run a part of it, use --case.";
            findings.push(Finding::new(Check::Collapsed, Severity::Inconclusive, message, fix));
        } else if mode.is_gate() && with(CaseStatus::Compared).next().is_none() && self.baseline.is_none() {
            let message = "none of the cases that ran has a baseline";
            findings.push(Finding::new(
                Check::NoBaseline,
                Severity::Inconclusive,
                message,
                "Record them, or run others too.",
            ));
        }
        // A test that was renamed and changed past recognition looks like one that went and one that came.
        let dearest_gone = ledgers(CaseStatus::Removed).map(size).reduce(f64::max).filter(|_| mode.is_gate());
        for name in &new {
            let Some((gone, case)) = dearest_gone.zip(run.suite.as_ref().and_then(|it| it.cases.get(*name)))
            else {
                continue;
            };
            let mut first = case.run.ledger.keeping(|index| !case.run.ledger.records[index].retry);
            first
                .records
                .iter_mut()
                .flat_map(|it| &mut it.bill.charges)
                .for_each(|it| it.usage.output_tokens = 0);
            if !mode.is_live() && (self.cost_of(&first).is_some() || !is_priced) && size(&first) > 2.0 * gone
            {
                let message = format!(
                    "the new case {name} may be a removed one under another name, and its first prompt alone costs over twice as much"
                );
                findings.push(Finding::new(
                    Check::StaleRecording,
                    Severity::Inconclusive,
                    message,
                    "If it is intended, record it.",
                ));
            }
        }
        let is_unused = |pattern: &&String| !cases.iter().any(|(member, _)| fits_case(pattern, &member.name));
        for pattern in self.scenario.cases.keys().filter(is_unused).filter(|_| mode.is_gate()) {
            let message = format!("no case fits the pattern `{pattern}`, so its limits hold nothing");
            findings.push(Finding::new(
                Check::UnknownFigure,
                Severity::Warn,
                message,
                "Correct it under [cases] in the scenario.",
            ));
        }
        if let Some(unplaced @ 1..) = run.suite.as_ref().map(|suite| suite.unplaced) {
            let message =
                format!("{} came while several cases ran, and named none", text::count(unplaced, "request"));
            let fix = "They count as outside any test. Send the header x-spendgate-case, or run one case at a time.";
            findings.push(Finding::new(Check::UnknownFigure, Severity::Warn, message, fix));
        }
        findings.iter_mut().for_each(|finding| finding.message = run.scrubber.scrub(&finding.message));
        findings
    }
}

pub(super) fn listed(names: &[&str]) -> String {
    text::listed(names, MAX_NAMES)
}

pub(super) fn notes_on_cases(cases: &[Judged<'_>]) -> Vec<String> {
    let members = || cases.iter().map(|(member, _)| member);
    let removed = Vec::from_iter(members().filter(|it| it.status == CaseStatus::Removed).map(|it| &*it.name));
    let renamed = Vec::from_iter(
        members().filter(|it| it.stored.is_some_and(|(name, _)| *name != it.name)).map(|it| &*it.name),
    );
    let is_compared = members().any(|it| it.status == CaseStatus::Compared);
    let new = members().filter(|it| is_compared && it.status == CaseStatus::New && it.run.is_some());
    let notes = [
        (removed, "No longer run, and left out of both totals"),
        (Vec::from_iter(new.map(|it| &*it.name)), "New, and left out of the comparison"),
        (renamed, "Recognised under a new name"),
    ];
    notes
        .iter()
        .filter(|(names, _)| !names.is_empty())
        .map(|(names, what)| format!("{what}: {}.", listed(names)))
        .collect()
}
