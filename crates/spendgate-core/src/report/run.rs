//! One judged run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CaseReport, ChaosReport, Comparison, Entry, Ladder, TraceEntry};
use crate::budget::{Finding, Severity, Verdict};
use crate::cost::{Cause, Metrics, PriceRow};
use crate::ledger::Source;
use crate::util::text;

/// One judged run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunReport {
    /// The scenario, or the stem of the analysed file.
    pub name: String,
    pub verdict: Verdict,
    /// `None` where a file does not say.
    pub completed: Option<bool>,
    pub source: Source,
    pub seconds: f64,
    pub metrics: Metrics,
    /// Sorted by name. `comparison` is of the total of those that are compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseReport>,
    pub agents: Vec<AgentTotals>,
    pub models: Vec<ModelTotals>,
    pub tools: Vec<ToolTotals>,
    pub tool_trace: Vec<TraceEntry>,
    pub upstreams: BTreeMap<String, Metrics>,
    pub comparison: Vec<Comparison>,
    /// Why the cost moved, largest first.
    pub causes: Vec<Cause>,
    /// The change in cost, times the scenario's `runs_per_month`.
    pub monthly_change_usd: Option<String>,
    /// How the order of tool calls differs from the baseline's, as a diff.
    pub tool_sequence_diff: Vec<String>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub ledger: Vec<Entry>,
    /// Its place among the runs that were judged together.
    pub sample: Option<Sample>,
    pub chaos: Option<ChaosReport>,
    /// The history that `stress` added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_tokens: Option<u64>,
    /// The whole of a stress test, on its first run, which has no added history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ladder: Option<Ladder>,
    /// The path of a profile that brings the failure back.
    pub reproducer: Option<String>,
    /// The command to type next.
    pub next: Option<Next>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Next {
    pub purpose: String,
    pub command: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// From 1.
    pub number: usize,
    pub runs: usize,
    pub completed: usize,
}

/// An agent's own figures, without those of its subagents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentTotals {
    pub id: String,
    pub parent: Option<String>,
    pub name: Option<String>,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelTotals {
    pub model: String,
    /// Where its price came from. `None` if it has none.
    pub price_row: Option<String>,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolTotals {
    pub name: String,
    pub calls: u64,
    /// The input tokens that its results took up, over all the requests that carried them.
    pub result_tokens: u64,
}

impl ModelTotals {
    pub(crate) fn new(row: PriceRow, metrics: Metrics) -> Self {
        Self { model: row.model, price_row: row.row, metrics }
    }
}

impl Next {
    #[doc(hidden)]
    pub fn new(purpose: &str, command: String) -> Self {
        Self { purpose: purpose.to_owned(), command }
    }
}

impl RunReport {
    /// Whether spendgate chose what it was put through, in a sweep, at random or on a ladder.
    #[doc(hidden)]
    pub fn is_explored(&self) -> bool {
        self.history_tokens.is_some() || self.chaos.as_ref().is_some_and(|chaos| chaos.explored)
    }

    /// The scenario, and what it was put through.
    pub fn title(&self) -> String {
        match (&self.chaos, self.history_tokens) {
            (Some(chaos), _) => format!("{} under {}", self.name, chaos.profile),
            (_, Some(tokens)) => format!("{} with {} of history", self.name, text::count(tokens, "token")),
            _ if self.ladder.is_some() => format!("{} with no added history", self.name),
            _ => self.name.clone(),
        }
    }

    /// The finding that decided the verdict.
    pub fn main_finding(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.severity > Severity::Warn)
    }

    /// The agents with each one's depth, parents before their subagents.
    #[doc(hidden)]
    pub fn agent_tree(&self) -> Vec<(usize, &AgentTotals)> {
        let mut children: BTreeMap<Option<&str>, Vec<&AgentTotals>> = BTreeMap::new();
        let ids: std::collections::HashSet<&str> =
            self.agents.iter().map(|agent| agent.id.as_str()).collect();
        for agent in self.agents.iter().rev() {
            children.entry(agent.parent.as_deref().filter(|id| ids.contains(id))).or_default().push(agent);
        }
        let mut tree = Vec::new();
        // The roots come first. Agents that name each other as parents follow, as roots too.
        while let Some((_, roots)) = children.pop_first() {
            let mut stack: Vec<_> = roots.into_iter().map(|agent| (0, agent)).collect();
            while let Some((depth, agent)) = stack.pop() {
                tree.push((depth, agent));
                stack.extend(
                    children.remove(&Some(&agent.id)).into_iter().flatten().map(|child| (depth + 1, child)),
                );
            }
        }
        tree
    }
}
