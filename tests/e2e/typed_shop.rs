//! An agent whose model and tool have types of their own, and a provider for it that keeps its own bill.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use spendgate::{
    ModelError, ModelRequest, Prompt, Reply, Session, ToolCall, ToolError, ToolRequest, ToolResult, Usage,
};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

/// How much of a response its request type can make.
pub(crate) const NOTHING: u8 = 0;
pub(crate) const RECORDED: u8 = 1;
pub(crate) const ANY: u8 = 2;

#[derive(Clone, Debug)]
pub(crate) struct Ask<const MAKES: u8 = ANY> {
    pub(crate) rules: String,
    /// The order that was refunded, and the receipt.
    pub(crate) refunded: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) refund: Option<String>,
    pub(crate) tokens: [u64; 2],
    /// Only the original response has it.
    pub(crate) trace: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Trouble {
    Model(ModelError),
    Tool(ToolError),
    /// The provider's own rate limit.
    Busy,
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Trouble {}

fn refund_call(order: &str) -> ToolCall {
    ToolCall::new("refund", json!({ "order": order }))
}

impl<const MAKES: u8> ModelRequest for Ask<MAKES> {
    type Response = Answer;
    type Error = Trouble;

    fn prompt(&self) -> Prompt {
        let schema = json!({ "type": "object", "properties": { "order": { "type": "string" } } });
        let prompt = Prompt::new("gpt-4o")
            .tool("refund", "Refunds an order.", schema)
            .system(&self.rules)
            .user("Refund A1.");
        self.refunded.iter().fold(prompt, |it, (order, receipt)| {
            it.tool_call(&refund_call(order)).tool_result("refund", receipt)
        })
    }

    fn reply(answer: &Answer) -> Reply {
        Reply::new(&answer.text)
            .with_tool_calls(answer.refund.as_deref().map(refund_call))
            .with_usage(Usage::new(answer.tokens[0], answer.tokens[1]))
            .with_original(answer)
    }

    fn error(error: ModelError) -> Trouble {
        Trouble::Model(error)
    }

    fn response(reply: &Reply) -> Option<Answer> {
        let built = || {
            let order = |call: &ToolCall| {
                call.arguments["order"].as_str().filter(|_| call.name == "refund").map(str::to_owned)
            };
            let refund = match reply.tool_calls.first() {
                Some(call) => Some(order(call)?),
                None => None,
            };
            let text = if reply.is_truncated { String::new() } else { reply.text.clone() };
            Some(Answer { text, refund, ..Answer::default() })
        };
        match MAKES {
            NOTHING => None,
            RECORDED => reply.original(),
            _ => reply.original().or_else(built),
        }
    }

    fn classify(error: &Trouble) -> Option<ModelError> {
        (*error == Trouble::Busy).then_some(ModelError::RateLimited { retry_after: None })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Refund(pub(crate) String);

impl ToolRequest for Refund {
    type Response = Vec<u32>;
    type Error = Trouble;

    fn call(&self) -> ToolCall {
        refund_call(&self.0)
    }

    fn result(receipt: &Vec<u32>) -> ToolResult {
        ToolResult::ok(json!(receipt).to_string())
    }

    fn error(error: ToolError) -> Trouble {
        Trouble::Tool(error)
    }

    fn response(result: &ToolResult) -> Option<Vec<u32>> {
        serde_json::from_str(&result.content).ok()
    }
}

/// What really happened.
#[derive(Clone, Debug, Default)]
pub(crate) struct World(pub(crate) Arc<Mutex<Books>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Books {
    pub(crate) replies: u64,
    pub(crate) tokens: u64,
    pub(crate) refunds: u32,
}

pub(crate) const RULES: &str = "You are a shop's clerk. Refund what the customer asks for, and then say so.";

pub(crate) fn ask<const MAKES: u8>() -> Ask<MAKES> {
    Ask { rules: RULES.into(), refunded: None }
}

impl World {
    pub(crate) fn books(&self) -> Books {
        *self.0.lock().unwrap()
    }

    pub(crate) fn model<const MAKES: u8>(&self) -> BoxCloneSyncService<Ask<MAKES>, Answer, Trouble> {
        let world = self.clone();
        BoxCloneSyncService::new(service_fn(move |ask: Ask<MAKES>| {
            let tokens = [ask.rules.len() as u64 / 4 + if ask.refunded.is_some() { 90 } else { 60 }, 15];
            let mut books = world.0.lock().unwrap();
            (books.replies, books.tokens) = (books.replies + 1, books.tokens + tokens[0] + tokens[1]);
            let (text, refund) =
                if ask.refunded.is_some() { ("It is refunded.", None) } else { ("", Some("A1".into())) };
            std::future::ready(Ok(Answer { text: text.into(), refund, tokens, trace: Some("eu-1".into()) }))
        }))
    }

    pub(crate) fn till(&self) -> BoxCloneSyncService<Refund, Vec<u32>, Trouble> {
        let world = self.clone();
        BoxCloneSyncService::new(service_fn(move |_| {
            world.0.lock().unwrap().refunds += 1;
            std::future::ready(Ok(vec![4200]))
        }))
    }

    /// Waits out one rate limit at each call, and gives up on anything else. A `hasty` one resends a lost refund.
    pub(crate) async fn agent<const MAKES: u8>(
        &self,
        session: Session,
        rules: &str,
        is_hasty: bool,
    ) -> Result<Answer, Trouble> {
        let (model, till) =
            (session.model_layer().layer(self.model()), session.tool_layer().layer(self.till()));
        let mut ask = Ask::<MAKES> { rules: rules.into(), refunded: None };
        loop {
            let mut answer = model.clone().oneshot(ask.clone()).await;
            if let Err(Trouble::Model(ModelError::RateLimited { retry_after })) = answer {
                tokio::time::sleep(retry_after.unwrap_or(Duration::from_secs(1))).await;
                answer = model.clone().oneshot(ask.clone()).await;
            }
            let answer = answer?;
            let order = match answer.refund.clone() {
                None if !answer.text.is_empty() && ask.refunded.is_some() => return Ok(answer),
                Some(order) if ask.refunded.is_none() => order,
                _ => return Err(Trouble::Model(ModelError::Malformed)),
            };
            let mut receipt = till.clone().oneshot(Refund(order.clone())).await;
            if is_hasty && receipt == Err(Trouble::Tool(ToolError::TimedOut)) {
                receipt = till.clone().oneshot(Refund(order.clone())).await;
            }
            ask.refunded = Some((order, json!(receipt?.first()).to_string()));
        }
    }
}
