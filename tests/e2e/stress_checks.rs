//! `constraint-dropped` and `compaction-loop`, outside the ladder.

use serde_json::{Value, json};
use spendgate_tests::provider::Conversation;
use spendgate_tests::{Agent, Api, Outcome, Provider, Reply, Shorten};

use crate::analyze::{jsonl, reply, tool_use};
use crate::stress::{PINNED, constrained};
use crate::support::{Recorded, delegating_agent, delegating_model, project, project_with};

#[test]
fn a_pinned_text_binds_its_own_conversation_only() {
    let provider = Provider::with().model(delegating_model).start();
    let recorded = Recorded::from(provider, delegating_agent(constrained(Api::Chat, None)));
    recorded.project.scenario("refund", PINNED);
    recorded.judge("gate").assert_exit(0);
}

#[test]
fn a_change_cannot_remove_a_constraint_together_with_its_pin() {
    let recorded = Recorded::new(constrained(Api::Chat, None));
    let project = recorded.project.scenario("refund", PINNED);
    for line in ["init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm base"] {
        project.execute(&Vec::from_iter(["git"].into_iter().chain(line.split(' ')))).assert_exit(0);
    }
    project.agent(&Agent::chat()).scenario("refund", "");
    recorded.judge("gate").assert_only_prompt_changed();
    let outcome = recorded.judge("gate --against HEAD");
    outcome
        .assert_exit(1)
        .assert_mentions("is in no request")
        .run()
        .assert_finding("constraint-dropped", "fail");
}

/// Runs an agent that compacts after every turn. Its model looks up four orders, or one four times.
fn compacting(summary_words: usize, advances: bool) -> Outcome {
    let turns = std::sync::atomic::AtomicUsize::new(0);
    let model = move |conversation: &Conversation| {
        if conversation.turn() > 0 {
            return Reply::text(format!("We looked at orders. {}", "More ".repeat(summary_words)));
        }
        match turns.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            turn @ ..4 => {
                Reply::call("get_order", json!({ "order_id": if advances { turn } else { 0 }.to_string() }))
            }
            _ => Reply::text("Done."),
        }
    };
    let mut agent = Agent { history_bytes: Some(2000), ..constrained(Api::Chat, Some(Shorten::Summarise)) };
    agent.tools[0].result = format!("{{arguments}} {}", "detail ".repeat(1000));
    let provider = Provider::with().model(model).start();
    project_with(&provider, &agent).judge("run -- AGENT")
}

#[test]
fn compacting_must_shrink_the_context_and_be_followed_by_new_work() {
    compacting(10, true).assert_exit(0);
    compacting(9000, true).assert_exit(1).run().assert_finding("compaction-loop", "fail");
    let circling = compacting(10, false);
    circling.assert_exit(1).assert_mentions("no new work").run().assert_finding("compaction-loop", "fail");
}

#[test]
fn a_sliding_window_is_not_a_compaction() {
    let provider = Provider::with().plan(Reply::lookups(6)).start();
    let recorded = Recorded::from(provider, constrained(Api::Chat, None));
    let sliding = Agent { history_bytes: Some(700), ..constrained(Api::Chat, Some(Shorten::KeepTask)) };
    recorded.project.agent(&sliding).scenario("refund", &format!("{PINNED}\nmax_compactions = 0"));
    assert!(recorded.judge("gate").assert_exit(0).run().metric("input_tokens") < recorded.bill.input_tokens);
}

/// A transcript with these context sizes, in thousands, which compacts wherever they fall.
fn analysed(sizes: &[u64], budget: &str) -> Outcome {
    let mut lines: Vec<Value> = Vec::new();
    for (at, size) in sizes.iter().enumerate() {
        if at > 0 && *size < sizes[at - 1] {
            lines.push(json!({ "type": "system", "subtype": "compact_boundary", "sessionId": "s" }));
        }
        lines.push(reply(at, size * 1000, tool_use(at, &format!("step{at}"), json!({}))));
    }
    let project = project();
    project
        .write("s.jsonl", jsonl(&lines))
        .write("budget.toml", budget)
        .judge("analyze s.jsonl --budget budget.toml")
}

#[test]
fn a_context_that_stays_near_the_limit_after_each_summary_is_a_loop() {
    let looping = analysed(&[100, 95, 100, 95], "");
    looping.assert_exit(1).assert_mentions("→ 95,000 tokens").run().assert_finding("compaction-loop", "fail");
    analysed(&[100, 20, 100, 20], "").assert_exit(0);
    analysed(&[100, 95, 100, 20, 100, 95], "").assert_exit(0);
}

#[test]
fn compactions_can_be_capped() {
    analysed(&[100, 20, 100, 20], "[context]\nmax_compactions = 2").assert_exit(0);
    let over = analysed(&[100, 20, 100, 20], "[context]\nmax_compactions = 1");
    over.assert_exit(1).run().assert_finding("compaction-loop", "fail");
}
