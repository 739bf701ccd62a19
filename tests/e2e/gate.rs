//! The way from `init` to a gate that passes, fails, and passes again.

use spendgate_tests::{Agent, Project, Provider};

use crate::support::{BASELINE, RECORDING, Recorded, assert_within, project, triple_prompt, true_bill};

/// Takes the project's agent through every step, with the provider stopped once it has been recorded.
pub(crate) fn walk_through(project: Project, agent: Agent) {
    let provider = Provider::start();
    let project = project.upstream(&provider);
    project
        .agent(&agent)
        .spendgate("init refund -- AGENT")
        .assert_exit(0)
        .assert_mentions("baseline refresh");
    let recorded = Recorded::in_project(project, provider, agent);
    assert_eq!(recorded.bill.requests, 3);

    let unchanged = recorded.judge("gate");
    let run = unchanged.assert_exit(0).run().assert_billed(recorded.bill);
    assert_eq!((run.metric("requests"), run.metric("retries"), run.metric("tool_calls")), (3, 0, 2));
    assert!(run.requests().iter().all(|request| request["basis"] == "reported"), "{}", run.json);

    let tripled = recorded.gate_after(triple_prompt);
    let run = tripled.assert_exit(1).run().assert_finding("over-limit", "fail");
    assert!(run.requests().iter().all(|request| request["basis"] == "estimated"), "{}", run.json);

    let before = recorded.project.read(BASELINE);
    recorded
        .project
        .spendgate("baseline refresh")
        .assert_exit(0)
        .assert_mentions("refund")
        .assert_mentions("%");
    assert_ne!(recorded.project.read(BASELINE), before);
    recorded.judge("gate").assert_exit(0);

    let truth = true_bill(recorded.project);
    assert_within(5.0, run.metric("input_tokens") as f64, truth.input_tokens as f64);
}

#[test]
fn chat() {
    walk_through(project(), Agent::chat());
}

#[test]
fn chat_streamed() {
    walk_through(project(), Agent { stream: true, ..Agent::chat() });
}

#[test]
fn anthropic() {
    walk_through(project(), Agent::anthropic());
}

#[test]
fn anthropic_streamed() {
    walk_through(project(), Agent { stream: true, ..Agent::anthropic() });
}

#[test]
fn the_report_follows_the_contract() {
    let recorded = Recorded::new(Agent::chat());
    let outcome = recorded.judge("gate refund");
    let run = outcome.assert_exit(0).run();

    assert_eq!(outcome.report()["format"], 1);
    assert_eq!(outcome.report()["verdict"], "pass");
    assert_eq!(run.json["name"], "refund");
    assert_eq!(run.json["completed"], true);
    assert_eq!(run.requests().len(), 3);
    for (index, (request, exchange)) in run.requests().into_iter().zip(recorded.provider.log()).enumerate() {
        assert_eq!(request["call"], index + 1);
        assert_eq!(request["attempt"], 1);
        assert_eq!(request["model"], "gpt-4o");
        assert_eq!(request["usage"]["input_tokens"], exchange.bill.input_tokens);
        assert_eq!(request["usage"]["output_tokens"], exchange.bill.output_tokens);
    }
    assert_eq!(run.requests()[0]["tool_calls"][0], "get_order");
    assert!(outcome.stdout.contains("refund"), "the summary belongs on stdout\n{outcome}");
}

#[test]
fn a_report_that_cannot_be_written_hides_neither_the_verdict_nor_the_other_reports() {
    let recorded = Recorded::new(Agent::chat());
    let gate = |code: i32, verdict: &str| {
        // A file is in the place of their folder.
        let outcome = recorded.judge("gate --report agent.json/a.md --report b.md --report agent.json/c.xml");
        outcome.assert_exit(code).assert_mentions("agent.json/a.md").assert_mentions("agent.json/c.xml");
        assert!(outcome.stdout.contains(&verdict.to_uppercase()), "{outcome}");
        assert_eq!(outcome.report()["verdict"], verdict);
        assert!(recorded.project.read("b.md").to_lowercase().contains(verdict));
    };
    gate(2, "pass");
    recorded.gate_after(triple_prompt).assert_exit(1);
    gate(1, "fail");
}

#[test]
fn a_gate_writes_nothing_in_budgets() {
    let recorded = Recorded::new(Agent::chat());
    let before = recorded.project.files("budgets");
    assert!(before.contains_key(&recorded.project.path(RECORDING)));

    recorded.gate_after(triple_prompt).assert_exit(1);
    assert_eq!(recorded.project.files("budgets"), before);
}

#[test]
fn a_replay_keeps_the_real_key_from_the_agent() {
    let recorded = Recorded::new(Agent::chat());
    let project = recorded.project.env("OPENAI_API_KEY", "the-real-key");
    let scenario = project.read("budgets/refund.toml");
    let wrapper = r#"command = ["sh", "-c", "echo $OPENAI_API_KEY > seen-key; exec \"$0\"", "#;
    project.write("budgets/refund.toml", scenario.replace("command = [", wrapper));

    project.spendgate("gate").assert_exit(0);
    let seen = project.read("seen-key");
    assert!(!seen.trim().is_empty() && !seen.contains("the-real-key"), "the agent saw {seen:?}");
}

#[test]
fn a_failure_outranks_an_inconclusive_scenario() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.scenario("unrecorded", "");

    let outcome = recorded.gate_after(triple_prompt);
    let verdict = |name: &str| {
        outcome.runs().iter().find(|run| run.json["name"] == name).unwrap().json["verdict"].clone()
    };
    outcome.assert_exit(1);
    assert_eq!([verdict("refund"), verdict("unrecorded")], ["fail", "inconclusive"]);
}
