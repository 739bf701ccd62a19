//! Makes the runs under faults. Each runs only the test that its fault strikes, and is compared with an undisturbed run
//! of that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use spendgate_core::analysis::{FlawedSites, Timings};
use spendgate_core::budget::Purpose;
use spendgate_core::chaos::{LONGEST_TIMEOUT, Schedule};
use spendgate_core::report::RunReport;
use spendgate_core::{Check, Ending, Run, Severity};
use tokio::sync::OnceCell;

use super::Executor;
use super::forks::Forks;
use super::plan::Planned;
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

/// With ten times the undisturbed run, the time after which a run has hung. It outlasts a wait of a minute.
const PATIENCE: Duration = Duration::from_secs(90);

/// A run with no fault, and its report.
#[derive(Clone)]
pub(super) struct Undisturbed {
    pub(super) run: Arc<Run>,
    pub(super) report: RunReport,
}

impl Undisturbed {
    pub(super) async fn make(
        executor: &impl Executor,
        loaded: &LoadedScenario,
        options: &RunOptions,
    ) -> Result<Self, Error> {
        executor.announce(1);
        let run = executor.execute(loaded, options.clone()).await?;
        Ok(Self { report: loaded.judge(Purpose::Gate, options.live).judge_one(&run), run: Arc::new(run) })
    }

    /// Whether runs under faults can be judged by it.
    pub(super) fn is_sound(&self) -> bool {
        use Check::{BreakerOpen, CommandFailed, NoCalls, StaleRecording};
        let mut serious = self.report.findings.iter().filter(|finding| finding.severity > Severity::Warn);
        self.run.completed()
            && !serious.any(|it| matches!(it.check, CommandFailed | NoCalls | StaleRecording | BreakerOpen))
    }

    /// The time after which a run under faults has hung.
    pub(super) fn patience(&self) -> Duration {
        PATIENCE + Duration::from_secs((10 * self.run.took).as_secs())
    }
}

/// The scenario as it is run for each case that is struck by itself.
pub(super) struct Focus<'a> {
    whole: &'a LoadedScenario,
    /// A job that chooses no faults makes this only if it needs it.
    undisturbed: OnceCell<Undisturbed>,
    parts: BTreeMap<String, (LoadedScenario, Undisturbed)>,
    flawed_sites: Mutex<FlawedSites>,
    pub(super) forks: Forks,
    /// The parts whose forks have proved to be like fresh processes. `None` stands for the whole.
    forked: BTreeSet<Option<String>>,
}

impl<'a> Focus<'a> {
    /// Narrows the suite to each case that is to be struck, if that case does as well by itself as with the others.
    pub(super) async fn new(
        executor: &impl Executor,
        loaded: &'a LoadedScenario,
        options: &RunOptions,
        clean: Option<&Undisturbed>,
        planned: &[Planned],
    ) -> Result<Self, Error> {
        let parts = match clean.filter(|clean| !clean.run.parts.is_empty()) {
            Some(clean) => Self::parts(executor, loaded, options, clean, planned).await?,
            None => BTreeMap::new(),
        };
        let mut focus = Self {
            whole: loaded,
            undisturbed: OnceCell::new_with(clean.cloned()),
            parts,
            flawed_sites: Mutex::default(),
            forks: Forks::default(),
            forked: BTreeSet::new(),
        };
        focus.forked = focus.prove_forks(executor, options, planned).await?;
        Ok(focus)
    }

    async fn parts(
        executor: &impl Executor,
        loaded: &LoadedScenario,
        options: &RunOptions,
        clean: &Undisturbed,
        planned: &[Planned],
    ) -> Result<BTreeMap<String, (LoadedScenario, Undisturbed)>, Error> {
        let cases = &Vec::from_iter(BTreeSet::from_iter(planned.iter().filter_map(Planned::case)));
        let try_alone = |index: usize| async move {
            let case = cases[index];
            let mut part = loaded.clone();
            part.selection = clean.run.told.focus_on([case]);
            let alone = Undisturbed::make(executor, &part, options).await?;
            let was_there = |check| clean.report.findings.iter().any(|finding| finding.check == check);
            let does_as_well = (alone.run.completed() || !clean.run.completed())
                && alone
                    .report
                    .findings
                    .iter()
                    .all(|it| it.severity == Severity::Warn || was_there(it.check));
            Ok::<_, Error>(does_as_well.then(|| (case.to_owned(), (part, alone))))
        };
        let runs = stream::iter(0..cases.len()).map(try_alone);
        let parts: Vec<_> = runs.buffered(executor.jobs(loaded)).try_collect().await?;
        Ok(parts.into_iter().flatten().collect())
    }

    async fn prove_forks(
        &self,
        executor: &impl Executor,
        options: &RunOptions,
        planned: &[Planned],
    ) -> Result<BTreeSet<Option<String>>, Error> {
        let parts = &Vec::from_iter(BTreeSet::from_iter(planned.iter().map(|run| self.part_for(run.case()))));
        let prove = |index: usize| async move {
            let part = parts[index].as_deref();
            let runs = planned.iter().filter(|run| self.part_for(run.case()) == parts[index]).count();
            let fresh = self.undisturbed(part).map(|undisturbed| &*undisturbed.run);
            let is_proved = self.forks.prove(executor, (self.on(part), options), fresh, runs).await?;
            Ok::<_, Error>(is_proved.then(|| parts[index].clone()))
        };
        let proofs = stream::iter(0..parts.len()).map(prove).buffered(executor.jobs(self.whole));
        Ok(proofs.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// How many of this number of runs go at once.
    pub(super) fn jobs(&self, executor: &impl Executor, runs: usize) -> usize {
        // Each fork beyond the usual jobs needs one more process to start, which takes this many runs to repay.
        const RUNS_PER_START: usize = 16;
        let forks = executor.forks(self.whole).filter(|_| !self.forked.is_empty()).unwrap_or_default();
        executor.jobs(self.whole).max(forks.min(runs / RUNS_PER_START))
    }

    fn part_for(&self, case: Option<&str>) -> Option<String> {
        case.filter(|case| self.parts.contains_key(*case)).map(str::to_owned)
    }

    pub(super) fn on(&self, case: Option<&str>) -> &LoadedScenario {
        case.and_then(|case| self.parts.get(case)).map_or(self.whole, |(part, _)| part)
    }

    pub(super) fn undisturbed(&self, case: Option<&str>) -> Option<&Undisturbed> {
        case.and_then(|case| self.parts.get(case)).map(|(_, alone)| alone).or(self.undisturbed.get())
    }

    /// Makes the run as a fork, where that is possible. If it `fails` or its faults do not strike, a fresh process
    /// makes it again, and has the last word on what only forks do. A failure that comes back in neither is the agent's.
    pub(super) async fn fork_under(
        &self,
        executor: &impl Executor,
        options: &RunOptions,
        (schedule, case): (&Schedule, Option<&str>),
        fails: impl Fn(&Run) -> bool,
    ) -> Result<Run, Error> {
        let may_fork = self.forked.contains(&self.part_for(case))
            && self.forks.are_possible(executor, self.whole, options);
        let forking = RunOptions { may_fork, ..options.clone() };
        let run = self.run_under(executor, &forking, (schedule, case)).await?;
        let is_in_doubt = |run: &Run| !run.had_fault() || fails(run);
        if !may_fork || run.ending == Ending::Interrupted || run.hosts.stop_a_sweep() || !is_in_doubt(&run) {
            return Ok(run);
        }
        executor.announce(1);
        let fresh = self.run_under(executor, options, (schedule, case)).await?;
        if is_in_doubt(&fresh) {
            return Ok(fresh);
        }
        if run.had_fault() {
            executor.announce(1);
            if !is_in_doubt(&self.run_under(executor, &forking, (schedule, case)).await?) {
                return Ok(run);
            }
        }
        self.forks.stop();
        Ok(fresh)
    }

    pub(super) async fn run_under(
        &self,
        executor: &impl Executor,
        options: &RunOptions,
        (schedule, case): (&Schedule, Option<&str>),
    ) -> Result<Run, Error> {
        let loaded = self.on(case);
        // The agent gets the time to come to the longest timeout that counts as one.
        let is_endless = schedule.profile.faults.iter().any(|rule| rule.endless);
        let more = if options.in_process { LONGEST_TIMEOUT } else { LONGEST_TIMEOUT / 2 };
        let timeout = match options.timeout {
            timeout if is_endless => Some(timeout.unwrap_or(PATIENCE) + more),
            timeout => timeout,
        };
        let under_faults = RunOptions { chaos: Some(schedule.clone()), timeout, ..options.clone() };
        let run = self.run_and_time(executor, loaded, under_faults).await?;
        let is_needed = || !options.live && loaded.judge(Purpose::Gate, false).needs_an_undisturbed_run(&run);
        let undisturbed = match self.undisturbed(case) {
            None if is_needed() => {
                let fresh = RunOptions { may_fork: false, ..options.clone() };
                Some(self.undisturbed.get_or_try_init(|| Undisturbed::make(executor, loaded, &fresh)).await?)
            }
            known => known,
        };
        Ok(match undisturbed {
            Some(undisturbed) => run.compared_with(&undisturbed.run),
            None => run,
        })
    }

    /// Makes a run, and as many more as it takes to know the agent's waits. Those never call a provider.
    async fn run_and_time(
        &self,
        executor: &impl Executor,
        loaded: &LoadedScenario,
        options: RunOptions,
    ) -> Result<Run, Error> {
        let mut timings = Timings::default();
        let mut is_enough = |run: &Run| {
            let known = &mut self.flawed_sites.lock().unwrap_or_else(PoisonError::into_inner);
            run.ending == Ending::Interrupted || timings.add(run, &loaded.scenario, known)
        };
        let run = executor.execute(loaded, options.clone()).await?;
        let mut is_timed = is_enough(&run) || !loaded.can_play_back();
        while !is_timed && !executor.is_interrupted() {
            executor.announce(1);
            // Forks of one process may all draw the same jitter.
            let fresh = RunOptions { may_fork: false, ..options.free() };
            is_timed = is_enough(&executor.execute(loaded, fresh).await?);
        }
        Ok(timings.apply_to(run))
    }
}
