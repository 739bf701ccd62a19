//! One judged run.

#![warn(missing_docs)]

use std::collections::BTreeMap;

use easy_ext::ext;
use serde::{Deserialize, Serialize};

use super::{CaseReport, ChaosReport, Comparison, Entry, Ladder, Omitted, SiteTotals, TraceEntry};
use crate::analysis::Saving;
use crate::budget::{Finding, Severity, Verdict};
use crate::cost::{Cause, Metrics, PriceRow};
use crate::ledger::Source;
use crate::util::text;

/// One judged run. It displays as its summary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunReport {
    /// The scenario, or the stem of the analysed file.
    pub name: String,
    /// How it was judged, which follows from the most serious finding.
    pub verdict: Verdict,
    /// Whether the agent finished its task. `None` where an analysed file does not say.
    pub completed: Option<bool>,
    /// Where the model's replies came from.
    pub source: Source,
    /// How long it took.
    pub seconds: f64,
    /// What the whole run came to.
    pub metrics: Metrics,
    /// A suite's cases, sorted by name. `comparison` is then of the total of those that are compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseReport>,
    /// The figures of each agent and subagent.
    pub agents: Vec<AgentTotals>,
    /// The figures of each call site, the dearest first. Empty under chaos, and for a transcript that is analysed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<SiteTotals>,
    /// The figures of each model that was billed.
    pub models: Vec<ModelTotals>,
    /// The figures of each tool that was called, sorted by name.
    pub tools: Vec<ToolTotals>,
    /// Every tool call, in order.
    pub tool_trace: Vec<TraceEntry>,
    /// The figures of the model requests to each upstream.
    pub upstreams: BTreeMap<String, Metrics>,
    /// Its metrics against the baseline and the limits.
    pub comparison: Vec<Comparison>,
    /// Why the cost moved, largest first.
    pub causes: Vec<Cause>,
    /// The change in cost times the scenario's `runs_per_month`, as signed decimal dollars. `None` if it is
    /// unknown, or there is none to report.
    pub monthly_change_usd: Option<String>,
    /// How it could cost less, the largest saving first. `None` if that was not looked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings: Option<Vec<Saving>>,
    /// The share of the cost that all the savings come to together, from 0 to 1. `None` unless there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings_together: Option<f64>,
    /// How the order of tool calls differs from the baseline's, as a diff.
    pub tool_sequence_diff: Vec<String>,
    /// What the checks found, the worst first.
    pub findings: Vec<Finding>,
    /// Remarks for people, which do not affect the verdict.
    pub notes: Vec<String>,
    /// Every attempt at a model or a tool.
    pub ledger: Vec<Entry>,
    /// The attempts that the JSON report of a long sweep leaves out of `ledger`, summed by kind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ledger_omitted: Vec<Omitted>,
    /// Its place among the runs that were judged together. `None` if it was judged alone.
    pub sample: Option<Sample>,
    /// The faults that it was put through. `None` outside chaos.
    pub chaos: Option<ChaosReport>,
    /// The tokens of history that `stress` added. `None` if it added none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_tokens: Option<u64>,
    /// The whole of a stress test, on its first run, which has no added history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ladder: Option<Ladder>,
    /// The path of a profile that brings the failure back, if one was saved.
    pub reproducer: Option<String>,
    /// The command to type next, if there is one to suggest.
    pub next: Option<Next>,
}

/// A command that a report suggests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Next {
    /// What it is for, in words.
    pub purpose: String,
    /// The command line.
    pub command: String,
}

/// A run's place among the runs that were judged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// Which run it is, from 1.
    pub number: usize,
    /// How many runs there were.
    pub runs: usize,
    /// How many of them completed.
    pub completed: usize,
}

/// An agent's own figures, without those of its subagents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentTotals {
    /// Its id, which is `main` for the agent that the run starts with.
    pub id: String,
    /// The id of the agent that started it. `None` if no such agent is known.
    pub parent: Option<String>,
    /// A name for people, where the id is random.
    pub name: Option<String>,
    /// What its own attempts came to.
    pub metrics: Metrics,
}

/// The figures of one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelTotals {
    /// The model that answered, which may differ from the name that was asked for.
    pub model: String,
    /// Where its price came from. `None` if it has none.
    pub price_row: Option<String>,
    /// What the requests to it came to.
    pub metrics: Metrics,
}

/// The figures of one tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolTotals {
    /// The tool's name.
    pub name: String,
    /// How often it was called. A call that a model asked for and a tool layer then saw counts once.
    pub calls: u64,
    /// The input tokens that its results took up, over all the requests that carried them.
    pub result_tokens: u64,
}

impl ModelTotals {
    pub(crate) fn new(row: PriceRow, metrics: Metrics) -> Self {
        Self { model: row.model, price_row: row.row, metrics }
    }
}

/// How the other crates make one.
#[ext(NextExt)]
#[doc(hidden)]
pub impl Next {
    /// A command, with what it is for.
    fn new(purpose: &str, command: String) -> Self {
        Self { purpose: purpose.to_owned(), command }
    }
}

impl RunReport {
    /// The scenario, and what it was put through.
    pub fn title(&self) -> String {
        match (&self.chaos, self.history_tokens) {
            (Some(chaos), _) => format!("{} under {}", self.name, chaos.profile),
            (_, Some(tokens)) => format!("{} with {} of history", self.name, text::count(tokens, "token")),
            _ if self.ladder.is_some() => format!("{} with no added history", self.name),
            _ => self.name.clone(),
        }
    }

    /// Asserts that the run passed.
    ///
    /// # Panics
    /// With the run's summary, unless the verdict is `pass`.
    #[track_caller]
    pub fn assert_pass(&self) {
        assert!(self.verdict == Verdict::Pass, "\n{self}\n");
    }

    /// The finding that decided the verdict. `None` if there is nothing worse than a warning.
    pub fn main_finding(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.severity > Severity::Warn)
    }
}
