//! One chat request through a session, to a model that is a function.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use spendgate::Session;
use tower::{Layer, ServiceExt, service_fn};

/// The answer to a request, with its tokens of input and of output.
pub(crate) fn completion(request: &Value, text: &str, [input, output]: [u64; 2]) -> Value {
    let message = json!({ "role": "assistant", "content": text });
    json!({
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "model": request["model"],
        "choices": [{ "index": 0, "message": message, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": input, "completion_tokens": output },
    })
}

/// The text of the reply, if there is one. `answer` is called only if the session lets the request through.
pub(crate) async fn chat(
    session: &Session,
    credential: &str,
    model: &str,
    [system, user]: [&str; 2],
    answer: impl Fn(&Value) -> Value + Clone + Send + 'static,
) -> Option<String> {
    let client = session.model_layer().layer(service_fn(move |request: Request<Full<Bytes>>| {
        let answer = answer.clone();
        async move {
            let body = request.into_body().collect().await?.to_bytes();
            let reply = answer(&serde_json::from_slice(&body).unwrap());
            let status = if reply["error"].is_null() { 200 } else { 503 };
            let response = Response::builder().status(status).header("content-type", "application/json");
            Ok::<_, Infallible>(response.body(Full::<Bytes>::from(reply.to_string())).unwrap())
        }
    }));
    let messages = json!([{ "role": "system", "content": system }, { "role": "user", "content": user }]);
    let body = Full::<Bytes>::from(json!({ "model": model, "messages": messages }).to_string());
    let request = Request::post("http://localhost/v1/chat/completions").header("authorization", credential);
    let reply = client.oneshot(request.body(body).unwrap()).await.ok()?.into_body().collect().await.ok()?;
    let reply: Value = serde_json::from_slice(&reply.to_bytes()).ok()?;
    reply["choices"][0]["message"]["content"].as_str().map(str::to_owned)
}
