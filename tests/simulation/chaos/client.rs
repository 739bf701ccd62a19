//! How a generated agent asks a model: its timeout, its checks of a reply, and its retries.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use spendgate::Session;
use tower::{Layer, ServiceExt, service_fn};

use super::design::Bug::*;
use super::design::{DEAR_MODEL, Design, USUAL_MODEL};
use super::provider;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub(super) text: String,
    pub(super) calls: Vec<Call>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub(super) id: String,
    pub(super) tool: String,
    pub(super) arguments: String,
}

/// Why an attempt gave no reply.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Problem {
    Status { code: u16, wait: Option<Duration>, message: String },
    Broken,
    Empty,
    Truncated,
    Refused,
}

pub(super) struct Client<'a> {
    pub(super) design: &'a Design,
    pub(super) session: Session,
}

pub(super) fn say(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Client<'_> {
    pub(super) async fn ask(&self, messages: &[Value], tools: &[&str]) -> Result<Reply, Problem> {
        let mut outcome = self.retry(messages, tools).await;
        for _ in 0..if self.design.has(NestsRetries) { 2 } else { 0 } {
            if outcome.is_err() {
                outcome = self.retry(messages, tools).await;
            }
        }
        let fallback =
            if self.design.has(FallsBackToADearModel) { Some(DEAR_MODEL) } else { self.design.fallback };
        match (&outcome, fallback) {
            (Err(Problem::Status { code: 429 | 500.., message, .. }), Some(model))
                if !message.contains("quota") =>
            {
                self.attempt(model, messages, tools, &mut Reply::default()).await
            }
            _ => outcome,
        }
    }

    async fn retry(&self, messages: &[Value], tools: &[&str]) -> Result<Reply, Problem> {
        let (design, mut messages, mut received) = (self.design, messages.to_vec(), Reply::default());
        let mut attempts = 0;
        loop {
            if !design.has(KeepsHalfAReply) {
                received.text.clear();
            }
            received.calls.clear();
            let problem = match self.attempt(USUAL_MODEL, &messages, tools, &mut received).await {
                Err(problem) => problem,
                reply => return reply,
            };
            attempts += 1;
            let (is_worth_it, has_no_end) = match &problem {
                Problem::Status { code: 401, .. } => (design.has(RetriesAuthErrors), false),
                Problem::Status { code: 400, .. } => (design.has(ResendsOverflows), false),
                Problem::Status { message, .. } => {
                    (!message.contains("quota"), design.has(RetriesWithoutEnd))
                }
                Problem::Broken => (true, design.has(RetriesCutStreamsWithoutEnd)),
                Problem::Empty => (true, false),
                Problem::Truncated => (false, false),
                Problem::Refused => (design.has(RetriesRefusals), true),
            };
            if !is_worth_it || design.has(NeverRetries) || (attempts >= design.attempts && !has_no_end) {
                return Err(problem);
            }
            tokio::time::sleep(match problem {
                Problem::Status { wait: Some(wait), .. } if !design.has(IgnoresRetryAfter) => wait,
                _ if design.has(NeverWaits) => Duration::ZERO,
                _ => Duration::from_millis(100 << attempts.min(4)),
            })
            .await;
            let is_rate_limit = matches!(problem, Problem::Status { code: 429, .. });
            if design.has(QuotesTheRequestOnRetry) {
                messages.push(say("user", &format!("This failed, so try again: {}", json!(messages))));
            } else if design.has(ForgetsHistoryOnRetry) && messages.len() > 2 && tools.is_empty() {
                messages.drain(1..messages.len() - 1);
            } else if design.has(SummarisesOnARateLimit) && is_rate_limit {
                let request =
                    [say("system", "Shorten this."), say("user", &json!(messages[1..]).to_string())];
                let summary = self.attempt(USUAL_MODEL, &request, &[], &mut Reply::default()).await?;
                messages.splice(1..messages.len() - 1, [say("user", &summary.text)]);
            }
        }
    }

    /// Sends one request. `received` takes in what comes, even if that breaks off.
    async fn attempt(
        &self,
        model: &str,
        messages: &[Value],
        tools: &[&str],
        received: &mut Reply,
    ) -> Result<Reply, Problem> {
        let mut body = json!({ "model": model, "messages": messages, "stream": self.design.streams });
        if !tools.is_empty() {
            body["tools"] = tools
                .iter()
                .map(|name| json!({ "type": "function", "function": { "name": name } }))
                .collect();
        }
        let mut bytes = Vec::new();
        let sent = self.post("chat/completions", &body, &mut bytes).await;
        let body = String::from_utf8_lossy(&bytes);
        let documents = match self.design.streams {
            true => body
                .lines()
                .filter_map(|line| line.strip_prefix("data: "))
                .filter(|it| *it != "[DONE]")
                .collect(),
            false => vec![&*body],
        };
        let (mut finish, mut is_refused) = (String::new(), false);
        for document in documents.into_iter().filter(|_| !matches!(sent, Err(Problem::Status { .. }))) {
            let document: Value = serde_json::from_str(document).map_err(|_| Problem::Broken)?;
            let choice = &document["choices"][0];
            let said = &choice[if self.design.streams { "delta" } else { "message" }];
            received.text += text(&said["content"]);
            for piece in said["tool_calls"].as_array().into_iter().flatten() {
                received
                    .calls
                    .extend(piece["id"].as_str().map(|id| Call { id: id.into(), ..Call::default() }));
                let call = received.calls.last_mut().ok_or(Problem::Broken)?;
                call.tool += text(&piece["function"]["name"]);
                call.arguments += text(&piece["function"]["arguments"]);
            }
            finish += text(&choice["finish_reason"]);
            is_refused |= said["refusal"].is_string() || finish == "content_filter";
        }
        sent?;
        let is_empty = received.text.is_empty() && received.calls.is_empty();
        match &*finish {
            "" if !self.design.has(TrustsUnfinishedStreams) => Err(Problem::Broken),
            "length" if !self.design.has(TrustsTruncatedReplies) => Err(Problem::Truncated),
            _ if is_refused => Err(Problem::Refused),
            _ if is_empty && !self.design.has(TrustsEmptyReplies) => Err(Problem::Empty),
            _ => Ok(received.clone()),
        }
    }

    pub(super) async fn post(&self, path: &str, body: &Value, received: &mut Vec<u8>) -> Result<(), Problem> {
        let has_timeout = !self.design.has(HasNoTimeout);
        let mut request = http::Request::post(format!("https://api.openai.com/v1/{path}"));
        if self.design.states_timeout && has_timeout {
            request = request.header("x-stainless-read-timeout", TIMEOUT.as_secs());
        }
        let request =
            request.header("content-type", "application/json").body(Full::new(Bytes::from(body.to_string())));
        let exchange = async {
            let client = self.session.model_layer().layer(service_fn(provider::answer));
            let (head, mut body) =
                client.oneshot(request.unwrap()).await.map_err(|_| Problem::Broken)?.into_parts();
            while let Some(frame) = body.frame().await {
                received.extend(frame.map_err(|_| Problem::Broken)?.into_data().unwrap_or_default());
            }
            if head.status.is_success() {
                return Ok(());
            }
            let wait = head.headers.get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
            let error: Value = serde_json::from_slice(received).unwrap_or_default();
            let message = text(&error["error"]["message"]).to_owned();
            Err(Problem::Status { code: head.status.as_u16(), wait: wait.map(Duration::from_secs), message })
        };
        match has_timeout {
            true => tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or(Err(Problem::Broken)),
            false => exchange.await,
        }
    }
}
