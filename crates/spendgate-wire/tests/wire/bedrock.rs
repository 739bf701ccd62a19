//! Bedrock's binary streams, and the counts that it puts beside a model's own reply.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use serde_json::{Value, json};
use spendgate_core::{Basis, FailureKind, Usage};
use spendgate_wire::End;

use crate::support::*;

const CONVERSE: &str = "/model/amazon.nova-micro-v1%3A0/converse-stream";
const INVOKE: &str = "/model/us.anthropic.claude-x/invoke-with-response-stream";

fn frame(header: &'static str, kind: &'static str, payload: Value) -> Vec<u8> {
    let message =
        Message::new(payload.to_string()).add_header(Header::new(header, HeaderValue::String(kind.into())));
    let mut frame = Vec::new();
    write_message_to(&message, &mut frame).unwrap();
    frame
}

fn event(kind: &'static str, payload: Value) -> Vec<u8> {
    frame(":event-type", kind, payload)
}

fn chunk(own: Value) -> Vec<u8> {
    event("chunk", json!({ "bytes": base64::prelude::BASE64_STANDARD.encode(own.to_string()) }))
}

fn converse_stream() -> Vec<Vec<u8>> {
    let delta = |index: u64, delta: Value| {
        event("contentBlockDelta", json!({ "contentBlockIndex": index, "delta": delta }))
    };
    let start = json!({ "toolUse": { "toolUseId": "t", "name": "find" } });
    vec![
        event("messageStart", json!({ "role": "assistant" })),
        delta(0, json!({ "text": "Un " })),
        delta(0, json!({ "text": "café" })),
        event("contentBlockStart", json!({ "contentBlockIndex": 1, "start": start })),
        delta(1, json!({ "toolUse": { "input": "{\"id\":" } })),
        delta(1, json!({ "toolUse": { "input": "1}" } })),
        event("messageStop", json!({ "stopReason": "tool_use" })),
        event("metadata", json!({ "usage": { "inputTokens": 40, "outputTokens": 9, "totalTokens": 49 } })),
    ]
}

fn streamed(url: &str, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Metered {
    question(url, true).meter(200, &headers([]), frames, End::Complete)
}

#[test]
fn a_converse_stream_reads_the_same_at_every_split() {
    let bytes = converse_stream().concat();
    let whole = streamed(CONVERSE, [&bytes]);
    assert_eq!((whole.usage(), whole.failed()), (Usage::new(40, 9), None));
    assert!(whole.reply.blocks.iter().map(|block| block.text()).eq(["Un café", r#"{"id":1}"#]));
    for at in 0..bytes.len() {
        assert_eq!(streamed(CONVERSE, [&bytes[..at], &bytes[at..]]), whole);
    }
}

#[test]
fn an_exception_or_a_bad_checksum_fails_the_stream() {
    let mut frames = converse_stream();
    frames[2][20] ^= 1;
    let corrupt = streamed(CONVERSE, &frames);
    frames.truncate(2);
    frames.push(frame(":exception-type", "throttlingException", json!({ "message": "Too many tokens." })));
    let throttled = streamed(CONVERSE, &frames);
    assert_eq!((corrupt.failed(), corrupt.bill.basis), (Some(FailureKind::Broken), Basis::Estimated));
    assert_eq!((throttled.failed(), throttled.bill.basis), (Some(FailureKind::RateLimit), Basis::Estimated));
}

#[test]
fn an_invoke_stream_has_the_models_counts_and_bedrocks_total() {
    let message = json!({ "type": "message", "model": "claude-x", "usage": { "input_tokens": 40 } });
    let metrics = json!({ "inputTokenCount": 40, "outputTokenCount": 5 });
    let events = [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 9 } }),
        json!({ "type": "message_stop", "amazon-bedrock-invocationMetrics": metrics }),
    ];
    let metered = streamed(INVOKE, events.map(chunk));
    assert_eq!((metered.usage(), metered.bill.disputed_total), (Usage::new(40, 9), Some(45)));
    assert_eq!(metered.bill.charges[0].model, "us.anthropic.claude-x");
}

#[test]
fn a_plain_completion_is_counted_from_the_headers() {
    let asked = ask("/model/meta.llama/invoke", json!({ "prompt": "Hello" }));
    let counts =
        headers([("x-amzn-bedrock-input-token-count", "40"), ("x-amzn-bedrock-output-token-count", "9")]);
    let metered = asked.meter(200, &counts, [r#"{"generation":"Hi"}"#], End::Complete);
    assert_eq!((metered.usage(), metered.reply.text()), (Usage::new(40, 9), "Hi".into()));
}

#[test]
fn an_errors_kind_is_read_from_its_header() {
    let kind = headers([("x-amzn-errortype", "ServiceQuotaExceededException:http://internal/")]);
    let metered = question(CONVERSE, true).meter(400, &kind, [r#"{"message":"No."}"#], End::Complete);
    assert_eq!(metered.failed(), Some(FailureKind::Quota));
}
