use bytes::Bytes;
use spendgate_core::{FailureKind, Reply, Stop, Usage};

use super::Ollama;
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::render::Problem;
use crate::{Event, Json, ModelCall, Rendered, Stream};

impl Writer for Ollama {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        let counts = object! { "prompt_eval_count": usage.input_tokens, "eval_count": usage.output_tokens };
        *document = document.without(&["prompt_eval_cached_count"]);
        document.update(counts);
        if usage.cache_read_tokens > 0 {
            document["prompt_eval_cached_count"] = usage.cache_read_tokens.into();
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        let (status, message) = match problem.kind {
            FailureKind::RateLimit => (429, "too many requests"),
            FailureKind::Quota => (402, "your credit balance is too low"),
            FailureKind::Overloaded => (503, "server busy, please try again"),
            FailureKind::Auth => (401, "unauthorized"),
            FailureKind::ContextOverflow => (400, "the prompt is too long for the context length"),
            FailureKind::BadRequest => (400, problem.message),
            _ => (500, "the model runner has stopped"),
        };
        problem.with_wait(Rendered::json(status, &object! { "error": message }))
    }
}

impl Ollama {
    /// A line of a stream, or a whole reply, that says this. `said` has the fields of a message.
    fn saying(self, mut line: Json, said: Json) -> Json {
        let content = said["content"].text().to_owned();
        if self == Self::Chat {
            return line.with("message", said.with("role", "assistant").with("content", content));
        }
        line.update(object! { "response": content, "thinking": &said["thinking"] });
        line
    }
}

impl Composer for Ollama {
    fn add_earlier_turns(&self, request: &mut Json, turns: &[String; 2]) {
        match self {
            Self::Chat => crate::history::add_messages(&mut request["messages"], turns),
            Self::Generate => {
                request["prompt"] = [&turns[0], &turns[1], request["prompt"].text()].join("\n\n").into()
            }
        }
    }

    fn write_reply(&self, reply: &Reply) -> Json {
        // The server parses a call itself, so one that does not parse never arrives.
        let calls = Vec::from_iter(reply.tool_calls().filter_map(|call| {
            let arguments = Json::parse(call.text()).filter(Json::is_object)?;
            Some(object! { "function": object! { "name": call.name(), "arguments": arguments } })
        }));
        let mut said = object! { "content": reply.text() };
        if !calls.is_empty() {
            said["tool_calls"] = calls.into();
        }
        let reason = if reply.stop == Stop::OutputCap { "length" } else { "stop" };
        let head = object! { "model": reply.model.clone(), "created_at": "2026-01-01T00:00:00Z", "done": true, "done_reason": reason };
        self.saying(head, said)
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let head =
            object! { "model": &document["model"], "created_at": &document["created_at"], "done": false };
        let line = |said: Json| Event::data(self.saying(head.clone(), said));
        let (message, mut stream) = (&document["message"], Stream::default());
        let thinking = message["thinking"].or(&document["thinking"]).text();
        stream.push_pieces(thinking, |piece| line(object! { "thinking": piece }));
        let content = message["content"].or(&document["response"]).text();
        stream.push_pieces(content, |piece| line(object! { "content": piece }));
        for call in message["tool_calls"].items() {
            stream.content.push(stream.events.len());
            stream.push(line(object! { "tool_calls": vec![call.clone()] }));
        }
        stream.push(Event::data(self.saying(document.without(&["thinking"]), object! {})));
        stream
    }

    fn write_stream_error(&self) -> Event {
        Event::data(object! { "error": "an error was encountered while running the model" })
    }

    fn write_frames(&self, events: &[Event]) -> (&'static str, Vec<Bytes>) {
        ("application/x-ndjson", events.iter().map(|event| format!("{}\n", event.data).into()).collect())
    }
}
