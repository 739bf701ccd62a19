//! A scripted model: replies written by hand, served in order.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::ledger::{Block, BlockKind};
use crate::util::placeholder::{REDACTED, UNKNOWN_LABEL};
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{FileError, duration, from_toml};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(extend("required" = ["reply"])))]
pub struct Script {
    #[serde(rename = "reply")]
    pub replies: Vec<ScriptedReply>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ScriptedReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ScriptedCall>,
    #[serde(deserialize_with = "duration", skip_serializing)]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Time>"))]
    pub delay: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ScriptedCall {
    pub name: String,
    /// JSON text. It is written as a table, or as a string where TOML cannot say it.
    #[serde(default = "no_arguments", deserialize_with = "arguments")]
    #[cfg_attr(feature = "schemars", schemars(with = "written::TableOrText"))]
    pub arguments: String,
}

fn no_arguments() -> String {
    "{}".into()
}

fn arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(text),
        table @ toml::Value::Table(_) => {
            let mut json = to_json(table);
            json.sort_all_objects();
            Ok(json.to_string())
        }
        other => {
            Err(de::Error::custom(format!("`{other}` is not arguments; write a table, like {{ id = 7 }}")))
        }
    }
}

fn to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
        toml::Value::Array(values) => values.into_iter().map(to_json).collect(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
    }
}

impl Script {
    pub fn to_text(&self) -> Result<String, FileError> {
        toml::to_string(self).map_err(|error| FileError::new(format!("cannot be written: {error}")))
    }

    pub fn parse(text: &str) -> Result<Self, FileError> {
        let script: Self = from_toml(text)?;
        if script.replies.is_empty() {
            return Err(FileError::new(
                "this script has no replies; add a [[reply]] with `text` or `tool_calls`",
            ));
        }
        match script.replies.iter().position(|reply| reply.text.is_none() && reply.tool_calls.is_empty()) {
            Some(index) => {
                Err(FileError::new(format!("reply {} is empty; give it `text` or `tool_calls`", index + 1)))
            }
            None => Ok(script),
        }
    }
}

impl ScriptedReply {
    /// Returns the labels of the values that its calls lack. An imported script does not say which those were.
    pub fn missing_values(&self) -> Vec<String> {
        let has_a_placeholder = self.tool_calls.iter().any(|call| call.arguments.contains(REDACTED));
        Vec::from_iter(has_a_placeholder.then(|| UNKNOWN_LABEL.to_owned()))
    }

    /// Returns the reply's blocks. Tool call ids are made from `tag`, which must be new to the conversation.
    pub fn blocks(&self, tag: &str) -> Vec<Arc<Block>> {
        let text = self.text.iter().map(|text| Block::new(BlockKind::Assistant, text));
        let calls = self.tool_calls.iter().enumerate().map(|(index, call)| {
            Block::new(BlockKind::ToolCall, &call.arguments)
                .named(Some(&call.name))
                .with_id(Some(&format!("call_{tag}_{index}")))
        });
        text.chain(calls).map(Arc::new).collect()
    }
}
