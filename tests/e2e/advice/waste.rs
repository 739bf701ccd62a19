//! Advice on what need not be sent: repeated requests, unused tools and large results.

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Provider, text};

use super::{assert_twins, classifying, find, looking_up, marked, returning, spare_tools};
use crate::batch::prose;
use crate::support::project;

#[test]
fn a_request_that_is_sent_twice_is_named() {
    for agent in [Agent::chat(), Agent::cached(Api::Anthropic)] {
        assert_twins("repeated-request", &agent, |it| it.send_twice = true)
            .assert_mentions("6 of 12 requests");
    }
}

#[test]
fn tools_that_nothing_calls_are_named_with_a_warning() {
    for mut agent in [Agent::chat(), Agent::cached(Api::Anthropic)] {
        agent.tools.truncate(1);
        let advice = assert_twins("unused-tools", &agent, |it| it.tools.extend(spare_tools()));
        advice.assert_mentions("12 tools").assert_mentions("could change what the model does");
    }
}

#[test]
fn a_tool_that_another_scenario_calls_is_not_unused() {
    let mut agent = Agent::chat();
    agent.tools[1].description = prose("refund", 80);
    let (project, _provider) = looking_up(&agent);
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(find(&project.judge("advise refund"), "unused-tools").is_some());

    let refunding = Provider::start();
    let project = project.upstream(&refunding);
    project.scenario("other", "").spendgate("baseline refresh other --live").assert_exit(0);
    assert!(find(&project.judge("advise refund"), "unused-tools").is_none());
}

#[test]
fn a_tool_is_unused_only_once_a_real_model_has_been_offered_it() {
    let mut agent = Agent::chat();
    agent.tools[1].description = prose("refund", 80);
    let (project, _provider) = looking_up(&agent);
    let unused = |line: &str| {
        let outcome = project.judge(line);
        text(&find(&outcome, "unused-tools").unwrap_or_else(|| panic!("{outcome}"))["message"]).to_owned()
    };
    assert!(unused("baseline refresh --live").starts_with("1 tool "));

    agent.tools.extend(spare_tools());
    project.agent(&agent);
    for line in ["baseline refresh", "advise", "gate"] {
        assert!(unused(line).starts_with("1 tool "), "{line}");
    }
    for line in ["baseline refresh --live", "advise"] {
        assert!(unused(line).starts_with("13 tools "), "{line}");
    }
}

#[test]
fn a_script_cannot_show_that_a_tool_is_unused() {
    let mut agent = Agent::chat();
    agent.tools.extend(spare_tools());
    let project = project();
    let script = "[[reply]]\ntool_calls = [{ name = 'get_order', arguments = { order_id = 'A1' } }]\n[[reply]]\ntext = 'Done'";
    project.agent(&agent).scenario("refund", "script = 'script.toml'").write("script.toml", script);
    for line in ["baseline refresh", "advise"] {
        let outcome = project.judge(line);
        assert!(
            outcome.run().metric("requests") == 2 && find(&outcome, "unused-tools").is_none(),
            "{outcome}"
        );
    }
}

#[test]
fn a_namespace_whose_tool_is_called_and_a_clients_header_get_no_advice() {
    let namespace = |name: &str, tool: &str| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": tool, "description": prose(tool, 30) }] });
    let called = json!({ "type": "function_call", "call_id": "c1", "namespace": "shop", "name": "get_order", "arguments": "{}" });
    let with_namespaces = |n: usize| {
        let tools = [namespace("shop", "get_order"), namespace("spare", "nap")];
        let request = json!({ "model": "gpt-4o", "tools": tools, "input": format!("Task {n}") });
        (
            "openai.com/v1/responses",
            request,
            json!({ "status": "completed", "output": [called], "usage": { "input_tokens": 950, "output_tokens": 9 } }),
        )
    };
    let with_header = |n: usize| {
        let header =
            json!({ "type": "text", "text": format!("x-anthropic-billing-header: cc_version=2.{n};") });
        let request = classifying(json!([header, marked(&prose("shop", 150))]), format!("Task {n}"));
        let content = json!([{ "type": "text", "text": "Done." }]);
        (
            "anthropic.com/v1/messages",
            request,
            json!({ "content": content, "stop_reason": "end_turn", "usage": { "input_tokens": 2200, "output_tokens": 2 } }),
        )
    };
    let entry = |(url, request, reply): (&str, Value, Value)| {
        json!({
            "request": { "method": "POST", "url": format!("https://api.{url}"), "postData": { "text": request.to_string() } },
            "response": { "status": 200, "content": { "text": reply.to_string() } },
        })
    };
    let entries = Vec::from_iter((0..4).map(with_namespaces).chain((0..4).map(with_header)).map(entry));
    let advice = project()
        .write("run.har", json!({ "log": { "entries": entries } }).to_string())
        .judge("advise run.har");
    advice.assert_mentions("1 tool (spare) is never called").assert_mentions("The shop order needs");
    assert!(!advice.stdout.contains("billing-header"), "{advice}");
}

#[test]
fn a_large_result_is_capped() {
    // A sentence has 14 tokens.
    for api in [Api::Chat, Api::Anthropic] {
        let advice = assert_twins("cap-result", &returning(api, &prose("stock", 71)), |it| {
            *it = returning(api, &prose("stock", 400))
        });
        advice.assert_mentions("get_order").assert_mentions("sent 5 times");
    }
}

#[test]
fn indentation_escapes_and_base64_are_named() {
    let rows = Value::from_iter(
        (0..25).map(|n| json!({ "id": n, "item": "garden ladder", "stock": { "north": n, "south": 7 } })),
    );
    let russian = "Заказ доставлен вовремя, и покупатель им доволен. ".repeat(12);
    let escaped = |c: char| if c.is_ascii() { c.to_string() } else { format!("\\u{:04x}", c as u32) };
    let alphabet = Vec::from_iter(('A'..='Z').chain('a'..='z').chain('0'..='9'));
    let noise =
        std::iter::successors(Some(1_u32), |it| Some(it.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    let data = String::from_iter(noise.take(2000).map(|it| alphabet[(it >> 16) as usize % 62]));
    for (wasteful, mended, fix) in [
        (format!("{rows:#}"), rows.to_string(), "separators"),
        (russian.chars().map(escaped).collect(), russian, "ensure_ascii"),
        (format!("photo: {data}"), "photo: ".into(), "base64"),
    ] {
        assert_twins("compact-text", &returning(Api::Chat, &mended), |it| {
            *it = returning(Api::Chat, &wasteful)
        })
        .assert_mentions(fix);
    }
}
