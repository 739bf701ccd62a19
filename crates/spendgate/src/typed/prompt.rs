use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::ToolCall;

/// What a [`ModelRequest`](crate::ModelRequest) sends to a model. Add its messages in their order.
///
/// ```
/// use serde_json::json;
/// use spendgate::{Prompt, ToolCall};
///
/// let prompt = Prompt::new("claude-sonnet-4-5")
///     .tool("stock", "Counts an item.", json!({ "type": "object" }))
///     .system("You are a shop's clerk.")
///     .cache_breakpoint()
///     .user("Have you any lamps?")
///     .tool_call(&ToolCall::new("stock", json!({ "item": "lamp" })))
///     .tool_result("stock", "4")
///     .max_output_tokens(500);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Prompt {
    // The prompt is kept as a Chat Completions request, so that it passes the same stages as any other.
    options: Map<String, Value>,
    tools: Vec<Value>,
    messages: Vec<Value>,
}

impl Prompt {
    /// Makes an empty prompt for a model, by the name that its provider bills under.
    pub fn new(model: &str) -> Self {
        Self { options: Map::new(), tools: Vec::new(), messages: Vec::new() }.option("model", model)
    }

    /// Adds instructions.
    pub fn system(self, text: &str) -> Self {
        self.message(json!({ "role": "system", "content": text }))
    }

    /// Adds a user's message.
    pub fn user(self, text: &str) -> Self {
        self.message(json!({ "role": "user", "content": text }))
    }

    /// Adds a text that the model wrote earlier.
    pub fn assistant(self, text: &str) -> Self {
        self.message(json!({ "role": "assistant", "content": text }))
    }

    /// Adds a tool call that the model made earlier.
    pub fn tool_call(self, call: &ToolCall) -> Self {
        let function = json!({ "name": call.name, "arguments": call.arguments_text() });
        self.message(json!({ "role": "assistant", "tool_calls": [{ "id": call.id, "function": function }] }))
    }

    /// Adds what a tool gave. `call` is the id of the call that it answers or, where calls have none, the tool's name.
    pub fn tool_result(self, call: &str, text: &str) -> Self {
        let is_id = self.messages.iter().rev().any(|message| message["tool_calls"][0]["id"] == call);
        let key = if is_id { "tool_call_id" } else { "name" };
        self.message(json!({ "role": "tool", key: call, "content": text }))
    }

    /// Offers the model a tool, with the JSON Schema of its arguments.
    pub fn tool(mut self, name: &str, description: &str, mut arguments: Value) -> Self {
        // A cargo feature of serde_json must not change a recording.
        arguments.sort_all_objects();
        let function = json!({ "description": description, "name": name, "parameters": arguments });
        self.tools.push(json!({ "function": function, "type": "function" }));
        self
    }

    /// Says that the client asks the provider to cache all that has been added so far.
    pub fn cache_breakpoint(mut self) -> Self {
        if let Some(last) = self.messages.last_mut().or(self.tools.last_mut()) {
            last["cache_control"] = json!({ "type": "ephemeral" });
        }
        self
    }

    /// Sets the longest reply that is asked for. A cap holds less back for a request that has one.
    pub fn max_output_tokens(self, tokens: u64) -> Self {
        self.option("max_completion_tokens", tokens)
    }

    /// Sets any other setting, such as `reasoning_effort`. Names are those of OpenAI's Chat Completions. A change in
    /// one that is not known to be free makes a recording stale.
    pub fn option(mut self, name: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_else(|error| error.to_string().into());
        self.options.insert(name.to_owned(), value);
        self
    }

    fn message(mut self, message: Value) -> Self {
        self.messages.push(message);
        self
    }

    /// The body of a request for a whole reply.
    pub(crate) fn whole(mut self) -> String {
        self.options.remove("stream");
        self.into_body()
    }

    /// The body of a request for a stream.
    pub(crate) fn streamed(self) -> String {
        self.option("stream", true).option("stream_options", json!({ "include_usage": true })).into_body()
    }

    fn into_body(self) -> String {
        let Self { mut options, tools, messages } = self;
        options.insert("messages".into(), messages.into());
        options.extend((!tools.is_empty()).then(|| ("tools".into(), tools.into())));
        Value::Object(options).to_string()
    }
}
