//! A ledger record, as reports show it. It holds no prompt text.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::ledger::{Basis, BlockKind, Failure, FaultKind, Record, RecordKind, Source, Usage, Usd};

/// One attempt in a run's ledger, without its prompt or its reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Entry {
    /// Whether it is a model request, a tool call or something else.
    pub kind: RecordKind,
    /// The number of its call, from 1 within its kind. Retries share it.
    pub call: u32,
    /// Which attempt at that call it is, from 1.
    pub attempt: u32,
    /// Whether it counts as a retry of an earlier attempt.
    pub retry: bool,
    /// The id of the agent that made it, as in [`AgentTotals::id`](super::AgentTotals::id).
    pub agent: String,
    /// The case that it belongs to, within which calls are numbered. `None` outside a suite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The model asked for. For a tool call, the tool; for an unmetered request, its method and path.
    pub model: String,
    /// The upstream that the request was meant for.
    pub upstream: String,
    /// Where the reply came from.
    pub source: Source,
    /// The fault that was injected into it, if any.
    pub fault: Option<FaultKind>,
    /// Why it gave the agent nothing that it could use. `None` if it succeeded.
    pub failure: Option<Failure>,
    /// What `usage` rests on.
    pub basis: Basis,
    /// The tokens that were billed. `None` if they are unknown.
    pub usage: Option<Usage>,
    /// What it cost. `None` if its usage or its price is unknown.
    pub cost_usd: Option<Usd>,
    /// The names of the tools that its reply asked for, in order.
    pub tool_calls: Vec<String>,
    /// When it started, in seconds since the run's first request.
    pub started: f64,
    /// When it ended, in seconds since the run's first request.
    pub ended: f64,
    /// What its input was made of. `None` where the prompt was not seen or not billed, and in a custom check.
    pub context: Option<ContextParts>,
}

/// Attempts of one kind that a report leaves out of a run's ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Omitted {
    /// How many there are.
    pub attempts: u64,
    /// The first of them, with the usage, cost and duration of all.
    pub sum: Entry,
}

/// A request's input tokens, by what they are. The split is an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextParts {
    /// The tokens of the tool definitions.
    pub tool_definitions: u64,
    /// The tokens of the system prompt.
    pub system: u64,
    /// The rest of the input tokens, which are mostly the conversation.
    pub history: u64,
    /// The tokens of the tool results.
    pub tool_results: u64,
}

impl Entry {
    /// Makes the entry for a record. `sizes` holds the tokens of each prompt block.
    #[doc(hidden)]
    pub fn of(record: &Record, sizes: &[u64], cost_usd: Option<Usd>) -> Self {
        let sum = |kind| {
            let blocks = record.request.prompt.iter().zip(sizes);
            blocks.filter(|(block, _)| block.kind() == kind).map(|(_, size)| size).sum::<u64>()
        };
        let context = (!sizes.is_empty()).then(|| {
            let [tool_definitions, system, tool_results] =
                [BlockKind::ToolDefinition, BlockKind::System, BlockKind::ToolResult].map(sum);
            let history = record
                .bill
                .main_usage()
                .input_tokens
                .saturating_sub(tool_definitions + system + tool_results);
            ContextParts { tool_definitions, system, history, tool_results }
        });
        let seconds = |time: std::time::Duration| time.as_millis() as f64 / 1000.0;
        Self {
            kind: record.kind,
            call: record.call,
            attempt: record.attempt,
            retry: record.retry,
            agent: record.agent.clone(),
            case: None,
            model: record.request.target().to_owned(),
            upstream: record.upstream.clone(),
            source: record.source,
            fault: record.fault,
            failure: record.failure.clone().map(|failure| Failure { retry_after: None, ..failure }),
            basis: record.bill.basis,
            usage: record.bill.usage(),
            cost_usd,
            tool_calls: record.reply.tool_names().map(str::to_owned).collect(),
            started: seconds(record.started),
            ended: seconds(record.ended),
            context,
        }
    }
}
