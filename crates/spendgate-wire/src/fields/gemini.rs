//! The keys of a request to Gemini.

use super::{NO_KEYS, Shape};

pub(crate) static GENERATE: Shape = Shape {
    read: "model contents systemInstruction serviceTier",
    free: "labels store modelArmorConfig",
    costly: "cachedContent",
    inner: &[
        ("contents systemInstruction", &[&CONTENT]),
        ("tools", &[&TOOL]),
        ("toolConfig", &[&TOOL_CONFIG]),
        ("safetySettings", &[&SAFETY]),
        ("generationConfig", &[&CONFIG]),
        ("cacheControl", &[&CACHE]),
        ("generateContentRequest", &[&GENERATE]),
    ],
    any_case: true,
    ..NO_KEYS
};

static CONTENT: Shape = Shape { read: "role", inner: &[("parts", &[&PART])], ..NO_KEYS };

static PART: Shape = Shape {
    read: "text thought thoughtSignature",
    free: "partMetadata",
    costly: "*Metadata mediaResolution mediaProcessing audioTranscription",
    inner: &[
        ("inlineData fileData", &[&MEDIA]),
        ("functionCall functionResponse", &[&FUNCTION_PART]),
        ("executableCode codeExecutionResult toolCall toolResponse", &[&PROVIDERS_OWN]),
    ],
    ..NO_KEYS
};

static MEDIA: Shape = Shape { read: "data", free: "mimeType displayName", references: "fileUri", ..NO_KEYS };

static FUNCTION_PART: Shape = Shape {
    read: "id name args response",
    free: "partialArgs willContinue scheduling",
    inner: &[("parts", &[&PART])],
    ..NO_KEYS
};

static PROVIDERS_OWN: Shape =
    Shape { read: "id code language outcome output toolType toolName args response", ..NO_KEYS };

static TOOL: Shape = Shape {
    costly: "google* *Search urlContext codeExecution retrieval computerUse mcpServers",
    inner: &[("functionDeclarations", &[&FUNCTION])],
    switches: true,
    ..NO_KEYS
};

static FUNCTION: Shape =
    Shape { read: "name description parameters* response responseJsonSchema", free: "behavior", ..NO_KEYS };

static TOOL_CONFIG: Shape = Shape {
    costly: "retrievalConfig includeServerSideToolInvocations",
    defaults: "includeServerSideToolInvocations=false",
    inner: &[("functionCallingConfig", &[&CALLING])],
    ..NO_KEYS
};

static CALLING: Shape =
    Shape { read: "mode", free: "streamFunctionCallArguments", costly: "allowedFunctionNames", ..NO_KEYS };

static CONFIG: Shape = Shape {
    read: "maxOutputTokens candidateCount mediaResolution responseSchema responseJsonSchema",
    free: "temperature topP topK *Penalty seed logprobs responseLogprobs store enableEnhancedCivicAnswers",
    costly: "stopSequences responseMimeType responseModalities routingConfig modelSelectionConfig speechConfig \
             imageConfig audio* continuationToken automaticContinuation generationOutputConfig",
    defaults: r#"responseMimeType=text/plain responseModalities=["TEXT"]"#,
    inner: &[("thinkingConfig", &[&THINKING]), ("cacheControl", &[&CACHE])],
    ..NO_KEYS
};

static THINKING: Shape = Shape { read: "thinkingLevel thinkingBudget", free: "includeThoughts", ..NO_KEYS };
static SAFETY: Shape = Shape { free: "category method threshold", ..NO_KEYS };
static CACHE: Shape = Shape { costly: "mode", defaults: "mode=OFF mode=MODE_UNSPECIFIED", ..NO_KEYS };

pub(crate) static EMBEDDINGS: Shape = Shape {
    read: "model content outputDimensionality",
    free: "title",
    costly: "taskType autoTruncate",
    inner: &[("requests instances parameters", &[&EMBEDDINGS]), ("content", &[&CONTENT])],
    any_case: true,
    ..NO_KEYS
};
