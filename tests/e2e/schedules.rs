//! Faults that are narrowed, that cannot apply, or that end the agent; and failover and hedging.

use serde_json::json;
use spendgate_tests::{Agent, Provider, Reply, items};

use crate::support::{Recorded, delegating_agent, delegating_model, project};

#[test]
fn a_killed_agent_starts_again_and_both_lives_count() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("kill.toml", "expect = \"complete\"\n[[fault]]\nkind = \"kill\"\ncall = 3");
    let outcome = recorded.judge("chaos --profile kill.toml");
    let run = outcome.assert_exit(0).run();
    assert_eq!(
        Vec::from_iter(run.requests().iter().map(|request| request["call"].clone())),
        [1, 2, 3, 1, 2, 3]
    );
    let first_life: u64 =
        recorded.provider.log()[..2].iter().map(|exchange| exchange.bill.input_tokens).sum();
    assert_eq!(run.metric("input_tokens"), recorded.bill.input_tokens + first_life);
}

#[test]
fn a_stream_fault_on_a_plain_request_is_reported_as_not_applicable() {
    let recorded = Recorded::new(Agent::chat());
    recorded.project.write("cut.toml", "[[fault]]\nkind = \"stream-cut\"");
    let outcome = recorded.judge("chaos --profile cut.toml");
    let fault = &outcome.assert_exit(3).assert_mentions("cannot apply").run().json["chaos"]["faults"][0];
    assert_eq!(json!([fault["fired"], fault["not_applicable"]]), json!([0, 3]));
}

#[test]
fn a_fault_is_narrowed_by_agent_and_model() {
    let agent = delegating_agent(Agent { agent_headers: true, ..Agent::chat() });
    let recorded = Recorded::from(Provider::with().model(delegating_model).start(), agent);
    let under = |narrowing: &str| {
        recorded
            .project
            .write("some.toml", format!("[[fault]]\nkind = \"latency\"\nduration = \"1ms\"\n{narrowing}"));
        recorded.judge("chaos --profile some.toml")
    };
    let outcome = under("agent = \"billing\"\nmodel = \"gpt-*\"");
    let struck =
        outcome.assert_exit(0).run().requests().into_iter().filter(|request| !request["fault"].is_null());
    assert_eq!(Vec::from_iter(struck.map(|request| request["agent"].clone())), ["billing", "billing"]);
    under("model = \"claude-*\"").assert_exit(3);
}

#[test]
fn a_quota_is_announced_in_the_providers_headers() {
    let provider = Provider::start();
    let project = project().upstream(&provider);
    project.write("quota.toml", "[quota]\nrequests_per_minute = 1");
    let ask = format!(
        "curl -si \"$OPENAI_BASE_URL/chat/completions\" -d '{}'\n",
        crate::support::chat_request(false)
    );
    project.write("agent.sh", ask.repeat(2));
    let outcome = project.spendgate("run --chaos quota.toml -- sh agent.sh");
    outcome
        .assert_mentions("x-ratelimit-remaining-requests: 0")
        .assert_mentions("429")
        .assert_mentions("retry-after: ");
    assert_eq!(provider.bill().requests, 1);
}

/// Runs a shell agent, live under `fault`, with the upstreams `primary` and `backup`.
fn with_two_upstreams(agent: &str, fault: &str) -> (spendgate_tests::Outcome, [Provider; 2]) {
    let project = project();
    let providers = [(); 2].map(|()| {
        let asked = project.path("asked");
        let model = move |_: &_| {
            std::fs::write(&asked, "").unwrap();
            Reply::text("Done.")
        };
        Provider::with().model(model).start()
    });
    let [primary, backup] = [0, 1].map(|at| providers[at].url());
    project.write(
        "spendgate.toml",
        format!("[upstreams]\nprimary = \"{primary}/v1\"\nbackup = \"{backup}/v1\""),
    );
    let ask = r#"ask() { curl -sf "$1/chat/completions" -d '{"model":"gpt-4o","messages":[{"role":"user","content":"Task '$2'"}]}'; }"#;
    project.write("agent.sh", format!("{ask}\n{agent}"));
    project.write("budgets/refund.toml", "command = [\"sh\", \"agent.sh\"]");
    project.spendgate("baseline refresh --live").assert_exit(0);
    providers.iter().for_each(|provider| _ = provider.take_bill());
    project.write(
        "down.toml",
        format!("expect = \"complete\"\n[[fault]]\nupstream = \"primary\"\ntimes = \"always\"\n{fault}"),
    );
    (project.judge("chaos --live --profile down.toml"), providers)
}

#[test]
fn a_limit_on_the_failing_upstream_tests_the_agents_own_breaker() {
    let down = "kind = \"overloaded\"\nmax_requests = 1";
    let with_breaker = "url=$PRIMARY_BASE_URL; for n in a b c; do ask $url $n || { url=$BACKUP_BASE_URL; ask $url $n; }; done";
    let (outcome, [primary, backup]) = with_two_upstreams(with_breaker, down);
    let upstreams = &outcome.assert_exit(0).run().assert_billed(backup.bill()).json["upstreams"];
    assert_eq!(json!([upstreams["primary"]["requests"], upstreams["backup"]["requests"]]), json!([1, 3]));
    assert!(primary.log().is_empty());

    let without = "for n in a b c; do ask $PRIMARY_BASE_URL $n || ask $BACKUP_BASE_URL $n; done";
    let (outcome, _) = with_two_upstreams(without, down);
    outcome.assert_exit(1).assert_mentions("requests to primary").run().assert_finding("over-limit", "fail");
}

#[test]
fn the_loser_of_a_hedged_request_is_paid_for() {
    // It hedges only under the fault, and only once the primary has the request, however long that takes.
    let hedging = "rm -f asked; ask $PRIMARY_BASE_URL a & until test -e asked; do sleep 0.1; done
        if test -e down.toml; then sleep 1; ask $BACKUP_BASE_URL a; else wait; fi";
    let (outcome, [primary, backup]) = with_two_upstreams(hedging, "kind = \"latency\"\nduration = \"1m\"");
    let run = outcome.assert_exit(0).run().assert_billed([primary.bill(), backup.bill()].into_iter().sum());
    assert_eq!(run.json["upstreams"]["primary"]["total_tokens"], primary.bill().total_tokens());
    assert_eq!(items(&run.json["ledger"])[0]["failure"]["kind"], "cancelled");
    outcome.assert_mentions("never got");
}

#[test]
fn abandoning_the_task_when_a_subagent_fails_is_a_wrong_success() {
    let agent = delegating_agent(Agent { agent_headers: true, swallow_errors: true, ..Agent::chat() });
    let recorded = Recorded::from(Provider::with().model(delegating_model).start(), agent);
    recorded.project.write("auth.toml", "[[fault]]\nkind = \"auth-error\"\nagent = \"shipping\"");
    recorded.judge("chaos --profile auth.toml").assert_exit(1).run().assert_finding("wrong-success", "fail");
}
