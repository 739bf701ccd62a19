//! Real provider traffic, through the layers and the harness.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::{env, fs};

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::Value;
use spendgate::{Scenario, Session, Verdict};
use spendgate_tests::{items, text};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::in_process::{Sent, post};

/// The reference counts of rows with these flags are known to be off. The wire crate's tests explain each.
const DOUBTFUL: [&str; 4] =
    ["total_mismatch", "oracle_misses_cache", "iterations_not_in_usage", "zero_input"];

pub(crate) fn exchanges() -> Vec<Value> {
    let folder = format!("{}/traffic", env::var("SPENDGATE_SHARED").expect("SPENDGATE_SHARED is set"));
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    let lines: String = files.map(|path| fs::read_to_string(path).unwrap()).collect();
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row["response"]["body"].is_string()).collect()
}

/// Sends a row's request, or another body in its place, to a provider that answers with the row's response.
pub(crate) async fn send(session: &Session, row: &Value, body: &str) -> Result<(u16, Bytes), BoxError> {
    let response = row["response"].clone();
    let provider = service_fn(move |_: Sent| {
        let chunks = text(&response["body"]).as_bytes().chunks(61).map(Bytes::copy_from_slice);
        let frames: Vec<_> = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))).collect();
        let head = Response::builder().status(response["status"].as_u64().unwrap() as u16);
        let headers = response["headers"].as_object().unwrap().iter();
        let head = headers.fold(head, |head, (name, value)| head.header(name, text(value)));
        std::future::ready(head.body(StreamBody::new(stream::iter(frames))))
    });
    let url = format!("https://{}{}", text(&row["host"]), text(&row["request"]["path"]));
    let response = session.model_layer().layer(provider).oneshot(post(&url, body)).await?;
    Ok((response.status().as_u16(), response.into_body().collect().await?.to_bytes()))
}

#[tokio::test]
#[ignore = "needs the shared traffic"]
async fn shared_exchanges_pass_byte_for_byte_with_their_token_counts() {
    let mut counted = 0;
    for row in exchanges() {
        let (id, expect) = (&row["id"], &row["expect"]);
        let session = Session::builder().ask_for_usage(false).build();
        let (status, body) = send(&session, &row, text(&row["request"]["body"])).await.unwrap();
        assert!(row["response"]["status"] == status && body == text(&row["response"]["body"]), "{id}");

        let metrics = serde_json::to_value(session.metrics()).unwrap();
        assert_eq!(metrics["requests"], 1, "{id}");
        if !expect["input_tokens"].is_null()
            && !items(&row["flags"]).iter().any(|flag| DOUBTFUL.contains(&text(flag)))
        {
            for name in ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"] {
                assert_eq!(metrics[name], expect[name], "{name} of {id}");
            }
            counted += 1;
        }
    }
    assert!(counted > 600, "{counted}");
}

#[tokio::test(start_paused = true)]
#[ignore = "needs the shared traffic"]
async fn shared_conversations_are_recorded_baselined_and_gated() {
    let mut cassettes: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for row in exchanges() {
        cassettes.entry(text(&row["id"]).split('-').next().unwrap().to_owned()).or_default().push(row);
    }
    cassettes.retain(|_, rows| rows.len() > 1 && rows.iter().all(|row| row["response"]["status"] == 200));
    let mut grown = 0;
    for (id, rows) in &mut cassettes {
        rows.sort_by_key(|row| row["source"]["index"].as_u64());
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("budgets")).unwrap();
        fs::write(folder.path().join("budgets/real.toml"), "").unwrap();
        let scenario = Scenario::load_from(folder.path(), "real").unwrap();
        let agent = async |session: Session, edit: fn(&str) -> String| {
            for row in rows.iter() {
                send(&session, row, &edit(text(&row["request"]["body"]))).await?;
            }
            Ok::<_, BoxError>(())
        };

        let recorded =
            scenario.clone().live(1).refresh(async |it| agent(it, str::to_owned).await).await.unwrap();
        assert!(recorded.verdict == Verdict::Pass, "{id}\n{recorded}");
        let gated = scenario.gate(async |it| agent(it, str::to_owned).await).await.unwrap();
        assert!(gated.verdict == Verdict::Pass, "{id}\n{gated}");
        let [then, now] = [&recorded, &gated].map(|report| &report.runs[0].metrics);
        assert_eq!((now.total_tokens, now.cost_usd), (then.total_tokens, then.cost_usd), "{id}\n{gated}");

        if rows.iter().all(|row| row["dialect"] == "openai-chat" || row["dialect"] == "anthropic") {
            let longer = scenario.gate(async |it| agent(it, with_long_system_prompt).await).await.unwrap();
            assert!(longer.verdict == Verdict::Fail, "{id}\n{longer}");
            grown += 1;
        }
    }
    assert!(cassettes.len() > 50 && grown > 30, "{grown} of {}", cassettes.len());
}

#[tokio::test]
#[ignore = "needs the shared traffic"]
async fn shared_conversations_have_their_calls_traced_and_raise_no_false_loop() {
    let mut cassettes: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for row in exchanges() {
        cassettes.entry(text(&row["id"]).split('-').next().unwrap().to_owned()).or_default().push(row);
    }
    let (mut calls, mut answered) = (0, 0);
    for (id, rows) in &mut cassettes {
        rows.sort_by_key(|row| row["source"]["index"].as_u64());
        let session = Session::builder().ask_for_usage(false).build();
        for row in rows.iter() {
            send(&session, row, text(&row["request"]["body"])).await.unwrap();
        }
        let report = session.report(id);
        // Some of these models really did break a schema.
        let mut on_tools = report.findings.iter().filter(|finding| finding.tool.is_some());
        assert_eq!(on_tools.find(|finding| finding.check != spendgate::Check::Contract), None, "{id}");
        calls += report.tool_trace.len();
        answered += report.tool_trace.iter().filter(|call| call.result_hash.is_some()).count();
    }
    assert!(answered > 100, "{answered} of {calls}");
}

fn with_long_system_prompt(body: &str) -> String {
    let mut request: Value = serde_json::from_str(body).unwrap();
    let messages = request["messages"].as_array_mut().unwrap();
    let rules = spendgate_tests::agent::SYSTEM_PROMPT.repeat(60);
    messages.insert(0, serde_json::json!({ "role": "system", "content": rules }));
    request.to_string()
}
