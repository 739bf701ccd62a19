//! Measures a run under a fault for the baseline under faults, and holds later runs to what that has.

use std::collections::{BTreeMap, BTreeSet};

use super::Judge;
use super::verdict::with_findings;
use crate::analysis::Undisturbed;
use crate::budget::{Check, Finding, Mode, OUTSIDE, Run, Setting, Severity};
use crate::chaos::Cell;
use crate::cost::Metric;
use crate::ledger::{FailureKind, Record, Usd};
use crate::report::{Next, RunReport};
use crate::stored::{FaultBaseline, FaultOutcome};
use crate::util::text;

/// What a cost may grow by, unless the scenario gives a limit of its own.
const COST_GROWTH: f64 = 0.1;

/// What a finding is stored under, and its size where that is a fair measure of it.
fn name_and_size(finding: &Finding) -> (String, f64) {
    use Check::{Amplification, DoubleEffect, HopelessRetry, RetryStorm, ToolRerun};
    let size = match finding.check {
        RetryStorm | HopelessRetry | DoubleEffect | ToolRerun => finding.observed,
        Amplification => finding.observed.zip(finding.allowed).map(|(now, most)| rounded(now / most)),
        _ => None,
    };
    let tool = finding.tool.as_ref().map(|tool| format!(" {tool}")).unwrap_or_default();
    (format!("{}{tool}", finding.check), size.unwrap_or(1.0))
}

fn rounded(factor: f64) -> f64 {
    (factor * 100.0).round() / 100.0
}

fn keep_largest(sizes: &mut BTreeMap<String, f64>, (name, size): (String, f64)) {
    sizes.entry(name).and_modify(|known| *known = known.max(size)).or_insert(size);
}

fn all_findings(report: &RunReport) -> impl Iterator<Item = &Finding> {
    report.findings.iter().chain(report.cases.iter().flat_map(|case| &case.findings))
}

impl FaultOutcome {
    /// Whether it has this finding, at least as serious and as large.
    pub(super) fn has(&self, finding: &Finding) -> bool {
        let (name, size) = name_and_size(finding);
        let leeway = if finding.check == Check::Amplification { 1.0 + COST_GROWTH } else { 1.0 };
        let warning = self.warnings.get(&name).filter(|_| finding.severity == Severity::Warn);
        self.failures.get(&name).or(warning).is_some_and(|stored| size <= stored * leeway)
    }
}

impl FaultBaseline {
    /// What was stored for this very run: that of a cell in a case, or else that of a profile.
    pub fn outcome_of(&self, profile: &str, cell: Option<Cell>, case: Option<&str>) -> Option<&FaultOutcome> {
        let is_that_run = |stored: &&FaultOutcome| match cell {
            Some(_) => stored.cell == cell && stored.case.as_deref() == case,
            None => stored.cell.is_none() && stored.target == profile,
        };
        // The gate's own run of a cell has a shorter silence than a sweep's, so it only stands in for that.
        self.outcomes.iter().filter(is_that_run).min_by_key(|stored| stored.gated)
    }

    /// The findings that are known for a run which is not stored itself: those of the call sites and the tools that
    /// it struck, under any fault.
    pub fn findings_at_targets_of(&self, run: &Run) -> FaultOutcome {
        let mut known = FaultOutcome::default();
        for (case, _, part) in run.cases() {
            for struck in part.ledger.records.iter().filter(|record| record.fault.is_some()) {
                let target = struck.request.name_of_target(&run.scrubber);
                for (stored, cell) in self.outcomes.iter().filter_map(|stored| Some((stored, stored.cell?))) {
                    let is_that_call = stored.case.as_deref().unwrap_or(OUTSIDE) == case
                        && cell.call == struck.call
                        && struck.can_meet(cell.kind);
                    if stored.target != target && !is_that_call {
                        continue;
                    }
                    // Only a profile can expect the task to be completed.
                    let gives_up = !stored.completed && !cell.persistent && struck.fault == Some(cell.kind);
                    let failures = stored.failures.clone().into_iter();
                    let failures = failures.chain(gives_up.then(|| (Check::Incomplete.to_string(), 1.0)));
                    failures.for_each(|failure| keep_largest(&mut known.failures, failure));
                    stored.warnings.clone().into_iter().for_each(|it| keep_largest(&mut known.warnings, it));
                }
            }
        }
        known
    }
}

/// One way in which a run is worse than the stored one.
#[derive(Clone, Debug)]
pub struct Regression {
    target: String,
    cell: Cell,
    /// It completes the sentence "under this fault, the target…".
    what: String,
    /// The run may be no worse, but that cannot be shown.
    is_unknown: bool,
}

impl<'a> Judge<'a> {
    /// Takes the findings of this stored run as known.
    pub fn knowing(self, stored: Option<&'a FaultOutcome>) -> Self {
        Self { known_under_faults: stored, ..self }
    }

    /// What a run under faults came to. `report` is its own, and `struck` the cell and the case that it is of.
    pub fn fault_outcome(
        &self,
        run: &Run,
        report: &RunReport,
        struck: Option<(Cell, Option<&str>)>,
    ) -> FaultOutcome {
        let mut outcome =
            FaultOutcome { completed: report.completed == Some(true), ..FaultOutcome::default() };
        for finding in all_findings(report).filter(|finding| finding.harm.is_some()) {
            let sizes = if finding.is_serious() { &mut outcome.failures } else { &mut outcome.warnings };
            keep_largest(sizes, name_and_size(finding));
        }
        let Some((cell, case)) = struck else {
            return FaultOutcome {
                target: run.chaos.iter().map(|it| &*it.profile.name).collect(),
                ..outcome
            };
        };
        let part = case.and_then(|case| run.parts.get(case)).map_or(run, |case| &case.run);
        let is_attempt = |record: &&Record| record.call == cell.call && record.can_meet(cell.kind);
        let attempts = Vec::from_iter(part.ledger.records.iter().filter(is_attempt));
        let (cost_usd, cost_factor) = self.cost_of_the_fault(part);
        FaultOutcome {
            target: attempts
                .iter()
                .take(1)
                .map(|first| first.request.name_of_target(&run.scrubber))
                .collect(),
            case: case.map(|case| run.scrubber.scrub(case)),
            cell: Some(cell),
            attempts: attempts.iter().filter(|record| !record.failed_with(FailureKind::Refused)).count(),
            stopped: attempts.iter().any(|record| record.failed_with(FailureKind::Refused)),
            cost_usd,
            cost_factor,
            ..outcome
        }
    }

    /// What the model calls cost that were struck, repeated, sent to another model or added, and that as a multiple
    /// of what they cost undisturbed.
    fn cost_of_the_fault(&self, run: &Run) -> (Option<Usd>, Option<f64>) {
        let Some(usual) = run.undisturbed.as_ref().filter(|_| !run.got_synthetic_reply()) else {
            return (None, None);
        };
        let (undisturbed, records) = (Undisturbed::new(&usual.ledger, "", &run.ledger), &run.ledger.records);
        let (mut now, mut then) = (Vec::new(), Vec::new());
        for call in run.ledger.calls() {
            let (own, usual) =
                (call.iter().map(|&index| &records[index]), undisturbed.attempts_like(call[0]));
            let usual = Vec::from_iter(usual);
            let differs = |record: &Record| {
                record.fault.is_some() || usual.iter().all(|it| it.request.model != record.request.model)
            };
            if call.len() > usual.len() || own.clone().any(differs) {
                now.extend(own.filter(|record| record.was_billed()));
                then.extend(usual.into_iter().filter(|record| record.was_billed()));
            }
        }
        let [cost, usual_cost] = [&now, &then]
            .map(|side| side.iter().map(|record| self.pricing.cost(record)).sum::<Option<Usd>>());
        let models = BTreeSet::from_iter(now.iter().chain(&then).map(|record| &record.request.model));
        let tokens =
            |side: &[&Record]| side.iter().map(|it| it.bill.main_usage().total_tokens() as f64).sum();
        let amounts = match cost.zip(usual_cost) {
            Some((now, then)) => Some((now.dollars(), then.dollars())),
            // The tokens of one model are as good a measure as its price.
            None => (models.len() == 1).then(|| (tokens(&now), tokens(&then))),
        };
        (cost, amounts.map(|(now, then)| if then > 0.0 { rounded(now / then) } else { 1.0 }))
    }

    /// How a run makes more attempts than the stored one, or costs more. Without `is_whole`, its case did not get to
    /// its end even undisturbed, so that only the attempts can be compared.
    pub fn spends_more(
        &self,
        stored: &FaultOutcome,
        now: &FaultOutcome,
        is_whole: bool,
    ) -> Option<Regression> {
        let (cell, target) = (now.cell?, now.target.clone());
        let worse = |what, is_unknown| Some(Regression { target, cell, what, is_unknown });
        if !stored.stopped && (now.attempts > stored.attempts || now.stopped) {
            let at_least = if now.stopped { "at least " } else { "" };
            let attempts = text::count(now.attempts, "attempt");
            return worse(
                format!("gets {at_least}{attempts}, where the baseline has {}", stored.attempts),
                false,
            );
        }
        let then = stored.cost_factor.filter(|_| is_whole && !stored.stopped)?;
        let Some(factor) = now.cost_factor else {
            return worse(
                "has a cost that is not known, for want of a recorded reply or of a price".into(),
                true,
            );
        };
        let growth = self.scenario.limits.get(&Metric::CostUsd).and_then(|limit| limit.growth);
        let most = 1.0 + growth.unwrap_or(COST_GROWTH);
        // The factor also rises where only the usual model has become cheaper.
        let costs = now.cost_usd.zip(stored.cost_usd).map(|(now, then)| [now.dollars(), then.dollars()]);
        if factor <= then * most || costs.is_some_and(|[now, then]| now <= then * most) {
            return None;
        }
        let dollars =
            costs.map(|costs| costs.map(text::dollars)).map(|[now, then]| format!(" ({then} → {now})"));
        let what = format!("costs {factor} times as much as undisturbed, where the baseline has {then}");
        worse(what + &dollars.unwrap_or_default(), false)
    }

    /// The worst finding of a run that the stored one lacks, unless the undisturbed run has it too.
    pub fn new_finding(
        &self,
        (stored, now): (&FaultOutcome, &FaultOutcome),
        report: &RunReport,
        undisturbed: &RunReport,
    ) -> Option<Regression> {
        let is_new = |finding: &&Finding| {
            // Cost is compared by itself, and the order of calls that run side by side depends on the machine.
            finding.harm.is_some()
                && !matches!(finding.check, Check::Amplification | Check::SpentAfterFailure)
                && !finding.known
                && self.scenario.checks.get(&finding.check) != Some(&Setting::Warn)
                && !stored.has(finding)
                && all_findings(undisturbed).all(|usual| usual.check != finding.check)
        };
        let finding = all_findings(report).filter(is_new).min_by_key(|finding| finding.precedence())?;
        let what = format!("has a new finding, `{}`: {}", finding.check, finding.message);
        Some(Regression { target: now.target.clone(), cell: now.cell?, what, is_unknown: false })
    }

    /// The report with a finding for each call site or tool that has become worse, and one for those with no baseline.
    pub fn with_regressions(
        &self,
        report: RunReport,
        run: &Run,
        worse: &[Regression],
        new: &[String],
    ) -> RunReport {
        let mut by_target = BTreeMap::<_, Vec<&Regression>>::new();
        worse.iter().for_each(|one| by_target.entry((one.is_unknown, &one.target)).or_default().push(one));
        let finding = |all: Vec<&Regression>| {
            let severity = if all[0].is_unknown { Severity::Inconclusive } else { Severity::Fail };
            let others = all[1..].iter().map(|one| format!("under {}, it {}", one.cell.in_words(), one.what));
            let fix = "Handle the fault as before, or have it accepted if the change is intended.";
            Finding::new(Check::WorseUnderFaults, severity, all[0].to_string(), fix).showing(others.collect())
        };
        let unheld = (!new.is_empty()).then(|| {
            let names = text::listed(&Vec::from_iter(new.iter().map(String::as_str)), 3);
            let fix = format!("To add it: {}", self.chaos_refresh_command());
            Finding::new(
                Check::NoBaseline,
                Severity::Warn,
                format!("nothing is stored of faults at {names}"),
                &fix,
            )
        });
        let drafts = by_target.into_values().map(finding).chain(unheld).collect();
        with_findings(report, self.grade(drafts, run, Mode::of(run, self.purpose), None))
    }

    /// The command that stores today's behaviour under faults.
    pub fn accept_faults(&self) -> Next {
        Next::new("If this is intended, accept it at no cost", self.chaos_refresh_command())
    }

    fn chaos_refresh_command(&self) -> String {
        match self.scenario.uses_the_command_line() {
            true => format!("spendgate baseline refresh {} --chaos", self.name),
            false => "SPENDGATE_REFRESH=chaos cargo test".into(),
        }
    }
}

impl Regression {
    /// Whether it is sure that the run is worse.
    pub fn is_sure(&self) -> bool {
        !self.is_unknown
    }
}

impl std::fmt::Display for Regression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "under {}, {} {}", self.cell.in_words(), self.target, self.what)
    }
}
