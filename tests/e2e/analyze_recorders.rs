//! `analyze` on captures in each recorder's own way of writing them.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use spendgate_tests::http::Request;
use spendgate_tests::{Project, Provider};

use crate::support::project;

const URL: &str = "https://api.anthropic.com/v1/messages";
const REDACTED: &str = "**REDACTED**";

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes.as_ref(), flate2::Compression::fast())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

pub(crate) fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    compress_to_vec(bytes.as_ref(), CompressionLevel::Fastest)
}

/// Brotli's header for one stored block, then the block, then an empty last one.
fn brotli(text: &str) -> Vec<u8> {
    [&(((text.len() as u32 - 1) << 4) | (1 << 20)).to_le_bytes()[..3], text.as_bytes(), &[3]].concat()
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn question() -> String {
    json!({ "model": "claude-haiku-4-5", "messages": [{ "role": "user", "content": "Où est A1 ?" }] })
        .to_string()
}

fn answer() -> String {
    let reply = json!({
        "type": "message", "model": "claude-haiku-4-5", "stop_reason": "end_turn",
        "content": [{ "type": "text", "text": "Livré." }], "usage": { "input_tokens": 600, "output_tokens": 80 },
    });
    reply.to_string()
}

pub(crate) fn har_entry(coding: &str, content: Value) -> Value {
    json!({
        "request": { "method": "POST", "url": URL, "postData": { "text": question() } },
        "response": { "status": 200, "headers": [{ "name": "content-encoding", "value": coding }], "content": content },
    })
}

pub(crate) fn har_of(entries: &[Value]) -> String {
    json!({ "log": { "entries": entries } }).to_string()
}

/// The file has [`question`] and [`answer`], which cost $1 and $5 for a million tokens.
fn assert_exact(name: &str, contents: impl AsRef<[u8]>) {
    let project = project();
    let outcome = project.write(&format!("tapes/{name}"), contents).judge("analyze tapes");
    let run = outcome.assert_exit(0).run();
    assert_eq!(
        (run.metric("requests"), run.metric("total_tokens"), run.dollars()),
        (1, 680, 0.001),
        "{outcome}"
    );
    assert_eq!((&run.json["name"], &run.json["findings"]), (&json!("a"), &json!([])), "{outcome}");
    assert!(run.requests()[0]["context"].is_object(), "the prompt was not read\n{outcome}");
}

fn exit_under_a_wide_limit(project: &Project, file: &str) -> Option<i32> {
    project.write("wide.toml", "[limits]\ntotal_tokens = 999999");
    project.spendgate(&format!("analyze {file} --budget wide.toml")).code
}

#[test]
fn a_har_files_bodies_are_read_however_they_are_stored() {
    let chunks = |bytes: &[u8], encode: fn(&[u8]) -> String| {
        Value::from_iter(bytes.chunks(50).map(encode)).to_string()
    };
    let (plain, packed) = (answer(), gzip(answer()));
    for (coding, content) in [
        // Polly.js 6, and then its earlier versions.
        ("gzip", json!({ "encoding": "base64", "text": chunks(&packed, base64) })),
        ("br", json!({ "encoding": "base64", "text": chunks(&brotli(&plain), base64) })),
        ("gzip", json!({ "_isBinary": true, "text": chunks(&packed, hex) })),
        ("gzip", json!({ "text": chunks(&packed, hex) })),
        ("", json!({ "_isBinary": true, "text": hex(&packed) })),
        // A header that no longer says what the bytes are.
        ("gzip", json!({ "text": plain })),
        ("", json!({ "encoding": "base64", "text": base64(&packed).trim_end_matches('=') })),
        (REDACTED, json!({ "encoding": "base64", "text": base64(&zstd(&plain)) })),
    ] {
        assert_exact("a.har", har_of(&[har_entry(coding, content)]));
    }
    let har = har_of(&[har_entry("", json!({ "text": plain }))]);
    assert_exact("a.har", har.replace(r#"{"log":{"#, r#"{"log":{"comment":"half a pair \ud83d","#));
    assert_exact("a.har.gz", gzip(&har));
    assert_exact("a.har.zst", [zstd(&har[..9]), zstd(&har[9..])].concat());
}

#[test]
fn a_reply_that_is_stored_in_an_unknown_way_lets_no_limit_pass() {
    for text in [base64(&gzip(answer())), answer()[..60].to_owned(), json!([[31, 139, 8]]).to_string()] {
        let project = project();
        project.write("a.har", har_of(&[har_entry("gzip", json!({ "text": text }))]));
        project.spendgate("analyze a.har").assert_mentions("the reply of entry 1 cannot be read");
        assert_eq!(exit_under_a_wide_limit(&project, "a.har"), Some(3));
    }
}

fn nock_definition(scope: &str, headers: Value, response: Value) -> Value {
    let body: Value = serde_json::from_str(&question()).unwrap();
    json!({
        "scope": scope, "method": "POST", "path": "/v1/messages", "body": body, "status": 200,
        "response": response, "rawHeaders": headers,
    })
}

#[test]
fn a_nock_fixture_is_read_however_its_reply_is_stored() {
    let (plain, packed) = (answer(), gzip(answer()));
    let chunks = Value::from_iter(packed.chunks(50).map(hex));
    for (headers, response) in [
        (json!({ "content-type": "application/json" }), serde_json::from_str(&plain).unwrap()),
        (json!({}), json!(plain)),
        (json!({ "content-encoding": "gzip" }), chunks.clone()),
        (json!(["Content-Encoding", "br"]), json!([hex(&brotli(&plain))])),
        // `fetch` has unpacked it.
        (json!({ "content-encoding": "gzip" }), json!([hex(plain.as_bytes())])),
        (json!([]), chunks),
    ] {
        let fixture = json!([nock_definition("https://api.anthropic.com:443", headers, response)]);
        assert_exact("a.json", fixture.to_string());
        assert_exact("a.json", format!("\u{feff}\r\n{fixture:#}").replace('\n', "\r\n"));
    }
}

#[test]
fn a_nock_fixtures_bodies_share_one_limit() {
    let swollen = json!(vec![hex(&zstd(" ".repeat(256 << 10))); 160]);
    let definition = nock_definition("https://a.test", json!({ "content-encoding": "zstd" }), swollen);
    let project = project();
    project.write("a.json", json!(vec![definition; 3]).to_string());
    project.spendgate("analyze a.json").assert_exit(2).assert_mentions("a.json").assert_mentions("limit");
}

fn binary(bytes: &[u8]) -> String {
    format!("!!binary |\n      {}", base64(bytes))
}

/// As LangChain's serializer writes it, before it is gzipped.
fn two_lists(address: &str, requests: &[Vec<u8>], responses: &[(u16, Vec<u8>)]) -> String {
    let requests = requests.iter().map(|body| {
        let headers = format!("  headers:\n    content-type:\n    - '{REDACTED}'");
        format!("- body: {}\n{headers}\n  method: POST\n  uri: '{address}'\n", binary(body))
    });
    let responses = responses.iter().map(|(code, body)| {
        let headers = format!("  headers:\n    Content-Encoding: '{REDACTED}'");
        format!("- body:\n    string: {}\n{headers}\n  status:\n    code: {code}\n", binary(body))
    });
    format!("requests:\n{}responses:\n{}", String::from_iter(requests), String::from_iter(responses))
}

#[test]
fn a_cassette_is_read_in_each_layout() {
    let (question, answer) = (question(), answer());
    for (address, reply) in [(URL, answer.clone().into_bytes()), (REDACTED, gzip(&answer))] {
        let cassette = two_lists(address, &[question.clone().into()], &[(200, reply)]);
        assert_exact("a.yaml.gz", gzip(&cassette));
        assert_exact("a.yaml", cassette);
    }
    let (start, end) = question.split_at(9);
    let in_memory = base64(question.as_bytes());
    for body in [
        question.clone(),
        format!("['{start}', '{end}']"),
        format!(
            "!!python/object/new:_io.BytesIO {{state: !!python/tuple [!!binary '{in_memory}', 0, null]}}"
        ),
    ] {
        let request = format!("request: {{method: POST, uri: '{URL}', body: {body}}}");
        let response = format!("response: {{status: {{code: 200}}, body: {{string: '{answer}'}}}}");
        assert_exact("a.yml.gz", gzip(format!("interactions:\n- {request}\n  {response}\n")));
    }
    let betamax = json!({
        "request": { "method": "POST", "uri": URL, "body": { "encoding": "utf-8", "string": question } },
        "response": { "status": { "code": 200 }, "body": { "string": "", "base64_string": base64(&gzip(answer)) } },
    });
    assert_exact("a.json", json!({ "http_interactions": [betamax] }).to_string());
}

#[test]
fn a_redacted_address_is_told_from_the_reply() {
    let (model, messages) = ("gpt-4o", json!([{ "role": "user", "content": "Hello" }]));
    for (stream, method) in [(false, "generateContent"), (true, "streamGenerateContent?alt=sse")] {
        let gemini = format!("/v1beta/models/gemini-2.5-flash:{method}");
        let usage = stream.then(|| json!({ "include_usage": true }));
        for (path, body) in [
            (
                "/v1/chat/completions",
                json!({ "model": model, "stream": stream, "messages": messages, "stream_options": usage }),
            ),
            ("/v1/responses", json!({ "model": model, "stream": stream, "input": messages })),
            (
                "/v1/messages",
                json!({ "model": "claude-sonnet-4-5", "stream": stream, "messages": messages, "max_tokens": 99 }),
            ),
            ("/v1/embeddings", json!({ "model": "text-embedding-3-small", "input": ["Hello"] })),
            (&gemini, json!({ "contents": [{ "role": "user", "parts": [{ "text": "Hello" }] }] })),
        ] {
            let (provider, project) = (Provider::start(), project());
            let request = Request::post(path, body.to_string()).header("authorization", "Bearer dummy");
            let mut response = request.send(&provider.url()).unwrap();
            assert_eq!(response.status, 200, "{path}");
            response.body.read_all().unwrap();
            let log = provider.log();
            let requests = Vec::from_iter(log.iter().map(|it| it.request_json().to_string().into_bytes()));
            let responses = Vec::from_iter(log.iter().map(|it| (it.status, it.reply.to_vec())));
            project.write("a.yaml.gz", gzip(two_lists(REDACTED, &requests, &responses)));
            project.judge("analyze a.yaml.gz").assert_exit(0).run().assert_billed(provider.bill());
        }
    }
}

#[test]
fn a_refusal_with_a_redacted_address_counts_as_a_request() {
    let responses = [(429, br#"{"error": {"message": "Slow down."}}"#.into()), (200, answer().into())];
    let cassette = two_lists(REDACTED, &[question().into(), question().into()], &responses);
    let outcome = project().write("a.yaml", cassette).judge("analyze a.yaml");
    let run = outcome.assert_exit(0).run();
    assert_eq!((run.metric("requests"), run.metric("retries"), run.metric("total_tokens")), (2, 1, 680));
}

#[test]
fn lists_of_two_lengths_or_a_reply_of_no_known_api_let_no_limit_pass() {
    let (asked, good) = (question().into_bytes(), (200, answer().into_bytes()));
    let (once, twice) = ([asked.clone()], [asked.clone(), asked]);
    for cassette in [
        two_lists(URL, &twice, std::slice::from_ref(&good)),
        two_lists(URL, &once, &[good.clone(), good.clone()]),
        two_lists(REDACTED, &twice, &[good.clone(), (200, br#"{"said": "Hello"}"#.into())]),
    ] {
        let project = project();
        project.write("a.yaml", cassette).spendgate("analyze a.yaml").assert_mentions("entry 2");
        assert_eq!(exit_under_a_wide_limit(&project, "a.yaml"), Some(3));
    }
}

#[test]
fn a_blanked_out_header_is_no_key_to_remove_from_a_prompt() {
    for (key, is_kept) in [(REDACTED, true), ("Dummy07QwErTyUiOp", false)] {
        let entry = json!({
            "request": {
                "method": "POST", "url": URL, "headers": [{ "name": "x-api-key", "value": key }],
                "postData": { "text": question().replace("A1", key) },
            },
            "response": { "status": 200, "content": { "text": answer() } },
        });
        let project = project();
        project.scenario("refund", "").write("a.har", json!({ "log": { "entries": [entry] } }).to_string());
        project.spendgate("import a.har --scenario refund").assert_exit(0);
        assert_eq!(project.files("budgets").values().any(|text| text.contains(key)), is_kept, "{key}");
    }
}
