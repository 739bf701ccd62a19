//! Advice on what to cache, and on keeping a prefix stable.

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Tool};

use super::{assert_forecast, assert_twins, classifying, find, marked, returning, sending};
use crate::batch;
use crate::batch::prose;

#[test]
fn a_conversation_is_told_to_mark_its_prefix() {
    let advice = assert_twins("add-cache", &returning(Api::Anthropic, &prose("stock", 20)), |it| {
        it.cache_control = false
    });
    advice.assert_mentions("cache_control").assert_mentions("newest message");
    assert_eq!(find(&advice, "add-cache").unwrap()["may_change_behavior"], false);
}

#[test]
fn separate_calls_are_told_to_mark_only_their_system_prompt() {
    let calls = |system: Value| {
        Vec::from_iter((0..8).map(|n| classifying(system.clone(), prose(&format!("ticket{n}"), 9))))
    };
    let policy = prose("shop", 150);
    let advice = assert_forecast(
        "add-cache",
        sending(&calls(json!(policy))),
        sending(&calls(json!([marked(&policy)]))),
    );
    assert!(!advice.stdout.contains("newest message"), "{advice}");
}

#[test]
fn a_suite_that_marks_its_shared_prompt_passes_and_one_that_marks_in_vain_does_not() {
    let rows = |system: &dyn Fn(usize) -> Value| {
        Vec::from_iter((0..4).map(|n| classifying(system(n), prose(&format!("ticket{n}"), 2))))
    };
    for (topics, exit) in [(1, 0), (4, 1)] {
        let policy = |n: usize| prose(&format!("shop{}", n % topics), 150);
        let (project, provider) = sending(&[]);
        batch::send_as_cases(&project, &rows(&|n| json!(policy(n))));
        project.spendgate("baseline refresh --live").assert_exit(0);
        let then = provider.take_bill();
        batch::send_as_cases(&project, &rows(&|n| json!([marked(&policy(n))])));
        project.judge("gate").assert_exit(exit).assert_mentions("cache writes");
        project.spendgate("baseline refresh --live").assert_exit(0);
        assert_eq!(provider.bill().dollars() > 1.1 * then.dollars(), exit == 1);
    }
}

#[test]
fn a_cache_that_the_recording_cannot_show_asks_for_a_live_refresh() {
    let asking =
        |task: String| json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": task }] });
    let (policy, customer) = (prose("shop", 150), |n| format!("The customer is number {n}.\n"));
    let (project, _provider) = sending(&Vec::from_iter((0..4).map(|n| asking(customer(n) + &policy))));
    project.spendgate("baseline refresh --live").assert_exit(0);
    for (tasks, is_told) in [
        (Vec::from_iter((0..4).map(|n| customer(n) + &policy + "Be brief.")), false),
        (Vec::from_iter((0..4).map(|n| policy.clone() + &customer(n))), true),
    ] {
        batch::send(&project, &Vec::from_iter(tasks.into_iter().map(asking)));
        let gate = project.judge("gate");
        assert_eq!(
            gate.assert_only_prompt_changed().stdout.contains("served from a cache"),
            is_told,
            "{gate}"
        );
    }
}

#[test]
fn a_clock_and_a_shuffle_are_told_to_keep_the_prefix_stable() {
    for api in [Api::Chat, Api::Anthropic] {
        let mended = returning(api, "It is {now}.");
        let advice = assert_twins("stable-prefix", &mended, |it| {
            *it = Agent { system: format!("It is {{now}}.\n{}", it.system), ..returning(api, "") };
        });
        advice.assert_mentions("| It is 20").assert_mentions("could change what the model does");

        let mut mended = Agent::cached(api);
        mended.tools.extend(["a", "b", "c", "d"].map(|name| Tool::new(name, "Does a thing.", "id", "")));
        let advice = assert_twins("stable-prefix", &mended, |it| it.shuffle_tools = true);
        // Dropping all tools but one would end the shuffle too, but that is no reason to drop them.
        assert!(find(advice.assert_mentions("Sort the tools"), "unused-tools").is_none(), "{advice}");
    }
}

#[test]
fn a_template_is_told_to_put_what_varies_last_and_to_mark_the_rest() {
    let policy = prose("shop", 150);
    let customer = |n| format!("The customer is number {n}.\n");
    let calls = |system: &dyn Fn(usize) -> Value| {
        Vec::from_iter((0..8).map(|n| classifying(system(n), format!("Ticket {n}"))))
    };
    let wasteful = calls(&|n| json!(customer(n) + &policy));
    let mended = calls(&|n| json!([marked(&policy), { "type": "text", "text": customer(n) }]));
    let advice = assert_forecast("stable-prefix", sending(&wasteful), sending(&mended));
    assert!(find(advice.assert_mentions("cache_control"), "add-cache").is_none(), "{advice}");

    let asking =
        |task: String| json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": task }] });
    let wasteful = Vec::from_iter((0..8).map(|n| asking(customer(n) + &policy)));
    let mended = Vec::from_iter((0..8).map(|n| asking(policy.clone() + &customer(n))));
    assert_forecast("stable-prefix", sending(&wasteful), sending(&mended));
}
