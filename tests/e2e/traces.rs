//! `analyze` and `advise` on OpenTelemetry traces.

mod libraries;

use serde_json::{Value, json};
use spendgate_tests::{Outcome, items};

use crate::analyze::jsonl;
use crate::analyze_recorders::gzip;
use crate::support::project;

/// The first of June 2026, in seconds.
const START: u64 = 1_780_272_000;

/// A span of one second, which starts `second` seconds into the file. `attributes` is a plain object.
pub(crate) fn span(id: u64, second: u64, attributes: Value) -> Value {
    let typed = |(key, value): (&String, &Value)| match value {
        Value::Number(number) => json!({ "key": key, "value": { "intValue": number.to_string() } }),
        Value::String(text) => json!({ "key": key, "value": { "stringValue": text } }),
        other => json!({ "key": key, "value": { "stringValue": other.to_string() } }),
    };
    json!({
        "traceId": "ab".repeat(16), "spanId": format!("{id:016x}"), "name": "work",
        "startTimeUnixNano": format!("{}000000000", START + second),
        "endTimeUnixNano": format!("{}000000000", START + second + 1),
        "attributes": Vec::from_iter(attributes.as_object().unwrap().iter().map(typed)),
    })
}

pub(crate) fn export(library: &str, spans: &[Value]) -> Value {
    json!({ "resourceSpans": [{ "resource": {}, "scopeSpans": [{ "scope": { "name": library }, "spans": spans }] }] })
}

pub(crate) fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// The attributes of a call in the standard convention.
pub(crate) fn chat(input: u64, output: u64) -> Value {
    json!({
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output,
    })
}

fn with_id(id: &str, attributes: Value) -> Value {
    with(attributes, json!({ "gen_ai.response.id": id }))
}

fn under(parent: u64, span: Value) -> Value {
    with(span, json!({ "parentSpanId": format!("{parent:016x}") }))
}

fn analyze(exports: &[Value]) -> Outcome {
    project().write("traces.jsonl", jsonl(exports)).judge("analyze traces.jsonl")
}

/// The requests, input tokens and output tokens of all the runs.
pub(crate) fn totals(outcome: &Outcome) -> [u64; 3] {
    ["requests", "input_tokens", "output_tokens"]
        .map(|name| outcome.runs().iter().map(|run| run.metric(name)).sum())
}

fn under_limits(exports: &[Value], limits: &str) -> Outcome {
    let project = project();
    project.write("traces.jsonl", jsonl(exports)).write("limits.toml", format!("[limits]\n{limits}"));
    project.judge("analyze traces.jsonl --budget limits.toml")
}

#[test]
fn every_convention_gives_the_same_bill() {
    const MODEL: &str = "claude-sonnet-4-5";
    let standard = |names: [&str; 4], input: u64| {
        let counts = names
            .iter()
            .zip([input, 50, 600, 300])
            .map(|(name, count)| (format!("gen_ai.usage.{name}"), json!(count)));
        with(
            json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL }),
            Value::Object(counts.collect()),
        )
    };
    let older =
        ["prompt_tokens", "completion_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let langfuse = |usage: Value| {
        json!({
            "langfuse.observation.type": "generation", "langfuse.observation.model.name": MODEL,
            "langfuse.observation.usage_details": usage,
        })
    };
    let rows = [
        standard(
            ["input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens"],
            1000,
        ),
        standard(
            ["input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens"],
            1000,
        ),
        standard(older, 1000),
        standard(older, 100),
        with(standard(older, 1000), json!({ "gen_ai.operation.name": "acompletion" })),
        json!({
            "openinference.span.kind": "LLM", "llm.model_name": MODEL, "llm.token_count.prompt": 1000,
            "llm.token_count.completion": 50, "llm.token_count.prompt_details.cache_read": 600,
            "llm.token_count.prompt_details.cache_write": 300,
        }),
        langfuse(
            json!({ "input": 100, "input_cache_read": 600, "input_cache_creation": 300, "output": 30, "output_reasoning": 20 }),
        ),
        langfuse(json!({
            "input": 0, "input_cache_read": 600, "input_cache_creation": 300, "input_ephemeral_5m_input_tokens": 300,
            "output": 50, "total": 1050,
        })),
        langfuse(
            json!({ "input": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300, "output": 50 }),
        ),
        json!({
            "langsmith.span.kind": "llm", "gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 50, "gen_ai.usage.input_token_details": "{'cache_read': 600, 'cache_creation': 300, 'audio': None}",
        }),
        json!({
            "ai.operationId": "ai.streamText.doStream", "ai.model.id": MODEL, "ai.usage.inputTokens": 1000, "ai.usage.outputTokens": 50,
            "ai.usage.inputTokenDetails.cacheReadTokens": 600, "ai.usage.inputTokenDetails.cacheWriteTokens": 300,
        }),
    ];
    let project = project();
    for (nth, attributes) in rows.iter().enumerate() {
        let span = span(nth as u64, 10 * nth as u64, attributes.clone());
        project.write(&format!("traces/{nth}.json"), format!("{:#}", export("library", &[span])));
    }
    let outcome = project.judge("analyze traces");
    assert_eq!(outcome.assert_exit(0).runs().len(), rows.len());
    for run in outcome.runs() {
        let counts = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
            .map(|name| run.metric(name));
        assert_eq!(counts, [1000, 600, 300, 50], "{}", run.json["name"]);
        assert!((run.dollars() - 0.002355).abs() < 1e-9, "{outcome}");
    }
    outcome.assert_mentions("how long the cache writes of 1 call live");
}

#[test]
fn a_call_counts_once_however_many_spans_show_it() {
    let call = || span(1, 0, with_id("r1", chat(700, 50)));
    let agent = json!({ "gen_ai.operation.name": "invoke_agent" });
    let rows = [
        ("written twice", vec![export("a", &[call()]), export("a", &[call()])], [1, 700, 50]),
        (
            "one id",
            vec![export("a", &[call()]), export("b", &[span(2, 9, with_id("r1", chat(700, 50)))])],
            [1, 700, 50],
        ),
        (
            "fetched again",
            vec![export("a", &[call(), span(2, 9, with_id("r1", chat(700, 50)))])],
            [1, 700, 50],
        ),
        (
            "with ids that are blanked out",
            vec![export("a", &[1, 2].map(|n| span(n, 9 * n, with_id("REDACTED", chat(700, 50)))))],
            [2, 1400, 100],
        ),
        (
            "with one id for every reply",
            vec![export(
                "a",
                &[(1, 50), (2, 50), (3, 60)].map(|(n, out)| span(n, 9 * n, with_id("r1", chat(700, out)))),
            )],
            [3, 2100, 160],
        ),
        (
            "side by side",
            vec![export("a", &[call()]), export("b", &[span(2, 0, chat(700, 50))])],
            [1, 700, 50],
        ),
        (
            "wrapped, with a span between",
            vec![export(
                "a",
                &[span(3, 0, chat(700, 50)), under(3, span(2, 0, json!({}))), under(2, call())],
            )],
            [1, 700, 50],
        ),
        (
            "added up by a wrapper and by an agent",
            vec![export(
                "a",
                &[
                    span(4, 0, with(chat(1000, 70), agent)),
                    under(4, span(3, 0, chat(1000, 70))),
                    under(3, call()),
                    under(3, span(2, 1, chat(300, 20))),
                ],
            )],
            [2, 1000, 70],
        ),
        (
            "a template that LangSmith calls a chat",
            vec![export(
                "a",
                &[
                    call(),
                    span(2, 5, json!({ "langsmith.span.kind": "prompt", "gen_ai.operation.name": "chat" })),
                ],
            )],
            [1, 700, 50],
        ),
        (
            "two equal calls at once",
            vec![export("a", &[span(1, 0, chat(700, 50)), span(2, 0, chat(700, 50))])],
            [2, 1400, 100],
        ),
        (
            "two equal calls at once, each traced twice",
            ["a", "b"]
                .iter()
                .zip([1, 3])
                .map(|(library, id)| {
                    export(library, &[span(id, 0, chat(700, 50)), span(id + 1, 0, chat(700, 50))])
                })
                .collect(),
            [2, 1400, 100],
        ),
        (
            "equal calls at other times",
            vec![export("a", &[call()]), export("b", &[span(2, 9, chat(700, 50))])],
            [2, 1400, 100],
        ),
        (
            "a gateway's constant id",
            vec![export("a", &[call(), span(2, 5, with_id("r1", chat(300, 20)))])],
            [2, 1000, 70],
        ),
        (
            "the same, for one prompt",
            vec![export("a", &[call(), span(2, 5, with_id("r1", chat(700, 20)))])],
            [2, 1400, 70],
        ),
        (
            "a tool's call during a stream",
            vec![export("a", &[call(), under(1, span(2, 0, with_id("r2", chat(300, 20))))])],
            [2, 1000, 70],
        ),
        (
            "a circle of parents",
            vec![export("a", &[under(2, call()), under(1, span(2, 0, chat(300, 20)))])],
            [2, 1000, 70],
        ),
    ];
    for (name, exports, expected) in rows {
        let outcome = analyze(&exports);
        assert_eq!(totals(outcome.assert_exit(0)), expected, "{name}\n{outcome}");
        assert!(!outcome.run().has_finding("lower-bound", "warn"), "{name}\n{outcome}");
    }
}

#[test]
fn a_call_that_two_files_show_counts_in_the_first() {
    let project = project();
    for (file, library, id) in [("a.jsonl", "a", 1), ("b.log", "b", 2)] {
        project.write(
            &format!("traces/{file}"),
            jsonl(&[export(library, &[span(id, 0, with_id("r1", chat(700, 50)))])]),
        );
    }
    let outcome = project.judge("analyze traces");
    assert_eq!(
        totals(outcome.assert_exit(0).assert_mentions("b.log: its calls are in an earlier file")),
        [1, 700, 50]
    );
}

#[test]
fn every_way_of_saving_exports_gives_the_same_totals() {
    let exports = [1, 2].map(|id| export("a", &[span(id, 5 * id, chat(700, 50))]));
    let lines = jsonl(&[json!({ "resourceLogs": [] }), exports[0].clone(), exports[1].clone()]);
    let files = [
        ("lines.json", lines.clone().into_bytes()),
        ("windows.JSONL", format!("\u{feff}\r\n{}", lines.replace('\n', "\r\n\r\n")).into_bytes()),
        ("packed.jsonl.gz", gzip(&lines)),
        ("list.json", format!("{:#}", json!(exports)).into_bytes()),
        ("indented.jsonl", format!("{:#}\n{:#}", exports[0], exports[1]).into_bytes()),
        ("numbers.json", lines.replace("\"700\"", "700").replace("traceId", "trace_id").into_bytes()),
    ];
    for (name, bytes) in files {
        let outcome = project().write(&format!("traces/{name}"), bytes).judge("analyze traces");
        assert_eq!(totals(outcome.assert_exit(0)), [2, 1400, 100], "{outcome}");
        assert!(items(&outcome.run().json["findings"]).is_empty(), "{outcome}");
    }
}

#[test]
fn what_the_traces_lack_makes_a_lower_bound_that_can_fail_but_not_pass() {
    let whole = span(1, 0, chat(700, 50));
    under_limits(&[export("a", std::slice::from_ref(&whole))], "total_tokens = 5000").assert_exit(0);
    let uncounted = json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o" });
    let rows = [
        (span(2, 5, uncounted.clone()), "the final usage of 1 request is missing"),
        (span(2, 5, chat(0, 0)), "the final usage of 1 request is missing"),
        (span(2, 5, json!({ "gen_ai.request.model": "gpt-4o" })), "the final usage of 1 request is missing"),
        (
            with(span(2, 5, uncounted.clone()), json!({ "status": { "code": 2, "message": "timed out" } })),
            "the final usage",
        ),
        (
            with(span(2, 5, chat(70, 5)), json!({ "traceState": "vendor=1,ot=th:c" })),
            "sampled, and show about 1 call in 2.5",
        ),
        (
            span(2, 5, with(chat(70, 5), json!({ "gen_ai.operation.name": "invoke_agent" }))),
            "no model call is traced below 1 span",
        ),
        (json!({ "attributes": 7 }), "1 span cannot be read"),
    ];
    for (other, said) in rows {
        let exports = [export("a", &[whole.clone(), other])];
        under_limits(&exports, "total_tokens = 5000").assert_exit(3).assert_mentions(said);
        under_limits(&exports, "total_tokens = 700").assert_exit(1);
    }
    let outcome = analyze(&[export("a", &[span(1, 0, uncounted)])]);
    assert!(
        outcome.assert_mentions("lower bound").run().json["metrics"]["total_tokens"].is_null(),
        "{outcome}"
    );
}

#[test]
fn a_refused_call_is_free_and_its_repeat_is_a_retry() {
    let refused = span(1, 0, json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o" }));
    let refused = with(
        refused,
        json!({ "status": { "code": 2, "message": "Error code: 429 - the key hunter2 is busy" } }),
    );
    let outcome = under_limits(&[export("a", &[refused, span(2, 5, chat(700, 50))])], "total_tokens = 750");
    assert_eq!((totals(outcome.assert_exit(0)), outcome.run().metric("retries")), ([2, 700, 50], 1));
    assert!(!outcome.report().to_string().contains("hunter2"));
}

#[test]
fn traces_with_no_content_cannot_pass_a_limit_on_tool_calls() {
    let bare = [export("a", &[span(1, 0, chat(700, 50))])];
    under_limits(&bare, "tool_calls = 5").assert_exit(3).assert_mentions("lack the content of 1 call");
    let content = json!({ "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Where is A1?",
        "gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.tool_calls.0.name": "get_order" });
    let outcome = under_limits(&[export("a", &[span(1, 0, with(chat(700, 50), content))])], "tool_calls = 5");
    assert_eq!(outcome.assert_exit(0).run().metric("tool_calls"), 1);
}

#[test]
fn a_damaged_file_is_refused_or_called_a_lower_bound() {
    let line = export("a", &[span(1, 0, chat(700, 50))]).to_string();
    let (project, torn) = (project(), &line[..line.len() / 2]);
    project
        .write("cut.json", torn)
        .spendgate("analyze cut.json")
        .assert_exit(2)
        .assert_mentions("cut.json: is not JSON");
    for text in [format!("{line}\n{torn}"), format!("{torn}\n{line}\n")] {
        let outcome = project.write("torn.jsonl", text).judge("analyze torn.jsonl");
        assert_eq!(totals(outcome.assert_mentions("1 corrupt or unfinished line")), [1, 700, 50]);
    }
    project.write("web.jsonl", export("a", &[span(1, 0, json!({ "http.route": "/" }))]).to_string());
    project
        .spendgate("analyze web.jsonl")
        .assert_exit(3)
        .assert_mentions("none of its 1 span is a model call");
    project
        .scenario("refund", "")
        .spendgate("import torn.jsonl --scenario refund")
        .assert_exit(2)
        .assert_mentions("cannot be replayed");
}

#[test]
fn advise_finds_an_uncached_prompt_and_leaves_a_cached_one_alone() {
    let system =
        json!([{ "type": "text", "content": "Be fair to the customer, and follow the rules. ".repeat(300) }]);
    let advice = |is_cached: bool| {
        let call = |nth: u64| {
            let question = json!([{ "role": "user", "parts": [{ "type": "text", "content": format!("Where is order {nth}?") }] }]);
            let part = if nth == 0 {
                "gen_ai.usage.cache_write.input_tokens"
            } else {
                "gen_ai.usage.cache_read.input_tokens"
            };
            let content = json!({
                "gen_ai.request.model": "claude-sonnet-4-5", "gen_ai.system_instructions": system,
                "gen_ai.input.messages": question, part: if is_cached { 3300 } else { 0 },
            });
            span(nth + 1, 5 * nth, with(chat(3310, 20), content))
        };
        let outcome = project()
            .write("t.json", export("a", &[0, 1, 2, 3].map(call)).to_string())
            .judge("advise t.json");
        items(&outcome.assert_exit(0).run().json["savings"])
            .iter()
            .any(|saving| saving["kind"] == "add-cache")
    };
    assert_eq!([false, true].map(advice), [true, false]);
}
