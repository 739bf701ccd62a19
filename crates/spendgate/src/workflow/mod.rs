//! The three uses, over any way of running an agent: a process behind the proxy, or a closure in a test.

mod chaos;
mod explore;
mod focus;
mod plan;
mod priority;
mod reproduce;
mod shrink;
mod store;
mod stress;

use std::sync::Arc;

pub use chaos::chaos;
use futures_util::{StreamExt, TryStreamExt, stream};
pub use plan::ChaosJob;

use spendgate_core::budget::{Outcome, Purpose};
use spendgate_core::judge::Judge;
use spendgate_core::report::RunReport;
use spendgate_core::{Check, Ending, Finding, Run, Severity, Verdict};
pub use store::Storing;
use store::{rescue, store};
pub use stress::stress;

use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

pub trait Executor {
    fn execute(
        &self,
        loaded: &LoadedScenario,
        options: RunOptions,
    ) -> impl Future<Output = Result<Run, Error>>;

    /// How many of the scenario's runs may go at once.
    fn jobs(&self, _subject: &LoadedScenario) -> usize {
        1
    }

    /// Says that this many more runs are to come.
    fn announce(&self, _runs: usize) {}

    /// Hands over one of many runs as soon as it is judged.
    fn show_findings(&self, _run: &RunReport) {}

    fn is_interrupted(&self) -> bool {
        false
    }
}

/// Makes runs until they are done, or there is no point in another.
async fn repeat(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<Run>, Error> {
    executor.announce(runs);
    let goes_on = |index: &usize| *index == 0 || !executor.is_interrupted();
    let was_refused = std::cell::Cell::new(false);
    let runs = stream::iter((0..runs).take_while(|index| goes_on(index) && !was_refused.get()));
    let runs = runs.map(|_| executor.execute(loaded, options.clone())).buffered(executor.jobs(loaded));
    let stops = |run: &Run| run.ledger.breaker.is_some() || matches!(run.ending, Ending::NotStarted(_));
    runs.inspect_ok(|run| was_refused.set(was_refused.get() || stops(run))).try_collect().await
}

/// Makes runs in which each case gets its own replies. A case is recognised by its first request, so if the whole of
/// a replay shows that to have been a mistake, the replay is made again.
async fn repeat_paired(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<Run>, Error> {
    let made = repeat(executor, loaded, options, runs).await?;
    match made.first().and_then(|run| loaded.judge(Purpose::Gate, false).corrected_pairs(run)) {
        Some(pairs) if !executor.is_interrupted() => {
            repeat(executor, loaded, &RunOptions { pairs: Arc::new(pairs), ..options.clone() }, runs).await
        }
        _ => Ok(made),
    }
}

/// Makes the runs of a gate or a refresh. To pay only for what is stale, a replay first shows what that is.
async fn make_runs(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<Run>, Error> {
    if !(options.only_stale && loaded.has_recording()) {
        return repeat_paired(executor, loaded, options, runs).await;
    }
    let free = RunOptions { live: false, records: false, breaker: None, ..options.clone() };
    let replay = repeat_paired(executor, loaded, &free, 1).await?.remove(0);
    let judge = loaded.judge(Purpose::Gate, false).against(None).with_advice(None);
    // What went wrong with the run as a whole would go wrong again, after it had been paid for.
    let findings = judge.judge_one(&replay).findings;
    let would_be_wasted = |finding: &Finding| {
        finding.case.is_none()
            && (finding.severity == Severity::Error
                || (finding.check == Check::ToolFailed && finding.severity > Severity::Warn))
    };
    if findings.iter().any(would_be_wasted)
        && replay.told.outcomes.values().all(|outcome| !matches!(outcome, Outcome::Failed(_)))
    {
        return Ok(vec![replay]);
    }
    let plan = judge.rerecord_plan(&replay);
    let options =
        RunOptions { pairs: Arc::new(plan.pairs.clone()), rerecord: Some(Arc::new(plan)), ..options.clone() };
    repeat(executor, loaded, &options, runs).await
}

fn can_be_judged(loaded: &LoadedScenario, live: bool) -> bool {
    loaded.has_baseline() && (live || loaded.can_play_back())
}

pub async fn gate(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<RunReport>, Error> {
    if !can_be_judged(loaded, options.live) {
        return Ok(vec![Judge::without_baseline(&loaded.name, &loaded.scenario)]);
    }
    let runs = make_runs(executor, loaded, options, runs).await?;
    let judge = loaded.judge(Purpose::Gate, options.live);
    let reports = judge.judge(&runs);
    if loaded.earlier.is_none() || reports.iter().all(|report| report.next.is_none()) {
        return Ok(reports);
    }
    // A command changes only the project's own baselines, so it is advised only if those need it.
    let own = judge.against(None).with_advice(None).judge(&runs);
    Ok(reports.into_iter().zip(own).map(|(report, own)| report.with_next(own.next)).collect())
}

pub async fn refresh(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    (options, runs): (&RunOptions, usize),
    storing: &Storing,
) -> Result<Vec<RunReport>, Error> {
    if !options.live && !loaded.can_play_back() {
        return Ok(vec![Judge::without_baseline(&loaded.name, &loaded.scenario)]);
    }
    if options.live && !storing.dry_run {
        loaded.project.check_writable(&loaded.name)?;
    }
    let keeps_replies = loaded.has_recording() && (options.only_stale || !options.live);
    let options = RunOptions { records: options.live, starts_afresh: !keeps_replies, ..options.clone() };
    let runs = make_runs(executor, loaded, &options, runs).await?;
    let is_first = !loaded.has_baseline();
    let judge = loaded.judge(Purpose::Refresh, options.live);
    let judge = judge.with_advice((loaded.advises || is_first).then(|| loaded.project.called_tools()));
    let (mut reports, mut changes) = judge.refresh(&runs, storing.note.is_some());
    for files in changes.stored.iter_mut() {
        files.summary.note.clone_from(&storing.note);
    }
    let is_fit = reports.iter().all(|report| report.verdict == Verdict::Pass);
    let notes = match store(loaded, &changes, &runs, storing, is_fit) {
        Err(error) if options.live => return Err(rescue(loaded, &changes, &reports, &error)),
        notes => notes?,
    };
    for report in &mut reports {
        report.notes.extend(notes.clone());
        let largest =
            report.savings.iter().flatten().next().filter(|_| is_first && is_fit && !storing.dry_run);
        report.notes.extend(largest.map(|it| {
            format!("One change ({}) {}. To see it: spendgate advise {}", it.kind, it.amount(), loaded.name)
        }));
    }
    Ok(reports)
}
