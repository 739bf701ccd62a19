//! The cheapest command that settles a verdict.

use std::collections::HashSet;

use super::Judge;
use super::check::only_leaves_replies;
use crate::budget::{Check, Finding, Mode, Run, Scenario, Severity};
use crate::cost::Metric;
use crate::ledger::Usd;
use crate::report::{Comparison, Next, Standing};
use crate::util::text;

impl Judge<'_> {
    /// `cost` is about what it would take to record what is stale.
    pub(super) fn next(
        &self,
        mode: Mode,
        findings: &[Finding],
        rows: &[Comparison],
        cost: Option<Usd>,
    ) -> Option<Next> {
        let serious = || findings.iter().filter(|it| it.severity > Severity::Warn);
        let has = |check| serious().any(|it| it.check == check);
        let grew = serious()
            .any(|it| it.check.can_be_accepted() || (it.case.is_some() && it.check == Check::OverLimit))
            || rows.iter().any(|row| row.standing == Standing::Over && row.now > row.baseline);
        let refresh = |live| refresh_command(self.name, self.scenario, live);
        let about = |cost: Option<f64>| {
            cost.map(|it| format!(", for about {}", text::dollars(it))).unwrap_or_default()
        };
        let record = |purpose: &str| {
            let is_command = self.scenario.command.is_some() && self.scenario.script.is_none();
            let command = refresh(true) + if is_command { " --only-stale" } else { "" };
            Next::new(&format!("{purpose}{}", about(cost.filter(|_| is_command).map(Usd::dollars))), command)
        };
        let has_new_case = findings.iter().any(|it| it.check == Check::NewCase);
        let is_open = |check| [Check::Collapsed, Check::Unpriced, Check::LoosePrice].contains(&check);
        if mode.only_meters() || mode.is_under_chaos() || mode.is_imported() {
            None
        } else if serious().any(|it| it.check == Check::StaleRecording && !only_leaves_replies(it)) {
            Some(record("If this is intended, store it"))
        } else if has(Check::UnfinishedCase) && has_new_case {
            Some(record("To record the new cases, which may have stopped the command"))
        } else if has(Check::UnfinishedCase) {
            Some(Next::new("To run them again, at no cost", format!("spendgate gate {}", self.name)))
        } else if has(Check::TooNoisy) {
            let cost =
                rows.iter().find(|row| row.metric == Metric::CostUsd).and_then(|row| Some(20.0 * row.now?));
            let command = format!("spendgate gate {} --live --runs 20", self.name);
            Some(Next::new(&format!("To narrow the interval{}", about(cost)), command))
        } else if mode.is_gate()
            && !has(Check::NoBaseline)
            && (grew || has(Check::StaleRecording) || serious().any(|it| is_open(it.check)))
        {
            let purpose = if grew || mode.is_live() { "" } else { " at no cost" };
            Some(Next::new(&format!("If this is intended, accept it{purpose}"), refresh(mode.is_live())))
        } else {
            has_new_case.then(|| record("To record the new cases"))
        }
    }

    /// The cost of the stale requests, and of the recorded ones that the run did not get to.
    pub(super) fn cost_to_record(&self, run: &Run, findings: &[Finding]) -> Option<Usd> {
        let stale = stale_requests(findings);
        let recording = run.recording.as_ref().filter(|_| !stale.is_empty())?;
        let used =
            HashSet::<_>::from_iter(run.ledger.records.iter().filter_map(|record| record.fit.exchange()));
        let left = recording.exchanges().iter().enumerate().filter(|(index, _)| !used.contains(index));
        let records =
            left.map(|(_, exchange)| exchange).chain(stale.iter().map(|&index| &run.ledger.records[index]));
        records.map(|record| self.pricing.cost(record)).sum()
    }
}

pub(super) fn stale_requests(findings: &[Finding]) -> HashSet<usize> {
    let stale = findings.iter().filter(|finding| finding.check == Check::StaleRecording);
    stale.flat_map(|finding| finding.requests.iter().copied()).collect()
}

/// A scripted scenario is never refreshed live.
pub(super) fn refresh_command(name: &str, scenario: &Scenario, live: bool) -> String {
    match (&scenario.command, live && scenario.script.is_none()) {
        (Some(_), true) => format!("spendgate baseline refresh {name} --live"),
        (Some(_), false) => format!("spendgate baseline refresh {name}"),
        (None, true) => "SPENDGATE_REFRESH=live cargo test".into(),
        (None, false) => "SPENDGATE_REFRESH=1 cargo test".into(),
    }
}
