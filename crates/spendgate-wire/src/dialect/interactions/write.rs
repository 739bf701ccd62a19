use std::sync::Arc;

use spendgate_core::{Block, BlockKind, Reply, Stop, Usage};

use super::{Interactions, own_steps};
use crate::dialect::gemini::{Gemini, one_or_many};
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Interactions {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        document["usage"] = object! {
            "total_input_tokens": usage.input_tokens,
            "total_cached_tokens": usage.cache_read_tokens,
            "total_output_tokens": usage.output_tokens.saturating_sub(usage.reasoning_tokens),
            "total_thought_tokens": usage.reasoning_tokens,
            "total_tokens": usage.total_tokens(),
        };
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        Gemini.describe(unpaired)
    }

    /// Unlike the older API's, this client reads a wait from the header.
    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        problem.with_wait(Gemini.write_error(problem))
    }
}

fn event(kind: &str, fields: Json) -> Event {
    Event { name: Some(kind.into()), data: fields.with("event_type", kind).to_string() }
}

fn text_step(kind: &str, text: &str) -> Json {
    object! { "type": kind, "content": vec![object! { "type": "text", "text": text }] }
}

impl Composer for Interactions {
    fn add_earlier_turns(&self, request: &mut Json, [question, answer]: &[String; 2]) {
        let as_a_step = |input: &Json| match (input.str(), input["type"].text()) {
            (Some(text), _) => text_step("user_input", text),
            (_, "text" | "image" | "audio" | "video" | "document") => {
                object! { "type": "user_input", "content": vec![input.clone()] }
            }
            _ => input.clone(),
        };
        let earlier = [text_step("user_input", question), text_step("model_output", answer)];
        request["input"] =
            Vec::from_iter(earlier.into_iter().chain(one_or_many(&request["input"]).iter().map(as_a_step)))
                .into();
    }

    fn write_reply(&self, reply: &Reply) -> Json {
        let step = |block: &Arc<Block>| match block.kind() {
            BlockKind::Assistant => Some(text_step("model_output", block.text())),
            // Google parses a call itself, and holds back one that does not parse.
            BlockKind::ToolCall => Some(object! {
                "type": "function_call",
                "id": call_id(reply, block),
                "name": block.name(),
                "arguments": Json::parse(block.text()).filter(Json::is_object)?,
            }),
            _ => None,
        };
        let steps = Vec::from_iter(reply.blocks.iter().filter_map(step));
        let status = match reply.stop {
            Stop::OutputCap | Stop::Refusal => "incomplete",
            Stop::Done if steps.iter().any(|step| step["type"] == "function_call") => "requires_action",
            Stop::Done => "completed",
        };
        object! { "id": reply_id("", reply), "object": "interaction", "model": reply.model.clone(), "status": status, "steps": steps }
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        let thoughts = own_steps(original).iter().filter(|step| step["type"] == "thought");
        rewritten["steps"].items_mut().splice(..0, thoughts.cloned());
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        let begun = document.without(&["steps", "usage"]).with("status", "in_progress");
        stream.push(event("interaction.created", object! { "interaction": begun }));
        for (index, step) in own_steps(document).iter().enumerate() {
            let start = |step: Json| event("step.start", object! { "index": index, "step": step });
            let delta = |delta: Json| event("step.delta", object! { "index": index, "delta": delta });
            match step["type"].text() {
                "model_output" => {
                    stream.push(start(step.without(&["content"])));
                    for content in step["content"].items() {
                        match content["text"].str() {
                            Some(text) => stream
                                .push_pieces(text, |piece| delta(object! { "type": "text", "text": piece })),
                            None => stream.push(delta(content.clone())),
                        }
                        if let Some(annotations) =
                            content["text"].present().and(content["annotations"].present())
                        {
                            stream.push(delta(
                                object! { "type": "text_annotation_delta", "annotations": annotations },
                            ));
                        }
                    }
                }
                "function_call" => {
                    stream.push(start(step.clone().with("arguments", object! {})));
                    let piece =
                        |piece: &str| delta(object! { "type": "arguments_delta", "arguments": piece });
                    stream.push_pieces(&step["arguments"].to_text(), piece);
                }
                "thought" => {
                    stream.push(start(object! { "type": "thought" }));
                    for content in step["summary"].items() {
                        stream.push(delta(object! { "type": "thought_summary", "content": content }));
                    }
                    if let Some(signature) = step["signature"].present() {
                        stream.push(delta(object! { "type": "thought_signature", "signature": signature }));
                    }
                }
                _ => stream.push(start(step.clone())),
            }
            stream.push(event("step.stop", object! { "index": index }));
            stream.close_content();
        }
        stream.push(event("interaction.completed", object! { "interaction": document.without(&["steps"]) }));
        stream.push(Event { name: Some("done".into()), data: "[DONE]".into() });
        stream
    }

    fn write_stream_error(&self) -> Event {
        event(
            "error",
            object! { "error": object! { "code": "unavailable", "message": "The model is overloaded." } },
        )
    }
}
