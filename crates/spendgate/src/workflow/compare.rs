//! Tries other models at each call site. Core decides every run, and this makes them.

use std::sync::Arc;

use spendgate_core::analysis::swap::{ModelName, Spoiling};
use spendgate_core::budget::{Caps, HostGuard, Purpose, Selection};
use spendgate_core::judge::choice::{Comparer, Ending, Survey};
use spendgate_core::report::RunReport;
use spendgate_core::{Run, Usd};

use super::{Executor, free_replay};
use crate::project::{LoadedScenario, RunOptions, SourceFiles, TrialLog};
use crate::{Breaker, Error};

/// Unless the options are live, it only plans. With no `models`, it takes the cheaper ones of the same maker.
/// `command` gives the command line that goes on under a cap.
pub async fn compare(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    models: &[ModelName],
    command: impl Fn(Usd) -> String,
) -> Result<RunReport, Error> {
    let (project, scenario) = (&loaded.project, &loaded.scenario);
    let log = TrialLog::of(project, &loaded.name);
    let (stored, files) = (log.read()?, SourceFiles::before_a_run(project));
    let free = RunOptions { answers_at_once: true, ..options.free() };
    let replay = free_replay(executor, loaded, &free).await?;
    let commands = scenario.command.iter().chain(&scenario.verify);
    let words = commands.flat_map(|command| [&command.program].into_iter().chain(&command.arguments));
    let sources = SourceFiles::read(project, &files, words);

    let judge = loaded.judge(Purpose::Gate, false);
    let free = RunOptions { pairs: Arc::new(judge.rerecord_plan(&replay, Purpose::Gate).pairs), ..free };
    let mut survey = Survey::new(judge, &replay, models);
    probe(executor, loaded, &free, &mut survey).await?;
    if executor.is_interrupted() {
        return Err(Error::new("the command was interrupted before any trial, and nothing was spent"));
    }
    let code_of = sources.digests(survey.case_names());
    let mut comparer = Comparer::new(survey, code_of, &executor.upstreams(loaded)?, stored);

    let asked_cap = options.breaker.as_ref().and_then(|breaker| breaker.lock().caps().cost);
    let (default_cap, mut options) = (comparer.default_cap(), options.clone());
    if asked_cap.is_none() {
        let caps = Caps { cost: Some(default_cap), ..Caps::default() };
        options.second_breaker = Some(Breaker::derived(caps, "that a comparison has by default"));
    }
    let ending = run_trials(executor, loaded, &options, &mut comparer, &log).await?;
    let cap = asked_cap.unwrap_or(default_cap);
    let next_cap = if options.live { cap.max(default_cap) } else { cap };
    Ok(comparer.report(&ending, (cap, command(next_cap)), &sources))
}

async fn run(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    selection: &Selection,
    options: RunOptions,
) -> Result<Run, Error> {
    let mut part = loaded.clone();
    part.selection = selection.clone();
    executor.announce(1);
    executor.execute(&part, options).await
}

/// Replays the scenario with each site's replies spoiled. As in a sweep, those runs reach no unlisted host.
async fn probe(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    free: &RunOptions,
    survey: &mut Survey<'_>,
) -> Result<(), Error> {
    for site in survey.sites_to_probe() {
        for spoiling in [Spoiling::Garbled, Spoiling::Empty] {
            if let Some((selection, swaps)) =
                survey.probe(site, spoiling).filter(|_| !executor.is_interrupted())
            {
                let options =
                    RunOptions { swaps: Some(swaps), host_guard: HostGuard::Refuse, ..free.clone() };
                survey.learn(site, spoiling, &run(executor, loaded, &selection, options).await?);
            }
        }
    }
    Ok(())
}

/// Once money has been spent, an error only ends the trials, so that what they found is still reported.
async fn run_trials(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    comparer: &mut Comparer<'_>,
    log: &TrialLog,
) -> Result<Ending, Error> {
    let why_capped = || {
        let mut breakers = options.breaker.iter().chain(&options.second_breaker);
        breakers.find_map(|breaker| breaker.lock().why_open().map(str::to_owned))
    };
    let mut has_begun = false;
    while let Some(order) = comparer.next_order() {
        if !options.live {
            return Ok(Ending::Planned);
        }
        if let Some(why) = why_capped().or(executor.is_interrupted().then(|| "it was interrupted".into())) {
            return Ok(Ending::Stopped(why));
        }
        if !std::mem::replace(&mut has_begun, true) {
            log.check_writable()?;
        }
        let trial = RunOptions { swaps: Some(order.swaps.clone()), ..options.clone() };
        let kept = run(executor, loaded, &order.selection, trial)
            .await
            .and_then(|run| log.add(&comparer.take(&order, &run, why_capped().is_some()), &run.scrubber));
        if let Err(error) = kept {
            return Ok(Ending::Stopped(error.to_string()));
        }
    }
    Ok(Ending::Finished)
}
