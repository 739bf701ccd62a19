//! The report of `spendgate advise`, which judges nothing.

use std::fmt;
use std::sync::Arc;

use super::Assessor;
use super::Judge;
use super::measured::Measured;
use crate::analysis::{Advice, Advisor};
use crate::budget::{Run, Verdict};
use crate::ledger::{BlockKind, Ledger};
use crate::report::RunReport;

/// Says whether any of a project's recordings calls a tool. It is asked only once a tool seems unused.
#[derive(Clone)]
pub struct CalledTools(pub Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl fmt::Debug for CalledTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CalledTools")
    }
}

impl Ledger {
    /// The tools that its replies call, or that its histories show to have been called.
    pub fn called_tools(&self) -> std::collections::HashSet<&str> {
        let roots = self.records.iter().filter(|record| record.parent.is_none());
        let blocks = self
            .records
            .iter()
            .flat_map(|it| &it.reply.blocks)
            .chain(roots.flat_map(|it| &it.request.prompt));
        let calls =
            blocks.filter(|block| matches!(block.kind(), BlockKind::ToolCall | BlockKind::ServerTool));
        calls.filter_map(|call| call.name()).collect()
    }
}

impl Judge<'_> {
    /// Has each report list its savings.
    pub fn with_advice(self, called_tools: Option<CalledTools>) -> Self {
        Self { called_tools, ..self }
    }

    /// Where the money of a stored or imported run goes, and how it could be less.
    pub fn advise(&self, run: &Run) -> RunReport {
        let report = self.judge_one(run);
        let (findings, comparison, next) = Default::default();
        RunReport { verdict: Verdict::Pass, findings, comparison, next, ..report }
    }
}

impl Assessor<'_> {
    /// A run that was disturbed or cut short is not how the agent usually spends.
    pub(super) fn advice(&self, measured: &Measured<'_>) -> Option<Advice> {
        let (run, mode) = (measured.run, measured.mode);
        let is_usual = !mode.is_under_chaos() && (run.completed() || mode.only_describes());
        let elsewhere = self.judge.called_tools.as_ref()?;
        if !is_usual || !self.scope.is_total {
            return None;
        }
        let own = run.ledger.called_tools();
        let advisor = Advisor {
            estimator: &measured.estimator,
            pricing: self.judge.pricing,
            scrubber: &run.scrubber,
            is_called: &|tool| own.contains(tool) || elsewhere.0(tool),
            runs_per_month: self.scenario.runs_per_month,
        };
        Some(advisor.advise(&run.ledger))
    }
}
