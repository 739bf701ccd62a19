//! The keys of a request to Bedrock.

use super::{NO_KEYS, Shape};

pub(crate) static CONVERSE: Shape = Shape {
    free: "requestMetadata additionalModelResponseFieldPaths schemaVersion",
    costly: "guardrailConfig performanceConfig promptVariables",
    inner: &[
        ("messages", &[&MESSAGE]),
        ("system", &[&PART]),
        ("toolConfig", &[&TOOLS]),
        ("inferenceConfig", &[&CONFIG]),
        ("additionalModelRequestFields", &[&MODELS_OWN]),
        ("serviceTier", &[&TIER]),
        ("outputConfig", &[&OUTPUT]),
    ],
    ..NO_KEYS
};

static MESSAGE: Shape = Shape { read: "role", inner: &[("content", &[&PART])], ..NO_KEYS };

/// A part, and the objects inside one.
static PART: Shape = Shape {
    read: "text json toolUseId name input status type signature redactedContent bytes ttl citations",
    free: "format qualifiers",
    costly: "context s3Location",
    inner: &[(
        "toolUse toolResult content reasoningContent reasoningText cachePoint guardContent citationsContent text \
         image document video audio source",
        &[&PART],
    )],
    ..NO_KEYS
};

static TOOLS: Shape = Shape {
    costly: "toolChoice",
    defaults: r#"toolChoice={"auto":{}}"#,
    inner: &[("tools", &[&TOOL])],
    switches: true,
    ..NO_KEYS
};
static TOOL: Shape =
    Shape { costly: "systemTool", inner: &[("toolSpec", &[&SPEC]), ("cachePoint", &[&PART])], ..NO_KEYS };
static SPEC: Shape = Shape { read: "name description inputSchema strict", ..NO_KEYS };

static CONFIG: Shape = Shape {
    read: "maxTokens max_new_tokens maxTokenCount",
    free: "temperature topP topK top_p top_k",
    costly: "stopSequences",
    ..NO_KEYS
};

static MODELS_OWN: Shape = Shape { read: "reasoning_effort thinking", free: "top_k", ..NO_KEYS };
static TIER: Shape = Shape { read: "type", ..NO_KEYS };
static OUTPUT: Shape = Shape {
    read: "type name description schema",
    inner: &[("textFormat structure jsonSchema", &[&OUTPUT])],
    ..NO_KEYS
};

/// The keys of a request for a completion or an embedding, in any vendor's format.
pub(crate) static PLAIN: Shape = Shape {
    read: "prompt inputText message texts max_tokens maxTokens max_gen_len max_tokens_to_sample",
    free: "temperature top_p top_k topP p k",
    inner: &[("textGenerationConfig", &[&CONFIG])],
    ..NO_KEYS
};
