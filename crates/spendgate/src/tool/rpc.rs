//! An MCP server's answer, as the outcome of a tool call.

use spendgate_core::chaos::Output;
use spendgate_wire::mcp::{Answer, ToolReply};

use super::call::{Outcome, ToolResult};

/// A JSON-RPC error in answer to a tool call.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct RpcError {
    pub(super) code: i64,
    pub(super) message: String,
    pub(super) original: Answer,
}

pub(super) fn outcome_of(answer: Answer) -> Outcome {
    let (Output { text, structured }, is_error) = match answer.tool_reply() {
        ToolReply::Result { output, is_error } => (output, is_error),
        ToolReply::InputRequired => (Output::default(), false),
        ToolReply::Error { code, message } => return Err(RpcError { code, message, original: answer }.into()),
    };
    Ok(ToolResult { content: text, is_error, structured, original: Some(answer) })
}

impl ToolResult {
    /// Returns the task that will have the real result.
    pub(super) fn task_id(&self) -> Option<String> {
        if !self.content.is_empty() {
            return None;
        }
        self.original.as_ref()?.task_id()
    }

    pub(super) fn asks_for_input(&self) -> bool {
        let is_round = |answer: &Answer| matches!(answer.tool_reply(), ToolReply::InputRequired);
        self.content.is_empty() && self.original.as_ref().is_some_and(is_round)
    }
}
