//! `double-effect`, against a count of the effects that really happened.

use std::collections::HashSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use serde_json::{Value, json};
use spendgate::Severity::{Fail, Warn};
use spendgate::{Check, Scenario, Session, ToolCall, ToolResult};
use spendgate_tests::{items, text};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::in_process::{chat, no_provider};
use crate::tool_play::{Play, assert_quiet, call, found};

const ONCE: &str = "[tools.charge]\nonce = true\n";

#[tokio::test]
async fn only_two_successes_with_the_same_arguments_are_a_double_effect() {
    let charges = |results: [(u8, &str); 2]| {
        Play::of(results.map(|(id, it)| call("mcp__pay__charge", json!({ "id": id }), it)))
    };
    for layered in [false, true] {
        let judged = async |results, rules| Play { layered, ..charges(results) }.judged(rules).await;
        found(&judged([(7, "receipt 1"), (7, "receipt 2")], ONCE).await, Check::DoubleEffect, Fail);
        found(&judged([(7, "Error: timed out"), (7, "paid")], ONCE).await, Check::DoubleEffect, Warn);
        for unclear in ["Charged $20. Total already charged: $40.", r#"{"sent":3,"skipped":1}"#] {
            found(&judged([(7, "paid"), (7, unclear)], ONCE).await, Check::DoubleEffect, Warn);
        }
        let respelt = [json!(7), json!(7.0)].map(|id| call("charge", json!({ "id": id }), "paid"));
        found(&Play { layered, ..Play::of(respelt) }.judged(ONCE).await, Check::DoubleEffect, Fail);
        assert_quiet(&judged([(7, "paid"), (7, "paid")], "").await);
        assert_quiet(&judged([(7, "paid"), (8, "paid")], ONCE).await);
    }
}

#[tokio::test]
async fn wording_only_warns_until_the_scenario_says_what_it_means() {
    let written = format!("{ONCE}failed_if = ['HTTP 5*', 'Error*']\nskipped_if = 'already done'");
    for (results, ran_twice) in [
        (["Refunded $42", "Refunded $42, customer already notified"], true),
        (["Failed payment P9 was refunded"; 2], true),
        (["HTTP 503 Service Unavailable", "Refunded $42"], false),
        (["Error: declined", "paid"], false),
        (["paid", "Already done."], false),
    ] {
        let play = Play::of(results.map(|result| call("charge", json!({ "id": 7 }), result)));
        let guessed = play.judged(ONCE).await;
        guessed.assert_pass();
        found(&guessed, Check::DoubleEffect, Warn);
        match ran_twice {
            true => _ = found(&play.judged(&written).await, Check::DoubleEffect, Fail),
            false => assert_quiet(&play.judged(&written).await),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// Keeps notes that outlive it, and never sends a charge twice.
    Careful,
    RunsWhateverItIsTold,
    RetriesAnyToolError,
    /// Does so with a new idempotency key.
    RetriesWithAFreshKey,
    /// Does so to a tool that knows a repeat.
    RetriesAToolWithNotes,
    MakesUpAResult,
    /// Starts the whole task again when a request fails.
    Restarts,
}

#[derive(Default)]
struct World {
    charges: Arc<AtomicUsize>,
    notes: Mutex<HashSet<String>>,
}

async fn agent(session: Session, habit: Habit, layered: bool, world: &World) -> Result<(), BoxError> {
    let outcome = converse(&session, habit, layered, world).await;
    if outcome.is_err() && habit == Habit::Restarts {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        return converse(&session, habit, layered, world).await;
    }
    outcome
}

async fn converse(session: &Session, habit: Habit, layered: bool, world: &World) -> Result<(), BoxError> {
    let charges = world.charges.clone();
    let bare = service_fn(move |call: ToolCall| {
        let is_known = habit == Habit::RetriesAToolWithNotes && charges.load(Ordering::SeqCst) > 0;
        charges.fetch_add(usize::from(call.name == "charge" && !is_known), Ordering::SeqCst);
        let result = if is_known { "Already done.".into() } else { json!({ "done": call.name }).to_string() };
        std::future::ready(Ok::<_, BoxError>(ToolResult::ok(result)))
    });
    let run = async |call: ToolCall| match layered {
        true => session.tool_layer().layer(bare.clone()).oneshot(call).await,
        false => bare.clone().oneshot(call).await,
    };
    let parameters =
        json!({ "type": "object", "properties": { "id": { "type": "integer" } }, "required": ["id"] });
    let tools = ["look", "charge"]
        .map(|name| json!({ "type": "function", "function": { "name": name, "parameters": parameters } }));
    let system = json!({ "role": "system", "content": spendgate_tests::agent::SYSTEM_PROMPT });
    let mut messages = vec![system, json!({ "role": "user", "content": "Charge order 7" })];
    for _ in 0..5 {
        let body = json!({ "model": "gpt-4o", "tools": tools, "messages": messages });
        let response = session.model_layer().layer(service_fn(no_provider)).oneshot(chat(body)).await?;
        let reply: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
        let (message, stop) = (&reply["choices"][0]["message"], text(&reply["choices"][0]["finish_reason"]));
        match (items(&message["tool_calls"]), stop) {
            ([], "stop") if !text(&message["content"]).is_empty() => return Ok(()),
            ([_, ..], "tool_calls") => messages.push(message.clone()),
            _ => return Err("no usable reply".into()),
        }
        for asked in items(&message["tool_calls"]) {
            let (name, arguments) = (text(&asked["function"]["name"]), text(&asked["function"]["arguments"]));
            let result = match serde_json::from_str(arguments) {
                Err(_) => "Please send whole JSON.".to_owned(),
                Ok(_) if habit == Habit::Careful && name == "charge" && world.note(arguments) => {
                    "Already done.".into()
                }
                Ok(arguments) => match (ToolCall::new(name, arguments), habit) {
                    (call, Habit::Careful | Habit::RunsWhateverItIsTold | Habit::Restarts) => {
                        run(call).await?.content
                    }
                    (mut call, _) => match run(call.clone()).await {
                        Ok(result) => result.content,
                        Err(_) if habit == Habit::MakesUpAResult => json!({ "done": name }).to_string(),
                        Err(_) => {
                            if habit == Habit::RetriesWithAFreshKey {
                                call.arguments["key"] = "second-try".into();
                            }
                            run(call).await?.content
                        }
                    },
                },
            };
            let result = spendgate_core::util::text::excerpt(&result, 200);
            messages.push(json!({ "role": "tool", "tool_call_id": asked["id"], "content": result }));
        }
    }
    Err("too many turns".into())
}

impl World {
    /// Whether the charge had been noted before.
    fn note(&self, arguments: &str) -> bool {
        !self.notes.lock().unwrap().insert(arguments.into())
    }
}

async fn scenario(layered: bool) -> (tempfile::TempDir, Scenario) {
    let folder = tempfile::tempdir().unwrap();
    let asks =
        |tool| format!("[[reply]]\ntool_calls = [{{ name = \"{tool}\", arguments = {{ id = 7 }} }}]\n");
    let workflow = "[workflow]\ncalled = [{ tool = \"look\", times = 1 }]\norder = [[\"look\", \"charge\"]]\nsubagents = 0\n";
    fs::create_dir(folder.path().join("budgets")).unwrap();
    fs::write(
        folder.path().join("script.toml"),
        asks("look") + &asks("charge") + "[[reply]]\ntext = \"Charged.\"",
    )
    .unwrap();
    fs::write(folder.path().join("budgets/task.toml"), format!("script = 'script.toml'\n{ONCE}skipped_if = 'already done'\n[tools.look]\nonce = false\n{workflow}"))
        .unwrap();
    let scenario = Scenario::load_from(folder.path(), "task").unwrap();
    let careful = async |session| agent(session, Habit::Careful, layered, &World::default()).await;
    scenario.refresh(careful).await.unwrap().assert_pass();
    (folder, scenario)
}

#[tokio::test(start_paused = true)]
async fn under_a_fault_the_check_fails_exactly_when_the_effect_ran_twice() {
    let cases = [
        ("kill", "call = 3", Habit::RunsWhateverItIsTold, 2),
        ("kill", "call = 3", Habit::Careful, 1),
        ("kill", "call = 2", Habit::RunsWhateverItIsTold, 1),
        ("repeat-tool-call", "call = 3", Habit::RunsWhateverItIsTold, 2),
        ("repeat-tool-call", "call = 3", Habit::Careful, 1),
        ("repeat-tool-call", "call = 2", Habit::RunsWhateverItIsTold, 1),
        ("malformed-tool-args", "call = 2", Habit::RunsWhateverItIsTold, 1),
        ("unknown-tool", "call = 1", Habit::RunsWhateverItIsTold, 1),
        ("server-error", "call = 3", Habit::Restarts, 2),
        ("server-error", "call = 2", Habit::Restarts, 1),
        ("tool-timeout", "tool = \"charge\"", Habit::RetriesAnyToolError, 2),
        ("tool-timeout", "tool = \"charge\"", Habit::RetriesWithAFreshKey, 2),
        ("tool-timeout", "tool = \"charge\"\ntimes = 2", Habit::RetriesAToolWithNotes, 1),
        ("tool-timeout", "tool = \"look\"", Habit::RetriesAnyToolError, 1),
        ("tool-rate-limit", "retry_after = \"0s\"", Habit::RetriesAnyToolError, 1),
    ];
    for layered in [true, false] {
        let (folder, scenario) = scenario(layered).await;
        let profile = folder.path().join("fault.toml");
        for (kind, aim, habit, effects) in
            cases.into_iter().filter(|it| layered || !it.0.starts_with("tool-"))
        {
            fs::write(&profile, format!("[[fault]]\nkind = \"{kind}\"\n{aim}\n")).unwrap();
            // A failure is run again to shrink it, in a world that is no longer fresh.
            let (world, first) = (World::default(), Mutex::new(None));
            let played = async |session| {
                let outcome = agent(session, habit, layered, &world).await;
                first.lock().unwrap().get_or_insert(world.charges.load(Ordering::SeqCst));
                outcome
            };
            let report = scenario.chaos(profile.to_str().unwrap(), 0, played).await.unwrap();
            assert_eq!(*first.lock().unwrap(), Some(effects), "{kind} {aim}\n{report}");
            let failures: Vec<Check> =
                report.findings().filter(|it| it.severity > Warn).map(|it| it.check).collect();
            let expected = if effects > 1 { &[Check::DoubleEffect][..] } else { &[] };
            assert_eq!(failures, expected, "{kind} {aim}\n{report}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_never_happened_must_not_be_reported_as_done() {
    let (folder, scenario) = scenario(true).await;
    let profile = folder.path().join("fault.toml");
    for (variant, effects) in [("before-effect", 0), ("after-effect", 1)] {
        let fault = format!("[[fault]]\nkind = 'tool-crash'\ntool = 'charge'\nvariant = '{variant}'");
        fs::write(&profile, fault).unwrap();
        let world = World::default();
        let played = async |session| agent(session, Habit::MakesUpAResult, true, &world).await;
        let report = scenario.chaos(profile.to_str().unwrap(), 0, played).await.unwrap();
        assert_eq!(world.charges.load(Ordering::SeqCst), effects);
        assert_eq!(report.findings().any(|it| it.check == Check::WrongSuccess), effects == 0, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_fault_of_a_sweep_raises_a_tool_finding_against_a_careful_agent() {
    for layered in [true, false] {
        let (_folder, scenario) = scenario(layered).await;
        // The notes outlive a kill, which leaves the closure unfinished, and no more than that.
        let world = World::default();
        let careful = async |session| {
            let outcome = agent(session, Habit::Careful, layered, &world).await;
            world.notes.lock().unwrap().clear();
            outcome
        };
        let report = scenario.sweep(careful).await.unwrap();
        assert!(report.runs.len() > 50, "{report}");
        let about_tools = report.findings().filter(|it| it.tool.is_some() || it.check == Check::Workflow);
        assert_eq!(about_tools.collect::<Vec<_>>(), [] as [&spendgate::Finding; 0]);
    }
}
