//! Reports too large or too odd to get from a short run.

use std::path::Path;

use serde_json::{Value, json};
use spendgate_core::ledger::FaultKind;
use spendgate_core::report::prometheus::{Families, Traffic};
use spendgate_core::report::{Entry, Report};
use spendgate_report::Format;

fn report(verdict: &str, runs: impl IntoIterator<Item = Value>) -> Report {
    let runs = Vec::from_iter(runs);
    serde_json::from_value(json!({ "format": 1, "verdict": verdict, "runs": runs })).unwrap()
}

fn entry(fields: Value) -> Entry {
    serde_json::from_value(fields).unwrap()
}

fn failed_run(name: &str, words: &str) -> Value {
    let finding = json!({ "check": "over-limit", "severity": "fail", "message": words, "fix": words, "details": vec![words; 12] });
    let row = json!({ "metric": "requests", "agent": words, "baseline": 1, "now": 2, "standing": "over" });
    let cause = json!({ "part": words, "cost_usd": "0.1", "tokens": 1, "message": words });
    json!({
        "name": name, "verdict": "fail", "findings": vec![finding; 10], "comparison": vec![row; 30],
        "causes": vec![cause; 6], "notes": vec![words; 6], "tool_sequence_diff": vec![words; 12],
        "next": { "purpose": "Accept it", "command": format!("spendgate baseline refresh {name}") },
    })
}

#[test]
fn the_extension_picks_the_format() {
    assert_eq!(Format::of_path(Path::new("out/a.b.HTML")), Ok(Format::Html));
    for file in ["report.txt", "json"] {
        let error = Format::of_path(Path::new(file)).unwrap_err();
        assert!(error.contains(file) && error.ends_with(".json, .md, .xml, .html, .prom"), "{error}");
    }
}

#[test]
fn markdown_fits_a_comment_and_keeps_the_failure() {
    for words in ["*".repeat(600), "@ ".repeat(300), "|`#".repeat(200), "🙂".repeat(600)] {
        let passed = (0..500).map(|n| json!({ "name": format!("fine-{n}"), "verdict": "pass" }));
        let failed = (0..5).map(|n| failed_run(&format!("costly-{n}"), &words));
        let markdown = Format::Markdown.render(&report("fail", passed.chain(failed)));
        assert!(markdown.len() <= 65_536, "{} bytes", markdown.len());
        assert!(markdown.contains("\nspendgate baseline refresh costly-0\n"), "{words}");
        assert!(markdown.contains("did not fit"));
        assert_eq!(markdown.matches("<details>").count(), markdown.matches("</details>").count());
    }
}

#[test]
fn a_wide_sweep_shows_the_call_that_failed() {
    let run_at = |kind: FaultKind, call: u32| {
        let faults = json!([{ "kind": kind, "planned": "once", "fired": 1, "not_applicable": 0 }]);
        let cell = json!({ "kind": kind, "call": call, "persistent": false });
        let mut run = if call == 77 { failed_run("long", "too much") } else { json!({ "verdict": "pass" }) };
        run["name"] = json!("long");
        run["chaos"] = json!({ "explored": true, "faults": faults, "cell": cell });
        run
    };
    let runs = FaultKind::ALL.iter().flat_map(|&kind| (1..=80).map(move |call| run_at(kind, call)));
    let sweep = report("fail", runs);
    let markdown = Format::Markdown.render(&sweep);
    assert!(markdown.contains("| Call 77 |") && markdown.contains("of 80 calls"), "{markdown}");
    assert_eq!(markdown.matches("**OVER-LIMIT").count(), FaultKind::ALL.len());
    assert_eq!(Format::Junit.render(&sweep).matches("<testcase ").count(), sweep.runs.len());
}

#[test]
fn an_empty_report_is_no_pass_in_junit() {
    assert!(Format::Junit.render(&report("inconclusive", [])).contains("errors=\"1\""));
}

#[test]
fn a_long_run_keeps_its_fault_and_its_peak_in_html() {
    let turn = |call: u64| {
        let history = if call == 4321 { 987_654 } else { call };
        let context = json!({ "tool_definitions": 0, "system": 0, "history": history, "tool_results": 0 });
        let fault = (call == 4999).then_some("stream-cut");
        json!({ "call": call, "started": call, "ended": call + 1, "context": context, "fault": fault })
    };
    let ledger: Vec<_> = (1..=5000).map(turn).collect();
    let html = Format::Html.render(&report("pass", [json!({ "verdict": "pass", "ledger": ledger })]));
    assert!(html.contains("stream-cut") && html.contains("987,654 tokens"));
    assert!(html.len() < 200_000, "{} bytes", html.len());
}

#[test]
fn html_plots_each_sample_against_its_own_baseline() {
    let html = |cases: Vec<Value>| {
        let sampling =
            json!({ "metric": "cost_usd", "rounds": 2, "repeats": 0, "paid_requests": 4, "cases": cases });
        Format::Html
            .render(&report("fail", [json!({ "name": "suite", "verdict": "fail", "sampling": sampling })]))
    };
    let case =
        |name: &str, before: &[f64], now: &[f64]| json!({ "name": name, "before": before, "now": now });

    let page = html(vec![case("steady", &[100.0], &[100.0]), case("<b>\"risen\"", &[1.0, 3.0], &[4.0, 8.0])]);
    let dots = page.split("<i class=\"").filter_map(|rest| Some(rest.split_once("%\" title")?.0));
    let dots = Vec::from_iter(dots.map(|dot| dot.replace("\" style=\"left:", " ")));
    assert_eq!(
        dots,
        ["before 25.00", "before 64.62", "now 75.00", "now 100.00", "before 50.00", "now 50.00"]
    );
    assert!(page.contains(">×4<") && page.contains("+200%") && !page.contains("<b>\"risen"), "{page}");

    let page =
        html(vec![case("new", &[0.0], &[1.0]), case("idle", &[0.0], &[0.0]), case("gone", &[1.0], &[0.0])]);
    assert!(page.contains("from nothing") && page.contains(">÷16<") && !page.contains("NaN"), "{page}");

    let page = html((0..503).map(|n| case(&format!("case-{n}"), &[1.0], &[f64::from(n)])).collect());
    assert!(page.contains("case-502") && page.contains("The JSON report has 3 more."));
}

#[test]
fn labels_are_bounded_and_lose_no_tokens() {
    let families = Families::default();
    let counters = Traffic::new(&families, &[]);
    for name in (0..1000).map(|n| format!("name-{n}")) {
        let usage = json!({ "input_tokens": 3 });
        counters.add(
            &[],
            &entry(json!({ "model": name, "upstream": name, "tool_calls": [name], "usage": usage })),
        );
    }
    let text = families.text();
    let samples = |name: &'static str| text.lines().filter(move |line| line.starts_with(name));
    let input = samples("gen_ai_client_inference_usage_input_tokens_total");
    let input: Vec<u64> = input.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect();
    assert_eq!((input.len(), input.iter().sum()), (65, 3000));
    assert_eq!(samples("spendgate_tool_calls_total").count(), 129);
}

#[test]
fn unknown_figures_have_no_series() {
    let families = Families::default();
    let counters = Traffic::new(&families, &[]);
    counters.add(&[], &entry(json!({ "basis": "unknown" })));
    counters.add(&[], &entry(json!({ "fault": "rate-limit", "usage": {}, "cost_usd": "0" })));
    let text = families.text();
    assert!(text.contains("spendgate_requests_total{basis=\"unknown\""), "{text}");
    assert!(!text.contains("tokens_total") && !text.contains("cost_usd"), "{text}");
}
