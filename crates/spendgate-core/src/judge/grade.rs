//! Gives what a check has seen its severity, by the baseline and the scenario. Nothing changes a finding after this.

use std::collections::BTreeMap;

use super::Judge;
use crate::budget::{Check, Ending, Finding, Known, Mode, Run, Setting, Severity};
use crate::stored::KnownFindings;

impl Judge<'_> {
    /// The findings for these drafts, without those that are turned off and without credentials.
    pub(super) fn grade(
        &self,
        drafts: Vec<Finding>,
        run: &Run,
        mode: Mode,
        accepted: Option<&KnownFindings>,
    ) -> Vec<Finding> {
        let sizes = accepted_sizes(&drafts);
        // An interrupted run among many says only that it was interrupted.
        let is_void = self.is_one_of_many && run.ending == Ending::Interrupted;
        let drafts = drafts.into_iter().filter(|draft| !is_void || draft.check == Check::CommandFailed);
        let finding = |draft: Finding| {
            let reason = Known::reason(&self.scenario.known, &draft, run);
            let known = reason.is_some()
                || self.known_under_faults.is_some_and(|stored| stored.has(&draft))
                || accepted.is_some_and(|accepted| is_known(&draft, accepted, &sizes, mode));
            let reason = reason.map(|why| format!(" (accepted: {why})")).unwrap_or_default();
            Some(Finding {
                severity: self.severity(&draft, known, mode)?,
                known,
                message: run.scrubber.scrub(&format!("{}{reason}", draft.message)),
                details: draft.details.iter().map(|line| run.scrubber.scrub(line)).collect(),
                ..draft
            })
        };
        drafts.filter_map(finding).collect()
    }

    /// `None` if the check is turned off.
    fn severity(&self, draft: &Finding, is_known: bool, mode: Mode) -> Option<Severity> {
        let check = draft.check;
        // No setting makes an unfinished run fit to be stored.
        let is_fixed = mode.is_refresh() && check.rules_out_a_baseline();
        let setting = if is_fixed { None } else { self.scenario.checks.get(&check) };
        let only_warns = is_known
            || (mode.is_refresh() && check.can_be_accepted())
            || (mode.only_describes() && check != Check::NoCalls);
        match setting {
            Some(Setting::Off) => None,
            _ if only_warns => Some(Severity::Warn),
            Some(Setting::Fail) => Some(Severity::Fail),
            Some(Setting::Warn) => Some(Severity::Warn),
            None if self.is_one_of_many && check == Check::FaultNotFired => Some(Severity::Warn),
            None if self.is_out_of_budget && check == Check::BreakerOpen => Some(Severity::Inconclusive),
            None => Some(draft.severity),
        }
    }
}

/// Whether the baseline has this finding, and it has not grown.
fn is_known(draft: &Finding, accepted: &KnownFindings, sizes: &BTreeMap<String, f64>, mode: Mode) -> bool {
    let leeway = match draft.check {
        // Live runs differ in length, and faults add turns, so there a count of turns cannot be compared.
        Check::CacheBroken if mode.is_live() || mode.had_fault() => f64::INFINITY,
        Check::CacheBroken => 1.0,
        _ if mode.has_real_model() => 1.5,
        // Tools run for real in a replay, and their results vary a little.
        Check::OversizedResult => 1.1,
        _ => 1.0,
    };
    let names = draft.names_in_baseline();
    !names.is_empty()
        && names.iter().all(|name| accepted.size(name).is_some_and(|size| sizes[name] <= size * leeway))
}

/// The size at which a baseline would accept each of these drafts.
pub(super) fn accepted_sizes(drafts: &[Finding]) -> BTreeMap<String, f64> {
    let mut sizes = BTreeMap::new();
    for draft in drafts {
        for name in draft.names_in_baseline() {
            *sizes.entry(name).or_default() += draft.observed.unwrap_or(1.0);
        }
    }
    sizes
}
