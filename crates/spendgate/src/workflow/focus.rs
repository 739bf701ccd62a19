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
        let undisturbed = OnceCell::new_with(clean.cloned());
        let Some(clean) = clean.filter(|clean| !clean.run.parts.is_empty()) else {
            return Ok(Self {
                whole: loaded,
                undisturbed,
                parts: BTreeMap::new(),
                flawed_sites: Mutex::default(),
            });
        };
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
        Ok(Self {
            whole: loaded,
            undisturbed,
            parts: parts.into_iter().flatten().collect(),
            flawed_sites: Mutex::default(),
        })
    }

    pub(super) fn on(&self, case: Option<&str>) -> &LoadedScenario {
        case.and_then(|case| self.parts.get(case)).map_or(self.whole, |(part, _)| part)
    }

    pub(super) fn undisturbed(&self, case: Option<&str>) -> Option<&Undisturbed> {
        case.and_then(|case| self.parts.get(case)).map(|(_, alone)| alone).or(self.undisturbed.get())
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
                Some(self.undisturbed.get_or_try_init(|| Undisturbed::make(executor, loaded, options)).await?)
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
            is_timed = is_enough(&executor.execute(loaded, options.free()).await?);
        }
        Ok(timings.apply_to(run))
    }
}
