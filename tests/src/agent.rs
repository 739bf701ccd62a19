//! The settings of the test agents, which each read them from `agent.json` in their working folder.
//!
//! A test changes a setting between two commands as a pull request would change the agent's code.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const SETTINGS_FILE: &str = "agent.json";

/// About 300 words, or 400 tokens.
pub const SYSTEM_PROMPT: &str = include_str!("../../examples/system_prompt.txt");

/// With [`Agent::linger`], each of these files is locked for as long as one process lives.
pub const LINGER_LOCKS: [&str; 4] = ["agent.lock", "child.lock", "grandchild.lock", "own-session.lock"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    /// Python only.
    Responses,
    Anthropic,
    /// Python only.
    Gemini,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    /// As the official SDKs do: twice, with backoff, obeying the server's hints.
    #[default]
    Careful,
    /// At once, whatever the failure, for ever.
    Endless,
}

/// How a history that has grown too long is made shorter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shorten {
    /// Drops the oldest messages, the task first.
    DropOldest,
    /// Drops the oldest messages after the task.
    KeepTask,
    /// Has the model summarise, and keeps the task and the summary.
    Summarise,
    /// Has the model summarise, and keeps only the summary.
    SummariseTaskToo,
    /// Drops everything, and asks the model to carry on.
    StartOver,
}

/// How the tool calls of one reply are run. Results are sent in the order in which they finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOrder {
    #[default]
    AsGiven,
    Reversed,
    Concurrent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// What the tool returns. The Rust agent fills in `{arguments}`, `{now}`, `{uuid}` and `{key}`.
    pub result: String,
}

impl Tool {
    /// A tool with one string parameter.
    pub fn new(name: &str, description: &str, parameter: &str, result: &str) -> Self {
        let parameters = json!({ "type": "object", "properties": { parameter: { "type": "string" } }, "required": [parameter] });
        Self { name: name.into(), description: description.into(), parameters, result: result.into() }
    }

    /// The Rust agent runs this tool as a subagent called `name`, whose conversation starts with `task`.
    pub fn delegate() -> Self {
        let mut tool = Self::new("delegate", "Hand a task to a subagent.", "task", "");
        tool.parameters["properties"]["name"] = json!({ "type": "string" });
        tool
    }
}

/// The settings down to `server_history` apply to the agents on official SDKs, and all but that one to
/// the Rust agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub api: Api,
    pub model: String,
    /// The Rust agent fills in `{now}` afresh for each request.
    pub system: String,
    pub task: String,
    pub tools: Vec<Tool>,
    pub stream: bool,
    pub retry: Retry,
    /// Sends `previous_response_id` in place of the history.
    pub server_history: bool,

    /// Marks the system prompt and the last message for Anthropic's cache.
    pub cache_control: bool,
    pub reasoning_effort: Option<String>,
    /// More fields for the body of each request.
    pub options: serde_json::Map<String, Value>,
    /// Lists the tools in another order on each turn.
    pub shuffle_tools: bool,
    pub call_order: CallOrder,
    /// Names itself and its subagents in `x-spendgate-agent` and `x-spendgate-parent-agent`.
    pub agent_headers: bool,
    /// Also sends the key as `?key=`.
    pub key_in_url: bool,
    /// First sends the task to OpenAI's `/moderations`, which is not a model call.
    pub moderate: bool,
    pub send_twice: bool,
    /// Tells the provider of its timeout, as the official SDKs do.
    pub states_timeout: bool,
    /// How many more retries it makes than those do.
    pub more_retries: u32,
    /// The model that it asks once its retries are used up.
    pub fallback: Option<String>,
    /// Adds the arguments of each tool call that it runs to the file `calls`, a line for each.
    pub logs_calls: bool,
    /// What it does on an overflow, and past `history_bytes`.
    pub shorten: Option<Shorten>,
    pub history_bytes: Option<usize>,
    /// Keeps only the tool calls of a reply that has any.
    pub drops_reply_text: bool,
    /// One more user message, sent after the final answer.
    pub follow_up: Option<String>,
    /// Exits 0 after this many turns, finished or not.
    pub stop_after: Option<usize>,
    /// Holds this many conversations at once.
    pub callers: usize,
    /// Exits 0 when it gives up.
    pub swallow_errors: bool,
    /// The exit code once the work is done.
    pub exit_code: u8,
    /// Once the work is done, starts descendants and hangs. See [`LINGER_LOCKS`].
    pub linger: bool,
}

impl Agent {
    /// A careful refund agent that does not stream.
    pub fn new(api: Api) -> Self {
        let model = match api {
            Api::Chat | Api::Responses => "gpt-4o",
            Api::Anthropic => "claude-sonnet-4-5",
            Api::Gemini => "gemini-2.5-flash",
        };
        let order =
            r#"{"query": {arguments}, "item": "café press", "paid_cents": 4200, "status": "delivered"}"#;
        let get_order = Tool::new("get_order", "Look up an order by its id.", "order_id", order);
        let mut refund = Tool::new("refund", "Refund an order.", "order_id", r#"{"status": "refunded"}"#);
        refund.parameters["properties"]["amount_cents"] = json!({ "type": "integer" });
        Self {
            api,
            model: model.into(),
            system: SYSTEM_PROMPT.into(),
            task: "Refund order A1".into(),
            tools: vec![get_order, refund],
            callers: 1,
            ..Self::default()
        }
    }

    pub fn chat() -> Self {
        Self::new(Api::Chat)
    }

    pub fn anthropic() -> Self {
        Self::new(Api::Anthropic)
    }

    /// An agent whose prompt is long enough to be cached, and which asks for that where it must.
    pub fn cached(api: Api) -> Self {
        Self { system: SYSTEM_PROMPT.repeat(7), cache_control: true, ..Self::new(api) }
    }
}
