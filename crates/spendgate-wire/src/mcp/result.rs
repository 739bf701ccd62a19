//! The answer to `tools/call`.

use serde_json::{Value, json};
use spendgate_core::chaos::Output;

use super::{Answer, INTERNAL_ERROR, Request};

#[derive(Debug)]
pub enum ToolReply {
    Result {
        output: Output,
        is_error: bool,
    },
    /// The call has not run. The client is to repeat it with what the server asks for.
    InputRequired,
    /// A JSON-RPC error.
    Error {
        code: i64,
        message: String,
    },
}

/// Returns the text of a content block, if it has one that a model reads.
fn text_of(block: &Value) -> Option<&str> {
    block["text"].as_str().or(block["resource"]["text"].as_str())
}

impl Answer {
    /// Returns the id of the task that will have the result, if the answer is only that.
    pub fn task_id(&self) -> Option<String> {
        let result = self.part("result");
        let task = if result["resultType"] == "task" {
            result.get("task").unwrap_or(&result)
        } else {
            &result["task"]
        };
        task["taskId"].as_str().map(str::to_owned)
    }

    /// Returns the tool's own answer, if this answer to a request about its task holds it.
    pub fn of_finished_task(&self, request: &Request) -> Option<Self> {
        let task = self.part("result");
        let answer = |key: &str, value: &Value| Self(json!({ key: value }).to_string().into());
        match (request.method.as_str(), task["status"].as_str()) {
            ("tasks/result", _) => Some(self.clone()),
            ("tasks/get", Some("completed" | "failed")) if task["result"].is_object() => {
                Some(answer("result", &task["result"]))
            }
            ("tasks/get", Some("failed")) if task["error"].is_object() => {
                Some(answer("error", &task["error"]))
            }
            ("tasks/get", Some("cancelled")) => {
                Some(Self::error(INTERNAL_ERROR, "the task was cancelled", None))
            }
            _ => None,
        }
    }

    pub fn tool_reply(&self) -> ToolReply {
        let result = self.part("result");
        if result.is_null() {
            let error = self.part("error");
            let message = error["message"].as_str().unwrap_or("the server gave no result").to_owned();
            return ToolReply::Error { code: error["code"].as_i64().unwrap_or(INTERNAL_ERROR), message };
        }
        if result["resultType"] == "input_required" {
            return ToolReply::InputRequired;
        }
        let structured = result.get("structuredContent").filter(|content| !content.is_null()).cloned();
        let texts: Vec<_> = result["content"].as_array().into_iter().flatten().filter_map(text_of).collect();
        let text = match &structured {
            Some(value) if texts.is_empty() => value.to_string(),
            _ => texts.join("\n"),
        };
        ToolReply::Result { output: Output { text, structured }, is_error: result["isError"] == true }
    }
}

/// Returns a result that says `output`. Whatever else the `original` has, such as images, is kept.
pub fn tool_result(original: Option<&Answer>, output: Output, is_error: bool) -> Value {
    let mut fields =
        original.and_then(|answer| answer.part("result").as_object().cloned()).unwrap_or_default();
    let old = fields.remove("content").and_then(|content| content.as_array().cloned()).unwrap_or_default();
    let text = (!output.text.is_empty()).then(|| json!({ "type": "text", "text": output.text }));
    let content = text.into_iter().chain(old.into_iter().filter(|block| text_of(block).is_none()));
    fields.insert("content".into(), content.collect());
    fields.remove("structuredContent");
    fields.extend(output.structured.map(|value| ("structuredContent".into(), value)));
    fields.insert("isError".into(), is_error.into());
    fields.into()
}
