//! A tool that is a function in another process. Its wrapper asks before the function runs and reports after,
//! and each time does as it is told.

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spendgate_core::Ledger;
use spendgate_core::replay::storable_arguments;
use spendgate_wire::mcp::{Answer, INTERNAL_ERROR};
use tokio::sync::oneshot;

use super::call::{Outcome, ToolCall, ToolError};
use super::rpc::{RpcError, outcome_of};
use super::stages;
use crate::Session;

/// What a function returned or raised. It is stored as an MCP server's answer would be.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Returned {
    text: String,
    failed: bool,
    #[serde(flatten)]
    form: Form,
}

/// What a wrapper needs to make the value or the error again from its text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Form {
    is_json: bool,
    /// The name of its type, in the wrapper's own words.
    class: Option<String>,
    /// The types of its parts, likewise.
    #[serde(skip_serializing_if = "Value::is_null")]
    types: Value,
}

/// A call whose function is running.
pub struct RunningFunction {
    stages: BoxFuture<'static, Outcome>,
    result: oneshot::Sender<Outcome>,
}

#[derive(Debug)]
pub enum FunctionCall {
    Run(RunningFunction),
    /// The function is not to run. The value says what the wrapper is to do instead.
    Answered(Value),
}

impl FunctionCall {
    pub async fn begin(session: &Session, call: &ToolCall) -> Self {
        let attempt = stages::open(session, &storable(session, call), None, String::new());
        let recorded = attempt.replayed_from().zip(attempt.read(|record, _| record.fit.exchange()));
        let form = recorded
            .and_then(|(recording, index)| Form::of(&recording.exchanges()[index].answer.as_ref()?.document));
        let form = form.unwrap_or_default();
        let ((start, started), (result, reported)) = (oneshot::channel(), oneshot::channel());
        let function = async move {
            let _ = start.send(());
            reported.await?
        };
        let mut stages: BoxFuture<'static, Outcome> = Box::pin(stages::run(attempt, function));
        tokio::select! {
            biased;
            outcome = &mut stages => Self::Answered(instead(outcome, &form)),
            Ok(()) = started => Self::Run(RunningFunction { stages, result }),
        }
    }
}

/// Returns the call without the arguments that the program added, which may hold its credentials.
fn storable(session: &Session, call: &ToolCall) -> ToolCall {
    let (name, arguments) = (&call.name, call.arguments.clone());
    let arguments = match session.latest_part() {
        Some(part) => {
            let state = part.state();
            storable_arguments(name, arguments, state.builder.ledger(), &state.scrubber)
        }
        None => storable_arguments(name, arguments, &Ledger::default(), &session.plan().scrubber),
    };
    ToolCall::new(name, arguments)
}

impl RunningFunction {
    /// Says what the wrapper is to do. An empty object lets the function's own outcome stand.
    pub async fn end(self, Returned { text, failed, form }: Returned) -> Value {
        let answer = if failed {
            json!({ "error": { "code": INTERNAL_ERROR, "message": text }, "form": form })
        } else {
            json!({ "result": { "content": [{ "type": "text", "text": text }] }, "form": form })
        };
        let _ = self.result.send(outcome_of(Answer::stored(&answer.to_string())));
        match self.stages.await {
            Ok(result) if result.original.is_some() => json!({}),
            Err(error) if error.is::<RpcError>() => json!({}),
            outcome => instead(outcome, &form),
        }
    }
}

impl Form {
    fn of(answer: &str) -> Option<Self> {
        serde_json::from_value(serde_json::from_str::<Value>(answer).ok()?.get_mut("form")?.take()).ok()
    }
}

/// Returns the value to return, or the error to raise.
fn instead(outcome: Outcome, Form { is_json, class, types }: &Form) -> Value {
    let error = match outcome {
        Ok(result) if result.is_error => return json!({ "raise": "error", "message": result.content }),
        Ok(result) if !is_json => return json!({ "value": result.content, "class": class }),
        Ok(result) if result.content.is_empty() => return json!({ "value": null }),
        // If the JSON is broken, the wrapper fails to parse it, as the function would have.
        Ok(result) => return json!({ "json": result.content, "class": class, "types": types }),
        Err(error) => error,
    };
    let message = error.to_string();
    match error.downcast_ref() {
        Some(ToolError::RateLimited { retry_after }) => {
            json!({ "raise": "rate-limit", "message": message, "retry_after": retry_after.as_secs_f64() })
        }
        Some(ToolError::TimedOut) => json!({ "raise": "timeout", "message": message }),
        Some(ToolError::Crashed) => json!({ "raise": "crash", "message": message }),
        Some(_) => json!({ "raise": "error", "message": message }),
        None => json!({ "raise": "error", "message": message, "class": class }),
    }
}

impl std::fmt::Debug for RunningFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RunningFunction").finish_non_exhaustive()
    }
}
