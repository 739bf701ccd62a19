//! The baseline under faults: what a scenario did in each of a few chaos runs. Its file has a line for each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::migrate;
use super::recording::{json_line, lines};
use crate::chaos::Cell;
use crate::ledger::Usd;
use crate::util::{FileError, is_default};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultBaseline {
    /// It has the runs of a whole sweep, and not only those of a quick one.
    pub has_whole_sweep: bool,
    pub outcomes: Vec<FaultOutcome>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    sweep: bool,
}

/// What the agent did in one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaultOutcome {
    /// The call site or the tool that was struck or, where there is no cell, the name of the profile.
    pub target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell: Option<Cell>,
    /// The gate makes this run again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gated: bool,
    pub completed: bool,
    /// The attempts at the struck call.
    pub attempts: usize,
    /// spendgate had to end those attempts, so their number is not the agent's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// What the calls that the fault affected cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
    /// The same as a multiple of what they cost undisturbed, which a longer prompt or a new price leaves as it is.
    /// `None` if it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_factor: Option<f64>,
    /// The size of each finding that failed the run, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warnings: BTreeMap<String, f64>,
}

impl FaultBaseline {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        fn read<'de, T: Deserialize<'de>>((number, line): (usize, &'de str)) -> Result<T, FileError> {
            serde_json::from_str(line).map_err(|error| FileError {
                line: Some((number, line.to_owned())),
                message: format!(
                    "the baseline under faults is corrupt ({error}); restore it from version control, or run \
                     `spendgate baseline refresh --chaos`"
                ),
            })
        }
        let mut lines = lines(text);
        let header: Header = read(lines.next().unwrap_or((1, "")))?;
        migrate::check_readable(header.format)?;
        Ok(Self { has_whole_sweep: header.sweep, outcomes: lines.map(read).collect::<Result<_, _>>()? })
    }

    pub fn to_text(&self) -> String {
        let header = Header { format: migrate::CURRENT, sweep: self.has_whole_sweep };
        [json_line(&header)].into_iter().chain(self.outcomes.iter().map(json_line)).collect()
    }
}
