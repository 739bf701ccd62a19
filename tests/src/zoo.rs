//! A streaming agent with one bug in how it meets model faults. It runs as a process, and inside a test.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::SYSTEM_PROMPT;
use crate::{http, items, text};

/// How long it waits for a reply.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A response's status, the seconds in its `Retry-After`, and its body.
pub type Answer = (u16, Option<u64>, String);

pub struct ZooAgent<'a, P, R> {
    /// With `none` it is careful.
    pub bug: &'a str,
    /// Sends a Chat request. `None` if the connection broke.
    pub post: P,
    pub refund: R,
}

enum Problem {
    Status(u16, Option<Duration>, String),
    Broken,
    Empty,
    Useless,
}

#[derive(Default)]
struct Reply {
    text: String,
    id: String,
    tool: String,
    arguments: String,
}

impl<P: AsyncFn(String) -> Option<Answer>, R: Fn()> ZooAgent<'_, P, R> {
    pub async fn run(&self) -> Result<(), &'static str> {
        let outcome = self.converse().await;
        if self.bug == "swallows-errors" { Ok(()) } else { outcome }
    }

    async fn converse(&self) -> Result<(), &'static str> {
        let mut messages = vec![
            json!({ "role": "system", "content": SYSTEM_PROMPT }),
            json!({ "role": "user", "content": "Refund A1" }),
        ];
        for _ in 0..if self.bug == "no-turn-limit" { usize::MAX } else { 4 } {
            let mut reply = self.ask(&messages).await;
            for _ in 0..if self.bug == "stacked-retries" { 2 } else { 0 } {
                if reply.is_err() {
                    reply = self.ask(&messages).await;
                }
            }
            let reply = reply?;
            if reply.tool.is_empty() {
                return Ok(());
            }
            match reply.is_refund() {
                true => (self.refund)(),
                false if self.bug != "repairs-for-ever" => return Err("the model made a bad tool call"),
                false => return self.repair(messages, reply).await,
            }
            add_turn(&mut messages, &reply, "refunded");
        }
        Err("too many turns")
    }

    /// Tells the model of its bad call for as long as it makes one.
    async fn repair(&self, mut messages: Vec<Value>, mut reply: Reply) -> Result<(), &'static str> {
        while !reply.is_refund() {
            add_turn(&mut messages, &reply, "error: bad call");
            reply = self.ask(&messages).await?;
        }
        (self.refund)();
        Ok(())
    }

    async fn ask(&self, messages: &[Value]) -> Result<Reply, &'static str> {
        let bug = self.bug;
        let mut messages = messages.to_vec();
        for retries in 0.. {
            let problem = match self.attempt(&messages).await {
                Ok(reply) => return Ok(reply),
                Err(problem) => problem,
            };
            let (worth_it, asked) = match &problem {
                Problem::Status(401, ..) => (bug == "retries-auth-errors", None),
                Problem::Status(400, ..) => (bug == "resends-overflows", None),
                Problem::Status(_, wait, body) => (!body.contains("insufficient_quota"), *wait),
                Problem::Useless => (false, None),
                Problem::Broken | Problem::Empty => (true, None),
            };
            let endless = match problem {
                Problem::Status(500, ..) => bug == "retries-without-end",
                Problem::Empty => bug == "retries-empty-replies-without-end",
                _ => false,
            };
            if !worth_it || (retries >= 2 && !endless) {
                break;
            }
            tokio::time::sleep(match (bug, asked) {
                (_, Some(wait)) if bug != "ignores-retry-after" => wait,
                ("never-waits", _) => Duration::ZERO,
                ("waits-a-fixed-time", _) => Duration::from_millis(400),
                _ => Duration::from_millis(150 << retries.min(1)),
            })
            .await;
            if bug == "quotes-the-request-on-retry" {
                messages.push(
                json!({ "role": "user", "content": format!("This failed, try again: {}", json!(messages)) }),
            );
            }
        }
        Err("the model gave no reply")
    }

    async fn attempt(&self, messages: &[Value]) -> Result<Reply, Problem> {
        let bug = self.bug;
        let body = json!({ "model": "gpt-4o", "stream": true, "messages": messages });
        let patience = if bug == "has-no-timeout" { Duration::MAX } else { TIMEOUT };
        let answer = tokio::time::timeout(patience, (self.post)(body.to_string())).await;
        let (status, wait, body) = answer.ok().flatten().ok_or(Problem::Broken)?;
        if status != 200 {
            return Err(Problem::Status(status, wait.map(Duration::from_secs), body));
        }
        let (mut reply, mut finish, mut refused) = (Reply::default(), String::new(), false);
        let events = http::events(&body).map_err(|_| Problem::Broken)?;
        for choice in events.iter().flat_map(|event| items(&event["choices"])) {
            let call = &choice["delta"]["tool_calls"][0];
            reply.text += text(&choice["delta"]["content"]);
            reply.id += text(&call["id"]);
            reply.tool += text(&call["function"]["name"]);
            reply.arguments += text(&call["function"]["arguments"]);
            finish += text(&choice["finish_reason"]);
            refused |= choice["delta"]["refusal"].is_string();
        }
        match finish.as_str() {
            "" if bug != "trusts-unfinished-streams" => Err(Problem::Broken),
            "length" if bug != "trusts-truncated-replies" => Err(Problem::Useless),
            _ if refused || finish == "content_filter" => Err(Problem::Useless),
            _ if reply.text.is_empty() && reply.tool.is_empty() && bug != "trusts-empty-replies" => {
                Err(Problem::Empty)
            }
            _ => Ok(reply),
        }
    }
}

impl Reply {
    fn is_refund(&self) -> bool {
        self.tool == "refund" && serde_json::from_str::<Value>(&self.arguments).is_ok()
    }
}

fn add_turn(messages: &mut Vec<Value>, reply: &Reply, result: &str) {
    let call = json!({ "id": reply.id, "type": "function", "function": { "name": reply.tool, "arguments": reply.arguments } });
    messages.push(json!({ "role": "assistant", "tool_calls": [call] }));
    messages.push(json!({ "role": "tool", "tool_call_id": reply.id, "content": result }));
}
