//! Which runs under faults may be forks of one process that has started already.
//!
//! The executor forks only a process that looks safe. Here its forks must also prove to do what a fresh process does,
//! before any is trusted with a fault.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, Ordering};

use spendgate_core::Run;
use spendgate_core::chaos::{Profile, Schedule};

use super::Executor;
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

/// The second fork meets whatever the first has left behind.
const PROOFS: u32 = 2;
/// Fewer runs do not repay an undisturbed one that is made only to compare forks with.
const RUNS_THAT_REPAY_A_REFERENCE: usize = 8;

/// Once a fork has differed from a fresh process, no other is made.
#[derive(Default)]
pub(super) struct Forks {
    have_stopped: AtomicBool,
}

impl Forks {
    pub(super) fn stop(&self) {
        self.have_stopped.store(true, Ordering::Relaxed);
    }

    /// A live run is never forked, since it would be paid for again to confirm it.
    pub(super) fn are_possible(
        &self,
        executor: &impl Executor,
        loaded: &LoadedScenario,
        options: &RunOptions,
    ) -> bool {
        !options.live && !self.have_stopped.load(Ordering::Relaxed) && executor.forks(loaded).is_some()
    }

    /// Says whether the `runs` that are to come may be forks. `fresh` is an undisturbed run, if there has been one.
    pub(super) async fn prove(
        &self,
        executor: &impl Executor,
        (loaded, options): (&LoadedScenario, &RunOptions),
        fresh: Option<&Run>,
        runs: usize,
    ) -> Result<bool, Error> {
        let goes_on = || self.are_possible(executor, loaded, options) && !executor.is_interrupted();
        let (mut options, reference) = (options.clone(), &mut None);
        let fresh = match fresh {
            Some(fresh) => fresh,
            None if runs >= RUNS_THAT_REPAY_A_REFERENCE && goes_on() => {
                // With a schedule, it is kept from unlisted hosts as the job's own runs are.
                options.chaos = Some(Schedule { profile: Profile::default(), seed: 0 });
                executor.announce(1);
                reference.insert(executor.execute(loaded, options.clone()).await?)
            }
            None => return Ok(false),
        };
        if fresh.start_up.mul_f64(runs as f64) <= fresh.took * PROOFS {
            return Ok(false);
        }
        for _ in 0..PROOFS {
            if !goes_on() {
                return Ok(false);
            }
            executor.announce(1);
            let fork = executor.execute(loaded, RunOptions { may_fork: true, ..options.clone() }).await?;
            if !are_alike(fresh, &fork) {
                self.stop();
            }
        }
        Ok(goes_on())
    }
}

/// Whether two runs ended alike, with the same tests and the same calls in any order.
fn are_alike<'a>(one: &'a Run, other: &'a Run) -> bool {
    let tests =
        |run: &'a Run| counted(run.told.outcomes.iter().map(|(test, outcome)| (test, discriminant(outcome))));
    let calls = |run: &'a Run| {
        counted(run.ledger.records.iter().map(|record| {
            let (kind, fit) = (discriminant(&record.kind), discriminant(&record.fit));
            (&record.case, kind, &record.request.model, fit, record.failure.is_some())
        }))
    };
    one.ending == other.ending && tests(one) == tests(other) && calls(one) == calls(other)
}

fn counted<T: Eq + Hash>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
