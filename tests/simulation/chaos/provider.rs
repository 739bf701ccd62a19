//! The provider that the agents are recorded from. Its reply is a function of the request.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use crate::model::digest;
use crate::text::{tokens, words};

pub(super) const ORDER: &str = "A1-2026-000417";

fn message(request: &Value) -> (Value, &'static str) {
    let messages = request["messages"].as_array().expect("messages");
    let results = messages.iter().filter(|message| message["role"] == "tool").count();
    match ["get_order", "refund"].get(results).filter(|_| request["tools"].is_array()) {
        Some(name) => {
            let function = json!({ "name": name, "arguments": json!({ "id": ORDER }).to_string() });
            let call = json!({ "index": 0, "id": format!("call_number_{results}"), "type": "function", "function": function });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
        None => {
            let text = format!("Well{}.", words(digest(&request["messages"].to_string()) as usize / 2, 30));
            (json!({ "role": "assistant", "content": text }), "stop")
        }
    }
}

pub(super) async fn answer(request: Request<Full<Bytes>>) -> Result<Response<Full<Bytes>>, Infallible> {
    let respond =
        |kind, body: String| Ok(Response::builder().header("content-type", kind).body(body.into()).unwrap());
    if request.uri().path().ends_with("/batches") {
        return respond("application/json", json!({ "id": "batch_1", "status": "validating" }).to_string());
    }
    let request: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes()).unwrap();
    let (message, finish) = message(&request);
    let usage = json!({ "prompt_tokens": tokens(&request["messages"].to_string()), "completion_tokens": 30 });
    let document = |object: &str, choice: Value| json!({ "id": "chatcmpl-1", "object": object, "model": request["model"], "choices": [choice], "usage": usage });
    if request["stream"] != true {
        let choice = json!({ "index": 0, "message": message, "finish_reason": finish });
        return respond("application/json", document("chat.completion", choice).to_string());
    }
    let chunk =
        document("chat.completion.chunk", json!({ "index": 0, "delta": message, "finish_reason": finish }));
    respond("text/event-stream", format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}
