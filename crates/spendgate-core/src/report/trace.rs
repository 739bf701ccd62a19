//! A tool call, as reports show it. It holds neither arguments nor results.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::analysis::{Step, Trace};
use crate::util::Digest;

/// One tool call, with hashes in place of its arguments and its result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TraceEntry {
    /// The tool's name.
    pub name: String,
    /// A hash of its arguments, as 16 hexadecimal digits.
    pub arguments_hash: String,
    /// A hash of its result, as 16 hexadecimal digits. `None` if no result was seen.
    pub result_hash: Option<String>,
    /// The size of its result. `None` if no result was seen.
    pub result_bytes: Option<u64>,
    /// Whether its result is known or guessed to be an error.
    pub is_error: bool,
    /// What `is_error` rests on.
    pub outcome: OutcomeBasis,
    /// The position in the ledger of the reply that asked for it. `None` if the agent's own code made it.
    pub asked: Option<usize>,
    /// The position in the ledger of its execution. `None` if only model traffic shows it.
    pub ran: Option<usize>,
}

/// How it is known whether a tool call failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OutcomeBasis {
    /// An error mark, the scenario's `failed_if`, or a run of the tool that ended with no error.
    Marked,
    /// The wording of its result.
    Guessed,
    /// Nothing shows whether it failed.
    #[default]
    Unknown,
}

impl TraceEntry {
    pub(crate) fn of(trace: &Trace<'_>, step: &Step<'_>) -> Self {
        let short = |digest: Digest| digest.to_string()[..16].to_owned();
        Self {
            name: trace.tool_of(step).name.to_owned(),
            arguments_hash: short(step.arguments),
            result_hash: step.outcome.map(|outcome| short(Digest::of([outcome.text]))),
            result_bytes: step.outcome.map(|outcome| outcome.bytes),
            is_error: step.outcome.is_some_and(|outcome| outcome.failed()),
            outcome: match step.outcome {
                Some(outcome) if outcome.marked.is_some() => OutcomeBasis::Marked,
                Some(outcome) if outcome.failed() => OutcomeBasis::Guessed,
                Some(_) if step.ran.is_some() => OutcomeBasis::Marked,
                _ => OutcomeBasis::Unknown,
            },
            asked: step.was_asked().then_some(step.record),
            ran: step.ran,
        }
    }
}
