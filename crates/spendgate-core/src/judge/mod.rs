//! From runs to their verdicts and reports, and to the baseline that they would make.
//!
//! No verdict is set outside this folder.

mod advice;
mod change;
mod chaos;
mod check;
mod compare;
mod describe;
mod ladder;
mod measured;
mod next;
mod notes;
mod severity;
mod snapshot;
mod stress;
mod suite;
mod verdict;

use jiff::Timestamp;

pub use self::advice::CalledTools;
use self::change::Change;
pub use self::chaos::{
    as_shard, insist_on_a_fault, mark_flaky, may_be_chance, merge, nothing_made, nothing_to_strike,
    only_counted,
};
use self::check::{CheckContext, Scope};
pub use self::check::{CustomCheck, LedgerView, TracedCall};
use self::compare::{Budget, Compared};
use self::measured::{Measured, typical};
pub use self::snapshot::Snapshot;
pub use self::stress::Climb;
pub use self::suite::{CaseChanges, Payment};
pub use self::verdict::{conclude, not_run, with_history};
use crate::budget::{Baseline, Check, Ending, Finding, Purpose, Run, Scenario, Selection, Severity, Suite};
use crate::cost::{Metric, PriceBook, Pricing};
use crate::report::{ChaosReport, Next, RunReport, Sample, TraceEntry};

#[derive(Clone, Debug)]
pub struct Judge<'a> {
    name: &'a str,
    scenario: &'a Scenario,
    baseline: Option<Baseline>,
    pricing: Pricing<'a>,
    purpose: Purpose,
    custom_checks: &'a [CustomCheck],
    scope: Scope,
    suite: Option<&'a Suite>,
    selection: Selection,
    /// With these, reports list their savings.
    called_tools: Option<CalledTools>,
    lists_tool_trace: bool,
}

/// What the judge makes of a set of runs, before their reports are written.
#[derive(Default)]
struct Assessment<'r> {
    /// Each run, with its own findings and those of the set.
    runs: Vec<(Measured<'r>, Vec<Finding>)>,
    compared: Compared,
    change: Change,
}

impl<'a> Judge<'a> {
    /// The baseline and the runs are both priced by `book`, at `date`.
    pub fn new(
        name: &'a str,
        scenario: &'a Scenario,
        baseline: Option<&Baseline>,
        (book, date): (&'a PriceBook, Timestamp),
        purpose: Purpose,
    ) -> Self {
        let pricing = Pricing { book, date };
        let baseline = baseline.map(|baseline| baseline.repriced(pricing));
        Self {
            name,
            scenario,
            baseline,
            pricing,
            purpose,
            custom_checks: &[],
            scope: Scope::Run,
            suite: None,
            selection: Selection::default(),
            called_tools: None,
            lists_tool_trace: true,
        }
    }

    pub fn with_checks(self, custom_checks: &'a [CustomCheck]) -> Self {
        Self { custom_checks, ..self }
    }

    /// For reports that are only printed, which never show it. The checks still see every call.
    pub fn without_tool_trace(self) -> Self {
        Self { lists_tool_trace: false, ..self }
    }

    /// The stored cases, if there are any, and which cases are to be judged.
    pub fn with_cases(self, suite: Option<&'a Suite>, selection: &Selection) -> Self {
        Self { suite, selection: selection.clone(), ..self }
    }

    pub fn judge_one(&self, run: &Run) -> RunReport {
        self.judge(std::slice::from_ref(run)).remove(0)
    }

    /// Judges runs of one scenario together. Each gets a report, with its own findings and those of the set.
    pub fn judge(&self, runs: &[Run]) -> Vec<RunReport> {
        if runs.iter().any(|run| run.suite.is_some()) {
            return self.judge_suite(runs);
        }
        self.reports(self.assess(runs))
    }

    /// The report of a scenario that has nothing to be held to.
    pub fn without_baseline(name: &str, scenario: &Scenario) -> RunReport {
        let fix = "Make one, and commit it with its recording.";
        let finding =
            Finding::new(Check::NoBaseline, Severity::Inconclusive, "this scenario has no baseline yet", fix);
        let next = Next::new("To make one", next::refresh_command(name, scenario, true));
        RunReport { next: Some(next), ..not_run(name, finding) }
    }

    fn assess<'r>(&self, runs: &'r [Run]) -> Assessment<'r> {
        let measure =
            |run| Measured::of(run, self.purpose, self.scenario, self.baseline.as_ref(), self.pricing);
        let measured: Vec<Measured<'r>> = runs.iter().map(measure).collect();
        let completed = runs.iter().filter(|run| run.completed()).count();
        // What a failed run spent says nothing of what the task costs.
        let counted: Vec<_> = measured.iter().filter(|it| it.run.completed() || completed == 0).collect();
        let Some(typical) = typical(&counted) else { return Assessment::default() };
        let mut compared = self.compare(&counted, completed as f64 / runs.len() as f64);
        compared.notes.extend(self.notes(typical, &counted));
        let change = self.change(typical, &compared.rows);
        let with_findings = |one: Measured<'r>| {
            let mut findings = self.findings(&one, &compared.room);
            findings.extend(compared.findings.iter().cloned());
            self.weigh(&mut findings, &one, completed > 0);
            (one, findings)
        };
        let runs = measured.into_iter().map(with_findings).collect();
        let mut assessment = Assessment { runs, compared, change };
        let is_unfinished = |(one, findings): &(Measured<'_>, Vec<Finding>)| {
            one.mode.must_follow_recording() && (completed == 0 || severity::is_stale(findings))
        };
        if assessment.runs.iter().any(is_unfinished) {
            assessment.change.claim_no_saving(&mut assessment.compared.rows);
        }
        assessment
    }

    fn compare(&self, counted: &[&Measured<'_>], completion_rate: f64) -> Compared {
        if counted.iter().all(|measured| measured.bill.metrics.requests == 0) {
            return Compared::default();
        }
        let budget = Budget {
            scenario: self.scenario,
            baseline: self.baseline.as_ref(),
            mode: counted[0].mode,
            scope: self.scope,
            sides: counted.iter().map(|measured| measured.side()).collect(),
            completion_rate,
        };
        budget.compare()
    }

    fn findings(&self, measured: &Measured<'_>, room: &[(Metric, f64)]) -> Vec<Finding> {
        let cx = CheckContext {
            run: measured.run,
            metrics: &measured.bill.metrics,
            cold: &measured.cold.metrics,
            trace: &measured.trace,
            scenario: self.scenario,
            baseline: self.baseline.as_ref(),
            mode: measured.mode,
            scope: self.scope,
            custom_checks: self.custom_checks,
            pricing: self.pricing,
            estimator: &measured.estimator,
            provider_caches: measured.provider_caches,
            room,
        };
        cx.findings()
    }

    fn reports(&self, Assessment { runs, compared, change }: Assessment<'_>) -> Vec<RunReport> {
        let (count, completed) = (runs.len(), runs.iter().filter(|(one, _)| one.run.completed()).count());
        let report = |(index, (one, mut findings)): (usize, (Measured<'_>, Vec<Finding>))| {
            verdict::sort(&mut findings);
            if one.mode.only_describes() && findings.iter().all(|it| it.check != Check::NoCalls) {
                findings.iter_mut().for_each(|finding| finding.severity = Severity::Warn);
            }
            let (run, (ledger, tools)) = (one.run, one.entries_and_tools());
            let advice = self.advice(&one);
            let on_savings = advice.as_ref().and_then(|it| it.note(one.bill.metrics.cost_usd));
            let (savings, savings_together) = advice.map(|it| (it.savings, it.together)).unzip();
            let has_prompts = run.ledger.model_requests().any(|record| !record.request.prompt.is_empty());
            let has_sites =
                self.scope != Scope::Case && !one.mode.is_under_chaos() && (has_prompts || savings.is_some());
            let steps = if self.lists_tool_trace { &one.trace.steps[..] } else { &[] };
            RunReport {
                name: self.name.to_owned(),
                verdict: verdict::verdict_of(&findings),
                completed: (run.ending != Ending::Unknown).then(|| run.completed() && !run.failed_a_test),
                source: run.source,
                seconds: run.took.as_millis() as f64 / 1000.0,
                metrics: one.bill.metrics.clone(),
                agents: one.agents(),
                sites: if has_sites { one.sites(self.pricing) } else { Vec::new() },
                savings,
                savings_together: savings_together.flatten(),
                models: one.models(self.pricing),
                tools,
                tool_trace: steps.iter().map(|step| TraceEntry::of(&one.trace, step)).collect(),
                upstreams: one.upstreams(),
                comparison: compared.rows.clone(),
                causes: change.causes.clone(),
                monthly_change_usd: change.monthly_usd.clone(),
                tool_sequence_diff: change.tool_sequence_diff.clone(),
                next: self.next(one.mode, &findings, &compared.rows, self.cost_to_record(run, &findings)),
                findings,
                notes: compared.notes.iter().cloned().chain(on_savings).collect(),
                ledger,
                sample: (count > 1).then_some(Sample { number: index + 1, runs: count, completed }),
                chaos: run.chaos.as_ref().map(|schedule| ChaosReport::of(schedule, run)),
                ..RunReport::default()
            }
        };
        runs.into_iter().enumerate().map(report).collect()
    }
}

#[cfg(test)]
mod tests;
