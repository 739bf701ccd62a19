//! What users bring passes, and what is past a limit is refused, under a cap on memory and processor time.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::{Value, json};
use spendgate_tests::http::Request;
use spendgate_tests::{Agent, Project, Provider, Running, wait_until};

use crate::support::{BASELINE, RECORDING, Recorded, chat_request, project};

const CHAT: &str = "/openai/v1/chat/completions";

fn capped(project: &Project, line: &str) -> Running {
    let script = format!("ulimit -d 524288; ulimit -t 20; exec \"$0\" {line}");
    project.start(&["sh", "-c", &script, &project.binary()])
}

fn capped_proxy(project: &Project) -> (Running, String) {
    Project::listening(capped(project, "serve --port 0"))
}

#[test]
fn a_request_of_30_megabytes_passes_and_is_metered() {
    let provider = Provider::start();
    let project = project().upstream(&provider);
    let (_proxy, url) = capped_proxy(&project);
    let mut body = chat_request(false);
    body["metadata"] = json!({ "padding": "lorem ".repeat(5_000_000) });
    let request = Request::post(CHAT, body.to_string());

    assert_eq!(request.send(&url).unwrap().status, 200);
    assert!(provider.log()[0].request.body == request.body);
    let sample = format!(" {}", provider.bill().input_tokens);
    wait_until("/metrics shows the bill", || {
        let metrics = Request::get("/metrics").send(&url).unwrap().body.text().unwrap();
        metrics.lines().any(|line| line.contains("input") && line.ends_with(&sample))
    });
}

#[test]
fn a_request_past_the_limit_gets_413_whether_or_not_it_says_its_length() {
    let provider = Provider::start();
    let project = project().upstream(&provider);
    let (_proxy, url) = capped_proxy(&project);
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    for (framing, body) in [
        ("content-length: 10000000000", String::new()),
        ("transfer-encoding: chunked", chunk.repeat(64) + "1\r\n \r\n"),
    ] {
        let mut socket = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        write!(socket, "POST {CHAT} HTTP/1.1\r\nhost: localhost\r\n{framing}\r\n\r\n{body}").unwrap();
        let status = BufReader::new(socket).lines().next().unwrap().unwrap();
        assert!(status.contains(" 413 "), "{status}");
    }
    assert!(provider.log().is_empty());
}

#[test]
fn a_request_that_inflates_to_a_gigabyte_leaves_the_proxy_working() {
    let project = project();
    let (_proxy, url) = capped_proxy(&project);
    let mut megabyte = Vec::new();
    GzEncoder::new(&[b' '; 1 << 20][..], Compression::fast()).read_to_end(&mut megabyte).unwrap();
    let request = Request::post(CHAT, megabyte.repeat(1024)).header("content-encoding", "gzip");

    assert_eq!(request.send(&url).unwrap().status, 502, "it is forwarded, to an upstream that is down");
    assert_eq!(Request::get("/metrics").send(&url).unwrap().status, 200);
}

#[test]
fn a_stream_with_very_many_keys_or_entries_is_read_to_its_usage() {
    let keys = Value::from_iter((0..100_000).map(|n| (format!("k{n}"), 1)));
    let entries = Value::from_iter((0..30_000).map(|n| json!({ "index": n })));
    let usage = json!({ "input_tokens": 7, "prompt_tokens": 7, "output_tokens": 2, "completion_tokens": 2 });
    let chat = |delta| json!({ "choices": [{ "delta": delta, "finish_reason": "stop" }], "usage": usage });
    let anthropic = vec![
        json!({ "type": "content_block_delta", "delta": keys }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": usage }),
    ];
    let mut gemini = keys.clone();
    gemini["candidates"] = json!([{ "finishReason": "STOP" }]);
    gemini["usageMetadata"] = json!({ "promptTokenCount": 7, "candidatesTokenCount": 2 });
    for (path, events) in [
        ("v1/chat/completions", vec![chat(keys)]),
        ("v1/chat/completions", vec![chat(json!({ "annotations": entries }))]),
        ("v1/messages", anthropic),
        ("v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse", vec![gemini]),
    ] {
        let body = chat_request(true).to_string();
        let stream = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
        let entry = json!({
            "request": { "method": "POST", "url": format!("https://llm.test/{path}"), "postData": { "text": body } },
            "response": { "status": 200, "content": { "text": stream } },
        });
        let project = project();
        project.write("capture.har", json!({ "log": { "entries": [entry] } }).to_string());
        capped(&project, "analyze capture.har --report r.json").wait().assert_exit(0);
        let report: Value = serde_json::from_str(&project.read("r.json")).unwrap();
        assert_eq!(report["runs"][0]["metrics"]["total_tokens"], 9, "{path}");
    }
}

#[test]
fn a_file_past_its_limit_is_refused_by_name() {
    let recorded = Recorded::new(Agent::chat());
    for (file, line) in [
        ("spendgate.toml", "gate"),
        ("budgets/refund.toml", "gate"),
        (BASELINE, "gate"),
        (RECORDING, "gate"),
        ("profile.toml", "chaos --profile profile.toml"),
        ("report.json", "report report.json"),
        ("session.jsonl", "analyze session.jsonl"),
        ("capture.har", "analyze capture.har"),
        ("cassette.yaml", "analyze cassette.yaml"),
    ] {
        let project = project().copy_of(&recorded.project, "project");
        File::create(project.path(file)).unwrap().set_len(16 << 30).unwrap();
        capped(&project, line).wait().assert_exit(2).assert_mentions(file).assert_mentions("iB");
    }
}

#[test]
fn a_file_that_is_nested_too_deeply_is_refused_by_name() {
    let nested = "[".repeat(100_000);
    for (file, start, line) in [
        ("budgets/refund.toml", "masks = ", "gate"),
        ("report.json", "{\"format\": 1, \"runs\": ", "report report.json"),
        ("capture.har", "{\"log\": {\"entries\": ", "analyze capture.har"),
        ("cassette.yaml", "interactions: ", "analyze cassette.yaml"),
    ] {
        let project = project();
        project.write(file, format!("{start}{nested}"));
        capped(&project, line).wait().assert_exit(2).assert_mentions(file);
    }
}
