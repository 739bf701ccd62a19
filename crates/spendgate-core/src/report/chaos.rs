//! What chaos did to a run.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::budget::{Ending, Run};
use crate::chaos::{Cell, Schedule};
use crate::ledger::{FaultKind, RecordKind};
use crate::util::is_default;

/// The faults that a run was put through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ChaosReport {
    /// The name of the profile that held the faults.
    pub profile: String,
    /// The seed that the profile's chances derive from.
    pub seed: u64,
    /// Planned against fired, for each rule of the profile and for its quota.
    pub faults: Vec<FaultCount>,
    /// spendgate chose the faults, in a sweep or at random.
    pub explored: bool,
    /// Its cell in a sweep. `None` outside one.
    pub cell: Option<Cell>,
    /// Its place in the whole job, from 0, however that was divided.
    pub order: usize,
    /// The failure did not come back when the run was repeated.
    pub flaky: bool,
    /// What the agent did about the first tool fault. `None` if there was none, or the run does not show it.
    pub reaction: Option<Reaction>,
    /// The case that spendgate chose to strike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The call site or the tool that the first fault struck.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The run was interrupted.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: bool,
    /// On a scenario's first run, the runs that were planned and not made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<LeftRun>,
    /// On a scenario's first run, the faults that were not tried since a typed client cannot take them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_taken: Vec<FaultKind>,
}

/// A run that was planned and not made, for want of time or money, or after Ctrl-C.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeftRun {
    /// The name of the profile that it would have run under.
    pub profile: String,
    /// Its cell in a sweep. `None` outside one.
    pub cell: Option<Cell>,
    /// The case that it would have struck, in a suite.
    pub case: Option<String>,
}

impl LeftRun {
    /// The run that was planned under this profile.
    #[doc(hidden)]
    pub fn new(profile: &str, cell: Option<Cell>, case: Option<&str>) -> Self {
        Self { profile: profile.to_owned(), cell, case: case.map(str::to_owned) }
    }

    /// Lists up to `most` of the runs' faults, each with its number of runs.
    #[doc(hidden)]
    pub fn listed(runs: &[LeftRun], most: usize) -> String {
        let mut counts: Vec<(String, usize)> = Vec::new();
        for name in runs.iter().map(|run| run.cell.map_or(run.profile.clone(), |cell| cell.kind.to_string()))
        {
            match counts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, count)) => *count += 1,
                None => counts.push((name, 1)),
            }
        }
        let more = (counts.len() > most).then(|| format!(" and {} more", counts.len() - most));
        let first = counts.iter().take(most).map(|(name, count)| format!("{name} ({count})"));
        Vec::from_iter(first).join(", ") + &more.unwrap_or_default()
    }
}

/// The advice for a run in which no tool call passed through spendgate.
pub const HOW_TO_ATTACH_TOOLS: &str = "Put @spendgate.tool on a Python function, wrapTool around a JavaScript one, \
    `spendgate mcp --` before an MCP server, another host in `replay_hosts`, or the tool layer around a Rust service.";

/// What an agent did about a tool fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reaction {
    /// It made the call again.
    Retried,
    /// It carried on with what it got.
    WentOn,
    /// It stopped there, and failed.
    GaveUp,
}

impl Reaction {
    fn of(run: &Run) -> Option<Self> {
        let records = &run.ledger.records;
        let index =
            records.iter().position(|record| record.kind == RecordKind::Tool && record.fault.is_some())?;
        let (struck, later) = (&records[index], &records[index + 1..]);
        if later.iter().any(|record| record.retry && (record.kind, record.call) == (struck.kind, struck.call))
        {
            return Some(Self::Retried);
        }
        match run.ending {
            _ if later.iter().any(|record| record.started >= struck.ended) => Some(Self::WentOn),
            _ if run.failed_a_test => Some(Self::GaveUp),
            Ending::Completed | Ending::Contradicted(_) => Some(Self::WentOn),
            Ending::Failed(_) => Some(Self::GaveUp),
            _ => None,
        }
    }

    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Retried => "retried",
            Self::WentOn => "went on",
            Self::GaveUp => "gave up",
        }
    }
}

/// Planned against fired, for one rule of a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultCount {
    /// The fault that the rule injects.
    pub kind: FaultKind,
    /// What the rule asks for, in words.
    pub planned: String,
    /// How many attempts it struck.
    pub fired: usize,
    /// How many attempts it selected and could not apply to.
    pub not_applicable: usize,
}

impl ChaosReport {
    pub(crate) fn of(schedule: &Schedule, run: &Run) -> Self {
        let ledger = &run.ledger;
        let struck = ledger.records.iter().find(|record| record.fault.is_some());
        let count = |rule: Option<usize>, kind, planned| {
            let injections = |applied| {
                ledger
                    .injections
                    .iter()
                    .filter(|injection| injection.rule == rule && injection.applied == applied)
                    .count()
            };
            FaultCount { kind, planned, fired: injections(true), not_applicable: injections(false) }
        };
        let rules = schedule
            .profile
            .faults
            .iter()
            .enumerate()
            .map(|(index, rule)| count(Some(index), rule.kind, rule.plan()));
        let quota = schedule
            .profile
            .quota
            .map(|_| count(None, FaultKind::RateLimit, "when the quota runs out".into()));
        Self {
            profile: schedule.profile.name.clone(),
            seed: schedule.seed,
            faults: rules.chain(quota).collect(),
            reaction: Reaction::of(run),
            target: struck.map(|record| record.request.name_of_target(&run.scrubber)),
            ..Self::default()
        }
    }

    pub(crate) fn with_no_run(left: Vec<LeftRun>) -> Self {
        Self { profile: "no fault".into(), left, ..Self::default() }
    }

    /// The series of runs that it is one of: those of a profile, or with `None` those that spendgate chose.
    pub(crate) fn series(&self) -> Option<&str> {
        (!self.explored).then_some(&self.profile)
    }

    /// Whether any fault was injected.
    pub fn fired(&self) -> bool {
        self.faults.iter().any(|fault| fault.fired > 0)
    }
}
