//! What a request says beside its text: headers, the query of its URL, and the data of its documents.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::pair::{AS_USUAL, CHAT, Client, Done, Pair, assert_stale};

/// Three turns, each with the headers that its number gives.
async fn chat(client: Client, headers: fn(usize) -> Value) -> Done {
    let mut messages = Vec::new();
    for turn in 0..3 {
        messages.push(json!({ "role": "user", "content": format!("Do step {turn}.") }));
        let body = json!({ "model": "gpt-4o", "messages": messages, "+headers": headers(turn) });
        messages.push(client.ask(CHAT, body).await?["choices"][0]["message"].clone());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_header_that_was_constant_in_a_conversation_must_stay_so() {
    let recorded = |turn: usize| json!({ "session_id": "first-session", "x-turn": (turn / 2).to_string(), "x-stainless-os": "Linux", "cookie": "a=b" });
    let pair = Pair::record(AS_USUAL, async |client| chat(client, recorded).await).await;
    assert!(!pair.recording().contains("first-session"));
    let another = |_| json!({ "session_id": "second-session", "x-new": "1" });
    pair.gate(async |client| chat(client, another).await).await.assert_pass();

    let gone = async |client| chat(client, |_| json!({})).await;
    assert_stale(&pair.gate(&gone).await, "call 2 no longer sends the header `session_id`");
    let varying = |turn: usize| json!({ "session_id": turn.to_string() });
    assert_stale(
        &pair.gate(async |client| chat(client, varying).await).await,
        "changes the header `session_id`",
    );
    pair.with_rules("free_options = ['session_id']").gate(&gone).await.assert_pass();
}

async fn ask(client: Client, query: &str, content: Value) -> Done {
    let body = json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": content }] });
    client.ask(&format!("{CHAT}?{query}"), body).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn another_query_is_stale_and_another_key_is_not() {
    let recorded = "effort=low&key=first&code=Zm9yIHRoZSB0ZXN0IG9ubHkx";
    let pair = Pair::record(AS_USUAL, async |client| ask(client, recorded, json!("Hello.")).await).await;
    assert!(!pair.recording().contains("Zm9y") && !pair.recording().contains("first"));
    let alike = "beta=true&code=YW5vdGhlciBmb3IgdGhlIHRlc3Qy&key=second&effort=l%6Fw";
    pair.gate(async |client| ask(client, alike, json!("Hello.")).await).await.assert_pass();
    let other = recorded.replace("low", "high");
    let report = pair.gate(async |client| ask(client, &other, json!("Hello.")).await).await;
    assert_stale(&report, "changed `query.effort` from low to high");
}

fn document(name: &str, data: &str) -> Value {
    let file = json!({ "filename": name, "file_data": format!("data:application/pdf;base64,{data}") });
    json!([{ "type": "file", "file": file }, { "type": "text", "text": "Sum this up." }])
}

#[tokio::test(start_paused = true)]
async fn another_document_of_the_same_size_is_stale_and_another_name_is_not() {
    for size in [100, 5000] {
        let [recorded, other] = ["QUJD", "REVG"].map(|data| data.repeat(size));
        let pair =
            Pair::record(AS_USUAL, async |client| ask(client, "", document("a.pdf", &recorded)).await).await;
        pair.gate(async |client| ask(client, "", document("b.pdf", &recorded)).await).await.assert_pass();
        let report = pair.gate(async |client| ask(client, "", document("a.pdf", &other)).await).await;
        assert_stale(&report, "the attachments of call 1 hold other data");
    }
}

#[tokio::test(start_paused = true)]
async fn a_document_that_is_made_anew_on_each_run_is_held_to_its_size() {
    let runs = AtomicU64::new(1000);
    let agent = async |client, size| {
        let data = format!("{}{}", runs.fetch_add(1, Ordering::Relaxed), "QUJD".repeat(size));
        ask(client, "", document("a.pdf", &data)).await
    };
    let pair = Pair::record(AS_USUAL, async |client| agent(client, 5000).await).await;
    pair.gate(async |client| agent(client, 5000).await).await.assert_pass();
    assert_stale(
        &pair.gate(async |client| agent(client, 9000).await).await,
        "the attachments of call 1 went from",
    );
}
