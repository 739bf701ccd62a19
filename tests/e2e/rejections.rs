//! A replay refuses what the provider would, in the provider's words.

use std::cell::RefCell;

use serde_json::{Value, json};
use spendgate::{Check, Verdict};

use crate::pair::{AS_USUAL, CHAT, Client, Done, GEMINI, MESSAGES, Pair, RESPONSES, Serve, assert_stale};

const CONVERSE: &str = "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-pro-v1:0/converse";

const WITH_CONVERSE: Serve = |url, _, reply| {
    if url == CONVERSE {
        *reply = json!({ "output": { "message": { "role": "assistant", "content": [{ "text": "Done." }] } },
            "stopReason": "end_turn", "usage": { "inputTokens": 60, "outputTokens": 200 } });
    }
};

/// A request with a question, a tool call and its result, of which only those at `kept` are sent.
fn request(url: &str, kept: &[usize]) -> Value {
    let question = "Where is order A1, and when will it be here?";
    let asked = json!({ "role": "user", "content": question });
    let (mut body, list, history) = match url {
        CHAT => (
            json!({ "model": "gpt-4o" }),
            "messages",
            [
                asked,
                json!({ "role": "assistant", "tool_calls": [{ "id": "c1", "type": "function", "function": { "name": "find", "arguments": "{}" } }] }),
                json!({ "role": "tool", "tool_call_id": "c1", "content": "Sent." }),
            ],
        ),
        RESPONSES => (
            json!({ "model": "gpt-4o" }),
            "input",
            [
                asked,
                json!({ "type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}" }),
                json!({ "type": "function_call_output", "call_id": "c1", "output": "Sent." }),
            ],
        ),
        MESSAGES => (
            json!({ "model": "claude-sonnet-5" }),
            "messages",
            [
                asked,
                json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": "c1", "name": "find", "input": {} }] }),
                json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c1", "content": "Sent." }] }),
            ],
        ),
        GEMINI => (
            json!({}),
            "contents",
            [
                json!({ "role": "user", "parts": [{ "text": question }] }),
                json!({ "role": "model", "parts": [{ "functionCall": { "name": "find", "args": {} } }] }),
                json!({ "role": "user", "parts": [{ "functionResponse": { "name": "find", "response": { "state": "Sent." } } }] }),
            ],
        ),
        _ => (
            json!({}),
            "messages",
            [
                json!({ "role": "user", "content": [{ "text": question }] }),
                json!({ "role": "assistant", "content": [{ "toolUse": { "toolUseId": "c1", "name": "find", "input": {} } }] }),
                json!({ "role": "user", "content": [{ "toolResult": { "toolUseId": "c1", "content": [{ "text": "Sent." }] } }] }),
            ],
        ),
    };
    body[list] = kept.iter().map(|&position| history[position].clone()).collect();
    body
}

/// An agent that keeps the error which it gets, and goes on as if all were well.
async fn swallowing(client: Client, url: &str, body: Value, error: &RefCell<String>) -> Done {
    error.replace(client.ask(url, body).await.err().map(|error| error.to_string()).unwrap_or_default());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_history_that_is_cut_inside_a_pair_gets_the_providers_error() {
    for (url, no_call, no_result) in [
        (CHAT, "must be a response to a preceeding message", "did not have response messages: c1"),
        (
            RESPONSES,
            "No tool call found for function call output",
            "No tool output found for function call c1",
        ),
        (MESSAGES, "unexpected `tool_use_id` found", "without `tool_result` blocks immediately after: c1"),
        (GEMINI, "comes immediately after a function call turn", "the number of function response parts"),
        (CONVERSE, "exceeds the number of toolUse blocks", "Expected toolResult blocks"),
    ] {
        let error = RefCell::default();
        let whole = async |client| swallowing(client, url, request(url, &[0, 1, 2]), &error).await;
        let pair = Pair::record(WITH_CONVERSE, &whole).await;
        pair.gate(&whole).await.assert_pass();
        for (kept, words, finding) in
            [([0, 2], no_call, "has a tool result"), ([0, 1], no_result, "has a tool call")]
        {
            let report =
                pair.gate(async |client| swallowing(client, url, request(url, &kept), &error).await).await;
            assert_stale(&report, finding);
            assert!(report.findings().all(|finding| finding.check != Check::NoCalls), "{report}");
            assert!(error.borrow().starts_with("status 400") && error.borrow().contains(words), "{error:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_provider_was_seen_to_take_is_answered() {
    let lenient = async |client: Client| client.ask(CHAT, request(CHAT, &[0, 2])).await.map(drop);
    Pair::record(AS_USUAL, &lenient).await.gate(&lenient).await.assert_pass();
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_outgrows_the_window_is_refused_unless_the_provider_took_a_larger_one() {
    // The window of this model holds 8,192 tokens.
    let with_result = |lines: usize| {
        let mut body = request(CHAT, &[0, 1, 2]);
        body["model"] = json!("gpt-4");
        body["messages"][2]["content"] = json!("the box is on its way to you now. ".repeat(lines));
        body
    };
    for (recorded, now, fits) in [(700, 720, true), (700, 1200, false), (1200, 1230, true)] {
        let error = RefCell::default();
        let pair = Pair::record(AS_USUAL, async |client| {
            swallowing(client, CHAT, with_result(recorded), &error).await
        })
        .await;
        let report = pair.gate(async |client| swallowing(client, CHAT, with_result(now), &error).await).await;
        assert_eq!(report.verdict == Verdict::Pass, fits, "{report}");
        assert_eq!(error.borrow().contains("maximum context length is 8192 tokens"), !fits, "{error:?}");
    }
}
