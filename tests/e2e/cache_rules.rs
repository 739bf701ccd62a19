//! The gate follows each provider's rules for its prompt cache, and a live gate believes the bill.

use serde_json::{Value, json};
use spendgate::{Check, Severity};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::items;

use crate::pair::{
    AS_USUAL, CHAT, Client, Done, GEMINI, MESSAGES, Pair, RESPONSES, Serve, assert_fails,
    assert_only_prompt_changed, gate_change,
};
use crate::tool_play::found;

pub(crate) const QUESTIONS: [&str; 4] =
    ["Where is my parcel?", "Is a lamp insured?", "Cancel the chair.", "Do you ship to Oslo?"];

/// Separate questions under one long prompt, whose part has `mark`. The request has `options` of the question.
async fn questions(client: Client, mark: &Value, options: impl Fn(&str) -> Value) -> Done {
    let mut part = mark.clone();
    (part["type"], part["text"]) = ("input_text".into(), SYSTEM_PROMPT.repeat(80).into());
    for question in QUESTIONS {
        let mut body = options(question);
        body["model"] = "gpt-6.1-sol".into();
        body["input"] =
            json!([{ "role": "developer", "content": [part] }, { "role": "user", "content": question }]);
        client.ask(RESPONSES, body).await?;
    }
    Ok(())
}

#[tokio::test]
async fn newer_openai_models_cache_only_at_breakpoints_and_under_one_key() {
    let (mark, none) = (json!({ "prompt_cache_breakpoint": { "mode": "explicit" } }), |_: &str| json!({}));
    let pair = Pair::record(AS_USUAL, async |client| questions(client, &mark, none).await).await;
    pair.gate(async |it| questions(it, &mark, |_| json!({ "prompt_cache_key": "shop" })).await)
        .await
        .assert_pass();
    assert_fails(&pair.gate(async |it| questions(it, &json!({}), none).await).await);
    assert_fails(
        &pair.gate(async |it| questions(it, &mark, |it| json!({ "prompt_cache_key": it })).await).await,
    );
}

#[tokio::test]
async fn turning_geminis_cache_off_fails() {
    let serve: Serve = |_, request, reply| {
        let counts = &mut reply["usageMetadata"];
        if items(&request["contents"]).len() > 1 {
            counts["cachedContentTokenCount"] = (counts["promptTokenCount"].as_u64().unwrap() - 50).into();
        }
    };
    let long = json!({ "systemInstruction": { "parts": [{ "text": SYSTEM_PROMPT.repeat(120) }] } });
    let pair = Pair::record(serve, async |client| client.converse(GEMINI, &long).await).await;
    let mut off = long.clone();
    off["cacheControl"] = json!({ "mode": "OFF" });
    pair.gate(async |client| client.converse(GEMINI, &long).await).await.assert_pass();
    assert_fails(&pair.gate(async |client| client.converse(GEMINI, &off).await).await);
}

#[tokio::test]
async fn each_model_has_its_own_minimum() {
    let asking = |model: &str, mark: Value| json!({ "model": model, "system": SYSTEM_PROMPT.repeat(4), "cache_control": mark });
    let unmarked = async |model| {
        gate_change(MESSAGES, asking(model, json!({ "type": "ephemeral" })), asking(model, Value::Null)).await
    };
    assert_fails(&unmarked("claude-haiku-5-5").await);
    unmarked("claude-haiku-4-5").await.assert_pass();
}

#[tokio::test]
async fn a_threads_tools_are_billed_on_every_turn() {
    let threaded = async |client: Client, length: usize| {
        let tool = json!({ "name": "read", "description": SYSTEM_PROMPT.repeat(length), "input_schema": {} });
        let mut body = json!({ "thread": { "type": "create" }, "tools": [tool] });
        for question in QUESTIONS {
            body["model"] = "claude-sonnet-5".into();
            body["messages"] = json!([{ "role": "user", "content": question }]);
            let reply = client.ask(MESSAGES, body).await?;
            body = json!({ "thread": { "type": "continue", "previous_message_id": reply["id"] } });
        }
        Ok(())
    };
    let serve: Serve = |_, _, reply| reply["usage"]["input_tokens"] = 1500.into();
    let pair = Pair::record(serve, async |client| threaded(client, 20).await).await;
    let unchanged = pair.gate(async |client| threaded(client, 20).await).await;
    let doubled = pair.gate(async |client| threaded(client, 40).await).await;
    unchanged.assert_pass();
    let added =
        doubled.runs[0].metrics.input_tokens.unwrap() - unchanged.runs[0].metrics.input_tokens.unwrap();
    assert!(added > 4 * 1000, "{doubled}");
}

#[tokio::test]
async fn a_live_gate_believes_a_bill_that_shows_no_reads() {
    let hits: Serve = |_, request, reply| {
        let (usage, is_first) = (&mut reply["usage"], items(&request["messages"]).len() == 1);
        let part = if is_first { "cache_creation_input_tokens" } else { "cache_read_input_tokens" };
        usage[part] = std::mem::replace(&mut usage["input_tokens"], 5.into());
    };
    let misses: Serve = |_, _, reply| {
        reply["usage"]["cache_creation_input_tokens"] =
            std::mem::replace(&mut reply["usage"]["input_tokens"], 5.into());
    };
    let agent = async |client: Client| {
        client.converse(MESSAGES, &json!({ "cache_control": { "type": "ephemeral" } })).await
    };
    let pair = Pair::record(hits, &agent).await;
    pair.gate_live(hits, &agent).await.assert_pass();
    let report = pair.gate_live(misses, &agent).await;
    assert_fails(&report);
    assert!(!report.to_string().contains("gained cache"), "{report}");
}

#[tokio::test]
async fn trimming_old_turns_breaks_the_cache_but_fails_only_if_it_costs_more() {
    let serve: Serve = |_, request, reply| {
        let read = if items(&request["messages"]).len() > 2 { 1024 } else { 0 };
        reply["usage"]["prompt_tokens_details"] = json!({ "cached_tokens": read });
    };
    let agent = async |client: Client, stand_in: Option<&str>| {
        let mut messages = vec![json!({ "role": "system", "content": SYSTEM_PROMPT.repeat(20) })];
        for question in QUESTIONS {
            if let Some((old, text)) = messages.iter_mut().rfind(|it| it["role"] == "user").zip(stand_in) {
                old["content"] = text.into();
            }
            messages.push(json!({ "role": "user", "content": question.repeat(250) }));
            let reply = client.ask(CHAT, json!({ "model": "gpt-4o", "messages": messages })).await?;
            messages.push(reply["choices"][0]["message"].clone());
        }
        Ok(())
    };
    let pair = Pair::record(serve, async |client| agent(client, None).await).await;
    let trimmed = pair.gate(async |client| agent(client, Some("[removed]")).await).await;
    assert_only_prompt_changed(&trimmed);
    found(&trimmed, Check::CacheBroken, Severity::Warn);
    let rewritten =
        pair.gate(async |client| agent(client, Some(&"It was asked before. ".repeat(250))).await).await;
    found(&rewritten, Check::CacheBroken, Severity::Fail);
}
