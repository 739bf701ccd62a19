//! What a check saw, and what that makes of a run.

#![warn(missing_docs)]

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Check, Harm};
use crate::cost::Metric;
use crate::util::is_default;

/// How serious a finding is, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// It is shown, and the run can still pass.
    Warn,
    /// It leaves too little to judge by.
    Inconclusive,
    /// The run went wrong with no fault injected.
    Error,
    /// It fails the run.
    Fail,
}

/// How a run was judged. Where several apply, the greatest stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// No check found anything worse than a warning.
    Pass,
    /// There is not enough to judge by.
    #[default]
    Inconclusive,
    /// The command or its `verify` failed with no fault injected.
    Error,
    /// A check failed.
    Fail,
}

impl Verdict {
    /// The command line's exit code: 0 for pass, 1 for fail, 3 for inconclusive and 4 for error.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Inconclusive => 3,
            Self::Error => 4,
        }
    }
}

/// Something that a check saw in a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that saw it.
    pub check: Check,
    /// What it does to the verdict.
    pub severity: Severity,
    /// What it costs. `None` for a finding on whether there is enough to judge by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harm: Option<Harm>,
    /// What was seen, in words that may change between releases.
    pub message: String,
    /// The figure that was measured, in the check's own unit. `None` if the check gives no figure.
    pub observed: Option<f64>,
    /// The bound that `observed` was held to, in the same unit.
    pub allowed: Option<f64>,
    /// The positions in the run's ledger, from 0, of the requests concerned.
    #[serde(default)]
    pub requests: Vec<usize>,
    /// The usual fix.
    pub fix: String,
    /// Lines to show as they are, such as a diff.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// The accepted baseline has it too, or the scenario's `[[known]]` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known: bool,
    /// The tool that it is about, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// Who to ask about a custom check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The case that it is about, in a suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The rules that were broken. Each is accepted by itself, so that accepting one excuses no other.
    #[serde(skip)]
    pub(crate) rules: Vec<String>,
    /// The kind of limit that was passed, if one was.
    #[serde(skip)]
    pub(crate) bound: Option<Bound>,
    #[serde(skip)]
    pub(crate) remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    /// It is relative to the baseline, so a refresh moves it.
    Growth(Metric),
    Absolute,
}

/// The command that would settle a finding, if what it found is intended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// No command would. The code or the scenario must change.
    #[default]
    None,
    /// A refresh, which for a replay needs no key.
    Accept,
    /// A live refresh of what is stale or new.
    RecordStale,
    /// The same, for prompts that have changed.
    Sample,
    /// A live refresh of everything.
    RecordAll,
    RunAgain,
    MoreRuns,
}

pub(crate) type Precedence = (Reverse<Severity>, bool, Option<Harm>, u16);

impl Finding {
    /// Sorts the worst first.
    pub(crate) fn precedence(&self) -> Precedence {
        (Reverse(self.severity), self.harm.is_none(), self.harm, self.check.rank())
    }

    pub(crate) fn measuring(self, observed: f64, allowed: f64) -> Self {
        Self { observed: Some(observed), allowed: Some(allowed), ..self }
    }

    pub(crate) fn settled_by(self, remedy: Remedy) -> Self {
        Self { remedy, ..self }
    }

    pub(crate) fn past(self, bound: Bound) -> Self {
        let remedy = if matches!(bound, Bound::Growth(_)) { Remedy::Accept } else { Remedy::None };
        Self { bound: Some(bound), remedy, ..self }
    }

    /// Whether it keeps a run from passing.
    pub(crate) fn is_serious(&self) -> bool {
        self.severity > Severity::Warn
    }

    pub(crate) fn about(self, requests: impl IntoIterator<Item = usize>) -> Self {
        Self { requests: requests.into_iter().collect(), ..self }
    }

    pub(crate) fn showing(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    pub(crate) fn of_tool(self, tool: &str) -> Self {
        Self { tool: Some(tool.to_owned()), ..self }
    }

    /// What a baseline that accepts it knows it by. Accepting a mere warning would excuse a later failure.
    pub(crate) fn names_in_baseline(&self) -> Vec<String> {
        match &self.tool {
            _ if !self.check.can_be_accepted() => Vec::new(),
            Some(_) if self.severity != Severity::Fail => Vec::new(),
            Some(tool) if self.rules.is_empty() => vec![format!("{} {tool}", self.check)],
            Some(tool) => self.rules.iter().map(|rule| Self::name_of(self.check, tool, rule)).collect(),
            None => vec![self.check.to_string()],
        }
    }

    pub(crate) fn name_of(check: Check, tool: &str, rule: &str) -> String {
        format!("{check} {tool}: {rule}")
    }

    /// One finding for many with one cause: the most serious, with the requests of all.
    pub(crate) fn once(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all: Vec<Self> = all.into_iter().collect();
        all.sort_by_key(Self::precedence);
        let requests: std::collections::BTreeSet<usize> =
            all.iter().flat_map(|finding| finding.requests.clone()).collect();
        let others = all.len().saturating_sub(1);
        all.truncate(1);
        if let Some(first) = all.first_mut().filter(|_| others > 0) {
            first.message += &format!(" (and {others} more like it)");
            first.requests = requests.into_iter().collect();
        }
        all
    }

    /// A finding with its check's usual harm, and no figures.
    #[doc(hidden)]
    pub fn new(check: Check, severity: Severity, message: impl Into<String>, fix: &str) -> Self {
        Self {
            check,
            severity,
            harm: check.harm(),
            message: message.into(),
            observed: None,
            allowed: None,
            requests: Vec::new(),
            fix: fix.to_owned(),
            details: Vec::new(),
            known: false,
            tool: None,
            owner: None,
            case: None,
            rules: Vec::new(),
            bound: None,
            remedy: match check {
                Check::StaleRecording | Check::NewCase | Check::ProviderError => Remedy::RecordStale,
                Check::ToolFailed => Remedy::RecordAll,
                Check::ChangedPrompt => Remedy::Sample,
                Check::UnfinishedCase => Remedy::RunAgain,
                Check::TooNoisy => Remedy::MoreRuns,
                Check::Collapsed | Check::Unpriced | Check::LoosePrice => Remedy::Accept,
                _ if check.can_be_accepted() => Remedy::Accept,
                _ => Remedy::None,
            },
        }
    }
}
