//! Decides which cases a refresh stores and which it removes. Each case that passed is stored, whatever happened to
//! the others, and no reply that a test can still use is lost.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::end::{EndCause, NotRun, OpenTables};
use super::members::Member;
use super::sampled::is_a_failure;
use super::snapshot::{Sample, keep_together};
use super::{Judge, Judged};
use crate::budget::{Check, Ending, Finding, Outcome, Run, is_shared};
use crate::cost::Metrics;
use crate::ledger::{Fit, Ledger, Record, Source};
use crate::replay::{Masker, Selectors, counted_once, is_same_case, last_part, learn_varying};
use crate::report::RunReport;
use crate::stored::{Measurements, Samples, StoredCase, Summary};

#[derive(Debug, Default)]
pub struct Changes {
    /// In an order in which no case's files are written over before they have been moved.
    pub stored: Vec<CaseFiles>,
    pub removed: Vec<String>,
    /// The tests that make no call, if they have changed.
    pub without_calls: Option<BTreeSet<String>>,
    /// The scenario is stored as one unnamed case.
    pub is_whole: bool,
    /// How many cases are fit to be stored, whether or not they have changed.
    pub fit: usize,
    /// The attempts that failed and were retried, which the recordings do not have.
    pub left_out: usize,
}

#[derive(Clone, Debug)]
pub struct CaseFiles {
    pub summary: Summary,
    pub text: String,
    /// It holds replies that this refresh has paid for.
    pub is_paid: bool,
    /// One of its calls got only a provider's error.
    pub has_gaps: bool,
    /// The stored case that it takes the place of.
    former: Option<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.removed.is_empty() && self.without_calls.is_none()
    }

    /// The files that keep every reply if nothing is moved or removed: those that were paid for and, before them,
    /// the cases that they would write over, set aside. `stored` gives the case that a name still has.
    pub fn without_moves<'s>(&self, stored: impl Fn(&str) -> Option<&'s StoredCase>) -> Vec<CaseFiles> {
        let (paid, free): (Vec<_>, Vec<_>) = self.stored.iter().partition(|files| files.is_paid);
        let written = HashSet::<&str>::from_iter(paid.iter().map(|files| files.summary.name()));
        let displaced =
            free.iter().filter_map(|files| files.former.as_deref()).filter(|former| written.contains(former));
        displaced.filter_map(stored).filter_map(set_aside).chain(paid.iter().copied().cloned()).collect()
    }
}

/// One case, over all the runs.
#[derive(Default)]
struct Candidate {
    samples: Vec<Sample>,
    /// The figures of its live runs that failed.
    failures: Vec<Metrics>,
    own: Option<Arc<StoredCase>>,
    /// A check found something in one of its runs.
    is_rejected: bool,
}

impl Judge<'_> {
    /// The reports of the runs, and what storing them would change. With `has_note`, a scenario with no cases is stored
    /// even if nothing has changed.
    pub fn refresh(&self, runs: &[Run], has_note: bool) -> (Vec<RunReport>, Changes) {
        let (judged, sampled) = self.pass(runs);
        let standing = sampled.as_ref().map(|sampled| self.standing_samples(sampled)).unwrap_or_default();
        let changes = self.changes(&judged, &standing, has_note);
        (self.render_all(judged, sampled.as_ref(), runs), changes)
    }

    /// What stores a run that someone else watched, as a scenario with no cases. Nothing is checked.
    pub fn import(&self, run: &Run) -> Changes {
        let files = self.snapshot(&self.samples(&[run]), (1, &[]), None, None).map(|snapshot| {
            let (summary, text) = snapshot.draft.into_files(None, &run.scrubber, &run.folder);
            CaseFiles { summary, text, is_paid: true, has_gaps: false, former: None }
        });
        Changes { stored: files.into_iter().collect(), is_whole: true, ..Changes::default() }
    }

    /// Stores what differed between the recording of each of these cases and a replay of the same code, as text that varies.
    /// Where other code made the recordings, an `earlier` replay takes their place.
    pub fn learn_varying(&self, replay: &Run, earlier: Option<&Run>, recorded: &HashSet<&str>) -> Changes {
        let cases = self.pair(replay);
        let files = |member: &Member<'_>| {
            let (own, run) = (member.own.as_ref().filter(|own| recorded.contains(own.name()))?, member.made?);
            let exchanges = run.recording.as_ref()?.exchanges();
            let before = |exchange: usize| {
                let Some(earlier) = earlier else { return Some(&exchanges[exchange]) };
                let own = earlier.parts.get(&member.name).map_or(earlier, |case| &case.run);
                own.ledger.records.iter().find(|record| record.fit.exchange() == Some(exchange))
            };
            let pairs = run.ledger.records.iter().filter_map(|record| match record.fit {
                Fit::Same(exchange) | Fit::Drifted(exchange) if record.is_chat() => {
                    Some((before(exchange)?, record))
                }
                _ => None,
            });
            let mut varying = learn_varying(pairs, &self.scenario.masks, &own.measured.varying);
            let selectors = |record: &Record| Selectors::of(&record.request, &self.scenario.masks);
            varying.host_ids |=
                run.ledger.records.iter().filter(|record| record.request.is_http()).any(|record| {
                    let before = record.fit.exchange().and_then(before);
                    before.is_some_and(|before| selectors(record).has_other_ids(&selectors(before)))
                });
            let measured = Measurements { varying, ..own.measured.clone() };
            if measured == own.measured {
                return None;
            }
            let (summary, text) = own.files_with(&measured)?;
            Some(CaseFiles { summary, text, is_paid: false, has_gaps: false, former: None })
        };
        Changes {
            stored: cases.members.iter().filter_map(files).collect(),
            is_whole: self.suite.is_whole,
            ..Changes::default()
        }
    }

    /// `standing` holds the stored samples that still count, by case.
    fn changes(&self, judged: &[Judged<'_>], standing: &HashMap<String, Samples>, has_note: bool) -> Changes {
        let Some(first) = judged.first() else { return Changes::default() };
        let (whole, is_whole) = (first.cases.whole, judged.iter().all(|run| run.cases.is_unnamed));
        let mut changes = Changes { is_whole, ..Changes::default() };
        let mut candidates = self.candidates(judged);
        let has_all = judged.iter().all(|run| !run.objects() && !super::end::is_cut_short(run.cases.whole))
            && candidates.values().all(|case| !case.is_rejected && !case.samples.is_empty());
        // A scenario that was stored whole stays so until all of its cases can take the place of its recording.
        if self.suite.is_whole && !is_whole && !has_all {
            return changes;
        }
        candidates.retain(|_, case| !case.is_rejected && !case.samples.is_empty());
        changes.fit = candidates.len();

        let (mut settled, open_tables) =
            (HashSet::new(), OpenTables::of(&Vec::from_iter(judged.iter().map(|run| run.cases.whole))));
        let (not_run, mut masker) = (NotRun::of(whole, self.suite), Masker::new(self.scenario.masks.clone()));
        for (name, Candidate { samples, failures, own, .. }) in &candidates {
            let former = own.as_ref().map(|own| own.name().to_owned());
            let may_be_anothers = own.as_ref().is_some_and(|own| {
                let may_still_exist = not_run.may_own(own.name(), name, whole);
                (may_still_exist || open_tables.has_row(name) || open_tables.has_row(own.name()))
                    && !is_same_case(own.recording.ledger(), &samples[0].run.ledger, &mut masker)
            });
            if !may_be_anothers {
                settled.extend(former.clone());
            }
            let Some(snapshot) = self.snapshot(
                samples,
                (judged.len(), failures),
                own.as_deref(),
                standing.get(name).filter(|_| own.is_some()),
            ) else {
                continue;
            };
            let is_silent = samples.iter().all(|sample| {
                sample.run.ledger.records.is_empty() && sample.run.ledger.mcp.exchanges.is_empty()
            });
            if former.as_ref().is_some_and(|former| is_silent || former != name) {
                changes.removed.extend(former.clone());
            }
            if !is_silent && (snapshot.has_changed || former.as_ref() != Some(name) || (has_note && is_whole))
            {
                let case = (!is_whole).then(|| whole.scrubber.scrub(name));
                let (summary, text) = snapshot.draft.into_files(case, &whole.scrubber, &whole.folder);
                changes.stored.push(CaseFiles {
                    summary,
                    text,
                    is_paid: samples[0].run.source == Source::Live,
                    has_gaps: samples[0].run.ledger.provider_errors().next().is_some(),
                    former,
                });
                changes.left_out += snapshot.left_out;
            }
        }
        if !is_whole {
            self.tidy_suite(judged, &mut changes, settled);
        }
        changes
    }

    fn candidates(&self, judged: &[Judged<'_>]) -> BTreeMap<String, Candidate> {
        let (mut candidates, mut of_runs) = (BTreeMap::<String, Candidate>::new(), Vec::new());
        for run in judged {
            let (objects, last_start) = (run.objects(), last_start(run.cases.whole));
            let mut fit = Vec::new();
            for (member, report) in run.cases.members.iter().zip(&run.reports) {
                let Some(made) = self.run_to_store(member, run.cases.whole) else { continue };
                let candidate = candidates.entry(member.name.clone()).or_default();
                candidate.own = candidate.own.take().or(member.own.clone());
                let findings = report.iter().flat_map(|report| &report.findings);
                // Where the run as a whole went wrong, only what would otherwise have to be paid for again is kept.
                let is_kept_anyway = !run.cases.is_unnamed && adds_replies(member, &made, run.cases.whole);
                let has_a_better_run = member.has_a_sample
                    && !self.is_a_sample(member.run.as_deref().unwrap_or(&made), member.end);
                // What the provider did to one run says nothing against the others.
                let met_an_outage = has_a_better_run && made.ledger.provider_errors().next().is_some();
                candidate.is_rejected |= !met_an_outage
                    && (findings.into_iter().any(Finding::is_serious) || (objects && !is_kept_anyway));
                if has_ended_well(member, &made, run.cases.whole, last_start) && !has_a_better_run {
                    fit.push((&member.name, made));
                } else if made.source == Source::Live && is_a_failure(&made, member.end) {
                    candidate
                        .failures
                        .extend(self.samples(&[&made]).into_iter().map(|sample| sample.figures));
                }
            }
            let samples = self.samples(&Vec::from_iter(fit.iter().map(|(_, run)| &**run)));
            of_runs.push(Vec::from_iter(fit.iter().map(|(name, _)| *name).zip(samples)));
        }
        keep_together(&mut of_runs);
        for (name, sample) in of_runs.into_iter().flatten() {
            candidates.entry(name.clone()).or_default().samples.push(sample);
        }
        candidates
    }

    /// What would be stored of a case. `None` for one that did not run.
    fn run_to_store<'r>(&self, member: &'r Member<'r>, whole: &Run) -> Option<Cow<'r, Run>> {
        let tests_are_missing = || {
            member.end == EndCause::LeftOut
                || (member.end == EndCause::FinishedInPart && NotRun::of(whole, self.suite).has_any())
        };
        match member.made {
            // Some of the tests ran, with some of the fixtures. Any that were paid for join those that are stored.
            Some(made) if is_shared(&member.name) && tests_are_missing() => {
                if made.source != Source::Live {
                    return None;
                }
                let stored = member.own.as_ref().map(|own| own.recording.ledger().clone());
                let joined =
                    counted_once([made.ledger.clone()].into_iter().chain(stored), &self.scenario.masks);
                Some(Cow::Owned(Run {
                    ledger: Ledger { mcp: made.ledger.mcp.clone(), ..joined },
                    ..made.clone()
                }))
            }
            _ if member.end == EndCause::LeftOut => None,
            Some(made) => Some(Cow::Borrowed(made)),
            None => member.run.as_deref().map(Cow::Borrowed),
        }
    }

    /// Removes the cases that are gone, and keeps any other whose name has gone to another case.
    /// `settled` holds the stored cases whose replies a case of the runs has taken over or replaced.
    fn tidy_suite(&self, judged: &[Judged<'_>], changes: &mut Changes, mut settled: HashSet<String>) {
        let is_sound = judged.iter().all(|run| !run.objects());
        let ended_by = |cause| {
            judged.iter().flat_map(|run| &run.cases.members).filter(move |member| member.end == cause)
        };
        // A test that was turned away has shown too little to be recognised, and may only have moved.
        let unknown =
            HashSet::<&str>::from_iter(ended_by(EndCause::TurnedAway).map(|it| last_part(&it.name)));
        let mut times_gone = HashMap::<&str, usize>::new();
        for member in ended_by(EndCause::Gone).filter(|member| !unknown.contains(last_part(&member.name))) {
            *times_gone.entry(&member.name).or_default() += 1;
        }
        let gone = times_gone.into_iter().filter(|(_, times)| is_sound && *times == judged.len());
        let gone = BTreeSet::from_iter(gone.map(|(name, _)| name.to_owned()));
        changes.removed.extend(gone.iter().cloned());
        settled.extend(gone);

        let written =
            HashSet::<String>::from_iter(changes.stored.iter().map(|files| files.summary.name().to_owned()));
        changes.removed.retain(|name| !written.contains(name));
        let loses_its_files = |name: &&String| written.contains(*name) || changes.removed.contains(name);
        let displaced =
            self.suite.cases.keys().filter(|name| !self.suite.is_whole && !settled.contains(*name));
        changes
            .stored
            .extend(displaced.filter(loses_its_files).filter_map(|name| set_aside(&self.suite.cases[name])));
        changes.stored = in_safe_order(std::mem::take(&mut changes.stored));

        let whole = judged[0].cases.whole;
        let not_run = NotRun::of(whole, self.suite);
        let may_exist = |name: &&String| {
            whole.told.outcomes.contains_key(*name)
                || !self.selection.is_all()
                || not_run.cause_of_absence(name, whole) != EndCause::Gone
        };
        let kept = self.suite.without_calls.iter().filter(|name| may_exist(name) && !written.contains(*name));
        let is_silent = |name: &String| {
            let is_stored = self.suite.cases.contains_key(name) && !changes.removed.contains(name);
            !is_shared(name)
                && !is_stored
                && judged.iter().all(|run| !run.cases.whole.parts.contains_key(name))
        };
        let passed = whole.told.outcomes.iter().filter(|(_, outcome)| **outcome == Outcome::Passed);
        let silent = passed.map(|(name, _)| name).chain(&whole.told.outgrown).filter(|name| is_silent(name));
        let without_calls = BTreeSet::from_iter(kept.chain(silent).map(|name| whole.scrubber.scrub(name)));
        if changes.fit > 0 && without_calls != self.suite.without_calls {
            changes.without_calls = Some(without_calls);
        }
    }
}

impl Judged<'_> {
    /// Whether a check found the run as a whole to be wrong, as opposed to cut short or failed in one test.
    fn objects(&self) -> bool {
        let whole = self.cases.whole;
        let is_explained = matches!(whole.ending, Ending::TimedOut(_) | Ending::Interrupted)
            || whole.told.outcomes.values().any(|outcome| matches!(outcome, Outcome::Failed(_)))
            || (!self.cases.is_unnamed
                && whole.cases().any(|(.., run)| run.ledger.provider_errors().next().is_some()));
        self.total.findings.iter().filter(|finding| finding.is_serious()).any(|finding| match finding.check {
            Check::BreakerOpen | Check::UnfinishedCase => false,
            Check::CommandFailed => !is_explained,
            _ => true,
        })
    }
}

/// When the case that began last sent its first request.
fn last_start(whole: &Run) -> Option<u64> {
    whole.cases().filter_map(|(.., run)| Some(run.ledger.records.first()?.sequence)).max()
}

fn has_ended_well(member: &Member<'_>, made: &Run, whole: &Run, last_start: Option<u64>) -> bool {
    let ledger = &made.ledger;
    !made.was_refused()
        && match member.end {
            EndCause::Finished => !whole.parts.is_empty() || whole.completed(),
            EndCause::FinishedInPart | EndCause::LeftOut => true,
            // No plugin says, so it must have had all its answers before another case began, and no fewer than before.
            EndCause::CommandStopped => {
                let recorded =
                    member.own.as_ref().map_or(0, |own| own.recording.ledger().model_requests().count());
                ledger.model_requests().filter(|record| !record.retry).count() >= recorded
                    && ledger.records.last().is_some_and(|last| Some(last.sequence) < last_start)
                    && ledger.model_requests().all(|record| ledger.is_answered(record))
                    && ledger
                        .model_requests()
                        .last()
                        .is_none_or(|last| last.reply.tool_calls().next().is_none())
            }
            _ => false,
        }
}

/// Whether a case was paid for, and asks what its stored self cannot answer.
fn adds_replies(member: &Member<'_>, made: &Run, whole: &Run) -> bool {
    let openings =
        |ledger: &Ledger| HashSet::<_>::from_iter(ledger.openings().map(|record| record.request.digest()));
    let has_changed = |own: &Arc<StoredCase>| {
        whole.replayed.is_some() || openings(own.recording.ledger()) != openings(&made.ledger)
    };
    made.source == Source::Live && member.own.as_ref().is_none_or(has_changed)
}

/// The same files under a name of their own, where a test that did not run may still find them by its requests.
fn set_aside(case: &StoredCase) -> Option<CaseFiles> {
    let name = format!("{}{}", case.name(), case.mark_of_a_spare()?);
    let mut summary = case.summary.clone();
    summary.case = Some(name);
    Some(CaseFiles {
        summary,
        text: case.text()?.to_owned(),
        is_paid: false,
        has_gaps: false,
        former: Some(case.name().to_owned()),
    })
}

/// Puts a case that moves before the one that takes its old name.
fn in_safe_order(files: Vec<CaseFiles>) -> Vec<CaseFiles> {
    let moved =
        files.iter().filter_map(|files| files.former.clone().filter(|former| former != files.summary.name()));
    let moved = HashSet::<String>::from_iter(moved);
    let (waiting, free): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|files| moved.contains(files.summary.name()));
    let mut waiting =
        BTreeMap::from_iter(waiting.into_iter().map(|files| (files.summary.name().to_owned(), files)));
    let mut ordered = Vec::new();
    for first in free {
        let mut next = Some(first);
        while let Some(files) = next {
            next = files.former.as_ref().and_then(|former| waiting.remove(former));
            ordered.push(files);
        }
    }
    // Cases that have swapped names have no such order.
    ordered.extend(waiting.into_values());
    ordered
}
