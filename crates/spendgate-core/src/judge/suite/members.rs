//! Pairs the cases of a run with the stored ones, and works out how each of them ended.

use std::collections::BTreeMap;

use crate::budget::{
    CaseRun, Check, Ending, FaultElsewhere, Finding, OUTSIDE, Outcome, Run, Severity, StoredCase, SuiteRun,
    is_shared,
};
use crate::judge::Judge;
use crate::ledger::{Fit, Record, Source};
use crate::report::CaseStatus;

pub(super) struct Member<'a> {
    pub(super) name: String,
    pub(super) status: CaseStatus,
    /// The stored case that it is held to, and that one's name.
    pub(super) stored: Option<(&'a String, &'a StoredCase)>,
    /// `None` where there is nothing to measure.
    pub(super) run: Option<Run>,
    pub(super) outcome: Option<Outcome>,
}

impl Member<'_> {
    pub(super) fn unfinished(&self) -> Option<Finding> {
        let (check, message, fix) = match self.outcome {
            Some(Outcome::Blocked) => (
                Check::StaleRecording,
                "it now needs a model call that has no recording",
                "If the change is intended, record it.",
            ),
            _ => (
                Check::UnfinishedCase,
                "it did not run to its end",
                "Find why the command stopped. A case that did not end is neither judged nor removed.",
            ),
        };
        (self.status == CaseStatus::Compared && self.run.is_none())
            .then(|| Finding::new(check, Severity::Inconclusive, message, fix))
    }
}

/// The compared cases come first, and each kind is sorted by name.
pub(super) fn members<'a>(judge: &Judge<'a>, whole: &Run) -> Vec<Member<'a>> {
    let none = SuiteRun::default();
    let suite = whole.suite.as_ref().unwrap_or(&none);
    let mut left = BTreeMap::from_iter(judge.suite.into_iter().flat_map(|stored| &stored.0));
    let is_chosen = |name: &str| judge.selection.has(name);
    let mut members = Vec::new();
    for (name, CaseRun { stored, run }) in &suite.cases {
        // A case that runs under its own name is not another's former self.
        let is_free = |former: &&String| {
            *former == name || !(suite.cases.contains_key(*former) || suite.outcomes.contains_key(*former))
        };
        let stored = stored.as_ref().filter(is_free).and_then(|former| left.remove_entry(former));
        let status = match stored {
            _ if !is_chosen(name) => CaseStatus::NotRun,
            Some(_) => CaseStatus::Compared,
            None => CaseStatus::New,
        };
        // Nothing says which tests need what is outside them all, so it cannot be left for later.
        let is_measured = status == CaseStatus::Compared
            || (status == CaseStatus::New && (run.source == Source::Live || name == OUTSIDE));
        let outcome = suite.outcomes.get(name).cloned();
        let has_ended = !matches!(outcome, Some(Outcome::Unfinished | Outcome::Blocked));
        let run = (is_measured && has_ended).then(|| run.clone());
        members.push(Member { name: name.clone(), status, stored, run, outcome });
    }
    let is_cut_short = !whole.completed() && !matches!(whole.ending, Ending::Contradicted(_));
    for (name, stored) in left {
        let silent = || Run {
            recording: Some(stored.recording.clone()).filter(|_| whole.source != Source::Live),
            source: whole.source,
            ..Run::default()
        };
        let (status, run) = match suite.outcomes.get(name) {
            _ if !is_chosen(name) => (CaseStatus::NotRun, None),
            Some(Outcome::Passed | Outcome::Failed(_)) => (CaseStatus::Compared, Some(silent())),
            Some(Outcome::Unfinished | Outcome::Blocked) => (CaseStatus::Compared, None),
            None if is_cut_short => (CaseStatus::Compared, None),
            None | Some(Outcome::Skipped) => (CaseStatus::Removed, None),
        };
        members.push(Member {
            name: name.clone(),
            status,
            stored: Some((name, stored)),
            run,
            outcome: suite.outcomes.get(name).cloned(),
        });
    }
    let is_excused = has_refused_a_new_case(&members);
    let shared_faults = shared_faults(suite);
    let has_lost_a_case = members.iter().any(|member| member.status == CaseStatus::Removed);
    for Member { name, run, .. } in &mut members {
        if let Some(run) = run {
            if !is_shared(name) {
                run.faults_elsewhere.clone_from(&shared_faults);
            }
            run.ending = ending(suite.outcomes.get(name), run, whole, is_excused);
            run.may_be_cut_short = is_excused && is_cut_short && !suite.outcomes.contains_key(name);
            // Some of its calls may have gone with their tests.
            if is_shared(name) && has_lost_a_case && run.source != Source::Live {
                run.may_leave_replies = true;
            }
            run.failed_a_test = matches!(suite.outcomes.get(name), Some(Outcome::Failed(_)));

            (run.scrubber, run.verified) = (whole.scrubber.clone(), whole.verified);
        }
    }
    members.sort_by(|a, b| (a.status, &a.name).cmp(&(b.status, &b.name)));
    members
}

/// A test may fail of a fault that struck its fixture.
fn shared_faults(suite: &SuiteRun) -> Vec<FaultElsewhere> {
    let ledgers = suite.cases.iter().filter(|(name, _)| is_shared(name)).map(|(_, case)| &case.run.ledger);
    let faults = ledgers.flat_map(|ledger| {
        let fault =
            |it: &Record| Some(FaultElsewhere { kind: it.fault?, was_overcome: ledger.is_answered(it) });
        ledger.records.iter().filter_map(fault)
    });
    faults.collect()
}

/// Whether a case was turned away for having no recording, which may well make the command fail.
pub(super) fn has_refused_a_new_case(members: &[Member<'_>]) -> bool {
    members.iter().any(|member| member.status == CaseStatus::New && member.run.is_none())
}

fn ending(outcome: Option<&Outcome>, own: &Run, whole: &Run, is_excused: bool) -> Ending {
    match (outcome, &whole.ending) {
        (Some(Outcome::Failed(why)), _) if why.is_empty() => Ending::Failed("it failed".into()),
        (Some(Outcome::Failed(why)), _) => Ending::Failed(format!("it failed with {why}")),
        (Some(_), _) | (None, Ending::Completed | Ending::Contradicted(_)) => Ending::Completed,
        (None, ending) if own.had_fault() => ending.clone(),
        // The command's failure is the total's. Replies that a changed case left unused may be its cause.
        (None, Ending::Failed(_))
            if is_excused || own.ledger.model_requests().any(|it| matches!(it.fit, Fit::Drifted(_))) =>
        {
            Ending::Completed
        }
        (None, _) => Ending::Unknown,
    }
}
