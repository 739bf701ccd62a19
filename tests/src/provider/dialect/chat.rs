//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{Answer, Dialect, Stream, data, flatten, now, pieces};
use crate::provider::conversation::{Block, Conversation, Role};
use crate::{items, text};

pub(super) struct Chat;

impl Dialect for Chat {
    fn read(&self, _target: &str, body: &Value, _history: Vec<Block>) -> Conversation {
        let mut conversation = Conversation::new(text(&body["model"]));
        for tool in items(&body["tools"]) {
            conversation.push_tool(&tool["function"], &tool["function"]["parameters"]);
        }
        for message in items(&body["messages"]) {
            let role = match text(&message["role"]) {
                "system" | "developer" => Role::System,
                "assistant" => Role::Assistant,
                "tool" => Role::ToolResult,
                _ => Role::User,
            };
            conversation.push(role, flatten(&message["content"]));
            for call in items(&message["tool_calls"]) {
                conversation.push_call(text(&call["function"]["name"]), text(&call["function"]["arguments"]));
            }
        }
        conversation
    }

    fn reply(&self, answer: &Answer) -> Value {
        let mut message = json!({ "role": "assistant", "content": answer.text(), "refusal": null });
        let calls = answer.calls("call_");
        if !calls.is_empty() {
            let calls = calls.iter().map(|call| {
                let function = json!({ "name": call.name, "arguments": call.written() });
                json!({ "id": call.id, "type": "function", "function": function })
            });
            message["tool_calls"] = calls.collect();
        }
        let choice = json!({ "index": 0, "message": message, "finish_reason": finish_reason(answer) });
        let mut reply = envelope(answer, "chat.completion", json!([choice]));
        reply["usage"] = usage(answer);
        reply
    }

    fn stream(&self, answer: &Answer, request: &Value) -> Stream {
        let with_usage = request["stream_options"]["include_usage"] == true;
        let chunk = |choices: Value, usage: Value| {
            let mut chunk = envelope(answer, "chat.completion.chunk", choices);
            if with_usage {
                chunk["usage"] = usage;
            }
            data(&chunk)
        };
        let delta = |delta: Value, finish: Option<&str>| {
            chunk(json!([{ "index": 0, "delta": delta, "finish_reason": finish }]), Value::Null)
        };

        let mut content =
            vec![delta(json!({ "role": "assistant", "content": answer.text().map(|_| "") }), None)];
        for piece in pieces(&answer.reply.text) {
            content.push(delta(json!({ "content": piece }), None));
        }
        for (index, call) in answer.calls("call_").iter().enumerate() {
            let function = json!({ "name": call.name, "arguments": "" });
            let start = json!({ "index": index, "id": call.id, "type": "function", "function": function });
            content.push(delta(json!({ "tool_calls": [start] }), None));
            for piece in pieces(&call.written()) {
                let more = json!({ "index": index, "function": { "arguments": piece } });
                content.push(delta(json!({ "tool_calls": [more] }), None));
            }
        }

        let mut ending = vec![delta(json!({}), Some(finish_reason(answer)))];
        if with_usage {
            ending.push(chunk(json!([]), usage(answer)));
        }
        ending.push("data: [DONE]\n\n".into());
        Stream { content, ending }
    }
}

fn envelope(answer: &Answer, object: &str, choices: Value) -> Value {
    json!({
        "id": answer.id("chatcmpl-"), "object": object, "created": now(), "model": answer.model,
        "choices": choices,
    })
}

fn finish_reason(answer: &Answer) -> &'static str {
    if answer.reply.calls.is_empty() { "stop" } else { "tool_calls" }
}

fn usage(answer: &Answer) -> Value {
    json!({
        "prompt_tokens": answer.bill.input_tokens,
        "prompt_tokens_details": { "cached_tokens": answer.bill.cache_read_tokens },
        "completion_tokens": answer.bill.output_tokens,
        "total_tokens": answer.bill.total_tokens(),
    })
}
