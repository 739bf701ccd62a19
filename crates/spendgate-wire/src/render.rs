//! Answers a model request in its own dialect, streamed if it asked for that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spendgate_core::{Answer, FailureKind, Record, Reply, Usage};

use crate::json::object;
use crate::{Event, Json, ModelCall, Unpaired};

const INVALID: &str = "The request is not valid.";

/// A whole HTTP response. A stream has one frame for each event.
#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub frames: Vec<Bytes>,
    pub is_stream: bool,
}

impl Rendered {
    pub fn json(status: u16, document: &Json) -> Self {
        Self::plain(status, "application/json", document.to_string())
    }

    pub fn plain(status: u16, content_type: &str, body: String) -> Self {
        Self {
            status,
            headers: vec![("content-type", content_type.into())],
            frames: vec![body.into()],
            is_stream: false,
        }
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Makes an error of our own, in a shape from which the clients of every dialect can read the message.
    pub fn own_error(status: u16, code: &str, message: &str) -> Self {
        let error = object! { "message": format!("spendgate: {message}"), "type": code, "param": Json::Null, "code": code };
        Self::json(status, &object! { "type": "error", "error": error })
    }

    /// Returns the reply that stops most clients after a single request.
    pub fn refusal(message: &str) -> Self {
        Self::own_error(429, "insufficient_quota", message).with_header("x-should-retry", false)
    }

    /// Renders a stored answer as it was.
    pub fn stored(answer: &Answer) -> Self {
        let (usual_type, body) = match Json::parse(&*answer.document) {
            Some(Json::String(text)) if text.is_empty() => {
                ("text/plain", Bytes::from_owner(answer.bytes.clone()))
            }
            Some(Json::String(text)) => ("text/plain", text.into()),
            _ => ("application/json", answer.document.to_string().into()),
        };
        let header = |name: &'static str| Some((name, answer.headers.get(name)?.clone()));
        let content_type = header("content-type").unwrap_or(("content-type", usual_type.into()));
        let headers = [content_type].into_iter().chain(header("content-encoding")).collect();
        Self { status: answer.status, headers, frames: vec![body], is_stream: false }
    }
}

/// The events of a streamed reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stream {
    pub events: Vec<Event>,
    /// The indexes of the events that carry a piece of text or of a tool call's arguments.
    pub content: Vec<usize>,
    /// If events that close the last block follow the content, this is the index after them.
    closed: Option<usize>,
}

impl Stream {
    pub(crate) fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Sends a text in a few pieces, as a model would.
    pub(crate) fn push_pieces(&mut self, text: &str, mut event: impl FnMut(&str) -> Event) {
        let mut rest = text;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.ceil_char_boundary(text.len().div_ceil(4)));
            self.content.push(self.events.len());
            self.events.push(event(piece));
            rest = after;
        }
    }

    pub(crate) fn close_content(&mut self) {
        self.closed = Some(self.events.len());
    }

    /// Returns the index of the first event after the content, and before the reply says how it stopped.
    pub fn end(&self) -> usize {
        self.closed.or(self.content.last().map(|last| last + 1)).unwrap_or(self.events.len())
    }

    /// Returns the index of an event in the middle of the content.
    pub fn middle(&self) -> usize {
        self.content.get(self.content.len() / 2).copied().unwrap_or(self.events.len() / 2)
    }
}

impl ModelCall {
    /// Returns the document of a reply that no provider wrote. The result is `None` for an embedding.
    pub fn document(&self, reply: &Reply, usage: &Usage) -> Option<Json> {
        let model = reply.model.clone().unwrap_or_else(|| self.model.clone());
        let mut document =
            self.dialect.composer()?.write_reply(&Reply { model: Some(model), ..reply.clone() });
        self.dialect.write_usage(&mut document, usage);
        Some(document)
    }

    /// Returns a recorded reply with new usage. With a `tag`, its ids are made new, for a reply that is served again.
    pub fn replayed(&self, exchange: &Record, usage: &Usage, tag: Option<&str>) -> Option<Json> {
        let is_same_dialect = exchange.request.dialect == self.dialect.name();
        let stored = if is_same_dialect { exchange.answer.as_ref() } else { None };
        let mut document =
            match stored.and_then(|answer| Json::parse(&*answer.document)).filter(Json::is_object) {
                Some(document) => document,
                None => self.document(
                    &Reply { id: Some(format!("r{}", exchange.call)), ..exchange.reply.clone() },
                    usage,
                )?,
            };
        if self.dialect.read_usage(&document).is_none_or(|bill| bill.main_usage() != *usage)
            && !self.dialect.is_still_running(&document)
        {
            self.dialect.write_usage(&mut document, usage);
        }
        if let Some(tag) = tag {
            let reply = self.dialect.read_reply(&document);
            let ids: Vec<&str> =
                reply.tool_calls().filter_map(|call| call.id()).chain(reply.id.as_deref()).collect();
            document.edit_strings("", &mut |key, text| {
                if key.to_ascii_lowercase().ends_with("id") && ids.contains(&text.as_str()) {
                    text.push_str(tag);
                }
            });
        }
        Some(document)
    }

    pub fn read_reply(&self, document: &Json) -> Reply {
        self.dialect.read_reply(document)
    }

    pub fn read_usage(&self, document: &Json) -> Option<Usage> {
        self.dialect.read_usage(document).map(|bill| bill.main_usage())
    }

    /// Returns the document with other content, and the same id and usage.
    pub fn rewritten(&self, document: &Json, edit: impl FnOnce(&mut Reply)) -> Option<Json> {
        let mut reply = self.dialect.read_reply(document);
        edit(&mut reply);
        let usage = self.read_usage(document).unwrap_or_default();
        let mut rewritten = self.document(&reply, &usage)?;
        self.dialect.composer()?.keep_signatures(document, &mut rewritten);
        Some(rewritten)
    }

    pub fn render(&self, document: &Json) -> Rendered {
        match self.stream_of(document) {
            Some(stream) => self.render_events(&stream.events),
            None => self.dialect.write_whole(document),
        }
    }

    /// Returns the document as events, if the request asked for a stream.
    pub fn stream_of(&self, document: &Json) -> Option<Stream> {
        if !self.stream {
            return None;
        }
        Some(self.dialect.composer()?.write_stream(document, self))
    }

    /// Returns a stream of these events that ends properly as far as its framing goes.
    pub fn render_events(&self, events: &[Event]) -> Rendered {
        let (content_type, frames) = match self.dialect.composer() {
            Some(composer) if !self.streams_an_array => composer.write_frames(events),
            _ => ("application/json", array_frames(events)),
        };
        let headers = vec![("content-type", content_type.into()), ("cache-control", "no-cache".into())];
        Rendered { status: 200, headers, frames, is_stream: true }
    }

    /// Returns the event with which this provider reports an error in the middle of a stream.
    pub fn error_event(&self) -> Option<Event> {
        self.dialect.composer().map(|composer| composer.write_stream_error())
    }

    /// Returns the provider's own form of an error. `input_tokens` is the size of the request, for an overflow.
    pub fn render_error(
        &self,
        kind: FailureKind,
        retry_after: Option<Duration>,
        input_tokens: u64,
    ) -> Rendered {
        let window = (input_tokens - input_tokens.div_ceil(4)).max(1);
        self.dialect.write_error(&Problem { kind, retry_after, input_tokens, window, message: INVALID })
    }

    /// Renders our own refusal, in a form that this client does not retry. No one status does for all, since Codex
    /// retries a 402 and Claude Code a 400.
    pub fn render_refusal(&self, why: &str) -> Rendered {
        match self.dialect.write_refusal(why) {
            refusal @ Rendered { status: 429, .. } if self.retries_any_rate_limit => {
                Rendered { status: 402, ..refusal }
            }
            refusal => refusal,
        }
    }

    /// Returns the provider's error for a request that does not fit this window.
    pub fn render_overflow(&self, input_tokens: u64, window: u64) -> Rendered {
        let kind = FailureKind::ContextOverflow;
        self.dialect.write_error(&Problem { kind, retry_after: None, input_tokens, window, message: INVALID })
    }

    /// Returns the provider's error for a history with a tool call or a result that lacks the other.
    pub fn render_unpaired(&self, unpaired: &Unpaired) -> Rendered {
        let (kind, message) = (FailureKind::BadRequest, &self.dialect.describe(unpaired));
        self.dialect.write_error(&Problem { kind, retry_after: None, input_tokens: 0, window: 0, message })
    }

    pub fn render_count(&self, input_tokens: u64) -> Rendered {
        Rendered::json(200, &self.dialect.write_count(input_tokens))
    }
}

fn array_frames(events: &[Event]) -> Vec<Bytes> {
    let frame = |(at, event): (usize, &Event)| {
        let before = if at == 0 { "[" } else { ",\r\n" };
        let after = if at + 1 == events.len() { "]" } else { "" };
        [before, &event.data, after].concat().into()
    };
    if events.is_empty() { vec!["[]".into()] } else { events.iter().enumerate().map(frame).collect() }
}

/// An error to write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem<'a> {
    pub(crate) kind: FailureKind,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) input_tokens: u64,
    pub(crate) window: u64,
    /// What is wrong with a bad request.
    pub(crate) message: &'a str,
}

impl Problem<'_> {
    /// Returns the wait to name in the error. No provider names a wait for money that has run out.
    pub(crate) fn wait(&self) -> Option<Duration> {
        if self.kind == FailureKind::Quota { None } else { self.retry_after }
    }

    /// Adds the wait in whole seconds, and exactly for the clients that read milliseconds.
    pub(crate) fn with_wait(&self, rendered: Rendered) -> Rendered {
        let Some(wait) = self.wait() else { return rendered };
        let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
        rendered.with_header("retry-after", seconds).with_header("retry-after-ms", wait.as_millis())
    }
}

/// Returns the id of a made-up reply, in the provider's style.
pub(crate) fn reply_id(prefix: &str, reply: &Reply) -> String {
    match reply.id.as_deref().unwrap_or("spendgate") {
        id if id.starts_with(prefix) => id.to_owned(),
        id => format!("{prefix}{id}"),
    }
}

/// Returns a tool call's id, made up if its own dialect had none.
pub(crate) fn call_id(reply: &Reply, call: &Arc<spendgate_core::Block>) -> String {
    let position = reply.blocks.iter().position(|block| Arc::ptr_eq(block, call)).unwrap_or_default();
    call.id().map_or_else(|| format!("{}_{position}", reply_id("call_", reply)), str::to_owned)
}
