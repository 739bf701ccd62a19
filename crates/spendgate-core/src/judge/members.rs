//! Pairs the cases of a run with the stored ones.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use super::Judge;
use super::end::{self, EndCause, Ended, NotRun};
use crate::budget::{Check, Ending, Escapes, FaultElsewhere, Finding, OUTSIDE, Outcome, Run, is_shared};
use crate::ledger::{Record, Source};
use crate::replay::{CaseMatch, KnownTests, Masker, RunCase, is_same_case, last_part, pair_cases};
use crate::report::CaseStatus;
use crate::stored::{StoredCase, Suite};

/// A run as a list of cases.
pub(super) struct Cases<'r> {
    pub(super) whole: &'r Run,
    /// The compared cases come first, and each kind is sorted by name.
    pub(super) members: Vec<Member<'r>>,
    /// The run is one unnamed case, which is also its total.
    pub(super) is_unnamed: bool,
    /// What the total is held to, where that was stored as one case.
    pub(super) whole_baseline: Option<Arc<StoredCase>>,
    /// The ending that the command answers for.
    pub(super) ending: Ending,
    pub(super) end: EndCause,
}

/// A case of the run, of the baseline, or of both.
pub(super) struct Member<'r> {
    pub(super) name: String,
    pub(super) status: CaseStatus,
    pub(super) end: EndCause,
    /// The stored case that it is compared with.
    pub(super) held_to: Option<Arc<StoredCase>>,
    /// Its files in the project, which differ from that under `--against`.
    pub(super) own: Option<Arc<StoredCase>>,
    pub(super) matched: Option<CaseMatch>,
    /// What it did, if it made a request.
    pub(super) made: Option<&'r Run>,
    /// What is measured of that.
    pub(super) run: Option<Cow<'r, Run>>,
    /// What was found of its replay.
    pub(super) findings: Vec<Finding>,
    /// The requests in `made` whose replies cannot be trusted.
    pub(super) stale: HashSet<usize>,
    /// `run` holds only what the case is sure to spend.
    pub(super) is_floor: bool,
    /// Some live run of it was good, in this set of runs.
    pub(super) has_a_sample: bool,
}

impl<'r> Member<'r> {
    fn new(name: &str, status: CaseStatus, end: EndCause) -> Self {
        Self {
            name: name.to_owned(),
            status,
            end,
            held_to: None,
            own: None,
            matched: None,
            made: None,
            run: None,
            findings: Vec::new(),
            stale: HashSet::new(),
            is_floor: false,
            has_a_sample: false,
        }
    }

    /// Whether its recording no longer fits, or a tool or the provider is down.
    pub(super) fn is_stale(&self) -> bool {
        let may_explain_a_failure = |finding: &Finding| match finding.check {
            Check::StaleRecording | Check::ToolFailed => finding.is_serious(),
            Check::ProviderError => finding.is_serious() || self.has_a_sample,
            _ => false,
        };
        self.end == EndCause::Blocked || self.findings.iter().any(may_explain_a_failure)
    }

    /// Whether it might have made more requests than are measured.
    pub(super) fn may_be_short(&self) -> bool {
        self.is_floor || self.is_stale() || !matches!(self.end, EndCause::Finished | EndCause::FinishedInPart)
    }

    /// What limits its growth. A case that the earlier commit lacks is held to its own baseline.
    pub(super) fn baseline(&self) -> Option<&StoredCase> {
        self.held_to.as_deref().or(self.own.as_deref())
    }
}

impl Judge<'_> {
    pub(super) fn pair<'r>(&self, whole: &'r Run) -> Cases<'r> {
        let held_to = self.earlier.unwrap_or(self.suite);
        let as_one = |suite: &Suite| suite.cases.get(OUTSIDE).filter(|_| suite.is_whole).cloned();
        let whole_baseline = as_one(held_to);
        if whole.parts.is_empty() && (self.suite.is_whole || self.suite.is_empty()) {
            let end = if end::is_cut_short(whole) && whole.ending != Ending::Unknown {
                EndCause::Failed
            } else {
                EndCause::Finished
            };
            let own = as_one(self.suite);
            let only = Member {
                held_to: whole_baseline.clone(),
                matched: own.is_some().then(|| CaseMatch::new(OUTSIDE, OUTSIDE, false)),
                own,
                made: Some(whole),
                run: Some(Cow::Borrowed(whole)),
                ..Member::new(
                    OUTSIDE,
                    if whole_baseline.is_some() { CaseStatus::Compared } else { CaseStatus::New },
                    end,
                )
            };
            return Cases {
                whole,
                members: vec![only],
                is_unnamed: true,
                whole_baseline,
                ending: whole.ending.clone(),
                end,
            };
        }

        // What was stored as one case says nothing of the named ones.
        let nothing = Suite::default();
        let own = if self.suite.is_whole { &nothing } else { self.suite };
        let mut members = self.members(whole, own, self.earlier.filter(|earlier| !earlier.is_whole));
        let has_lost_a_case = members.iter().any(|member| member.status == CaseStatus::Removed);
        let faults_in_fixtures = faults_in_fixtures(whole);
        for member in members.iter_mut().filter(|member| member.end.is_measured()) {
            if member.end == EndCause::Finished && is_shared(&member.name) && has_lost_a_case {
                member.end = EndCause::FinishedInPart;
            }
            member.run = Some(Cow::Owned(measured(member, whole, &faults_in_fixtures)));
        }
        members.sort_by(|a, b| (a.status, &a.name).cmp(&(b.status, &b.name)));

        let ended = Vec::from_iter(members.iter().map(|member| Ended {
            name: &member.name,
            cause: member.end,
            was_refused: member.made.is_some_and(Run::was_refused),
        }));
        let (ending, end) = end::of_total(whole, &ended, self.scenario.verify.is_some());
        Cases { whole, members, is_unnamed: false, whole_baseline, ending, end }
    }

    fn members<'r>(&self, whole: &'r Run, own: &Suite, earlier: Option<&Suite>) -> Vec<Member<'r>> {
        let not_run = NotRun::of(whole, own);
        let cases = Vec::from_iter(whole.parts.iter().map(|(name, case)| RunCase {
            name,
            ledger: &case.run.ledger,
            served: case.stored.as_deref(),
        }));
        let held = earlier.unwrap_or(own);
        let silent = WithoutCalls::of([held, own], whole, &not_run);
        let tests = KnownTests {
            exists: &|name| whole.parts.contains_key(name) || whole.told.outcomes.contains_key(name),
            did_not_run: &|name| not_run.covers(name),
            made_no_call: &|name| silent.has(name),
            have_all_run: !end::may_have_unseen_cases(whole) && !not_run.has_any(),
        };
        let pair_with = |suite: &Suite| {
            let stored =
                Vec::from_iter(suite.cases.iter().map(|(name, case)| (name.as_str(), case.known_requests())));
            pair_cases(&cases, &stored, &self.scenario.masks, &tests)
        };
        let own_matches = pair_with(own);
        let held_matches = earlier.map_or_else(|| own_matches.clone(), pair_with);
        let mut masker = Masker::new(self.scenario.masks.clone());
        // A case that asks something else may be a new one, which has kept the true owner of the baseline from running.
        let mut may_be_new = |name: &str, run: &Run, stored: &StoredCase| {
            run.was_refused()
                && !whole.had_fault()
                && not_run.may_own(stored.name(), name, whole)
                && !is_same_case(stored.recording.ledger(), &run.ledger, &mut masker)
        };

        let mut left = held.cases.clone();
        let mut members = Vec::with_capacity(whole.parts.len());
        for (((name, case), matched), held_match) in whole.parts.iter().zip(own_matches).zip(held_matches) {
            let held_to = held_match.and_then(|found| left.remove(&found.stored));
            let held_to =
                held_to.or_else(|| silent.has(name).then(|| Arc::new(StoredCase::without_calls(name))));
            let own = matched.as_ref().map(|found| own.cases[&found.stored].clone());
            // Nothing says which tests need what is outside them all, so that cannot be left for later.
            let can_be_measured =
                held_to.is_some() || own.is_some() || case.run.source != Source::Replay || name == OUTSIDE;
            let status = if held_to.is_some() { CaseStatus::Compared } else { CaseStatus::New };
            let (status, end) = if !self.selection.has(name) {
                (CaseStatus::NotRun, EndCause::LeftOut)
            } else if own.as_ref().is_some_and(|own| end::is_skipped_halfway(name, whole, &own.recording)) {
                (CaseStatus::Removed, EndCause::Skipped)
            } else if held_to
                .as_ref()
                .or(own.as_ref())
                .is_some_and(|stored| may_be_new(name, &case.run, stored))
            {
                (status, EndCause::Blocked)
            } else if can_be_measured {
                (status, EndCause::of_case(name, whole, Some(&case.run), case.run.used_its_recording()))
            } else {
                (status, EndCause::TurnedAway)
            };
            members.push(Member {
                held_to,
                own,
                matched,
                made: Some(&case.run),
                ..Member::new(name, status, end)
            });
        }
        // A test that a new fixture kept from showing its requests may be any stored one under another name.
        let has_unknown_test = whole.told.outcomes.iter().any(|(name, outcome)| {
            *outcome == Outcome::Blocked
                && !(silent.has(name) || whole.parts.contains_key(name) || held.cases.contains_key(name))
        });
        for (name, stored) in left {
            let has_run = !whole.parts.contains_key(&name)
                && whole.told.outcomes.get(&name).is_some_and(|outcome| *outcome != Outcome::Skipped);
            let end = if !self.selection.has(&name) {
                EndCause::LeftOut
            } else if has_run {
                EndCause::of_case(&name, whole, None, false)
            } else {
                match not_run.cause_of_absence(&name, whole) {
                    EndCause::Gone | EndCause::MaybeGone if has_unknown_test && !is_shared(&name) => {
                        EndCause::Blocked
                    }
                    cause => cause,
                }
            };
            let status = match end {
                EndCause::LeftOut => CaseStatus::NotRun,
                EndCause::Skipped | EndCause::MaybeGone | EndCause::Gone => CaseStatus::Removed,
                _ => CaseStatus::Compared,
            };
            members.push(Member {
                held_to: Some(stored),
                own: own.cases.get(&name).cloned(),
                ..Member::new(&name, status, end)
            });
        }
        // A test that made no call may now need a fixture that was turned away, and so never get to its own calls.
        for (name, _) in whole.told.outcomes.iter().filter(|(_, outcome)| **outcome == Outcome::Blocked) {
            if silent.has(name) && !whole.parts.contains_key(name) && !held.cases.contains_key(name) {
                let held_to = Some(Arc::new(StoredCase::without_calls(name)));
                members
                    .push(Member { held_to, ..Member::new(name, CaseStatus::Compared, EndCause::Blocked) });
            }
        }
        members
    }
}

/// The run that the checks see for a case.
fn measured(member: &Member<'_>, whole: &Run, faults_in_fixtures: &[FaultElsewhere]) -> Run {
    let made = member.made.cloned().unwrap_or_else(|| {
        let recording = member.own.as_ref().map(|own| own.recording.clone());
        let is_replay = whole.source == Source::Replay || whole.replayed.is_some();
        Run {
            recording: recording.filter(|_| is_replay),
            source: if is_replay { Source::Replay } else { whole.source },
            ..Run::default()
        }
    });
    let faults_elsewhere = if is_shared(&member.name) { Vec::new() } else { faults_in_fixtures.to_vec() };
    let made = Run { faults_elsewhere, ..made };
    Run {
        ending: member.end.ending(&member.name, &made, whole),
        failed_a_test: matches!(whole.told.outcomes.get(&member.name), Some(Outcome::Failed(_))),
        scrubber: whole.scrubber.clone(),
        output: whole.output.clone(),
        verified: whole.verified,
        escapes: Escapes { watched: whole.escapes.watched.during(&member.name), ..Escapes::default() },
        ..made
    }
}

/// A test may fail of a fault that struck its fixture.
fn faults_in_fixtures(whole: &Run) -> Vec<FaultElsewhere> {
    let ledgers = whole.cases().filter(|(name, ..)| is_shared(name)).map(|(.., run)| &run.ledger);
    let faults = ledgers.flat_map(|ledger| {
        let fault = |record: &Record| {
            Some(FaultElsewhere { kind: record.fault?, was_overcome: ledger.is_answered(record) })
        };
        ledger.records.iter().filter_map(fault)
    });
    faults.collect()
}

/// The tests that were stored as making no call.
struct WithoutCalls<'a> {
    names: HashSet<&'a str>,
    /// Those that the run no longer has under their names, as the last part of each name.
    moved: HashSet<&'a str>,
}

impl<'a> WithoutCalls<'a> {
    fn of(suites: [&'a Suite; 2], whole: &Run, not_run: &NotRun<'_>) -> Self {
        let names =
            HashSet::from_iter(suites.into_iter().flat_map(|suite| &suite.without_calls).map(String::as_str));
        let absent =
            names.iter().filter(|name| !whole.told.outcomes.contains_key(**name) && !not_run.covers(name));
        Self { moved: absent.map(|name| last_part(name)).collect(), names }
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(name) || self.moved.contains(last_part(name))
    }
}
