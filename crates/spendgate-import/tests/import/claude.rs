use serde_json::{Value, json};
use spendgate_core::replay::Script;
use spendgate_core::{Basis, FailureKind, RecordKind};
use spendgate_import::Detail;

use crate::support::{Folder, With, metrics, reply, run_of, totals, tree};

fn tool_use(id: &str, tool: &str, input: Value) -> Value {
    let content = json!([{ "type": "tool_use", "id": format!("use-{id}"), "name": tool, "input": input }]);
    reply(id, 90, 10).with("message/content", content).with("message/stop_reason", "tool_use")
}

fn result(id: &str, content: impl Into<Value>) -> Value {
    let part =
        json!({ "type": "tool_result", "tool_use_id": format!("use-{id}"), "content": content.into() });
    json!({ "type": "user", "sessionId": "s", "message": { "content": [part] } })
}

fn sidechain(line: Value, agent: &str) -> Value {
    line.with("isSidechain", true).with("agentId", agent)
}

fn cost_state(input: u64, output: u64) -> Value {
    let usage = json!({ "claude-sonnet-4-5": { "inputTokens": input, "outputTokens": output } });
    json!({ "type": "cost-state", "sessionId": "s", "startTime": 1, "modelUsage": usage })
}

fn in_session(session: &str, lines: &[Value]) -> Vec<Value> {
    lines.iter().map(|line| line.clone().with("sessionId", session)).collect()
}

#[test]
fn the_lines_of_one_reply_are_one_request_with_the_last_count() {
    let start = reply("m1", 10, 2).with("message/stop_reason", Value::Null);
    let run = run_of(&[start.clone(), start.with("requestId", "r1"), reply("m1", 10, 150)]);
    assert_eq!((metrics(&run).requests, metrics(&run).output_tokens), (1, Some(150)));
    assert_eq!(run.ledger.gaps, [""; 0]);
}

#[test]
fn a_reused_message_id_is_told_apart_by_its_request_id() {
    let line = |request| reply("same", 90, 10).with("requestId", request);
    assert_eq!(totals(&run_of(&[line("r1"), line("r1"), line("r2"), line("r2")])), (2, 200));
}

#[test]
fn the_cache_is_added_to_the_input_and_priced_by_its_lifetime() {
    let usage = json!({
        "input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 3000,
        "cache_creation": { "ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000 },
        "output_tokens": 100, "server_tool_use": { "web_search_requests": 2, "web_fetch_requests": 1 },
    });
    let metrics = metrics(&run_of(&[reply("m1", 0, 0).with("message/usage", usage)]));
    assert_eq!(metrics.input_tokens, Some(14_000));
    // 3000 fresh + 3000 read + 3750 and 12000 written + 1500 output + 20000 for searches, in millionths.
    assert_eq!(metrics.cost_usd.unwrap().to_string(), "0.04325");
}

#[test]
fn an_advisors_tokens_are_on_the_bill() {
    let steps = json!([
        { "type": "message", "input_tokens": 90, "output_tokens": 10 },
        { "type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 40, "output_tokens": 5 },
    ]);
    let run = run_of(&[reply("m1", 90, 10).with("message/usage/iterations", steps)]);
    assert_eq!(totals(&run), (1, 145));
    assert_eq!(run.ledger.records[0].bill.charges[1].model, "claude-opus-4-5");
}

#[test]
fn subagents_in_nested_folders_are_spend_and_form_a_tree() {
    let folder = Folder::new();
    folder
        .lines("p/s.jsonl", &[reply("m1", 90, 10)])
        .lines("p/s/subagents/agent-a.jsonl", &[sidechain(reply("m2", 30, 10), "a")])
        .lines("p/s/subagents/flows/1/agent-b.jsonl", &[sidechain(reply("m3", 15, 5), "b")])
        .write(
            "p/s/subagents/flows/1/agent-b.meta.json",
            r#"{"parentAgentId": "a", "description": "Count"}"#,
        );
    for path in ["", "p/s.jsonl"] {
        let run = folder.run(path);
        assert_eq!((run.name.as_str(), totals(&run)), ("s", (3, 160)));
        assert_eq!(tree(&run), [">main=100", "main>a=40", "a>b=20"]);
        assert_eq!(run.ledger.agents[2].name.as_deref(), Some("Count"));
    }
    assert_eq!(tree(&folder.run("p/s/subagents/agent-a.jsonl")), [">main=40"]);
}

#[test]
fn subagents_of_older_versions_are_found_inline_and_beside_the_session() {
    let folder = Folder::new();
    folder
        .lines("s.jsonl", &[reply("m1", 90, 10), reply("m2", 50, 10).with("isSidechain", true)])
        .lines("agent-a.jsonl", &[sidechain(reply("m3", 15, 5), "a")])
        .lines("agent-z.jsonl", &in_session("other", &[sidechain(reply("m4", 7, 7), "z")]));
    assert_eq!(tree(&folder.run("s.jsonl")), [">main=100", "main>sidechain=60", "main>a=20"]);
}

#[test]
fn a_reply_that_never_ends_gives_a_lower_bound() {
    let unended = reply("m1", 100, 2).with("message/stop_reason", Value::Null);
    let cut_after_its_call = tool_use("m1", "Bash", json!({})).with("message/usage/output_tokens", 1);
    let without_usage = reply("m1", 0, 0).with("message/usage", Value::Null);
    for line in [unended, cut_after_its_call, without_usage] {
        let run = run_of(&[line]);
        assert_eq!(metrics(&run).basis, Basis::Partial);
        assert_eq!(run.ledger.gaps, ["the final usage of 1 reply is missing, first at call 1"]);
    }
}

#[test]
fn a_request_with_no_reply_gives_a_lower_bound() {
    let request = json!({ "type": "api-request", "sessionId": "s" });
    let run = run_of(&[request.clone(), request, reply("m1", 90, 10)]);
    assert_eq!(run.ledger.gaps, ["s.jsonl shows no reply to 1 request"]);
}

#[test]
fn a_fork_is_charged_only_for_its_own_calls() {
    let copy = reply("m1", 90, 10).with("timestamp", "2020-01-01T00:00:00Z");
    let marked = [copy.clone().with("requestSessionId", "s"), copy.with("forkedFrom/sessionId", "s")];
    let own = reply("m2", 45, 5).with("sessionId", "fork");
    for copy in marked.map(|copy| copy.with("sessionId", "fork")).into_iter().chain([reply("m1", 90, 10)]) {
        let folder = Folder::new();
        folder.lines("s.jsonl", &[reply("m1", 90, 10)]).lines("fork.jsonl", &[copy, own.clone()]);
        assert_eq!(folder.runs().iter().map(totals).collect::<Vec<_>>(), [(1, 50), (1, 100)]);
        assert_eq!(totals(&folder.run("fork.jsonl")), (1, 50));
    }
}

#[test]
fn copies_with_no_mark_are_counted_once_across_files() {
    let folder = Folder::new();
    folder.lines("s.jsonl", &[reply("m1", 90, 10)]);
    folder.lines("t.jsonl", &in_session("t", &[reply("m1", 90, 10), reply("m2", 45, 5)]));
    assert_eq!(folder.runs().iter().map(|run| totals(run).1).sum::<u64>(), 150);
}

#[test]
fn what_only_the_running_total_shows_is_unattributed() {
    let later = reply("m2", 5, 5).with("timestamp", "2026-06-01T11:00:00Z");
    let run = run_of(&[reply("m1", 90, 10), cost_state(100, 15), cost_state(120, 20), later]);
    let rows: Vec<_> =
        run.ledger.of_kind(RecordKind::Unattributed).map(|row| row.bill.main_usage()).collect();
    assert_eq!(rows, [spendgate_core::Usage::new(30, 10)]);
    assert_eq!((totals(&run), run.ledger.gaps.len()), ((2, 150), 0));
}

#[test]
fn a_total_under_another_model_name_is_not_counted_twice() {
    for name in ["claude-sonnet-4-5[1m]", "my-gateway-alias"] {
        let usage = json!({ name: { "inputTokens": 90, "outputTokens": 10 } });
        assert_eq!(
            totals(&run_of(&[reply("m1", 90, 10), cost_state(0, 0).with("modelUsage", usage)])),
            (1, 100)
        );
    }
}

#[test]
fn a_fork_does_not_inherit_its_parents_hidden_spend() {
    let folder = Folder::new();
    let fork = [reply("m1", 90, 10).with("requestSessionId", "s"), reply("m2", 45, 5), cost_state(172, 25)];
    folder
        .lines("s.jsonl", &[reply("m1", 90, 10), cost_state(120, 20)])
        .lines("t.jsonl", &in_session("t", &fork));
    assert_eq!(folder.runs().iter().map(totals).collect::<Vec<_>>(), [(1, 140), (1, 57)]);

    let alone = folder.run("t.jsonl");
    assert_eq!(totals(&alone), (1, 50));
    assert!(alone.ledger.gaps[0].contains("47 tokens"), "{:?}", alone.ledger.gaps);
}

#[test]
fn hints_of_spend_with_no_total_give_a_lower_bound() {
    let told = json!({ "agentId": "a", "usage": { "input_tokens": 30, "output_tokens": 3 } });
    let lines = [
        tool_use("m1", "Agent", json!({})),
        result("m1", "ok").with("toolUseResult", told),
        json!({ "type": "system", "subtype": "compact_boundary" }),
        tool_use("m2", "WebSearch", json!({})),
    ];
    let run = run_of(&lines);
    assert_eq!(totals(&run), (2, 233));
    let gaps = [
        "no transcript was found for subagent a",
        "the files do not show the usage of 1 compaction",
        "the files do not show the usage of 1 web lookup",
    ];
    assert_eq!(run.ledger.gaps, gaps);

    let with_total = run_of(&[&lines[..], &[cost_state(400, 40)]].concat());
    assert_eq!((totals(&with_total), with_total.ledger.gaps.len()), ((2, 440), 0));
}

#[test]
fn refused_attempts_are_free_retries_and_notices_are_no_calls() {
    let refused =
        json!({ "type": "system", "subtype": "api_error", "sessionId": "s", "error": { "status": 529 } });
    let notice = reply("n", 0, 0).with("message/model", "<synthetic>");
    let run = run_of(&[refused.clone(), refused, reply("m1", 90, 10), notice]);
    assert_eq!((totals(&run), metrics(&run).retries), ((3, 100), 2));
    assert!(run.ledger.records[0].failed_with(FailureKind::Overloaded));
    assert!(run.ledger.records.iter().all(|record| record.call == 1));
    assert!(metrics(&run).cost_usd.is_some());
}

#[test]
fn long_tool_texts_keep_their_identity_and_size() {
    let (long, other) = ("x\n".repeat(500), "y\n".repeat(500));
    let run = run_of(&[
        tool_use("m1", "Write", json!({ "text": long })),
        result("m1", long.as_str()),
        tool_use("m2", "Write", json!({ "text": long })),
        result("m2", json!([{ "type": "text", "text": long }])),
        tool_use("m3", "Write", json!({ "text": other })),
        result("m3", other.as_str()),
        reply("m4", 90, 10),
    ]);
    let calls: Vec<_> = run.ledger.records.iter().flat_map(|record| record.reply.tool_calls()).collect();
    let results: Vec<_> = run.ledger.records[1..].iter().map(|record| &record.tool_results[0]).collect();
    for blocks in [&calls, &results] {
        assert!(blocks[0].digest() == blocks[1].digest() && blocks[1].digest() != blocks[2].digest());
    }
    assert_eq!(
        (results[0].name(), results[0].text_bytes(), results[0].id()),
        (Some("Write"), 1000, calls[0].id())
    );
}

#[test]
fn replies_become_a_script_without_credentials() {
    let lines = [
        reply("m1", 90, 10),
        tool_use("m1", "Bash", json!({ "command": "login sk-0123456789abcdef0123" })),
        sidechain(reply("m2", 1, 1), "a"),
        reply("m3", 90, 10).with("message/content", json!([{ "type": "text", "text": "Bye \"now\"" }])),
    ];
    let run = Folder::new().lines("s.jsonl", &lines).run_with("s.jsonl", Detail::Replies);
    let Script { replies } = run.script().unwrap();
    let texts: Vec<_> = replies.iter().map(|reply| reply.text.as_deref().unwrap()).collect();
    assert_eq!(texts, ["Done.", "Bye \"now\""]);
    assert_eq!(replies[0].tool_calls[0].arguments, r#"{"command":"login [redacted]"}"#);
    assert!(run.recording(jiff::Timestamp::UNIX_EPOCH).unwrap_err().to_string().contains("make a script"));
}
