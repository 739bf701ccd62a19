use spendgate_core::{BlockKind, FailureKind, Reply, Stop, Usage};

use super::Gemini;
use crate::dialect::{Composer, Writer};
use crate::json::object;
use crate::pairs::Unpaired;
use crate::render::{Problem, reply_id};
use crate::{Event, Json, ModelCall, Rendered, Stream};

const OVERLOADED: &str = "The model is overloaded. Please try again later.";

impl Writer for Gemini {
    fn write_usage(&self, document: &mut Json, usage: &Usage) {
        let mut counts = object! { "promptTokenCount": usage.input_tokens };
        let left_out_when_zero = [
            ("candidatesTokenCount", usage.output_tokens.saturating_sub(usage.reasoning_tokens)),
            ("cachedContentTokenCount", usage.cache_read_tokens),
            ("thoughtsTokenCount", usage.reasoning_tokens),
        ];
        for (key, count) in left_out_when_zero.into_iter().filter(|(_, count)| *count > 0) {
            counts[key] = count.into();
        }
        let old = document["usageMetadata"].take();
        counts.update(object! {
            "totalTokenCount": usage.total_tokens(),
            "serviceTier": &old["serviceTier"],
            "trafficType": &old["trafficType"],
        });
        document["usageMetadata"] = counts;
    }

    fn describe(&self, unpaired: &Unpaired) -> String {
        match unpaired {
            Unpaired::Call(_) => {
                "Please ensure that the number of function response parts is equal to the number \
                 of function call parts of the function call turn."
                    .into()
            }
            Unpaired::Result(_) => {
                "Please ensure that function response turn comes immediately after a function \
                 call turn."
                    .into()
            }
        }
    }

    fn write_error(&self, problem: &Problem<'_>) -> Rendered {
        let Problem { window, input_tokens, .. } = problem;
        let overflow = format!(
            "The input token count ({input_tokens}) exceeds the maximum number of tokens allowed ({window})."
        );
        let (code, status, message) = match problem.kind {
            FailureKind::RateLimit => {
                (429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota).")
            }
            FailureKind::Quota => (402, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
            FailureKind::Overloaded => (503, "UNAVAILABLE", OVERLOADED),
            FailureKind::Auth => (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            FailureKind::ContextOverflow => (400, "INVALID_ARGUMENT", overflow.as_str()),
            FailureKind::BadRequest => (400, "INVALID_ARGUMENT", problem.message),
            _ => (500, "INTERNAL", "An internal error has occurred."),
        };
        let mut body = error(code, status, message);
        // Google puts the wait in the body, and sends no header.
        if let Some(wait) = problem.wait() {
            let delay = format!("{}s", wait.as_secs_f64());
            let detail = object! { "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay };
            body["error"]["details"] = vec![detail].into();
        }
        Rendered::json(code, &body)
    }

    fn write_count(&self, input_tokens: u64) -> Json {
        object! { "totalTokens": input_tokens }
    }
}

impl Composer for Gemini {
    fn add_earlier_turns(&self, request: &mut Json, [question, answer]: &[String; 2]) {
        let turn = |role: &str, text: &str| object! { "role": role, "parts": vec![object! { "text": text }] };
        let earlier = [turn("user", question), turn("model", answer)];
        request["contents"] = [&earlier, super::one_or_many(&request["contents"])].concat().into();
    }

    fn write_reply(&self, reply: &Reply) -> Json {
        let (mut parts, mut has_broken_call) = (Vec::new(), false);
        for block in &reply.blocks {
            match block.kind() {
                BlockKind::Assistant => parts.push(object! { "text": block.text() }),
                // Google parses a call itself, and holds back one that does not parse.
                BlockKind::ToolCall => match Json::parse(block.text()).filter(Json::is_object) {
                    Some(arguments) => {
                        let mut call = object! { "name": block.name(), "args": arguments };
                        call.update(object! { "id": block.id() });
                        parts.push(object! { "functionCall": call });
                    }
                    None => has_broken_call = true,
                },
                _ => {}
            }
        }
        let finish_reason = match reply.stop {
            Stop::OutputCap => "MAX_TOKENS",
            Stop::Refusal => "SAFETY",
            Stop::Done if has_broken_call => "MALFORMED_FUNCTION_CALL",
            Stop::Done => "STOP",
        };
        let mut candidate = object! { "content": content(parts), "finishReason": finish_reason, "index": 0 };
        if reply.stop == Stop::Refusal && reply.blocks.is_empty() {
            candidate = candidate.without(&["content"]);
        }
        object! {
            "candidates": vec![candidate],
            "modelVersion": reply.model.clone(),
            "responseId": reply_id("", reply),
        }
    }

    fn keep_signatures(&self, original: &Json, rewritten: &mut Json) {
        let candidates = original["candidates"].items().iter();
        let mut parts = candidates.flat_map(|candidate| candidate["content"]["parts"].items());
        let Some(signature) = parts.find_map(|part| part["thoughtSignature"].present()) else { return };
        for candidate in rewritten["candidates"].items_mut() {
            let parts = candidate["content"]["parts"].items();
            if let Some(first_call) = parts.iter().position(|part| part["functionCall"].is_object()) {
                candidate["content"]["parts"].items_mut()[first_call]["thoughtSignature"] = signature.clone();
            }
        }
    }

    fn write_stream(&self, document: &Json, _call: &ModelCall) -> Stream {
        let mut stream = Stream::default();
        let counts = &document["usageMetadata"];
        let mut so_far = object! {};
        so_far.update(object! {
            "promptTokenCount": &counts["promptTokenCount"],
            "cachedContentTokenCount": &counts["cachedContentTokenCount"],
            "totalTokenCount": &counts["promptTokenCount"],
        });
        let head = document.without(&["candidates"]).with("usageMetadata", so_far);
        let mut ending = document.clone();
        for (position, candidate) in document["candidates"].items().iter().enumerate() {
            let chunk = |part: Json| {
                let piece = object! { "content": content(vec![part]), "index": candidate["index"].count() };
                let mut chunk = object! { "candidates": vec![piece] };
                chunk.update(head.clone());
                Event::data(chunk)
            };
            let parts = candidate["content"]["parts"].items();
            parts.iter().for_each(|part| write_part(&mut stream, part, chunk));
            let last = &mut ending["candidates"].items_mut()[position];
            last["finishReason"] = candidate["finishReason"].or(&"STOP".into()).clone();
            if !parts.is_empty() {
                last["content"] = content(vec![object! { "text": "" }]);
            }
        }
        stream.push(Event::data(ending));
        stream
    }

    fn write_stream_error(&self) -> Event {
        Event::data(error(503, "UNAVAILABLE", OVERLOADED))
    }
}

/// Writes one part as events. Text comes in pieces, with its signature last. Any other part comes whole.
fn write_part(stream: &mut Stream, part: &Json, chunk: impl Fn(Json) -> Event) {
    let Some(text) = part["text"].str() else {
        stream.content.push(stream.events.len());
        return stream.push(chunk(part.clone()));
    };
    let unsigned = part.without(&["thoughtSignature"]);
    stream.push_pieces(text, |piece| chunk(unsigned.clone().with("text", piece)));
    if !part["thoughtSignature"].is_null() {
        stream.push(chunk(part.clone().with("text", "")));
    }
}

fn content(parts: Vec<Json>) -> Json {
    if parts.is_empty() {
        object! { "role": "model" }
    } else {
        object! { "parts": parts, "role": "model" }
    }
}

fn error(code: u16, status: &str, message: &str) -> Json {
    object! { "error": object! { "code": u64::from(code), "message": message, "status": status } }
}
