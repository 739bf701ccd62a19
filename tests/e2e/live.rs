//! Live runs, which differ from one to the next, and the rest of the refresh workflow.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use spendgate_tests::{Agent, Mishap, Project, Provider, Reply, items, text};

use crate::support::{BASELINE, RECORDING, Recorded, project_with, triple_prompt};

/// A provider whose one-turn answers have these lengths in turn, in hundreds of words.
fn answering(lengths: &'static [usize]) -> Provider {
    let next = AtomicUsize::new(0);
    let model =
        move |_: &_| Reply::text("word ".repeat(100 * lengths[next.fetch_add(1, SeqCst) % lengths.len()]));
    Provider::with().model(model).start()
}

fn commit(project: &Project) {
    for line in ["init", "add .", "-c user.name=Test -c user.email=test@example.invalid commit -m Record"] {
        project.execute(&Vec::from_iter(["git"].into_iter().chain(line.split(' ')))).assert_exit(0);
    }
}

#[test]
fn several_runs_are_judged_with_an_interval() {
    let usual = answering(&[9, 10, 11]);
    let project = project_with(&usual, &Agent::chat());
    project.spendgate("baseline refresh --live --runs 3").assert_exit(0);
    usual.take_bill();

    let unchanged = project.judge("gate --live --runs 3");
    let tokens = unchanged.assert_exit(0).runs().iter().map(|run| run.metric("total_tokens")).sum::<u64>();
    assert_eq!(tokens, usual.bill().total_tokens(), "every sample is kept");

    let (doubled, noisy) = (answering(&[25, 27, 29]), answering(&[4, 12, 29]));
    let project = project.upstream(&doubled);
    project.judge("gate --live --runs 3").assert_exit(1).runs()[0].assert_finding("over-limit", "fail");
    let unclear = project.upstream(&noisy).judge("gate --live --runs 3");
    unclear.assert_exit(0).assert_mentions("could still hide");
}

#[test]
fn a_failed_run_is_an_error_unless_the_completion_rate_has_a_floor() {
    let project = Recorded::new(Agent::chat()).project;
    let one_fails = |project: Project, limits: &str, code| {
        let provider = Provider::with().mishap(|n| (n == 4).then_some(Mishap::Status(400))).start();
        let project = project.upstream(&provider);
        project
            .scenario("refund", limits)
            .spendgate("gate --live --runs 4")
            .assert_exit(code)
            .assert_mentions("3 of 4");
        project
    };
    let project = one_fails(project, "", 4);
    let project = one_fails(project, "[limits]\ncompletion_rate = { min = \"75%\" }", 0);
    one_fails(project, "[limits]\ncompletion_rate = { min = \"80%\" }", 1);
}

#[test]
fn latency_is_limited_in_live_runs_only() {
    let provider = Provider::with().delay(Duration::from_millis(100)).start();
    let project = Recorded::new(Agent::chat()).project.upstream(&provider);
    project.scenario("refund", "[limits]\nlatency_p95 = \"10m\"").spendgate("gate --live").assert_exit(0);
    project.scenario("refund", "[limits]\nlatency_median = \"50ms\"");
    project.spendgate("gate --live").assert_exit(1).assert_mentions("latency_median");
    project.spendgate("gate").assert_exit(0).assert_mentions("live runs only");
}

#[test]
fn a_live_run_with_under_half_the_requests_has_collapsed() {
    let provider = Provider::with().plan([Reply::text("I cannot help.")]).start();
    let outcome = Recorded::new(Agent::chat()).project.upstream(&provider).judge("gate --live");
    let run = outcome.assert_exit(3).runs()[0].assert_finding("collapsed", "inconclusive");
    assert_eq!(run.json["tool_sequence_diff"], serde_json::json!(["- get_order", "- refund"]));
}

#[test]
fn a_live_run_says_how_far_off_the_accepted_estimate_was() {
    let recorded = Recorded::new(Agent::chat());
    recorded.gate_after(triple_prompt).assert_exit(1);
    recorded.project.spendgate("baseline refresh").assert_exit(0);
    let provider = Provider::start();
    let outcome = recorded.project.upstream(&provider).spendgate("gate --live --runs 1");
    let mean_input = provider.bill().input_tokens / 3;
    outcome
        .assert_exit(0)
        .assert_mentions("estimate was off by")
        .assert_mentions(&format!("against {mean_input} live"));
}

#[test]
fn a_scenario_without_its_key_is_skipped_and_that_is_no_pass() {
    let provider = Provider::start();
    let project = Recorded::new(Agent::chat()).project.upstream(&provider).env("OPENAI_API_KEY", "");
    let outcome = project.judge("gate --live");
    let skipped = &outcome.assert_exit(3).report()["skipped"][0];
    assert!(skipped["name"] == "refund" && text(&skipped["reason"]).contains("OPENAI_API_KEY"), "{outcome}");
    assert!(provider.log().is_empty());
    project.scenario("refund", "keys = []").spendgate("gate --live").assert_exit(0);
}

#[test]
fn a_scenario_without_its_key_is_reported_once_and_keeps_the_others_from_passing_in_its_name() {
    let provider = Provider::start();
    let project = Recorded::new(Agent::chat()).project.upstream(&provider);
    let outcome = project.scenario("search", "keys = ['SEARCH_KEY']").judge("gate --live");
    let report = outcome.assert_exit(3).assert_mentions("SEARCH_KEY is not set").report();
    let runs = report["runs"].as_array().unwrap();
    let verdicts = Vec::from_iter(runs.iter().map(|run| [text(&run["name"]), text(&run["verdict"])]));
    assert_eq!(verdicts.last(), Some(&["search", "inconclusive"]), "{outcome}");
    assert_eq!(verdicts[0], ["refund", "pass"], "{outcome}");
    assert!(report["skipped"][0].is_null() && !provider.log().is_empty(), "{outcome}");
}

#[test]
fn a_scenario_without_a_command_is_skipped_where_there_are_no_rust_tests() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("budgets/in-rust.toml", "");
    assert_eq!(recorded.judge("gate").assert_exit(0).assert_mentions("cargo test").runs().len(), 1);
    recorded.judge("gate in-rust").assert_exit(3);
}

#[test]
fn a_monthly_difference_is_projected() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.scenario("refund", "runs_per_month = 10_000");
    let outcome = recorded.gate_after(triple_prompt);
    let run = outcome.assert_mentions("a month").run();
    let projected: f64 = text(&run.json["monthly_change_usd"]).parse().unwrap();
    assert!((projected - 10_000.0 * (run.dollars() - recorded.bill.dollars())).abs() < 0.01, "{outcome}");
}

#[test]
fn a_miss_shows_the_nearest_request_and_a_diff() {
    let outcome = Recorded::new(Agent::chat()).gate_after(|it| it.follow_up = Some("Are you sure?".into()));
    outcome
        .assert_mentions("the nearest is recorded call 3")
        .assert_mentions("+ a user message: Are you sure?");
}

#[test]
fn a_note_is_kept_and_orphans_are_listed_and_pruned() {
    let project = Recorded::new(Agent::chat()).project;
    project.spendgate("baseline refresh --note new-policy").assert_exit(0);
    assert!(project.read(BASELINE).contains("note = \"new-policy\""));

    std::fs::remove_file(project.path("budgets/refund.toml")).unwrap();
    project
        .spendgate("baseline prune --dry-run")
        .assert_exit(0)
        .assert_mentions(BASELINE)
        .assert_mentions(RECORDING);
    assert_eq!(project.files("budgets").len(), 2);
    project.spendgate("baseline prune").assert_exit(0);
    assert!(project.files("budgets").is_empty());
}

#[test]
fn against_a_commit_a_change_cannot_loosen_or_remove_its_rules() {
    let recorded = Recorded::new(Agent::chat());
    let project = &recorded.project;
    commit(project);
    recorded.judge("gate --against HEAD").assert_exit(0);
    recorded.gate_after(triple_prompt);
    for loosened in ["[checks]\nover-limit = \"off\"", "[limits]\ntotal_tokens = \"off\"\ncost_usd = \"off\""]
    {
        project.scenario("refund", loosened).judge("gate").assert_only_prompt_changed();
        recorded.judge("gate --against HEAD").assert_exit(1);
    }
    project.write("spendgate.toml", "[prices.gpt-4o]\nfree = true");
    assert!(recorded.judge("gate --against HEAD").run().dollars() > recorded.bill.dollars());

    project.write("budgets/refund.toml", "");
    recorded
        .judge("gate --against HEAD")
        .assert_exit(3)
        .run()
        .assert_finding("scenario-removed", "inconclusive");
    std::fs::remove_file(project.path("budgets/refund.toml")).unwrap();
    recorded
        .judge("gate --against HEAD")
        .assert_exit(3)
        .run()
        .assert_finding("scenario-removed", "inconclusive");
    project.spendgate("gate --against no-such-branch").assert_exit(2).assert_mentions("no-such-branch");
}

#[test]
fn a_broken_cache_that_the_baseline_accepted_is_known() {
    let provider = Provider::with().cache().start();
    let mut agent = Agent::cached(spendgate_tests::Api::Anthropic);
    agent.system.insert_str(0, "It is now {now}.\n");
    let outcome = Recorded::from(provider, agent).judge("gate");
    let findings = items(&outcome.assert_exit(0).run().json["findings"]);
    assert!(findings.iter().any(|it| it["check"] == "cache-broken" && it["known"] == true), "{outcome}");
}

#[test]
fn a_scripted_scenario_needs_no_provider_in_any_dialect() {
    let script = "[[reply]]\ntool_calls = [{ name = \"get_order\", arguments = { order_id = \"A1\" } }]\n[[reply]]\ntext = \"Done.\"";
    for agent in [Agent::chat(), Agent { stream: true, ..Agent::anthropic() }] {
        let project = crate::support::project();
        project.agent(&agent).scenario("refund", "script = \"script.toml\"").write("script.toml", script);
        project.spendgate("baseline refresh").assert_exit(0);
        assert_eq!(project.judge("gate").assert_exit(0).run().metric("tool_calls"), 1);
        project
            .agent(&Agent { system: agent.system.repeat(2), ..agent.clone() })
            .spendgate("gate")
            .assert_exit(1);
        project.agent(&Agent { stop_after: Some(1), ..agent }).spendgate("gate").assert_exit(3);
    }
}

#[test]
fn a_workspace_is_fresh_for_each_run_and_replies_get_its_path() {
    let provider = Provider::with()
        .model(|conversation| Reply::text(format!("Saved in {}/out", conversation.task())))
        .start();
    let project = crate::support::project().upstream(&provider);
    let task = r#"sed -i "s|HERE|$PWD|" agent.json && test ! -e used && touch used && exec "$0""#;
    let command = serde_json::json!(["sh", "-c", task, env!("CARGO_BIN_EXE_test-agent")]);
    let verify = serde_json::json!(["sh", "-c", r#"grep -qF "$PWD/out" "$SPENDGATE_RUN_DIR/stdout""#]);
    project.write(
        "start/agent.json",
        serde_json::json!(Agent { task: "HERE".into(), ..Agent::chat() }).to_string(),
    );
    project.write(
        "budgets/refund.toml",
        format!("command = {command}\nverify = {verify}\nworkspace = \"start\"\nparallel = true"),
    );

    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(!project.read(RECORDING).contains("spendgate-run-"));
    project.spendgate("gate --runs 3").assert_exit(0);
    assert_eq!(project.files("start").len(), 1);
}

#[test]
fn a_cache_that_an_earlier_run_warmed_neither_hides_growth_nor_raises_an_alarm() {
    let caching = || Provider::with().cache().start();
    let (provider, mut agent) = (caching(), Agent::cached(spendgate_tests::Api::Anthropic));
    let project = project_with(&provider, &agent);
    project.run_agent().assert_exit(0);
    project.spendgate("baseline refresh --live").assert_exit(0);

    let provider = caching();
    let project = project.upstream(&provider);
    project.judge("gate --live --runs 1").assert_exit(0).run().assert_billed(provider.take_bill());
    let warm = project.judge("gate --live --runs 1");
    warm.assert_exit(0).assert_mentions("already warm").run().assert_billed(provider.take_bill());

    triple_prompt(&mut agent);
    project.agent(&agent).scenario("refund", "[limits]\ntotal_tokens = \"off\"");
    for _cold_then_warm in 0..2 {
        project.spendgate("gate --live").assert_exit(1);
    }
}

#[test]
fn against_a_commit_a_project_that_has_moved_keeps_its_rules() {
    let recorded = Recorded::new(Agent::chat());
    let project = &recorded.project;
    let shell = |line: &str| project.execute(&["sh", "-c", line]);
    shell("mkdir old && mv budgets agent.json old").assert_exit(0);
    commit(project);
    shell("mv old/* .").assert_exit(0);
    recorded.gate_after(triple_prompt);
    project.spendgate("baseline refresh").assert_exit(0);
    recorded.judge("gate --against HEAD").assert_exit(1).assert_mentions("./old/");
    // A hook in a worktree has this variable.
    let line = format!(
        "mv budgets agent.json old && cd old && GIT_DIR=$PWD/../.git {} gate --against HEAD",
        project.binary()
    );
    shell(&line).assert_exit(1);
}

#[test]
fn against_a_commit_that_ignores_the_budgets_is_an_error() {
    let recorded = Recorded::new(Agent::chat());
    commit(recorded.project.write(".gitignore", "budgets/"));
    recorded.project.spendgate("gate --against HEAD").assert_exit(2).assert_mentions("git ignores budgets/");
}

#[test]
fn a_scenario_in_a_subfolder_is_not_overlooked() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("budgets/workspace/Cargo.toml", "[package]\nname = \"shop\"");
    recorded.judge("gate").assert_exit(0);
    recorded
        .project
        .scenario("team/billing", "")
        .spendgate("gate")
        .assert_exit(2)
        .assert_mentions("team/billing.toml");
}
