//! The keys of a request to Anthropic Messages.

use super::parts::{MARKS, PARTS};
use super::{NO_KEYS, Shape, option};

pub(crate) static MESSAGES: Shape = Shape {
    read: "model max_tokens system stream speed inference_geo anthropic_beta betas",
    free: "temperature top_p top_k metadata diagnostics anthropic_version user_profile_id workspace_id \
           server_timeout_minutes",
    costly: "stop_sequences container service_tier billing_policy compaction context_management mcp_servers \
             fallbacks fallback_credit_token resumption",
    defaults: "service_tier=auto",
    inner: &[
        MARKS,
        ("messages", &[&MESSAGE]),
        ("system", PARTS),
        ("tools", &[&TOOL, &PROVIDERS_TOOL]),
        ("thinking", &[&THINKING]),
        ("tool_choice", &[&TOOL_CHOICE]),
        ("output_config", &[&OUTPUT]),
        ("output_format", &[&FORMAT]),
        ("thread", &[&THREAD]),
    ],
    ..NO_KEYS
};

static MESSAGE: Shape =
    Shape { read: "role content", costly: "clear_at output_config", inner: &[("content", PARTS)], ..NO_KEYS };

static TOOL: Shape = Shape {
    types: "- custom",
    read: "name description input_schema input_examples strict defer_loading",
    free: "eager_input_streaming",
    costly: "allowed_callers",
    defaults: r#"allowed_callers=["direct"]"#,
    inner: &[MARKS],
    ..NO_KEYS
};

static PROVIDERS_TOOL: Shape = option(
    "web_search_* web_fetch_* code_execution_* tool_search_* advisor_* mcp_toolset bash_* text_editor_* \
     computer_* browser_* memory_* wait_*",
);

pub(super) static THINKING: Shape =
    Shape { read: "type budget_tokens", free: "display", costly: "block_binding", ..NO_KEYS };
static TOOL_CHOICE: Shape = Shape { read: "type name disable_parallel_tool_use", ..NO_KEYS };
static OUTPUT: Shape =
    Shape { read: "effort", costly: "task_budget", inner: &[("format", &[&FORMAT])], ..NO_KEYS };
static FORMAT: Shape = Shape { types: "json_schema", read: "schema", ..NO_KEYS };
static THREAD: Shape = Shape { types: "create continue", read: "previous_message_id", ..NO_KEYS };
