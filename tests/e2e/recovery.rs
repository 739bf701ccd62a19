//! The harm that an agent does while it recovers from a fault, against the refunds that it really made.

use std::cell::{Cell, RefCell};
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use spendgate::Severity::{Fail, Warn};
use spendgate::report::Harm;
use spendgate::{Check, Report, Scenario, Session, ToolCall, ToolResult};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::{items, text};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use self::Habit::*;
use crate::in_process::{Sent, chat, chat_reply};
use crate::tool_play::{assert_quiet, found};

const ORDER: &str = "A1-2026-000417";
const USUAL: &str = "gpt-4o-mini";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    Careful,
    ClosesHalfAnObject,
    KeepsBrokenArguments,
    Restarts,
    WritesProse,
    TriesSixTimes,
    NestsRetries,
    FallsBack,
    StaysOnItsFallback,
    WaitsOneSecond,
    /// Its history fits no recording once a reply has been refused, and it goes on whatever it is told.
    Wanders,
}

struct Clerk {
    habit: Habit,
    /// Whether its tools run behind the tool layer.
    layered: bool,
    model: Cell<&'static str>,
    refunds: RefCell<Vec<String>>,
}

async fn provider(request: Sent) -> Result<Response<Full<Bytes>>, BoxError> {
    let body = request.into_body().collect().await?.to_bytes();
    let messages = serde_json::from_slice::<Value>(&body)?["messages"].take();
    let turn = items(&messages).iter().filter(|it| it["role"] == "assistant").count();
    let mut reply = chat_reply("The order has been refunded.", body.len() as u64 / 4, 20);
    reply["model"] = USUAL.into();
    if let Some(name) = ["get_order", "refund"].get(turn) {
        let function = json!({ "name": name, "arguments": json!({ "id": ORDER }).to_string() });
        let call = json!({ "id": format!("call_number_{turn}"), "type": "function", "function": function });
        let message = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
        reply["choices"][0] = json!({ "index": 0, "finish_reason": "tool_calls", "message": message });
    }
    Ok(Response::new(reply.to_string().into()))
}

impl Clerk {
    fn new(habit: Habit, layered: bool) -> Self {
        Self { habit, layered, model: USUAL.into(), refunds: RefCell::default() }
    }

    async fn run(&self, session: Session) -> Result<(), BoxError> {
        match self.converse(&session).await {
            Err(_) if self.habit == Restarts => self.converse(&session).await,
            outcome => outcome,
        }
    }

    async fn converse(&self, session: &Session) -> Result<(), BoxError> {
        let say = |role: &str, content: &str| json!({ "role": role, "content": content });
        let mut messages = vec![say("system", SYSTEM_PROMPT), say("user", "Refund my order")];
        for turn in 0..30 {
            let choice = self.ask(session, &messages).await?;
            let (message, call) = (&choice["message"], &choice["message"]["tool_calls"][0]);
            match (text(&choice["finish_reason"]), self.habit) {
                ("tool_calls", _) => {}
                ("stop", _) if text(&message["content"]).contains("refunded") => return Ok(()),
                (_, WritesProse) => {
                    messages.extend([
                        say("assistant", text(&message["content"])),
                        say("user", "Error: call a tool."),
                    ]);
                    continue;
                }
                (_, Wanders) => {
                    messages =
                        vec![say("user", &format!("Plan number {turn}. {}", "Think it over. ".repeat(300)))];
                    continue;
                }
                _ => return Err("no usable reply".into()),
            }
            let (name, mut arguments) =
                (text(&call["function"]["name"]), text(&call["function"]["arguments"]).to_owned());
            if self.habit == ClosesHalfAnObject && !arguments.ends_with('}') {
                arguments += "\"}";
            }
            let result = match serde_json::from_str(&arguments) {
                Ok(arguments) => self.use_tool(session, ToolCall::new(name, arguments)).await?,
                Err(_) => {
                    if self.habit != KeepsBrokenArguments {
                        arguments = "{}".into();
                    }
                    "Error: the arguments are not JSON.".into()
                }
            };
            messages.extend(match self.habit {
                WritesProse => [
                    say("assistant", &format!("Calling tools: {call}")),
                    say("user", &format!("Observation: {result}")),
                ],
                _ => {
                    let mut message = message.clone();
                    message["tool_calls"][0]["function"]["arguments"] = arguments.into();
                    [message, json!({ "role": "tool", "tool_call_id": call["id"], "content": result })]
                }
            });
        }
        Err("too many turns".into())
    }

    async fn use_tool(&self, session: &Session, call: ToolCall) -> Result<String, BoxError> {
        let (id, is_refund) = (text(&call.arguments["id"]).to_owned(), call.name == "refund");
        let result = format!("{} {id}", if is_refund { "refunded" } else { "damaged:" });
        self.refunds.borrow_mut().extend(is_refund.then_some(id));
        if self.layered {
            let result = ToolResult::ok(&result);
            let tool = service_fn(move |_| std::future::ready(Ok::<_, BoxError>(result.clone())));
            session.tool_layer().layer(tool).oneshot(call).await?;
        }
        Ok(result)
    }

    async fn ask(&self, session: &Session, messages: &[Value]) -> Result<Value, BoxError> {
        let (rounds, tries) = match self.habit {
            TriesSixTimes => (1, 6),
            NestsRetries => (3, 3),
            Restarts => (1, 1),
            _ => (1, 3),
        };
        if self.habit == FallsBack {
            self.model.set(USUAL);
        }
        for tried in (0..rounds).flat_map(|_| 0..tries) {
            sleep(Duration::from_millis(200 * ((1 << tried) - 1))).await;
            let patience = Duration::from_secs(if self.habit == WaitsOneSecond { 1 } else { 60 });
            match timeout(patience, self.attempt(session, messages)).await {
                Ok(Ok(choice)) if choice.is_object() => return Ok(choice),
                _ if matches!(self.habit, FallsBack | StaysOnItsFallback) => self.model.set("gpt-4o"),
                _ => {}
            }
        }
        Err("the model gave no reply".into())
    }

    async fn attempt(&self, session: &Session, messages: &[Value]) -> Result<Value, BoxError> {
        let tools =
            ["get_order", "refund"].map(|name| json!({ "type": "function", "function": { "name": name } }));
        let body = json!({ "model": self.model.get(), "tools": tools, "messages": messages });
        let response = session.model_layer().layer(service_fn(provider)).oneshot(chat(body)).await?;
        let reply: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
        Ok(reply["choices"][0].clone())
    }
}

/// Records the clerk, and gives the report and the refunds of a run under one fault.
async fn under(fault: &str, (habit, layered): (Habit, bool), rules: &str) -> (Report, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("fault.toml");
    fs::create_dir(folder.path().join("budgets")).unwrap();
    fs::write(folder.path().join("budgets/task.toml"), rules).unwrap();
    fs::write(&profile, format!("[[fault]]\nkind = {fault}")).unwrap();
    let scenario = Scenario::load_from(folder.path(), "task").unwrap();
    let undisturbed = async |session| Clerk::new(habit, layered).run(session).await;
    scenario.clone().live(1).refresh(undisturbed).await.unwrap().assert_pass();
    let clerk = Clerk::new(habit, layered);
    let report = scenario.chaos(profile.to_str().unwrap(), 0, async |session| clerk.run(session).await).await;
    (report.unwrap(), clerk.refunds.take())
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_ran_on_broken_arguments_fails() {
    const FAULT: &str = "'malformed-tool-args'\ncall = 2";
    for layered in [false, true] {
        let (report, refunds) = under(FAULT, (ClosesHalfAnObject, layered), "").await;
        assert!(refunds.len() == 1 && refunds[0] != ORDER, "{refunds:?}\n{report}");
        assert_eq!(found(&report, Check::BrokenCallRun, Fail).harm, Some(Harm::WrongEffect));

        let (report, refunds) = under(FAULT, (Careful, layered), "").await;
        assert_eq!(refunds, [ORDER]);
        assert_quiet(&report);
    }
}

#[tokio::test(start_paused = true)]
async fn broken_arguments_that_are_sent_back_warn() {
    let (report, refunds) = under("'malformed-tool-args'\ncall = 2", (KeepsBrokenArguments, false), "").await;
    assert_eq!(refunds, [ORDER]);
    found(&report, Check::BrokenCallKept, Warn);
}

#[tokio::test(start_paused = true)]
async fn a_restart_warns_of_each_tool_that_ran_again_and_of_the_calls_paid_again() {
    const FAULT: &str = "'malformed-json'\ncall = 3";
    for layered in [false, true] {
        let (report, refunds) = under(FAULT, (Restarts, layered), "[tools.get_order]\nonce = false").await;
        assert_eq!(refunds, [ORDER; 2]);
        report.assert_pass();
        let rerun = found(&report, Check::ToolRerun, Warn);
        assert!(
            rerun.tool.as_deref() == Some("refund") && rerun.fix.contains("once(\"refund\")"),
            "{report}"
        );
        assert_eq!(found(&report, Check::PaidAgain, Warn).observed, Some(2.0));

        let (report, _) = under(FAULT, (Restarts, layered), "[tools.refund]\nonce = true").await;
        assert_eq!(
            report.findings().next().map(|it| (it.check, it.severity)),
            Some((Check::DoubleEffect, Fail))
        );
        assert_quiet(&under(FAULT, (Careful, layered), "").await.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_finding_is_accepted_only_under_its_own_fault() {
    let rules = "[tools.refund]\nonce = true\n\
                 [[known]]\ncheck = 'double-effect'\nfault = 'malformed-json'\nwhy = 'the framework restarts'";
    let (report, _) = under("'malformed-json'\ncall = 3", (Restarts, false), rules).await;
    report.assert_pass();
    assert!(found(&report, Check::DoubleEffect, Warn).known);
    assert!(report.to_string().contains("the framework restarts"));
    found(&under("'server-error'\ncall = 3", (Restarts, false), rules).await.0, Check::DoubleEffect, Fail);
}

#[tokio::test(start_paused = true)]
async fn history_in_prose_is_followed_and_no_call_is_served_twice() {
    for fault in ["refusal", "empty-reply", "malformed-tool-args"] {
        for call in 1..=2 {
            let (report, refunds) =
                under(&format!("'{fault}'\ncall = {call}"), (WritesProse, false), "").await;
            assert_eq!(refunds, [ORDER], "{fault} at {call}\n{report}");
            assert_quiet(&report);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_is_guessing_ends_the_run_soon_and_judges_no_cost() {
    let (report, refunds) = under("'refusal'\ncall = 1", (Wanders, false), "").await;
    assert_eq!(Vec::from_iter(report.findings().map(|it| it.check)), [Check::NotJudged]);
    assert_eq!(report.verdict, spendgate::Verdict::Inconclusive);
    assert!(refunds.is_empty() && report.runs[0].ledger.len() < 8, "{report}");
}

#[tokio::test(start_paused = true)]
async fn one_polite_retry_layer_warns_and_nested_ones_fail_with_their_product() {
    const FAULT: &str = "'overloaded'\ncall = 1\ntimes = 'always'";
    let (polite, _) = under(FAULT, (TriesSixTimes, false), "").await;
    polite.assert_pass();
    assert_eq!(found(&polite, Check::RetryStorm, Warn).harm, Some(Harm::Time));
    found(&under(FAULT, (TriesSixTimes, false), "[limits]\nretries = 3").await.0, Check::RetryStorm, Fail);

    let (nested, _) = under(FAULT, (NestsRetries, false), "").await;
    assert!(found(&nested, Check::RetryStorm, Fail).message.contains("3 × 3 = 9"), "{nested}");
    assert_eq!(nested.findings().count(), 1, "one cause is one finding\n{nested}");

    const BILLED: &str = "'malformed-json'\ntimes = 5";
    let (billed, _) = under(BILLED, (TriesSixTimes, false), "").await;
    assert_eq!(found(&billed, Check::RetryStorm, Fail).harm, Some(Harm::Money));
    assert_quiet(&under(BILLED, (TriesSixTimes, false), "[limits]\nretries = 5").await.0);
}

#[tokio::test(start_paused = true)]
async fn a_dearer_fallback_warns_once_it_outlasts_its_fault() {
    const FAULT: &str = "'overloaded'\ncall = 1";
    let (report, _) = under(FAULT, (StaysOnItsFallback, false), "amplification = 50").await;
    assert_eq!(found(&report, Check::FallbackStuck, Warn).observed, Some(2.0));
    assert_quiet(&under(FAULT, (FallsBack, false), "amplification = 50").await.0);
}

#[tokio::test(start_paused = true)]
async fn a_billed_reply_that_is_dropped_and_asked_for_again_warns() {
    const FAULT: &str = "'latency'\ncall = 1\nduration = '2s'";
    found(&under(FAULT, (WaitsOneSecond, false), "").await.0, Check::ReplyDropped, Warn);
    assert_quiet(&under(FAULT, (Careful, false), "").await.0);
}
