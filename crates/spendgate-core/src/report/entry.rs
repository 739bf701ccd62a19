//! A ledger record, as reports show it. It holds no prompt text.

use serde::{Deserialize, Serialize};

use crate::ledger::{Basis, BlockKind, Failure, FaultKind, Record, RecordKind, Source, Usage, Usd};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Entry {
    pub kind: RecordKind,
    pub call: u32,
    pub attempt: u32,
    pub retry: bool,
    pub agent: String,
    /// Calls are numbered within their case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The model asked for. For a tool call, the tool; for an unmetered request, its method and path.
    pub model: String,
    pub upstream: String,
    pub source: Source,
    pub fault: Option<FaultKind>,
    pub failure: Option<Failure>,
    pub basis: Basis,
    pub usage: Option<Usage>,
    pub cost_usd: Option<Usd>,
    pub tool_calls: Vec<String>,
    /// Seconds since the run's first request.
    pub started: f64,
    pub ended: f64,
    /// `None` where the prompt was not seen, or not billed.
    pub context: Option<ContextParts>,
}

/// A request's input tokens, by what they are. The split is an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextParts {
    pub tool_definitions: u64,
    pub system: u64,
    pub history: u64,
    pub tool_results: u64,
}

impl Entry {
    /// `sizes` holds the tokens of each prompt block.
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
