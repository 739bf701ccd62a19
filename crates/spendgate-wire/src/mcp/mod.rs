//! MCP's JSON-RPC messages. Only what the relay needs is read, so any other message can pass as it came.

mod events;
mod result;

use std::sync::Arc;

pub use events::{Events, Frame};
pub use result::{ToolReply, tool_result};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INTERNAL_ERROR: i64 = -32603;
/// The code of a rate limit. MCP has none, and HTTP's 429 lies outside every range that MCP reserves.
pub const RATE_LIMITED: i64 = 429;

const CALL_TOOL: &str = "tools/call";

#[derive(Debug)]
pub enum Message {
    Request(Request),
    Response {
        id: Id,
        answer: Answer,
    },
    /// The sender no longer waits for this request.
    Cancelled(Id),
    Notification,
    /// Several messages in one array, which revisions before 2025-06-18 allow.
    Batch {
        calls_tools: bool,
    },
    /// The bytes are not JSON-RPC.
    Stray,
}

/// A request's id, as JSON text in one spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(String);

impl Id {
    fn of(value: &Value) -> Self {
        Self(value.to_string())
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub id: Id,
    pub method: String,
    params: Value,
}

/// A response without its id: a JSON object with `result` or `error`, on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer(Arc<str>);

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<String>,
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Message {
    pub fn read(bytes: &[u8]) -> Self {
        if bytes.trim_ascii_start().starts_with(b"[") {
            return match serde_json::from_slice::<Vec<Value>>(bytes) {
                Ok(all) if all.first().is_some_and(|first| first.get("jsonrpc").is_some()) => {
                    Self::Batch { calls_tools: all.iter().any(|message| message["method"] == CALL_TOOL) }
                }
                _ => Self::Stray,
            };
        }
        let Ok(Envelope { jsonrpc: Some(_), id, method, params, result, error }) =
            serde_json::from_slice(bytes)
        else {
            return Self::Stray;
        };
        // JSON has line breaks only between its tokens.
        let answer = |key, value: &RawValue| {
            Answer(format!("{{\"{key}\":{value}}}").replace(['\r', '\n'], " ").into())
        };
        match (method, result, error) {
            (Some(method), ..) if !id.is_null() => Self::Request(Request { id: Id::of(&id), method, params }),
            (Some(method), ..) if method == "notifications/cancelled" => {
                Self::Cancelled(Id::of(&params["requestId"]))
            }
            (Some(_), ..) => Self::Notification,
            (None, _, Some(error)) => Self::Response { id: Id::of(&id), answer: answer("error", error) },
            (None, result, None) => {
                Self::Response { id: Id::of(&id), answer: answer("result", result.unwrap_or(RawValue::NULL)) }
            }
        }
    }
}

impl Request {
    /// Returns the tool's name and arguments, if the request calls one.
    pub fn tool(&self) -> Option<(&str, Value)> {
        if self.method != CALL_TOOL {
            return None;
        }
        let name = self.params["name"].as_str()?;
        Some((
            name,
            self.params
                .get("arguments")
                .filter(|arguments| !arguments.is_null())
                .cloned()
                .unwrap_or(json!({})),
        ))
    }

    /// Returns the task that the request asks about.
    pub fn task_id(&self) -> Option<&str> {
        self.params["taskId"].as_str()
    }

    /// Returns what the client adds when it repeats a request for which the server wanted input.
    pub fn input_responses(&self) -> Option<String> {
        self.params.get("inputResponses").cloned().map(sorted_text)
    }

    /// Returns the parameters that decide the answer, with none that differ from run to run.
    pub fn key(&self) -> String {
        let mut params = self.params.as_object().cloned().unwrap_or_default();
        params.retain(|key, _| match self.method.as_str() {
            "initialize" => key == "protocolVersion",
            _ => key != "_meta" && key != "requestState",
        });
        sorted_text(params.into())
    }

    /// Returns whether a client sends this request just in case, and can do without an answer.
    pub fn is_probe(&self) -> bool {
        matches!(self.method.as_str(), "server/discover" | "subscriptions/listen")
    }

    /// Describes the request in words.
    pub fn label(&self) -> String {
        match self.params["name"].as_str().or(self.params["uri"].as_str()) {
            Some(subject) => format!("{} {subject}", self.method),
            None => self.method.clone(),
        }
    }

    /// Makes a result in the form of the request's revision. From 2026-07-28 on, a request names its revision and a
    /// result its type.
    pub fn result(&self, mut result: Value) -> Answer {
        if self.params["_meta"].get("io.modelcontextprotocol/protocolVersion").is_some()
            && let Some(fields) = result.as_object_mut()
        {
            fields.entry("resultType").or_insert("complete".into());
        }
        Answer(json!({ "result": result }).to_string().into())
    }
}

fn sorted_text(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

impl Answer {
    pub fn error(code: i64, message: &str, data: Option<Value>) -> Self {
        let mut error = json!({ "code": code, "message": message });
        if let Some(data) = data {
            error["data"] = data;
        }
        Self(json!({ "error": error }).to_string().into())
    }

    /// Reads what [`text`](Self::text) gave.
    pub fn stored(text: &str) -> Self {
        Self(text.into())
    }

    pub fn text(&self) -> &Arc<str> {
        &self.0
    }

    /// Returns the whole response, under the id of the request that it now answers.
    pub fn to(&self, id: &Id) -> String {
        format!("{{\"jsonrpc\":\"2.0\",\"id\":{},{}", id.0, self.0.strip_prefix('{').unwrap_or_default())
    }

    /// Returns the definitions in an answer to `tools/list`, by name.
    pub fn tools(&self) -> Vec<(String, Value)> {
        let listed = self.part("result")["tools"].as_array().cloned().unwrap_or_default();
        listed.into_iter().filter_map(|tool| Some((tool["name"].as_str()?.to_owned(), tool))).collect()
    }

    fn part(&self, key: &str) -> Value {
        let whole = serde_json::from_str::<Value>(&self.0);
        whole.ok().and_then(|mut whole| whole.get_mut(key).map(Value::take)).unwrap_or_default()
    }
}
