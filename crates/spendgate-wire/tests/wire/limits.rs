//! Large, deep and compressed bodies are read up to the stated limits, and are unknown past them.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use http::HeaderMap;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;
use spendgate_core::{Basis, Bill, FailureKind, Usage};
use spendgate_wire::{End, MAX_BODY_BYTES, Reader};

use crate::support::*;

const REPLY: &str = r#"{"usage":{"prompt_tokens":7,"completion_tokens":2}}"#;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

/// A short text in each content encoding.
fn encodings(text: &str) -> [(&'static str, Vec<u8>); 6] {
    let bytes = text.as_bytes();
    let (mut zlib, mut raw) = (
        ZlibEncoder::new(Vec::new(), Compression::fast()),
        DeflateEncoder::new(Vec::new(), Compression::fast()),
    );
    zlib.write_all(bytes).and(raw.write_all(bytes)).unwrap();
    // Brotli's header for one stored block, then the block, then an empty last one.
    let stored = (((bytes.len() as u32 - 1) << 4) | (1 << 20)).to_le_bytes();
    [
        ("gzip", gzip(bytes)),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", raw.finish().unwrap()),
        ("zstd", [zstd(&bytes[..5]), zstd(&bytes[5..])].concat()),
        ("br", [&stored[..3], bytes, &[3]].concat()),
        ("zstd, gzip", gzip(&zstd(bytes))),
    ]
}

fn encoded(name: &str) -> HeaderMap {
    headers([("content-encoding", name)])
}

#[test]
fn compressed_requests_and_replies_are_metered() {
    for (name, body) in encodings(r#"{"input":"Where is order A1?"}"#) {
        assert_eq!(Asked::of(route(RESPONSES, &encoded(name), &body)).request.text_bytes(), 18, "{name}");
    }
    for (name, body) in encodings(REPLY) {
        let metered = question(CHAT, false).meter(200, &encoded(name), body.chunks(3), End::Complete);
        assert_eq!((metered.usage(), metered.bill.basis), (Usage::new(7, 2), Basis::Reported), "{name}");
    }
}

#[test]
fn a_compressed_stream_that_is_cut_gives_its_start() {
    let start = json!({ "type": "message_start", "message": { "usage": { "input_tokens": 500 } } });
    let body = gzip(sse([start, json!({ "type": "ping" })]).as_bytes());
    let metered =
        question(ANTHROPIC, true).meter(200, &encoded("gzip"), [&body[..body.len() - 10]], End::Cut);
    assert_eq!((metered.usage().input_tokens, metered.bill.basis), (500, Basis::Partial));
}

#[test]
fn a_body_that_does_not_decode_or_inflates_past_the_limit_is_unknown() {
    let bomb = gzip(&[b' '; 1 << 20]).repeat((MAX_BODY_BYTES >> 20) + 1);
    for (name, body) in [("gzip", &bomb[..]), ("zstd", b"not zstd"), ("lzma", b"{}")] {
        let metered = question(CHAT, false).meter(200, &encoded(name), [body], End::Complete);
        assert_eq!((metered.failed(), metered.bill), (None, Bill::unknown()), "{name}");
    }
}

#[test]
fn a_body_is_unknown_if_it_has_more_values_than_the_largest_reply_of_embeddings() {
    let numbers = |count: usize| format!(r#"{{"x":[{}0],{}"#, "0,".repeat(count), &REPLY[1..]);
    assert_eq!(question(CHAT, false).answered(numbers(2048 * 3000)).usage(), Usage::new(7, 2));
    assert_eq!(question(CHAT, false).answered(numbers(7_000_000)).bill, Bill::unknown());
    assert!(!ask(CHAT, numbers(7_000_000)).call.is_readable());
}

#[test]
fn a_stream_is_weighed_by_what_is_kept_of_it() {
    let dense = vec![[0]; 1000];
    let start = json!({ "type": "message_start", "message": { "usage": { "input_tokens": 500 } } });
    let bill = |kind: &str| {
        let events =
            (0..1000).map(|index| json!({ "type": kind, "index": index, "content_block": { "x": dense } }));
        question(ANTHROPIC, true).answered(sse([start.clone()]) + &sse(events)).bill
    };
    assert_eq!(bill("ping").basis, Basis::Partial);
    assert_eq!(bill("content_block_start"), Bill::unknown());
}

#[test]
fn an_unreadable_request_has_the_providers_counts_or_none() {
    let asked = Asked::of(route(CHAT, &encoded("zstd"), b"not zstd"));
    assert!(!asked.call.is_readable());
    assert_eq!(asked.answered(REPLY).usage(), Usage::new(7, 2));
    assert_eq!(asked.answered("{}").bill, Bill::unknown());
}

#[test]
fn a_request_of_30_megabytes_is_read_and_one_past_the_limit_is_not() {
    let asked = |bytes: usize| ask(RESPONSES, format!(r#"{{"input":"{}"}}"#, "a".repeat(bytes)));
    assert_eq!(asked(30_000_000).request.text_bytes(), 30_000_000);
    assert!(!asked(MAX_BODY_BYTES).call.is_readable());
}

#[test]
fn a_reply_or_an_event_past_the_limit_is_unknown() {
    let start = sse([json!({ "type": "message_start", "message": { "usage": { "input_tokens": 500 } } })]);
    let (asked, megabyte) = (question(ANTHROPIC, true), "a".repeat(1 << 20));
    for opening in [r#"{"text":""#.to_owned(), start + "data: \""] {
        let mut reader = Reader::new(&asked.call, 200, &HeaderMap::new());
        reader.push(opening.as_bytes());
        (0..MAX_BODY_BYTES >> 20).for_each(|_| reader.push(megabyte.as_bytes()));
        let observed = reader.finish(End::Complete);
        assert!(!observed.is_readable() && observed.failure.is_none());
        assert_eq!(observed.bill(&asked.request, &Default::default()), Bill::unknown());
    }
}

#[test]
fn nesting_is_read_to_127_levels() {
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(ask(CHAT, nested(127)).call.is_readable());
    assert!(!ask(CHAT, nested(128)).call.is_readable());
    let metered = question(CHAT, true).answered(format!("data: {}\n\n", nested(100_000)));
    assert_eq!((metered.failed(), metered.bill.basis), (Some(FailureKind::Broken), Basis::Estimated));
}

#[test]
fn absurd_counts_and_indexes_do_no_harm() {
    let call = json!({ "index": u64::MAX, "function": { "name": "find", "arguments": "{}" } });
    let choice = json!({ "index": u64::MAX, "delta": { "tool_calls": [call] }, "finish_reason": "stop" });
    let usage = json!({ "prompt_tokens": u64::MAX, "completion_tokens": -5, "cached_tokens": 1e300 });
    let metered = question(CHAT, true).answered(sse([json!({ "choices": [choice], "usage": usage })]));
    assert!(metered.reply.tool_names().eq(["find"]));
    assert_eq!((metered.usage().fresh_input_tokens(), metered.usage().output_tokens), (0, 0));
}
