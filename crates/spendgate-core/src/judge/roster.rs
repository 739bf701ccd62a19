//! What it means that cases have come, gone, been renamed or not ended.

use std::collections::HashSet;

use super::Judge;
use super::end::EndCause;
use super::members::{Cases, Member};
use crate::budget::{Check, Finding, Mode, Remedy, Severity, fits_case};
use crate::cost::Metrics;
use crate::ledger::{BlockKind, Ledger};
use crate::report::CaseStatus;
use crate::util::text;

/// How many names a message lists.
const MAX_NAMES: usize = 5;
/// How many times dearer than a case that went a new one may be, before it is doubted that it is another test.
const MAX_REPLACEMENT: f64 = 2.0;

pub(super) fn listed(names: &[&str]) -> String {
    text::listed(names, MAX_NAMES)
}

impl Member<'_> {
    /// Why a case that has a baseline was not measured.
    pub(super) fn unfinished(&self) -> Option<Finding> {
        let (check, message, fix) = match self.end {
            EndCause::Blocked => (
                Check::StaleRecording,
                "it now needs a model call that has no recording",
                "If the change is intended, record it.",
            ),
            EndCause::Unfinished => (
                Check::UnfinishedCase,
                "it did not run to its end",
                "Find why the command stopped. A case that did not end is neither judged nor removed.",
            ),
            _ => return None,
        };
        Some(Finding::new(check, Severity::Inconclusive, message, fix))
    }
}

impl Cases<'_> {
    fn with(&self, status: CaseStatus) -> impl Iterator<Item = &Member<'_>> + Clone {
        self.members.iter().filter(move |member| member.status == status)
    }

    pub(super) fn notes(&self) -> Vec<String> {
        fn names<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> Vec<&'a str> {
            members.map(|member| member.name.as_str()).collect()
        }
        let is_compared = self.with(CaseStatus::Compared).next().is_some();
        let new = self.with(CaseStatus::New).filter(|member| is_compared && member.run.is_some());
        let renamed = self.members.iter().filter(|member| member.former_name().is_some());
        let notes = [
            (names(self.with(CaseStatus::Removed)), "No longer run, and left out of both totals"),
            (names(new), "New, so counted in the total and not in its growth"),
            (names(renamed), "Recognised under a new name"),
        ];
        let notes = notes.iter().filter(|(names, _)| !names.is_empty());
        notes.map(|(names, what)| format!("{what}: {}.", listed(names))).collect()
    }
}

impl Member<'_> {
    /// Its name in the baseline, where that is another.
    pub(super) fn former_name(&self) -> Option<&str> {
        self.held_to.as_ref().map(|stored| stored.name()).filter(|former| *former != self.name)
    }
}

/// Warns of requests that no case is held to. If that is all of them, the run has no cases.
pub(super) fn unplaced_requests(cases: &Cases<'_>) -> Option<Finding> {
    let unplaced = Some(cases.whole.told.unplaced).filter(|unplaced| *unplaced > 0)?;
    let message =
        format!("{} came while several cases ran, and named none", text::count(unplaced, "request"));
    let fix = "They count as outside any test. Send the header x-spendgate-case, or run one case at a time.";
    Some(Finding::new(Check::UnknownFigure, Severity::Warn, message, fix))
}

impl Judge<'_> {
    pub(super) fn findings_on_cases(&self, cases: &Cases<'_>, mode: Mode) -> Vec<Finding> {
        let mut findings = Vec::new();
        let is_unrecorded =
            |member: &&Member<'_>| member.own.is_none() && (member.run.is_none() || mode.is_gate());
        let new =
            Vec::from_iter(cases.with(CaseStatus::New).filter(is_unrecorded).map(|member| &*member.name));
        let is_being_recorded = mode.is_refresh() && mode.is_live();
        if !new.is_empty() && !is_being_recorded {
            let message =
                format!("no baseline holds {}: {}", text::count(new.len(), "new case"), listed(&new));
            findings.push(Finding::new(
                Check::NewCase,
                Severity::Warn,
                message,
                "Record what is new with a key, and commit budgets/.",
            ));
        }
        if mode.is_gate() {
            findings.extend(self.unknown_sites(cases, mode));
            let size = self.measure_of_size(cases);
            findings.extend(self.too_little_is_left(cases, &size));
            findings.extend(self.dearer_replacements(cases, &size));
            let is_unused =
                |pattern: &&String| !cases.members.iter().any(|member| fits_case(pattern, &member.name));
            for pattern in self.scenario.cases.keys().filter(is_unused) {
                let message = format!("no case fits the pattern `{pattern}`, so its limits hold nothing");
                findings.push(Finding::new(
                    Check::UnknownFigure,
                    Severity::Warn,
                    message,
                    "Correct it under [cases] in the scenario.",
                ));
            }
        }
        findings.extend(unplaced_requests(cases));
        findings
    }

    /// A test with no recording is only another use of a prompt that the baseline has priced if it begins at one of
    /// that baseline's call sites. Otherwise it tells a model something new.
    fn unknown_sites(&self, cases: &Cases<'_>, mode: Mode) -> Option<Finding> {
        let mut turned_away =
            cases.members.iter().filter(|member| member.end == EndCause::TurnedAway).peekable();
        if turned_away.peek().is_none() || mode.is_under_chaos() {
            return None;
        }
        let stored = self.suite.cases.values().flat_map(|case| case.known_requests().model_requests());
        let mut seen = HashSet::new();
        let stored = Vec::from_iter(stored.map(|record| &record.request).filter(|request| {
            seen.insert((request.equipment(), request.stream, request.digest_of(BlockKind::is_setup)))
        }));
        let is_unknown = |member: &&Member<'_>| {
            let Some(ledger) = member.made.map(|run| &run.ledger) else { return false };
            match ledger.model_requests().next() {
                Some(first) => !stored.iter().any(|request| request.has_site_of(&first.request)),
                // It got no further than another host, so that endpoint is all that shows which code it runs.
                None => ledger.unrecorded_host_call().is_some_and(|call| {
                    let mut known = self.suite.cases.values().flat_map(|case| case.recording.exchanges());
                    known.all(|exchange| exchange.request.target() != call.request.target())
                }),
            }
        };
        let names = Vec::from_iter(turned_away.filter(is_unknown).map(|member| &*member.name));
        (!names.is_empty()).then(|| {
            let message = format!(
                "no recording has the call site at which {} would begin: {}",
                text::count(names.len(), "new case"),
                listed(&names)
            );
            Finding::new(
                Check::ChangedPrompt,
                Severity::Inconclusive,
                message,
                "Nothing says what that prompt costs, so record it.",
            )
        })
    }

    /// Weighs a case by its cost or, if any case has none, by its tokens. It counts all input as uncached, or the case
    /// that happened to come first would carry what it wrote for all.
    fn measure_of_size(&self, cases: &Cases<'_>) -> impl Fn(&Ledger) -> f64 {
        let has_changed = cases.with(CaseStatus::Removed).next().is_some();
        let stored = cases.members.iter().filter_map(|member| Some(member.held_to.as_ref()?.ledger()));
        let mut ledgers =
            stored.chain(cases.with(CaseStatus::New).filter_map(|member| Some(&member.made?.ledger)));
        let is_priced = has_changed
            && ledgers.all(|ledger| ledger.records.iter().all(|record| self.pricing.cost(record).is_some()));
        move |ledger| {
            let mut records = ledger.records.clone();
            records
                .iter_mut()
                .flat_map(|record| &mut record.bill.charges)
                .for_each(|charge| charge.usage = charge.usage.with_cache(0, 0, 0));
            let metrics = Metrics::of(records.iter(), self.pricing);
            if is_priced {
                metrics.known_cost().unwrap_or_default().dollars()
            } else {
                metrics.total_tokens.unwrap_or_default() as f64
            }
        }
    }

    fn too_little_is_left(&self, cases: &Cases<'_>, size: &impl Fn(&Ledger) -> f64) -> Option<Finding> {
        let stored = |status| {
            let stored = cases.with(status).filter_map(|member| member.held_to.as_ref());
            let counted = stored.filter(|case| status == CaseStatus::Compared || !case.is_a_spare());
            counted.map(|case| size(case.ledger())).sum::<f64>()
        };
        let gone = stored(CaseStatus::Removed);
        if gone > 0.0
            && let left = stored(CaseStatus::Compared)
            && gone > left
        {
            let message = format!(
                "the cases that are gone had {:.0}% of the baseline's cost",
                100.0 * gone / (gone + left)
            );
            let fix = "Check that the whole suite runs. To run a part of it, use --case.";
            // A refresh keeps the tests that were skipped, so it would not settle that.
            let are_all_gone = cases.with(CaseStatus::Removed).all(|member| member.end == EndCause::Gone);
            let remedy = if are_all_gone { Remedy::Accept } else { Remedy::None };
            return Some(
                Finding::new(Check::Collapsed, Severity::Inconclusive, message, fix).settled_by(remedy),
            );
        }
        let has_baseline =
            |member: &Member<'_>| member.status < CaseStatus::Removed && member.baseline().is_some();
        (cases.whole_baseline.is_none() && !cases.members.iter().any(has_baseline)).then(|| {
            let message = "none of the cases that ran has a baseline";
            Finding::new(
                Check::NoBaseline,
                Severity::Inconclusive,
                message,
                "Record them, or run others too.",
            )
        })
    }

    /// A test that was renamed and changed past recognition looks like one that went and one that came. The dearest
    /// of each kind are set side by side, then the second dearest, and so on.
    fn dearer_replacements(&self, cases: &Cases<'_>, size: &impl Fn(&Ledger) -> f64) -> Vec<Finding> {
        fn dearest_first<'a>(
            sized: impl Iterator<Item = (f64, &'a Member<'a>)>,
        ) -> Vec<(f64, &'a Member<'a>)> {
            let mut sized = Vec::from_iter(sized);
            sized.sort_by(|a, b| b.0.total_cmp(&a.0));
            sized
        }
        let gone =
            cases.members.iter().filter(|member| matches!(member.end, EndCause::Gone | EndCause::MaybeGone));
        let gone =
            dearest_first(gone.filter_map(|member| Some((size(member.held_to.as_ref()?.ledger()), member))));
        if gone.is_empty() {
            return Vec::new();
        }
        let new = dearest_first(cases.with(CaseStatus::New).filter_map(|member| match &member.run {
            Some(run) => Some((size(&run.ledger), member)),
            None => Some((size(&member.least_spend()?), member)),
        }));
        let dearer = gone.into_iter().zip(new).filter(|((then, _), (now, _))| *now > MAX_REPLACEMENT * then);
        let finding = |((_, gone), (_, new)): ((f64, &Member<'_>), (f64, &Member<'_>))| {
            let what = if new.run.is_some() { "it" } else { "its first prompt alone" };
            let message = format!(
                "the new case {} may be the removed {} under another name, and {what} costs over twice as much",
                new.name, gone.name
            );
            match (&new.own, self.earlier) {
                (Some(_), Some(_)) => {
                    let fix = "Bring it down, or have it accepted if the increase is intended.";
                    Finding::new(Check::StaleRecording, Severity::Inconclusive, message, fix)
                        .settled_by(Remedy::None)
                }
                _ => Finding::new(
                    Check::StaleRecording,
                    Severity::Inconclusive,
                    message,
                    "If it is intended, record it.",
                ),
            }
        };
        dearer.map(finding).collect()
    }
}
