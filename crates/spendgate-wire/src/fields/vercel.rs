//! The keys of a request to Vercel's AI Gateway.

use super::{NO_KEYS, Shape, option};

pub(crate) static LANGUAGE_MODEL: Shape = Shape {
    read: "maxOutputTokens reasoning",
    // The headers are sent as such too, and are judged there.
    free: "headers temperature topP topK *Penalty seed includeRawChunks",
    costly: "stopSequences",
    inner: &[
        ("prompt", &[&MESSAGE]),
        ("tools", &[&FUNCTION, &PROVIDERS_TOOL]),
        ("toolChoice", &[&TOOL_CHOICE]),
        ("responseFormat", &[&FORMAT]),
        OPTIONS,
    ],
    ..NO_KEYS
};

pub(crate) static EMBEDDING_MODEL: Shape = Shape { read: "values dimensions", inner: &[OPTIONS], ..NO_KEYS };

/// The options of a call. Those that are for the model's own provider can be anything.
const OPTIONS: (&str, &[&Shape]) =
    ("providerOptions", &[&Shape { inner: &[("gateway", &[&GATEWAY])], ..NO_KEYS }]);
static GATEWAY: Shape = Shape {
    read: "serviceTier",
    free: "user tags byok idempotencyKey quotaEntityId",
    costly: "caching order only models sort",
    defaults: "caching=auto",
    ..NO_KEYS
};

/// The options of a message or a part, under any provider's name. Most repeat what a reply said.
const OF_A_PART: (&str, &[&Shape]) = ("providerOptions", &[&Shape { inner: &[("*", &[&ECHO])], ..NO_KEYS }]);
static ECHO: Shape = Shape {
    read: "signature *Signature reasoningEncryptedContent redactedData",
    free: "itemId phase caller",
    inner: &[("cacheControl", &[&MARK])],
    ..NO_KEYS
};
static MARK: Shape = Shape { types: "ephemeral", costly: "ttl", defaults: "ttl=5m ttl=1h", ..NO_KEYS };

static MESSAGE: Shape = Shape { read: "role content", inner: &[("content", PARTS), OF_A_PART], ..NO_KEYS };
static PARTS: &[&Shape] = &[&TEXT, &FILE, &TOOL_PART];
static TEXT: Shape = Shape { types: "text reasoning", read: "text", inner: &[OF_A_PART], ..NO_KEYS };
static FILE: Shape = Shape {
    types: "file reasoning-file",
    free: "mediaType filename",
    inner: &[("data", &[&DATA]), OF_A_PART],
    ..NO_KEYS
};
static DATA: Shape = Shape { read: "type data text", costly: "reference", references: "url", ..NO_KEYS };
static TOOL_PART: Shape = Shape {
    types: "tool-call tool-result tool-approval-response",
    read: "toolCallId toolName input providerExecuted approvalId approved reason",
    inner: &[("output", &[&OUTPUT, &OUTPUT_PARTS]), OF_A_PART],
    ..NO_KEYS
};
static OUTPUT: Shape = Shape {
    types: "text json error-text error-json execution-denied",
    read: "value reason",
    inner: &[OF_A_PART],
    ..NO_KEYS
};
static OUTPUT_PARTS: Shape = Shape { types: "content", inner: &[("value", PARTS)], ..NO_KEYS };

static FUNCTION: Shape = Shape {
    types: "function",
    read: "name description inputSchema inputExamples strict",
    inner: &[OF_A_PART],
    ..NO_KEYS
};
static PROVIDERS_TOOL: Shape = option("provider");
static TOOL_CHOICE: Shape = Shape { read: "type toolName", ..NO_KEYS };
static FORMAT: Shape =
    Shape { read: "schema", free: "name", costly: "type description", defaults: "type=text", ..NO_KEYS };
