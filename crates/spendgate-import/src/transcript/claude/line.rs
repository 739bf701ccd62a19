//! The fields that are read from a line of a Claude Code transcript.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use spendgate_core::{Charge, Usage};

use crate::transcript::Str;
use crate::transcript::call::add_web_searches;
use crate::transcript::piece::{Content, Text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Line<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    pub(super) subtype: Option<Str<'a>>,
    pub(super) uuid: Option<Str<'a>>,
    pub(super) timestamp: Option<Str<'a>>,
    pub(super) session_id: Option<Str<'a>>,
    pub(super) is_sidechain: Option<bool>,
    pub(super) agent_id: Option<Str<'a>>,
    /// The message is boxed, like the other large parts, since a parser moves its result several times.
    pub(super) message: Option<Box<Message<'a>>>,
    pub(super) request_id: Option<Str<'a>>,
    /// In a fork, the session that made the request.
    pub(super) request_session_id: Option<Str<'a>>,
    pub(super) forked_from: Option<IgnoredAny>,
    pub(super) stream_cut_cause: Option<IgnoredAny>,
    pub(super) api_error_status: Option<u16>,
    pub(super) error: Option<&'a RawValue>,
    pub(super) attachment: Option<Box<Attachment<'a>>>,
    pub(super) start_time: Option<&'a RawValue>,
    pub(super) model_usage: Option<BTreeMap<String, ModelTotal>>,
    /// In `stream-json`, the tool call that started the subagent whose line this is.
    #[serde(rename = "parent_tool_use_id")]
    pub(super) parent_tool_use_id: Option<Str<'a>>,
    #[serde(rename = "error_status")]
    pub(super) error_status: Option<u16>,
    /// On a `result` line, what the main agent used since the last one.
    pub(super) usage: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Message<'a> {
    pub(super) id: Option<Str<'a>>,
    pub(super) model: Option<Str<'a>>,
    pub(super) stop_reason: Option<Str<'a>>,
    pub(super) content: Option<Content<'a, Part<'a>>>,
    pub(super) usage: Option<Box<Counts<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Part<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    #[serde(alias = "tool_use_id")]
    pub(super) id: Option<Str<'a>>,
    pub(super) name: Option<Str<'a>>,
    pub(super) text: Option<&'a RawValue>,
    pub(super) input: Option<&'a RawValue>,
    pub(super) content: Option<Text>,
    pub(super) is_error: Option<bool>,
}

/// Anthropic's `usage`, or one of the steps that it lists.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Counts<'a> {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_creation: Option<Details>,
    output_tokens_details: Option<Details>,
    server_tool_use: Option<Details>,
    pub(super) service_tier: Option<Str<'a>>,
    pub(super) speed: Option<Str<'a>>,
    pub(super) inference_geo: Option<Str<'a>>,
    pub(super) iterations: Option<Vec<Counts<'a>>>,
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    pub(super) model: Option<Str<'a>>,
}

#[derive(Clone, Copy, Deserialize)]
struct Details {
    #[serde(alias = "ephemeral_1h_input_tokens", alias = "thinking_tokens", alias = "web_search_requests")]
    count: Option<u64>,
}

/// Calls made beside the conversation are logged as a `sent` attachment, then a `came` one.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Attachment<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    pub(super) sent: Option<AsideHalf<'a>>,
    pub(super) came: Option<AsideHalf<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct AsideHalf<'a> {
    pub(super) model: Option<Str<'a>>,
    #[serde(rename = "requestId")]
    pub(super) request_id: Option<Str<'a>>,
    pub(super) stop_reason: Option<Str<'a>>,
    pub(super) usage: Option<Box<Counts<'a>>>,
}

/// The part of a line that repeats a tool's result. It is large, and a `RawValue` is scanned twice, so it is no field of
/// [`Line`] and is read only where the tool was a subagent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct SubagentLine<'a> {
    pub(super) tool_use_result: SubagentResult<'a>,
}

/// What a parent is told of a subagent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct SubagentResult<'a> {
    pub(super) agent_id: Option<Str<'a>>,
    pub(super) resolved_model: Option<Str<'a>>,
    /// The usage of the subagent's last call only.
    pub(super) usage: Option<Box<Counts<'a>>>,
}

/// One model's share of a `cost-state` line.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ModelTotal {
    input_tokens: u64,
    output_tokens: u64,
    thinking_tokens: u64,
    cache_read_input_tokens: u64,
    cache_creation_input_tokens: u64,
    cache_creation_ephemeral1h_input_tokens: u64,
    web_search_requests: u64,
}

impl Counts<'_> {
    pub(super) fn usage(&self) -> Usage {
        let [fresh, read, write, output] = [
            self.input_tokens,
            self.cache_read_input_tokens,
            self.cache_creation_input_tokens,
            self.output_tokens,
        ]
        .map(Option::unwrap_or_default);
        usage([fresh, read, write, count(self.cache_creation)], output, count(self.output_tokens_details))
    }

    pub(super) fn web_searches(&self) -> u64 {
        count(self.server_tool_use)
    }
}

impl ModelTotal {
    pub(super) fn charge(&self, model: String) -> Charge {
        let input = [
            self.input_tokens,
            self.cache_read_input_tokens,
            self.cache_creation_input_tokens,
            self.cache_creation_ephemeral1h_input_tokens,
        ];
        let usage = usage(input, self.output_tokens, self.thinking_tokens);
        let mut charge = Charge { model, usage, ..Charge::default() };
        add_web_searches(&mut charge, self.web_search_requests);
        charge
    }
}

fn count(details: Option<Details>) -> u64 {
    details.and_then(|details| details.count).unwrap_or_default()
}

/// Builds a usage from Anthropic's counts. Anthropic's input count leaves the cache out.
fn usage([fresh, read, write, long_write]: [u64; 4], output: u64, thinking: u64) -> Usage {
    Usage::new(fresh.saturating_add(read).saturating_add(write), output)
        .with_cache(read, write, long_write)
        .with_reasoning(thinking)
}
