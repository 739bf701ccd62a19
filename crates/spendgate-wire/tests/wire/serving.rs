//! Recorded replies are served again, and spoiled ones keep what a provider needs.

use http::HeaderMap;
use serde_json::json;
use spendgate_core::{BlockKind, Record, Usage};
use spendgate_wire::{End, Json, Reader, Route};

use crate::support::*;

fn recorded(asked: &Asked, document: impl ToString) -> Record {
    let mut reader = Reader::new(&asked.call, 200, &HeaderMap::new());
    reader.push(document.to_string().as_bytes());
    let observed = reader.finish(End::Complete);
    Record {
        request: asked.request.clone().into(),
        reply: observed.reply(),
        answer: Some(observed.answer()),
        ..Record::default()
    }
}

#[test]
fn a_recording_answers_in_any_dialect_with_new_usage_and_ids() {
    let said = reply("Looking.", &[("find", r#"{"id":"A1"}"#)]);
    for from in PLAIN.map(|url| question(url, false)) {
        let record = recorded(&from, from.call.document(&said, &Usage::new(500, 9)).unwrap());
        for to in STREAMS.map(|url| question(url, true)) {
            let document = to.call.replayed(&record, &Usage::new(1500, 9), Some("_2")).unwrap();
            let read = to.served(&to.call.render(&document));
            assert_eq!((read.usage(), read.reply.text()), (Usage::new(1500, 9), said.text()));
            assert!(read.reply.tool_calls().map(|call| call.id()).eq([Some("call_0_2")]));
        }
    }
}

#[test]
fn a_price_for_the_recorded_counts_is_not_served_with_others() {
    let asked = question(ANTHROPIC, false);
    let record =
        recorded(&asked, json!({ "usage": { "input_tokens": 500, "output_tokens": 9, "cost": 0.25 } }));
    let quote = |input| {
        let document = asked.call.replayed(&record, &Usage::new(input, 9), None).unwrap();
        asked.answered(document).bill.charges[0].quote
    };
    assert!(quote(500).is_some() && quote(1500).is_none());
}

#[test]
fn embeddings_are_replayed_as_they_were_and_never_made_up() {
    let documents = [
        (EMBEDDINGS, r#"{"data":[{"embedding":[0.014037273,-0.5]}],"usage":{"total_tokens":8}}"#),
        ("/v1beta/models/e:embedContent", r#"{"embedding":{"values":[0.25]}}"#),
    ];
    for (url, document) in documents {
        let body = if url == EMBEDDINGS { json!({ "input": "Hi" }) } else { json!({ "content": "Hi" }) };
        let (asked, usage) = (ask(url, body), Usage::new(8, 0));
        let exchange = recorded(&asked, document);
        let replayed =
            asked.call.embedded(&exchange, &spendgate_wire::stored_vectors(&exchange), &usage).unwrap();
        assert_eq!(asked.call.render(&replayed).frames, [document]);
        assert!(asked.call.document(&Default::default(), &usage).is_none());
    }
}

#[test]
fn a_rewritten_call_keeps_the_signed_reasoning() {
    let thinking = json!({ "type": "thinking", "thinking": "Hm.", "signature": "c2ln" });
    let claude = json!({ "content": [thinking, { "type": "tool_use", "name": "find", "input": {} }] });
    let part = json!({ "functionCall": { "name": "find" }, "thoughtSignature": "c2ln" });
    for (url, document) in
        [(ANTHROPIC, claude), (GEMINI, json!({ "candidates": [{ "content": { "parts": [part] } }] }))]
    {
        let call = question(url, false).call;
        let original = Json::parse(document.to_string()).unwrap();
        let rewritten =
            call.rewritten(&original, |said| *said = reply("", &[("no_such_tool", "{}")])).unwrap();
        let read = call.read_reply(&rewritten);
        assert!(read.tool_names().eq(["no_such_tool"]));
        assert!(
            read.blocks.iter().any(|block| block.kind() == BlockKind::Reasoning && block.opaque_bytes() == 4)
        );
    }
}

#[test]
fn broken_arguments_reach_the_agent_except_from_gemini() {
    let broken = reply("", &[("find", r#"{"id":"A"#)]);
    for url in STREAMS {
        let asked = question(url, true);
        let document = asked.call.document(&broken, &Usage::new(500, 9)).unwrap();
        let read = asked.served(&asked.call.render(&document)).reply;
        if asked.request.dialect == "gemini" {
            assert_eq!(document["candidates"].items()[0]["finishReason"], "MALFORMED_FUNCTION_CALL");
            assert_eq!(read.blocks, []);
        } else {
            assert_eq!(read.blocks, broken.blocks, "{url}");
        }
    }
}

#[test]
fn gemini_without_sse_streams_one_json_array() {
    let call = question(GEMINI_ARRAY, true).call;
    let said = reply("It has shipped.", &[("find", "{}")]);
    let rendered = call.render(&call.document(&said, &Usage::new(500, 9)).unwrap());
    assert_eq!(Json::parse(rendered.frames.concat()).unwrap().items().len(), rendered.frames.len());
    assert!(rendered.headers.contains(&("content-type", "application/json".into())));
}

#[test]
fn a_count_is_answered_in_its_dialect() {
    let answers = [
        ("/v1/messages/count_tokens", r#"{"input_tokens":7}"#),
        ("/v1/models/g:countTokens", r#"{"totalTokens":7}"#),
    ];
    for (url, answer) in answers {
        let Route::Count(call, _) = route(url, &HeaderMap::new(), b"{}") else { panic!("{url} counts") };
        assert_eq!(call.render_count(7).frames, [answer]);
    }
}
