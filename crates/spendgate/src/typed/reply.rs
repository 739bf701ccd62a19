use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use spendgate_core::{Block, BlockKind, Stop, Usage};
use spendgate_wire::{Json, ModelCall};

use crate::ToolCall;

/// The key under which a document keeps the client's own response.
const ORIGINAL: &str = "original";

/// What a model answered to a [`ModelRequest`](crate::ModelRequest).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The text that the model wrote. It may be empty.
    pub text: String,
    /// The tools that the model calls. Arguments that are not JSON are a string.
    pub tool_calls: Vec<ToolCall>,
    /// The provider's counts. Without them, or with an input of 0, the tokens are estimated.
    pub usage: Option<Usage>,
    /// The reply was cut off at its limit on output.
    pub is_truncated: bool,
    /// The model or its provider declined to answer.
    pub is_refusal: bool,
    original: Option<Json>,
}

impl Reply {
    /// Makes a reply with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds tool calls.
    #[must_use]
    pub fn with_tool_calls(mut self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.tool_calls.extend(calls);
        self
    }

    /// Gives the provider's counts.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Keeps the client's own response, so that a recording has it.
    #[must_use]
    pub fn with_original(self, response: &impl Serialize) -> Self {
        Self { original: serde_json::to_vec(response).ok().and_then(Json::parse), ..self }
    }

    /// Returns the response that was recorded with [`Self::with_original`]. The result is `None` for a reply that a
    /// script wrote or a fault changed, and for a recording that no longer fits the type.
    pub fn original<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.original.as_ref()?.to_string()).ok()
    }

    /// Whether it says nothing of what the model wrote or what that cost.
    pub(crate) fn is_blank(&self) -> bool {
        self.text.is_empty() && self.tool_calls.is_empty() && self.usage.is_none() && !self.is_refusal
    }

    pub(crate) fn into_document(self, call: &ModelCall) -> Json {
        let text = Some(self.text)
            .filter(|text| !text.is_empty())
            .map(|text| Block::new(BlockKind::Assistant, text));
        let calls = self.tool_calls.iter().map(|tool_call| {
            Block::new(BlockKind::ToolCall, tool_call.arguments_text())
                .named(Some(&tool_call.name))
                .with_id(tool_call.id.as_deref())
        });
        let stop = match (self.is_refusal, self.is_truncated) {
            (true, _) => Stop::Refusal,
            (_, true) => Stop::OutputCap,
            _ => Stop::Done,
        };
        let blocks = text.into_iter().chain(calls).map(Arc::new).collect();
        // A count of zero is read as none.
        let document = call.document(
            &spendgate_core::Reply { blocks, stop, ..Default::default() },
            &self.usage.unwrap_or_default(),
        );
        self.original
            .into_iter()
            .fold(document.unwrap_or_default(), |document, own| document.with(ORIGINAL, own))
    }

    pub(crate) fn of_document(call: &ModelCall, document: &Json) -> Self {
        let reply = call.read_reply(document);
        let tool_call = |block: &Arc<Block>| {
            let arguments = serde_json::from_str(block.text()).unwrap_or_else(|_| block.text().into());
            let mut call = ToolCall::new(block.name().unwrap_or_default(), arguments);
            call.id = block.id().map(str::to_owned);
            call
        };
        Self {
            text: reply.text(),
            tool_calls: reply.tool_calls().map(tool_call).collect(),
            usage: call.read_usage(document).filter(|usage| usage.input_tokens > 0),
            is_truncated: reply.stop == Stop::OutputCap,
            is_refusal: reply.stop == Stop::Refusal,
            original: document[ORIGINAL].present().cloned(),
        }
    }
}
