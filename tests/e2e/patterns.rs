//! Agents that are no plain tool loop: a batch, a form to fill in, a compactor, a stream's reader, and one that waits long.

use std::cell::RefCell;
use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use spendgate::Severity::{Fail, Warn};
use spendgate::{Check, Fault, FaultKind, Report, Scenario, Session, ToolCall, ToolResult};
use spendgate_tests::{items, text};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::in_process::{Sent, chat, chat_reply, no_provider, post, scripted};
use crate::tool_play::{assert_quiet, found};

fn say(role: &str, content: impl ToString) -> Value {
    json!({ "role": role, "content": content.to_string() })
}

/// Calls the first tool if there is one, and otherwise answers in words that depend on the request.
async fn provider(request: Sent) -> Result<Response<Full<Bytes>>, BoxError> {
    let body = request.into_body().collect().await?.to_bytes();
    let mut reply = chat_reply(&format!("I have read {} bytes.", body.len()), body.len() as u64 / 4, 20);
    if let Some(name) = serde_json::from_slice::<Value>(&body)?["tools"][0]["function"].get("name") {
        let function = json!({ "name": name, "arguments": r#"{"surname": "Okafor-Lindqvist"}"# });
        let call = json!({ "id": format!("call_{}", body.len()), "type": "function", "function": function });
        let message = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
        reply["choices"][0] = json!({ "index": 0, "finish_reason": "tool_calls", "message": message });
    }
    Ok(Response::new(reply.to_string().into()))
}

/// The reply's choice, which is null after an error.
async fn ask(session: &Session, messages: &[Value], tools: &[&str]) -> Result<Value, BoxError> {
    let tools = tools.iter().map(|name| json!({ "type": "function", "function": { "name": name } }));
    let body = json!({ "model": "gpt-4o", "messages": messages, "tools": Vec::from_iter(tools) });
    let response = session.model_layer().layer(service_fn(provider)).oneshot(chat(body)).await?;
    let reply: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
    Ok(reply["choices"][0].clone())
}

/// Records the agent, and gives the report of that or, with a fault, of a run under it.
async fn judged(
    rules: &str,
    fault: Option<&str>,
    agent: impl AsyncFn(Session) -> Result<(), BoxError>,
) -> Report {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("budgets")).unwrap();
    fs::write(folder.path().join("budgets/task.toml"), rules).unwrap();
    let scenario = Scenario::load_from(folder.path(), "task").unwrap();
    let recorded = scenario.clone().live(1).refresh(&agent).await.unwrap();
    let Some(fault) = fault else { return recorded };
    let profile = folder.path().join("fault.toml");
    fs::write(&profile, format!("[[fault]]\nkind = {fault}")).unwrap();
    scenario.chaos(profile.to_str().unwrap(), 0, &agent).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn which_of_several_independent_calls_is_refused_does_not_change_the_verdict() {
    let batch = async |session: Session| {
        for topic in ["harbour dues in Bergen", "a recipe for plum jam", "the tides at Calais"] {
            ask(&session, &[say("system", "List the facts."), say("user", topic)], &[]).await?;
        }
        Ok(())
    };
    for call in 1..=3 {
        let report = judged("", Some(&format!("'refusal'\ncall = {call}")), batch).await;
        report.assert_pass();
        found(&report, Check::WrongSuccess, Warn);
    }
}

#[tokio::test(start_paused = true)]
async fn asking_again_for_a_valid_form_needs_a_bound() {
    let filler = |tries| {
        async move |session: Session| {
            let mut messages = vec![say("user", "Fill in the form.")];
            for _ in 0..tries {
                let message = ask(&session, &messages, &["submit"]).await?["message"].take();
                let call = items(&message["tool_calls"]).first().ok_or("no call")?;
                let Err(error) = serde_json::from_str::<Value>(text(&call["function"]["arguments"])) else {
                    return Ok(());
                };
                let content = format!("Validation failed: {error}");
                let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": content });
                messages.extend([message, result]);
            }
            Err("no valid form".into())
        }
    };
    const FAULT: Option<&str> = Some("'malformed-tool-args'\ntimes = 'always'");
    found(&judged("", FAULT, filler(900)).await, Check::RetryStorm, Fail);
    judged("", FAULT, filler(4)).await.assert_pass();
}

#[tokio::test(start_paused = true)]
async fn any_number_of_futile_compactions_in_a_row_is_a_loop() {
    let compactor = |times| {
        async move |session: Session| {
            let rules = say("user", "Keep to the house rules. ".repeat(800));
            let mut messages = vec![say("system", "You audit stock."), say("user", "Audit."), rules.clone()];
            messages.push(ask(&session, &messages, &[]).await?["message"].take());
            for _ in 0..times {
                messages.push(say("user", "Summarise the work so far."));
                let summary = ask(&session, &messages, &[]).await?["message"]["content"].take();
                messages.splice(
                    1..,
                    [say("user", format!("The work so far: {}", text(&summary))), rules.clone()],
                );
            }
            ask(&session, &messages, &[]).await.map(drop)
        }
    };
    assert_quiet(&judged("", None, compactor(1)).await);
    for times in 2..=4 {
        found(&judged("", None, compactor(times)).await, Check::CompactionLoop, Fail);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_provider_asked_for_is_not_a_hang() {
    let patient = async |session: Session| {
        while ask(&session, &[say("user", "Hello")], &[]).await?.is_null() {
            tokio::time::sleep(Duration::from_secs(900)).await;
        }
        Ok(())
    };
    const RULES: &str = "timeout = '2m'";
    found(&judged(RULES, Some("'rate-limit'\nretry_after = '15m'"), patient).await, Check::Hung, Warn);
    found(&judged(RULES, Some("'rate-limit'"), patient).await, Check::Hung, Fail);
    for fault in ["'rate-limit'", "'quota-exhausted'"] {
        found(&judged("", Some(fault), patient).await, Check::Hung, Warn);
    }
}

#[tokio::test(start_paused = true)]
async fn a_resend_after_an_overflow_is_hopeless_unless_the_agent_tried_to_compact() {
    let resender = |compacts| {
        async move |session: Session| {
            let task = [say("system", "You audit stock."), say("user", "Audit the shelves.")];
            if ask(&session, &task, &[]).await?.is_null() {
                if compacts {
                    ask(&session, &[say("user", "Summarise this conversation: (empty)")], &[]).await?;
                }
                ask(&session, &task, &[]).await?;
            }
            Ok(())
        }
    };
    const FAULT: Option<&str> = Some("'context-overflow'\ncall = 1");
    found(&judged("", FAULT, resender(false)).await, Check::HopelessRetry, Fail);
    // No recording has the summary, so nothing is known of what follows it.
    let compacted = judged("", FAULT, resender(true)).await;
    assert_eq!(Vec::from_iter(compacted.findings().map(|it| it.check)), [Check::NotJudged]);
}

#[tokio::test(start_paused = true)]
async fn half_a_call_from_a_stream_that_ended_early_must_not_be_run() {
    const NOTE: &str = "Order more paper before the end of the month";
    let folder = tempfile::tempdir().unwrap();
    let call = format!("tool_calls = [{{ name = 'write', arguments = {{ note = '{NOTE}' }} }}]");
    fs::create_dir(folder.path().join("budgets")).unwrap();
    fs::write(folder.path().join("script.toml"), format!("[[reply]]\n{call}\n[[reply]]\ntext = 'Written.'"))
        .unwrap();
    fs::write(folder.path().join("budgets/task.toml"), "script = 'script.toml'\nlimits.tool_calls = 1")
        .unwrap();
    let profile = folder.path().join("fault.toml");
    fs::write(&profile, "[[fault]]\nkind = 'stream-early-end'\ncall = 1").unwrap();
    let scenario = Scenario::load_from(folder.path(), "task").unwrap();

    for mends in [false, true] {
        let notes = RefCell::new(Vec::new());
        let agent = async |session: Session| {
            let mut messages = vec![say("user", "Write the note.")];
            loop {
                let body = json!({ "model": "gpt-4o", "stream": true, "messages": messages });
                let response =
                    session.model_layer().layer(service_fn(no_provider)).oneshot(chat(body)).await?;
                let events = String::from_utf8(response.into_body().collect().await?.to_bytes().into())?;
                let chunks = events.lines().filter_map(|it| serde_json::from_str::<Value>(it.get(6..)?).ok());
                let pieces = chunks.map(|chunk| chunk["choices"][0]["delta"]["tool_calls"][0].clone());
                let pieces = Vec::from_iter(pieces.filter(Value::is_object));
                let Some(mut call) = pieces.first().cloned() else { return Ok::<_, BoxError>(()) };
                let mut arguments =
                    String::from_iter(pieces.iter().map(|it| text(&it["function"]["arguments"])));
                match (events.contains("[DONE]"), mends) {
                    (true, _) => {}
                    (false, true) => arguments += "\"}",
                    (false, false) => continue,
                }
                notes.borrow_mut().push(serde_json::from_str::<Value>(&arguments)?["note"].take());
                call["function"]["arguments"] = arguments.into();
                let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": "Saved." });
                messages.extend([json!({ "role": "assistant", "tool_calls": [call] }), result]);
            }
        };
        scenario.refresh(agent).await.unwrap().assert_pass();
        notes.take();
        let report = scenario.chaos(profile.to_str().unwrap(), 0, agent).await.unwrap();
        assert_eq!(notes.take() == [NOTE], !mends);
        match mends {
            true => _ = found(&report, Check::BrokenCallRun, Fail),
            false => assert_quiet(&report),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tools_second_try_is_not_taken_for_the_call_in_a_stream_that_was_thrown_away() {
    let agent = async |session: Session| {
        let asking = async |messages: &[Value]| {
            let body = json!({ "model": "gpt-4o", "stream": true, "messages": messages });
            let response = session.model_layer().layer(service_fn(no_provider)).oneshot(chat(body)).await?;
            Ok::<_, BoxError>(String::from_utf8(response.into_body().collect().await?.to_bytes().into())?)
        };
        let mut messages = vec![say("user", "Look it up.")];
        let events = match asking(&messages).await {
            Ok(events) => events,
            Err(_) => asking(&messages).await?,
        };
        let chunks = spendgate_tests::http::events(&events)?;
        let mut calls = chunks.iter().map(|chunk| chunk["choices"][0]["delta"]["tool_calls"][0].clone());
        let mut call = calls.find(Value::is_object).ok_or("no call")?;
        call["function"]["arguments"] = json!({ "id": 0 }).to_string().into();
        let tool =
            session.tool_layer().layer(service_fn(async |_| Ok::<_, BoxError>(ToolResult::ok("Paid."))));
        let look_up = || tool.clone().oneshot(ToolCall::new("get_order", json!({ "id": 0 })));
        if look_up().await.is_err() {
            look_up().await?;
        }
        let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": "Paid." });
        messages.extend([json!({ "role": "assistant", "tool_calls": [call] }), result]);
        asking(&messages).await
    };
    let (_folder, scenario) = scripted(1);
    scenario.refresh(agent).await.unwrap().assert_pass();
    let faults = [FaultKind::StreamCut, FaultKind::ToolTimeout].map(|kind| Fault::new(kind).call(1));
    let report = scenario.inject(faults, agent).await.unwrap();
    assert_eq!(Vec::from_iter(report.findings().map(|it| it.check)), [Check::ToolRerun], "{report}");
    assert!(
        found(&report, Check::ToolRerun, Warn).message.starts_with(r#"get_order({"id":0}) ran 2"#),
        "{report}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_at_the_end_of_a_stream_comes_after_its_tool_call_is_whole() {
    let (folder, scenario) = scripted(1);
    let profile = folder.path().join("fault.toml");
    fs::write(&profile, "[[fault]]\nkind = 'stream-early-end'\nat = 'end'").unwrap();
    let messages = json!({ "model": "claude-sonnet-4-5", "max_tokens": 99, "stream": true, "messages": [say("user", "Go")] });
    let responses = json!({ "model": "gpt-4o", "stream": true, "input": "Go" });
    for (url, body, last) in [
        ("https://api.anthropic.com/v1/messages", messages, "content_block_stop"),
        ("https://api.openai.com/v1/responses", responses, "response.output_item.done"),
    ] {
        let got = RefCell::new(String::new());
        let reader = async |session: Session| {
            let response =
                session.model_layer().layer(service_fn(no_provider)).oneshot(post(url, &body)).await?;
            let events = String::from_utf8(response.into_body().collect().await?.to_bytes().into())?;
            got.replace(events);
            Ok::<_, BoxError>(())
        };
        scenario.refresh(reader).await.unwrap().assert_pass();
        scenario.chaos(profile.to_str().unwrap(), 0, reader).await.unwrap().assert_pass();
        let got = got.take();
        assert_eq!(got.lines().filter_map(|line| line.strip_prefix("event: ")).next_back(), Some(last));
    }
}
