//! The command line on scenarios that are written in Rust tests.

use serde_json::{Value, json};
use spendgate_tests::Project;

use crate::support::project;

const CLERK: &str = env!("CARGO_BIN_EXE_test-clerk");
const BASELINE: &str = "budgets/baselines/lamps.toml";
const LONGER: &str = "Greet each customer by name, and mention the opening hours and the sale. ";

/// A Cargo project whose tests are one process for each of these scenarios, as under nextest.
fn with_tests(scenarios: &[&str]) -> Project {
    let script = scenarios.iter().map(|name| format!("{CLERK} {name} &\n")).collect::<String>() + "wait";
    let project = project();
    project.write("Cargo.toml", "").write("tests.sh", script).write("paid", "").write(".gitignore", "paid");
    project.write("spendgate.toml", "test_command = ['sh', 'tests.sh']");
    project
}

/// One whose scenario, `lamps`, is recorded and committed.
fn recorded(test: &Value) -> Project {
    let project = with_tests(&["lamps"]);
    change(&project, test)
        .spendgate("baseline refresh --live --chaos")
        .assert_exit(0)
        .assert_mentions(BASELINE);
    assert_eq!(replies_paid(&project), 1);
    project.git("init --initial-branch main");
    project.commit();
    project
}

fn change<'a>(project: &'a Project, test: &Value) -> &'a Project {
    project.write("clerk.json", test.to_string())
}

/// How many replies the provider has billed since this was last asked.
fn replies_paid(project: &Project) -> usize {
    let paid = project.read("paid").lines().count();
    project.write("paid", "");
    paid
}

#[test]
fn the_gate_fails_a_longer_prompt_and_one_more_retry_and_its_comment_names_the_cause() {
    let project = recorded(&json!({}));
    assert_eq!(project.judge("gate --against main").assert_exit(0).run().metric("requests"), 1);
    for (test, cause) in [
        (json!({ "more_rules": LONGER }), "system prompt"),
        (json!({ "more_retries": 1 }), "gets 4 attempts"),
    ] {
        let gate = change(&project, &test).spendgate("gate --against main --report ../cost.md");
        gate.assert_exit(1).assert_mentions("spendgate baseline refresh lamps");
        assert!(project.read("../cost.md").contains(cause), "{gate}");
    }
    assert_eq!(replies_paid(&project), 0);
}

#[test]
fn a_branch_can_raise_neither_its_baseline_nor_the_limit_in_its_test() {
    let project = recorded(&json!({ "growth": 50 }));
    let slightly = json!({ "growth": 50, "more_rules": "Be kind to every customer." });
    change(&project, &slightly).write("budgets/lamps.toml", "checks.changed-prompt = 'warn'").commit();
    project.judge("gate --against main").assert_exit(0);

    let much = json!({ "growth": 5_000, "more_rules": LONGER.repeat(9) });
    change(&project, &much).spendgate("baseline refresh").assert_exit(0);
    project.judge("gate").assert_exit(0);
    let gate = project.judge("gate --against main");
    gate.assert_exit(1)
        .assert_mentions("the limit is +50%")
        .assert_mentions("The test's budget is not the one");
}

#[test]
fn a_scenario_that_no_test_runs_any_more_or_that_two_tests_run_is_no_pass() {
    let project = recorded(&json!({}));
    project
        .write("tests.sh", "true")
        .judge("gate")
        .assert_exit(4)
        .assert_mentions("no test of `sh tests.sh` ran it");
    let broken = project.write("tests.sh", "echo 'error: could not compile' >&2; exit 101").judge("gate");
    broken.assert_exit(4).assert_mentions("could not compile");
    let twice = project.write("tests.sh", format!("{CLERK} lamps; {CLERK} lamps")).judge("gate");
    twice.assert_exit(4).assert_mentions("`gate` is called twice on the scenario lamps");
    project.write("inner/budgets/.keep", "").write("tests.sh", format!("cd inner; {CLERK} lamps"));
    project.judge("gate").assert_exit(4).assert_mentions("the project in inner");
    project.judge("gate --case any").assert_exit(4);
    project.git("rm Cargo.toml spendgate.toml");
    project.judge("gate --against main").assert_exit(3).assert_mentions("scenario-removed");
}

#[test]
fn only_what_has_changed_is_paid_for_and_only_in_the_scenarios_that_are_named() {
    let project = with_tests(&["lamps", "shades"]);
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert_eq!(replies_paid(&project), 2);
    project.spendgate("baseline refresh --live --only-stale").assert_exit(0);
    assert_eq!(project.judge("gate --live --only-stale").assert_exit(0).runs().len(), 2);
    assert_eq!(replies_paid(&project), 0);

    change(&project, &json!({ "more_rules": LONGER }));
    project.spendgate("baseline refresh lamps --live --only-stale").assert_exit(0);
    assert_eq!(replies_paid(&project), 1);
    project.judge("gate lamps").assert_exit(0);
    project.judge("gate").assert_exit(1);
}

#[test]
fn a_cap_holds_over_all_the_test_processes() {
    let project = with_tests(&["a", "b", "c", "d"]);
    let refresh = project.spendgate("baseline refresh --live --max-requests 2");
    assert!(refresh.code != Some(0) && replies_paid(&project) == 2, "{refresh}");
    assert_eq!(project.files("budgets/recordings").len(), 2, "what was paid for is kept");
}

#[test]
fn after_an_interrupt_the_cases_that_had_ended_are_not_paid_for_again() {
    let (project, rows) =
        (with_tests(&["lamps"]), ["Sell bulbs.", "Mend old shades by hand.", "Wrap each gift."]);
    let mut refresh =
        change(&project, &json!({ "rows": rows, "gets_stuck": true })).spawn("baseline refresh --live");
    refresh.wait_until("the last row has its reply", |_| project.path("stuck").exists());
    refresh.interrupt();
    refresh.wait().assert_exit(130).assert_mentions("the run was interrupted");
    assert_eq!(replies_paid(&project), 4);

    change(&project, &json!({ "rows": rows }))
        .spendgate("baseline refresh --live --only-stale")
        .assert_exit(0);
    assert!(replies_paid(&project) <= 2);
    project.judge("gate").assert_exit(0);
}

#[test]
fn a_tests_own_breaker_holds_beside_the_commands_cap() {
    let project = with_tests(&["lamps"]);
    let refresh = change(&project, &json!({ "most_requests": 1 }))
        .spendgate("baseline refresh --live --runs 3 --max-cost 9");
    assert!(refresh.code != Some(0) && replies_paid(&project) == 1, "{refresh}");
}

#[test]
fn chaos_finds_a_bug_in_shards_and_its_profile_brings_it_back() {
    let project = recorded(&json!({}));
    project.judge("chaos --sweep --runs 20").assert_exit(0);
    change(&project, &json!({ "trusts_unfinished_streams": true, "has_no_timeout": true }));
    for shard in 1..=2 {
        project
            .spendgate(&format!("chaos --sweep --shard {shard}/2 --max-time 10m --report ../{shard}.json"));
    }
    let merged = project.spendgate("report ../1.json ../2.json");
    merged.assert_exit(1).assert_mentions("fail [broken-reply-accepted]").assert_mentions("[hung]");
    project
        .judge("chaos lamps --profile chaos-profiles/found/lamps-broken-reply-accepted.toml")
        .assert_exit(1);
    assert_eq!(replies_paid(&project), 0);
}

#[test]
fn a_live_refresh_leaves_a_scripted_scenario_alone() {
    let project = with_tests(&["lamps"]).env("SPENDGATE_REFRESH", "live");
    change(&project, &json!({ "is_scripted": true })).spendgate("baseline refresh").assert_exit(0);
    let stored = project.files("budgets");
    project.spendgate("baseline refresh --live").assert_mentions("it has a script");
    project.execute(&[CLERK, "lamps"]).assert_exit(0);
    assert_eq!((project.files("budgets"), replies_paid(&project)), (stored, 0));
}

#[test]
fn tests_alone_never_rewrite_a_baseline_in_ci_and_the_command_does() {
    let project = recorded(&json!({})).env("CI", "true");
    let stored = project.files("budgets");
    project.execute(&[CLERK, "lamps"]).assert_exit(0);

    change(&project, &json!({ "more_rules": LONGER, "calls_refresh": true }));
    project.execute(&[CLERK, "lamps"]).assert_exit(1).assert_mentions("`refresh` was called on lamps in CI");
    let project = project.env("SPENDGATE_REFRESH", "1");
    change(&project, &json!({ "more_rules": LONGER }));
    project.execute(&[CLERK, "lamps"]).assert_exit(1).assert_mentions("SPENDGATE_REFRESH is set in CI");
    project.judge("gate").assert_exit(1);
    assert_eq!(project.files("budgets"), stored);

    // The command has no use for the test's own `refresh`, which must not keep it from its `gate`.
    change(&project, &json!({ "more_rules": LONGER, "calls_refresh": true }));
    project.spendgate("baseline refresh").assert_exit(0);
    assert_ne!(project.files("budgets"), stored);
}

#[test]
fn the_workflows_install_the_commit_that_the_crate_depends_on() {
    let lock =
        "[[package]]\nname = 'spendgate'\nsource = 'git+https://example.com/spendgate?branch=main#0a1b2c'";
    let project = with_tests(&[]);
    project.write("Cargo.lock", lock).spendgate("init --ci github").assert_exit(0);
    let action = project.read(".github/actions/spendgate/action.yml");
    assert!(action.contains("SOURCE: \"git+https://example.com/spendgate@0a1b2c\""), "{action}");
}
