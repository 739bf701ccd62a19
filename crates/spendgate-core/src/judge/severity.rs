//! How serious a finding is, once the baseline and the scenario have had their say.

use std::collections::BTreeMap;

use super::Judge;
use super::measured::Measured;
use crate::budget::{Check, Ending, Finding, Known, Mode, Setting, Severity};
use crate::cost::Metric;

impl Judge<'_> {
    /// Gives each finding its final severity, drops those that are turned off, and removes credentials.
    pub(super) fn weigh(&self, findings: &mut Vec<Finding>, measured: &Measured<'_>, any_completed: bool) {
        let (run, mode) = (measured.run, measured.mode);
        let sizes = accepted_sizes(findings);
        let rate_decides = mode.is_live()
            && any_completed
            && run.ending != Ending::Interrupted
            && self.scenario.limits.get(&Metric::CompletionRate).is_some_and(|limit| limit.min.is_some());
        findings.retain_mut(|finding| {
            finding.known = self.is_known(finding, &sizes, mode);
            if let Some(why) = Known::reason(&self.scenario.known, finding, run) {
                finding.known = true;
                finding.message += &format!(" (accepted: {why})");
            }
            if finding.check == Check::CommandFailed && rate_decides {
                finding.severity = Severity::Warn;
            }
            for text in [&mut finding.message].into_iter().chain(&mut finding.details) {
                *text = run.scrubber.scrub(text);
            }
            self.weigh_one(finding, mode)
        });
        if is_stale(findings) {
            excuse_failure(findings, &run.ending);
        }
    }

    /// Says whether the finding stays.
    pub(super) fn weigh_one(&self, finding: &mut Finding, mode: Mode) -> bool {
        // No setting makes an unfinished run fit to be stored.
        let setting = self.scenario.checks.get(&finding.check);
        let setting = setting.filter(|_| !mode.is_refresh() || !finding.check.rules_out_a_baseline());
        finding.severity = match setting {
            _ if finding.known || (mode.is_refresh() && finding.check.can_be_accepted()) => Severity::Warn,
            Some(Setting::Fail) => Severity::Fail,
            Some(Setting::Warn) => Severity::Warn,
            _ => finding.severity,
        };
        setting != Some(&Setting::Off)
    }

    /// Whether the baseline has this finding, and it has not grown.
    fn is_known(&self, finding: &Finding, sizes: &BTreeMap<String, f64>, mode: Mode) -> bool {
        let names = finding.names_in_baseline();
        let Some(baseline) = self.baseline.as_ref().filter(|_| !names.is_empty()) else { return false };
        let leeway = match finding.check {
            // Live runs differ in length, and faults add turns, so there a count of turns cannot be compared.
            Check::CacheBroken if mode.is_live() || mode.had_fault() => f64::INFINITY,
            Check::CacheBroken => 1.0,
            _ if mode.has_real_model() => 1.5,
            // Tools run for real in a replay, and their results vary a little.
            Check::OversizedResult => 1.1,
            _ => 1.0,
        };
        names
            .iter()
            .all(|name| baseline.accepted_size(name).is_some_and(|accepted| sizes[name] <= accepted * leeway))
    }
}

/// A command that fails on a stale recording may have failed because of it.
pub(super) fn excuse_failure(findings: &mut [Finding], ending: &Ending) {
    let has_failed = matches!(ending, Ending::Failed(_) | Ending::Contradicted(_));
    let is_failure =
        |it: &&mut Finding| has_failed && it.check == Check::CommandFailed && it.severity == Severity::Error;
    for failure in findings.iter_mut().filter(is_failure) {
        failure.severity = Severity::Warn;
        failure.fix =
            "The recording no longer fits, which may be the cause. Only a live run can tell.".into();
    }
}

/// Whether a stale recording keeps the run from passing.
pub(super) fn is_stale(findings: &[Finding]) -> bool {
    findings.iter().any(|it| it.check == Check::StaleRecording && it.severity > Severity::Warn)
}

pub(super) fn accepted_sizes(findings: &[Finding]) -> BTreeMap<String, f64> {
    let mut sizes = BTreeMap::new();
    for finding in findings {
        for name in finding.names_in_baseline() {
            *sizes.entry(name).or_default() += finding.observed.unwrap_or(1.0);
        }
    }
    sizes
}
