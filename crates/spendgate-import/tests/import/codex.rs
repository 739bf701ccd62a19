use serde_json::{Value, json};
use spendgate_core::Basis;

use crate::support::{Folder, With, metrics, run_of, totals, tree};

fn line(kind: &str, payload: Value) -> Value {
    json!({ "timestamp": "2026-06-01T10:00:00Z", "type": kind, "payload": payload })
}

fn meta(id: &str) -> Value {
    line("session_meta", json!({ "id": id, "source": "exec" }))
}

fn model(name: &str) -> Value {
    line("turn_context", json!({ "model": name }))
}

/// A fifth of the tokens are output.
fn usage(tokens: u64) -> Value {
    json!({ "input_tokens": tokens / 5 * 4, "cached_input_tokens": tokens / 5, "output_tokens": tokens / 5,
            "reasoning_output_tokens": tokens / 10, "total_tokens": tokens })
}

fn counter(total: u64) -> Value {
    line("event_msg", json!({ "type": "token_count", "info": { "total_token_usage": usage(total) } }))
}

fn record(id: &str, tokens: u64) -> Value {
    line("token_usage_record", json!({ "response_id": id, "model": "gpt-5", "usage": usage(tokens) }))
}

fn call(id: &str, tool: &str) -> Value {
    line(
        "response_item",
        json!({ "type": "function_call", "call_id": id, "name": tool, "arguments": "{\"a\": 1}" }),
    )
}

fn output(id: &str, text: &str) -> Value {
    line("response_item", json!({ "type": "function_call_output", "call_id": id, "output": text }))
}

#[test]
fn a_repeated_counter_is_no_new_request() {
    let run = run_of(&[meta("t"), model("gpt-5"), counter(100), counter(100), counter(250)]);
    assert_eq!(totals(&run), (2, 250));
    let metrics = metrics(&run);
    assert_eq!((metrics.input_tokens, metrics.cache_read_tokens), (Some(200), Some(50)));
    assert_eq!((metrics.output_tokens, metrics.reasoning_tokens), (Some(50), Some(25)));
}

#[test]
fn a_counter_that_starts_again_keeps_what_came_before() {
    assert_eq!(
        totals(&run_of(&[meta("t"), counter(100), counter(250), counter(50), counter(100)])),
        (4, 350)
    );
}

#[test]
fn records_count_once_and_counters_beside_them_not_at_all() {
    let lines =
        [record("r1", 100), counter(100), record("r2", 150), counter(250), record("r1", 100), counter(250)];
    assert_eq!(totals(&run_of(&[&[meta("t")], &lines[..]].concat())), (2, 250));
}

#[test]
fn a_fork_starts_where_its_parent_stood_whatever_the_clock_says() {
    let fork = meta("b").with("payload/forked_from_id", "a").with("timestamp", "2020-01-01T00:00:00Z");
    let copied_counter = counter(100).with("timestamp", "2020-01-01T00:00:00Z");
    let forks = [
        vec![fork.clone(), copied_counter.clone(), counter(150)],
        vec![meta("b"), meta("a"), copied_counter, counter(150)],
        vec![fork.clone(), counter(150)],
        vec![fork, counter(150).with("payload/info/last_token_usage", usage(50))],
    ];
    for lines in forks {
        let folder = Folder::new();
        folder.lines("a.jsonl", &[meta("a"), counter(100)]).lines("b.jsonl", &lines);
        assert_eq!(folder.runs().iter().map(totals).collect::<Vec<_>>(), [(1, 100), (1, 50)]);
    }
}

#[test]
fn unrelated_threads_with_equal_counters_both_count() {
    let folder = Folder::new();
    folder.lines("a.jsonl", &[meta("a"), counter(100)]).lines("b.jsonl", &[meta("b"), counter(100)]);
    assert_eq!(folder.runs().iter().map(totals).collect::<Vec<_>>(), [(1, 100), (1, 100)]);
}

#[test]
fn subagents_join_their_parent_across_days_without_its_history() {
    let child =
        meta("b").with("payload/parent_thread_id", "a").with("payload/subagent_history_start_ordinal", 3);
    let grandchild = meta("c")
        .with("payload/source", json!({ "subagent": { "thread_spawn": { "parent_thread_id": "b" } } }));
    let inherited = call("c1", "spawn_agent").with("ordinal", 2);
    let folder = Folder::new();
    folder
        .lines(
            "2026/06/01/a.jsonl",
            &[meta("a"), call("c1", "spawn_agent"), record("r1", 100), output("c1", "{}")],
        )
        .lines("2026/06/01/b.jsonl", &[child, meta("a"), inherited, record("r2", 50)])
        .lines("2026/06/02/c.jsonl", &[grandchild, record("r3", 10)])
        .lines("2026/06/02/z.jsonl", &[meta("z"), record("r4", 500)]);
    let run = folder.run("2026/06/01/a.jsonl");
    assert_eq!(tree(&run), [">main=100", "main>b=50", "b>c=10"]);
    assert_eq!((metrics(&run).tool_calls, run.ledger.gaps.len()), (1, 0));
    assert_eq!(folder.runs().len(), 2);
}

#[test]
fn a_subagent_with_no_file_gives_a_lower_bound() {
    let run = run_of(&[
        meta("a"),
        call("c1", "spawn_agent"),
        record("r1", 100),
        output("c1", r#"{"agent_id":"b"}"#),
    ]);
    assert_eq!(run.ledger.gaps, ["no transcript was found for 1 subagent"]);
}

#[test]
fn a_cut_stream_is_a_request_and_gives_a_lower_bound() {
    let run = run_of(&[
        meta("a"),
        record("r1", 100),
        counter(100),
        call("c1", "shell"),
        output("c1", "ok"),
        counter(100),
        record("r2", 150),
    ]);
    assert_eq!(totals(&run), (3, 330));
    assert_eq!(run.ledger.records[1].bill.basis, Basis::Estimated);
    assert_eq!(run.ledger.gaps, ["the final usage of 1 reply is missing, first at call 2"]);
}

#[test]
fn a_counter_that_repeats_is_a_lost_stream_unless_a_compaction_explains_it() {
    let start = [meta("a"), record("r1", 100), counter(100), counter(100), record("r2", 150), counter(250)];
    assert_eq!(run_of(&start).ledger.gaps, ["s.jsonl shows 1 stream that ended with no usage"]);
    let compacted = run_of(&[&start[..], &[line("compacted", json!({})), counter(250)]].concat());
    assert_eq!((totals(&compacted), compacted.ledger.gaps.len()), ((2, 250), 0));
}

#[test]
fn equal_shell_results_are_equal_despite_their_timings() {
    let said =
        |chunk: &str, time: f64| format!("Chunk ID: {chunk}\nWall time: {time} seconds\n{}", "x".repeat(200));
    let run = run_of(&[
        meta("a"),
        call("c1", "shell"),
        record("r1", 100),
        output("c1", &said("ab12", 0.1)),
        call("c2", "shell"),
        record("r2", 100),
        output("c2", &said("ff03", 0.25)),
        call("c3", "shell"),
        record("r3", 100),
    ]);
    let [first, second] = [1, 2].map(|at| &run.ledger.records[at].tool_results[0]);
    assert_eq!((first.digest(), first.name()), (second.digest(), Some("shell")));
    assert_eq!(run.ledger.records[0].reply.blocks[0].text(), r#"{"a": 1}"#);
}

#[test]
fn each_call_is_priced_at_its_own_time() {
    // The price of o3 fell to a fifth on 10 June 2025.
    let cost = |time: &str| {
        let run = run_of(&[meta("a"), model("o3"), counter(100_000).with("timestamp", time)]);
        metrics(&run).cost_usd.unwrap().dollars()
    };
    assert!(cost("2025-05-01T00:00:00Z") > 4.0 * cost("2025-07-01T00:00:00Z"));
}

#[test]
fn a_command_that_failed_is_an_error_and_one_that_prints_an_exit_code_is_not() {
    for (result, failed) in [
        ("Chunk ID: a\nWall time: 1 seconds\nProcess exited with code 2\nOutput:\n", true),
        ("Exit code: 1\nWall time: 1 seconds\nOutput:\n", true),
        ("Script completed\nOutput:\n{\"exit_code\":1,\"output\":\"no\"}", true),
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nExit code: 1", false),
        (r#"{"exit_code":0,"output":"{\"exit_code\":1}"}"#, false),
    ] {
        let lines = [meta("a"), call("c1", "shell"), record("r1", 100), output("c1", result)];
        let run = run_of(&[&lines[..], &[call("c2", "shell"), record("r2", 100)]].concat());
        assert_eq!(run.ledger.records[1].tool_results[0].is_error(), failed, "{result}");
    }
}

#[test]
fn a_web_search_is_charged_and_opening_a_page_is_not() {
    let cost = |action: &str| {
        let search =
            line("response_item", json!({ "type": "web_search_call", "action": { "type": action } }));
        metrics(&run_of(&[meta("t"), search, record("r1", 100)])).cost_usd.unwrap().dollars()
    };
    assert!((cost("search") - cost("open_page") - 0.01).abs() < 1e-9);
}
