//! Judges the runs of a stress ladder, rung by rung.

use super::change::Change;
use super::ladder::{floor, sum_up};
use super::measured::Measured;
use super::verdict::{make_warnings, revise};
use super::{Assessment, Judge};
use crate::analysis::{Carrier, Load, Survey};
use crate::budget::{Check, Ending, Finding, Run, Scenario, Setting, Severity, StressSettings};
use crate::cost::Metric;
use crate::ledger::FailureKind;
use crate::report::RunReport;
use crate::util::text;

/// How a ladder was climbed.
#[derive(Debug)]
pub struct Climb<'a> {
    pub survey: &'a Survey,
    pub carrier: Carrier,
    pub settings: &'a StressSettings,
    pub loads: &'a [Load],
    /// What a reader should know of how the loads were chosen.
    pub notes: Vec<String>,
}

impl Judge<'_> {
    /// Judges the runs with no added history, and says whether the ladder can be climbed from them.
    pub fn judge_foot(&self, runs: &[Run], is_interrupted: bool) -> (Vec<RunReport>, bool) {
        let mut assessment = self.assess_under_stress(runs, false);
        let is_cut_short = is_interrupted || runs.iter().any(|run| run.ledger.breaker.is_some());
        let is_usable = !is_cut_short && runs.iter().any(Run::completed);
        // How often a live run fails is what the rungs are compared with.
        for (_, findings) in assessment.runs.iter_mut().filter(|(one, _)| is_usable && one.mode.is_live()) {
            make_warnings(findings, Check::CommandFailed);
        }
        let is_unsound =
            |finding: &Finding| matches!(finding.severity, Severity::Inconclusive | Severity::Error);
        let is_sound = !assessment.runs.iter().flat_map(|(_, findings)| findings).any(is_unsound);
        (self.reports(assessment), is_usable && is_sound)
    }

    /// Judges the runs under one load.
    pub fn judge_rung(&self, load: &Load, runs: &[Run]) -> Vec<RunReport> {
        let mut assessment = self.assess_under_stress(runs, true);
        assessment.compared.rows.clear();
        assessment.change = Change { causes: Vec::new(), monthly_usd: None, ..assessment.change };
        let rate = runs.iter().filter(|run| run.completed()).count() as f64 / runs.len() as f64;
        let is_often_enough = floor(self.scenario).map_or(rate > 0.0, |floor| rate >= floor);
        for (one, findings) in &mut assessment.runs {
            if let Some(finding) = ending(load, one, one.mode.is_live() && is_often_enough) {
                findings.retain(|other| other.check != Check::CommandFailed);
                let mut own = vec![finding.showing(one.run.last_stderr.clone())];
                self.weigh(&mut own, one, rate > 0.0);
                findings.extend(own);
            }
            if one.run.completed() && !load.was_placed(one.run) {
                let message = "no history could be added to this run";
                let fix = "Stress needs an API that can be replayed, and an agent that sets its model up alike in every run.";
                findings.push(Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, fix));
            }
        }
        let reports = self.reports(assessment).into_iter();
        reports.map(|report| RunReport { history_tokens: Some(load.tokens), ..report }).collect()
    }

    /// The reports of the foot and then of each rung, with the ladder that they make on the first.
    pub fn judge_ladder(&self, climb: &Climb<'_>, mut sets: Vec<Vec<RunReport>>) -> Vec<RunReport> {
        sets[0][0].findings.extend(unreached_window(climb));
        let ladder = sum_up(climb.survey, climb.carrier, (self.scenario, climb.settings), &sets);
        if sets.len() == 1 {
            let message = "no history fits in the model's window, beside what the scenario sends already";
            let finding =
                Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, "Pass --window.");
            revise(&mut sets[0][0], |findings| findings.push(finding));
        }
        for report in &mut sets[0] {
            (report.comparison, report.causes, report.monthly_change_usd) = (Vec::new(), Vec::new(), None);
            report.notes.extend(climb.notes.iter().cloned());
        }
        sets[0][0].ladder = Some(ladder);
        sets.concat()
    }

    fn assess_under_stress<'r>(&self, runs: &'r [Run], is_loaded: bool) -> Assessment<'r> {
        Judge { scenario: &rules_under_stress(self.scenario, is_loaded), ..self.clone() }.assess(runs)
    }
}

/// A scenario's limits are for its usual size. With a load, a cut history and its lost cache are expected too.
fn rules_under_stress(scenario: &Scenario, is_loaded: bool) -> Scenario {
    let mut rules = scenario.clone();
    rules.limits.retain(|metric, _| *metric == Metric::Retries);
    rules.limits.values_mut().for_each(|limit| limit.growth = None);
    rules.agents.clear();
    if is_loaded {
        rules.checks.extend([Check::StaleRecording, Check::CacheBroken].map(|check| (check, Setting::Off)));
    }
    rules
}

/// What it means that a run under a load did not complete.
fn ending(load: &Load, measured: &Measured<'_>, is_tolerated: bool) -> Option<Finding> {
    let run = measured.run;
    let how = match &run.ending {
        _ if run.was_refused() => return None,
        Ending::Failed(how) | Ending::Contradicted(how) => how.clone(),
        Ending::TimedOut(limit) if !measured.mode.had_fault() => {
            format!("the run was ended at its timeout of {limit:?}")
        }
        _ => return None,
    };
    let last = run.ledger.model_requests().last().and_then(|record| record.failure.as_ref());
    let history = text::thousands(load.tokens);
    Some(match last.map(|failure| failure.kind) {
        Some(FailureKind::ContextOverflow) => Finding::new(
            Check::Incomplete,
            if load.must_recover && !is_tolerated { Severity::Fail } else { Severity::Warn },
            format!("with {history} tokens of history the context overflowed, and {how}"),
            "On an overflow, truncate or summarise the history and try again.",
        ),
        // The provider's trouble says nothing of the history.
        Some(_) if !measured.mode.had_fault() => return None,
        _ if run.got_synthetic_reply() => Finding::new(
            Check::StaleRecording,
            Severity::Inconclusive,
            format!("with {history} tokens of history the agent got a synthetic reply, and {how}"),
            "Only --live can show whether it would have completed.",
        ),
        _ => Finding::new(
            Check::Incomplete,
            if is_tolerated { Severity::Warn } else { Severity::Fail },
            format!("with {history} tokens of history, {how}"),
            "Keep the context under this size, by truncating or summarising it.",
        ),
    })
}

/// A finding for a window that was asked for, and that no history could make the agent reach.
fn unreached_window(climb: &Climb<'_>) -> Option<Finding> {
    let window = climb.settings.window?.0;
    climb.loads.iter().all(|load| !climb.survey.outgrows(window, load)).then(|| {
        let message = format!(
            "the window of {} tokens was not tested: the conversation is too short to outgrow it",
            text::thousands(window)
        );
        let fix = "Use a scenario of three turns or more, whose history the agent sends itself.";
        Finding::new(Check::FaultNotFired, Severity::Warn, message, fix)
    })
}
