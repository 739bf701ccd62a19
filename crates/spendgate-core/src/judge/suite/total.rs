//! The total of a suite's cases. They share one prompt cache here, so that it shows when they stop sharing it.

use std::sync::Arc;

use super::Judged;
use super::members::Member;
use crate::budget::{Baseline, Check, Ending, Outcome, Purpose, Run, StoredCase, Suite};
use crate::judge::check::Scope;
use crate::judge::{Judge, verdict};
use crate::ledger::{Ledger, Offsets, Source};
use crate::replay::{Recording, billing};
use crate::report::{CaseStatus, RunReport};

/// Ledgers in a row, each with the recording that it was fitted to.
#[derive(Default)]
struct Joined {
    ledger: Ledger,
    recorded: Ledger,
    offsets: [Offsets; 2],
}

impl Joined {
    fn of<'r>(parts: impl Iterator<Item = (&'r str, &'r Ledger, Option<&'r Arc<Recording>>)>) -> Self {
        let mut joined = Self::default();
        for (case, ledger, recording) in parts {
            let parts =
                [(&mut joined.ledger, Some(ledger)), (&mut joined.recorded, recording.map(|it| it.ledger()))];
            for ((all, part), offsets) in parts.into_iter().zip(&mut joined.offsets) {
                if let Some(part) = part {
                    all.append_case(case, part, offsets);
                }
            }
            joined.offsets.iter_mut().for_each(|offsets| offsets.exchanges = joined.recorded.records.len());
        }
        joined
    }
}

impl Judge<'_> {
    /// The baseline of all of a suite's cases together, by which a run is capped.
    pub fn total_of(&self, suite: &Suite) -> Baseline {
        self.total_baseline(suite.0.values(), Source::Replay)
    }

    fn total_baseline<'s>(&self, cases: impl Iterator<Item = &'s StoredCase>, source: Source) -> Baseline {
        let joined = Joined::of(cases.map(|case| {
            (&*case.held_to.baseline.case, case.held_to.ledger(), Some(&case.held_to.recording))
        }));
        self.baseline_of(
            &joined.ledger,
            &Arc::new(Recording::holding(joined.recorded, self.pricing.date)),
            source,
        )
    }

    /// A report for each run. Its comparison is of the cases that both sides have, and its figures are of all.
    pub(super) fn judge_totals(&self, runs: &[Run], judged: &[Vec<Judged<'_>>]) -> Vec<RunReport> {
        let is_compared = |member: &Member<'_>| member.status == CaseStatus::Compared && member.run.is_some();
        let totals = |is_counted: &dyn Fn(&Member<'_>) -> bool| {
            Vec::from_iter(runs.iter().zip(judged).map(|(run, cases)| self.total_run(run, cases, is_counted)))
        };
        let all = totals(&|_| true);
        let first = || judged[0].iter().map(|(member, _)| member);
        let judge = Judge { scope: Scope::Total, suite: None, ..self.clone() };
        // The baseline of a commit from before the cases is one of the whole run.
        if self.baseline.is_some() || !first().any(is_compared) {
            let purpose = if self.baseline.is_none() && self.purpose == Purpose::Gate {
                Purpose::Meter
            } else {
                self.purpose
            };
            let mut reports = Judge { purpose, ..judge }.judge(&all);
            // Calls did come, though none of them is counted.
            for (report, _) in reports
                .iter_mut()
                .zip(runs)
                .filter(|(it, run)| it.ledger.is_empty() && !run.ledger.records.is_empty())
            {
                verdict::revise(report, |findings| {
                    findings.retain(|finding| finding.check != Check::NoCalls)
                });
            }
            return reports;
        }
        let stored = first().filter(|member| is_compared(member)).filter_map(|member| Some(member.stored?.1));
        let held = |source| Judge { baseline: Some(self.total_baseline(stored, source)), ..judge.clone() };
        if first().all(|member| member.run.is_none() || is_compared(member)) {
            return held(all[0].source).judge(&all);
        }
        let compared = totals(&is_compared);
        let described = Judge { purpose: Purpose::Meter, ..judge.clone() }.judge(&all);
        let with_all_figures = |(mut report, all): (RunReport, RunReport)| {
            // What the workflow asks for, or what passes a cap, may be in a new case.
            let is_relative = |check| {
                matches!(
                    check,
                    Check::OverLimit
                        | Check::Amplification
                        | Check::TooNoisy
                        | Check::UnknownFigure
                        | Check::Unpriced
                        | Check::LoosePrice
                )
            };
            report.findings.retain(|finding| is_relative(finding.check));
            let findings = Vec::from_iter(all.findings.iter().filter(|it| !is_relative(it.check)).cloned());
            report.findings.extend(findings);
            RunReport {
                metrics: all.metrics,
                agents: all.agents,
                sites: all.sites,
                savings: all.savings,
                savings_together: all.savings_together,
                models: all.models,
                tools: all.tools,
                tool_trace: all.tool_trace,
                upstreams: all.upstreams,
                source: all.source,
                ..report
            }
        };
        held(compared[0].source)
            .with_advice(None)
            .judge(&compared)
            .into_iter()
            .zip(described)
            .map(with_all_figures)
            .collect()
    }

    fn total_run(&self, whole: &Run, cases: &[Judged<'_>], is_counted: &dyn Fn(&Member<'_>) -> bool) -> Run {
        let runs = || {
            cases
                .iter()
                .filter(|(member, _)| is_counted(member))
                .filter_map(|(member, _)| Some((&*member.name, member.run.as_ref()?)))
        };
        let Joined { mut ledger, recorded, .. } =
            Joined::of(runs().map(|(name, run)| (name, &run.ledger, run.recording.as_ref())));
        (ledger.mcp, ledger.breaker) = (whole.ledger.mcp.clone(), whole.ledger.breaker.clone());
        let is_live = runs().any(|(_, run)| run.source == Source::Live)
            || (whole.source == Source::Live && whole.replayed.is_none());
        let recording = (!is_live).then(|| Arc::new(Recording::holding(recorded, self.pricing.date)));
        // By itself, each changed case was billed for writing what they share.
        if let Some(recording) = &recording {
            billing::correct_cached_share(&mut ledger, recording, &recording.estimator(), self.pricing.book);
        }
        Run {
            ledger,
            ending: if is_failure_explained(whole, cases) {
                Ending::Completed
            } else {
                with_failed_test(whole)
            },
            source: if is_live { Source::Live } else { Source::Replay },
            recording,
            suite: None,
            replayed: None,
            verified: whole.verified,
            in_process: whole.in_process,
            replays_tools: whole.replays_tools,
            last_stderr: whole.last_stderr.clone(),
            escapes: whole.escapes.clone(),
            chaos: whole.chaos.clone(),
            has_cost_cap: whole.has_cost_cap,
            took: whole.took,
            start_up: whole.start_up,
            failed_a_test: whole
                .suite
                .iter()
                .flat_map(|it| it.outcomes.values())
                .any(|it| matches!(it, Outcome::Failed(_))),
            scrubber: whole.scrubber.clone(),
            files: whole.files.clone(),
            ..Run::default()
        }
    }
}

/// Whether the command failed only through cases that answer for it themselves, or that had to be turned away.
fn is_failure_explained(whole: &Run, cases: &[Judged<'_>]) -> bool {
    let (Ending::Failed(_), Some(suite)) = (&whole.ending, &whole.suite) else { return false };
    let members = || cases.iter().map(|(member, _)| member);
    let mut failed =
        suite.outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Failed(_))).peekable();
    let was_turned_away = |member: &Member<'_>| member.run.is_none() && member.stored.is_none();
    let has_died =
        suite.outcomes.iter().any(|(name, it)| *it == Outcome::Unfinished && suite.cases.contains_key(name));
    (failed.peek().is_some() || has_died || members().any(was_turned_away))
        && failed.all(|(name, _)| members().any(|member| member.name == *name))
}

/// The run's ending, with a test that failed. One that calls no model is not a case, so nothing else names it.
fn with_failed_test(whole: &Run) -> Ending {
    let failed = whole
        .suite
        .iter()
        .flat_map(|suite| suite.outcomes.iter().filter(|(name, _)| !suite.cases.contains_key(*name)));
    let mut failed = failed.filter_map(|(name, outcome)| match outcome {
        Outcome::Failed(why) => Some(format!("{name} failed ({why})")),
        _ => None,
    });
    match (&whole.ending, failed.next()) {
        (Ending::Failed(how), Some(test)) => Ending::Failed(format!("{test}, and {how}")),
        (ending, _) => ending.clone(),
    }
}
