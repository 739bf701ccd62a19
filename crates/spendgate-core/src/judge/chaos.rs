//! What the runs of a chaos job mean for each other's verdicts, also where the job was divided into shards.

use std::collections::BTreeSet;

use super::Judge;
use super::verdict::{add_finding, conclude, not_run};
use crate::budget::{Check, Finding, Run, Severity, Verdict};
use crate::ledger::FaultKind;
use crate::report::{ChaosReport, HOW_TO_ATTACH_TOOLS, LeftRun, Report, RunReport, Shard};

impl Judge<'_> {
    /// Among many runs, one in which no fault fired proves nothing, and spoils nothing.
    pub fn among_many(self, is_one_of_many: bool) -> Self {
        Self { is_one_of_many, ..self }
    }

    /// Whether a run under faults differs from the stored one in a way that a change to the code could explain. It
    /// must then be compared with an undisturbed run of today's code.
    pub fn needs_an_undisturbed_run(&self, run: &Run) -> bool {
        let rests_on_it = |finding: &Finding| match finding.check {
            Check::HistoryLost | Check::ExtraCall | Check::JobRepeated => true,
            Check::BrokenReplyAccepted => !run.output.is_empty(),
            _ => false,
        };
        run.had_fault() && self.judge_one(run).findings.iter().any(rests_on_it)
    }
}

/// The report of a job whose faults apply to none of the scenario's calls.
pub fn nothing_to_strike(name: &str, faults: &[FaultKind]) -> RunReport {
    let fix = match faults.iter().any(|fault| fault.strikes_tools()) {
        true => HOW_TO_ATTACH_TOOLS,
        false => {
            "Choose another fault. A stream fault needs a streamed request, and a broken call a reply with a call."
        }
    };
    let names = Vec::from_iter(faults.iter().map(|fault| format!(" `{fault}`"))).join(" or");
    let message = format!("no fault{names} can apply to a call of this scenario");
    not_run(name, Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, fix))
}

/// The report of a job that ended before any of its runs had.
pub fn nothing_made(name: &str, left: Vec<LeftRun>) -> RunReport {
    let finding = Finding::new(
        Check::FaultNotFired,
        Severity::Inconclusive,
        "no run was finished in time",
        "Raise --max-time.",
    );
    RunReport { chaos: Some(ChaosReport::with_no_run(left)), ..not_run(name, finding) }
}

/// The report of a dry run, which judges nothing.
pub fn only_counted(name: &str, left: Vec<LeftRun>) -> RunReport {
    let chaos = Some(ChaosReport::with_no_run(left));
    RunReport { name: name.to_owned(), verdict: Verdict::Pass, chaos, ..RunReport::default() }
}

/// If no fault fired in any run of a profile, none of them is excused.
pub fn insist_on_a_fault(runs: &mut [RunReport]) {
    let group = |run: &RunReport| run.chaos.as_ref().map(|chaos| chaos.series().map(str::to_owned));
    let fired = runs.iter().filter(|run| run.chaos.as_ref().is_some_and(ChaosReport::fired));
    let fired: BTreeSet<_> = fired.map(group).collect();
    for run in runs.iter_mut().filter(|run| !fired.contains(&group(run))) {
        let unfired =
            Vec::from_iter(run.findings.iter().filter(|finding| finding.check == Check::FaultNotFired));
        if let [only] = unfired[..]
            && !only.is_serious()
        {
            let message = "no fault fired in any run of this profile";
            let finding = Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, &only.fix);
            add_finding(run, finding);
        }
    }
}

/// Makes a report that of one shard. With more shards than runs, some have nothing to do, and the merged report
/// decides. `may_be_idle` says that there was work, and that nothing but the division can have left none of it.
pub fn as_shard(report: Report, shard: Shard, may_be_idle: bool) -> Report {
    let verdict = if may_be_idle && report.runs.is_empty() { Verdict::Pass } else { report.verdict };
    Report { verdict, shard: Some(shard), ..report }
}

/// Joins reports. The parts of a divided job come out as the whole job would have.
pub fn merge(parts: Vec<Report>) -> Report {
    let shards: Vec<Shard> = parts.iter().filter_map(|part| part.shard).collect();
    let history = Vec::from_iter(parts.iter().flat_map(|part| part.history.clone()));
    let (mut runs, mut skipped, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for part in parts {
        if part.shard.is_none_or(|shard| !seen.contains(&shard)) {
            seen.extend(part.shard);
            runs.extend(part.runs);
            skipped.extend(
                part.skipped.into_iter().filter(|scenario| !skipped.contains(scenario)).collect::<Vec<_>>(),
            );
        }
    }
    if !shards.is_empty() {
        runs.sort_by_key(|run| (run.name.clone(), run.chaos.as_ref().map(|chaos| chaos.order)));
        runs.chunk_by_mut(|a, b| a.name == b.name).for_each(insist_on_a_fault);
        // Every part reports a scenario that cannot be run.
        runs.dedup_by(|a, b| a.name == b.name && a.chaos.is_none() && b.chaos.is_none());
    }
    let count = shards.iter().map(|shard| shard.count).max().unwrap_or_default();
    let mut missing = (1..=count).filter(|&index| !shards.contains(&Shard { index, count })).peekable();
    if missing.peek().is_some() {
        let parts: Vec<_> = missing.take(20).map(|index| format!("{index}/{count}")).collect();
        let message = format!("no report of shard {} was given", parts.join(", "));
        let fix = "Run that shard, and merge its report too.";
        runs.push(not_run("shards", Finding::new(Check::MissingShard, Severity::Inconclusive, message, fix)));
    }
    super::verdict::with_history(conclude(runs, skipped), history)
}
