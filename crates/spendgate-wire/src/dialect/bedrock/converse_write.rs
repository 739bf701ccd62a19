use bytes::Bytes;
use spendgate_core::{BlockKind, Reply, Stop, Usage};

use super::Converse;
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id};
use crate::stream::eventstream;
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Converse {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        let long = usage.long_cache_write_tokens;
        let details = [("1h", long), ("5m", usage.cache_write_tokens.saturating_sub(long))];
        let details = details.iter().filter(|(_, tokens)| *tokens > 0);
        document["usage"] = object! {
            "inputTokens": usage.fresh_input_tokens(),
            "outputTokens": usage.output_tokens,
            "totalTokens": usage.total_tokens(),
            "cacheReadInputTokens": usage.cache_read_tokens,
            "cacheWriteInputTokens": usage.cache_write_tokens,
            "cacheDetails": Vec::from_iter(details.map(|(ttl, tokens)| object! { "ttl": *ttl, "inputTokens": *tokens })),
        };
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(id) => {
                format!("Expected toolResult blocks at messages.content for the following Ids: {id}")
            }
            Unpaired::Result(_) => {
                "The number of toolResult blocks at messages.content exceeds the number of \
                 toolUse blocks of previous turn."
                    .into()
            }
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        super::write_error(problem)
    }

    fn write_refusal(&self, why: &str) -> Rendered {
        super::write_refusal(why)
    }

    fn write_count(&self, input_tokens: u64) -> Json {
        object! { "inputTokens": input_tokens }
    }
}

impl Composer for Converse {
    fn write_reply(&self, reply: &Reply) -> Json {
        let content = reply.blocks.iter().filter_map(|block| match block.kind() {
            BlockKind::Assistant => Some(object! { "text": block.text() }),
            BlockKind::ToolCall => {
                let input = Json::parse(block.text()).unwrap_or(block.text().into());
                Some(object! { "toolUse": object! { "toolUseId": call_id(reply, block), "name": block.name(), "input": input } })
            }
            _ => None,
        });
        let stop_reason = match reply.stop {
            Stop::OutputCap => "max_tokens",
            Stop::Refusal => "content_filtered",
            Stop::Done if reply.tool_calls().next().is_some() => "tool_use",
            Stop::Done => "end_turn",
        };
        let message = object! { "role": "assistant", "content": Vec::from_iter(content) };
        object! { "output": object! { "message": message }, "stopReason": stop_reason, "metrics": object! { "latencyMs": 1 } }
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        let content = rewritten["output"]["message"]["content"].items_mut();
        if content.iter().any(|part| part["toolUse"].is_object()) {
            let parts = original["output"]["message"]["content"].items().iter();
            content.splice(..0, parts.filter(|part| part["reasoningContent"].is_object()).cloned());
        }
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        stream.push(event("messageStart", object! { "role": "assistant" }));
        for (index, part) in document["output"]["message"]["content"].items().iter().enumerate() {
            write_part(&mut stream, index, part);
        }
        stream.close_content();
        let stop = ["stopReason", "additionalModelResponseFields"];
        let mut ending = object! { "stopReason": "end_turn" };
        stop.iter().for_each(|key| ending.update(object! {}.with(key, &document[*key])));
        stream.push(event("messageStop", ending));
        stream.push(event("metadata", document.without(&stop).without(&["output"])));
        stream
    }

    fn write_stream_error(&self) -> Event {
        super::stream_error()
    }

    fn write_frames(&self, events: &[Event]) -> (&'static str, Vec<Bytes>) {
        let frame =
            |event: &Event| eventstream::frame(event.name.as_deref().unwrap_or_default(), &event.data);
        (eventstream::CONTENT_TYPE, events.iter().map(frame).collect())
    }

    fn add_earlier_turns(&self, request: &mut Json, [question, answer]: &[String; 2]) {
        let message =
            |role: &str, text: &str| object! { "role": role, "content": vec![object! { "text": text }] };
        request["messages"]
            .items_mut()
            .splice(..0, [message("user", question), message("assistant", answer)]);
    }
}

fn event(name: &str, data: Json) -> Event {
    Event { name: Some(name.into()), data: data.to_string() }
}

fn write_part(stream: &mut Stream, index: usize, part: &Json) {
    let of_block = |name: &str, fields: Json| event(name, fields.with("contentBlockIndex", index));
    let delta = |delta: Json| of_block("contentBlockDelta", object! { "delta": delta });
    let start = |start: Json| of_block("contentBlockStart", object! { "start": start });
    let (call, reasoning) = (&part["toolUse"], &part["reasoningContent"]);
    if let Some(text) = part["text"].str() {
        stream.push_pieces(text, |piece| delta(object! { "text": piece }));
    } else if call.is_object() {
        stream.push(start(object! { "toolUse": call.without(&["input"]) }));
        stream.push_pieces(&call["input"].to_text(), |piece| {
            delta(object! { "toolUse": object! { "input": piece } })
        });
    } else if reasoning.is_object() {
        // A delta is a union, so each field goes by itself.
        for (key, value) in reasoning["reasoningText"].or(reasoning).fields() {
            stream.push(delta(object! { "reasoningContent": object! {}.with(key, value) }));
        }
    } else {
        stream.push(start(part.clone()));
    }
    stream.push(of_block("contentBlockStop", object! {}));
}
