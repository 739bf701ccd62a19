//! What a team brings to spendgate: a model's client and a tool with types of their own, and a retry policy.

pub mod streaming;

use std::time::Duration;

use serde_json::json;
use spendgate::{
    ModelError, ModelRequest, Prompt, Reply, ToolCall, ToolError, ToolRequest, ToolResult, Usage,
};
use tower::util::BoxCloneService;

#[derive(Clone, Debug)]
pub struct Chat {
    pub instructions: String,
    pub question: String,
}

impl Chat {
    pub fn new(question: &str) -> Self {
        Self {
            instructions: "You are a shop's clerk. Answer in one sentence.".into(),
            question: question.into(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub text: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    SlowDown(Duration),
    NoAnswer,
    Garbage,
    Other(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Failure {}

impl ModelRequest for Chat {
    type Response = Answer;
    type Error = Failure;

    fn prompt(&self) -> Prompt {
        Prompt::new("gpt-4o").system(&self.instructions).user(&self.question)
    }

    fn reply(answer: &Answer) -> Reply {
        Reply::new(&answer.text).with_usage(Usage::new(answer.input_tokens, answer.output_tokens))
    }

    fn error(error: ModelError) -> Failure {
        match error {
            ModelError::RateLimited { retry_after } => Failure::SlowDown(retry_after.unwrap_or_default()),
            ModelError::TimedOut => Failure::NoAnswer,
            ModelError::Malformed => Failure::Garbage,
            other => Failure::Other(other.to_string()),
        }
    }

    fn response(reply: &Reply) -> Option<Answer> {
        let Usage { input_tokens, output_tokens, .. } = reply.usage.unwrap_or_default();
        // This client gives an error for a reply that was cut off.
        (!reply.is_truncated).then(|| Answer { text: reply.text.clone(), input_tokens, output_tokens })
    }
}

/// Asks how many of an item each store has.
#[derive(Clone, Debug)]
pub struct Stock(pub &'static str);

impl ToolRequest for Stock {
    type Response = Vec<u32>;
    type Error = Failure;

    fn call(&self) -> ToolCall {
        ToolCall::new("stock", json!({ "item": self.0 }))
    }

    fn result(counts: &Vec<u32>) -> ToolResult {
        ToolResult::ok(json!(counts).to_string())
    }

    fn error(error: ToolError) -> Failure {
        match error {
            ToolError::RateLimited { retry_after } => Failure::SlowDown(retry_after),
            ToolError::TimedOut => Failure::NoAnswer,
            ToolError::Malformed => Failure::Garbage,
            other => Failure::Other(other.to_string()),
        }
    }

    fn response(result: &ToolResult) -> Option<Vec<u32>> {
        serde_json::from_str(&result.content).ok()
    }
}

/// Stands in for a provider. Each of its replies bills 100 tokens in and 20 out.
pub fn model() -> BoxCloneService<Chat, Answer, Failure> {
    let answer = async |_| Ok(Answer { text: "We have four.".into(), input_tokens: 100, output_tokens: 20 });
    BoxCloneService::new(tower::service_fn(answer))
}

pub fn stock() -> BoxCloneService<Stock, Vec<u32>, Failure> {
    BoxCloneService::new(tower::service_fn(async |_| Ok(vec![4, 0])))
}

/// Retries a rate limit this many times, and waits as long as it asks.
#[derive(Clone, Debug)]
pub struct Patient(pub u32);

impl tower::retry::Policy<Chat, Answer, Failure> for Patient {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Chat, result: &mut Result<Answer, Failure>) -> Option<Self::Future> {
        let Err(Failure::SlowDown(wait)) = result else { return None };
        self.0 = self.0.checked_sub(1)?;
        Some(tokio::time::sleep(*wait))
    }

    fn clone_request(&mut self, request: &Chat) -> Option<Chat> {
        Some(request.clone())
    }
}
