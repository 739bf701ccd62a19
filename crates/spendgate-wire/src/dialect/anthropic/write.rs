use spendgate_core::{BlockKind, FailureKind, Reply, Stop, Usage};

use super::Anthropic;
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Anthropic {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        // A router's price was for the old counts.
        document["usage"] = document["usage"].without(&["cost", "cost_details"]);
        document["usage"].update(object! {
            "input_tokens": usage.fresh_input_tokens(),
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation": object! {
                "ephemeral_5m_input_tokens": usage.cache_write_tokens.saturating_sub(usage.long_cache_write_tokens),
                "ephemeral_1h_input_tokens": usage.long_cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": object! { "thinking_tokens": usage.reasoning_tokens },
        });
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(id) => format!(
                "messages: `tool_use` ids were found without `tool_result` blocks immediately after: {id}. Each \
                 `tool_use` block must have a corresponding `tool_result` block in the next message."
            ),
            Unpaired::Result(id) => format!(
                "messages: unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each `tool_result` block \
                 must have a corresponding `tool_use` block in the previous message."
            ),
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        let (status, mut error) = match problem.kind {
            FailureKind::RateLimit => {
                (429, error("rate_limit_error", "This request would exceed the rate limit."))
            }
            FailureKind::Quota => {
                (429, error("rate_limit_error", "The organization has reached its spend limit."))
            }
            FailureKind::Overloaded => (529, error("overloaded_error", "Overloaded")),
            FailureKind::Auth => (401, error("authentication_error", "invalid x-api-key")),
            FailureKind::ContextOverflow => {
                let message = format!(
                    "prompt is too long: {} tokens > {} maximum",
                    problem.input_tokens, problem.window
                );
                (400, error("invalid_request_error", &message))
            }
            FailureKind::BadRequest => (400, error("invalid_request_error", problem.message)),
            _ => (500, error("api_error", "Internal server error")),
        };
        if problem.kind == FailureKind::Quota {
            error["details"] = object! { "error_code": "enforced_spend_limit_reached" };
        }
        let body = object! { "type": "error", "error": error, "request_id": "req_spendgate" };
        problem.with_wait(Rendered::json(status, &body).with_header("request-id", "req_spendgate"))
    }
}

impl Composer for Anthropic {
    fn write_reply(&self, reply: &Reply) -> Json {
        let content = reply.blocks.iter().filter_map(|block| match block.kind() {
            BlockKind::Assistant => Some(object! { "type": "text", "text": block.text() }),
            BlockKind::ToolCall => Some(object! {
                "type": "tool_use",
                "id": call_id(reply, block),
                "name": block.name(),
                "input": Json::parse(block.text()).unwrap_or(block.text().into()),
            }),
            _ => None,
        });
        let stop_reason = match reply.stop {
            Stop::OutputCap => "max_tokens",
            Stop::Refusal => "refusal",
            Stop::Done if reply.tool_calls().next().is_some() => "tool_use",
            Stop::Done => "end_turn",
        };
        let mut document = object! {
        "id": reply_id("msg_", reply),
            "type": "message",
            "role": "assistant",
            "model": reply.model.clone(),
            "content": content.collect::<Vec<_>>(),
            "stop_reason": stop_reason,
            "stop_sequence": Json::Null,
        };
        if reply.stop == Stop::Refusal {
            // This is one of the categories that are billed even with no output.
            document["stop_details"] =
                object! { "type": "refusal", "category": "bio", "explanation": Json::Null };
        }
        document
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        let content = rewritten["content"].items_mut();
        if content.iter().any(|block| block["type"] == "tool_use") {
            let blocks = original["content"].items().iter();
            content.splice(..0, blocks.filter(|block| block["type"].text().ends_with("thinking")).cloned());
        }
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        let opening = (document.without(&["stop_details"]).with("content", Vec::new()))
            .with("stop_reason", Json::Null)
            .with("stop_sequence", Json::Null)
            .with("usage", document["usage"].without(&["output_tokens_details"]).with("output_tokens", 1));
        stream.push(Event::typed(object! { "type": "message_start", "message": opening }));
        for (index, block) in document["content"].items().iter().enumerate() {
            write_block(&mut stream, index, block);
        }
        stream.close_content();
        let stop_reason = document["stop_reason"].str().unwrap_or("end_turn");
        let mut delta = object! { "stop_reason": stop_reason, "stop_sequence": &document["stop_sequence"] };
        delta.update(object! { "stop_details": &document["stop_details"] });
        stream.push(Event::typed(
            object! { "type": "message_delta", "delta": delta, "usage": &document["usage"] },
        ));
        stream.push(Event::typed(object! { "type": "message_stop" }));
        stream
    }

    fn write_stream_error(&self) -> Event {
        Event::typed(object! { "type": "error", "error": error("overloaded_error", "Overloaded") })
    }
}

fn error(kind: &str, message: &str) -> Json {
    object! { "type": kind, "message": message }
}

fn write_block(stream: &mut Stream, index: usize, block: &Json) {
    let start = |block: Json| {
        Event::typed(object! { "type": "content_block_start", "index": index, "content_block": block })
    };
    let delta = |kind: &str, field: &str, piece: &str| {
        let delta = object! { "type": kind }.with(field, piece);
        Event::typed(object! { "type": "content_block_delta", "index": index, "delta": delta })
    };
    match block["type"].text() {
        "text" => {
            stream.push(start(block.clone().with("text", "")));
            stream.push_pieces(block["text"].text(), |piece| delta("text_delta", "text", piece));
        }
        "thinking" => {
            stream.push(start(block.clone().with("thinking", "").with("signature", "")));
            stream.push(delta("thinking_delta", "thinking", block["thinking"].text()));
            stream.push(delta("signature_delta", "signature", block["signature"].text()));
        }
        tool if tool.ends_with("tool_use") => {
            stream.push(start(block.clone().with("input", object! {})));
            stream.push_pieces(&block["input"].to_text(), |piece| {
                delta("input_json_delta", "partial_json", piece)
            });
        }
        _ => stream.push(start(block.clone())),
    }
    stream.push(Event::typed(object! { "type": "content_block_stop", "index": index }));
}
