//! A model whose replies are written out.

use std::time::Duration;

use serde_json::Value as Json;
use spendgate_core::replay;
use toml::{Table, Value};

use super::table::{invalid, read, set, time};
use crate::Error;

/// Replies that are served in order in the provider's place. Their tokens are estimated.
///
/// ```
/// use serde_json::json;
/// use spendgate::{Script, Session};
///
/// let script = Script::new().tool_call("refund", json!({ "order": "A1" })).text("I have refunded it.");
/// let session = Session::builder().replies(script)?.build();
/// # Ok::<(), spendgate::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Script(Vec<Table>);

impl Script {
    /// Makes a script with no replies yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a reply that is a text.
    pub fn text(mut self, text: &str) -> Self {
        set(self.0.push_mut(Table::new()), "text", text);
        self
    }

    /// Adds a reply that calls a tool.
    pub fn tool_call(mut self, name: &str, arguments: Json) -> Self {
        self.0.push(Table::new());
        self.and_tool_call(name, arguments)
    }

    /// Adds a tool call to the last reply.
    pub fn and_tool_call(mut self, name: &str, mut arguments: Json) -> Self {
        let mut call = Table::new();
        arguments.sort_all_objects();
        set(&mut call, "name", name);
        set(&mut call, "arguments", arguments);
        let calls = self.last().entry("tool_calls").or_insert(Value::Array(Vec::new()));
        calls.as_array_mut().expect("only this method writes the key").push(call.into());
        self
    }

    /// Makes the last reply take this long.
    pub fn delay(mut self, delay: Duration) -> Self {
        set(self.last(), "delay", time(delay));
        self
    }

    fn last(&mut self) -> &mut Table {
        if self.0.is_empty() {
            self.0.push(Table::new());
        }
        self.0.last_mut().expect("it is not empty")
    }

    pub(crate) fn read(&self) -> Result<replay::Script, Error> {
        let says_nothing = |reply: &Table| !reply.contains_key("text") && !reply.contains_key("tool_calls");
        if self.0.first().is_none_or(says_nothing) {
            return Err(invalid("the script", "it has no first reply; begin it with `text` or `tool_call`"));
        }
        let replies = Value::Array(self.0.iter().cloned().map(Value::Table).collect());
        read("the script", &Table::from_iter([("reply".to_owned(), replies)]), replay::Script::parse)
    }
}
