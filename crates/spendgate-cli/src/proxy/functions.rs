//! The routes by which a wrapped function asks whether to run, and says what came of it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::{Value, json};
use spendgate::internal::{FunctionCall, Returned, RunningFunction};
use spendgate::{Session, ToolCall};

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
    case: Option<String>,
}

#[derive(Deserialize)]
struct End {
    call: u64,
    /// What the function returned, or `None` if it was cancelled.
    returned: Option<Returned>,
}

/// The calls whose functions are running. Dropping one settles it as cancelled.
#[derive(Default)]
pub(super) struct Functions {
    running: Mutex<HashMap<u64, RunningFunction>>,
    calls: AtomicU64,
}

impl Functions {
    pub(super) async fn begin(&self, session: Session, body: &[u8]) -> Result<Value, String> {
        let Call { name, arguments, case } = parse(body)?;
        let session = case.map_or(session.clone(), |case| session.case(&case));
        Ok(match FunctionCall::begin(&session, &ToolCall::new(name, arguments)).await {
            FunctionCall::Answered(answer) => answer,
            FunctionCall::Run(function) => {
                let call = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
                self.running().insert(call, function);
                json!({ "call": call })
            }
        })
    }

    pub(super) async fn end(&self, body: &[u8]) -> Result<Value, String> {
        let End { call, returned } = parse(body)?;
        let function = self.running().remove(&call).ok_or("no such call is running")?;
        Ok(match returned {
            Some(returned) => function.end(returned).await,
            None => json!({}),
        })
    }

    fn running(&self) -> MutexGuard<'_, HashMap<u64, RunningFunction>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("the body is not a tool call ({error})"))
}
