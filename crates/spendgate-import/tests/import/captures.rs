use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use spendgate_core::replay::Recording;
use spendgate_core::{Basis, RecordKind};
use spendgate_import::{Detail, Format, Imported};

use crate::support::{Folder, With, metrics, totals};

const URL: &str = "https://api.openai.com/v1/chat/completions";
const KEY: &str = "plain-credential-1234";

fn question(text: &str) -> Value {
    json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": text }] })
}

fn answer(text: &str) -> Value {
    json!({
        "id": "c1", "model": "gpt-4o", "usage": { "prompt_tokens": 90, "completion_tokens": 10 },
        "choices": [{ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" }],
    })
}

fn entry(second: u32, status: u16, text: &str) -> Value {
    json!({
        "startedDateTime": format!("2026-06-01T12:00:{second:02}.000+02:00"), "time": 250.5,
        "request": {
            "method": "POST", "url": URL, "postData": { "text": question(text).to_string() },
            "headers": [{ "name": ":authority", "value": "x" }, { "name": "Authorization", "value": format!("Bearer {KEY}") }],
        },
        "response": {
            "status": status, "content": { "text": answer(text).to_string() },
            "headers": [{ "name": "content-encoding", "value": "br" }],
        },
    })
}

fn har(entries: &[Value]) -> Imported {
    let text = format!("\u{feff}{:#}", json!({ "log": { "entries": entries } }));
    Folder::new().write("a.har", text).run_with("a.har", Detail::Replies)
}

#[test]
fn cassettes_of_each_recorder_are_metered() {
    let (question, answer) = (question("Hi"), answer("Hello"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(answer.to_string().as_bytes()).unwrap();
    let gzip = BASE64_STANDARD.encode(gzip.finish().unwrap());
    let vcr_py = |body: &str| {
        let request = format!("  request: {{method: POST, uri: '{URL}', body: '{question}'}}");
        format!("interactions:\n-\n{request}\n  response:\n    status: {{code: 200}}\n    {body}\n")
    };
    let cassettes = [
        vcr_py(&format!("body: {{string: '{answer}'}}")),
        vcr_py(&format!("parsed_body: {answer}")),
        vcr_py(&format!(
            "headers: {{Content-Encoding: [gzip]}}\n    body:\n      string: !!binary |\n        {gzip}"
        )),
        format!(
            "when: {{method: POST, path: /v1/chat/completions, body: '{question}'}}\nthen: {{status: 200, body: '{answer}'}}"
        ),
        format!(
            "---\nhttp_interactions:\n- request: {{method: post, uri: '{URL}', body: {{string: '{question}'}}}}\n  \
             response: {{status: {{code: 200}}, body: {{base64_string: '{}'}}}}",
            BASE64_STANDARD.encode(answer.to_string())
        ),
        format!(
            "interactions:\n- request: {{method: POST, url: '{URL}', body: '{question}'}}\n  \
             response: {{status: 200 OK, code: 200, body: '{answer}'}}"
        ),
    ];
    for cassette in cassettes {
        let run = Folder::new().write("c.yaml", &cassette).run("c.yaml");
        assert_eq!((run.format, totals(&run)), (Some(Format::Cassette), (1, 100)), "{cassette}");
        assert_eq!(
            (run.ledger.records[0].reply.text().as_str(), metrics(&run).basis),
            ("Hello", Basis::Reported)
        );
    }
}

#[test]
fn a_cassettes_call_is_dated_by_its_response() {
    let interaction = json!({
        "request": { "method": "POST", "uri": URL, "body": question("Hi").to_string() },
        "response": { "status": { "code": 200 }, "body": { "string": answer("Yo").to_string() },
                      "headers": { "Date": ["Thu, 01 May 2025 10:00:00 GMT"] } },
    });
    let run = Folder::new().write("c.json", json!({ "interactions": [interaction] }).to_string()).run("");
    assert_eq!(run.ledger.records[0].made_at, "2025-05-01T10:00:00Z".parse().ok());
}

#[test]
fn a_har_file_is_read_in_order_of_time_and_without_the_browsing() {
    let encoded = json!({ "encoding": "base64", "text": BASE64_STANDARD.encode(answer("Yo").to_string()) });
    let run = har(&[
        entry(5, 200, "Hi").with("response/content", encoded),
        entry(1, 429, "Hi").with("response/content/text", r#"{"error": {"message": "slow down"}}"#),
        entry(2, 200, "").with("request", json!({ "method": "GET", "url": "data:image/png;base64,A A" })),
        entry(3, 200, "").with("request", json!({ "method": "POST", "url": "https://ads.example/t" })),
        entry(4, 200, "").with("request/url", "https://api.openai.com/v1/novel?key=abc"),
    ]);
    assert_eq!((run.format, totals(&run), metrics(&run).retries), (Some(Format::Har), (2, 100), 1));
    assert_eq!(run.ledger.records[1].started.as_secs(), 4);
    let unmetered: Vec<_> =
        run.ledger.of_kind(RecordKind::Unmetered).map(|record| record.request.target()).collect();
    assert_eq!((unmetered, run.ledger.gaps.len()), (vec!["POST /v1/novel"], 0));
}

#[test]
fn a_reply_that_was_not_captured_gives_a_lower_bound_and_no_recording() {
    let run =
        har(&[entry(1, 200, "Hi"), entry(2, 200, "Again").with("response/content", json!({ "size": 9 }))]);
    assert_eq!(run.ledger.gaps, ["the reply of entry 2 was not captured"]);
    assert_eq!(metrics(&run).basis, Basis::Estimated);
    assert!(run.recording(Timestamp::UNIX_EPOCH).unwrap_err().to_string().contains("entry 2"));
}

#[test]
fn a_capture_becomes_a_recording_without_its_credentials() {
    let run = har(&[entry(1, 200, &format!("My key is {KEY}"))]);
    let text = run.recording(Timestamp::UNIX_EPOCH).unwrap().to_text(&run.scrubber, "");
    assert!(!text.contains(KEY) && text.contains("My key is [redacted:1]"), "{text}");
    let recording = Recording::parse(&text, "").unwrap();
    assert_eq!(recording.recorded_at(), "2026-06-01T10:00:01Z".parse().unwrap());
    assert_eq!(recording.exchanges()[0].answer.as_ref().unwrap().status, 200);
}

#[test]
fn a_damaged_entry_is_named_and_gives_a_lower_bound() {
    let run = har(&[entry(1, 200, "Hi").with("request/method", "POST."), entry(2, 200, "Again")]);
    assert_eq!(totals(&run), (1, 100));
    assert_eq!(run.ledger.gaps, ["entry 1 has no readable method and was skipped"]);
}
