//! Requests and replies as JSON: Anthropic's Messages for the model that caches, and otherwise OpenAI's formats.

use serde_json::{Value, json};

use crate::model::{Bill, EMBEDDING_MODEL, Model, Reply, Request, Stamp};

pub(crate) const EMBEDDINGS_URL: &str = "https://api.openai.com/v1/embeddings";

pub(crate) fn url(model: Model) -> &'static str {
    match model {
        Model::Caching => "https://api.anthropic.com/v1/messages",
        _ => "https://api.openai.com/v1/chat/completions",
    }
}

fn object_schema(field: &str) -> Value {
    json!({ "type": "object", "properties": { field: { "type": "string" } }, "required": [field] })
}

fn call_id(reply: &Reply) -> String {
    format!("call_{}", reply.stamp.to_string().replace(' ', "_"))
}

fn tool_call(reply: &Reply) -> Value {
    let arguments = format!(r#"{{"query":"{}"}}"#, reply.stamp);
    json!({ "role": "assistant", "content": null, "tool_calls": [
        { "id": call_id(reply), "type": "function", "function": { "name": reply.tool, "arguments": arguments } }
    ] })
}

pub(crate) fn write_request(request: &Request) -> Value {
    let (model, user) = (request.model.name(), json!({ "role": "user", "content": request.user }));
    if request.model == Model::Caching {
        let mut system = json!({ "type": "text", "text": request.system });
        if request.marks_cache {
            system["cache_control"] = json!({ "type": "ephemeral" });
        }
        return json!({ "model": model, "max_tokens": 1000, "system": [system], "messages": [user] });
    }
    let mut messages = vec![json!({ "role": "system", "content": request.system }), user];
    for (reply, result) in &request.turns {
        messages.push(tool_call(reply));
        messages.push(json!({ "role": "tool", "tool_call_id": call_id(reply), "content": result }));
    }
    let mut body = json!({ "model": model });
    body["messages"] = Value::Array(messages);
    if let Some(name) = &request.tool {
        body["tools"] = json!([{ "type": "function", "function": { "name": name, "parameters": object_schema("query") } }]);
    }
    if let Some(field) = &request.schema {
        body["response_format"] = json!({ "type": "json_schema", "json_schema": { "name": "out", "schema": object_schema(field) } });
    }
    if request.model == Model::Reasoning {
        body["reasoning_effort"] = json!("medium");
    }
    body
}

pub(crate) fn write_reply(
    request: &Request,
    reply: &Reply,
    secret: Option<&str>,
    bill: &Bill,
    reads_cache: bool,
) -> Value {
    let model = request.model.name();
    let words = secret.map_or(reply.stamp.to_string(), |secret| format!("{} with {secret}", reply.stamp));
    let text = request.schema.as_ref().map_or(words.clone(), |field| format!(r#"{{"{field}":"{words}"}}"#));
    if request.model == Model::Caching {
        let cached = bill.cached.map_or(0, |prefix| prefix.tokens);
        let read = if reads_cache { cached } else { 0 };
        return json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn",
            "content": [{ "type": "text", "text": text }],
            "usage": {
                "input_tokens": bill.input - cached, "output_tokens": bill.output,
                "cache_read_input_tokens": read, "cache_creation_input_tokens": cached - read,
            },
        });
    }
    let (message, finish_reason) = match reply.tool {
        Some(_) => (tool_call(reply), "tool_calls"),
        None => (json!({ "role": "assistant", "content": text }), "stop"),
    };
    json!({
        "id": "chatcmpl-1", "object": "chat.completion", "model": model,
        "choices": [{ "index": 0, "message": message, "finish_reason": finish_reason }],
        "usage": {
            "prompt_tokens": bill.input, "completion_tokens": bill.output, "total_tokens": bill.input + bill.output,
            "completion_tokens_details": { "reasoning_tokens": bill.reasoning() },
        },
    })
}

pub(crate) fn read_reply(body: &Value) -> Reply {
    let message = &body["choices"][0]["message"];
    let function = &message["tool_calls"][0]["function"];
    let block = &body["content"][0];
    let places = [&function["arguments"], &message["content"], &block["text"], &block["input"]["query"]];
    let stamp = places.into_iter().find_map(Value::as_str).and_then(Stamp::find);
    let tool = function["name"].as_str().or(block["name"].as_str());
    Reply { stamp: stamp.unwrap_or(Stamp::NEVER_SAID), tool: tool.map(str::to_owned) }
}

pub(crate) fn write_inputs(texts: &[String]) -> Value {
    json!({ "model": EMBEDDING_MODEL, "input": texts })
}

pub(crate) fn write_vectors(vectors: &[Vec<f32>], bill: &Bill) -> Value {
    let item = |(index, vector)| json!({ "object": "embedding", "index": index, "embedding": vector });
    json!({
        "object": "list", "model": EMBEDDING_MODEL, "data": Vec::from_iter(vectors.iter().enumerate().map(item)),
        "usage": { "prompt_tokens": bill.input, "total_tokens": bill.input },
    })
}

pub(crate) fn read_vectors(body: &Value) -> Vec<Vec<f32>> {
    let items = body["data"].as_array().expect("a list of vectors");
    items.iter().map(|item| serde_json::from_value(item["embedding"].clone()).expect("a vector")).collect()
}
