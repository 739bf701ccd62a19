//! The wire formats that the provider speaks.

mod anthropic;
mod chat;
mod converse;
mod gemini;
mod responses;

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

use super::cache::CacheRule;
use super::conversation::Block;
use super::{Bill, Conversation, Reply};
use crate::{items, text};

/// The defaults are OpenAI's.
pub(super) trait Dialect {
    /// `history` is what the server holds for this request, if anything.
    fn read(&self, target: &str, body: &Value, history: Vec<Block>) -> Conversation;

    fn reply(&self, answer: &Answer) -> Value;

    fn stream(&self, answer: &Answer, request: &Value) -> Stream;

    fn streams(&self, _target: &str, body: &Value) -> bool {
        body["stream"] == true
    }

    fn cache_rule(&self) -> CacheRule {
        CacheRule::Automatic { minimum: 1024 }
    }

    fn error(&self, status: u16, message: &str) -> Value {
        let (kind, code) = match status {
            429 => ("requests", Some("rate_limit_exceeded")),
            500.. => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
    }
}

pub(super) fn of(target: &str) -> Option<&'static dyn Dialect> {
    match target.split('?').next()? {
        "/v1/chat/completions" => Some(&chat::Chat),
        "/v1/responses" => Some(&responses::Responses),
        "/v1/messages" => Some(&anthropic::Anthropic),
        path if path.ends_with("/converse") => Some(&converse::Converse),
        path if path.ends_with("/invoke") => Some(&anthropic::Anthropic),
        path if gemini::model_in(path).is_some() => Some(&gemini::Gemini),
        _ => None,
    }
}

/// Framed events. A stream that is cut has its `content` and never its `ending`.
pub(super) struct Stream {
    pub(super) content: Vec<String>,
    pub(super) ending: Vec<String>,
}

/// A reply that is ready to be rendered.
pub(super) struct Answer<'a> {
    serial: u64,
    model: &'a str,
    reply: &'a Reply,
    bill: Bill,
}

struct Call<'a> {
    id: String,
    name: &'a str,
    arguments: &'a Value,
}

impl Call<'_> {
    /// A string stands for the text of the arguments, which lets a test order their keys.
    fn written(&self) -> String {
        self.arguments.as_str().map_or_else(|| self.arguments.to_string(), str::to_owned)
    }
}

impl<'a> Answer<'a> {
    pub(super) fn new(number: usize, model: &'a str, reply: &'a Reply, bill: Bill) -> Self {
        Self { serial: RandomState::new().hash_one(number), model, reply, bill }
    }

    pub(super) fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.serial)
    }

    fn text(&self) -> Option<&str> {
        Some(self.reply.text.as_str()).filter(|text| !text.is_empty())
    }

    fn calls(&self, id_prefix: &str) -> Vec<Call<'a>> {
        let calls = self.reply.calls.iter().enumerate();
        calls
            .map(|(n, (name, arguments))| Call {
                id: format!("{}{n:04}", self.id(id_prefix)),
                name,
                arguments,
            })
            .collect()
    }
}

/// Splits text into the pieces that a stream delivers.
fn pieces(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(12).map(String::from_iter).collect()
}

/// The text of content that is either a string or a list of parts.
fn flatten(content: &Value) -> String {
    match content.as_str() {
        Some(whole) => whole.into(),
        None => items(content).iter().map(|part| text(&part["text"])).collect(),
    }
}

fn data(payload: &Value) -> String {
    format!("data: {payload}\n\n")
}

fn named(payload: &Value) -> String {
    format!("event: {}\n{}", text(&payload["type"]), data(payload))
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
