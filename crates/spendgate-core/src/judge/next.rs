//! The cheapest command that settles a verdict.

use super::Judge;
use super::members::Cases;
use crate::budget::{Bound, Check, Finding, Mode, Purpose, Remedy, Scenario};
use crate::cost::Metric;
use crate::ledger::Usd;
use crate::report::{Comparison, Next};
use crate::util::text;

/// How many runs are advised where too few were made to decide.
const MORE_RUNS: u32 = 8;

impl Judge<'_> {
    pub(super) fn next(
        &self,
        cases: &Cases<'_>,
        mode: Mode,
        findings: &[Finding],
        rows: &[Comparison],
    ) -> Option<Next> {
        let serious = || findings.iter().filter(|finding| finding.is_serious());
        let needs = |remedy| serious().any(|finding| finding.remedy == remedy);
        // No refresh moves an absolute limit.
        let is_past_a_cap = serious().any(|finding| finding.bound == Some(Bound::Absolute));
        if mode.only_meters() || mode.is_under_chaos() || mode.is_imported() || is_past_a_cap {
            return None;
        }
        let has_new_case = findings
            .iter()
            .any(|finding| finding.check == Check::NewCase && finding.remedy == Remedy::RecordStale);
        let grew = serious().any(|finding| finding.bound.is_some() || finding.check.can_be_accepted());
        let refresh = |live| refresh_command(self.name, self.scenario, live);
        let record = |purpose: &str| match (self.scenario.uses_the_command_line(), &self.scenario.script) {
            (true, None) => {
                quoted(purpose, refresh(true) + " --only-stale", self.plan(cases, Purpose::Refresh).cost())
            }
            _ => Next::new(purpose, refresh(true)),
        };

        // With a new case, accepting the others settles only their growth.
        let is_more_than_growth = needs(Remedy::Sample)
            || serious().any(|finding| matches!(finding.check, Check::StaleRecording | Check::Collapsed));
        if needs(Remedy::RecordAll) {
            Some(Next::new("Only if the tool is meant to fail, record that", refresh(true)))
        } else if mode.is_gate()
            && mode.is_live()
            && serious().any(|finding| finding.check == Check::ProviderError)
        {
            None
        } else if needs(Remedy::RecordStale) || (has_new_case && needs(Remedy::Accept) && is_more_than_growth)
        {
            Some(record("If this is intended, store it"))
        } else if needs(Remedy::RunAgain) && mode.is_refresh() && mode.is_live() {
            Some(Next::new("To record the rest", refresh(true) + " --only-stale"))
        } else if needs(Remedy::RunAgain) && has_new_case {
            Some(record("To record the new cases, which may have stopped the command"))
        } else if needs(Remedy::RunAgain) {
            Some(Next::new("To run them again, at no cost", format!("spendgate gate {}", self.name)))
        } else if needs(Remedy::MoreRuns) {
            let one_run = rows.iter().find(|row| row.metric == Metric::CostUsd).and_then(|row| row.now);
            let cost = one_run.and_then(|dollars| Usd::from_dollars(f64::from(MORE_RUNS) * dollars));
            let command =
                if mode.is_live() { format!("spendgate gate {} --live", self.name) } else { refresh(true) };
            let command = format!("{command} --runs {MORE_RUNS}");
            Some(quoted("To draw more samples", command, cost))
        } else if needs(Remedy::Accept)
            && mode.is_gate()
            && serious().all(|finding| finding.check != Check::NoBaseline)
            && (grew || !needs(Remedy::Sample))
        {
            let price = if grew || mode.is_live() { "" } else { " at no cost" };
            let only_stale =
                if mode.is_live() && cases.whole.replayed.is_some() { " --only-stale" } else { "" };
            Some(Next::new(
                &format!("If this is intended, accept it{price}"),
                refresh(mode.is_live()) + only_stale,
            ))
        } else if needs(Remedy::Sample) {
            Some(record("To see what the model now does, and store it"))
        } else {
            has_new_case.then(|| record("To record the new cases"))
        }
    }
}

fn quoted(purpose: &str, command: String, cost_usd: Option<Usd>) -> Next {
    let price = cost_usd.map(|cost| format!(", for about {}", text::dollars(cost.dollars())));
    Next { cost_usd, ..Next::new(&format!("{purpose}{}", price.unwrap_or_default()), command) }
}

/// A scripted scenario is never refreshed live.
pub(super) fn refresh_command(name: &str, scenario: &Scenario, live: bool) -> String {
    match (scenario.uses_the_command_line(), live && scenario.script.is_none()) {
        (true, true) => format!("spendgate baseline refresh {name} --live"),
        (true, false) => format!("spendgate baseline refresh {name}"),
        (false, true) => "SPENDGATE_REFRESH=live cargo test".into(),
        (false, false) => "SPENDGATE_REFRESH=1 cargo test".into(),
    }
}
