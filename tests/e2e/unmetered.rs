//! Endpoints with no price, and spend that a reply's `usage` leaves out.

use serde_json::{Value, json};
use spendgate::{Breaker, Session};

use crate::pair::{
    AS_USUAL, CHAT, Client, Done, GEMINI, MESSAGES, Pair, RESPONSES, Serve, assert_fails, assert_stale,
};

const IMAGES: &str = "https://api.openai.com/v1/images/generations";

async fn draw(client: Client, url: &str, bodies: &[Value]) -> Done {
    client.converse(CHAT, &json!({})).await?;
    for body in bodies {
        client.send(url, body.clone()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unmetered_request_is_matched_by_its_body_and_its_count() {
    let cat = |images: u32| json!({ "prompt": "a cat", "n": images });
    let pair = Pair::record(AS_USUAL, async |client| draw(client, IMAGES, &[cat(1)]).await).await;
    pair.gate(async |client| draw(client, IMAGES, &[cat(1)]).await).await.assert_pass();
    assert_stale(&pair.gate(async |client| draw(client, IMAGES, &[cat(10)]).await).await, "has a body that");
    assert_stale(
        &pair.gate(async |client| draw(client, IMAGES, &[cat(1), cat(1)]).await).await,
        "more often",
    );
    let pair = pair.with_rules("free_options = [\"POST /v1/images/generations\"]");
    pair.gate(async |client| draw(client, IMAGES, &[cat(10), cat(2)]).await).await.assert_pass();
}

#[tokio::test]
async fn a_new_lookup_is_free_unless_the_agent_fails_for_want_of_its_answer() {
    let agent = async |client: Client, needs_it: bool| {
        let models = client.send("https://api.openai.com/v1/models", Value::Null).await;
        if needs_it {
            models?;
        }
        client.converse(CHAT, &json!({})).await
    };
    let pair = Pair::record(AS_USUAL, async |client| client.converse(CHAT, &json!({})).await).await;
    pair.gate(async |client| agent(client, false).await).await.assert_pass();
    assert_stale(&pair.gate(async |client| agent(client, true).await).await, "GET /v1/models is not in");
}

#[tokio::test]
async fn data_in_an_unmetered_body_is_compared_by_size_and_a_file_by_its_id() {
    let edit =
        |size: usize, file: &str| [json!({ "image": "QUJD".repeat(size), "file_id": file, "user": size })];
    let (first, second) = ("file-0a1b2c3d4e5f6a7b8c9d", "file-9f8e7d6c5b4a39281706");
    let pair = Pair::record(AS_USUAL, async |client| draw(client, IMAGES, &edit(1000, first)).await).await;
    pair.gate(async |client| draw(client, IMAGES, &edit(1030, first)).await).await.assert_pass();
    assert_stale(
        &pair.gate(async |client| draw(client, IMAGES, &edit(9000, first)).await).await,
        "36,000 bytes",
    );
    assert_stale(
        &pair.gate(async |client| draw(client, IMAGES, &edit(1000, second)).await).await,
        "`file_id`",
    );
}

#[tokio::test]
async fn traces_may_differ_on_every_run() {
    let traced = async |client, id: &str| {
        draw(client, "https://api.openai.com/v1/traces/ingest", &[json!([id])]).await
    };
    let pair = Pair::record(AS_USUAL, async |client| traced(client, "first").await).await;
    pair.gate(async |client| traced(client, "second").await).await.assert_pass();
}

#[tokio::test]
async fn an_unmetered_reply_comes_back_byte_for_byte() {
    let serve: Serve = |url, request, reply| match request["form"].as_str().filter(|_| url == IMAGES) {
        Some("sound") => *reply = (0..=255).collect(),
        Some("large") => *reply = json!({ "b64_json": "QUJD".repeat(300_000) }),
        Some(_) => *reply = b"{ \"z\": 1.50,\n \"a\": 2 }".iter().copied().collect(),
        None => {}
    };
    let seen = std::sync::Mutex::new(Vec::new());
    let agent = async |client: Client| {
        for form in ["sound", "large", "spaced"] {
            let body = client.send(IMAGES, json!({ "form": form })).await?;
            seen.lock().unwrap().push(body);
        }
        client.converse(CHAT, &json!({})).await
    };
    Pair::record(serve, &agent).await.gate(&agent).await.assert_pass();
    let seen = seen.into_inner().unwrap();
    assert!(seen[..3] == seen[seen.len() - 3..] && seen.len() > 3 && seen[0].len() == 256);
}

#[tokio::test]
async fn unmetered_requests_count_against_caps() {
    for (breaker, admitted) in [(Breaker::max_requests(3), 3), (Breaker::max_cost(10.0), 1)] {
        let client = Client::live(&Session::builder().breaker(breaker).build(), AS_USUAL);
        for sent in 0..5 {
            assert_eq!(client.send(IMAGES, json!({})).await.is_ok(), sent < admitted);
        }
        client.send("https://api.openai.com/v1/models", Value::Null).await.unwrap();
    }
}

#[tokio::test]
async fn a_background_reply_is_billed_when_it_is_fetched() {
    let serve: Serve = |url, _, reply| {
        *reply = json!({ "id": "resp_1", "object": "response", "model": "gpt-4o", "background": true, "status": "queued" });
        if url != RESPONSES {
            reply["status"] = "completed".into();
            reply["usage"] = json!({ "input_tokens": 700, "output_tokens": 90 });
        }
    };
    let agent = async |client: Client, repeats: usize| {
        let input = spendgate_tests::agent::SYSTEM_PROMPT.repeat(repeats);
        let queued =
            client.ask(RESPONSES, json!({ "model": "gpt-4o", "background": true, "input": input })).await?;
        assert!(queued["usage"].is_null());
        client.ask(&format!("{RESPONSES}/resp_1"), Value::Null).await.map(drop)
    };
    let pair = Pair::record(serve, async |client| agent(client, 10).await).await;
    let report = pair.gate(async |client| agent(client, 10).await).await;
    report.assert_pass();
    assert_eq!(report.runs[0].metrics.total_tokens, Some(790));
    assert_fails(&pair.gate(async |client| agent(client, 30).await).await);
}

/// The dollars of one request, and all that is reported on it.
async fn metered(url: &str, body: Value, serve: Serve) -> (f64, String) {
    let session = Session::new();
    Client::live(&session, serve).ask(url, body).await.unwrap();
    (session.metrics().cost_usd.unwrap().dollars(), format!("{:?}", session.report("one").findings))
}

#[tokio::test]
async fn what_a_providers_tool_costs_is_charged_or_warned_of() {
    let body =
        json!({ "model": "gpt-4o", "tools": [{ "type": "image_generation", "model": "gpt-image-2" }] });
    let usual = metered(RESPONSES, body.clone(), AS_USUAL).await.0;
    let drew: Serve = |_, _, reply| reply["tool_usage"] = json!({ "image_gen": { "output_tokens": 7000 } });
    assert!((metered(RESPONSES, body.clone(), drew).await.0 - usual - 0.21).abs() < 1e-6);
    let searched: Serve = |_, _, reply| reply["tool_usage"] = json!({ "web_search": { "num_requests": 3 } });
    assert!(metered(RESPONSES, body, searched).await.0 - usual >= 0.03 - 1e-6);

    let (dollars, findings) = metered(CHAT, json!({ "model": "gpt-4o-search-preview" }), AS_USUAL).await;
    assert!(dollars > 0.01 || findings.contains("web searches"), "{dollars} {findings}");
    let mapped: Serve = |_, _, reply| {
        reply["candidates"][0]["groundingMetadata"] =
            json!({ "groundingChunks": [{ "maps": { "title": "Oslo" } }] });
    };
    let (dollars, findings) = metered(GEMINI, json!({ "contents": "Where is Oslo?" }), mapped).await;
    assert!(findings.contains("maps searches"), "{dollars} {findings}");
}

#[tokio::test]
async fn a_refusal_before_any_output_is_free_outside_three_categories() {
    let refuse: Serve = |_, request, reply| {
        (reply["stop_reason"], reply["content"]) = ("refusal".into(), json!([]));
        reply["stop_details"] = json!({ "type": "refusal", "category": request["system"] });
    };
    for (category, is_free) in [("cyber", true), ("bio", false)] {
        let body = json!({ "model": "claude-sonnet-5", "system": category });
        assert_eq!(metered(MESSAGES, body, refuse).await.0 == 0.0, is_free, "{category}");
    }
}

#[tokio::test]
async fn a_new_model_for_an_advisor_is_stale() {
    let advised: Serve = |_, request, reply| {
        let model = &request["tools"][0]["model"];
        reply["usage"]["iterations"] =
            json!([{ "type": "advisor_message", "model": model, "output_tokens": 9000 }]);
    };
    let with =
        |model: &str| json!({ "tools": [{ "type": "advisor_20260301", "name": "advisor", "model": model }] });
    let pair = Pair::record(advised, async |it| it.converse(MESSAGES, &with("claude-haiku-4-5")).await).await;
    let report = pair.gate(async |it| it.converse(MESSAGES, &with("claude-opus-5-5")).await).await;
    assert_stale(&report, "from claude-haiku-4-5 to claude-opus-5-5");
}
