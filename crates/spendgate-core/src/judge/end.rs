//! Why each case, and the command as a whole, ended as it did. This is worked out once, before anything is checked.

use std::collections::HashSet;

use crate::budget::{Ending, Outcome, Run, Told, is_shared};
use crate::ledger::Ledger;
use crate::replay::{Recording, family, is_a_row, last_part};
use crate::stored::Suite;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndCause {
    /// It ran to its end.
    Finished,
    /// It is work that tests share, and some of it may have gone with tests that did not run.
    FinishedInPart,
    /// It ended badly, and answers for that itself.
    Failed,
    /// It failed after spendgate had refused another case's request, which may be why.
    FailedAfterRefusal,
    /// The command ended badly, and nothing says whether this case had ended by then.
    CommandStopped,
    /// It never ended, or the command stopped before it.
    Unfinished,
    /// It needs a fixture or a row that was turned away, or it was refused and may be held to another test's baseline.
    Blocked,
    /// It has no recording, so its first model call was refused.
    TurnedAway,
    /// `--case` left it out.
    LeftOut,
    /// It exists, and was not run or skipped itself halfway.
    Skipped,
    /// Nothing was heard of it, but it may lie within a test that was not run.
    MaybeGone,
    Gone,
}

impl EndCause {
    /// Whether the case has figures that can be judged.
    pub(super) fn is_measured(self) -> bool {
        matches!(
            self,
            Self::Finished
                | Self::FinishedInPart
                | Self::Failed
                | Self::FailedAfterRefusal
                | Self::CommandStopped
        )
    }

    /// Whether the case, or the command that it may have ended, came to a bad end by itself.
    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::CommandStopped)
    }

    /// The same, unless spendgate ended the command while this case was running.
    pub(super) fn is_own_failure(self, name: &str, whole: &Run) -> bool {
        let was_ended = matches!(whole.ending, Ending::TimedOut(_) | Ending::Interrupted | Ending::Stopped);
        self.is_failure() && (!was_ended || whole.told.outcomes.contains_key(name))
    }

    /// The cause for a case that made a request or that a plugin ran. `got_its_replies` says that it used all of a
    /// recording, so that no refusal elsewhere can have kept it from its work.
    pub(super) fn of_case(name: &str, whole: &Run, own: Option<&Run>, got_its_replies: bool) -> Self {
        let follows_a_refusal = whole.told.failed_after_a_refusal.contains(name)
            && !got_its_replies
            && !own.is_some_and(Run::was_refused);
        match whole.told.outcomes.get(name) {
            Some(Outcome::Unfinished) => Self::Unfinished,
            Some(Outcome::Blocked) => Self::Blocked,
            Some(Outcome::Failed(_)) if follows_a_refusal && !whole.had_fault() => Self::FailedAfterRefusal,
            Some(Outcome::Failed(_)) => Self::Failed,
            Some(Outcome::Passed | Outcome::Skipped) => Self::Finished,
            None if is_cut_short(whole) => Self::CommandStopped,
            None => Self::Finished,
        }
    }

    /// The ending that the checks see for a measured case.
    pub(super) fn ending(self, name: &str, own: &Run, whole: &Run) -> Ending {
        match (self, whole.told.outcomes.get(name)) {
            (_, Some(Outcome::Failed(why))) if why.is_empty() => Ending::Failed("it failed".into()),
            (_, Some(Outcome::Failed(why))) => Ending::Failed(format!("it failed with {why}")),
            (Self::CommandStopped, _) if own.had_fault() => whole.ending.clone(),
            (Self::CommandStopped, _) => Ending::Unknown,
            _ => Ending::Completed,
        }
    }
}

/// Whether a test skipped itself before it had asked all that its recording answers. It counts as not run, so that it
/// keeps the other replies.
pub(super) fn is_skipped_halfway(name: &str, whole: &Run, recording: &Recording) -> bool {
    let calls = |ledger: &Ledger| ledger.model_requests().filter(|record| !record.retry).count();
    let is_short = |run: &Run| !run.was_refused() && calls(&run.ledger) < calls(recording.ledger());
    whole.told.outcomes.get(name) == Some(&Outcome::Skipped)
        && whole.parts.get(name).is_some_and(|case| is_short(&case.run))
}

/// Whether the command may not have got to all of its cases.
pub(super) fn is_cut_short(whole: &Run) -> bool {
    !whole.claims_success()
}

/// Whether the command was cut short, and no plugin says which cases it has.
pub(super) fn may_have_unseen_cases(whole: &Run) -> bool {
    is_cut_short(whole) && whole.told.outcomes.is_empty()
}

/// The tests, modules and folders that exist and were not run.
pub(super) struct NotRun<'a> {
    names: HashSet<&'a str>,
    /// The families and the last parts of those names.
    resemblances: HashSet<String>,
    /// The files of those that are not stored under their names, and so may have been renamed or moved.
    files: HashSet<&'a str>,
}

/// The name of the file that a test lies in, without its folder.
fn file_of(name: &str) -> &str {
    let path = name.split("::").flat_map(|part| part.split(" > ")).next().unwrap_or(name);
    path.rsplit('/').next().unwrap_or(path)
}

/// A name, and those of the tests, modules and folders that it lies in.
fn with_outer_names(name: &str) -> impl Iterator<Item = &str> {
    let ends = ["::", "/", " > "].into_iter().flat_map(|separator| name.match_indices(separator));
    ends.map(|(end, _)| &name[..end]).chain([name])
}

impl<'a> NotRun<'a> {
    pub(super) fn of(whole: &'a Run, stored: &Suite) -> Self {
        let Told { outcomes, .. } = &whole.told;
        let not_run = outcomes
            .iter()
            .filter(|(name, outcome)| **outcome != Outcome::Passed && !whole.parts.contains_key(*name));
        let names = HashSet::from_iter(not_run.map(|(name, _)| name.as_str()));
        let resemblances = names.iter().flat_map(|name| [family(name), last_part(name).to_owned()]).collect();
        let is_unknown =
            |name: &&&str| !stored.cases.contains_key(**name) && !stored.without_calls.contains(**name);
        let files = names.iter().filter(is_unknown).map(|name| file_of(name)).collect();
        Self { names, resemblances, files }
    }

    pub(super) fn has_any(&self) -> bool {
        !self.names.is_empty()
    }

    /// Whether a name is one of them, or lies in one.
    pub(super) fn covers(&self, name: &str) -> bool {
        with_outer_names(name).any(|outer| self.names.contains(outer))
    }

    /// Whether one of them may be, or hold, the case that is stored under this name.
    fn may_hold(&self, name: &str) -> bool {
        let is_a_test = last_part(name) != name && !is_shared(name);
        self.has_any()
            && (!is_a_test
                || self.files.contains(file_of(name))
                || self.resemblances.contains(&family(name))
                || self.resemblances.contains(last_part(name)))
    }

    /// Whether a test that has made no request in this run may need the recording of this name.
    pub(super) fn may_need(&self, name: &str, whole: &Run) -> bool {
        may_have_unseen_cases(whole) || self.covers(name) || self.may_hold(name)
    }

    /// Whether a case that did not end may still be a test, or lie in one that failed.
    pub(super) fn may_exist(&self, name: &str, whole: &Run) -> bool {
        let has_not_passed =
            |outer: &str| whole.told.outcomes.get(outer).is_some_and(|outcome| *outcome != Outcome::Passed);
        is_shared(name) || self.may_need(name, whole) || with_outer_names(name).any(has_not_passed)
    }

    /// Whether the stored case that `name` is paired with may be that of such a test. Only a row's name says little.
    pub(super) fn may_own(&self, stored: &str, name: &str, whole: &Run) -> bool {
        (stored != name || is_a_row(name)) && self.may_need(stored, whole)
    }

    /// The cause for a stored case of which the run has no sign.
    pub(super) fn cause_of_absence(&self, name: &str, whole: &Run) -> EndCause {
        match whole.told.outcomes.get(name) {
            Some(Outcome::Skipped) if !whole.parts.contains_key(name) => EndCause::Skipped,
            _ if is_cut_short(whole) => EndCause::Unfinished,
            _ if self.covers(name) => EndCause::Skipped,
            _ if self.may_hold(name) => EndCause::MaybeGone,
            _ => EndCause::Gone,
        }
    }
}

/// The tables with a row that did not get to show all of its questions in any run. Since names shift when a row is
/// inserted, any recording of such a table may be that row's.
pub(super) struct OpenTables {
    families: HashSet<String>,
    are_all_open: bool,
}

impl OpenTables {
    pub(super) fn of(runs: &[&Run]) -> Self {
        let has_shown_all = |name: &String, whole: &Run| {
            let (outcome, part) = (whole.told.outcomes.get(name), whole.parts.get(name));
            outcome.map_or(part.is_some(), |outcome| *outcome == Outcome::Passed)
                && part.is_none_or(|case| !case.run.was_refused())
        };
        let names = runs.iter().flat_map(|whole| whole.told.outcomes.keys().chain(whole.parts.keys()));
        let open = names.filter(|name| !runs.iter().any(|whole| has_shown_all(name, whole)));
        Self {
            families: open.map(|name| family(name)).collect(),
            are_all_open: runs.iter().all(|whole| may_have_unseen_cases(whole)),
        }
    }

    pub(super) fn has_row(&self, name: &str) -> bool {
        is_a_row(name) && (self.are_all_open || self.families.contains(&family(name)))
    }
}

/// A case as the command's ending sees it.
pub(super) struct Ended<'a> {
    pub(super) name: &'a str,
    pub(super) cause: EndCause,
    pub(super) was_refused: bool,
}

/// The ending that the command answers for, which leaves out the failures that its cases answer for.
pub(super) fn of_total(whole: &Run, cases: &[Ended<'_>], has_verify: bool) -> (Ending, EndCause) {
    let Told { outcomes, failed_after_a_refusal, .. } = &whole.told;
    let turned_away =
        Vec::from_iter(cases.iter().filter(|case| case.cause == EndCause::TurnedAway && case.was_refused));
    let has_case = |cause| cases.iter().any(|case| case.cause == cause && outcomes.contains_key(case.name));
    let names = HashSet::<&str>::from_iter(cases.iter().map(|case| case.name));
    let mut failed_without_calls = outcomes.iter().filter_map(|(name, outcome)| match outcome {
        Outcome::Failed(why) if !names.contains(name.as_str()) => Some((name, why)),
        _ => None,
    });
    let answered_by_cases = (Ending::Completed, EndCause::Finished);
    let after_refusal = if whole.had_fault() {
        answered_by_cases.clone()
    } else {
        (whole.ending.clone(), EndCause::FailedAfterRefusal)
    };

    match &whole.ending {
        Ending::Completed | Ending::Unknown => (whole.ending.clone(), EndCause::Finished),
        Ending::Failed(how) => {
            let own = failed_without_calls.clone().find(|(name, _)| !failed_after_a_refusal.contains(*name));
            if let Some((name, why)) = own.or_else(|| failed_without_calls.next()) {
                let cause = if own.is_some() { EndCause::Failed } else { EndCause::FailedAfterRefusal };
                return (Ending::Failed(format!("{name} failed ({why}), and {how}")), cause);
            }
            let has_died = whole.parts.keys().any(|name| outcomes.get(name) == Some(&Outcome::Unfinished));
            let is_told = !has_verify && turned_away.iter().all(|case| outcomes.contains_key(case.name));
            if has_case(EndCause::Failed)
                || has_case(EndCause::FailedAfterRefusal)
                || (has_died && has_case(EndCause::Unfinished))
            {
                answered_by_cases
            } else if outcomes.values().any(|outcome| *outcome == Outcome::Unfinished) {
                (whole.ending.clone(), EndCause::Unfinished)
            } else if turned_away.is_empty() {
                let has_failed_elsewhere =
                    outcomes.values().any(|outcome| matches!(outcome, Outcome::Failed(_)));
                if has_failed_elsewhere {
                    answered_by_cases
                } else {
                    (whole.ending.clone(), EndCause::Failed)
                }
            } else if is_told {
                answered_by_cases
            } else {
                after_refusal
            }
        }
        Ending::Contradicted(_) | Ending::TimedOut(_) | Ending::Stopped
            if !turned_away.is_empty() && !whole.had_fault() =>
        {
            after_refusal
        }
        ending => (ending.clone(), EndCause::Failed),
    }
}
