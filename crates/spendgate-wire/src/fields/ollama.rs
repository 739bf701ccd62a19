//! The keys of a request to Ollama's own API.

use super::{NO_KEYS, Shape};

pub(crate) static COMPLETION: Shape = Shape {
    read: "model stream think format system prompt images",
    free: "keep_alive logprobs top_logprobs",
    costly: "suffix template context raw truncate shift",
    defaults: "raw=false",
    inner: &[("messages", &[&MESSAGE]), ("tools", &[&TOOL]), ("options", &[&OPTIONS])],
    ..NO_KEYS
};

pub(crate) static EMBED: Shape = Shape {
    read: "model input dimensions",
    free: "keep_alive",
    costly: "truncate",
    inner: &[("options", &[&OPTIONS])],
    ..NO_KEYS
};

static MESSAGE: Shape = Shape {
    read: "role content thinking images tool_name",
    free: "tool_call_id",
    inner: &[("tool_calls", &[&TOOL])],
    ..NO_KEYS
};
static TOOL: Shape = Shape { free: "type id", inner: &[("function", &[&FUNCTION])], ..NO_KEYS };
static FUNCTION: Shape = Shape { read: "name description parameters arguments", free: "index", ..NO_KEYS };

static OPTIONS: Shape = Shape {
    read: "num_predict",
    free: "seed temperature top_* min_p tfs_z typical_p *_penalty repeat_last_n mirostat* numa num_batch num_gpu \
           num_thread main_gpu low_vram use_m*",
    // The server cuts a prompt that is longer than `num_ctx`, and does not say so.
    costly: "stop num_ctx num_keep",
    ..NO_KEYS
};
