//! Keeps a sweep from repeating an effect on a host that the scenario does not list.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use spendgate_core::Run;
use spendgate_core::budget::{HostGuard, OtherHosts};
use spendgate_core::judge::stopped_by_hosts;
use spendgate_core::report::RunReport;

use super::Executor;
use crate::Error;
use crate::project::{LoadedScenario, Project, RunOptions};

/// Makes the runs of one sweep. Only the first may reach an unlisted host, and only if nothing disturbs it, which
/// makes it the run that a gate would make. Once any run has tried, the sweep is interrupted.
pub(super) struct Guarded<'a, E> {
    executor: &'a E,
    has_begun: AtomicBool,
    reached: Mutex<OtherHosts>,
}

impl<'a, E> Guarded<'a, E> {
    pub(super) fn new(executor: &'a E) -> Self {
        Self { executor, has_begun: AtomicBool::new(false), reached: Mutex::default() }
    }

    /// For the runs that follow a gate's or a refresh's own.
    pub(super) fn after_a_run(executor: &'a E) -> Self {
        Self { has_begun: AtomicBool::new(true), ..Self::new(executor) }
    }

    fn reached(&self) -> MutexGuard<'_, OtherHosts> {
        self.reached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The report that says why the sweep was stopped, if it was.
    pub(super) fn stop(&self, loaded: &LoadedScenario) -> Option<RunReport> {
        stopped_by_hosts(&loaded.name, &Project::scenario_file(&loaded.name), &self.reached())
    }
}

impl<E: Executor> Executor for Guarded<'_, E> {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let is_first = !self.has_begun.swap(true, Ordering::Relaxed);
        let is_undisturbed = options.chaos.is_none() && options.load.is_none();
        let host_guard = if is_first && is_undisturbed { HostGuard::Watch } else { HostGuard::Refuse };
        let run = self.executor.execute(loaded, RunOptions { host_guard, ..options }).await?;
        let mut reached = self.reached();
        reached.unlisted.extend(run.hosts.unlisted.iter().cloned());
        reached.withheld.extend(run.hosts.withheld.iter().cloned());
        Ok(run)
    }

    fn jobs(&self, loaded: &LoadedScenario) -> usize {
        self.executor.jobs(loaded)
    }

    fn forks(&self, loaded: &LoadedScenario) -> Option<usize> {
        self.executor.forks(loaded)
    }

    fn announce(&self, runs: usize) {
        self.executor.announce(runs);
    }

    fn show_findings(&self, run: &RunReport) {
        self.executor.show_findings(run);
    }

    fn is_interrupted(&self) -> bool {
        self.executor.is_interrupted() || self.reached().stop_a_sweep()
    }
}
