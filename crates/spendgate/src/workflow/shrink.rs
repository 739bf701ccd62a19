//! Reduces a failing run to the fewest faults that give the same finding.

use spendgate_core::budget::Purpose;
use spendgate_core::chaos::{FaultRule, Profile, Schedule, Times};
use spendgate_core::{Check, Run, Severity};

use super::focus::Focus;
use super::{ChaosJob, Executor};
use crate::Error;
use crate::project::RunOptions;

/// Returns the schedules that may bring a run's failure back: the faults that fired, spelled out, or else its
/// schedule as it was.
pub(super) fn suspects(run: &Run) -> Vec<Schedule> {
    let Some(schedule) = &run.chaos else { return Vec::new() };
    let mut fired: Vec<(usize, FaultRule)> = Vec::new();
    for injection in run.ledger.injections.iter().filter(|injection| injection.applied) {
        let Some(rule_index) = injection.rule else { continue };
        let (rule, call) =
            (&schedule.profile.faults[rule_index], Some(run.ledger.records[injection.record].call));
        match fired.iter_mut().find(|(known, fired_rule)| *known == rule_index && fired_rule.call == call) {
            Some((_, FaultRule { times: Some(Times::Count(times)), .. })) => *times += 1,
            Some(_) => {}
            None => {
                let lasts = rule.times() == Times::Always && rule.until.is_none();
                let times = Some(if lasts { Times::Always } else { Times::Count(1) });
                fired.push((
                    rule_index,
                    FaultRule { call, times, probability: None, from: None, until: None, ..rule.clone() },
                ));
            }
        }
    }
    let spelled_out =
        Profile { faults: fired.into_iter().map(|(_, rule)| rule).collect(), ..schedule.profile.clone() };
    let mut suspects = vec![spelled_out, schedule.profile.clone()];
    suspects.dedup();
    suspects.into_iter().map(|profile| Schedule { profile, seed: schedule.seed }).collect()
}

pub(super) fn is_single_fault(schedule: &Schedule) -> bool {
    let is_least =
        |rule: &FaultRule| rule.call.is_some() && matches!(rule.times(), Times::Count(1) | Times::Always);
    matches!(&schedule.profile.faults[..], [rule] if is_least(rule)) && schedule.profile.quota.is_none()
}

/// The check that is to fail, and the case that is run by itself.
type Goal<'a> = (Check, Option<&'a str>);

pub(super) struct Shrinker<'a, E> {
    pub(super) executor: &'a E,
    pub(super) focus: &'a Focus<'a>,
    pub(super) job: &'a ChaosJob,
    pub(super) options: RunOptions,
}

impl<E: Executor> Shrinker<'_, E> {
    pub(super) fn must_stop(&self) -> bool {
        self.executor.is_interrupted() || self.job.is_out_of_time()
    }

    /// Finds the smallest schedule that still fails. Returns `None` if no suspect brings the failure back.
    pub(super) async fn smallest(
        &self,
        suspects: &[Schedule],
        goal: Goal<'_>,
    ) -> Result<Option<Schedule>, Error> {
        // A comparison with the baseline belongs to one cell, so no other schedule can show it.
        if is_single_fault(&suspects[0]) || goal.0 == Check::WorseUnderFaults {
            return Ok(Some(suspects[0].clone()));
        }
        for mut best in suspects.iter().cloned() {
            if self.fails(&best, goal).await? {
                while self.simplify(&mut best, goal).await? {}
                return Ok(Some(best));
            }
        }
        Ok(None)
    }

    /// Makes one pass, which drops stretches of rules, from halves down to single ones, and then lowers how often
    /// each strikes. Returns whether the schedule got smaller.
    async fn simplify(&self, best: &mut Schedule, goal: Goal<'_>) -> Result<bool, Error> {
        let before = best.profile.clone();
        let mut stretch = best.profile.faults.len();
        while stretch > 0 {
            let mut start = 0;
            while start < best.profile.faults.len() {
                let end = best.profile.faults.len().min(start + stretch);
                if !self
                    .keep_if_it_fails(best, goal, |profile| drop(profile.faults.drain(start..end)))
                    .await?
                {
                    start = end;
                }
            }
            stretch /= 2;
        }
        if best.profile.quota.is_some() {
            self.keep_if_it_fails(best, goal, |profile| profile.quota = None).await?;
        }
        for index in 0..best.profile.faults.len() {
            while let Times::Count(times @ 2..) = best.profile.faults[index].times() {
                let fewer =
                    |profile: &mut Profile| profile.faults[index].times = Some(Times::Count(times - 1));
                if !self.keep_if_it_fails(best, goal, fewer).await? {
                    break;
                }
            }
        }
        Ok(best.profile != before)
    }

    async fn keep_if_it_fails(
        &self,
        best: &mut Schedule,
        goal: Goal<'_>,
        change: impl FnOnce(&mut Profile),
    ) -> Result<bool, Error> {
        let mut smaller = best.clone();
        change(&mut smaller.profile);
        let fails = self.fails(&smaller, goal).await?;
        if fails {
            *best = smaller;
        }
        Ok(fails)
    }

    async fn fails(&self, schedule: &Schedule, (check, case): Goal<'_>) -> Result<bool, Error> {
        if (schedule.profile.faults.is_empty() && schedule.profile.quota.is_none()) || self.must_stop() {
            return Ok(false);
        }
        let loaded = self.focus.on(case);
        self.executor.announce(1);
        let run = self.focus.run_under(self.executor, &self.options, (schedule, case)).await?;
        Ok(loaded
            .judge(Purpose::Gate, false)
            .judge_one(&run)
            .findings
            .iter()
            .any(|finding| finding.check == check && finding.severity == Severity::Fail))
    }
}
