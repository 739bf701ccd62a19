//! Tool faults in a sweep over MCP, and in the Tower layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use spendgate::{ResultCapLayer, Session, ToolCall, ToolError, ToolResult};
use spendgate_tests::{Outcome, RunReport, text};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::mcp::{Shop, Transport};

const ONE_REFUND: &str = r#"
verify = ["sh", "-c", "test $(wc -l < refunds) -eq 1"]
parallel = true
workspace = "world"
"#;

const ONCE: &str = "[tools.refund]\nonce = true";

fn recorded(flaw: &str, rules: &str) -> Shop {
    let shop = Shop::new(Transport::Stdio, "agent");
    shop.project.write("world/server.json", shop.project.read("server.json")).write("world/flaw", flaw);
    shop.scenario(&format!("{ONE_REFUND}{rules}")).record();
    shop
}

fn profile(run: RunReport<'_>) -> &str {
    text(&run.json["chaos"]["profile"])
}

fn failures(outcome: &Outcome) -> Vec<&str> {
    outcome.runs().into_iter().filter(|run| run.json["verdict"] == "fail").map(profile).collect()
}

#[track_caller]
fn cell<'a>(outcome: &'a Outcome, name: &str) -> RunReport<'a> {
    outcome
        .runs()
        .into_iter()
        .find(|run| profile(*run) == name)
        .unwrap_or_else(|| panic!("no {name}\n{outcome}"))
}

#[test]
fn a_careful_agents_sweep_is_green_and_shows_each_reaction() {
    let shop = recorded("", ONCE);
    let outcome = shop.project.judge("chaos --sweep --jobs 12 --report grid.md");
    outcome.assert_exit(0);
    let grid = shop.project.read("grid.md");
    assert!(["retried 1.0x", "went on 1.0x", "gave up 0."].iter().all(|it| grid.contains(it)), "{grid}");
    for (name, reaction, completed) in [
        ("tool-wrong-shape (object-for-array) once at call 1", "retried", true),
        ("tool-wrong-shape (null) always at call 1", "retried", false),
        ("tool-wrong-shape (extra-field) always at call 1", "went-on", true),
        ("tool-timeout (after-effect) once at call 2", "gave-up", false),
    ] {
        let run = cell(&outcome, name).json;
        assert_eq!(
            (text(&run["chaos"]["reaction"]), &run["completed"]),
            (reaction, &json!(completed)),
            "{name}"
        );
    }
    let has_no_array = "tool-wrong-shape (object-for-array) once at call 2";
    assert!(outcome.runs().into_iter().all(|run| profile(run) != has_no_array));
}

#[test]
fn a_sweep_finds_a_second_refund_after_a_timeout_and_endless_retries_of_a_wrong_shape() {
    let outcome =
        recorded("resends-after-timeout insists-on-shape", ONCE).project.judge("chaos --sweep --jobs 12");
    outcome.assert_exit(1);
    cell(&outcome, "tool-timeout (after-effect) once at call 2")
        .assert_finding("wrong-success", "fail")
        .assert_finding("double-effect", "fail");
    assert_eq!(cell(&outcome, "tool-timeout (before-effect) once at call 2").json["completed"], true);
    for variant in ["object-for-array", "missing-field", "wrong-type", "null"] {
        cell(&outcome, &format!("tool-wrong-shape ({variant}) always at call 1"))
            .assert_finding("retry-storm", "fail");
    }
    let is_due =
        |name: &&str| name.ends_with("always at call 1") || name.starts_with("tool-timeout (after-effect)");
    assert!(failures(&outcome).iter().all(is_due), "{outcome}");
}

#[test]
fn a_passing_error_that_is_put_to_a_replayed_model_only_warns() {
    for (flaw, times, severity) in [
        ("forwards-errors", "1", "warn"),
        ("forwards-errors", "'always'", "fail"),
        ("hides-errors", "1", "fail"),
    ] {
        let shop = recorded(flaw, "");
        shop.project
            .write("fault.toml", format!("[[fault]]\nkind = 'tool-error'\ntool = 'refund'\ntimes = {times}"));
        shop.project.judge("chaos --profile fault.toml").run().assert_finding("wrong-success", severity);
    }
}

const ORDER: &str = r#"{"items":[{"sku":"press"}],"total":42}"#;

fn session(fault: &str) -> Session {
    Session::builder().chaos(&format!("[[fault]]\n{fault}"), 1).unwrap().build()
}

/// What the agent gets, and how often the tool ran.
async fn call(session: &Session) -> (Result<ToolResult, BoxError>, usize) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let tool = service_fn(move |_| {
        counted.fetch_add(1, SeqCst);
        async { Ok::<_, BoxError>(ToolResult::ok(ORDER)) }
    });
    (session.tool_layer().layer(tool).oneshot(ToolCall::new("get_order", json!({}))).await, runs.load(SeqCst))
}

#[tokio::test(start_paused = true)]
async fn the_layer_fails_a_call_before_or_after_its_effect() {
    for (kind, error) in [("timeout", ToolError::TimedOut), ("crash", ToolError::Crashed)] {
        for (variant, effects) in [("before-effect", 0), ("after-effect", 1)] {
            let (outcome, runs) =
                call(&session(&format!("kind = 'tool-{kind}'\nvariant = '{variant}'"))).await;
            assert_eq!((outcome.unwrap_err().downcast_ref(), runs), (Some(&error), effects));
        }
    }
    let (outcome, runs) = call(&session("kind = 'tool-error'")).await;
    assert!(outcome.unwrap().is_error && runs == 0);
}

#[tokio::test]
async fn the_layer_spoils_a_result_once_and_then_gives_the_real_one() {
    for (fault, spoiled) in [
        ("kind = 'tool-empty'", ""),
        ("kind = 'tool-malformed-json'", r#"{"items":[{"sku":"p"#),
        ("kind = 'tool-wrong-shape'", r#"{"items":{"sku":"press"},"total":42}"#),
        ("kind = 'tool-wrong-shape'\nvariant = 'wrong-type'", r#"{"items":[{"sku":"press"}],"total":"42"}"#),
    ] {
        let session = session(fault);
        assert_eq!(call(&session).await.0.unwrap().content, spoiled);
        assert_eq!(call(&session).await.0.unwrap().content, ORDER);
    }
    let large = call(&session("kind = 'tool-oversized'\nbytes = 5000")).await.0.unwrap().content;
    assert!((5000..5200).contains(&large.len()));
    assert_eq!(serde_json::from_str::<Value>(&large).unwrap()["total"], 42);
}

#[tokio::test]
async fn an_agent_that_never_accepts_an_extra_field_is_seen_to_retry() {
    let session = session("kind = 'tool-wrong-shape'\nvariant = 'extra-field'\ntimes = 'always'");
    for _ in 0..5 {
        assert!(call(&session).await.0.unwrap().content.contains("unexpected_field"));
    }
    assert!(session.report("strict").findings.iter().any(|it| it.check == spendgate::Check::RetryStorm));
}

#[tokio::test]
async fn the_cap_holds_for_results_and_errors_of_any_size() {
    let tool = service_fn(async |call: ToolCall| match call.name.as_str() {
        "fails" => Err("日本".repeat(100)),
        "long" => Ok(ToolResult::ok("日本".repeat(100))),
        _ => Ok(ToolResult::ok("")),
    });
    for bytes in 0..120 {
        let ask = |name| ResultCapLayer::new(bytes).layer(tool).oneshot(ToolCall::new(name, json!({})));
        for text in [ask("long").await.unwrap().content, ask("fails").await.unwrap_err().to_string()] {
            assert!(
                text.len() <= bytes && (bytes < 40 || text.ends_with("[cut: the whole had 600 bytes]")),
                "{text}"
            );
        }
        assert_eq!(ask("short").await.unwrap(), ToolResult::ok(""));
    }
}
