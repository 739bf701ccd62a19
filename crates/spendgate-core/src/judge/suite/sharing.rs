//! A case by itself pays to write the cache, and never reads what it wrote. The other cases may.

use super::Judged;
use crate::budget::Check;
use crate::cost::{CACHE_WRITES, Metric};
use crate::judge::verdict;
use crate::report::{Comparison, RunReport, Standing};

fn is_of(row: &Comparison, metric: Metric) -> bool {
    row.metric == metric && row.agent.is_none()
}

/// Lets off each case that grew too much only by writing the cache, if the cases together now read more and cost less.
pub(super) fn excuse_cache_writes(cases: &mut [Judged<'_>], total: &mut RunReport) {
    let change = |metric| {
        let row = total.comparison.iter().find(|row| is_of(row, metric) && !row.at_least)?;
        Some(row.now? - row.baseline?)
    };
    let pays_off = change(Metric::CostUsd).is_some_and(|it| it < 0.0)
        && change(Metric::CacheReadTokens).is_some_and(|it| it > 0.0);
    let reports = cases.iter_mut().filter_map(|(_, report)| report.as_mut());
    if pays_off && reports.filter_map(excuse).count() > 0 {
        let note = "Some cases cost more by themselves, since they write the cache. They pass, because the others read it and the total falls.";
        total.notes.push(note.into());
    }
}

fn excuse(case: &mut RunReport) -> Option<()> {
    let writes: f64 = case.causes.iter().filter(|it| it.part == CACHE_WRITES).map(|it| it.dollars()).sum();
    let row = case.comparison.iter_mut().find(|row| is_of(row, Metric::CostUsd))?;
    let (now, is_growth) = (row.now?, row.limit.as_ref()?.starts_with('+'));
    let finding = case.findings.iter().position(|it| {
        it.check == Check::OverLimit && it.observed == Some(now) && Some(now - writes) <= it.allowed
    });
    let finding = finding.filter(|_| is_growth)?;
    row.standing = Standing::Within;
    verdict::revise(case, |findings| drop(findings.remove(finding)));
    Some(())
}
