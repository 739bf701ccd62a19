//! The three uses, over any way of running an agent: a process behind the proxy, or a closure in a test.

mod chaos;
mod compare;
mod explore;
mod faults;
mod focus;
mod forks;
mod gate;
mod guard;
mod import;
mod plan;
mod priority;
mod refresh;
mod reproduce;
mod shrink;
mod store;
mod stress;
mod targets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use chaos::chaos;
pub use compare::compare;
use futures_util::{StreamExt, TryStreamExt, stream};
pub use gate::gate;
pub use import::{ImportedSuite, import};
pub use plan::ChaosJob;
pub use refresh::refresh;

use spendgate_core::budget::{Outcome, Purpose};
use spendgate_core::judge::Pairs;
use spendgate_core::report::RunReport;
use spendgate_core::{Check, Ending, Finding, Run, Severity};
pub use store::{Storing, UnderFaults};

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

    /// The address of each upstream of the scenario, by its name.
    fn upstreams(&self, _subject: &LoadedScenario) -> Result<BTreeMap<String, String>, Error> {
        Ok(BTreeMap::new())
    }

    /// If the scenario's runs can be forks of a process that has started already, how many of those may go at once.
    fn forks(&self, _subject: &LoadedScenario) -> Option<usize> {
        None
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
    let was_refused = AtomicBool::new(false);
    let runs =
        stream::iter((0..runs).take_while(|index| goes_on(index) && !was_refused.load(Ordering::Relaxed)));
    let runs = runs.map(|_| executor.execute(loaded, options.clone())).buffered(executor.jobs(loaded));
    let stops = |run: &Run| run.ledger.breaker.is_some() || matches!(run.ending, Ending::NotStarted(_));
    runs.inspect_ok(|run| _ = was_refused.fetch_or(stops(run), Ordering::Relaxed)).try_collect().await
}

/// Makes runs in which each case gets its own replies. A case is recognised by its first request, so if the whole of
/// a replay shows that to have been a mistake, the replay is made again.
async fn repeat_paired(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    runs: usize,
) -> Result<Vec<Run>, Error> {
    // A corrected replay may get further, and meet cases that the first did not.
    const MAX_CORRECTIONS: usize = 3;
    let mut made = repeat(executor, loaded, options, runs).await?;
    // It may also stop sooner, so what is known of the cases that it does not get to is kept.
    let mut pairs = Pairs::new();
    for _ in 0..MAX_CORRECTIONS {
        let corrected = made.first().and_then(|run| loaded.judge(Purpose::Gate, false).corrected_pairs(run));
        match corrected {
            Some(corrected) if !executor.is_interrupted() => {
                pairs.extend(corrected);
                let options = RunOptions { pairs: Arc::new(pairs.clone()), ..options.clone() };
                made = repeat(executor, loaded, &options, runs).await?;
            }
            _ => break,
        }
    }
    Ok(made)
}

/// Replays a scenario once, at no cost, whatever the options ask for.
async fn free_replay(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
) -> Result<Run, Error> {
    Ok(repeat_paired(executor, loaded, &options.free(), 1).await?.remove(0))
}

/// The replay that shows what has changed before a live run. A run that pays for everything can do without one.
async fn replay_before_paying(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
) -> Result<Option<Run>, Error> {
    if !(options.live && loaded.has_recording()) {
        return Ok(None);
    }
    match free_replay(executor, loaded, options).await {
        Err(_) if !options.only_stale => Ok(None),
        replay => replay.map(Some),
    }
}

/// Whether a replay went wrong as a whole, and so would go wrong again after it had been paid for.
fn would_be_wasted(replay: &Run, report: &RunReport) -> bool {
    let goes_wrong = |finding: &Finding| {
        finding.severity == Severity::Error
            || (finding.check == Check::ToolFailed && finding.severity > Severity::Warn)
    };
    report.findings.iter().any(|finding| finding.case.is_none() && goes_wrong(finding))
        && replay.told.outcomes.values().all(|outcome| !matches!(outcome, Outcome::Failed(_)))
}

fn can_be_judged(loaded: &LoadedScenario, live: bool) -> bool {
    loaded.has_baseline() && (live || loaded.can_play_back())
}
