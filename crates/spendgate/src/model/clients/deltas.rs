//! Turns the deltas of a typed stream into the events of Chat Completions, and back.

use serde_json::{Value, json};
use spendgate_core::Usage;
use spendgate_wire::{Json, ModelCall};

use crate::{Delta, Finish, ModelError};

const DONE: &str = "data: [DONE]\n\n";

#[derive(Default)]
pub(super) struct Writer {
    /// A chunk has had text, a tool call or counts.
    pub(super) has_read_any: bool,
    has_usage: bool,
    has_ended: bool,
    has_calls: bool,
}

impl Writer {
    /// The events of one chunk. They are never empty, so that each chunk is one frame of the body.
    pub(super) fn events(&mut self, call: &ModelCall, deltas: Vec<Delta>) -> String {
        let mut events = String::from(":\n\n");
        for delta in deltas {
            self.has_read_any |= !matches!(delta, Delta::End { .. });
            events += &match delta {
                Delta::Text(text) => choice(&json!({ "content": text }), None),
                Delta::ToolCall { index, id, name, arguments } => {
                    self.has_calls = true;
                    let function =
                        json!({ "name": Some(name).filter(|it| !it.is_empty()), "arguments": arguments });
                    let part = json!({ "index": index, "id": id, "type": "function", "function": function });
                    choice(&json!({ "tool_calls": [part] }), None)
                }
                Delta::Usage(usage) => self.usage(call, &usage),
                Delta::End { finish, usage } => {
                    self.finish(finish) + &usage.map(|usage| self.usage(call, &usage)).unwrap_or_default()
                }
            };
        }
        // An agent may stop reading here.
        if self.has_ended && self.has_usage { events + DONE } else { events }
    }

    /// The last events of a stream that has not broken. `needs_end` says that the client has a chunk for a proper end.
    pub(super) fn close(&mut self, needs_end: bool) -> String {
        match self.has_ended {
            true => DONE.into(),
            false if needs_end => ":\n\n".into(),
            false => self.finish(Finish::Done) + DONE,
        }
    }

    fn finish(&mut self, finish: Finish) -> String {
        self.has_ended = true;
        let reason = match finish {
            Finish::Done if self.has_calls => "tool_calls",
            Finish::Done => "stop",
            Finish::Truncated => "length",
            Finish::Refused => "content_filter",
        };
        choice(&json!({}), Some(reason))
    }

    fn usage(&mut self, call: &ModelCall, usage: &Usage) -> String {
        (self.has_read_any, self.has_usage) = (true, true);
        let document = call.document(&spendgate_core::Reply::default(), usage).unwrap_or_default();
        format!("data: {{\"choices\":[],\"usage\":{}}}\n\n", document["usage"])
    }
}

fn choice(delta: &Value, finish_reason: Option<&str>) -> String {
    format!(
        "data: {}\n\n",
        json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] })
    )
}

/// Reads a stream that spendgate has rendered.
#[derive(Default)]
pub(super) struct Reader {
    pending: Vec<u8>,
    /// The tool call whose parts are still coming.
    call: Option<Delta>,
    finish: Option<Finish>,
    usage: Option<Usage>,
    pub(super) deltas: Vec<Delta>,
}

impl Reader {
    pub(super) fn push(&mut self, call: &ModelCall, bytes: &[u8]) -> Result<(), ModelError> {
        self.pending.extend_from_slice(bytes);
        while let Some(end) = self.pending.iter().position(|&byte| byte == b'\n') {
            let line = Vec::from_iter(self.pending.drain(..=end));
            match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                None | Some(b"[DONE]") => {}
                Some(data) => self.read_event(call, data)?,
            }
        }
        Ok(())
    }

    fn read_event(&mut self, call: &ModelCall, data: &[u8]) -> Result<(), ModelError> {
        let event: Value = serde_json::from_slice(data).map_err(|_| ModelError::Malformed)?;
        if event["error"].is_object() {
            return Err(ModelError::Server);
        }
        if event["usage"].is_object() {
            self.usage = Json::parse(data).and_then(|event| call.read_usage(&event));
        }
        let (delta, reason) = (&event["choices"][0]["delta"], &event["choices"][0]["finish_reason"]);
        if let Some(text) = delta["content"].as_str().filter(|text| !text.is_empty()) {
            self.deltas.extend(self.call.take().into_iter().chain([Delta::Text(text.into())]));
        }
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|part| self.read_call(part));
        let finish = match reason.as_str() {
            _ if delta["refusal"].is_string() => Some(Finish::Refused),
            Some("content_filter") => Some(Finish::Refused),
            Some("length") => Some(Finish::Truncated),
            reason => reason.map(|_| Finish::Done),
        };
        self.finish = self.finish.or(finish);
        Ok(())
    }

    fn read_call(&mut self, part: &Value) {
        let text = |key| part["function"][key].as_str().unwrap_or_default().to_owned();
        let position = part["index"].as_u64().unwrap_or_default() as usize;
        match &mut self.call {
            Some(Delta::ToolCall { index, arguments, .. }) if *index == position => {
                *arguments += &text("arguments");
            }
            open => {
                let id = part["id"].as_str().map(str::to_owned);
                let next =
                    Delta::ToolCall { index: position, id, name: text("name"), arguments: text("arguments") };
                self.deltas.extend(open.replace(next));
            }
        }
    }

    /// Adds what is still held, and returns the reply's end if it had one.
    pub(super) fn close(&mut self) -> Option<Delta> {
        self.deltas.extend(self.call.take().into_iter().chain(self.usage.map(Delta::Usage)));
        self.finish.map(|finish| Delta::End { finish, usage: self.usage })
    }
}
