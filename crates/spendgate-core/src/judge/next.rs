//! The command to type after a verdict.

use super::Judge;
use crate::budget::{Check, Finding, Mode, Scenario, Severity};
use crate::report::{Comparison, Next, Standing};

impl Judge<'_> {
    pub(super) fn next(&self, mode: Mode, findings: &[Finding], rows: &[Comparison]) -> Option<Next> {
        let serious = || findings.iter().filter(|it| it.severity > Severity::Warn).map(|it| it.check);
        let has = |check| serious().any(|it| it == check);
        let grew = serious().any(Check::can_be_accepted)
            || rows.iter().any(|row| row.standing == Standing::Over && row.now > row.baseline);
        let refresh = |live| refresh_command(self.name, self.scenario, live);
        if mode.only_meters() || mode.is_under_chaos() || mode.is_imported() {
            None
        } else if has(Check::StaleRecording) {
            Some(Next::new("If this is intended, store it", refresh(true)))
        } else if mode.is_gate() && (grew || has(Check::Collapsed)) {
            Some(Next::new("If this is intended, accept it", refresh(mode.is_live())))
        } else {
            None
        }
    }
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
