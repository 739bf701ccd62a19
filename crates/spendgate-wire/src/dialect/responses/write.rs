use spendgate_core::{Reply, Stop, Usage};

use super::Responses;
use crate::dialect::{Composer, Writer, openai};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Responses {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        document["usage"] = openai::write_usage(usage, "input_tokens", "output_tokens");
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(id) => format!("No tool output found for function call {id}."),
            Unpaired::Result(id) => format!("No tool call found for function call output with call_id {id}."),
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        openai::write_error(problem, "Your input exceeds the context window of this model.".into())
    }
}

impl Composer for Responses {
    fn add_earlier_turns(&self, request: &mut Json, turns: &[String; 2]) {
        crate::history::add_messages(&mut request["input"], turns);
    }

    fn write_reply(&self, reply: &Reply) -> Json {
        let message = Some(reply.text()).filter(|text| !text.is_empty()).map(|text| {
            object! {
                "id": reply_id("msg_", reply),
                "type": "message",
                "status": "completed",
                "role": "assistant",
                "content": vec![object! { "type": "output_text", "text": text, "annotations": Vec::new() }],
            }
        });
        let calls = reply.tool_calls().map(|call| {
            object! {
                "id": format!("fc_{}", call_id(reply, call)),
                "type": "function_call",
                "status": "completed",
                "call_id": call_id(reply, call),
                "name": call.name(),
                "arguments": call.text(),
            }
        });
        let unfinished = match reply.stop {
            Stop::Done => None,
            Stop::OutputCap => Some("max_output_tokens"),
            Stop::Refusal => Some("content_filter"),
        };
        object! {
            "id": reply_id("resp_", reply),
            "object": "response",
            "created_at": 1,
            "status": if unfinished.is_some() { "incomplete" } else { "completed" },
            "error": Json::Null,
            "incomplete_details": unfinished.map(|reason| object! { "reason": reason }),
            "model": reply.model.clone(),
            "output": message.into_iter().chain(calls).collect::<Vec<_>>(),
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": Vec::new(),
        }
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut events = Events::default();
        let opening = (document.clone().with("status", "in_progress").with("output", Vec::new()))
            .with("usage", Json::Null)
            .with("incomplete_details", Json::Null);
        events.send("created", object! { "response": &opening });
        events.send("in_progress", object! { "response": opening });
        for (index, item) in document["output"].items().iter().enumerate() {
            events.item(index, item);
        }
        events.0.close_content();
        let ending = if document["status"] == "incomplete" { "incomplete" } else { "completed" };
        events.send(ending, object! { "response": document.clone().with("status", ending) });
        events.0
    }

    fn write_stream_error(&self) -> Event {
        Event::typed(object! { "type": "error", "sequence_number": 0, "error": openai::stream_error() })
    }
}

#[derive(Default)]
struct Events(Stream);

impl Events {
    fn item(&mut self, index: usize, item: &Json) {
        let at = object! { "item_id": &item["id"], "output_index": index };
        let streamed = match item["type"].text() {
            "function_call" => Some(("function_call_arguments", "arguments")),
            "custom_tool_call" => Some(("custom_tool_call_input", "input")),
            _ => None,
        };
        let opening = match streamed {
            Some((_, field)) => item.clone().with(field, "").with("status", "in_progress"),
            None if item["type"] == "message" => {
                item.clone().with("content", Vec::new()).with("status", "in_progress")
            }
            None => item.clone(),
        };
        self.send("output_item.added", object! { "output_index": index, "item": opening });
        if let Some((kind, field)) = streamed {
            self.text(kind, field, item[field].text(), &at.with("name", &item["name"]));
        } else if item["type"] == "message" {
            for (position, part) in item["content"].items().iter().enumerate() {
                let at = at.clone().with("content_index", position);
                let field = if part["type"] == "refusal" { "refusal" } else { "text" };
                self.send("content_part.added", at.clone().with("part", part.clone().with(field, "")));
                self.text(
                    part["type"].text(),
                    field,
                    part[field].text(),
                    &at.clone().with("logprobs", Vec::new()),
                );
                self.send("content_part.done", at.with("part", part));
            }
        }
        self.send("output_item.done", object! { "output_index": index, "item": item });
    }

    fn text(&mut self, kind: &str, field: &str, text: &str, at: &Json) {
        let mut number = self.0.events.len();
        self.0.push_pieces(text, |piece| {
            number += 1;
            numbered(&format!("{kind}.delta"), number - 1, at.clone().with("delta", piece))
        });
        self.send(&format!("{kind}.done"), at.clone().with(field, text));
    }

    fn send(&mut self, kind: &str, fields: Json) {
        self.0.push(numbered(kind, self.0.events.len(), fields));
    }
}

fn numbered(kind: &str, number: usize, fields: Json) -> Event {
    let mut event = object! { "type": format!("response.{kind}"), "sequence_number": number };
    event.update(fields);
    Event::typed(event)
}
