//! Changes that a gate with no provider must let through.

use serde_json::json;
use spendgate_tests::{Agent, Api, CallOrder, Provider, Reply};

use crate::support::{Recorded, assert_within, delegating_agent, delegating_model, project_with};

const APIS: [Api; 2] = [Api::Chat, Api::Anthropic];

fn reword(agent: &mut Agent) {
    let reworded = agent.system.replace("You are the refund assistant of", "Your job is handling refunds at");
    assert_ne!(reworded, agent.system);
    agent.system = reworded;
}

#[test]
fn no_change_gives_identical_figures_twenty_times() {
    let provider = Provider::with().model(delegating_model).cache().start();
    let agent =
        delegating_agent(Agent { call_order: CallOrder::Concurrent, ..Agent::cached(Api::Anthropic) });
    let recorded = Recorded::from(provider, agent);

    let figures = || recorded.judge("gate").assert_exit(0).run().json["metrics"].clone();
    let first = figures();
    assert_eq!(first["input_tokens"], recorded.bill.input_tokens);
    for _ in 1..20 {
        let next = figures();
        for name in
            ["requests", "retries", "total_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd"]
        {
            assert_eq!(next[name], first[name], "{name}");
        }
    }
}

#[test]
fn a_reworded_prompt() {
    for api in APIS {
        let recorded = Recorded::new(Agent::new(api));
        let outcome = recorded.gate_after(reword);
        assert_within(2.0, outcome.assert_only_prompt_changed().run().dollars(), recorded.bill.dollars());
    }
}

#[test]
fn a_reworded_prompt_on_a_recording_that_began_with_a_warm_cache() {
    for api in APIS {
        let provider = Provider::with().cache().start();
        let agent = Agent::cached(api);
        project_with(&provider, &agent).run_agent().assert_exit(0);
        provider.take_bill();
        let recorded = Recorded::from(provider, agent);
        assert!(recorded.provider.log()[0].bill.cache_read_tokens > 0);

        recorded.judge("gate").assert_exit(0);
        recorded.gate_after(reword).assert_only_prompt_changed();
    }
}

#[test]
fn a_shorter_prompt() {
    for api in APIS {
        let recorded = Recorded::new(Agent::new(api));
        let outcome = recorded.gate_after(|agent| agent.system.truncate(agent.system.len() / 3));
        assert!(
            outcome.assert_only_prompt_changed().run().dollars() < 0.8 * recorded.bill.dollars(),
            "{outcome}"
        );
    }
}

#[test]
fn fresh_ids_and_times_in_tool_results() {
    for api in APIS {
        let mut agent = Agent::new(api);
        agent.tools[0].result = r#"{"trace": "{uuid}", "fetched_at": "{now}", "paid_cents": 4200}"#.into();
        let recorded = Recorded::new(agent);
        recorded.judge("gate").assert_exit(0).run().assert_billed(recorded.bill);
    }
}

#[test]
fn a_mask_of_the_users_own() {
    let mut agent = Agent::chat();
    agent.tools[0].result += " served by otter";
    let recorded = Recorded::new(agent);
    let last_basis = || {
        let outcome =
            recorded.gate_after(|it| it.tools[0].result = it.tools[0].result.replace("otter", "heron"));
        outcome.assert_exit(0).run().requests()[2]["basis"].clone()
    };

    assert_eq!(last_basis(), "estimated");
    recorded.project.scenario("refund", r"masks = ['served by \w+']");
    assert_eq!(last_basis(), "reported");
}

#[test]
fn masks_that_can_match_nothing_hide_what_they_cover_and_no_growth() {
    let mut agent = Agent::chat();
    agent.tools[0].result = r#"{"trace": "{uuid}", "status": "delivered (old)"}"#.into();
    let recorded = Recorded::new(agent);
    recorded.project.scenario("refund", r"masks = ['( \(old\))?', '#*', '~*', '\b']");
    let outcome = recorded.gate_after(|it| it.tools[0].result = it.tools[0].result.replace(" (old)", ""));
    outcome.assert_exit(0).run().assert_billed(recorded.bill);
    recorded.gate_after(|it| it.tools[0].result += &"#~".repeat(2000)).assert_exit(1);
}

#[test]
fn streaming_switched_off_or_on() {
    for api in APIS {
        for stream in [true, false] {
            let recorded = Recorded::new(Agent { stream, ..Agent::new(api) });
            recorded
                .gate_after(|agent| agent.stream = !stream)
                .assert_exit(0)
                .run()
                .assert_billed(recorded.bill);
        }
    }
}

#[test]
fn subagents_finishing_in_another_order() {
    for api in APIS {
        let provider = Provider::with().model(delegating_model).start();
        let recorded = Recorded::from(provider, delegating_agent(Agent::new(api)));
        for order in [CallOrder::Reversed, CallOrder::Concurrent] {
            let outcome = recorded.gate_after(|agent| agent.call_order = order);
            let run = outcome.assert_exit(0).run().assert_billed(recorded.bill);
            assert_eq!((run.metric("requests"), run.metric("retries")), (7, 0));
        }
    }
}

#[test]
fn parallel_tool_results_in_another_order() {
    let both = Reply::call("get_order", json!({ "order_id": "A1" }))
        .and_call("get_order", json!({ "order_id": "B22" }));
    for api in APIS {
        let provider = Provider::with().plan([both.clone(), Reply::text("Both were delivered.")]).start();
        let recorded = Recorded::from(provider, Agent::new(api));
        let outcome = recorded.gate_after(|agent| agent.call_order = CallOrder::Reversed);
        outcome.assert_exit(0).run().assert_billed(recorded.bill);
    }
}
