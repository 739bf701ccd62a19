//! A tool call, and what can come of it.

use std::time::Duration;

use serde_json::Value;
use spendgate_core::chaos::Output;
use spendgate_wire::mcp::Answer;
use tower::BoxError;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
}

impl ToolCall {
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { name: name.into(), arguments }
    }
}

/// What a tool has to tell the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolResult {
    pub content: String,
    pub is_error: bool,
    pub(super) structured: Option<Value>,
    /// An MCP server's own words.
    pub(super) original: Option<Answer>,
}

impl ToolResult {
    pub fn ok(content: impl Into<String>) -> Self {
        Self { content: content.into(), is_error: false, structured: None, original: None }
    }

    pub fn error(content: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::ok(content) }
    }

    pub(crate) fn output(&self) -> Output {
        Output { text: self.content.clone(), structured: self.structured.clone() }
    }
}

/// An error that the tool layer gives in the tool's place. Downcast a service's error to get it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ToolError {
    #[error("the tool is rate limited; retry after {retry_after:?}")]
    RateLimited { retry_after: Duration },
    /// The tool may have had its effect.
    #[error("the tool timed out")]
    TimedOut,
    /// The tool may have had its effect.
    #[error("the tool crashed")]
    Crashed,
    /// The tool failed like this when it was recorded.
    #[error("{0}")]
    Recorded(String),
    /// The agent must stop.
    #[error("spendgate: {0}")]
    Refused(String),
}

pub(super) type Outcome = Result<ToolResult, BoxError>;
