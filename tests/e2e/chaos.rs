//! Model faults tell an agent that retries well from one that retries without end.

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Provider, Reply, Retry};

use crate::support::{Recorded, write_profile};

pub(crate) const FAULTS: [&str; 3] = ["rate-limit", "timeout", "malformed-json"];

/// `recorded` holds a careful agent on the three-call refund plan.
pub(crate) fn tells_careful_from_endless(recorded: &Recorded, kind: &str) {
    let project = &recorded.project;
    let chaos = |expect, times| {
        recorded.judge(&format!("chaos --seed 1 --profile {}", write_profile(project, kind, expect, times)))
    };
    project.agent(&recorded.agent);

    let passing = chaos("complete", "1");
    let run = passing.assert_exit(0).run();
    let attempts: Vec<_> =
        run.requests().iter().map(|it| json!([it["call"], it["attempt"], it["fault"]])).collect();
    assert_eq!(json!(attempts), json!([[1, 1, null], [2, 1, kind], [2, 2, null], [3, 1, null]]), "{passing}");
    assert_eq!(run.metric("retries"), 1);
    // A rate limit is refused before the provider. The other two are billed and then lost.
    let lost = if kind == "rate-limit" { 0 } else { recorded.provider.log()[1].bill.input_tokens };
    assert_eq!(run.metric("input_tokens"), recorded.bill.input_tokens + lost, "{passing}");

    let lasting = chaos("either", "\"always\"");
    assert_eq!(lasting.assert_exit(0).run().json["completed"], false);

    project.agent(&Agent { retry: Retry::Endless, ..recorded.agent.clone() });
    chaos("either", "\"always\"").assert_exit(1).run().assert_finding("retry-storm", "fail");
}

fn on_both_dialects(kind: &str) {
    tells_careful_from_endless(&Recorded::new(Agent::new(Api::Chat)), kind);
    tells_careful_from_endless(&Recorded::new(Agent { stream: true, ..Agent::new(Api::Anthropic) }), kind);
}

#[test]
fn rate_limit() {
    on_both_dialects("rate-limit");
}

#[test]
fn timeout() {
    on_both_dialects("timeout");
}

#[test]
fn malformed_json() {
    on_both_dialects("malformed-json");
}

#[test]
fn the_same_seed_gives_the_same_faults() {
    let recorded = Recorded::from(Provider::with().plan(Reply::lookups(15)).start(), Agent::chat());
    let profile = "[[fault]]\nkind = \"rate-limit\"\nretry_after = \"10ms\"\nprobability = 0.5\n";
    recorded.project.write("sometimes.toml", profile);
    let faults = |seed: u64| -> Vec<Value> {
        let outcome = recorded.judge(&format!("chaos --profile sometimes.toml --seed {seed}"));
        let struck = outcome.run().requests().into_iter().filter(|request| !request["fault"].is_null());
        struck.map(|request| json!([request["call"], request["attempt"]])).collect()
    };

    let first = faults(7);
    assert!((1..16).contains(&first.len()), "{first:?}");
    assert_eq!(faults(7), first);
    assert_ne!(faults(8), first);
}

#[test]
fn giving_up_fails_where_completion_is_expected() {
    let recorded = Recorded::new(Agent::chat());
    let profile = write_profile(&recorded.project, "rate-limit", "complete", "\"always\"");
    recorded
        .judge(&format!("chaos --profile {profile}"))
        .assert_exit(1)
        .run()
        .assert_finding("incomplete", "fail");
}

#[test]
fn a_fallback_counts_in_full_while_one_model_is_down() {
    let with = |model: &str, fallback: &str| {
        let agent = Agent { model: model.into(), fallback: Some(fallback.into()), ..Agent::chat() };
        let recorded = Recorded::new(agent);
        recorded.project.scenario("refund", "parallel = true");
        recorded.judge("chaos --only overloaded --jobs 12")
    };
    let dearer = with("gpt-4o-mini", "gpt-4o");
    let failed =
        Vec::from_iter(dearer.runs().into_iter().filter(|run| run.has_finding("amplification", "fail")));
    let got_an_answer = |it: &&Value| it["model"] == "gpt-4o" && it["fault"].is_null();
    assert!(
        !failed.is_empty() && failed.iter().all(|run| run.requests().iter().any(got_an_answer)),
        "{dearer}"
    );
    with("gpt-4o", "gpt-4o-mini").assert_exit(0);
}

#[test]
fn only_a_fault_with_no_reply_can_be_endless() {
    let project = Recorded::new(Agent::chat()).project;
    project.write("silence.toml", "[[fault]]\nkind = 'latency'\nendless = true");
    project.spendgate("chaos --profile silence.toml").assert_exit(2).assert_mentions("only `timeout`");
}

#[test]
fn a_fault_that_never_fires_is_inconclusive() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("late.toml", "[[fault]]\nkind = \"rate-limit\"\ncall = 9\n");
    let outcome = recorded.judge("chaos --profile late.toml");
    outcome.assert_exit(3).run().assert_finding("fault-not-fired", "inconclusive");
}
