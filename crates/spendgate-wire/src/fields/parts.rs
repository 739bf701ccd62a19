//! The parts of a message, as OpenAI and Anthropic write them. Gateways accept either one's.

use super::{NO_KEYS, Shape, option};

pub(super) const MARKS: (&str, &[&Shape]) = ("cache_control prompt_cache_breakpoint", &[&MARK]);
static MARK: Shape = Shape {
    types: "- ephemeral",
    free: "scope",
    costly: "ttl mode",
    defaults: "ttl=5m ttl=30m ttl=1h ttl=12h mode=explicit",
    ..NO_KEYS
};

pub(super) static PARTS: &[&Shape] = &[&TEXT, &ATTACHMENT, &CALL, &RESULT, &PROVIDERS_OWN, &TOOL_CHANGE];

static TEXT: Shape = Shape {
    types: "- text input_text output_text refusal thinking redacted_thinking summary_text reasoning_text",
    read: "text refusal thinking signature data",
    free: "parsed parsed_output closed index id",
    inner: &[MARKS, ("citations annotations logprobs", &[&ECHO]), ("thinking", &[&TEXT])],
    ..NO_KEYS
};

static ATTACHMENT: Shape = Shape {
    types: "image* input_image *audio input_video* video* *file document* search_result computer_screenshot \
            container_upload audio_url",
    read: "file_data source title detail",
    free: "filename",
    costly: "context transformations format execution",
    references: "image_url file_url file_id audio_url video_id video_url document_url",
    inner: &[
        MARKS,
        ("source image_url input_audio file video_url audio_url", &[&SOURCE]),
        ("content", PARTS),
        ("citations", &[&CITING]),
    ],
    ..NO_KEYS
};

static CITING: Shape = Shape { costly: "enabled", defaults: "enabled=false", ..NO_KEYS };

static SOURCE: Shape = Shape {
    types: "- base64 url file text content",
    read: "data content detail",
    free: "media_type format filename",
    references: "url file_id file_data",
    inner: &[("content", PARTS)],
    ..NO_KEYS
};

static CALL: Shape = Shape {
    types: "tool_use",
    read: "id name input",
    free: "toolset_name",
    inner: &[MARKS, ("caller", &[&ECHO])],
    ..NO_KEYS
};

static RESULT: Shape = Shape {
    types: "tool_result",
    read: "tool_use_id is_error content",
    free: "status toolset_name",
    inner: &[MARKS, ("content", PARTS)],
    ..NO_KEYS
};

static PROVIDERS_OWN: Shape = Shape {
    types: "*_tool_use *_tool_result tool_reference browser_state compaction mcp_tool_listing fallback reference",
    ..ECHO
};

static TOOL_CHANGE: Shape = option("tool_addition tool_removal");

/// What a provider wrote and the agent sends back, such as a search's results. It is priced as text.
pub(super) static ECHO: Shape = Shape {
    read: "type *id *ids *_index *_number *_name *_type name input arguments input_schema parameters content \
           encrypted_* signature status text title url summary data format index output result error action \
           caller source path trigger model category description annotations attributes env skills definition is_error \
           *_text *_title *_url *_code *_message *_reason *_bytes *_seconds *_tokens *lines *_start *_line *width \
           *height stdout stderr page_age retrieved_at is_file_update active code message reason param filename bytes \
           logprob token button command commands keys pattern query queries x y scroll_* timeout_ms user diff logs \
           working_directory max_output_length approve background compression current_time execution fingerprint \
           *fps modalities has_audio output_format quality size caption score snippet revised_prompt server_label \
           categories moderation_stage transcript expires_at",
    costly: "context transformations enabled",
    inner: &[
        MARKS,
        (
            "content caller source citations action actions results outputs output error tools tool tool_changes \
             tool_references tabs state_changes from to trigger sources operation environment path outcome \
             *_safety_checks url_citation top_logprobs frames audio crop size svg_usage moderation_details",
            &[&ECHO],
        ),
    ],
    ..NO_KEYS
};
