//! What was answered, in no provider's words.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Block, BlockKind};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub id: Option<String>,
    pub model: Option<String>,
    pub blocks: Vec<Arc<Block>>,
    pub stop: Stop,
}

impl Reply {
    pub fn tool_calls(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.blocks.iter().filter(|block| block.kind() == BlockKind::ToolCall)
    }

    /// Whether the provider ran a tool of its own, which adds input that no prompt shows.
    pub(crate) fn has_server_tool(&self) -> bool {
        self.blocks.iter().any(|block| block.kind() == BlockKind::ServerTool)
    }

    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tool_calls().map(|call| call.name().unwrap_or_default())
    }

    pub fn text(&self) -> String {
        self.blocks.iter().filter(|block| block.kind() == BlockKind::Assistant).map(|b| b.text()).collect()
    }
}

/// Why the model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    /// It ended its turn, with or without tool calls.
    #[default]
    Done,
    OutputCap,
    Refusal,
}

/// Why an attempt gave the agent nothing that it could use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Failure {
    /// What sort of failure it was.
    pub kind: FailureKind,
    /// What went wrong, in the provider's, the tool's or spendgate's words.
    pub message: String,
    /// The HTTP status of an error reply, which is 200 for an error inside a stream. `None` for other failures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// How long the agent was told to wait. An [`Entry`](crate::report::Entry) leaves it out, as `None`.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Failure {
    #[doc(hidden)]
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None, retry_after: None }
    }

    #[doc(hidden)]
    pub fn answered(self, status: Option<u16>, retry_after: Option<Duration>) -> Self {
        Self { status, retry_after, ..self }
    }
}

/// The ways in which an attempt can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum FailureKind {
    /// The provider or the tool asked the agent to slow down.
    RateLimit,
    /// The account has no money or quota left.
    Quota,
    /// The provider was too busy, as with status 503 or 529.
    Overloaded,
    /// The provider failed in another way, as with status 500.
    Server,
    /// The key was refused, or lacks permission.
    Auth,
    /// The request was too large for the model.
    ContextOverflow,
    /// The provider rejected the request for another reason.
    BadRequest,
    /// No connection was made, so nothing was billed.
    Unreachable,
    /// The connection broke, or a tool timed out or crashed.
    Cut,
    /// The agent stopped listening.
    Cancelled,
    /// The reply did not parse, or its stream had no ending.
    Broken,
    /// The reply was well-formed, but a fault made its content useless.
    Unusable,
    /// spendgate would not let the request through.
    Refused,
    /// A tool gave an error.
    ToolError,
}

impl FailureKind {
    /// What an HTTP status says by itself. A provider's error text may say more.
    #[doc(hidden)]
    pub fn of_status(status: u16) -> Self {
        match status {
            401 | 403 => Self::Auth,
            402 => Self::Quota,
            413 => Self::ContextOverflow,
            429 => Self::RateLimit,
            503 | 529 => Self::Overloaded,
            // Bedrock answers 424 when the model behind it fails.
            408 | 409 | 424 | 500.. => Self::Server,
            _ => Self::BadRequest,
        }
    }
}
