//! The convergence checks, each on an agent with its bug and on a healthy twin.

use serde_json::json;
use spendgate::Severity::{Fail, Warn};
use spendgate::{Check, Session, Verdict};
use spendgate_tests::{Agent, Api, Provider, Reply, Runtime, items};
use tower::BoxError;

use crate::support::{BASELINE, Recorded, project};
use crate::tool_play::{Play, Use, assert_quiet, call, found, run_tool, scenario};

fn status(result: &str) -> Use {
    call("status", json!({ "job": 1 }), result)
}

fn tests(result: &str) -> Use {
    call("shell", json!({ "command": "pytest" }), result)
}

#[tokio::test]
async fn the_same_call_is_a_repeat_whatever_its_spelling_and_the_clock_in_its_result() {
    let spellings = [r#"{"a":1,"b":2}"#, r#"{"b": 2, "a": 1}"#, "{ \"a\": 1,\n \"b\": 2 }"];
    let calls =
        (0..3).map(|n| ("lookup", spellings[n].to_owned(), format!("pending at 10:00:0{n}, 0.{n}5s")));
    let calls: Vec<Use> = calls.collect();
    for play in [Play::of(calls.clone()), Play::in_turns([calls.clone()])] {
        for play in [play.clone(), play.layered()] {
            let report = play.judged("").await;
            assert_eq!(found(&report, Check::RepeatedToolCall, Fail).observed, Some(3.0));
        }
    }
    assert_quiet(&Play::of(calls[..2].to_vec()).layered().judged("").await);
}

#[tokio::test]
async fn polling_is_healthy_while_it_advances_or_is_exempt() {
    assert_quiet(&Play::of(["10%", "60%", "done"].map(status)).judged("").await);
    let slow = Play::of(["10%", "10%", "35%", "60%", "60%", "done"].map(status));
    found(&slow.judged("").await, Check::ToolStreak, Warn);
    slow.judged("").await.assert_pass();

    let stuck = Play::of(["10%"; 6].map(status));
    let report = stuck.judged("").await;
    for check in [Check::ToolStreak, Check::RepeatedToolCall, Check::NoProgress] {
        assert_eq!(found(&report, check, Fail).tool.as_deref(), Some("status"));
    }
    let raised = "[tools.\"*\"]\nmax_streak = 6\nmax_repeats = 2\nmax_idle_turns = \"5\"\n[tools.status]\nmax_repeats = 6.0";
    for rules in ["[tools.status]\nexempt = true", "[tools.\"STAT*\"]\r\nexempt = \"True\"\r\n", raised] {
        assert_quiet(&stuck.judged(rules).await);
    }
    found(&stuck.judged("[tools.other]\nexempt = true").await, Check::RepeatedToolCall, Fail);
}

#[tokio::test]
async fn a_batch_over_ten_files_is_healthy_though_every_result_is_the_same() {
    let writes: Vec<Use> = (0..10).map(|n| call("write", json!({ "path": n }), "ok")).collect();
    assert_quiet(&Play::in_turns([writes.clone()]).judged("").await);
    let one_by_one = Play::of(writes);
    let report = one_by_one.judged("").await;
    report.assert_pass();
    assert_eq!(found(&report, Check::ToolStreak, Warn).observed, Some(10.0));
    found(&one_by_one.judged("[checks]\ntool-streak = \"fail\"").await, Check::ToolStreak, Fail);
}

#[tokio::test]
async fn a_test_run_again_is_healthy_after_a_new_edit_and_a_loop_after_the_same_one() {
    let round = |edit: usize| {
        let checks = ["lint", "types", "build"].map(|tool| call(tool, json!({}), "ok"));
        [call("edit", json!({ "patch": edit }), "ok"), tests("Error: 1 failed")].into_iter().chain(checks)
    };
    assert_quiet(&Play::of((0..4).flat_map(round)).judged("").await);
    found(&Play::of([7, 7, 7].into_iter().flat_map(round)).judged("").await, Check::ToolLoop, Fail);
}

#[tokio::test]
async fn a_cycle_is_found_across_turns_and_within_one_reply() {
    let rounds = |count| (0..count).flat_map(|_| [status("pending"), tests("1 failed")]).collect::<Vec<_>>();
    for play in [Play::of(rounds(3)), Play::in_turns([rounds(3)]), Play::of(rounds(3)).layered()] {
        let report = play.judged("").await;
        assert!(found(&report, Check::ToolLoop, Fail).message.contains("status → shell went round 3 times"));
    }
    let report = Play::of(rounds(2)).judged("").await;
    report.assert_pass();
    found(&report, Check::ToolLoop, Warn);
    let advancing = (0..5).flat_map(|n| [status(&format!("{n}0%")), call("sleep", json!({}), "ok")]);
    assert_quiet(&Play::of(advancing).judged("").await);
}

#[tokio::test]
async fn new_arguments_that_get_the_same_error_or_the_same_nothing_are_no_progress() {
    let tries = |result: fn(usize) -> String| {
        Play::of((0..6).map(move |n| call(["fetch", "open"][n % 2], json!({ "try": n }), result(n))))
    };
    assert_quiet(&tries(|n| format!("page {n}")).judged("").await);
    let longer =
        |result: &str| Play::of((0..8).map(|n| call(["fetch", "open"][n % 2], json!({ "try": n }), result)));
    for result in ["Error: permission denied", r#"{"error": "denied"}"#, "No results."] {
        found(&longer(result).judged("").await, Check::NoProgress, Fail);
    }
    let cut = (0..5).map(|n| ("write", format!(r#"{{"path":"a","text":"{n}"#), "error: not JSON".to_owned()));
    found(&Play::of(cut).judged("").await, Check::NoProgress, Fail);
}

#[tokio::test]
async fn a_new_question_starts_afresh_and_a_nudge_does_not() {
    let play = Play::in_turns((0..4).flat_map(|_| [vec![status("sunny")], Vec::new()]));
    assert_quiet(&Play { follow_up: Some(|n| format!("Question {n}")), ..play.clone() }.judged("").await);
    let nudged = Play { follow_up: Some(|_| "Continue.".into()), ..play };
    found(&nudged.judged("").await, Check::RepeatedToolCall, Fail);
}

#[tokio::test]
async fn the_tool_layer_alone_shows_a_loop_in_the_agents_own_code() {
    let (_folder, scenario) = scenario("").await;
    for (results, verdict) in [(["1", "1", "1"], Verdict::Fail), (["1", "2", "3"], Verdict::Pass)] {
        let agent = async |session: Session| {
            for result in results {
                run_tool(&session, &status(result)).await?;
            }
            Play::default().run(session).await
        };
        assert_eq!(scenario.clone().live(1).gate(agent).await.unwrap().verdict, verdict);
    }
}

#[tokio::test]
async fn a_call_seen_from_two_sides_counts_once() -> Result<(), BoxError> {
    let order = |n: usize| call("mcp__shop__get_order", json!({ "id": n }), format!("order {n}"));
    let play = Play::in_turns([vec![order(1), order(2)], vec![order(1)]]);
    let [wire, both] = [play.judged("").await, play.layered().judged("").await];
    for (report, ran) in [(&wire, false), (&both, true)] {
        assert_quiet(report);
        let (trace, metrics) = (&report.runs[0].tool_trace, &report.runs[0].metrics);
        assert_eq!((trace.len(), metrics.tool_calls), (3, 3), "{trace:?}");
        assert!(
            trace
                .iter()
                .all(|it| it.asked.is_some() && it.ran.is_some() == ran && it.result_bytes == Some(7))
        );
        let hashes = |at: usize| (&trace[at].arguments_hash, &trace[at].result_hash);
        assert!(hashes(0) == hashes(2) && hashes(0).0 != hashes(1).0 && hashes(0).1 != hashes(1).1);
    }
    Ok(())
}

#[tokio::test]
async fn an_accepted_loop_excuses_neither_a_longer_one_nor_another_tools() {
    let (_folder, scenario) = scenario("").await;
    let repeats = |it: Use, times| Play::of(vec![it; times]);
    let accepted = repeats(status("pending"), 3);
    scenario.clone().live(1).refresh(async |it| accepted.run(it).await).await.unwrap().assert_pass();
    assert!(found(&accepted.gated(&scenario).await, Check::RepeatedToolCall, Warn).known);
    for worse in [repeats(status("pending"), 9), repeats(tests("1 failed"), 3)] {
        found(&worse.gated(&scenario).await, Check::RepeatedToolCall, Fail);
    }
}

fn same_lookup(times: usize) -> Provider {
    let calls = vec![Reply::call("get_order", json!({ "order_id": "A1" })); times];
    Provider::with().plan([calls, vec![Reply::text("Done.")]].concat()).start()
}

#[test]
fn with_no_budget_a_loop_only_warns() {
    for api in [Api::Chat, Api::Anthropic] {
        let provider = same_lookup(4);
        let project = project().upstream(&provider);
        project.agent(&Agent::new(api));
        let outcome = project.judge("run -- AGENT");
        outcome.assert_exit(0).run().assert_finding("repeated-tool-call", "warn");
        assert_eq!(items(&outcome.run().json["tool_trace"]).len(), 4);
    }
}

#[test]
#[ignore = "needs Python"]
fn the_official_sdks_show_a_loop_in_every_dialect() {
    let dialects = [(Api::Responses, false), (Api::Responses, true), (Api::Gemini, false)];
    for (api, server_history) in dialects {
        let provider = same_lookup(3);
        let project = project().upstream(&provider).runtime(Runtime::Python);
        project.agent(&Agent { server_history, ..Agent::new(api) });
        project.judge("run -- AGENT").assert_exit(0).run().assert_finding("repeated-tool-call", "warn");
    }
}

#[test]
fn a_tool_that_stops_advancing_fails_a_replay_until_a_refresh_accepts_it() {
    let mut agent = Agent::chat();
    agent.tools[0].result = "ticket {uuid}".into();
    let recorded = Recorded::from(same_lookup(4), agent);
    recorded.judge("gate").assert_exit(0).run().assert_finding("tool-streak", "warn");
    let outcome = recorded.gate_after(|agent| agent.tools[0].result = "no ticket at {now}".into());
    outcome.assert_exit(1).assert_mentions("baseline refresh").run().assert_finding("tool-streak", "fail");

    recorded.project.spendgate("baseline refresh").assert_exit(0);
    assert!(recorded.project.read(BASELINE).contains("\"repeated-tool-call get_order\" = 4"));
    recorded.judge("gate").assert_exit(0).assert_mentions("known");
}

#[test]
fn conversations_that_each_make_the_same_call_are_no_loop_and_a_cap_still_counts_them() {
    let recorded = Recorded::from(same_lookup(1), Agent { callers: 5, ..Agent::chat() });
    let outcome = recorded.judge("gate");
    assert_eq!(outcome.assert_exit(0).run().json["findings"], json!([]));
    for (limit, code) in [("5", 0), ("4", 1), ("\"+0%\"", 0), ("\"-10%\"", 1)] {
        recorded.project.scenario("refund", &format!("[limits]\ntool_calls = {limit}"));
        recorded.judge("gate").assert_exit(code);
    }
}

#[tokio::test]
async fn finding_nothing_is_progress_only_where_something_else_was_looked_for() {
    let greps =
        |key: &str| Play::of((0..6).map(|n| call("grep", json!({ key: format!("a{n}") }), "No matches")));
    greps("path").judged("").await.assert_pass();
    greps("pattern").judged("").await.assert_pass();
    let searches = |queries: [&str; 6], result: &str| {
        Play::of(queries.map(|query| call("search", json!({ "query": query }), result.replace('%', query))))
    };
    let topics = ["fraud", "sanctions", "lawsuits", "bankruptcy", "recalls", "fines"];
    for result in ["No results for %", "Ticket: % page gives 404 not found", "[]"] {
        searches(topics, result).judged("").await.assert_pass();
    }
    let reworded =
        ["acme fraud", "fraud acme", "fraud in Acme", "acme frauds", "the acme fraud", "frauds of acme"];
    found(&searches(reworded, "No results for %").judged("").await, Check::NoProgress, Fail);
    Play::of((1..5).map(|day| status(&format!("2026-03-0{day}T09:10:11Z")))).judged("").await.assert_pass();
}
