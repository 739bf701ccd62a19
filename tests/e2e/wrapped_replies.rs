//! Whole replies in other tools' files.

use serde_json::{Value, json};
use spendgate_tests::provider::LoggedRequest;
use spendgate_tests::{Agent, Api, Outcome, Project, Provider, Runtime, items};

use crate::analyze::jsonl;
use crate::support::project;
use crate::traces::{totals, with};

fn completion(id: &str) -> Value {
    json!({
        "id": id, "object": "chat.completion", "created": 1_750_000_000, "model": "gpt-4o", "service_tier": "default",
        "choices": [{ "index": 0, "message": { "role": "assistant", "content": "Teal." }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 800, "completion_tokens": 400, "total_tokens": 1200 },
    })
}

fn question() -> Value {
    json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": "Pick a colour." }] })
}

fn analyze(name: &str, text: impl AsRef<[u8]>) -> Outcome {
    project().write(name, text).judge(&format!("analyze {name}"))
}

fn under_limits(name: &str, text: &str, limits: &str) -> Outcome {
    let project = project();
    project.write(name, text).write("limits.toml", format!("[limits]\n{limits}"));
    project.judge(&format!("analyze {name} --budget limits.toml"))
}

#[test]
fn a_providers_replies_give_its_bill_in_any_wrapper() {
    give_the_bill_in_any_wrapper(None, [Api::Chat, Api::Anthropic]);
}

#[test]
#[ignore = "needs Python"]
fn so_do_those_that_only_the_python_agent_asks_for() {
    give_the_bill_in_any_wrapper(Some(Runtime::Python), [Api::Responses, Api::Gemini]);
}

fn give_the_bill_in_any_wrapper(runtime: Option<Runtime>, apis: [Api; 2]) {
    for (api, stream) in apis.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let provider = Provider::start();
        let project = runtime.into_iter().fold(project().upstream(&provider), Project::runtime);
        project.agent(&Agent { stream, ..Agent::new(api) }).run_agent().assert_exit(0);
        let log = provider.log();
        let body = |exchange: &LoggedRequest| String::from_utf8_lossy(&exchange.reply).into_owned();
        let events = |exchange: &LoggedRequest| -> Vec<Value> {
            let body = body(exchange);
            let events =
                || body.lines().filter_map(|line| line.strip_prefix("data:")?.parse().ok()).collect();
            body.parse().map_or_else(|_| events(), |whole| vec![whole])
        };
        let as_text = |exchange: &LoggedRequest| json!({ "sent": exchange.request_json().to_string(), "got": body(exchange) });
        let parsed = |exchange: &LoggedRequest| json!({ "call": { "in": exchange.request_json(), "out": events(exchange) } });
        let twice = |exchange: &LoggedRequest| with(as_text(exchange), json!({ "copy": events(exchange) }));
        let in_yaml = |exchange: &LoggedRequest| {
            format!("- reply: |\n    {}\n", body(exchange).replace('\n', "\n    "))
        };
        project
            .write("logs/text.jsonl", jsonl(&Vec::from_iter(log.iter().map(as_text))))
            .write(
                "logs/parsed.json",
                format!("{:#}", json!({ "calls": Vec::from_iter(log.iter().map(parsed)) })),
            )
            .write("logs/twice.json", jsonl(&Vec::from_iter(log.iter().map(twice))))
            .write(
                "logs/events.log",
                jsonl(&Vec::from_iter(log.iter().flat_map(events).map(|event| json!({ "event": event })))),
            )
            .write("logs/replies.yaml", String::from_iter(log.iter().map(in_yaml)));
        let outcome = project.judge("analyze logs");
        assert_eq!(outcome.assert_exit(0).runs().len(), 5, "{outcome}");
        for run in outcome.runs() {
            // The agent does not ask for the usage of a Chat stream.
            if api == Api::Chat && stream {
                assert_eq!(run.assert_finding("lower-bound", "warn").metric("requests"), 3, "{outcome}");
                continue;
            }
            assert_eq!(
                (run.assert_billed(provider.bill()).metric("requests"), run.metric("tool_calls")),
                (3, 2),
                "{outcome}"
            );
            assert!(items(&run.json["findings"]).is_empty(), "{outcome}");
            if run.json["name"] == "text" || run.json["name"] == "parsed" {
                assert_eq!(
                    (items(&run.json["sites"]).len(), items(&run.json["agents"]).len()),
                    (1, 1),
                    "{outcome}"
                );
            }
        }
    }
}

#[test]
fn the_results_of_a_batch_cost_half() {
    let message = json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "stop_reason": "end_turn",
        "content": [{ "type": "text", "text": "Teal." }], "usage": { "input_tokens": 800, "output_tokens": 400 },
    });
    let failed = json!({ "custom_id": "b", "response": null, "error": { "code": "batch_expired" } });
    let rows = [
        (json!({ "custom_id": "a", "response": { "status_code": 200, "body": completion("c1") } }), 0.003),
        (
            json!({ "type": "llm", "sessionId": "a", "response": { "status_code": 200, "body": completion("c1") } }),
            0.006,
        ),
        (json!({ "custom_id": "a", "result": { "type": "succeeded", "message": message } }), 0.0042),
    ];
    for (row, dollars) in rows {
        let outcome = analyze("results.jsonl", jsonl(&[row, failed.clone()]));
        assert_eq!(totals(outcome.assert_exit(0)), [1, 800, 400]);
        assert!((outcome.run().dollars() - dollars).abs() < 1e-9, "{outcome}");
    }
}

#[test]
fn a_tools_own_counts_add_nothing_but_show_replies_that_it_left_out() {
    let log = |calls: u64| {
        let own = json!({ "model": "gpt-4o", "choices": [{ "message": { "content": "Teal." } }], "usage": { "input_tokens": 800, "output_tokens": 400 } });
        let event = json!({ "model": "openai/gpt-4o", "output": own, "call": { "request": question(), "response": completion("c1") } });
        json!({ "stats": { "input_tokens": 800 * calls, "output_tokens": 400 * calls }, "samples": [{ "events": [event] }] }).to_string()
    };
    assert_eq!(
        totals(under_limits("log.json", &log(1), "output_tokens = 500").assert_exit(0)),
        [1, 800, 400]
    );
    under_limits("log.json", &log(2), "output_tokens = 500")
        .assert_exit(3)
        .assert_mentions("states 800 output tokens");
}

#[test]
fn replies_with_no_id_or_a_constant_one_are_not_taken_for_copies() {
    let converse = json!({
        "output": { "message": { "role": "assistant", "content": [{ "text": "Teal." }] } }, "stopReason": "end_turn",
        "usage": { "inputTokens": 800, "outputTokens": 400 },
    });
    let row = json!({ "modelId": "amazon.nova-pro-v1:0", "raw": converse.to_string(), "parsed": converse });
    let outcome = analyze("a.jsonl", jsonl(&[row.clone(), row]));
    assert!(totals(&outcome) == [2, 1600, 800] && outcome.run().dollars() > 0.0, "{outcome}");
    let longer =
        with(completion("same"), json!({ "usage": { "prompt_tokens": 900, "completion_tokens": 400 } }));
    assert_eq!(
        totals(&analyze("a.json", json!([completion("same"), longer, completion("same")]).to_string())),
        [2, 1700, 800]
    );
    let wordier =
        with(completion("same"), json!({ "usage": { "prompt_tokens": 800, "completion_tokens": 500 } }));
    assert_eq!(totals(&analyze("a.jsonl", jsonl(&[completion("same"), wordier]))), [2, 1600, 900]);

    let row = |topic: &str, text: &str| {
        let choices =
            json!([{ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" }]);
        let request = json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": topic }] });
        json!({ "request": request, "response": with(completion("redacted"), json!({ "choices": choices })) })
    };
    let rows = [row("a", "Yes."), row("b", "No."), row("c", "Yes."), row("a", "Yes.")];
    assert_eq!(totals(&analyze("a.jsonl", jsonl(&rows))), [3, 2400, 1200]);

    let reply = |id: &str, text: &str, second: u64| {
        let choices =
            json!([{ "message": { "role": "assistant", "content": text }, "finish_reason": "stop" }]);
        with(completion(id), json!({ "choices": choices, "created": 1_750_000_000 + second }))
    };
    for (id, text, second, calls) in
        [("c1", "No.", 0, 2), ("c1", "Yes.", 0, 1), ("****", "Yes.", 5, 2), ("****", "Yes.", 0, 1)]
    {
        let replies = jsonl(&[reply(id, "Yes.", 0), reply(id, text, second)]);
        assert_eq!(totals(&analyze("a.jsonl", &replies))[0], calls, "{replies}");
    }
}

#[test]
fn a_reply_with_no_counts_or_a_corrupt_line_makes_a_lower_bound() {
    let whole = jsonl(&[completion("c1")]);
    let empty = json!({ "id": "c2", "object": "chat.completion", "model": "gpt-4o", "choices": [] });
    under_limits("a.jsonl", &whole, "output_tokens = 500").assert_exit(0);
    for more in [empty.to_string(), whole[..90].to_owned()] {
        let text = format!("{whole}{more}");
        under_limits("a.jsonl", &text, "output_tokens = 500").assert_exit(3).assert_mentions("lower bound");
        under_limits("a.jsonl", &text, "output_tokens = 300").assert_exit(1);
    }
}

#[test]
fn a_row_that_shows_a_call_and_has_no_known_reply_makes_a_lower_bound() {
    let answered = |id: &str| json!({ "request": question(), "response": completion(id) });
    let llama = json!({ "generation": "Teal.", "prompt_token_count": 9000, "generation_token_count": 300 });
    let titan =
        json!({ "inputTextTokenCount": 9000, "results": [{ "tokenCount": 300, "outputText": "Teal." }] });
    let rows = [
        (json!({ "response": llama }), 3),
        (json!({ "response": titan }), 3),
        (json!({ "response": { "embedding": { "values": [0.5] } } }), 3),
        (json!({ "response": completion("c9").to_string()[..150] }), 3),
        (json!({ "request": question(), "response": "<omitted>" }), 3),
        (json!({ "request": question(), "error": { "code": "rate_limit_exceeded" } }), 0),
        (json!({ "of_the_call": { "input_tokens": 800, "output_tokens": 400 } }), 0),
        (json!({ "of_the_turn": { "input_tokens": 1600, "output_tokens": 800 } }), 0),
        (json!({ "message": "The turn is over." }), 0),
    ];
    for (row, code) in rows {
        let rows = [answered("c1"), answered("c2"), row, answered("c3")];
        for (name, text) in [("a.jsonl", jsonl(&rows)), ("a.json", json!({ "rows": rows }).to_string())] {
            let outcome = under_limits(name, &text, "total_tokens = 4000");
            assert_eq!(totals(outcome.assert_exit(code)), [3, 2400, 1200], "{text}");
        }
    }
    let apart = jsonl(&[json!({ "sent": question() }), json!({ "got": completion("c1") })]);
    under_limits("a.jsonl", &apart, "total_tokens = 4000").assert_exit(0);
}

#[test]
fn a_key_marks_a_batch_only_in_a_row_that_has_nothing_else() {
    let reply = json!({
        "candidates": [{ "content": { "parts": [{ "text": "Teal." }] }, "finishReason": "STOP" }],
        "usageMetadata": { "promptTokenCount": 800, "candidatesTokenCount": 400 }, "modelVersion": "gemini-2.5-pro",
    });
    let dollars =
        |more: Value| analyze("a.jsonl", jsonl(&[with(json!({ "response": reply }), more)])).run().dollars();
    let usual = dollars(json!({}));
    assert!(usual > 0.0 && (dollars(json!({ "key": "a" })) - usual / 2.0).abs() < 1e-9);
    assert!((dollars(json!({ "key": "a", "hits": 3 })) - usual).abs() < 1e-9);
}

#[test]
fn a_cassettes_reply_is_found_inside_its_body_or_called_a_lower_bound() {
    let cassette = |body: Value| {
        let request = json!({ "method": "POST", "uri": "https://api.openai.com/v1/chat/completions", "parsed_body": question() });
        json!({ "interactions": [{ "request": request, "response": { "status": { "code": 200 }, "body": body } }] }).to_string()
    };
    let outcome =
        under_limits("c.yaml", &cassette(json!({ "parsed_body": completion("c1") })), "output_tokens = 100");
    assert_eq!(totals(outcome.assert_exit(1)), [1, 800, 400]);
    let elsewhere = cassette(json!({ "stored_in": "blob-17" }));
    under_limits("c.yaml", &elsewhere, "output_tokens = 100")
        .assert_exit(3)
        .assert_mentions("entry 1 cannot be read");
}

#[test]
fn a_cassettes_reply_counts_once_at_any_address() {
    let entry = |path: &str, body: Value, reply: Value| json!({ "scope": "https://llm.test:443", "method": "POST", "path": path, "body": body, "response": reply });
    let fixture = json!([
        entry("/v1/chat/completions", question(), completion("c1")),
        entry("/passed-on", question(), completion("c1")),
        entry("/generate", question(), completion("c2")),
        entry("/prompts/7/run", json!({ "variables": { "topic": "colours" } }), completion("c3")),
        entry("/quiz", json!({}), json!({ "choices": ["red", "blue"] })),
    ]);
    let outcome = under_limits("nock.json", &fixture.to_string(), "total_tokens = 2000");
    assert_eq!(totals(outcome.assert_exit(1)), [3, 2400, 1200]);
}

#[test]
fn a_file_in_a_folder_that_could_hold_calls_is_named_and_no_other() {
    let project = project();
    project
        .write("logs/read.jsonl", jsonl(&[completion("c1")]))
        .write("logs/counts.json", r#"{"usage": {"inputTokens": 70, "outputTokens": 5}}"#)
        .write("logs/asked.jsonl", jsonl(&[json!({ "custom_id": "a", "body": question() })]))
        .write("logs/cut.json", &completion("c2").to_string()[..200])
        .write("logs/run.eval", b"PK\x03\x04")
        .write("logs/titan.json", r#"{"inputTextTokenCount": 9, "results": []}"#)
        .write("logs/vectors.json", r#"{"embeddings": [{"values": [0.5]}]}"#)
        .write("logs/package.json", r#"{"name": "shop"}"#)
        .write("logs/settings.yaml", "max_input_tokens: 900\nmax_output_tokens: 90")
        .write("logs/chart.yaml", "{{ broken")
        .write("logs/agent.py", "usage = {'input_tokens': 1, 'output_tokens': 1}");
    project.spendgate("analyze logs --report logs/report.json").assert_exit(0);
    let outcome = project.judge("analyze logs");
    assert_eq!(totals(outcome.assert_exit(0).assert_mentions("SKIPPED  logs/counts.json")), [1, 800, 400]);
    let named = Vec::from_iter(items(&outcome.report()["skipped"]).iter().map(|file| &file["name"]));
    assert_eq!(
        json!(named),
        json!([
            "logs/asked.jsonl",
            "logs/counts.json",
            "logs/cut.json",
            "logs/run.eval",
            "logs/titan.json",
            "logs/vectors.json"
        ])
    );
    project.spendgate("advise logs/").assert_mentions("logs/run.eval");
}

/// One turn of what Claude Code prints. `so_far` is how many such turns its totals cover.
fn printed_turn(id: usize, so_far: u64) -> Vec<Value> {
    let usage =
        |output: u64| json!({ "input_tokens": 10, "cache_read_input_tokens": 990, "output_tokens": output });
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "model": "claude-sonnet-4-5", "stop_reason": null,
        "content": [{ "type": "text", "text": "Teal." }], "usage": usage(1),
    });
    let total = json!({ "inputTokens": 10 * so_far, "cacheReadInputTokens": 990 * so_far, "outputTokens": 400 * so_far });
    let lines = [
        json!({ "type": "system", "subtype": "init" }),
        json!({ "type": "assistant", "parent_tool_use_id": null, "message": message }),
        json!({ "type": "result", "subtype": "success", "usage": usage(400), "modelUsage": { "claude-sonnet-4-5": total } }),
    ];
    lines.map(|line| with(line, json!({ "session_id": "s" }))).into()
}

#[test]
fn the_last_line_of_claude_codes_output_has_its_totals() {
    let limits = "requests = 2\ncost_usd = 5";
    for (name, lines, expected) in [
        ("one.jsonl", printed_turn(1, 1), [1, 1000, 400]),
        ("one.json", printed_turn(1, 1), [1, 1000, 400]),
        ("turns.jsonl", [printed_turn(1, 1), printed_turn(2, 2)].concat(), [2, 2000, 800]),
        ("processes.jsonl", [printed_turn(1, 1), printed_turn(2, 1)].concat(), [2, 2000, 800]),
    ] {
        assert_eq!(totals(under_limits(name, &jsonl(&lines), limits).assert_exit(0)), expected, "{name}");
    }
    let mut lines = printed_turn(1, 1);
    lines[2]["modelUsage"]["claude-haiku-4-5"] = json!({ "inputTokens": 900, "outputTokens": 20 });
    assert_eq!(
        totals(under_limits("a.jsonl", &jsonl(&lines), "cost_usd = 5").assert_exit(0)),
        [1, 1900, 420]
    );
    under_limits("cut.jsonl", &jsonl(&lines[..2]), limits).assert_exit(3).assert_mentions("lower bound");
}
