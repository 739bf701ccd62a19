//! Counts runs by how they came out. Under faults, it is not enough to say that a run passed.

use std::collections::BTreeMap;

use super::RunReport;
use crate::budget::Verdict;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Failed,
    Error,
    Inconclusive,
    Passed,
    Completed,
    GaveUp,
    NotJudged,
    DidNotApply,
    NotFinished,
    NotTried,
    Skipped,
}

impl Ending {
    /// `None` for a report that only lists the runs which were not made.
    fn of(run: &RunReport) -> Option<Self> {
        Some(match (run.verdict, &run.chaos) {
            (_, Some(chaos)) if chaos.unfinished => Self::NotFinished,
            (_, Some(chaos)) if chaos.faults.is_empty() => return None,
            _ if run.is_unjudged() => Self::NotJudged,
            (Verdict::Fail, _) => Self::Failed,
            (Verdict::Error, _) => Self::Error,
            (Verdict::Inconclusive, _) => Self::Inconclusive,
            (Verdict::Pass, None) => Self::Passed,
            (Verdict::Pass, Some(chaos)) if !chaos.fired() => Self::DidNotApply,
            (Verdict::Pass, Some(_)) if run.completed == Some(true) => Self::Completed,
            (Verdict::Pass, Some(_)) => Self::GaveUp,
        })
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Error => "ended in an error",
            Self::Inconclusive => "inconclusive",
            Self::Passed => "passed",
            Self::Completed => "completed",
            Self::GaveUp => "gave up",
            Self::NotJudged => "not judged",
            Self::DidNotApply => "did not apply",
            Self::NotFinished => "not finished",
            Self::NotTried => "not tried",
            Self::Skipped => "skipped",
        }
    }
}

/// Such as `1 failed, 20 completed, 4 gave up`. `None` if there is nothing to count.
pub(super) fn tally<'a>(runs: impl Iterator<Item = &'a RunReport>, skipped: usize) -> Option<String> {
    let mut counts = BTreeMap::from([(Ending::Skipped, skipped)]);
    for run in runs {
        Ending::of(run).into_iter().for_each(|ending| *counts.entry(ending).or_default() += 1);
        *counts.entry(Ending::NotTried).or_default() +=
            run.chaos.as_ref().map_or(0, |chaos| chaos.left.len());
    }
    let counted = counts.iter().filter(|(_, count)| **count > 0);
    let parts = Vec::from_iter(counted.map(|(ending, count)| format!("{count} {}", ending.in_words())));
    (!parts.is_empty()).then(|| parts.join(", "))
}
