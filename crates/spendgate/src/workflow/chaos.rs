//! Runs a scenario under faults, and finds the smallest case of each failure.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use spendgate_core::budget::Purpose;
use spendgate_core::chaos::{Profile, Schedule};
use spendgate_core::judge::{Judge, insist_on_a_fault, mark_flaky, may_be_chance};
use spendgate_core::report::{Cell, Next, RunReport, Shard};
use spendgate_core::{Check, Verdict};

use super::shrink::{self, Shrinker};
use super::{Executor, can_be_judged, explore};
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

/// How many runs with one cause are tried for a reproducer.
const MOST_TRIES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct ChaosJob {
    pub profiles: Vec<Profile>,
    pub seed: u64,
    /// With profiles, the runs of each, on successive seeds. Without, the runs with random faults.
    pub runs: Option<usize>,
    pub sweep: bool,
    pub shard: Option<Shard>,
    /// Whether reproducers are written to the project.
    pub stores_reproducers: bool,
}

struct Planned {
    schedule: Schedule,
    cell: Option<Cell>,
    explored: bool,
}

pub async fn chaos(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    job: &ChaosJob,
) -> Result<Vec<RunReport>, Error> {
    if !can_be_judged(loaded, options.live) {
        return Ok(vec![Judge::without_baseline(&loaded.name, &loaded.scenario)]);
    }
    let judge = loaded.judge(Purpose::Gate, options.live);
    let seeds = || (0..job.runs.unwrap_or(1) as u64).map(|nth| job.seed.wrapping_add(nth));
    let given = job
        .profiles
        .iter()
        .flat_map(|profile| seeds().map(|seed| Schedule { profile: profile.clone(), seed }));
    let mut planned: Vec<Planned> =
        given.map(|schedule| Planned { schedule, cell: None, explored: false }).collect();
    let mut options = options.clone();
    let at_random = job.profiles.is_empty() && job.runs.is_some();
    if job.sweep || at_random {
        executor.announce(1);
        let clean = executor.execute(loaded, options.clone()).await?;
        let report = judge.judge_one(&clean);
        let cannot_start = |check| {
            matches!(
                check,
                Check::CommandFailed | Check::NoCalls | Check::StaleRecording | Check::BreakerOpen
            )
        };
        if !clean.completed()
            || report.findings.iter().any(|it| cannot_start(it.check) && it.severity > crate::Severity::Warn)
        {
            return Ok(vec![report]);
        }
        options.timeout = Some(Duration::from_secs(60) + 10 * clean.took);
        let explored =
            |profile, seed, cell| Planned { schedule: Schedule { profile, seed }, cell, explored: true };
        if job.sweep {
            planned.extend(
                explore::sweep(&clean.ledger, &loaded.scenario)
                    .into_iter()
                    .map(|(cell, profile)| explored(profile, job.seed, Some(cell))),
            );
        }
        if at_random {
            planned.extend(seeds().map(|seed| {
                explored(explore::combination(&clean.ledger, &loaded.scenario, seed), seed, None)
            }));
        }
    }
    let is_ours =
        |(order, _): &(usize, Planned)| job.shard.is_none_or(|shard| order % shard.count + 1 == shard.index);
    let planned: Vec<_> = planned.into_iter().enumerate().filter(is_ours).collect();
    executor.announce(planned.len());
    let run_one = async |(order, planned): (usize, Planned)| {
        let run =
            executor.execute(loaded, RunOptions { chaos: Some(planned.schedule), ..options.clone() }).await?;
        let is_one_of_many = planned.explored || job.runs > Some(1);
        let mut report = if is_one_of_many { judge.judge_one_of_many(&run) } else { judge.judge_one(&run) };
        if let Some(chaos) = &mut report.chaos {
            (chaos.order, chaos.cell, chaos.explored) = (order, planned.cell, planned.explored);
        }

        let suspects = (report.verdict == Verdict::Fail && run.had_fault()).then(|| shrink::suspects(&run));
        Ok::<_, Error>((report, suspects))
    };
    let spent_out = || options.breaker.as_ref().is_some_and(crate::Breaker::is_open);
    let planned = planned
        .into_iter()
        .enumerate()
        .take_while(|(index, _)| *index == 0 || !(executor.is_interrupted() || spent_out()));
    let done: Vec<_> = stream::iter(planned)
        .map(|(_, it)| run_one(it))
        .buffered(executor.jobs(loaded))
        .try_collect()
        .await?;
    let (mut reports, suspects): (Vec<RunReport>, Vec<_>) = done.into_iter().unzip();
    if job.runs > Some(1) && job.shard.is_none() {
        insist_on_a_fault(&mut reports);
    }
    // Shrinking never spends money.
    if loaded.can_play_back() {
        let options = RunOptions { live: false, breaker: None, ..options };
        let judge = loaded.judge(Purpose::Gate, false);
        reproduce(&Shrinker { executor, loaded, judge: &judge, options }, job, &mut reports, suspects)
            .await?;
    }
    Ok(reports)
}

/// Gives the failures that have one cause one reproducer.
async fn reproduce<E: Executor>(
    shrinker: &Shrinker<'_, E>,
    job: &ChaosJob,
    reports: &mut [RunReport],
    suspects: Vec<Option<Vec<Schedule>>>,
) -> Result<(), Error> {
    let loaded = shrinker.loaded;
    let mut causes: BTreeMap<Check, Vec<(usize, Vec<Schedule>)>> = BTreeMap::new();
    for (index, suspects) in suspects.into_iter().enumerate() {
        if let Some((main, suspects)) = reports[index].main_finding().zip(suspects) {
            causes.entry(main.check).or_default().push((index, suspects));
        }
    }
    for (check, failures) in causes {
        let others = failures.len() - 1;

        let tries = if may_be_chance(check) { failures.len() } else { MOST_TRIES };
        for (index, suspects) in failures.into_iter().take(tries) {
            let smallest = shrinker.smallest(suspects, check).await?;
            let report = &mut reports[index];
            if shrinker.executor.is_interrupted() {
                return Ok(());
            }
            let Some(Schedule { profile, seed }) = smallest else {
                mark_flaky(report, check);
                continue;
            };
            if others > 0 {
                report.notes.push(format!(
                    "{} failed with the same finding.",
                    spendgate_core::util::text::count(others, "other run")
                ));
            }
            if !job.stores_reproducers {
                report.notes.push("The smallest profile that brings it back:".into());
                report.notes.extend(
                    profile
                        .to_text()
                        .lines()
                        .filter(|line| !line.is_empty())
                        .map(|line| format!("    {line}")),
                );
                break;
            }
            let heading = format!("The fewest faults under which {} fails `{check}`.", loaded.name);
            let file =
                loaded.project.store_reproducer(&format!("{}-{check}", loaded.name), &heading, &profile)?;
            let needs_seed = profile.faults.iter().any(|rule| rule.probability.is_some());
            let seed = if needs_seed { format!(" --seed {seed}") } else { String::new() };
            let command = format!("spendgate chaos {} --profile {file}{seed}", loaded.name);
            report.next = Some(Next::new("To bring it back, with no model", command));
            report.reproducer = Some(file);
            break;
        }
    }
    Ok(())
}
