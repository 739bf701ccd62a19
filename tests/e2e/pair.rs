//! Records hand-written requests through the model layer, and gates other ones against them.

use std::convert::Infallible;
use std::fs;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use spendgate::{Check, Report, Scenario, Session, Severity, Verdict};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::{items, text};
use tempfile::TempDir;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::in_process::{Sent, chat_reply};
use crate::tool_play::found;

pub(crate) const CHAT: &str = "https://api.openai.com/v1/chat/completions";
pub(crate) const RESPONSES: &str = "https://api.openai.com/v1/responses";
pub(crate) const MESSAGES: &str = "https://api.anthropic.com/v1/messages";
pub(crate) const GEMINI: &str =
    "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.5-flash:generateContent";

/// Changes the provider's usual reply to a request for an address.
pub(crate) type Serve = fn(&str, &Value, &mut Value);
pub(crate) const AS_USUAL: Serve = |_, _, _| {};

pub(crate) type Done = Result<(), BoxError>;

pub(crate) struct Client {
    pub(crate) session: Session,
    /// `None` where the provider must not be called.
    serve: Option<Serve>,
}

fn usual_reply(url: &str, request: &Value) -> Value {
    let input = request.to_string().len() as u64 / 4;
    let (id, words, model) = (format!("id_{input}"), format!("That is answer {input}."), &request["model"]);
    let usage = json!({ "input_tokens": input, "output_tokens": 200 });
    match url.split('?').next().unwrap() {
        CHAT => {
            let mut reply = chat_reply(&words, input, 200);
            reply["model"] = model.clone();
            reply
        }
        RESPONSES => {
            json!({ "id": id, "object": "response", "status": "completed", "model": model, "usage": usage,
            "output": [{ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": words }] }] })
        }
        MESSAGES => {
            json!({ "id": id, "type": "message", "model": model, "stop_reason": "end_turn", "usage": usage,
            "content": [{ "type": "text", "text": words }] })
        }
        GEMINI => json!({ "usageMetadata": { "promptTokenCount": input, "candidatesTokenCount": 200 },
            "candidates": [{ "content": { "role": "model", "parts": [{ "text": words }] }, "finishReason": "STOP" }] }),
        _ => json!({}),
    }
}

impl Client {
    pub(crate) fn live(session: &Session, serve: Serve) -> Self {
        Self { session: session.clone(), serve: Some(serve) }
    }

    pub(crate) fn of_case(&self, name: &str) -> Self {
        Self { session: self.session.case(name), serve: self.serve }
    }

    /// Null makes it a GET. `+headers` holds headers, and `+takes` the milliseconds that a provider needs.
    /// A reply that is a list of numbers is sent as bytes.
    pub(crate) async fn send(&self, url: &str, mut body: Value) -> Result<Bytes, BoxError> {
        let headers = body.as_object_mut().and_then(|body| body.remove("+headers")).unwrap_or(json!({}));
        let takes = body.as_object_mut().and_then(|body| body.remove("+takes")?.as_u64());
        let head = if body.is_null() { Request::get(url) } else { Request::post(url) };
        let head =
            headers.as_object().unwrap().iter().fold(head, |head, (name, it)| head.header(name, text(it)));
        let request = head.body(if body.is_null() { String::new() } else { body.to_string() }.into())?;
        let (serve, url) = (self.serve, url.to_owned());
        let provider = service_fn(move |_: Sent| {
            let mut reply = usual_reply(&url, &body);
            serve.expect("a replay called the provider")(&url, &body, &mut reply);
            let bytes = serde_json::from_value::<Vec<u8>>(reply.clone()).unwrap_or(reply.to_string().into());
            async move {
                if let Some(milliseconds) = takes {
                    tokio::time::sleep(std::time::Duration::from_millis(milliseconds)).await;
                }
                Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(bytes))))
            }
        });
        let response = self.session.model_layer().layer(provider).oneshot(request).await?;
        if !response.status().is_success() {
            let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
            return Err(format!("status {status}: {}", String::from_utf8_lossy(&body)).into());
        }
        Ok(response.into_body().collect().await?.to_bytes())
    }

    pub(crate) async fn ask(&self, url: &str, body: Value) -> Result<Value, BoxError> {
        Ok(serde_json::from_slice(&self.send(url, body).await?)?)
    }

    /// Three turns under a long system prompt. The items under `+first` open the conversation.
    pub(crate) async fn converse(&self, url: &str, options: &Value) -> Done {
        let rules = SYSTEM_PROMPT.repeat(40);
        let (mut body, list) = match url {
            CHAT => (
                json!({ "model": "gpt-4o", "messages": [{ "role": "system", "content": rules }] }),
                "messages",
            ),
            RESPONSES => (json!({ "model": "gpt-6.1-sol", "instructions": rules, "input": [] }), "input"),
            MESSAGES => (json!({ "model": "claude-sonnet-5", "system": rules, "messages": [] }), "messages"),
            _ => {
                (json!({ "systemInstruction": { "parts": [{ "text": rules }] }, "contents": [] }), "contents")
            }
        };
        let mut options = options.as_object().unwrap().clone();
        let first = options.remove("+first").unwrap_or_default();
        body.as_object_mut().unwrap().extend(options);
        body[list].as_array_mut().unwrap().extend_from_slice(items(&first));
        for question in ["Where is order A1?", "May I send it back?", "When will I get the money?"] {
            body[list].as_array_mut().unwrap().push(match url {
                GEMINI => json!({ "role": "user", "parts": [{ "text": question }] }),
                _ => json!({ "role": "user", "content": question }),
            });
            let reply = self.ask(url, body.clone()).await?;
            body[list].as_array_mut().unwrap().push(match url {
                CHAT => reply["choices"][0]["message"].clone(),
                RESPONSES => items(&reply["output"]).last().unwrap().clone(),
                MESSAGES => json!({ "role": "assistant", "content": reply["content"] }),
                _ => reply["candidates"][0]["content"].clone(),
            });
        }
        Ok(())
    }
}

pub(crate) struct Pair {
    folder: TempDir,
}

impl Pair {
    pub(crate) fn empty() -> Self {
        let pair = Self { folder: tempfile::tempdir().unwrap() };
        fs::create_dir(pair.folder.path().join("budgets")).unwrap();
        pair.with_rules("")
    }

    pub(crate) async fn record(serve: Serve, agent: impl AsyncFn(Client) -> Done) -> Self {
        let pair = Self::empty();
        let agent = async |session| agent(Client::live(&session, serve)).await;
        pair.scenario().live(1).refresh(agent).await.unwrap().assert_pass();
        pair
    }

    pub(crate) fn with_rules(self, rules: &str) -> Self {
        self.write("budgets/task.toml", rules);
        self
    }

    pub(crate) fn write(&self, file: &str, contents: &str) {
        fs::write(self.folder.path().join(file), contents).unwrap();
    }

    pub(crate) fn recording(&self) -> String {
        fs::read_to_string(self.folder.path().join("budgets/recordings/task.jsonl")).unwrap()
    }

    fn scenario(&self) -> Scenario {
        Scenario::load_from(self.folder.path(), "task").unwrap()
    }

    pub(crate) async fn gate(&self, agent: impl AsyncFn(Client) -> Done) -> Report {
        self.scenario().gate(async |session| agent(Client { session, serve: None }).await).await.unwrap()
    }

    /// Refreshes the baseline with no key.
    pub(crate) async fn accept(&self, agent: impl AsyncFn(Client) -> Done) -> Report {
        self.scenario().refresh(async |session| agent(Client { session, serve: None }).await).await.unwrap()
    }

    pub(crate) async fn gate_live(&self, serve: Serve, agent: impl AsyncFn(Client) -> Done) -> Report {
        self.scenario()
            .live(1)
            .gate(async |session| agent(Client::live(&session, serve)).await)
            .await
            .unwrap()
    }
}

/// The gate's report on a conversation whose options have changed.
pub(crate) async fn gate_change(url: &str, old: Value, new: Value) -> Report {
    let pair = Pair::record(AS_USUAL, async |client| client.converse(url, &old).await).await;
    pair.gate(async |client| client.converse(url, &new).await).await
}

#[track_caller]
pub(crate) fn assert_stale(report: &Report, words: &str) {
    found(report, Check::StaleRecording, Severity::Inconclusive);
    assert!(report.verdict == Verdict::Inconclusive, "{report}");
    assert!(report.findings().any(|it| it.message.contains(words)), "expected {words:?}\n{report}");
}

#[track_caller]
pub(crate) fn assert_fails(report: &Report) {
    assert!(report.verdict == Verdict::Fail, "{report}");
}

/// Asserts that a replay kept to every limit, and objects only that a prompt has changed.
#[track_caller]
pub(crate) fn assert_only_prompt_changed(report: &Report) {
    let serious = Vec::from_iter(
        report.findings().filter(|finding| finding.severity > Severity::Warn).map(|finding| finding.check),
    );
    assert!(serious == [Check::ChangedPrompt], "{report}");
}
