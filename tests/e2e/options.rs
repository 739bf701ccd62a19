//! A replay passes a changed request only if it knows what the change costs.

use serde_json::{Value, json};
use spendgate::Verdict;
use spendgate_tests::Runtime;

use crate::pair::{
    AS_USUAL, CHAT, Client, GEMINI, MESSAGES, Pair, RESPONSES, Serve, assert_fails,
    assert_only_prompt_changed, assert_stale, gate_change,
};
use crate::support::project;

#[tokio::test]
async fn added_text_has_no_known_price_in_the_pro_mode() {
    let request = |mode: &str, notes: &str| json!({ "reasoning": { "mode": mode }, "+first": [{ "role": "user", "content": notes }] });
    let [short, long] = ["Be brief.", "Be brief, and be kind."];
    gate_change(RESPONSES, request("pro", short), request("pro", short)).await.assert_pass();
    let report = gate_change(RESPONSES, request("pro", short), request("pro", long)).await;
    assert_stale(&report, "longer prompt in the reasoning mode pro");
    assert_only_prompt_changed(
        &gate_change(RESPONSES, request("standard", short), request("standard", long)).await,
    );
}

#[tokio::test]
async fn a_change_of_unknown_cost_is_stale_and_is_named() {
    let first = |item: Value| json!({ "+first": [item] });
    let effort = |it| first(json!({ "role": "system", "output_config": { "effort": it } }));
    let efforts = |all: [&str; 2]| json!({ "+first": all.map(|it| json!({ "role": "system", "output_config": { "effort": it } })) });
    let update = |it| first(json!({ "type": "configuration_update", "reasoning": { "effort": it } }));
    let search = |it| json!({ "tools": [{ "type": "web_search", "search_context_size": it }] });
    let file = |it| first(json!({ "role": "user", "content": [{ "type": "input_file", "file_url": it }] }));
    let video = |it| {
        first(json!({ "parts": [{ "fileData": { "fileUri": "gs://a/b" }, "videoMetadata": { "fps": it } }] }))
    };
    let header = |name: &str, value| json!({ "+headers": { name: value } });
    let lifetime = |it| json!({ "cache_control": { "type": "ephemeral", "ttl": it } });
    let none = || json!({});
    for (url, old, new, words) in [
        (CHAT, none(), json!({ "pondering": { "rounds": 8 } }), "`pondering.rounds` from unset to 8"),
        (CHAT, json!({ "stop": ["END"] }), none(), "`stop` from END to unset"),
        (CHAT, none(), first(json!({ "role": "user", "content": "", "weight": 2 })), "`messages.weight`"),
        (MESSAGES, effort("low"), effort("max"), "`messages.output_config.effort` from low to max"),
        (
            MESSAGES,
            json!({ "thinking": { "type": "disabled" } }),
            none(),
            "`thinking` from disabled to unset",
        ),
        (MESSAGES, none(), header("anthropic-beta", "context-1m-2025-08-07"), "anthropic-beta.context-1m"),
        (
            MESSAGES,
            json!({ "context_management": { "edits": [{ "type": "compact" }] } }),
            none(),
            "context_management",
        ),
        (MESSAGES, lifetime("1h"), lifetime("5m"), "shorter cache lifetime"),
        (RESPONSES, json!({ "prompt_cache_retention": "24h" }), none(), "shorter cache lifetime"),
        (RESPONSES, update("low"), update("max"), "from low to max"),
        (
            RESPONSES,
            none(),
            json!({ "tools": [{ "type": "web_search" }] }),
            "`tools.web_search` from unset to set",
        ),
        (RESPONSES, search("low"), search("high"), "search_context_size` from low to high"),
        (RESPONSES, file("https://a.example/1.pdf"), file("https://a.example/900.pdf"), "900.pdf"),
        (RESPONSES, file("https://a.example/get?key=1"), file("https://a.example/get?key=900"), "key=900"),
        (
            RESPONSES,
            none(),
            json!({ "previous_response_id": "resp_0" }),
            "`stored history` from unset to resp_0",
        ),
        (RESPONSES, none(), first(json!({ "type": "item_reference", "id": "msg_0" })), "`input.id`"),
        (RESPONSES, none(), json!({ "prompt_cache_options": { "mode": "never" } }), "to never"),
        (MESSAGES, efforts(["max", "low"]), efforts(["low", "max"]), "from max, low to low, max"),
        (CHAT, none(), json!({ "model": "gpt-4o-search-preview" }), "changed its model"),
        (CHAT, json!({ "response_format": { "json_schema": { "schema": {} } } }), none(), "no output schema"),
        (GEMINI, video(1), video(24), "videoMetadata.fps` from 1 to 24"),
        (GEMINI, none(), json!({ "tools": [{ "google_search": {} }] }), "`tools.googleSearch`"),
        (GEMINI, none(), json!({ "cachedContent": "cachedContents/large" }), "`cachedContent`"),
        (GEMINI, none(), header("X-Vertex-AI-LLM-Shared-Request-Type", "priority"), "to priority"),
    ] {
        assert_stale(&gate_change(url, old, new).await, words);
    }
}

#[tokio::test]
async fn a_change_that_is_free_passes() {
    let signed = |it: &str| {
        let address = format!("https://a.example/cat.png?X-Amz-Signature={it}");
        json!({ "+first": [{ "role": "user", "content": [{ "type": "image_url", "image_url": { "url": address } }] }] })
    };
    let server =
        |it| json!({ "mcp_servers": [{ "type": "url", "name": "shop", "authorization_token": it }] });
    let none = || json!({});
    for (url, old, new) in [
        (CHAT, none(), json!({ "temperature": 0.3, "seed": 7, "user": "b", "metadata": { "build": "9" } })),
        (CHAT, none(), json!({ "n": 1, "verbosity": "medium", "response_format": { "type": "text" } })),
        (CHAT, none(), json!({ "stop": null, "tools": [], "plugins": {}, "modalities": ["text"] })),
        (CHAT, json!({ "router": { "a": 1, "b": [2] } }), json!({ "router": { "b": [2.0], "a": 1 } })),
        (CHAT, signed("0a1b2c3d4e"), signed("9f8e7d6c5b4a39281706f5e4d3c2b1a0")),
        (CHAT, json!({ "stop": ["END", "STOP"] }), json!({ "stop": ["STOP", "END"] })),
        (RESPONSES, json!({ "prompt_cache_key": "run-1" }), json!({ "prompt_cache_key": "run-2" })),
        (
            RESPONSES,
            none(),
            json!({ "store": false, "truncation": "disabled", "reasoning": { "summary": "auto" } }),
        ),
        (
            MESSAGES,
            none(),
            json!({ "+headers": { "user-agent": "sdk/9", "anthropic-beta": "oauth-2025-04-20" } }),
        ),
        (MESSAGES, server("first-dummy-token"), server("second-dummy-token")),
        (
            GEMINI,
            json!({ "generation_config": { "stop_sequences": ["END"] } }),
            json!({ "generationConfig": { "stopSequences": ["END"], "topK": 3 }, "labels": { "team": "a" } }),
        ),
    ] {
        gate_change(url, old, new).await.assert_pass();
    }
}

#[tokio::test]
async fn free_options_frees_the_option_that_it_names_and_no_other() {
    let pair = Pair::record(AS_USUAL, async |client| client.converse(CHAT, &json!({})).await).await;
    let pair = pair.with_rules("free_options = [\"router\"]");
    let gate = async |options: Value| pair.gate(async |client| client.converse(CHAT, &options).await).await;
    gate(json!({ "router": { "pool": "eu" } })).await.assert_pass();
    assert_stale(&gate(json!({ "router": { "pool": "eu" }, "router_depth": 9 })).await, "`router_depth`");
}

#[tokio::test]
async fn a_credential_in_an_option_is_not_recorded() {
    let options = json!({ "tools": [{ "type": "mcp", "authorization": "dummy-grant", "headers": { "x": "dummy-pass" } }] });
    let pair = Pair::record(AS_USUAL, async |client| client.converse(RESPONSES, &options).await).await;
    assert!(pair.recording().contains("tools.mcp") && !pair.recording().contains("dummy-"));
}

#[tokio::test]
async fn a_model_that_may_reason_more_is_stale_with_the_limit_and_one_that_cannot_is_priced() {
    let model = |name| json!({ "model": name });
    assert_stale(
        &gate_change(CHAT, model("gpt-4o"), model("gpt-5")).await,
        "within budget if it writes at most",
    );
    assert_stale(&gate_change(CHAT, model("gpt-4o"), model("house-model")).await, "may reason more");
    assert_only_prompt_changed(&gate_change(CHAT, model("gpt-4o"), model("gpt-4.1")).await);
    assert_fails(&gate_change(CHAT, model("gpt-4o-mini"), model("gpt-4o")).await);
}

#[tokio::test]
async fn the_limit_that_is_given_for_another_model_is_where_a_live_run_passes_the_limit() {
    // The seed is a free option, so it can tell the provider how much to write.
    let serve: Serve = |_, request, reply| {
        reply["usage"] =
            json!({ "prompt_tokens": reply["usage"]["prompt_tokens"], "completion_tokens": request["seed"] });
    };
    let writing = |model: &str, factor: f64| {
        let options = json!({ "model": model, "seed": (200.0 * factor).round() as u64 });
        async move |client: Client| client.converse(CHAT, &options).await
    };
    let pair = Pair::record(serve, writing("gpt-5", 1.0)).await;
    // At the same price the cost is reached first, and at a lower one the tokens.
    for model in ["gpt-5-codex", "gpt-5-mini"] {
        let replay = pair.gate(writing(model, 1.0)).await;
        let words = replay.findings().find_map(|it| it.message.split_once("writes at most ")).unwrap().1;
        let factor: f64 = words.split(' ').next().unwrap().parse().unwrap();
        for (factor, is_over) in [(factor, false), (factor + 0.1, true)] {
            let live = pair.gate_live(serve, writing(model, factor)).await;
            let mut rows = live.runs[0].comparison.iter().filter(|row| {
                matches!(row.metric, spendgate::Metric::CostUsd | spendgate::Metric::TotalTokens)
            });
            assert_eq!(rows.any(|row| row.now.unwrap() > 1.1 * row.baseline.unwrap()), is_over, "{live}");
        }
    }
}

#[tokio::test]
async fn an_output_schema_is_stale_once_the_recorded_reply_does_not_fit() {
    let serve: Serve = |_, request, reply| {
        let answer = json!({ "answer": request["messages"].as_array().unwrap().len() });
        reply["choices"][0]["message"]["content"] = answer.to_string().into();
    };
    let schema = |schema: Value| json!({ "response_format": { "type": "json_schema", "json_schema": { "name": "reply", "schema": schema } } });
    let old = schema(json!({ "required": ["answer"] }));
    let pair = Pair::record(serve, async |client| client.converse(CHAT, &old).await).await;
    let gate = async |new: Value| pair.gate(async |client| client.converse(CHAT, &new).await).await;
    assert_only_prompt_changed(
        &gate(schema(json!({ "required": ["answer"], "description": "Be brief." }))).await,
    );
    assert_stale(&gate(schema(json!({ "required": ["reasoning", "answer"] }))).await, "reasoning");
    // These replies are prose, and did not fit the old schema either.
    assert_only_prompt_changed(
        &gate_change(CHAT, old, schema(json!({ "required": ["answer"], "title": "Reply" }))).await,
    );
}

/// The start of a PNG file with these dimensions, in base64.
fn png(width: u32, height: u32) -> String {
    const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let bytes =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes(), &[8; 300]]
            .concat();
    let groups = bytes.chunks(3).map(|it| u32::from_be_bytes([0, it[0], it[1], it[2]]));
    groups
        .flat_map(|bits| [18, 12, 6, 0].map(|shift| char::from(LETTERS[(bits >> shift) as usize & 63])))
        .collect()
}

#[tokio::test]
async fn an_image_is_priced_by_its_dimensions_or_is_stale() {
    let showing = |model: &str, data: String| {
        let image = json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": data } });
        json!({ "model": model, "system": "Look.", "+first": [{ "role": "user", "content": [image] }] })
    };
    let resized = async |model, width, height| {
        gate_change(MESSAGES, showing(model, png(400, 300)), showing(model, png(width, height))).await
    };
    resized("claude-sonnet-5", 402, 298).await.assert_pass();
    assert_fails(&resized("claude-sonnet-5", 1600, 1200).await);
    assert_stale(&resized("house-model", 1600, 1200).await, "from 400 by 300 pixels to 1600 by 1200 pixels");
}

#[tokio::test]
async fn a_model_with_no_price_is_held_to_its_weighted_tokens() {
    let plain = json!({ "model": "claude-opus-9" });
    let cached = json!({ "model": "claude-opus-9", "cache_control": { "type": "ephemeral" } });
    gate_change(MESSAGES, cached.clone(), cached.clone()).await.assert_pass();
    let report = gate_change(MESSAGES, cached, plain.clone()).await;
    assert!(report.verdict == Verdict::Fail && report.to_string().contains("weighted"), "{report}");
    assert_stale(
        &gate_change(MESSAGES, plain, json!({ "model": "claude-opus-9", "speed": "fast" })).await,
        "tier",
    );
}

#[tokio::test]
async fn a_failure_on_a_recording_that_no_longer_fits_is_stale_and_no_saving() {
    let pair = Pair::record(AS_USUAL, async |client| client.converse(CHAT, &json!({})).await).await;
    let report = pair
        .gate(async |client| {
            let question = json!({ "role": "user", "content": "Where is order A1?" });
            client.ask(CHAT, json!({ "model": "gpt-4o", "messages": [question] })).await?;
            Err("the answer was wrong".into())
        })
        .await;
    assert_stale(&report, "");
    assert!(report.to_string().contains("at least"), "{report}");
}

#[test]
#[ignore = "needs the Python SDKs"]
fn every_request_field_of_the_official_sdks_is_classed() {
    let listed = project().runtime(Runtime::Script("sdk_fields.py")).run_agent();
    let (mut count, mut unclassed) = (0, std::collections::BTreeSet::new());
    for line in listed.assert_exit(0).stdout.lines() {
        let line = spendgate_wire::Json::parse(line).unwrap();
        let (path, body) = (line.items()[0].text(), &line.items()[1]);
        unclassed
            .extend(spendgate_wire::unclassed_fields(path, body).iter().map(|it| format!("{path} {it}\n")));
        count += 1;
    }
    assert!(count > 2000, "only {count} fields were listed");
    assert!(
        unclassed.is_empty(),
        "class these in spendgate-wire's `fields`:\n{}",
        String::from_iter(unclassed)
    );
}
