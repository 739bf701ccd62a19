//! The baseline under faults. A refresh stores what each call site and tool does under a few faults, and a gate makes
//! those runs again.

mod cells;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use spendgate_core::budget::{Purpose, Selection};
use spendgate_core::judge::Regression;
use spendgate_core::report::RunReport;
use spendgate_core::stored::{FaultBaseline, FaultOutcome};
use spendgate_core::util::text;
use spendgate_core::{Run, Verdict};

use super::focus::{Focus, Undisturbed};
use super::guard::Guarded;
use super::plan::{ChaosJob, Planned};
use super::store::{Storing, UnderFaults};
use super::targets::targets;
use super::{Executor, free_replay};
use crate::Error;
use crate::project::{DEFAULT_PROFILES, LoadedScenario, Project, RunOptions};

/// The default profiles wait at every call, so they are stored only for a scenario with no more calls than this.
const MAX_CALLS_UNDER_PROFILES: usize = 30;

/// Makes runs under faults, none of which reaches a provider.
struct Trials<'a, E> {
    executor: Guarded<'a, E>,
    loaded: &'a LoadedScenario,
    options: RunOptions,
    clean: Undisturbed,
}

impl<'a, E: Executor> Trials<'a, E> {
    fn after(replay: Run, executor: &'a E, loaded: &'a LoadedScenario, options: &RunOptions) -> Self {
        let judge = loaded.judge(Purpose::Gate, false).with_advice(None);
        let pairs = Arc::new(judge.rerecord_plan(&replay, Purpose::Gate).pairs);
        let clean = Undisturbed { report: judge.judge_one(&replay), run: Arc::new(replay) };
        let options =
            RunOptions { pairs, answers_at_once: true, timeout: Some(clean.patience()), ..options.free() };
        Self { executor: Guarded::after_a_run(executor), loaded, options, clean }
    }

    async fn focus(&self, planned: &[Planned]) -> Result<Focus<'a>, Error> {
        Focus::new(&self.executor, self.loaded, &self.options, Some(&self.clean), planned).await
    }

    /// What came of each run, and its report. The list ends early if the runs are interrupted. `confirms` has a
    /// fresh process make again each fork that fails.
    async fn make(
        &self,
        focus: &Focus<'_>,
        planned: &[Planned],
        confirms: bool,
    ) -> Result<Vec<(FaultOutcome, RunReport)>, Error> {
        self.executor.announce(planned.len());
        let make_one = |index: usize| async move {
            let planned = &planned[index];
            let case = planned.case();
            let judge = focus.on(case).judge(Purpose::Gate, false).with_advice(None).among_many(true);
            let fails = |run: &Run| confirms && judge.judge_one(run).verdict != Verdict::Pass;
            let run =
                focus.fork_under(&self.executor, &self.options, (&planned.schedule, case), fails).await?;
            let report = judge.judge_one(&run);
            let outcome = judge.fault_outcome(&run, &report, planned.cell.map(|cell| (cell, case)));
            Ok::<_, Error>((planned.order, (outcome, report)))
        };
        let runs = stream::iter((0..planned.len()).take_while(|_| !self.executor.is_interrupted()));
        let runs = runs.map(make_one).buffer_unordered(focus.jobs(&self.executor, planned.len()));
        let mut made: Vec<_> = runs.try_collect().await?;
        made.sort_by_key(|(order, _)| *order);
        Ok(made.into_iter().map(|(_, made)| made).collect())
    }

    /// Of these runs, those that are worse than what is stored for them.
    async fn worse<'s>(
        &self,
        focus: &Focus<'_>,
        runs: Vec<(Planned, &'s FaultOutcome)>,
    ) -> Result<Vec<(Regression, (Planned, &'s FaultOutcome))>, Error> {
        let planned = Vec::from_iter(runs.iter().map(|(planned, _)| planned.clone()));
        let made = self.make(focus, &planned, false).await?;
        let judge = self.loaded.judge(Purpose::Gate, false);
        let compare =
            |((planned, stored), (now, report)): ((Planned, &'s FaultOutcome), (FaultOutcome, RunReport))| {
                let usual = focus.undisturbed(planned.case())?;
                let part = planned.case().and_then(|case| usual.run.parts.get(case));
                let is_whole = !part.map_or(&*usual.run, |case| &case.run).was_refused();
                let new_finding =
                    || judge.new_finding((stored, &now), &report, &usual.report).filter(|_| is_whole);
                let found = [judge.spends_more(stored, &now, is_whole), new_finding()].into_iter().flatten();
                Some((found.min_by_key(|worse| !worse.is_sure())?, (planned, stored)))
            };
        Ok(runs.into_iter().zip(made).filter_map(compare).collect())
    }
}

/// Holds a scenario to its baseline under faults, if it has one, and adds what is worse to the gate's reports.
pub(super) async fn hold(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    replay: Option<Run>,
    reports: Vec<RunReport>,
) -> Result<Vec<RunReport>, Error> {
    let is_broken =
        reports.iter().any(|report| report.verdict == Verdict::Error) || executor.is_interrupted();
    let Some(baseline) = loaded.faults.as_deref().filter(|_| !is_broken && loaded.can_play_back()) else {
        return Ok(reports);
    };
    let replay = match replay {
        Some(replay) => replay,
        None => free_replay(executor, loaded, options).await?,
    };
    let trials = Trials::after(replay, executor, loaded, options);
    let (runs, unheld) =
        cells::stored(baseline, &targets(&trials.clean.run, loaded), &trials.clean.run, loaded);
    let count = text::count(runs.len(), "run");
    let focus = trials.focus(&Vec::from_iter(runs.iter().map(|(planned, _)| planned.clone()))).await?;
    // Jitter or a busy machine can change one run, so only what is worse twice counts, and the second time in a
    // fresh process.
    let suspects = trials.worse(&focus, runs).await?.into_iter().map(|(_, run)| run).collect();
    focus.forks.stop();
    let worse = Vec::from_iter(trials.worse(&focus, suspects).await?.into_iter().map(|(worse, _)| worse));
    if trials.executor.is_interrupted() {
        return Ok(reports.into_iter().chain(trials.executor.stop(loaded)).collect());
    }

    let judge = loaded.judge(Purpose::Gate, false);
    let held = |report: RunReport| {
        let was_settled = report.verdict == Verdict::Pass || report.next.is_none();
        let mut report = judge.with_regressions(report, &trials.clean.run, &worse, &unheld);
        if worse.is_empty() {
            report.notes.push(format!("In {count} under faults, nothing was worse than its baseline."));
        } else if was_settled && loaded.faults == loaded.own_faults {
            report.next = Some(judge.accept_faults());
        }
        report
    };
    Ok(reports.into_iter().map(held).collect())
}

/// Stores the baseline under faults if that was asked for, or if a live refresh has outdated it. Returns the notes on
/// that, and the report of whatever kept one that was asked for from being made.
pub(super) async fn refresh(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    storing: &Storing,
    has_passed: bool,
) -> Result<(Vec<String>, Option<RunReport>), Error> {
    let file = Project::faults_file(&loaded.name);
    let is_outdated = options.live && loaded.project.root.join(&file).exists();
    if !has_passed || storing.dry_run || executor.is_interrupted() {
        return Ok((Vec::new(), None));
    }
    if storing.under_faults.is_none() && !is_outdated {
        let command = loaded.judge(Purpose::Gate, false).accept_faults().command;
        let offer = format!("To have the gate also catch one more retry or a dearer fallback: {command}");
        return Ok((Vec::from_iter((!loaded.has_baseline()).then_some(offer)), None));
    }
    let has_whole_sweep = storing.under_faults == Some(UnderFaults::Sweep)
        || loaded.own_faults.as_ref().is_some_and(|earlier| earlier.has_whole_sweep);
    let not_stored = |why: &str| vec![format!("The baseline under faults was not stored, since {why}.")];
    match measure(executor, loaded, options, has_whole_sweep).await {
        Ok(Ok(baseline)) => {
            loaded.project.store_file(&file, &baseline.to_text())?;
            Ok((describe(&baseline, &file, loaded), None))
        }
        Ok(Err(obstacle)) => {
            let why = obstacle.main_finding().map_or("its runs were interrupted", |main| &main.message);
            Ok((
                not_stored(why),
                storing.under_faults.filter(|_| !executor.is_interrupted()).and(Some(obstacle)),
            ))
        }
        // What was paid for is stored, and must be reported.
        Err(error) if options.live && storing.under_faults.is_none() => {
            Ok((not_stored(&error.to_string()), None))
        }
        Err(error) => Err(error),
    }
}

/// Makes the runs of a baseline under faults, or gives the report that says why they cannot be made.
async fn measure(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    has_whole_sweep: bool,
) -> Result<Result<FaultBaseline, RunReport>, Error> {
    let mut loaded = loaded.reloaded()?;
    loaded.selection = Selection::default();
    let trials = Trials::after(free_replay(executor, &loaded, options).await?, executor, &loaded, options);
    if !trials.clean.is_sound() {
        return Ok(Err(trials.clean.report));
    }
    let targets = targets(&trials.clean.run, &loaded);
    let profiles = DEFAULT_PROFILES.iter().filter(|_| targets.len() <= MAX_CALLS_UNDER_PROFILES);
    let profiles = profiles.map(|name| loaded.project.profile(name)).collect::<Result<_, _>>()?;
    let job = ChaosJob { profiles, seed: 1, sweep: true, quick: !has_whole_sweep, ..ChaosJob::default() };
    let mut planned = cells::gated(&targets, &loaded);
    let gated = planned.len();
    planned.extend(job.plan(&loaded, Some(&trials.clean.run)));
    planned.iter_mut().enumerate().for_each(|(order, planned)| planned.order = order);

    let made = trials.make(&trials.focus(&planned).await?, &planned, true).await?;
    if trials.executor.is_interrupted() {
        return Ok(Err(trials.executor.stop(&loaded).unwrap_or_default()));
    }
    let outcomes = made.into_iter().enumerate();
    let outcomes = outcomes.map(|(order, (outcome, _))| FaultOutcome { gated: order < gated, ..outcome });
    Ok(Ok(FaultBaseline { has_whole_sweep, outcomes: outcomes.collect() }))
}

fn describe(baseline: &FaultBaseline, file: &str, loaded: &LoadedScenario) -> Vec<String> {
    let gated = Vec::from_iter(baseline.outcomes.iter().filter(|outcome| outcome.gated));
    let mut notes = vec![format!(
        "Stored {} under faults in {file}. The gate makes {} of them again.",
        text::count(baseline.outcomes.len(), "run"),
        gated.len()
    )];
    let judge = loaded.judge(Purpose::Gate, false);
    let grown = gated.iter().filter_map(|now| {
        let mut earlier = loaded.own_faults.iter().flat_map(|earlier| &earlier.outcomes);
        let then = earlier.find(|then| then.gated && (&then.target, then.cell) == (&now.target, now.cell))?;
        judge.spends_more(then, now, true)
    });
    let grown = Vec::from_iter(grown);
    notes.extend(
        grown.first().map(|first| format!("{} of them became dearer. For one, {first}.", grown.len())),
    );
    let failures = BTreeSet::from_iter(baseline.outcomes.iter().flat_map(|outcome| outcome.failures.keys()));
    if !failures.is_empty() {
        let names = Vec::from_iter(failures.into_iter().map(String::as_str)).join(", ");
        notes.push(format!(
            "These findings are now known, and fail chaos only if they spread or grow: {names}."
        ));
    }
    notes
}
