//! `analyze`: runs that have already happened, metered and judged from their files.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use spendgate_tests::{Project, Provider, items, text};

use crate::support::{RECORDING, project, project_with};

/// A line of a Claude Code transcript.
pub(crate) fn reply(id: usize, input: u64, content: Value) -> Value {
    json!({
        "type": "assistant", "sessionId": "s", "timestamp": "2026-06-01T10:00:00Z",
        "message": {
            "id": format!("m{id}"), "model": "claude-sonnet-4-5", "content": [content],
            "stop_reason": if content["type"] == "text" { "end_turn" } else { "tool_use" },
            "usage": { "input_tokens": input, "output_tokens": 100 },
        },
    })
}

pub(crate) fn tool_use(id: usize, tool: &str, input: Value) -> Value {
    json!({ "type": "tool_use", "id": format!("use{id}"), "name": tool, "input": input })
}

pub(crate) fn words(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

pub(crate) fn jsonl(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// What a provider saw, as a proxy or a browser would have saved it.
pub(crate) fn har(provider: &Provider) -> String {
    let entry = |exchange: &spendgate_tests::provider::LoggedRequest| {
        json!({
            "request": {
                "method": "POST", "url": "https://api.openai.com/v1/chat/completions",
                "headers": [{ "name": "Authorization", "value": "Bearer key-in-the-capture" }],
                "postData": { "text": exchange.request_json().to_string() },
            },
            "response": { "status": exchange.status, "content": { "text": String::from_utf8_lossy(&exchange.reply) } },
        })
    };
    json!({ "log": { "entries": Vec::from_iter(provider.log().iter().map(entry)) } }).to_string()
}

/// Three turns and 10,800 tokens, and a subagent with one turn and 600.
fn session(more: &[Value]) -> Project {
    let project = project();
    let turns = [
        reply(1, 1000, tool_use(1, "Read", json!({ "file": "a.rs" }))),
        reply(2, 4500, tool_use(2, "Edit", json!({ "file": "a.rs" }))),
        reply(3, 5000, words("Done.")),
    ];
    let mut subagent = reply(4, 500, words("Found it."));
    (subagent["isSidechain"], subagent["agentId"]) = (true.into(), "scout".into());
    project.write("logs/s.jsonl", jsonl(&turns) + &jsonl(more));
    project.write("logs/s/subagents/agent-scout.jsonl", jsonl(&[subagent]));
    project
}

fn exit_under(project: &Project, budget: &str) -> Option<i32> {
    project.write("limits.toml", budget).spendgate("analyze logs --budget limits.toml").code
}

#[test]
fn a_transcript_is_shown_as_a_tree_with_the_growth_of_each_turn() {
    let outcome = session(&[]).judge("analyze logs/s.jsonl --report cost.md");
    let run = outcome.assert_exit(0).run();
    assert_eq!(
        (text(&run.json["name"]), run.metric("requests"), run.metric("total_tokens")),
        ("s", 4, 11_400)
    );
    // $3 and $15 for a million tokens.
    assert_eq!(run.dollars(), 0.039);
    outcome.assert_mentions("└ scout").assert_mentions("1,000 → 5,000 tokens in 3 turns, +2,000 a turn");
    outcome.assert_mentions("+3,500   after Read");
}

#[test]
fn a_budget_holds_the_run_and_each_agent() {
    let project = session(&[]);
    assert_eq!(exit_under(&project, "[limits]\ntotal_tokens = 11400\nrequests = 4"), Some(0));
    assert_eq!(exit_under(&project, "[limits]\ntotal_tokens = 11399"), Some(1));
    assert_eq!(exit_under(&project, "[agents.scout.limits]\ntotal_tokens = 599"), Some(1));
    assert_eq!(exit_under(&project, "[limits]\ntotal_tokens = \"+10%\""), Some(3));
}

#[test]
fn calls_that_only_a_total_shows_keep_a_limit_on_requests_from_passing() {
    let usage = json!({ "claude-sonnet-4-5": { "inputTokens": 20_000, "outputTokens": 900 } });
    let project =
        session(&[json!({ "type": "cost-state", "sessionId": "s", "startTime": 1, "modelUsage": usage })]);
    assert_eq!(exit_under(&project, "[limits]\ntotal_tokens = 20900"), Some(0));
    assert_eq!(exit_under(&project, "[limits]\nrequests = 4"), Some(3));
    assert_eq!(exit_under(&project, "[limits]\nrequests = 3"), Some(1));
    assert_eq!(exit_under(&project, "[agents.scout.limits]\ntotal_tokens = 600"), Some(3));
}

#[test]
fn a_corrupt_line_is_named_and_lets_no_limit_pass() {
    let project = project();
    let [first, last] = [1, 2].map(|id| reply(id, 1000, words("Done.")));
    project.write("logs/s.jsonl", format!("{first}\n{{\"type\": oops}}\n{last}\n"));
    project.spendgate("analyze logs").assert_exit(0).assert_mentions("lower bound: line 2 of s.jsonl");
    assert_eq!(exit_under(&project, "[limits]\ntotal_tokens = 9000"), Some(3));
}

#[test]
fn nothing_to_meter_is_not_a_pass_and_a_missing_file_is_an_error() {
    let project = session(&[]);
    project.write("empty.jsonl", "").write("notes/todo.txt", "Buy milk");
    for paths in ["empty.jsonl", "notes", "logs empty.jsonl"] {
        project.spendgate(&format!("analyze {paths}")).assert_exit(3).assert_mentions("nothing to meter");
    }
    project.spendgate("analyze gone.jsonl").assert_exit(2).assert_mentions("gone.jsonl");
    project.spendgate("analyze logs --budget gone.toml").assert_exit(2).assert_mentions("gone.toml");
}

#[test]
fn a_capture_is_held_to_the_baseline_of_its_budget() {
    let (provider, mut agent) = (Provider::start(), spendgate_tests::Agent::chat());
    let project = project_with(&provider, &agent);
    project.spendgate("baseline refresh --live").assert_exit(0);
    project.write("same.har", har(&provider));
    let bill = provider.take_bill();
    crate::support::triple_prompt(&mut agent);
    project.agent(&agent).run_agent().assert_exit(0);
    project.write("longer.har", har(&provider));

    project.judge("analyze same.har --budget budgets/refund.toml").assert_exit(0).run().assert_billed(bill);
    project.judge("analyze longer.har").assert_exit(0);
    let longer = project.judge("analyze longer.har --budget budgets/refund.toml");
    longer.assert_exit(1).run().assert_finding("over-limit", "fail").assert_main_cause("system prompt");
}

#[test]
fn a_transcript_is_not_said_to_have_dropped_the_prompts_of_its_baseline() {
    let provider = Provider::start();
    let project = project_with(&provider, &spendgate_tests::Agent::chat());
    project.spendgate("baseline refresh --live").assert_exit(0);
    project.write("s.jsonl", jsonl(&[reply(1, 90_000, words("Done."))]));
    let outcome = project.judge("analyze s.jsonl --budget budgets/refund.toml");
    assert_eq!(outcome.assert_exit(1).run().json["causes"], json!([]));
}

#[test]
fn a_recording_is_metered_as_the_run_that_made_it() {
    let provider = Provider::start();
    let project = project_with(&provider, &spendgate_tests::Agent::chat());
    project.spendgate("baseline refresh --live").assert_exit(0);
    for rest in [RECORDING, "budgets", &format!("{RECORDING} --budget budgets/refund.toml")] {
        project.judge(&format!("analyze {rest}")).assert_exit(0).run().assert_billed(provider.bill());
    }
    project.write("limits.toml", "[limits]\nrequests = 2");
    project.spendgate(&format!("analyze {RECORDING} --budget limits.toml")).assert_exit(1);
    let import = format!("import {RECORDING} --scenario refund --force");
    project.spendgate(&import).assert_exit(2).assert_mentions("a recording already");

    project.write("cut.jsonl", project.read(RECORDING).lines().next().unwrap().to_owned() + "\n{\"block\":");
    project.spendgate("analyze cut.jsonl").assert_exit(2).assert_mentions("cut.jsonl: line 2");
}

#[test]
fn a_file_of_no_known_kind_is_called_that() {
    let files: [(_, &[u8], _); 5] = [
        ("notes.txt", b"Buy milk", 3),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0", 3),
        ("rows.jsonl", b"{\"type\": 1}\n{\"question\": \"Why?\"}\n", 3),
        ("package.json", b"{\"name\": \"shop\"}", 2),
        ("compose.yaml", b"services: {}", 2),
    ];
    let project = session(&[]);
    for (name, contents, code) in files {
        let outcome =
            project.write(&format!("logs/{name}"), contents).spendgate(&format!("analyze logs/{name}"));
        outcome.assert_exit(code).assert_mentions(name).assert_mentions("no known kind");
        assert!(!outcome.to_string().contains("corrupt"), "{outcome}");
    }
    assert_eq!(exit_under(&project, "[limits]\nrequests = 4"), Some(0));
    project.write("logs/s/subagents/agent-wiped.jsonl", [0; 99]);
    assert_eq!(exit_under(&project, "[limits]\nrequests = 4"), Some(3));
}

pub(crate) fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SPENDGATE_SHARED").expect("SPENDGATE_SHARED is set")).join(path)
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_transcripts_give_each_agents_true_totals_or_say_lower_bound() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(shared("transcripts/expected.json")).unwrap()).unwrap();
    let cases: Vec<_> = expected.as_object().unwrap().iter().filter(|(_, case)| case.is_object()).collect();
    assert!(!cases.is_empty());
    for (name, case) in cases {
        let outcome = project().judge(&format!("analyze {}", shared("transcripts").join(name).display()));
        let runs = outcome.assert_exit(0).runs();
        let agents: usize = runs.iter().map(|run| items(&run.json["agents"]).len()).sum();
        assert_eq!(agents, items(&case["agents"]).len(), "{outcome}");
        for agent in items(&case["agents"]) {
            let run = runs
                .iter()
                .find(|run| text(&run.json["name"]).ends_with(text(&agent["session_id"])))
                .unwrap();
            let id = if agent["parent"].is_null() { "main" } else { text(&agent["id"]) };
            let found = items(&run.json["agents"]).iter().find(|found| found["id"] == id).unwrap();
            for key in ["requests", "output_tokens", "total_tokens"] {
                let (got, truth) = (found["metrics"][key].as_u64().unwrap(), agent[key].as_u64().unwrap());
                let says_so =
                    run.has_finding("lower-bound", "warn") && outcome.stdout.contains("lower bound");
                assert!(
                    got == truth || (got < truth && says_so),
                    "{name}: {key} of {id} is not {truth}\n{outcome}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the shared transcripts"]
fn shared_a_missing_subagent_still_counts_and_leaves_rules_on_calls_unconfirmed() {
    let project = project();
    let files = fs::read_dir(shared("transcripts/claude-subagent/projects")).unwrap().flatten();
    let files = files.flat_map(|folder| fs::read_dir(folder.path()).unwrap().flatten());
    let main = files.map(|file| file.path()).find(|path| path.is_file()).unwrap();
    project.write("main.jsonl", fs::read(main).unwrap());
    for (rules, code) in [
        ("[workflow]\nsubagents = 0", 1),
        ("[workflow]\nsubagents = 1\ncalled = ['Agent']", 0),
        ("[workflow]\nnever_called = [{ tool = 'Bash', with = '*wc -l*' }]", 3),
        ("[workflow]\ncalled = [{ tool = 'Bash', with = '*wc -l*' }]", 3),
        ("[limits]\ntool_calls = 100", 3),
    ] {
        project
            .write("rules.toml", rules)
            .spendgate("analyze main.jsonl --budget rules.toml")
            .assert_exit(code);
    }
}

#[test]
fn a_torn_last_line_may_have_held_a_forbidden_call() {
    let rules = "[workflow]\nnever_called = [\"Bash\"]";
    let (project, last) = (session(&[]), reply(5, 10, tool_use(5, "Bash", json!({}))).to_string());
    assert_eq!(exit_under(&project, rules), Some(0));
    let whole = project.read("logs/s.jsonl");
    for (line, code) in [(&last[..], 1), (&last[..last.len() / 2], 3)] {
        assert_eq!(exit_under(project.write("logs/s.jsonl", format!("{whole}{line}")), rules), Some(code));
    }
}
