use spendgate_core::{Block, BlockKind, FailureKind, Reply, Stop, Usage};

use super::Gateway;
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Gateway {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        let input = object! {
            "total": usage.input_tokens,
            "noCache": usage.fresh_input_tokens(),
            "cacheRead": usage.cache_read_tokens,
            "cacheWrite": usage.cache_write_tokens,
        };
        let text = usage.output_tokens.saturating_sub(usage.reasoning_tokens);
        let output =
            object! { "total": usage.output_tokens, "text": text, "reasoning": usage.reasoning_tokens };
        document["usage"] = object! { "inputTokens": input, "outputTokens": output };
        if usage.long_cache_write_tokens > 0 {
            let written = object! { "ephemeral_1h_input_tokens": usage.long_cache_write_tokens };
            document["usage"]["raw"] = object! { "cache_creation": written };
        }
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(id) => format!("No tool output found for tool call {id}."),
            Unpaired::Result(id) => format!("No tool call found for the tool output with the id {id}."),
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        let Problem { window, input_tokens, .. } = problem;
        let overflow = format!(
            "This model's maximum context length is {window} tokens, and the prompt has {input_tokens}."
        );
        let (status, kind, message) = match problem.kind {
            FailureKind::RateLimit => (429, "rate_limit_exceeded", "Rate limit exceeded."),
            FailureKind::Quota => (402, "insufficient_funds", "Your credit balance is too low."),
            FailureKind::Overloaded => (503, "internal_server_error", "The provider is overloaded."),
            FailureKind::Auth => (401, "authentication_error", "Authentication failed."),
            FailureKind::ContextOverflow => (400, "invalid_request_error", overflow.as_str()),
            FailureKind::BadRequest => (400, "invalid_request_error", problem.message),
            _ => (500, "internal_server_error", "Internal server error."),
        };
        problem.with_wait(Rendered::json(
            status,
            &object! { "error": object! { "message": message, "type": kind } },
        ))
    }
}

impl Composer for Gateway {
    fn add_earlier_turns(&self, request: &mut Json, [question, answer]: &[String; 2]) {
        let turn = |role: &str, text: &str| object! { "role": role, "content": vec![object! { "type": "text", "text": text }] };
        let messages = request["prompt"].items_mut();
        let at = messages.iter().take_while(|message| message["role"] == "system").count();
        messages.splice(at..at, [turn("user", question), turn("assistant", answer)]);
    }

    fn write_reply(&self, reply: &Reply) -> Json {
        let part = |block: &std::sync::Arc<Block>| match block.kind() {
            BlockKind::Assistant => Some(object! { "type": "text", "text": block.text() }),
            BlockKind::ToolCall => Some(object! {
                "type": "tool-call",
                "toolCallId": call_id(reply, block),
                "toolName": block.name(),
                "input": block.text(),
            }),
            _ => None,
        };
        let reason = match reply.stop {
            Stop::OutputCap => "length",
            Stop::Refusal => "content-filter",
            Stop::Done if reply.tool_calls().next().is_none() => "stop",
            Stop::Done => "tool-calls",
        };
        object! {
            "content": Vec::from_iter(reply.blocks.iter().filter_map(part)),
            "finishReason": object! { "unified": reason, "raw": reason },
            "response": object! { "id": reply_id("", reply), "modelId": reply.model.clone() },
            "warnings": Vec::new(),
        }
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        let reasoning = original["content"].items().iter().filter(|part| part["type"] == "reasoning");
        rewritten["content"].items_mut().splice(..0, reasoning.cloned());
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        stream.push(Event::data(
            object! { "type": "stream-start", "warnings": document["warnings"].items().to_vec() },
        ));
        stream.push(Event::data(document["response"].clone().with("type", "response-metadata")));
        for (index, part) in document["content"].items().iter().enumerate() {
            let (kind, key, id) = match part["type"].text() {
                kind @ ("text" | "reasoning") => (kind, "text", index.to_string().into()),
                "tool-call" => ("tool-input", "input", part["toolCallId"].clone()),
                _ => {
                    stream.push(Event::data(part));
                    continue;
                }
            };
            let stage = |name: &str| object! { "type": format!("{kind}-{name}"), "id": &id };
            let mut start = part.without(&["type", "toolCallId", key]);
            start.update(stage("start"));
            stream.push(Event::data(start));
            stream.push_pieces(part[key].text(), |piece| Event::data(stage("delta").with("delta", piece)));
            stream.push(Event::data(stage("end")));
            if kind == "tool-input" {
                stream.push(Event::data(part));
            }
            stream.close_content();
        }
        stream
            .push(Event::data(document.without(&["content", "response", "warnings"]).with("type", "finish")));
        stream
    }

    fn write_stream_error(&self) -> Event {
        let error = object! { "message": "The provider is overloaded.", "type": "internal_server_error" };
        Event::data(object! { "type": "error", "error": error })
    }
}
