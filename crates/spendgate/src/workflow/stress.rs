//! Climbs the stress ladder.

use std::sync::Arc;

use spendgate_core::analysis::{Carrier, Load, Survey};
use spendgate_core::budget::{Purpose, StressSettings};
use spendgate_core::judge::{Climb, Judge, not_run};
use spendgate_core::report::RunReport;
use spendgate_core::{Check, Finding, Severity};

use super::guard::Guarded;
use super::{Executor, repeat};
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

/// Makes `runs` runs at each size. `settings` go before the scenario's own. The first report holds the ladder.
pub async fn stress(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    (options, runs): (&RunOptions, usize),
    settings: &StressSettings,
) -> Result<Vec<RunReport>, Error> {
    let executor = Guarded::new(executor);
    let reports = climb(&executor, loaded, (options, runs), settings).await?;
    Ok(executor.stop(loaded).map_or(reports, |stop| vec![stop]))
}

async fn climb(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    (options, runs): (&RunOptions, usize),
    settings: &StressSettings,
) -> Result<Vec<RunReport>, Error> {
    let (scenario, settings) = (&loaded.scenario, settings.clone().or(loaded.scenario.stress.clone()));
    if !options.live && !loaded.can_play_back() {
        return Ok(vec![Judge::without_baseline(&loaded.name, scenario)]);
    }
    let judge = loaded.judge(Purpose::Meter, options.live).with_advice(None);
    let under = |load: &Load| RunOptions { load: Some(Arc::new(load.clone())), ..options.clone() };

    let plain = repeat(executor, loaded, options, runs).await?;
    let (foot, can_climb) = judge.judge_foot(&plain, executor.is_interrupted());
    if !can_climb || plain.iter().any(|run| run.hosts.stop_a_sweep()) {
        return Ok(foot);
    }
    let completed = plain.iter().find(|run| run.completed());
    let Some(survey) = completed.and_then(|run| Survey::of(run, &loaded.project.prices)) else {
        let message = "no model wrote a reply, so there is no conversation to add history to";
        let finding =
            Finding::new(Check::NoCalls, Severity::Inconclusive, message, "Stress a scenario that has one.");
        return Ok(vec![not_run(&loaded.name, finding)]);
    };
    let carrier = match survey.probe() {
        Some(probe) => probe.carrier_shown_by(&repeat(executor, loaded, &under(&probe), 1).await?[0]),
        None => Carrier::Proxy,
    };

    let (loads, notes) = survey.ladder(carrier, &settings, options.live);
    let closing_tools: Vec<_> = plain.iter().flat_map(|run| run.ledger.closing_tools()).collect();
    let mut sets = vec![foot];
    for load in &loads {
        if executor.is_interrupted() {
            break;
        }
        let mut made = repeat(executor, loaded, &under(load), runs).await?;
        made.iter_mut().for_each(|run| run.closing_tools = Some(closing_tools.clone()));
        sets.push(judge.judge_rung(load, &made));
        if made.iter().any(|run| run.ledger.breaker.is_some()) {
            break;
        }
    }
    Ok(judge
        .judge_ladder(&Climb { survey: &survey, carrier, settings: &settings, loads: &loads, notes }, sets))
}
