//! A tool call, and what can come of it.

use std::time::Duration;

use serde_json::Value;
use spendgate_core::chaos::Output;
use spendgate_wire::mcp::Answer;
use tower::BoxError;

/// A request to run a tool.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name, as a model knows it.
    pub name: String,
    /// The arguments, which are usually a JSON object.
    pub arguments: Value,
    /// The id that a model gave the call, if it is known. A repeated call counts as the same call even if its id
    /// differs.
    pub id: Option<String>,
}

impl ToolCall {
    /// Makes a call with no id.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { name: name.into(), arguments, id: None }
    }

    /// Gives the call its id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Returns the arguments as a model wrote them. A string is taken to be that text already.
    pub(crate) fn arguments_text(&self) -> String {
        let mut arguments = self.arguments.clone();
        arguments.sort_all_objects();
        arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned)
    }
}

/// What a tool has to tell the model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolResult {
    /// The text that goes to the model.
    pub content: String,
    /// The tool ran, and says that it failed.
    pub is_error: bool,
    pub(super) structured: Option<Value>,
    /// The answer exactly as an MCP server gave it.
    pub(super) original: Option<Answer>,
}

impl ToolResult {
    /// Makes a result that is a success.
    pub fn ok(content: impl Into<String>) -> Self {
        Self { content: content.into(), is_error: false, structured: None, original: None }
    }

    /// Makes a result that is marked as an error.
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
    /// The tool did not run.
    #[error("the tool is rate limited; retry after {retry_after:?}")]
    RateLimited {
        /// How long to wait before the next attempt.
        retry_after: Duration,
    },
    /// No result came in time. The tool may have had its effect.
    #[error("the tool timed out")]
    TimedOut,
    /// The tool died before it answered. It may have had its effect.
    #[error("the tool crashed")]
    Crashed,
    /// The tool failed like this when it was recorded.
    #[error("{0}")]
    Recorded(String),
    /// spendgate would not let the call through, for this reason. The agent must stop.
    #[error("spendgate: {0}")]
    Refused(String),
    /// The tool ran, and its result cannot be read as a [`ToolRequest`](crate::ToolRequest)'s response.
    #[error("the tool's result is malformed")]
    Malformed,
    /// The tool gave this error result, and a [`ToolRequest`](crate::ToolRequest) has no response for it.
    #[error("{0}")]
    Failed(String),
}

pub(super) type Outcome = Result<ToolResult, BoxError>;
