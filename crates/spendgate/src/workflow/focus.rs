//! Runs only the test that a fault strikes.

use std::collections::{BTreeMap, BTreeSet};

use spendgate_core::budget::Purpose;
use spendgate_core::report::RunReport;
use spendgate_core::{Run, Severity};

use super::Executor;
use super::plan::Planned;
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

/// The scenario as it is run for each case that is struck by itself.
pub(super) struct Focus<'a> {
    whole: &'a LoadedScenario,
    parts: BTreeMap<String, LoadedScenario>,
}

impl Focus<'_> {
    pub(super) fn on(&self, case: Option<&str>) -> &LoadedScenario {
        case.and_then(|case| self.parts.get(case)).unwrap_or(self.whole)
    }
}

pub(super) async fn undisturbed(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
) -> Result<(Run, RunReport), Error> {
    executor.announce(1);
    let run = executor.execute(loaded, options.clone()).await?;
    let report = loaded.judge(Purpose::Gate, options.live).judge_one(&run);
    Ok((run, report))
}

/// Narrows the suite to each case that is to be struck, if that case does as well by itself as with the others.
pub(super) async fn focus<'a>(
    executor: &impl Executor,
    loaded: &'a LoadedScenario,
    options: &RunOptions,
    clean: Option<&(Run, RunReport)>,
    planned: &[Planned],
) -> Result<Focus<'a>, Error> {
    let mut focus = Focus { whole: loaded, parts: BTreeMap::new() };
    let Some((Run { told, .. }, clean)) = clean.filter(|(run, _)| !run.parts.is_empty()) else {
        return Ok(focus);
    };
    for case in BTreeSet::from_iter(planned.iter().filter_map(Planned::case)) {
        let mut part = loaded.clone();
        part.selection = told.focus_on([case]);
        let (run, alone) = undisturbed(executor, &part, options).await?;
        let was_there = |check| clean.findings.iter().any(|finding| finding.check == check);
        if run.completed()
            && alone
                .findings
                .iter()
                .all(|finding| finding.severity == Severity::Warn || was_there(finding.check))
        {
            focus.parts.insert(case.to_owned(), part);
        }
    }
    Ok(focus)
}
