//! The fields that are read from a line of a Codex rollout.

use serde::Deserialize;
use serde_json::value::RawValue;
use spendgate_core::Usage;

use crate::transcript::Str;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Line<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    pub(super) timestamp: Option<Str<'a>>,
    pub(super) ordinal: Option<u64>,
    pub(super) payload: Option<Payload<'a>>,
    pub(super) metadata: Option<Metadata>,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    /// Despite its name, it marks every item that was copied from a parent.
    #[serde(default)]
    pub(super) inherited_user_message: bool,
}

/// The fields of every type of payload, so that a line is parsed once.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Payload<'a> {
    #[serde(rename = "type")]
    pub(super) kind: Option<Str<'a>>,
    pub(super) model: Option<Str<'a>>,
    pub(super) service_tier: Option<Str<'a>>,

    pub(super) role: Option<Str<'a>>,
    pub(super) content: Option<&'a RawValue>,
    pub(super) call_id: Option<Str<'a>>,
    pub(super) name: Option<Str<'a>>,
    pub(super) arguments: Option<&'a RawValue>,
    pub(super) input: Option<&'a RawValue>,
    pub(super) action: Option<&'a RawValue>,
    pub(super) output: Option<&'a RawValue>,

    pub(super) thread_id: Option<Str<'a>>,
    pub(super) response_id: Option<Str<'a>>,
    pub(super) usage: Option<Counts>,
    pub(super) info: Option<Counters>,
    pub(super) thread_settings: Option<Settings<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Settings<'a> {
    pub(super) model: Option<Str<'a>>,
    pub(super) service_tier: Option<Str<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Counters {
    pub(super) total_token_usage: Option<Counts>,
    pub(super) last_token_usage: Option<Counts>,
}

/// Codex's token counts. The cache is inside the input, and reasoning inside the output.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Counts {
    input_tokens: u64,
    #[serde(alias = "cache_read_input_tokens")]
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_output_tokens: Option<u64>,
}

impl Counts {
    pub(super) fn usage(self) -> Usage {
        let [read, write, output, reasoning] = [
            self.cached_input_tokens,
            self.cache_write_input_tokens,
            self.output_tokens,
            self.reasoning_output_tokens,
        ]
        .map(Option::unwrap_or_default);
        Usage::new(self.input_tokens, output).with_cache(read, write, 0).with_reasoning(reasoning)
    }
}
