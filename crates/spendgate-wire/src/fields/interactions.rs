//! The keys of a request to Gemini's Interactions API.

use super::{NO_KEYS, Shape, option};

pub(crate) static CREATE: Shape = Shape {
    read: "model agent input system_instruction stream service_tier previous_interaction_id continuation_token",
    free: "store background labels safety_settings webhook_config",
    costly: "cached_content environment agent_config input_mode response_m*",
    inner: &[
        ("input", STEPS),
        ("tools", &[&FUNCTION, &PROVIDERS_TOOL]),
        ("generation_config", &[&CONFIG]),
        ("response_format", &[&FORMAT]),
        ("cache_control", &[&CACHE]),
    ],
    ..NO_KEYS
};

static STEPS: &[&Shape] = &[&TURN, &TEXT, &MEDIA, &FUNCTION_STEP, &RESULT, &PROVIDERS_STEP];
static CONTENTS: &[&Shape] = &[&TEXT, &MEDIA];
static TURN: Shape = Shape {
    types: "- system_input user_input model_output thought",
    read: "role content signature",
    costly: "added_tools removed_tools",
    inner: &[("content summary", CONTENTS)],
    ..NO_KEYS
};
static TEXT: Shape = Shape { types: "text", read: "text", free: "annotations", ..NO_KEYS };
static MEDIA: Shape = Shape {
    types: "image audio video document",
    read: "data",
    free: "mime_type annotations",
    costly: "resolution processing",
    references: "uri",
    ..NO_KEYS
};
static FUNCTION_STEP: Shape =
    Shape { types: "function_call", read: "id name arguments signature", ..NO_KEYS };
static RESULT: Shape = Shape {
    types: "function_result",
    read: "call_id name result is_error signature",
    inner: &[("result", &[&MEDIA, &ANY_DATA])],
    ..NO_KEYS
};
static ANY_DATA: Shape = Shape { read: "*", ..NO_KEYS };
static PROVIDERS_STEP: Shape = Shape {
    types: "*_call *_result",
    read: "id call_id name server_name search_type arguments result is_error signature",
    ..NO_KEYS
};

static FUNCTION: Shape =
    Shape { types: "function", read: "name *description parameters", costly: "defer_loading", ..NO_KEYS };
static PROVIDERS_TOOL: Shape =
    option("google_* code_execution url_context computer_use file_search mcp_server retrieval");

static CONFIG: Shape = Shape {
    read: "max_output_tokens thinking_level tool_choice",
    free: "temperature top_p seed thinking_summaries stream_function_call_arguments",
    costly: "stop_sequences *_config",
    ..NO_KEYS
};
static FORMAT: Shape = Shape { read: "schema", costly: "type mime_type", defaults: "type=text", ..NO_KEYS };
static CACHE: Shape = Shape { costly: "mode", ..NO_KEYS };
