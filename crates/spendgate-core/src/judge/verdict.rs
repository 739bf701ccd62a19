//! From findings to a run's verdict, and from runs to a report's.

use crate::budget::{Check, Finding, Severity, Verdict};
use crate::report::{History, Report, RunReport, Skipped};

pub(super) fn verdict_of(findings: &[Finding]) -> Verdict {
    match findings.iter().map(|finding| finding.severity).max() {
        None | Some(Severity::Warn) => Verdict::Pass,
        Some(Severity::Inconclusive) => Verdict::Inconclusive,
        Some(Severity::Error) => Verdict::Error,
        Some(Severity::Fail) => Verdict::Fail,
    }
}

/// Puts the finding that decides the verdict first.
pub(super) fn sort(findings: &mut [Finding]) {
    findings.sort_by_key(Finding::precedence);
}

/// Changes a run's findings in the light of other runs, and its verdict with them.
pub(super) fn revise(run: &mut RunReport, change: impl FnOnce(&mut Vec<Finding>)) {
    change(&mut run.findings);
    sort(&mut run.findings);
    run.verdict = verdict_of(&run.findings);
}

pub(super) fn make_warnings(findings: &mut [Finding], check: Check) {
    findings.iter_mut().filter(|it| it.check == check).for_each(|it| it.severity = Severity::Warn);
}

/// The report of something that could not be run at all.
pub fn not_run(name: &str, finding: Finding) -> RunReport {
    let findings = vec![finding];
    let verdict = verdict_of(&findings);
    RunReport { name: name.to_owned(), verdict, completed: Some(false), findings, ..RunReport::default() }
}

/// The report of a whole command. With nothing run, there is nothing to pass.
pub fn conclude(runs: Vec<RunReport>, skipped: Vec<Skipped>) -> Report {
    let verdict = runs.iter().map(|run| run.verdict).max().unwrap_or(Verdict::Inconclusive);
    Report { format: Report::FORMAT, verdict, runs, skipped, shard: None, history: Vec::new() }
}

/// Adds the baselines' past to a report. That alone has nothing to fail.
pub fn with_history(report: Report, history: Vec<History>) -> Report {
    let verdict = if report.runs.is_empty() && !history.is_empty() { Verdict::Pass } else { report.verdict };
    Report { verdict, history, ..report }
}
