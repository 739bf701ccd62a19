//! Checks the runs of one case, or their totals, against a baseline and its limits.

use std::borrow::Cow;

use super::baseline::Baseline;
use super::change::Change;
use super::check::{CheckContext, Scope};
use super::compare::{Budget, Compared, Side};
use super::end::EndCause;
use super::measured::{Measured, typical};
use super::members::{Cases, Member};
use super::price::{Part, Priced, Prices};
use super::sampled::Judgement;
use super::unrecorded::Unrecorded;
use super::{Assessor, Judge, ladder, stress, verdict};
use crate::analysis::Undisturbed;
use crate::budget::{Ending, Finding, Purpose, Run, Scenario};
use crate::cost::{Cause, Metric, Metrics};
use crate::report::{ChaosReport, Comparison, Entry, RunReport, Sample, TraceEntry};

/// A case or a total, in one run.
pub(super) struct Subject<'r> {
    priced: &'r Priced<'r>,
    /// The part of it that has a baseline, if that is not all.
    compared: Option<&'r Priced<'r>>,
    unrecorded: Option<&'r Unrecorded>,
    end: EndCause,
    /// What was found of its replay.
    found: &'r [Finding],
    /// Its recording, or that of one of its cases, no longer fits, or a tool or the provider is down.
    is_stale: bool,
    is_floor: bool,
    /// Requests came, whether or not they are counted.
    had_requests: bool,
    /// It is a test that has passed in another live run.
    is_flaky: bool,
}

impl<'r> Subject<'r> {
    pub(super) fn alone(priced: &'r Priced<'r>) -> Self {
        Self {
            priced,
            compared: None,
            unrecorded: None,
            end: EndCause::Finished,
            found: &[],
            is_stale: false,
            is_floor: false,
            had_requests: false,
            is_flaky: false,
        }
    }

    pub(super) fn of_case(member: &'r Member<'_>, part: &'r Part<'r>) -> Self {
        Self {
            end: member.end,
            found: &member.findings,
            is_stale: member.is_stale(),
            is_floor: member.is_floor,
            is_flaky: member.has_a_sample,
            ..Self::alone(&part.now)
        }
    }

    pub(super) fn of_total(cases: &'r Cases<'_>, prices: &'r Prices<'r>) -> Self {
        Self {
            priced: &prices.total.now,
            compared: prices.compared.as_ref(),
            unrecorded: prices.unrecorded.as_ref(),
            end: cases.end,
            found: if cases.is_unnamed { &cases.members[0].findings } else { &[] },
            is_stale: cases.members.iter().any(Member::is_stale),
            is_floor: cases.members.iter().any(|member| member.is_floor),
            is_flaky: false,
            had_requests: !cases.is_unnamed && cases.whole.ledger.model_requests().next().is_some(),
        }
    }
}

/// The part of a case's own report that the report of its run has a use for.
#[derive(Clone)]
pub(super) struct CaseResult {
    pub(super) metrics: Metrics,
    pub(super) comparison: Vec<Comparison>,
    pub(super) causes: Vec<Cause>,
    pub(super) findings: Vec<Finding>,
    pub(super) ledger: Vec<Entry>,
}

impl CaseResult {
    pub(super) fn of(report: RunReport) -> Self {
        let RunReport { metrics, mut comparison, causes, findings, mut ledger, .. } = report;
        comparison.shrink_to_fit();
        ledger.shrink_to_fit();
        Self { metrics, comparison, causes, findings, ledger }
    }
}

/// A subject with its figures.
pub(super) struct Weighed<'r> {
    subject: Subject<'r>,
    pub(super) all: Measured<'r>,
    compared: Option<Measured<'r>>,
}

impl<'r> Weighed<'r> {
    /// What is compared with the baseline.
    pub(super) fn compared(&self) -> &Measured<'r> {
        self.compared.as_ref().unwrap_or(&self.all)
    }

    fn side(&self) -> Side<'_> {
        let compared = self.compared().side();
        Side {
            comparable: compared.comparable,
            beyond_retries: compared.beyond_retries,
            with_new_cases: self.compared.is_some().then_some(&self.all.comparable),
            unrecorded: self.subject.unrecorded,
            is_floor: self.subject.is_floor,
            ..self.all.side()
        }
    }
}

impl<'a> Assessor<'a> {
    pub(super) fn new(
        judge: &'a Judge<'a>,
        scenario: &'a Scenario,
        baseline: Option<&'a Baseline>,
        scope: Scope,
    ) -> Self {
        // With nothing to be compared with, only what was written down is a limit.
        let has_no_baseline = baseline.is_none() && judge.purpose == Purpose::Gate;
        Self {
            judge,
            scenario,
            baseline,
            scope,
            samples: None,
            purpose: if has_no_baseline { Purpose::Meter } else { judge.purpose },
        }
    }

    pub(super) fn with_samples(self, samples: Option<&'a Judgement>) -> Self {
        Self { samples, ..self }
    }

    pub(super) fn measure<'r>(&self, subject: Subject<'r>) -> Weighed<'r> {
        let measure = |priced| Measured::of(priced, self.purpose, self.scenario, self.judge.pricing);
        Weighed { all: measure(subject.priced), compared: subject.compared.map(measure), subject }
    }

    /// A report for each run, with its own findings and those of the set.
    pub(super) fn reports(&self, subjects: Vec<Subject<'_>>) -> Vec<RunReport> {
        let runs = Vec::from_iter(subjects.into_iter().map(|subject| self.measure(subject)));
        let has_ended_well = |run: &&Weighed<'_>| run.all.run.completed();
        let completed = runs.iter().filter(has_ended_well).count();
        let completion_rate = completed as f64 / runs.len() as f64;
        // What a failed run spent says nothing of what the task costs.
        let counted = Vec::from_iter(runs.iter().filter(|run| has_ended_well(run) || completed == 0));
        let Some(typical) = typical(&counted, |run| &run.all.bill.metrics) else { return Vec::new() };
        // A replay that ended early, or that is stale, shows some of the cost. What it lacks is not saved.
        let is_partial = runs
            .iter()
            .any(|run| run.all.mode.must_follow_recording() && (completed == 0 || run.subject.is_stale));
        let met_an_outage = completed == 0
            && runs.iter().any(|run| {
                !run.all.mode.had_fault() && run.all.run.ledger.provider_errors().next().is_some()
            });
        let is_partial = is_partial || met_an_outage;

        let compared = self.compare(&counted, completion_rate, is_partial);
        let notes = [
            compared.notes.clone(),
            self.notes(&typical.all, &Vec::from_iter(counted.iter().map(|run| &run.all))),
        ]
        .concat();
        let change = self.change(typical.compared(), &compared.rows, is_partial);
        let report = |(index, run): (usize, &Weighed<'_>)| {
            let of_samples = self.samples.map_or(&[][..], |samples| &samples.drafts);
            let drafts = [&*self.drafts(run, completion_rate), &compared.findings, of_samples].concat();
            let graded = self.judge.grade(
                drafts,
                run.all.run,
                run.all.mode,
                self.baseline.map(|baseline| &baseline.known),
            );
            let sample =
                (runs.len() > 1).then_some(Sample { number: index + 1, runs: runs.len(), completed });
            RunReport {
                sample,
                ..self.report(
                    &run.all,
                    [graded, run.subject.found.to_vec()].concat(),
                    &compared,
                    &change,
                    &notes,
                )
            }
        };
        runs.iter().enumerate().map(report).collect()
    }

    fn compare(&self, counted: &[&Weighed<'_>], completion_rate: f64, is_partial: bool) -> Compared {
        if counted.iter().all(|run| run.all.bill.metrics.requests == 0 && run.subject.unrecorded.is_none()) {
            return Compared::default();
        }
        let budget = Budget {
            scenario: self.scenario,
            baseline: self.baseline,
            mode: counted[0].all.mode,
            scope: self.scope,
            sides: counted.iter().map(|run| run.side()).collect(),
            completion_rate,
            may_be_short: is_partial,
            samples: self.samples,
        };
        budget.compare()
    }

    /// What the checks see in one run, before it is graded.
    pub(super) fn drafts(&self, run: &Weighed<'_>, completion_rate: f64) -> Vec<Finding> {
        let Weighed { subject, all: measured, .. } = run;
        let floor = ladder::floor(self.scenario);
        let is_sampled =
            measured.mode.is_live() && completion_rate > 0.0 && measured.run.ending != Ending::Interrupted;
        let context = CheckContext {
            run: measured.run,
            metrics: &measured.bill.metrics,
            cold: &measured.cold.metrics,
            trace: &measured.trace,
            scenario: self.scenario,
            baseline: self.baseline,
            undisturbed: self.undisturbed(measured),
            mode: measured.mode,
            scope: self.scope,
            custom_checks: self.judge.custom_checks,
            pricing: self.judge.pricing,
            estimator: &measured.estimator,
            provider_caches: measured.provider_caches,
            end: subject.end,
            is_stale: subject.is_stale,
            is_floor: subject.is_floor,
            had_requests: subject.had_requests,
            may_fail: subject.is_flaky || (is_sampled && floor.is_some()),
        };
        let is_often_enough =
            measured.mode.is_live() && floor.map_or(completion_rate > 0.0, |floor| completion_rate >= floor);
        let under_load = self.judge.load.map(|load| stress::findings(load, measured, is_often_enough));
        context.findings(under_load.unwrap_or_default())
    }

    /// Only a case is compared, and only under faults or where it may have repeated a call to another host.
    fn undisturbed<'r>(&'r self, measured: &Measured<'r>) -> Option<Undisturbed<'r>> {
        let run = measured.run;
        let calls_hosts = || run.recording.is_some() && measured.trace.tools.iter().any(|tool| tool.is_http);
        if !self.scope.is_case || !(measured.mode.had_fault() || calls_hosts()) {
            return None;
        }
        let recorded = run.recording.as_ref().filter(|recording| !recording.is_empty());
        let stored = recorded.map(|it| it.ledger()).or(self.baseline.map(|baseline| &*baseline.requests));
        let (ledger, output) =
            run.undisturbed.as_ref().map(|usual| (&usual.ledger, &*usual.output)).or(stored.zip(Some("")))?;
        Some(Undisturbed::new(ledger, output, &run.ledger))
    }

    fn report(
        &self,
        one: &Measured<'_>,
        findings: Vec<Finding>,
        compared: &Compared,
        change: &Change,
        notes: &[String],
    ) -> RunReport {
        let (run, pricing) = (one.run, self.judge.pricing);
        let (ledger, tools) = one.entries_and_tools();
        let advice = self.advice(one);
        let on_savings = advice.as_ref().and_then(|advice| advice.note(one.bill.metrics.cost_usd));
        let (savings, savings_together) = advice.map(|advice| (advice.savings, advice.together)).unzip();
        let has_sites = self.scope.is_total
            && !one.mode.is_under_chaos()
            && (run.ledger.has_prompts() || savings.is_some());
        let steps = if self.judge.lists_tool_trace { &one.trace.steps[..] } else { &[] };
        let report = RunReport {
            name: self.judge.name.to_owned(),
            completed: (run.ending != Ending::Unknown).then(|| run.completed() && !run.failed_a_test),
            source: run.source,
            seconds: run.took.as_millis() as f64 / 1000.0,
            metrics: one.bill.metrics.clone(),
            agents: one.agents(),
            sites: if has_sites { one.sites(pricing) } else { Vec::new() },
            savings,
            savings_together: savings_together.flatten(),
            models: one.models(pricing),
            tools,
            tool_trace: steps.iter().map(|step| TraceEntry::of(&one.trace, step)).collect(),
            upstreams: one.upstreams(),
            comparison: compared.rows.clone(),
            causes: change.causes.clone(),
            monthly_change_usd: change.monthly_usd.map(|dollars| format!("{dollars:.2}")),
            tool_sequence_diff: change.tool_sequence_diff.clone(),
            notes: notes.iter().cloned().chain(on_savings).collect(),
            ledger,
            chaos: run.chaos.as_ref().map(|schedule| ChaosReport::of(schedule, run)),
            ..RunReport::default()
        };
        verdict::with_findings(report, findings)
    }
}

impl Judge<'_> {
    /// How far each limited figure of a case is below its limit, if the recorded replies are taken as they are.
    pub(super) fn room(&self, member: &Member<'_>, run: &Run, is_unnamed: bool) -> Vec<(Metric, f64)> {
        let baseline = member.baseline().map(|stored| Baseline::alone(stored, run.source, self.pricing));
        let part = self.part(Cow::Borrowed(run), baseline);
        let scenario = if is_unnamed { self.scenario.clone() } else { self.scenario.of_case(&member.name) };
        let assessor = Assessor::new(self, &scenario, part.baseline.as_ref(), Scope::CASE);
        assessor.compare(&[&assessor.measure(Subject::alone(&part.now))], 1.0, false).room
    }
}
