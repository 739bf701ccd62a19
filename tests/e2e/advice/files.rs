//! Advice on captures and transcripts.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Bill, items, text};

use super::{find, forecast, looking_up, savings};
use crate::analyze::{jsonl, reply, tool_use, words};
use crate::support::{assert_within, project};

/// Claude Sonnet 4.5's public rates.
fn dollars(bill: Bill, is_for_an_hour: bool) -> f64 {
    bill.dollars() + if is_for_an_hour { bill.cache_write_tokens as f64 * (6.0 - 3.75) / 1e6 } else { 0.0 }
}

#[test]
fn the_caches_lifetime_is_chosen_by_the_pauses_in_a_capture() {
    let (project, provider) = looking_up(&Agent::cached(Api::Anthropic));
    project.run_agent().assert_exit(0);
    let advise = |minutes: usize, mark: &str| {
        let entry = |(turn, exchange): (usize, &spendgate_tests::provider::LoggedRequest)| {
            let body = exchange.request_json().to_string().replace(r#""type":"ephemeral""#, mark);
            json!({
                "startedDateTime": format!("2026-06-01T10:{:02}:00Z", turn * minutes),
                "request": { "method": "POST", "url": "https://api.anthropic.com/v1/messages", "postData": { "text": body } },
                "response": { "status": 200, "content": { "text": String::from_utf8_lossy(&exchange.reply) } },
            })
        };
        let entries = Vec::from_iter(provider.log().iter().enumerate().map(entry));
        project.write("run.har", json!({ "log": { "entries": entries } }).to_string()).judge("advise run.har")
    };
    let (short, long) = (r#""type":"ephemeral""#, r#""type":"ephemeral","ttl":"1h""#);
    let warm = provider.bill();
    let expired = warm.dollars() + warm.cache_read_tokens as f64 * (3.75 - 0.3) / 1e6;

    assert_within(10.0, forecast(&advise(10, short), "add-cache"), expired - dollars(warm, true));
    assert_within(10.0, forecast(&advise(1, long), "add-cache"), dollars(warm, true) - warm.dollars());
    for fitting in [advise(10, long), advise(1, short)] {
        assert!(find(&fitting, "add-cache").is_none(), "{fitting}");
    }
}

#[test]
fn a_transcript_shows_a_large_result_and_a_cache_that_expires() {
    let transcript = |result_tokens: u64, minutes: usize| {
        let mut lines = Vec::new();
        for turn in 0..6 {
            let mut line =
                reply(turn, 0, if turn == 0 { tool_use(0, "Bash", json!({})) } else { words("Done.") });
            let prompt = |turn: usize| 20_000 + 110 * turn as u64 + if turn > 0 { result_tokens } else { 0 };
            let read = if turn == 0 || minutes > 5 { 0 } else { prompt(turn - 1) };
            line["timestamp"] = json!(format!("2026-06-01T10:{:02}:00Z", turn * minutes));
            line["message"]["usage"]["cache_read_input_tokens"] = json!(read);
            line["message"]["usage"]["cache_creation_input_tokens"] = json!(prompt(turn) - read);
            lines.push(line);
        }
        let result = json!({ "type": "tool_result", "tool_use_id": "use0", "content": "some log".repeat(result_tokens as usize / 2) });
        lines.insert(1, json!({ "type": "user", "sessionId": "s", "message": { "content": [result] } }));
        project().write("s.jsonl", jsonl(&lines)).judge("advise s.jsonl")
    };
    let (large, capped, paused) = (transcript(15_000, 1), transcript(1000, 1), transcript(1000, 10));
    assert_within(10.0, forecast(&large, "cap-result"), large.run().dollars() - capped.run().dollars());
    assert!(savings(&capped).is_empty(), "{capped}");
    let for_an_hour = capped.run().dollars() + capped.run().metric("cache_write_tokens") as f64 * 2.25 / 1e6;
    assert_within(10.0, forecast(&paused, "add-cache"), paused.run().dollars() - for_an_hour);
}

#[test]
#[ignore = "needs the shared traffic"]
fn shared_conversations_get_advice_that_is_within_their_cost() {
    let mut cassettes = BTreeMap::<String, Vec<Value>>::new();
    for row in crate::traffic::exchanges() {
        cassettes.entry(text(&row["id"]).split('-').next().unwrap().to_owned()).or_default().push(row);
    }
    let project = project();
    for (id, rows) in &mut cassettes {
        rows.sort_by_key(|row| row["source"]["index"].as_u64());
        let entry = |row: &Value| {
            let url = format!("https://{}{}", text(&row["host"]), text(&row["request"]["path"]));
            let headers = json!([{ "name": "content-type", "value": row["response"]["content_type"] }]);
            json!({
                "request": { "method": "POST", "url": url, "postData": { "text": row["request"]["body"] } },
                "response": { "status": row["response"]["status"], "headers": headers, "content": { "text": row["response"]["body"] } },
            })
        };
        let har = json!({ "log": { "entries": Vec::from_iter(rows.iter().map(entry)) } });
        project.write(&format!("captures/{id}.har"), har.to_string());
    }
    let outcome = project.judge("advise captures");
    let runs = outcome.assert_exit(0).runs();
    let shares = Vec::from_iter(
        runs.iter().flat_map(|run| items(&run.json["savings"])).map(|it| it["share"].as_f64().unwrap()),
    );
    assert!(runs.len() > 300 && !shares.is_empty(), "{} runs, {shares:?}", runs.len());
    assert!(outcome.stdout.matches("Advice for").count() <= shares.len(), "the others are only counted");
    for run in &runs {
        let (saved, notes) = (
            items(&run.json["savings"]).iter().filter_map(|it| it["saves_usd"].as_str()),
            run.json["notes"].to_string(),
        );
        for saved in saved.filter(|_| run.json["metrics"]["cost_usd"].is_string()) {
            assert!(
                saved.parse::<f64>().unwrap() < run.dollars() || notes.contains("starts empty"),
                "{}",
                run.json
            );
        }
    }
    // Most are a call or two of a few hundred tokens, with nothing to save.
    assert!(
        shares.len() < runs.len() / 5 && shares.iter().all(|share| (0.02..1.0).contains(share)),
        "{shares:?}"
    );
}
