//! Schemas, and the size of results.

use std::net::TcpListener;

use serde_json::{Value, json};
use spendgate::Check;
use spendgate::Severity::{Fail, Warn};
use spendgate_tests::{Agent, Api, Provider, Reply, items, text};

use crate::support::{Recorded, assert_within, project, project_with};
use crate::tool_play::{Play, Use, assert_quiet, call, found, scenario};

fn defined(parameters: Value, it: Use) -> Play {
    let definition = json!({ "type": "function", "function": { "name": it.0, "parameters": parameters } });
    Play { definitions: vec![definition], ..Play::of([it]) }
}

fn by_id() -> Value {
    json!({ "type": "object", "properties": { "id": { "type": "integer" } }, "required": ["id"] })
}

#[tokio::test]
async fn arguments_are_held_to_the_definition_unless_the_scenario_has_its_own_schema() {
    let get = |arguments| defined(by_id(), call("get", arguments, "ok"));
    assert_quiet(&get(json!({ "id": 7 })).judged("").await);
    let report = get(json!({ "id": "seven" })).judged("").await;
    assert!(found(&report, Check::Contract, Fail).message.contains("at /id"), "{report}");
    found(&get(json!({})).layered().judged("").await, Check::Contract, Fail);

    let own = "[tools.get]\narguments = { properties = { id = { type = \"string\" } } }";
    assert_quiet(&get(json!({ "id": "seven" })).judged(own).await);
    found(&get(json!({ "id": 7 })).judged(own).await, Check::Contract, Fail);
}

#[tokio::test]
async fn a_tool_must_not_run_on_cut_arguments() {
    let cut =
        defined(json!({ "type": "object" }), ("write", r#"{"path":"a","text":"he"#.into(), "ok".into()));
    let report = cut.layered().judged("").await;
    assert!(found(&report, Check::Contract, Fail).message.contains("ran all the same"), "{report}");
}

#[tokio::test]
async fn a_schema_in_geminis_spelling_is_understood() {
    let note = json!({ "type": "STRING", "nullable": true, "enum": ["a"] });
    let schema = json!({ "type": "OBJECT", "properties": { "type": note, "ids": { "type": "ARRAY", "minItems": "1" } } });
    let with = |arguments| defined(schema.clone(), call("get", arguments, "ok"));
    assert_quiet(&with(json!({ "type": null, "ids": [1] })).judged("").await);
    found(&with(json!({ "ids": [] })).judged("").await, Check::Contract, Fail);
}

#[tokio::test]
async fn results_and_errors_each_have_their_schema() {
    let rules = r##"
        [tools.list]
        result = '{"type": "array", "items": {"$ref": "#/$defs/id"}, "$defs": {"id": {"type": ["integer", "null"]}}}'
        error = { type = "object", required = ["error", "code"] }
    "##;
    for layered in [false, true] {
        let judged = async |result| {
            Play { layered, ..Play::of([call("list", json!({}), result)]) }.judged(rules).await
        };
        for good in ["[1, null]", r#"{"error": "busy", "code": 5}"#] {
            assert_quiet(&judged(good).await);
        }
        for (bad, what) in
            [("{}", "a result"), (r#"["1"]"#, "a result"), ("[1,", "not JSON"), ("Error: busy", "an error")]
        {
            let report = judged(bad).await;
            assert!(found(&report, Check::Contract, Fail).message.contains(what), "{report}");
        }
    }
}

#[tokio::test]
async fn a_definition_that_cannot_be_used_warns_and_nothing_is_fetched() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema.json", server.local_addr().unwrap());
    let report = defined(json!({ "$ref": url }), call("get", json!({}), "ok")).judged("").await;
    assert!(found(&report, Check::Contract, Warn).message.contains("get cannot be checked"), "{report}");
    defined(json!({ "$ref": "#" }), call("get", json!({}), "ok")).judged("").await.assert_pass();

    let project = project();
    project.write("schema.json", "{}");
    let file = format!("file://{}", project.path("schema.json").display());
    let references = [url, file].map(|it| format!("result = {{ \"$ref\" = \"{it}\" }}"));
    let others = ["arguments = { type = \"text\" }", "error = '{\"type\": '", "result = 7"].map(String::from);
    for schema in references.into_iter().chain(others) {
        project.scenario("refund", &format!("[tools.get_order]\n{schema}"));
        project
            .spendgate("gate")
            .assert_exit(2)
            .assert_mentions("budgets/refund.toml")
            .assert_mentions("tool `get_order`");
    }
    assert!(server.accept().is_err());
}

#[test]
fn a_changed_definition_that_the_recorded_call_breaks_makes_the_recording_stale() {
    for api in [Api::Chat, Api::Anthropic] {
        let recorded = Recorded::new(Agent::new(api));
        let outcome = recorded.gate_after(|agent| agent.tools[1].parameters["required"] = json!(["reason"]));
        let run = outcome.assert_exit(3).assert_mentions("\"reason\" is a required").run();
        assert!(!run.assert_finding("stale-recording", "inconclusive").has_finding("contract", "fail"));
    }
}

fn log(lines: usize) -> String {
    (0..lines).map(|n| format!("line {n}: the parcel left the depot on time\n")).collect()
}

#[tokio::test]
async fn a_result_is_oversized_only_past_its_tools_limit() {
    let play = |result: String| Play::of([call("read", json!({}), result)]);
    assert_quiet(&play(log(250)).judged("").await);
    found(&play(log(500)).judged("").await, Check::OversizedResult, spendgate::Severity::Warn);
    found(
        &play(log(500)).judged("[tools.read]\nmax_result_tokens = 1_000").await,
        Check::OversizedResult,
        Fail,
    );
    let megabyte = play(format!("Error: {}", log(24_000)));
    let report = megabyte.judged("").await;
    assert!(found(&report, Check::OversizedResult, Fail).message.starts_with("an error of read"), "{report}");
    assert_quiet(&megabyte.judged("[tools.read]\nmax_result_tokens = 1e6").await);
}

/// What a large result is said to cost is what the provider bills less without it.
#[test]
fn an_oversized_result_is_priced_over_the_remaining_turns() {
    for (api, cached) in [(Api::Chat, false), (Api::Anthropic, true)] {
        let run = |result: String| {
            let first = Reply::call("refund", json!({ "order_id": "A1" }));
            let options = Provider::with().plan([vec![first], Reply::lookups(3)].concat());
            let provider = if cached { options.cache() } else { options }.start();
            let mut agent = if cached { Agent::cached(api) } else { Agent::new(api) };
            agent.tools[1].result = result;
            (project_with(&provider, &agent).judge("run -- AGENT"), provider.bill())
        };
        let ((small, without), (large, with)) = (run("ok".into()), run(log(1200)));
        assert!(!small.run().has_finding("oversized-result", "warn"));
        let finding =
            items(&large.run().json["findings"]).iter().find(|it| it["check"] == "oversized-result");
        let message = text(&finding.unwrap()["message"]);
        let figure = |before: &str, after| {
            message
                .split(before)
                .nth(1)
                .unwrap()
                .split(after)
                .next()
                .unwrap()
                .replace(',', "")
                .parse()
                .unwrap()
        };
        assert!(message.contains("over 4 requests"), "{message}");
        assert_within(15.0, figure("cost about ", ' '), (with.input_tokens - without.input_tokens) as f64);
        assert_within(15.0, figure("($", ')'), with.dollars() - without.dollars());
    }
}

#[tokio::test]
async fn an_accepted_breach_excuses_no_other() {
    let rules = "[tools.get]\nresult = { required = ['total'], properties = { note = { type = 'string' } } }";
    let (_folder, scenario) = scenario(rules).await;
    let returning = |result: Value| Play::of([call("get", json!({}), result)]);
    let accepted = returning(json!({ "total": 1, "note": null }));
    scenario.clone().live(1).refresh(async |it| accepted.run(it).await).await.unwrap().assert_pass();
    assert!(found(&accepted.gated(&scenario).await, Check::Contract, Warn).known);
    for other in [json!({ "oops": 1 }), json!({ "note": null })] {
        found(&returning(other).gated(&scenario).await, Check::Contract, Fail);
    }
    let behind_it =
        Play::of([json!({ "total": 1, "note": null }), json!({})].map(|it| call("get", it.clone(), it)));
    found(&behind_it.gated(&scenario).await, Check::Contract, Fail);
}

#[tokio::test]
async fn a_rule_for_an_argument_that_the_tool_lacks_gets_a_warning() {
    let play = defined(by_id(), call("get", json!({ "id": 7 }), "ok"));
    let rule = |key| format!("[workflow]\nnever_called = [{{ tool = 'get', with = {{ {key} = 8 }} }}]");
    assert_quiet(&play.judged(&rule("id")).await);
    assert!(found(&play.judged(&rule("ident")).await, Check::Workflow, Warn).message.contains("`ident`"));
}
