//! Relative and absolute limits.

use spendgate_tests::{Agent, Outcome};

use crate::support::{Recorded, triple_prompt};

fn gate_with(recorded: &Recorded, limits: &str) -> Outcome {
    recorded.project.scenario("refund", &format!("[limits]\n{limits}"));
    recorded.judge("gate")
}

#[test]
fn a_value_at_an_absolute_limit_passes_and_one_more_fails() {
    let recorded = Recorded::new(Agent::chat());
    let bill = recorded.bill;
    for (metric, value) in [
        ("requests", 3),
        ("tool_calls", 2),
        ("input_tokens", bill.input_tokens),
        ("output_tokens", bill.output_tokens),
        ("total_tokens", bill.total_tokens()),
    ] {
        gate_with(&recorded, &format!("{metric} = {value}")).assert_exit(0);
        let over = gate_with(&recorded, &format!("{metric} = {}", value - 1));
        over.assert_exit(1).run().assert_finding("over-limit", "fail");
    }
}

#[test]
fn a_cost_at_its_limit_passes_and_a_millionth_more_fails() {
    let recorded = Recorded::new(Agent::anthropic());
    let dollars = recorded.bill.dollars();
    gate_with(&recorded, &format!("cost_usd = {dollars:.6}")).assert_exit(0);
    gate_with(&recorded, &format!("cost_usd = {:.6}", dollars - 1e-6)).assert_exit(1);
}

#[test]
fn a_value_at_a_relative_limit_passes() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.agent(&Agent { send_twice: true, ..Agent::chat() });
    let others = "total_tokens = \"+200%\"\ncost_usd = \"+200%\"";

    let doubled = gate_with(&recorded, &format!("requests = \"+100%\"\n{others}"));
    assert_eq!(doubled.assert_exit(0).run().metric("requests"), 6);
    gate_with(&recorded, &format!("requests = \"+99%\"\n{others}")).assert_exit(1);
}

#[test]
fn the_default_allows_ten_percent() {
    let recorded = Recorded::new(Agent::chat());
    let grow_by = |share: usize| {
        recorded.gate_after(|agent| {
            let more = agent.system[..agent.system.len() * share / 100].to_owned();
            agent.system += &more;
        })
    };
    assert!(
        grow_by(6).assert_only_prompt_changed().run().metric("input_tokens") > recorded.bill.input_tokens
    );
    grow_by(25).assert_exit(1);
}

#[test]
fn growth_and_a_maximum_both_apply() {
    let recorded = Recorded::new(Agent::chat());
    recorded.gate_after(triple_prompt).assert_exit(1);
    let gate = |growth: &str, max: f64| {
        gate_with(
            &recorded,
            &format!("total_tokens = \"+300%\"\ncost_usd = {{ growth = \"{growth}\", max = {max:.6} }}"),
        )
    };
    gate("300%", 1.0).assert_only_prompt_changed();
    gate("10%", 1.0).assert_exit(1);
    gate("300%", recorded.bill.dollars()).assert_exit(1);
}

#[test]
fn a_check_can_be_turned_down_to_a_warning() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.scenario("refund", "[checks]\nover-limit = \"warn\"");
    recorded
        .gate_after(triple_prompt)
        .assert_only_prompt_changed()
        .run()
        .assert_finding("over-limit", "warn");
}

#[test]
fn a_cost_limit_on_an_unpriced_model_is_inconclusive() {
    let recorded = Recorded::new(Agent { model: "house-model-x".into(), ..Agent::chat() });
    let unlimited = recorded.judge("gate");
    assert!(unlimited.assert_exit(0).run().json["metrics"]["cost_usd"].is_null(), "{unlimited}");

    let limited = gate_with(&recorded, "cost_usd = 1.0");
    limited.assert_exit(3).assert_mentions("house-model-x").run().assert_finding("unpriced", "inconclusive");
}

#[test]
fn against_a_commit_a_change_cannot_raise_its_own_baseline() {
    let recorded = Recorded::new(Agent::chat());
    for line in ["init", "add .", "-c user.name=Test -c user.email=test@example.invalid commit -m Record"] {
        let words: Vec<_> = ["git"].into_iter().chain(line.split(' ')).collect();
        recorded.project.execute(&words).assert_exit(0);
    }
    recorded.gate_after(triple_prompt).assert_exit(1);
    recorded.project.spendgate("baseline refresh").assert_exit(0);

    recorded.judge("gate").assert_exit(0);
    recorded.judge("gate --against HEAD").assert_exit(1).run().assert_finding("over-limit", "fail");
}
