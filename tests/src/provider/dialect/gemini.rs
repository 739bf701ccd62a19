//! Gemini `generateContent`.

use serde_json::{Value, json};

use super::{Answer, Dialect, Stream, data, flatten, pieces};
use crate::provider::cache::CacheRule;
use crate::provider::conversation::{Block, Conversation, Role};
use crate::{items, text};

pub(super) struct Gemini;

pub(super) fn model_in(target: &str) -> Option<&str> {
    let on_vertex =
        || Some(target.strip_prefix("/v1beta1/projects/")?.split_once("/publishers/google/models/")?.1);
    let rest = target
        .strip_prefix("/v1/models/")
        .or_else(|| target.strip_prefix("/v1beta/models/"))
        .or_else(on_vertex)?;
    let (model, method) = rest.split_once(':')?;
    (method.starts_with("generateContent") || method.starts_with("streamGenerateContent")).then_some(model)
}

impl Dialect for Gemini {
    fn read(&self, target: &str, body: &Value, _history: Vec<Block>) -> Conversation {
        let mut conversation = Conversation::new(model_in(target).unwrap_or_default());
        for tool in items(&body["tools"]).iter().flat_map(|group| items(&group["functionDeclarations"])) {
            let spellings = ["parameters", "parametersJsonSchema", "parameters_json_schema"];
            conversation
                .push_tool(tool, spellings.iter().find_map(|key| tool.get(key)).unwrap_or(&Value::Null));
        }
        conversation.push(Role::System, flatten(&body["systemInstruction"]["parts"]));
        for content in items(&body["contents"]) {
            let role = if content["role"] == "model" { Role::Assistant } else { Role::User };
            for part in items(&content["parts"]) {
                conversation.push(role, text(&part["text"]));
                if let Some(call) = part.get("functionCall") {
                    conversation.push_call(text(&call["name"]), &call["args"].to_string());
                }
                if let Some(result) = part.get("functionResponse") {
                    conversation.push(Role::ToolResult, result["response"].to_string());
                }
            }
        }
        conversation
    }

    fn reply(&self, answer: &Answer) -> Value {
        let text = answer.text().map(|text| json!({ "text": text }));
        finished(answer, text.into_iter().chain(call_parts(answer)).collect())
    }

    fn stream(&self, answer: &Answer, _request: &Value) -> Stream {
        let mut parts: Vec<_> =
            pieces(&answer.reply.text).iter().map(|text| json!({ "text": text })).collect();
        parts.extend(call_parts(answer));
        Stream {
            content: parts.into_iter().map(|part| data(&unfinished(answer, vec![part]))).collect(),
            ending: vec![data(&finished(answer, vec![json!({ "text": "" })]))],
        }
    }

    fn streams(&self, target: &str, _body: &Value) -> bool {
        target.contains(":streamGenerateContent")
    }

    fn cache_rule(&self) -> CacheRule {
        CacheRule::Automatic { minimum: 2048 }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let name = match status {
            429 => "RESOURCE_EXHAUSTED",
            503 => "UNAVAILABLE",
            500.. => "INTERNAL",
            _ => "INVALID_ARGUMENT",
        };
        json!({ "error": { "code": status, "message": message, "status": name } })
    }
}

/// Calls have no ids, as with Gemini 2.5.
fn call_parts(answer: &Answer) -> impl Iterator<Item = Value> {
    answer.reply.calls.iter().map(|(name, args)| json!({ "functionCall": { "name": name, "args": args } }))
}

fn unfinished(answer: &Answer, parts: Vec<Value>) -> Value {
    let input = answer.bill.input_tokens;
    json!({
        "candidates": [{ "index": 0, "content": { "role": "model", "parts": parts } }],
        "usageMetadata": { "promptTokenCount": input, "totalTokenCount": input },
        "modelVersion": answer.model,
        "responseId": answer.id(""),
    })
}

fn finished(answer: &Answer, parts: Vec<Value>) -> Value {
    let mut reply = unfinished(answer, parts);
    reply["candidates"][0]["finishReason"] = json!("STOP");
    let usage = &mut reply["usageMetadata"];
    usage["candidatesTokenCount"] = json!(answer.bill.output_tokens);
    usage["totalTokenCount"] = json!(answer.bill.total_tokens());
    if answer.bill.cache_read_tokens > 0 {
        usage["cachedContentTokenCount"] = json!(answer.bill.cache_read_tokens);
    }
    reply
}
