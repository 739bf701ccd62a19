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

use spendgate_core::budget::Purpose;
use spendgate_core::judge::Judge;
use spendgate_core::report::RunReport;
use spendgate_core::{Ending, Run, Verdict};
pub use store::Storing;
use store::{NOT_FIT, rescue, store};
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

/// The same. To pay only for what is stale, a replay first shows what that is.
async fn make_runs(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<Run>, Error> {
    let mut options = options.clone();
    if options.only_stale && loaded.has_recording() {
        let free = RunOptions { live: false, records: false, breaker: None, ..options.clone() };
        let replay = repeat(executor, loaded, &free, 1).await?.remove(0);
        let judge = loaded.judge(Purpose::Gate, false);
        // It would fail again, after it had been paid for.
        if judge.judge(std::slice::from_ref(&replay)).iter().any(|report| report.verdict == Verdict::Error) {
            return Ok(vec![replay]);
        }
        options.payment = Some(Arc::new(judge.payment_after(&replay)));
    }
    repeat(executor, loaded, &options, runs).await
}

fn can_be_judged(loaded: &LoadedScenario, live: bool) -> bool {
    (loaded.baseline.is_some() || loaded.suite.is_some()) && (live || loaded.can_play_back())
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
    let mut reports = loaded.judge(Purpose::Gate, options.live).judge(&runs);
    // What has been accepted already needs no refresh.
    if let Some(own) =
        loaded.refreshed.as_ref().filter(|_| reports.iter().any(|report| report.next.is_some()))
    {
        let judge =
            own.judge(Purpose::Gate, options.live).with_cases(own.suite.as_deref(), &loaded.selection);
        reports.iter_mut().zip(judge.judge(&runs)).for_each(|(report, own)| report.next = own.next);
    }
    Ok(reports)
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
    let runs =
        make_runs(executor, loaded, &RunOptions { records: options.live, ..options.clone() }, runs).await?;
    let is_first = loaded.baseline.is_none() && loaded.suite.is_none();
    let judge = loaded.judge(Purpose::Refresh, options.live);
    let judge = judge.with_advice((loaded.advises || is_first).then(|| loaded.project.called_tools()));
    let mut reports = judge.judge(&runs);
    let is_fit = !executor.is_interrupted() && reports.iter().all(|report| report.verdict == Verdict::Pass);
    let notes = match is_fit {
        true => store(loaded, &judge, &runs, storing).map_err(|error| match options.live {
            true => rescue(loaded, &judge, (&runs, &reports), storing, &error),
            false => error,
        })?,
        false => vec![NOT_FIT.to_owned()],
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
