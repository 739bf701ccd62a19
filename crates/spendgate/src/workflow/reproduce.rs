//! Gives each cause of failure a profile that brings it back.

use std::collections::{BTreeMap, BTreeSet};

use spendgate_core::chaos::Schedule;
use spendgate_core::report::{Next, RunReport};
use spendgate_core::util::text;
use spendgate_core::{Check, Severity};

use super::Executor;
use super::shrink::{Shrinker, is_single_fault};
use crate::Error;

/// How many runs with one cause are tried for a reproducer.
const MAX_TRIES: usize = 3;

/// `suspects` has, for each report of a failed run, the schedules that may bring it back.
pub(super) async fn reproduce<E: Executor>(
    shrinker: &Shrinker<'_, E>,
    reports: &mut [RunReport],
    suspects: Vec<Option<Vec<Schedule>>>,
) -> Result<(), Error> {
    let mut causes: BTreeMap<(Check, Option<String>, String), Vec<_>> = BTreeMap::new();
    for (index, (report, suspects)) in reports.iter().zip(&suspects).enumerate() {
        let Some(suspects) = suspects else { continue };
        // Fewer faults may bring back only the run's main finding.
        let most = if is_single_fault(&suspects[0]) { usize::MAX } else { 1 };
        for finding in report.findings.iter().take(most).filter(|finding| finding.severity == Severity::Fail)
        {
            let cause = causes.entry((finding.check, finding.tool.clone(), finding.fix.clone())).or_default();
            cause.push((report.badness(finding), index, suspects));
        }
    }
    let mut handed_back = BTreeSet::new();
    for ((check, ..), mut failures) in causes {
        failures.sort_by(|a, b| a.0.cmp(&b.0));
        let others = failures.len() - 1;
        for (_, index, suspects) in failures.into_iter().take(MAX_TRIES) {
            let report = &mut reports[index];
            let case = report.chaos.as_ref().and_then(|chaos| chaos.case.clone());
            let smallest = shrinker.smallest(suspects, (check, case.as_deref())).await?;
            let Some(schedule) = smallest else {
                if !shrinker.must_stop() {
                    report.chaos.iter_mut().for_each(|chaos| chaos.flaky = true);
                    report.notes.push(
                        "This failure is flaky: it did not come back when its faults were replayed.".into(),
                    );
                }
                continue;
            };
            if report.main_finding().is_some_and(|main| main.check == check) && others > 0 {
                report
                    .notes
                    .push(format!("{} failed with the same finding.", text::count(others, "other run")));
            }
            if handed_back.insert(index) {
                // It is named for the run's worst finding, beside which the summary shows it.
                let main = report.main_finding().map_or(check, |main| main.check);
                hand_back(shrinker, report, &schedule, main)?;
            }
            break;
        }
    }
    Ok(())
}

fn hand_back<E>(
    shrinker: &Shrinker<'_, E>,
    report: &mut RunReport,
    Schedule { profile, seed }: &Schedule,
    check: Check,
) -> Result<(), Error> {
    let loaded = shrinker.focus.on(None);
    if !shrinker.job.stores_reproducers {
        report.notes.push("The smallest profile that brings it back:".into());
        report.notes.extend(
            profile.to_text().lines().filter(|line| !line.is_empty()).map(|line| format!("    {line}")),
        );
        return Ok(());
    }
    let heading = format!("The fewest faults under which {} fails `{check}`.", loaded.name);
    let file = loaded.project.store_reproducer(&format!("{}-{check}", loaded.name), &heading, profile)?;
    let needs_seed = profile.faults.iter().any(|rule| rule.probability.is_some());
    let seed = if needs_seed { format!(" --seed {seed}") } else { String::new() };
    let command = format!("spendgate chaos {} --profile {file}{seed}", loaded.name);
    report.next = Some(Next::new("To bring it back, with no model", command));
    report.reproducer = Some(file);
    Ok(())
}
