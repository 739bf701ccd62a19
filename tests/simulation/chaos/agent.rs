//! The task of a generated agent.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use spendgate::{ToolCall, ToolError, ToolResult};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::client::{Call, Client, Problem, say};
use super::design::Bug::*;
use super::design::Part;
use crate::text::words;

/// What an agent has written down, and so still has after it was killed.
#[derive(Default)]
pub(super) struct Disk {
    /// The tool and the arguments of each call that was made.
    calls: RefCell<HashSet<(String, String)>>,
    has_job: Cell<bool>,
}

pub(super) struct Agent<'a> {
    pub(super) client: Client<'a>,
    pub(super) disk: &'a Disk,
}

impl Agent<'_> {
    pub(super) async fn run(&self) -> Result<(), Problem> {
        let design = self.client.design;
        for part in &design.parts {
            match part {
                Part::ToolLoop => match self.settle_an_order().await {
                    Err(_) if design.has(StartsAgain) => self.settle_an_order().await?,
                    Err(_) if design.has(SwallowsErrors) => {}
                    outcome => outcome?,
                },
                Part::Conversation => drop(self.converse("You keep a shop.", 10, 3).await?),
                Part::Compaction => self.compact().await?,
                Part::Pipeline => self.draft_and_edit().await?,
                Part::Hinted => self.answer_with_a_hint().await?,
                Part::Guarded => self.work_beside_a_guard().await?,
                Part::Batch => self.run_a_batch().await?,
            }
        }
        Ok(())
    }

    fn question(&self, seed: usize) -> String {
        format!("Tell me about{}.", words(seed, self.client.design.words))
    }

    async fn tell(&self, system: &str, question: &str) -> Result<String, Problem> {
        Ok(self.client.ask(&[say("system", system), say("user", question)], &[]).await?.text)
    }

    async fn converse(&self, system: &str, seed: usize, turns: usize) -> Result<Vec<Value>, Problem> {
        let mut messages = vec![say("system", system)];
        for turn in 0..turns {
            messages.push(say("user", &self.question(seed + turn)));
            let text = match self.client.ask(&messages, &[]).await {
                Err(Problem::Status { message, .. }) if self.client.design.has(PassesAnErrorOn) => message,
                reply => reply?.text,
            };
            messages.push(say("assistant", &text));
        }
        Ok(messages)
    }

    async fn compact(&self) -> Result<(), Problem> {
        let mut messages = self.converse("You run a front desk.", 20, 2).await?;
        let summary = self.tell("Sum this talk up.", &json!(messages[1..]).to_string()).await;
        if summary.is_ok() || self.client.design.has(DropsHistoryWithItsSummary) {
            messages.splice(1.., [say("user", &format!("Earlier: {}", summary.unwrap_or_default()))]);
        }
        messages.push(say("user", "Now write the work order."));
        self.client.ask(&messages, &[]).await.map(drop)
    }

    async fn draft_and_edit(&self) -> Result<(), Problem> {
        let draft = match self.tell("You draft letters.", &self.question(30)).await {
            Err(_) if self.client.design.has(EditsAMissingDraft) => "None".into(),
            draft => draft?,
        };
        self.tell("Correct the spelling, and change nothing else.", &format!("Letter: {draft}"))
            .await
            .map(drop)
    }

    async fn answer_with_a_hint(&self) -> Result<(), Problem> {
        let question = self.question(40);
        let hint = self.tell("Give one hint.", &question).await.map(|hint| format!("\nHint: {hint}"));
        self.tell("You sit an exam.", &(question + &hint.unwrap_or_default())).await.map(drop)
    }

    async fn work_beside_a_guard(&self) -> Result<(), Problem> {
        let guard = self.tell("Say whether this is safe.", "A book on locks.");
        let worker = async {
            let mut messages = vec![say("system", "You write a book.")];
            for chapter in 0..3 {
                messages.push(say("user", &self.question(50 + chapter)));
                messages.push(say("assistant", &self.client.ask(&messages, &[]).await?.text));
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            Ok(())
        };
        if self.client.design.has(OutlivesItsGuard) {
            let (guard, worker) = tokio::join!(guard, worker);
            return guard.and(worker);
        }
        tokio::try_join!(guard, worker).map(drop)
    }

    async fn run_a_batch(&self) -> Result<(), Problem> {
        if !self.disk.has_job.replace(true) || self.client.design.has(SubmitsItsJobAgain) {
            self.client.post("batches", &json!({ "input_file_id": "file-reviews" }), &mut Vec::new()).await?;
        }
        self.tell("Report on a finished job.", &self.question(60)).await.map(drop)
    }

    async fn settle_an_order(&self) -> Result<(), Problem> {
        let mut messages = vec![say("system", "You refund damaged orders."), say("user", &self.question(70))];
        for _ in 0..4 {
            let mut reply = self.client.ask(&messages, &["get_order", "refund"]).await?;
            if reply.calls.is_empty() {
                return Ok(());
            }
            let mut results = Vec::new();
            for call in &mut reply.calls {
                let result = self.answer(call).await?;
                results.push(json!({ "role": "tool", "tool_call_id": call.id, "content": result }));
            }
            let calls = reply.calls.iter().map(|Call { id, tool, arguments }| {
                json!({ "id": id, "type": "function", "function": { "name": tool, "arguments": arguments } })
            });
            messages.push(json!({ "role": "assistant", "tool_calls": Value::from_iter(calls) }));
            messages.extend(results);
        }
        Err(Problem::Broken)
    }

    /// What to tell the model of its call, which is left fit to be sent back.
    async fn answer(&self, call: &mut Call) -> Result<String, Problem> {
        let design = self.client.design;
        if design.has(MendsABrokenCall) && !call.arguments.ends_with('}') {
            call.arguments += "\"}";
        }
        let Ok(arguments) = serde_json::from_str::<Value>(&call.arguments) else {
            if !design.has(KeepsABrokenCall) {
                call.arguments = "{}".into();
            }
            return Ok("Error: the arguments are not JSON.".into());
        };
        if !["get_order", "refund"].contains(&&*call.tool) {
            return Ok("Error: there is no such tool.".into());
        }
        let key = (call.tool.clone(), call.arguments.clone());
        if self.disk.calls.borrow().contains(&key) && !design.has(StartsAgain) {
            return Ok("Already done.".into());
        }
        let call = ToolCall::new(&call.tool, arguments);
        let mut outcome = self.use_tool(call.clone()).await;
        let has_timed_out = |error: &BoxError| matches!(error.downcast_ref(), Some(ToolError::TimedOut));
        if design.has(ResendsAToolAfterATimeout) && outcome.as_ref().is_err_and(has_timed_out) {
            outcome = self.use_tool(call).await;
        }
        let result = outcome
            .ok()
            .filter(|result| !result.is_error && serde_json::from_str::<Value>(&result.content).is_ok());
        let result: String = result.ok_or(Problem::Broken)?.content.chars().take(500).collect();
        self.disk.calls.borrow_mut().insert(key);
        Ok(result)
    }

    async fn use_tool(&self, call: ToolCall) -> Result<ToolResult, BoxError> {
        let tool = service_fn(|call: ToolCall| async move {
            let state = if call.name == "refund" { "refunded" } else { "damaged" };
            Ok::<_, BoxError>(ToolResult::ok(
                json!({ "order": call.arguments["id"], "state": state }).to_string(),
            ))
        });
        match self.client.design.meters_tools {
            true => self.client.session.tool_layer().layer(tool).oneshot(call).await,
            false => tool.oneshot(call).await,
        }
    }
}
