//! Judges the runs of a stress ladder, rung by rung.

use super::Judge;
use super::check::UnderLoad;
use super::ladder::sum_up;
use super::measured::Measured;
use super::verdict::add_finding;
use crate::analysis::{Carrier, Load, Survey};
use crate::budget::{Check, Ending, Finding, Run, Scenario, Setting, Severity, StressSettings};
use crate::cost::Metric;
use crate::ledger::{FailureKind, Source};
use crate::report::RunReport;
use crate::stored::Suite;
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
        let is_cut_short = is_interrupted || runs.iter().any(|run| run.ledger.breaker.is_some());
        let is_usable = !is_cut_short && runs.iter().any(Run::completed);
        let mut rules = rules_under_stress(self.scenario, false);
        // How often a live run fails is what the rungs are compared with.
        if is_usable && runs.iter().all(|run| run.source == Source::Live) {
            rules.checks.insert(Check::CommandFailed, Setting::Warn);
        }
        let reports = self.judge_under_stress(runs, &rules, None);
        let is_unsound =
            |finding: &Finding| matches!(finding.severity, Severity::Inconclusive | Severity::Error);
        let is_sound = !reports.iter().flat_map(|report| &report.findings).any(is_unsound);
        (reports, is_usable && is_sound)
    }

    /// Judges the runs under one load.
    pub fn judge_rung(&self, load: &Load, runs: &[Run]) -> Vec<RunReport> {
        let reports = self.judge_under_stress(runs, &rules_under_stress(self.scenario, true), Some(load));
        let on_the_rung = |report| RunReport {
            history_tokens: Some(load.tokens),
            comparison: Vec::new(),
            causes: Vec::new(),
            monthly_change_usd: None,
            ..report
        };
        reports.into_iter().map(on_the_rung).collect()
    }

    /// The reports of the foot and then of each rung, with the ladder that they make on the first.
    pub fn judge_ladder(&self, climb: &Climb<'_>, mut sets: Vec<Vec<RunReport>>) -> Vec<RunReport> {
        if let Some(finding) = unreached_window(climb) {
            add_finding(&mut sets[0][0], finding);
        }
        let ladder = sum_up(climb.survey, climb.carrier, (self.scenario, climb.settings), &sets);
        if sets.len() == 1 {
            let message = "no history fits in the model's window, beside what the scenario sends already";
            let finding =
                Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, "Pass --window.");
            add_finding(&mut sets[0][0], finding);
        }
        for report in &mut sets[0] {
            (report.comparison, report.causes, report.monthly_change_usd) = (Vec::new(), Vec::new(), None);
            report.notes.extend(climb.notes.iter().cloned());
        }
        sets[0][0].ladder = Some(ladder);
        sets.concat()
    }

    /// A ladder is climbed by the whole command, so its cases are judged as one.
    fn judge_under_stress(&self, runs: &[Run], scenario: &Scenario, load: Option<&Load>) -> Vec<RunReport> {
        let runs = Vec::from_iter(runs.iter().map(|run| Run { parts: Default::default(), ..run.clone() }));
        let nothing = Suite::default();
        let suite = if self.suite.is_whole { self.suite } else { &nothing };
        Judge { scenario, suite, load, ..self.clone() }.judge(&runs)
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

/// What a run under a load shows. `is_tolerated` says that enough of the live runs completed.
pub(super) fn findings(load: &Load, measured: &Measured<'_>, is_tolerated: bool) -> UnderLoad {
    let run = measured.run;
    let unplaced = (run.completed() && !load.was_placed(run)).then(|| {
        let fix = "Stress needs an API that can be replayed, and an agent that sets its model up alike in every run.";
        Finding::new(Check::FaultNotFired, Severity::Inconclusive, "no history could be added to this run", fix)
    });
    UnderLoad { ending: ending(load, measured, is_tolerated), unplaced }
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
