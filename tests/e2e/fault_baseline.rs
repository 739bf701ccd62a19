//! The baseline under faults: what the gate and chaos make of it, and how it is kept.

use spendgate_tests::{Agent, Outcome, Project, Provider, Reply, items, text};

use crate::support::{project_with, triple_prompt};

const FILE: &str = "budgets/baselines/refund.faults.jsonl";
const STORE: &str = "baseline refresh --chaos --jobs 16";
const GATE: &str = "gate --jobs 6";
const WORSE: &str = "worse-under-faults";

fn careful() -> Agent {
    Agent { model: "gpt-4o-mini".into(), states_timeout: true, ..Agent::chat() }
}

fn with_one_more_retry() -> Agent {
    Agent { more_retries: 1, ..careful() }
}

/// A project whose agent makes one call, with both of its baselines stored.
fn stored(agent: &Agent) -> (Project, Provider) {
    let provider = Provider::with().plan([Reply::text("Order A1 was refunded last week.")]).start();
    let project = project_with(&provider, agent);
    project.scenario("refund", "parallel = true");
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("refund --chaos");
    provider.take_bill();
    project.spendgate(STORE).assert_exit(0).assert_mentions(FILE);
    assert!(provider.log().is_empty(), "storing it called the provider");
    (project, provider)
}

#[track_caller]
fn what_is_worse(gate: &Outcome) -> &str {
    let findings = items(&gate.assert_exit(1).run().json["findings"]);
    let finding = findings.iter().find(|finding| finding["check"] == WORSE);
    text(&finding.unwrap_or_else(|| panic!("{gate}"))["message"])
}

#[test]
fn one_more_retry_fails_the_gate_until_the_command_that_it_advises_is_run() {
    let (project, provider) = stored(&careful());
    project.judge(GATE).assert_exit(0).assert_mentions("In 6 runs under faults");

    let gate = project.agent(&with_one_more_retry()).judge(GATE);
    let worse = what_is_worse(&gate);
    assert!(worse.contains("(gpt-4o-mini) gets 4 attempts, where the baseline has 3"), "{gate}");
    gate.assert_mentions("spendgate baseline refresh refund --chaos");

    project.spendgate(STORE).assert_exit(0).assert_mentions("became dearer");
    project.judge(GATE).assert_exit(0);
    project.agent(&careful()).judge(GATE).assert_exit(0);
    assert!(provider.log().is_empty());
}

#[test]
fn a_dearer_fallback_fails_the_gate_and_a_longer_prompt_within_its_limit_does_not() {
    let mut agent = Agent { fallback: Some("gpt-4.1-nano".into()), ..careful() };
    let (project, _provider) = stored(&agent);
    let gate = project.agent(&Agent { fallback: Some("gpt-4o".into()), ..agent.clone() }).judge(GATE);
    assert!(what_is_worse(&gate).contains("times as much as undisturbed"), "{gate}");

    triple_prompt(&mut agent);
    project.agent(&agent).spendgate("baseline refresh").assert_exit(0);
    project.judge(GATE).assert_exit(0);
}

#[test]
fn a_branch_cannot_raise_its_own_baseline_under_faults_or_delete_it() {
    let (project, _provider) = stored(&careful());
    project.git("init --initial-branch main");
    project.commit().git("switch --create change");
    project.agent(&with_one_more_retry()).spendgate(STORE).assert_exit(0);
    what_is_worse(&project.judge(&format!("{GATE} --against main")));

    std::fs::remove_file(project.path(FILE)).unwrap();
    what_is_worse(&project.judge(&format!("{GATE} --against main")));
}

#[test]
fn chaos_passes_a_stored_finding_and_fails_a_new_one() {
    const QUICK: &str = "chaos --quick --jobs 16";
    let (project, _provider) = stored(&careful());
    let careless = Agent { swallow_errors: true, ..careful() };
    project.agent(&careless).judge(QUICK).assert_exit(1).assert_mentions("fail [wrong-success]");
    let gate = project.judge(GATE);
    assert!(what_is_worse(&gate).contains("has a new finding, `wrong-success`"), "{gate}");

    project.spendgate(STORE).assert_exit(0).assert_mentions("now known");
    project.judge(QUICK).assert_exit(0).assert_mentions("known [wrong-success]");

    let worse = project.agent(&Agent { more_retries: 2, ..careless }).judge(QUICK);
    worse.assert_exit(1).assert_mentions("fail [worse-under-faults]");
    assert!(!worse.stdout.contains("fail [wrong-success]"), "{worse}");
}

#[test]
fn a_live_refresh_keeps_it_up_to_date_and_pays_for_no_run_under_a_fault() {
    let (project, provider) = stored(&careful());
    let refresh = project.agent(&with_one_more_retry()).spendgate("baseline refresh --live --jobs 16");
    refresh.assert_exit(0).assert_mentions("became dearer");
    assert_eq!(provider.log().len(), 1, "{refresh}");
    project.judge(GATE).assert_exit(0);
}

#[test]
fn its_file_may_have_other_line_ends_and_a_damaged_one_is_named() {
    let (project, _provider) = stored(&careful());
    let clean = project.read(FILE);
    project.write(FILE, format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")));
    what_is_worse(&project.agent(&with_one_more_retry()).judge(GATE));

    project.write(FILE, &clean[..clean.len() - 9]);
    project.spendgate(GATE).assert_exit(2).assert_mentions(FILE).assert_mentions("refresh --chaos");
    project.spendgate(STORE).assert_exit(0);
    project.judge(GATE).assert_exit(0);

    std::fs::rename(project.path("budgets/refund.toml"), project.path("budgets/other.toml")).unwrap();
    project.spendgate("baseline prune").assert_exit(0);
    assert!(!project.path(FILE).exists());
}
