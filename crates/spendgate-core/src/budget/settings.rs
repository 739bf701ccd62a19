//! `spendgate.toml`: what holds for the whole project.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::{Command, Scenario};
use crate::cost::OwnPrice;
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{FileError, SecretRules, from_toml, whole_number};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Settings {
    /// Runs once, before any scenario.
    pub setup: Option<Command>,
    /// Runs the Rust tests that hold the scenarios with no `command`. It is `cargo test --tests --no-fail-fast` by default.
    pub test_command: Option<Command>,
    /// Where live requests go.
    #[cfg_attr(feature = "schemars", schemars(with = "BTreeMap<String, written::Either<String, Upstream>>"))]
    pub upstreams: BTreeMap<String, Upstream>,
    /// MCP servers that the proxy relays over Streamable HTTP.
    pub mcp: BTreeMap<String, McpUpstream>,
    /// Whether to ask for the usage of a Chat stream whose client did not. On unless turned off.
    pub ask_for_usage: Option<bool>,
    /// A table of models to use in place of the built-in one, by its path from the project's root.
    pub models: Option<PathBuf>,
    /// Dollars per million tokens, by model.
    pub prices: BTreeMap<String, OwnPrice>,
    pub secrets: SecretRules,
    /// What each scenario has unless it says otherwise.
    pub defaults: Scenario,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, FileError> {
        let settings: Self = from_toml(text)?;
        settings.defaults.validate().map_err(FileError::new)?;
        if settings.defaults.command.is_some() {
            return Err(FileError::new("`command` cannot have a default; move it to a file in budgets/"));
        }
        let is_plain = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
        };
        let names = settings
            .upstreams
            .iter()
            .flat_map(|(name, upstream)| [name].into_iter().chain(&upstream.variable));
        if let Some(name) = Vec::from_iter(names).into_iter().find(|name| !is_plain(name)) {
            return Err(FileError::new(format!(
                "[upstreams] cannot use the name `{name}`; use letters, digits, `-` and `_`"
            )));
        }
        let names = settings.mcp.iter().flat_map(|(name, server)| [name].into_iter().chain(&server.variable));
        if let Some(name) = Vec::from_iter(names).into_iter().find(|name| !is_plain(name)) {
            return Err(FileError::new(format!(
                "[mcp] cannot use the name `{name}`; use letters, digits, `-` and `_`"
            )));
        }
        for (model, price) in &settings.prices {
            price.validate().map_err(|why| FileError::new(format!("[prices.\"{model}\"] {why}")))?;
        }
        Ok(settings)
    }
}

/// Written as an address, or as a table that also names the variable which the agent reads it from.
#[derive(Clone, Debug, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Upstream"))]
pub struct Upstream {
    pub url: String,
    pub variable: Option<String>,
}

impl<'de> Deserialize<'de> for Upstream {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(url) => Ok(Self { url, variable: None }),
            table => Self::deserialize(table).map_err(|error| serde::de::Error::custom(error.message())),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, like { url = \"http://127.0.0.1:3001/mcp\" }")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct McpUpstream {
    pub url: String,
    /// The variable that the agent reads the relay's address from.
    pub variable: Option<String>,
    #[serde(default, deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub max_result_bytes: Option<usize>,
}
