//! Runs a scenario under faults.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use spendgate_core::budget::Purpose;
use spendgate_core::judge::{
    Judge, Regression, insist_on_a_fault, nothing_made, nothing_to_strike, only_counted,
};
use spendgate_core::report::RunReport;
use spendgate_core::{Ending, Run, Source, Verdict};

use super::focus::{Focus, Undisturbed};
use super::guard::Guarded;
use super::plan::{ChaosJob, Planned};
use super::reproduce::reproduce;
use super::shrink::{self, Shrinker};
use super::targets::faults_not_taken;
use super::{Executor, can_be_judged};
use crate::Error;
use crate::project::{LoadedScenario, RunOptions};

pub async fn chaos(
    executor: &impl Executor,
    loaded: &LoadedScenario,
    options: &RunOptions,
    job: &ChaosJob,
) -> Result<Vec<RunReport>, Error> {
    if !can_be_judged(loaded, options.live) {
        return Ok(vec![Judge::without_baseline(&loaded.name, &loaded.scenario)]);
    }
    let executor = &Guarded::new(executor);
    let mut options =
        RunOptions { live: options.live && !(job.dry_run && loaded.can_play_back()), ..options.clone() };
    // Faults bring their own delays, and the undisturbed run sets the time after which a run has hung.
    options.answers_at_once = true;
    let mut clean = None;
    if job.explores() {
        let undisturbed = Undisturbed::make(executor, loaded, &options).await?;
        if let Some(stop) = executor.stop(loaded) {
            return Ok(vec![stop]);
        }
        if !undisturbed.is_sound() {
            return Ok(vec![undisturbed.report]);
        }
        options.timeout = Some(undisturbed.patience());
        clean = Some(undisturbed);
    }
    let mut planned = job.plan(loaded, clean.as_ref().map(|clean| &*clean.run));
    let mut reports = match &clean {
        _ if planned.is_empty() => vec![nothing_to_strike(&loaded.name, &job.only)],
        clean => {
            job.keep_own_shard(&mut planned);
            match job.dry_run {
                true => vec![only_counted(&loaded.name, planned.iter().map(Planned::left).collect())],
                false => make(executor, loaded, (options, job), clean.as_ref(), planned).await?,
            }
        }
    };
    if let Some((first, clean)) = reports.first_mut().zip(clean) {
        if let Some(chaos) = &mut first.chaos {
            chaos.not_taken = faults_not_taken(&clean.run, loaded, &job.only);
        }
        // `--case` is checked against the cases that the reports name.
        first.name_other_cases(clean.report.cases);
    }
    Ok(reports)
}

async fn make(
    executor: &Guarded<'_, impl Executor>,
    loaded: &LoadedScenario,
    (options, job): (RunOptions, &ChaosJob),
    clean: Option<&Undisturbed>,
    planned: Vec<Planned>,
) -> Result<Vec<RunReport>, Error> {
    let focus = Focus::new(executor, loaded, &options, clean, &planned).await?;
    executor.announce(planned.len());
    let (focus, options, planned) = (&focus, &options, &planned);
    // A closure that took a reference would keep the compiler from seeing that this future is `Send`.
    let run_one = |index: usize| async move {
        let planned = &planned[index];
        let is_one_of_many = planned.explored || job.runs > Some(1);
        let judge = focus.on(planned.case()).judge(Purpose::Gate, options.live).among_many(is_one_of_many);
        let fails = |run: &Run| judge_planned(&judge, loaded, planned, run).verdict != Verdict::Pass;
        let run = focus.fork_under(executor, options, (&planned.schedule, planned.case()), fails).await?;
        // A run that was kept from a host says nothing of the agent.
        if run.hosts.stop_a_sweep() {
            return Ok(None);
        }
        let report = judge_planned(&judge, loaded, planned, &run);
        if is_one_of_many {
            executor.show_findings(&report);
        }
        let suspects = (report.verdict == Verdict::Fail && run.had_fault()).then(|| shrink::suspects(&run));
        Ok::<_, Error>(Some((planned.order, (report, suspects))))
    };
    let is_spent = || options.breaker.as_ref().is_some_and(crate::Breaker::is_open);
    let may_start =
        |index: &usize| !job.is_out_of_time() && (*index == 0 || !(executor.is_interrupted() || is_spent()));
    // A live run that is under way has been paid for.
    let cut_off = async {
        let Some(deadline) = job.deadline.filter(|_| !options.live) else {
            return std::future::pending().await;
        };
        while let Ok(left) = deadline.duration_since(SystemTime::now()) {
            tokio::time::sleep(left).await;
        }
    };
    let runs = stream::iter((0..planned.len()).take_while(may_start)).map(run_one);
    let done: Vec<_> =
        runs.buffer_unordered(focus.jobs(executor, planned.len())).take_until(cut_off).try_collect().await?;
    let done = BTreeMap::from_iter(done.into_iter().flatten());
    let left = Vec::from_iter(planned.iter().filter(|run| !done.contains_key(&run.order)).map(Planned::left));
    let (mut reports, suspects): (Vec<RunReport>, Vec<_>) = done.into_values().unzip();
    if job.runs > Some(1) && job.shard.is_none() {
        insist_on_a_fault(&mut reports);
    }
    // Shrinking never spends money.
    if loaded.can_play_back() {
        reproduce(&Shrinker { executor, focus, job, options: options.free() }, &mut reports, suspects)
            .await?;
    }
    let stop = executor.stop(loaded);
    match reports.first_mut().and_then(|first| first.chaos.as_mut()) {
        Some(chaos) => chaos.left = left,
        None if left.is_empty() || stop.is_some() => {}
        None => reports.push(nothing_made(&loaded.name, left)),
    }
    reports.extend(stop);
    Ok(reports)
}

/// With a baseline under faults, only what is new or worse fails.
fn judge_planned(judge: &Judge<'_>, loaded: &LoadedScenario, planned: &Planned, run: &Run) -> RunReport {
    let baseline = loaded.faults.as_deref();
    let stored =
        baseline.and_then(|it| it.outcome_of(&planned.schedule.profile.name, planned.cell, planned.case()));
    let nearby = baseline.filter(|_| stored.is_none()).map(|baseline| baseline.findings_at_targets_of(run));
    let judge = judge.clone().knowing(stored.or(nearby.as_ref()));
    let mut report = judge.judge_one(run);
    // A real model's replies differ in length, so only a replay costs what the stored run did.
    if let Some((stored, cell)) = stored.zip(planned.cell).filter(|_| run.ending != Ending::Interrupted) {
        let now = judge.fault_outcome(run, &report, Some((cell, planned.case())));
        let worse = judge.spends_more(stored, &now, run.source != Source::Live).filter(Regression::is_sure);
        report = judge.with_regressions(report, run, worse.as_slice(), &[]);
    }
    if let Some(chaos) = &mut report.chaos {
        (chaos.order, chaos.cell, chaos.explored) = (planned.order, planned.cell, planned.explored);
        (chaos.case, chaos.unfinished) =
            (planned.case().map(str::to_owned), run.ending == Ending::Interrupted);
    }
    if planned.case().is_some() {
        report.drop_cases_not_run();
    }
    report
}
