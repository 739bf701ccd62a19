//! What a refresh stores: a baseline and a recording for each case. A scenario with no cases has one unnamed case.

mod baseline;
mod callee;
mod case;
mod faults;
mod known;
mod labeller;
mod measured;
mod migrate;
mod reader;
mod recording;
mod suite;
mod volumes;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::baseline::BaselineFile;
pub(crate) use self::case::Draft;
pub use self::case::StoredCase;
pub use self::faults::{FaultBaseline, FaultOutcome};
pub(crate) use self::known::KnownFindings;
pub use self::measured::{Measurements, Samples};
pub use self::reader::CaseReader;
pub(crate) use self::suite::Joined;
pub use self::suite::Suite;
use crate::ledger::Usd;

/// What a case spends by itself from a cold cache, and which recording is its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// `None` for the one case of a scenario that has no others.
    pub case: Option<String>,
    /// Why it was last changed.
    pub note: Option<String>,
    pub requests: u64,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<Usd>,
    /// The hash of its file in `budgets/recordings/`, if it has one.
    pub recording: Option<String>,
    /// How many live runs it has samples of, if several.
    pub runs: Option<usize>,
    /// The size of each finding that was accepted with it, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) known: BTreeMap<String, f64>,
    /// What an earlier format held here, and today's holds elsewhere.
    #[serde(skip)]
    earlier: migrate::Earlier,
}

#[cfg(test)]
mod tests;
