//! The breaker stops a runaway before it spends.

use std::time::Duration;

use serde_json::json;
use spendgate_tests::{Agent, Api, Mishap, Provider, Reply, Retry};

use crate::support::{Recorded, assert_within, project_with};

/// A provider whose model would look up orders a hundred times.
fn runaway() -> Provider {
    Provider::with().plan(Reply::lookups(100)).start()
}

#[test]
fn max_requests_allows_that_many_and_its_refusal_is_not_retried() {
    for api in [Api::Chat, Api::Anthropic] {
        let provider = runaway();
        let outcome = project_with(&provider, &Agent::new(api)).judge("run --max-requests 4 -- AGENT");
        outcome.assert_exit(1).assert_mentions("status 429").assert_mentions("insufficient_quota");
        let run = outcome.run().assert_finding("breaker-open", "fail").assert_billed(provider.bill());
        assert_eq!((provider.log().len(), run.metric("requests")), (4, 5));
    }
}

#[test]
fn max_tokens_stops_short_of_the_cap() {
    let provider = runaway();
    let outcome = project_with(&provider, &Agent::chat()).judge("run --max-tokens 20000 -- AGENT");
    outcome.assert_exit(1).run().assert_finding("breaker-open", "fail").assert_billed(provider.bill());
    assert!((15_000..=20_000).contains(&provider.bill().total_tokens()), "{:?}", provider.bill());
}

#[test]
fn max_cost_stops_short_of_the_cap() {
    let provider = runaway();
    let outcome = project_with(&provider, &Agent::chat()).judge("run --max-cost 0.10 -- AGENT");
    outcome.assert_exit(1).run().assert_finding("breaker-open", "fail").assert_billed(provider.bill());
    assert!((0.075..=0.10).contains(&provider.bill().dollars()), "{:?}", provider.bill());
}

#[test]
fn a_run_under_its_caps_is_left_alone() {
    let provider = Provider::start();
    let project = project_with(&provider, &Agent::chat());
    let outcome = project.judge("run --max-cost 1 --max-tokens 50000 --max-requests 3 -- AGENT");
    outcome.assert_exit(0).run().assert_billed(provider.bill());
}

fn cut_streams_are_metered_and_capped(api: Api) {
    let answer = "Your refund is on its way, and it should reach your account within five working days. ";
    let provider =
        Provider::with().plan([Reply::text(answer.repeat(20))]).mishap(|_| Some(Mishap::Cut)).start();
    let agent = Agent { stream: true, retry: Retry::Endless, ..Agent::new(api) };

    let project = project_with(&provider, &agent);
    project.judge("run --max-cost 0.05 -- AGENT").assert_exit(1).run().assert_finding("breaker-open", "fail");
    let bill = provider.take_bill();
    assert!(bill.requests >= 1 && bill.dollars() <= 0.055, "{bill:?}");

    let outcome = project.judge("run --max-requests 5 -- AGENT");
    let run = outcome.assert_exit(1).run().assert_finding("breaker-open", "fail");
    let bill = provider.bill();
    assert_within(10.0, run.dollars(), bill.dollars());
    assert_within(10.0, run.metric("total_tokens") as f64, bill.total_tokens() as f64);
    assert_ne!(run.requests()[0]["basis"], "reported");
}

#[test]
fn cut_chat_streams_are_metered_and_capped() {
    cut_streams_are_metered_and_capped(Api::Chat);
}

#[test]
fn cut_anthropic_streams_are_metered_and_capped() {
    cut_streams_are_metered_and_capped(Api::Anthropic);
}

#[test]
fn sixty_four_callers_at_once_cannot_race_past_the_cap() {
    // Slow replies keep the first requests in flight together. Those alone would cost about $0.09.
    let provider = Provider::with().delay(Duration::from_millis(500)).start();
    let project = project_with(&provider, &Agent { callers: 64, ..Agent::chat() });

    let outcome = project.judge("run --max-cost 0.04 -- AGENT");
    let bill = provider.bill();
    outcome.assert_exit(1).run().assert_finding("breaker-open", "fail").assert_billed(bill);
    // No output here is long, so nothing excuses passing the cap.
    assert!(bill.requests > 1 && bill.dollars() <= 0.04, "{bill:?}");
}

#[test]
fn an_agent_that_swallows_the_refusal_and_exits_0_still_fails() {
    let provider = runaway();
    let project = project_with(&provider, &Agent { swallow_errors: true, ..Agent::chat() });
    project
        .judge("run --max-requests 2 -- AGENT")
        .assert_exit(1)
        .run()
        .assert_finding("breaker-open", "fail");
    assert_eq!(provider.bill().requests, 2);
}

#[test]
fn one_cap_covers_all_the_runs_of_a_command() {
    let provider = Provider::start();
    let recorded = Recorded::new(Agent::chat());
    let (project, one_run) = (recorded.project.upstream(&provider), recorded.bill);

    project.spendgate("gate --live --runs 5 --max-requests 15").assert_exit(0);
    assert_eq!(provider.take_bill().requests, 15);

    let outcome = project.judge("gate --live --runs 5 --max-requests 7");
    assert!(
        outcome.assert_exit(3).runs().iter().any(|run| run.has_finding("breaker-open", "inconclusive")),
        "{outcome}"
    );
    assert_eq!(provider.take_bill().requests, 7);

    let cap = 4.0 * one_run.dollars();
    project.spendgate(&format!("gate --live --runs 10 --max-cost {cap:.6}")).assert_exit(3);
    let spent = provider.bill().dollars();
    assert!(one_run.dollars() < spent && spent <= cap, "spent {spent} under a cap of {cap}");
}

#[test]
fn a_live_gate_has_a_cap_by_default() {
    const GIVES_UP_AT: usize = 200;
    let provider = Provider::with()
        .model(|conversation| {
            Reply::call("get_order", json!({ "order_id": conversation.turn().to_string() }))
        })
        .start();
    let project = Recorded::new(Agent::chat()).project.upstream(&provider);
    project.agent(&Agent { stop_after: Some(GIVES_UP_AT), ..Agent::chat() });

    project.judge("gate --live").assert_exit(1).run().assert_finding("breaker-open", "fail");
    assert!((3..GIVES_UP_AT / 2).contains(&provider.log().len()), "{:?}", provider.bill());
}
