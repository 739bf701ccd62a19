//! Answers an MCP client's requests, whatever carries them. Tool calls go the way of any other.

use std::time::Duration;

use serde_json::json;
use serde_json::value::RawValue;

use spendgate_core::Digest;
use spendgate_core::ledger::mcp::{McpCall, Problem, ProblemKind};
use spendgate_wire::mcp::{Answer, INTERNAL_ERROR, METHOD_NOT_FOUND, RATE_LIMITED, Request, tool_result};
use tower::BoxError;

use super::call::{ToolCall, ToolError, ToolResult};
use super::rpc::{RpcError, outcome_of};
use super::{cap, stages};
use crate::Session;

/// One MCP server, as a relay's client sees it.
#[derive(Clone, Debug)]
pub struct McpServer {
    pub name: String,
    /// The session of the run. It is `None` outside a run.
    pub session: Option<Session>,
    pub max_result_bytes: Option<usize>,
}

#[derive(Debug)]
pub enum McpAnswer {
    /// The client gets what the server did, as it did it: the server's own bytes, or its failure to answer.
    Unchanged,
    Made(Answer),
    RateLimited(Answer, Duration),
    /// The server must seem to have died.
    Crash,
}

impl McpServer {
    /// Returns whether the recording answers in its place.
    pub fn is_replayed(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.replayed_tools().is_some())
    }

    /// Gives the run a finding. `what` follows the server's name in a sentence.
    pub fn report(&self, kind: ProblemKind, what: String) {
        // Only a recording can mix two servers up.
        let matters = |session: &&Session| kind != ProblemKind::SharedName || session.plan().records;
        if let Some(session) = self.session.as_ref().filter(matters) {
            let mut state = session.state();
            let what = spendgate_core::util::text::excerpt(&state.scrubber.scrub(&what), 300);
            state.mcp.note(Problem { kind, server: self.name.clone(), what });
        }
    }

    /// Reports a batch of messages. A batch is passed on as it is, so it can be neither metered nor replayed.
    pub fn report_batch(&self, calls_tools: bool) {
        if self.is_replayed() {
            self.report(
                ProblemKind::NotRecorded,
                "was sent a batch of messages, which cannot be replayed".into(),
            );
        } else if calls_tools {
            self.report(ProblemKind::Bypassed, "was sent tool calls in a batch, which is not metered".into());
        }
    }

    /// Keeps the value of a header or variable out of every file, if its name marks it as a credential.
    pub fn keep_secret(&self, name: &str, value: &str) {
        self.session.iter().for_each(|session| session.state().scrubber.add_if_credential(name, value));
    }

    /// Answers a request. `forward` asks the real server, and is not awaited if the server is not to be asked.
    pub async fn answer(
        &self,
        request: &Request,
        forward: impl Future<Output = Result<Answer, BoxError>>,
    ) -> McpAnswer {
        if let Some((name, arguments)) = request.tool() {
            return self.call_tool(request, ToolCall::new(name, arguments), forward).await;
        }
        if self.is_replayed() {
            let answer = self.replay(request);
            self.learn(request, &answer);
            return McpAnswer::Made(answer);
        }
        if let Ok(answer) = forward.await {
            self.learn(request, &answer);
        }
        McpAnswer::Unchanged
    }

    async fn call_tool(
        &self,
        request: &Request,
        call: ToolCall,
        forward: impl Future<Output = Result<Answer, BoxError>>,
    ) -> McpAnswer {
        let tool = async { outcome_of(forward.await?) };
        let outcome = match &self.session {
            Some(session) => {
                let responses = request.input_responses().unwrap_or_default();
                stages::run(stages::open(session, &call, Some(&self.name), responses), tool).await
            }
            None => tool.await,
        };
        let as_it_was =
            |answer| if self.is_replayed() { McpAnswer::Made(answer) } else { McpAnswer::Unchanged };
        let made = |result: ToolResult| {
            McpAnswer::Made(request.result(tool_result(
                result.original.as_ref(),
                result.output(),
                result.is_error,
            )))
        };
        let error = match outcome {
            Ok(result) => {
                let capped = self.max_result_bytes.and_then(|bytes| cap::capped(&result, bytes));
                return match (capped, &result.original) {
                    (Some(capped), _) => made(capped),
                    (None, Some(original)) => as_it_was(original.clone()),
                    (None, None) => made(result),
                };
            }
            Err(error) => error,
        };
        if let Some(RpcError { code, message, original }) = error.downcast_ref() {
            return match self.max_result_bytes.filter(|&bytes| original.text().len() > bytes) {
                Some(bytes) => McpAnswer::Made(Answer::error(
                    *code,
                    &cap::cut(message, bytes).unwrap_or(message.clone()),
                    None,
                )),
                None => as_it_was(original.clone()),
            };
        }
        match error.downcast_ref() {
            Some(ToolError::Crashed) => McpAnswer::Crash,
            Some(&ToolError::RateLimited { retry_after }) => {
                let data = json!({ "retry_after_ms": retry_after.as_millis() as u64 });
                McpAnswer::RateLimited(
                    Answer::error(RATE_LIMITED, &error.to_string(), Some(data)),
                    retry_after,
                )
            }
            Some(_) => McpAnswer::Made(Answer::error(INTERNAL_ERROR, &error.to_string(), None)),
            None => McpAnswer::Unchanged,
        }
    }

    fn learn(&self, request: &Request, answer: &Answer) {
        let Some(session) = &self.session else { return };
        if let Some((task, result)) =
            request.task_id().and_then(|task| Some((task, answer.of_finished_task(request)?)))
        {
            for part in session.parts() {
                stages::settle_task(&mut part.state(), &self.name, task, result.clone());
            }
        }
        let mut state = session.state();
        if request.method == "tools/list" {
            state.mcp.tools.entry(self.name.clone()).or_default().extend(answer.tools());
        }
        if session.plan().records
            && request.method != "ping"
            && let Ok(answer) = RawValue::from_string(answer.text().to_string())
        {
            let (server, method) = (self.name.clone(), request.method.clone());
            state.mcp.exchanges.push(McpCall { server, method, params: request.key(), answer });
        }
    }

    /// Answers from the recording. Equal requests get their answers in recorded order, then the last again.
    fn replay(&self, request: &Request) -> Answer {
        let recorded = self.session.as_ref().and_then(|session| {
            let recording = session.replayed_tools()?;
            let (key, all) = (request.key(), &recording.ledger().mcp.exchanges);
            let of_method = all
                .iter()
                .filter(|exchange| exchange.server == self.name && exchange.method == request.method);
            let mut state = session.state();
            let stored_key = state.scrubber.scrub(&key);
            let equal = of_method.clone().filter(|exchange| exchange.params == stored_key);
            let served =
                state.playback.served_mcp.entry(Digest::of([&self.name, &request.method, &key])).or_default();
            *served += 1;
            // A server may answer with another revision than the one asked for.
            let handshake = if request.method == "initialize" { of_method.clone().next_back() } else { None };
            let exchange = equal.take(*served).last().or(handshake)?;
            Some(Answer::stored(&state.restorer(recording, None).text(exchange.answer.get())))
        });
        recorded.unwrap_or_else(|| {
            if request.method == "ping" {
                return request.result(json!({}));
            }
            if !request.is_probe() {
                let what = format!("was asked for {}, which is not in the recording", request.label());
                self.report(ProblemKind::NotRecorded, what);
            }
            Answer::error(METHOD_NOT_FOUND, "spendgate: this request is not in the recording", None)
        })
    }
}
