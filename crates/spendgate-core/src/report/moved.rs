//! Picks the cases that a summary shows.

use std::cmp::Reverse;

use super::{CaseReport, CaseStatus, RunReport};
use crate::util::text;

impl RunReport {
    /// Up to `most` of the cases that moved, worst first, and a sentence on all the others.
    #[doc(hidden)]
    pub fn moved_cases(&self, most: usize) -> (Vec<&CaseReport>, String) {
        let (mut moved, rest): (Vec<_>, Vec<_>) = self.cases.iter().partition(|case| case.has_moved());
        let cost = |case: &CaseReport| case.metrics.as_ref().and_then(|metrics| metrics.cost_usd);
        moved.sort_by_key(|case| {
            (Reverse(case.verdict), case.status, Reverse((case.change() * 1e3) as u64), Reverse(cost(case)))
        });
        let not_run = rest.iter().filter(|case| case.status == CaseStatus::NotRun).count();
        let is_all_new = moved.iter().all(|case| case.status == CaseStatus::New);
        let others = [
            (
                moved.len().saturating_sub(most),
                if is_all_new { "more that are new" } else { "more that moved" },
            ),
            (rest.len() - not_run, "within 2% of the baseline"),
            (not_run, "not run"),
        ];
        let others =
            Vec::from_iter(others.iter().filter(|it| it.0 > 0).map(|(count, how)| format!("{count} {how}")));
        let sentence = match &others[..] {
            [] => format!("{}.", text::count(self.cases.len(), "case")),
            _ => format!("{}: {}.", text::count(self.cases.len(), "case"), others.join(", ")),
        };
        moved.truncate(most);
        (moved, sentence)
    }
}
