use spendgate_core::{Reply, Stop, Usage};

use super::Chat;
use crate::dialect::{Composer, Writer, openai};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, call_id, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Chat {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        document["usage"] = openai::write_usage(usage, "prompt_tokens", "completion_tokens");
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(id) => format!(
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each \
                 'tool_call_id'. The following tool_call_ids did not have response messages: {id}"
            ),
            Unpaired::Result(_) => {
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding \
                 message with 'tool_calls'."
                    .into()
            }
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        let Problem { window, input_tokens, .. } = problem;
        let overflow = format!(
            "This model's maximum context length is {window} tokens. However, your messages resulted in \
             {input_tokens} tokens."
        );
        openai::write_error(problem, overflow)
    }
}

impl Composer for Chat {
    fn write_reply(&self, reply: &Reply) -> Json {
        let call = |call: &std::sync::Arc<spendgate_core::Block>| {
            let function = object! { "name": call.name(), "arguments": call.text() };
            object! { "id": call_id(reply, call), "type": "function", "function": function }
        };
        let calls: Vec<Json> = reply.tool_calls().map(call).collect();
        let finish_reason = match reply.stop {
            Stop::OutputCap => "length",
            Stop::Refusal => "content_filter",
            Stop::Done if calls.is_empty() => "stop",
            Stop::Done => "tool_calls",
        };
        let is_text = calls.is_empty() && reply.stop != Stop::Refusal;
        let content = Some(reply.text()).filter(|text| !text.is_empty() || is_text);
        let mut message = object! { "role": "assistant", "content": content };
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        object! {
            "id": reply_id("chatcmpl-", reply),
            "object": "chat.completion",
            "created": 1,
            "model": reply.model.clone(),
            "choices": vec![object! { "index": 0, "message": message, "finish_reason": finish_reason }],
        }
    }

    fn write_stream(&self, document: &Json, call: &ModelCall) -> Stream {
        let head = document.without(&["choices", "usage"]).with("object", "chat.completion.chunk");
        let mut stream = Stream::default();
        for choice in document["choices"].items() {
            let chunk = |choice: Json| Event::data(head.clone().with("choices", vec![choice]));
            let delta = |delta: Json| {
                chunk(object! { "index": &choice["index"], "delta": delta, "finish_reason": Json::Null })
            };
            let message = &choice["message"];
            let mut opening = message.without(&["tool_calls"]);
            if message["content"].str().is_some() {
                opening["content"] = "".into();
            }
            stream.push(delta(opening));
            stream.push_pieces(message["content"].text(), |piece| delta(object! { "content": piece }));
            for (index, tool_call) in message["tool_calls"].items().iter().enumerate() {
                let mut opening = tool_call.clone().with("index", index);
                let arguments = tool_call["function"]["arguments"].text();
                if !arguments.is_empty() {
                    opening["function"]["arguments"] = "".into();
                }
                stream.push(delta(object! { "tool_calls": vec![opening] }));
                stream.push_pieces(arguments, |piece| {
                    let call = object! { "index": index, "function": object! { "arguments": piece } };
                    delta(object! { "tool_calls": vec![call] })
                });
            }
            let finish_reason = choice["finish_reason"].str().unwrap_or("stop");
            stream.push(chunk(
                choice.without(&["message"]).with("delta", object! {}).with("finish_reason", finish_reason),
            ));
        }
        if !call.omits_usage {
            stream.push(Event::data(head.with("choices", Vec::new()).with("usage", &document["usage"])));
        }
        stream.push(Event::data("[DONE]"));
        stream
    }

    fn write_stream_error(&self) -> Event {
        Event::data(object! { "error": openai::stream_error() })
    }
}
