//! What is read from a request, and the one change that may be made to it.

use http::{HeaderMap, Method};
use serde_json::{Value, json};
use spendgate_core::{BlockKind, Request};
use spendgate_wire::{Route, UsageFilter, is_sigv4};

use crate::support::*;

const VERTEX: &str = "/v1/projects/p/locations/global/publishers";

fn outline(request: &Request) -> Vec<(BlockKind, Option<&str>)> {
    request.prompt.iter().map(|block| (block.kind(), block.name())).collect()
}

#[test]
fn paths_name_their_dialect_and_model() {
    let routes = [
        ("/openai/deployments/mine/chat/completions?api-version=1".into(), "openai-chat", "mine"),
        ("/openai/deployments/mine/embeddings".into(), "openai-embeddings", "mine"),
        ("/backend-api/codex/responses/".into(), "openai-responses", ""),
        ("/messages?beta=true".into(), "anthropic", ""),
        (format!("{VERTEX}/anthropic/models/claude-x@2025:streamRawPredict"), "anthropic", "claude-x@2025"),
        (format!("{VERTEX}/google/models/gemini-x%3AgenerateContent"), "gemini", "gemini-x"),
        ("/v1beta/models/e-1:batchEmbedContents".into(), "gemini-embeddings", "e-1"),
        ("/model/arn%3Aaws%3Ab%2Fprofile/converse-stream".into(), "bedrock-converse", "arn:aws:b/profile"),
        ("/model/amazon.titan-v1%3A0/invoke".into(), "bedrock-invoke", "amazon.titan-v1:0"),
    ];
    for (url, dialect, model) in routes {
        let request = ask(&url, "{}").request;
        assert_eq!((request.dialect.as_str(), request.model.as_str()), (dialect, model));
    }
}

#[test]
fn counting_is_not_spend() {
    let vertex = format!("{VERTEX}/anthropic/models/count-tokens:rawPredict");
    let urls =
        ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1/models/g:countTokens", &vertex];
    for url in urls.into_iter().chain(["/model/m/count-tokens"]) {
        assert!(matches!(route(url, &HeaderMap::new(), b"{}"), Route::Count(..)), "{url}");
    }
}

#[test]
fn other_endpoints_are_unknown() {
    let urls = [
        "/v1/messages/batches",
        "/v1/threads/t/messages",
        "/v1/responses/r/cancel",
        "/v1internal:generateContent",
    ];
    for url in urls {
        assert!(matches!(route(url, &HeaderMap::new(), b"{}"), Route::Unknown), "{url}");
    }
    assert!(matches!(
        Route::of(&Method::GET, &CHAT.parse().unwrap(), &HeaderMap::new(), b""),
        Route::Unknown
    ));
}

#[test]
fn one_conversation_has_the_same_blocks_in_every_dialect() {
    let arguments = json!({ "id": "A1" });
    let chat = json!({ "tools": [{ "function": { "name": "find" } }], "messages": [
        { "role": "system", "content": "Be brief." },
        { "role": "user", "content": "A1?" },
        { "role": "assistant", "tool_calls": [{ "id": "c", "function": { "name": "find", "arguments": arguments.to_string() } }] },
        { "role": "tool", "tool_call_id": "c", "content": "{}" },
    ] });
    let responses = json!({ "tools": [{ "name": "find" }], "input": [
        { "role": "developer", "content": "Be brief." },
        { "role": "user", "content": [{ "type": "input_text", "text": "A1?" }] },
        { "type": "function_call", "call_id": "c", "name": "find", "arguments": arguments.to_string() },
        { "type": "function_call_output", "call_id": "c", "output": "{}" },
    ] });
    let claude = json!({ "tools": [{ "name": "find" }], "system": "Be brief.", "messages": [
        { "role": "user", "content": "A1?" },
        { "role": "assistant", "content": [{ "type": "tool_use", "id": "c", "name": "find", "input": arguments }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c", "content": "{}" }] },
    ] });
    let gemini = json!({
        "tools": { "function_declarations": [{ "name": "find" }] },
        "system_instruction": { "role": "user", "parts": { "text": "Be brief." } },
        "contents": [
            { "parts": [{ "text": "A1?" }] },
            { "role": "model", "parts": [{ "functionCall": { "id": "c", "name": "find", "args": arguments } }] },
            { "parts": [{ "function_response": { "id": "c", "name": "find", "response": {} } }] },
        ],
    });
    let converse = json!({
        "toolConfig": { "tools": [{ "toolSpec": { "name": "find" } }] },
        "system": [{ "text": "Be brief." }],
        "messages": [
            { "role": "user", "content": [{ "text": "A1?" }] },
            { "role": "assistant", "content": [{ "toolUse": { "toolUseId": "c", "name": "find", "input": arguments } }] },
            { "role": "user", "content": [{ "toolResult": { "toolUseId": "c", "content": [{ "json": {} }] } }] },
        ],
    });
    let expected = ask(CHAT, chat).request;
    let find = Some("find");
    use BlockKind::*;
    assert_eq!(
        outline(&expected),
        [(ToolDefinition, find), (System, None), (User, None), (ToolCall, find), (ToolResult, find)]
    );
    for (url, body) in
        [(RESPONSES, responses), (ANTHROPIC, claude), (GEMINI, gemini), ("/model/m/converse", converse)]
    {
        let request = ask(url, body).request;
        assert_eq!(outline(&request), outline(&expected), "{url}");
        assert_eq!(request.prompt[1..], expected.prompt[1..], "{url}");
    }
}

#[test]
fn the_chunks_of_a_gemini_reply_are_one_block_in_a_history() {
    let said = |role: &str, text: &str| json!({ "role": role, "parts": [{ "text": text }] });
    let contents =
        [said("user", "A1?"), said("model", "It has "), said("model", "shipped."), said("user", "Thanks")];
    let request = ask(GEMINI, json!({ "contents": contents })).request;
    assert!(request.prompt.iter().map(|block| block.text()).eq(["A1?", "It has shipped.", "Thanks"]));
}

#[test]
fn media_is_not_text() {
    let data = "QUJD".repeat(5000);
    let url = format!("data:image/png;base64,{data}");
    let image = json!({ "type": "image", "source": { "type": "base64", "data": data } });
    let message = |part: Value| json!({ "messages": [{ "role": "user", "content": [part] }] });
    let inline = json!({ "inline_data": { "mime_type": "image/png", "data": data } });
    let bodies = [
        (CHAT, message(json!({ "type": "image_url", "image_url": { "url": url } }))),
        (CHAT, message(json!({ "type": "input_audio", "input_audio": { "data": data } }))),
        (RESPONSES, json!({ "input": [{ "content": [{ "type": "input_file", "file_data": url }] }] })),
        (
            RESPONSES,
            json!({ "input": [{ "type": "computer_call_output", "output": { "type": "computer_screenshot", "image_url": url } }] }),
        ),
        (ANTHROPIC, message(json!({ "type": "tool_result", "content": [image] }))),
        (
            ANTHROPIC,
            message(json!({ "type": "document", "source": { "type": "content", "content": [image] } })),
        ),
        (GEMINI, json!({ "contents": [{ "parts": [inline] }] })),
        (GEMINI, json!({ "contents": [{ "parts": [{ "functionResponse": { "parts": [inline] } }] }] })),
        (
            "/model/m/converse",
            message(json!({ "toolResult": { "content": [{ "image": { "source": { "bytes": data } } }] } })),
        ),
    ];
    for (at, (url, body)) in bodies.into_iter().enumerate() {
        let request = ask(url, body).request;
        assert_eq!(request.blocks(BlockKind::Media).count(), 1, "body {at}");
        assert!(request.text_bytes() < 100, "body {at}");
    }
}

#[test]
fn a_tools_keys_keep_their_order_and_its_credentials_are_left_out() {
    let body = r#"{"tools":[{"name":"t","z":1,"authorization":"secret","a":2}]}"#;
    assert_eq!(ask(RESPONSES, body).request.prompt[0].text(), r#"{"name":"t","z":1,"a":2}"#);
}

#[test]
fn half_a_surrogate_pair_does_not_hide_a_prompt() {
    let asked = ask(RESPONSES, r#"{"input":"\ud83d\ude00 \\ud83d cut \ud83d"}"#);
    assert_eq!(asked.request.prompt[0].text(), "😀 \\ud83d cut \u{fffd}");
}

#[test]
fn asking_for_usage_changes_no_other_byte() {
    let asking = |body: &str| {
        let edited = ask(CHAT, body).call.asking_for_usage(&HeaderMap::new(), body.as_bytes());
        edited.map(|edited| String::from_utf8(edited).unwrap())
    };
    let added = asking("{ \"z\": 1.50, \"stream\": true }\n").unwrap();
    assert_eq!(added, "{ \"z\": 1.50, \"stream\": true ,\"stream_options\":{\"include_usage\":true}}\n");
    let set = asking(r#"{"stream_options": null , "stream":true}"#).unwrap();
    assert_eq!(set, r#"{"stream_options": {"include_usage":true} , "stream":true}"#);
    assert_eq!(asking(&set), None);
    assert_eq!(asking(r#"{"stream":false}"#), None);
}

#[test]
fn only_the_chunk_of_usage_is_hidden() {
    let usage = json!({ "prompt_tokens": 7 });
    let kept = sse([json!({ "choices": [] }), json!({ "choices": [{ "delta": {} }], "usage": usage })])
        + ": ping\r\n\r\n";
    let stream = kept.clone() + &sse([json!({ "choices": [], "usage": usage })]) + "data: [DONE]";
    for chunk_bytes in 1..=stream.len() {
        let mut filter = UsageFilter::default();
        let mut passed: Vec<u8> =
            stream.as_bytes().chunks(chunk_bytes).flat_map(|chunk| filter.push(chunk)).collect();
        passed.extend(filter.rest());
        assert_eq!(String::from_utf8(passed).unwrap(), kept.clone() + "data: [DONE]");
    }
}

#[test]
fn a_signed_request_is_told_from_one_with_a_bearer_key() {
    assert!(is_sigv4(&headers([("authorization", "AWS4-HMAC-SHA256 Credential=dummy")])));
    assert!(!is_sigv4(&headers([("authorization", "Bearer dummy")])));
}

#[test]
fn a_common_path_is_a_models_only_where_the_request_says_so() {
    let messages = json!([{ "role": "user", "content": "Hello." }]);
    for (url, body, dialect) in [
        (OLLAMA, json!({ "model": "qwen3", "messages": messages }), Some("ollama-chat")),
        (OLLAMA, json!({ "messages": messages }), None),
        ("/api/generate", json!({ "model": "qwen3", "prompt": "Hello." }), Some("ollama-generate")),
        ("/api/generate", json!({ "model": "qwen3", "keep_alive": 0 }), None),
        ("/api/embed", json!({ "model": "qwen3", "input": ["Hello."] }), Some("ollama-embeddings")),
        (INTERACTIONS, json!({ "agent": "deep-research", "input": "Hello." }), Some("gemini-interactions")),
        (INTERACTIONS, json!({ "type": "click" }), None),
        (GATEWAY, json!({ "prompt": messages }), None),
        ("/v4/ai/embedding-model", json!({ "values": ["Hello."] }), Some("vercel-embeddings")),
    ] {
        let found = match route(url, &headers([]), body.to_string().as_bytes()) {
            spendgate_wire::Route::Model(_, request) => Some((request.dialect, request.prompt.len())),
            _ => None,
        };
        assert_eq!(found, dialect.map(|name| (name.to_owned(), 1)), "{url} {body}");
    }
}

#[test]
fn the_gateways_options_mark_the_cache_and_move_the_bill() {
    let ask = |options: serde_json::Value, of_system: serde_json::Value| {
        let prompt = json!([
            { "role": "system", "content": "Be brief.", "providerOptions": of_system },
            { "role": "user", "content": [{ "type": "text", "text": "Hello." }] },
        ]);
        let body = json!({ "prompt": prompt, "providerOptions": options }).to_string();
        Asked::of(route(GATEWAY, &headers([("ai-language-model-id", "anthropic/m-5")]), body.as_bytes()))
    };
    let marks =
        |asked: Asked| Vec::from_iter(asked.request.cache.unwrap().breakpoints.iter().map(|it| it.blocks));
    assert_eq!(marks(ask(json!({}), json!({}))), [0; 0]);
    assert_eq!(marks(ask(json!({ "gateway": { "caching": "auto" } }), json!({}))), [1, 2]);
    assert_eq!(marks(ask(json!({}), json!({ "vertex": { "cacheControl": { "type": "ephemeral" } } }))), [1]);

    let usage = json!({ "inputTokens": { "total": 9 }, "outputTokens": { "total": 2 } });
    let search = json!({ "type": "tool-call", "toolName": "web_search", "providerExecuted": true });
    let asked = ask(json!({ "gateway": { "serviceTier": "priority" } }), json!({}));
    let charge = asked.answered(json!({ "content": [search], "usage": usage })).bill.charges.remove(0);
    assert_eq!((charge.terms["service_tier"].as_str(), charge.extras["web_searches"]), ("priority", 1));
}

#[test]
fn an_interaction_has_options_in_a_results_media_and_none_in_its_text() {
    let options = |step: serde_json::Value| {
        let request = ask(INTERACTIONS, json!({ "model": "m-5", "input": [step] })).request;
        Vec::from_iter(request.other_options.into_keys())
    };
    let result = |result| json!({ "type": "function_result", "call_id": "c1", "result": result });
    assert_eq!(
        options(result(json!([{ "type": "image", "resolution": "high" }]))),
        ["input.result.resolution"]
    );
    assert_eq!(options(result(json!({ "type": "order", "any": { "key": 1 } }))), [""; 0]);
    assert_eq!(
        options(json!({ "type": "system_input", "content": [{ "type": "text", "text": "Hurry." }] })),
        [""; 0]
    );
}
