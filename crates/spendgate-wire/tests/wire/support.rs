//! Short ways to route a request and read its reply.

use http::{HeaderMap, HeaderName, Method};
use serde_json::{Value, json};
use spendgate_core::cost::Estimator;
use spendgate_core::{Bill, Block, BlockKind, Failure, FailureKind, Reply, Request, Usage};
use spendgate_wire::{End, ModelCall, Reader, Rendered, Route};

pub(crate) const CHAT: &str = "https://api.openai.com/v1/chat/completions";
pub(crate) const RESPONSES: &str = "https://api.openai.com/v1/responses";
pub(crate) const ANTHROPIC: &str = "https://api.anthropic.com/v1/messages";
pub(crate) const GEMINI: &str = "/v1beta/models/gemini-2.5-flash:generateContent";
pub(crate) const GEMINI_SSE: &str = "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse";
pub(crate) const GEMINI_ARRAY: &str = "/v1beta/models/gemini-2.5-flash:streamGenerateContent";
pub(crate) const GATEWAY: &str = "https://ai-gateway.vercel.sh/v4/ai/language-model";
pub(crate) const INTERACTIONS: &str = "/v1/interactions";
pub(crate) const OLLAMA: &str = "/api/chat";
pub(crate) const EMBEDDINGS: &str = "https://api.openai.com/v1/embeddings";

/// Every kind of stream that can be written.
pub(crate) const STREAMS: [&str; 5] = [CHAT, RESPONSES, ANTHROPIC, GEMINI_SSE, GEMINI_ARRAY];
pub(crate) const PLAIN: [&str; 4] = [CHAT, RESPONSES, ANTHROPIC, GEMINI];

/// Each of these streams at the same address, and cannot say all that the others can.
pub(crate) const OTHERS: [&str; 3] = [GATEWAY, INTERACTIONS, OLLAMA];

/// A short question, in a body that every dialect can read.
pub(crate) fn question(url: &str, stream: bool) -> Asked {
    let text = "Where is order A1?";
    let body = json!({
        "model": "m-5",
        "stream": stream,
        "stream_options": { "include_usage": true },
        "messages": [{ "role": "user", "content": text }],
        "input": text,
        "prompt": [{ "role": "user", "content": [{ "type": "text", "text": text }] }],
        "contents": [{ "role": "user", "parts": [{ "text": text }] }],
    });
    let of_the_gateway = [
        ("ai-language-model-id", "m-5"),
        ("ai-language-model-streaming", if stream { "true" } else { "false" }),
    ];
    Asked::of(route(url, &headers(of_the_gateway), body.to_string().as_bytes()))
}

pub(crate) fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// Some text, if there is any, and then calls by name and arguments.
pub(crate) fn reply(text: &str, calls: &[(impl AsRef<str>, impl AsRef<str>)]) -> Reply {
    let text = (!text.is_empty()).then(|| Block::new(BlockKind::Assistant, text));
    let calls = calls.iter().enumerate().map(|(at, (name, arguments))| {
        let call = Block::new(BlockKind::ToolCall, arguments.as_ref()).named(Some(name.as_ref()));
        call.with_id(Some(&format!("call_{at}")))
    });
    Reply { blocks: text.into_iter().chain(calls).map(Into::into).collect(), ..Reply::default() }
}

pub(crate) fn headers<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> HeaderMap {
    let header = |(name, value): (&str, &str)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
    pairs.into_iter().map(header).collect()
}

pub(crate) fn route(url: &str, headers: &HeaderMap, body: &[u8]) -> Route {
    Route::of(&Method::POST, &url.parse().unwrap(), headers, body)
}

/// A model request that waits for its reply.
pub(crate) struct Asked {
    pub(crate) call: ModelCall,
    pub(crate) request: Request,
}

/// All that a reply came to.
#[derive(Debug, PartialEq)]
pub(crate) struct Metered {
    pub(crate) bill: Bill,
    pub(crate) reply: Reply,
    pub(crate) failure: Option<Failure>,
}

impl Metered {
    pub(crate) fn usage(&self) -> Usage {
        self.bill.usage().expect("the usage is known")
    }

    pub(crate) fn failed(&self) -> Option<FailureKind> {
        self.failure.as_ref().map(|failure| failure.kind)
    }
}

pub(crate) fn ask(url: &str, body: impl ToString) -> Asked {
    Asked::of(route(url, &HeaderMap::new(), body.to_string().as_bytes()))
}

impl Asked {
    pub(crate) fn of(route: Route) -> Self {
        match route {
            Route::Model(call, request) => Self { call, request },
            other => panic!("not a model request: {other:?}"),
        }
    }

    /// Reads a 200 that arrives whole.
    pub(crate) fn answered(&self, body: impl ToString) -> Metered {
        self.ended(body, End::Complete)
    }

    pub(crate) fn ended(&self, body: impl ToString, end: End) -> Metered {
        self.meter(200, &HeaderMap::new(), [body.to_string()], end)
    }

    pub(crate) fn served(&self, rendered: &Rendered) -> Metered {
        let headers = headers(rendered.headers.iter().map(|(name, value)| (*name, value.as_str())));
        self.meter(rendered.status, &headers, &rendered.frames, End::Complete)
    }

    pub(crate) fn meter(
        &self,
        status: u16,
        headers: &HeaderMap,
        chunks: impl IntoIterator<Item = impl AsRef<[u8]>>,
        end: End,
    ) -> Metered {
        let mut reader = Reader::new(&self.call, status, headers);
        chunks.into_iter().for_each(|chunk| reader.push(chunk.as_ref()));
        let observed = reader.finish(end);
        let bill = observed.bill(&self.request, &Estimator::default());
        Metered { bill, reply: observed.reply(), failure: observed.failure }
    }
}
