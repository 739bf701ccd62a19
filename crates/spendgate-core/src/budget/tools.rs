//! `[tools.NAME]` in a scenario: what a tool may do, and what it must look like.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::result_pattern::ResultPattern;
use crate::ledger::is_read;
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{Schema, one_or_many, switch, text, whole_number};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ToolRules {
    /// It has a side effect, and must never run twice with the same arguments.
    #[serde(deserialize_with = "switch")]
    once: Option<bool>,
    /// It may repeat itself without limit.
    #[serde(deserialize_with = "switch")]
    exempt: Option<bool>,
    /// The most turns running in which it is called. 3 by default.
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    max_streak: Option<usize>,
    /// The most equal calls with equal results. 2 by default.
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    max_repeats: Option<usize>,
    /// The most turns that bring nothing new. 3 by default.
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    max_idle_turns: Option<usize>,
    /// The largest result. 10,000 by default.
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    max_result_tokens: Option<u64>,
    /// Results that mean that it failed.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(feature = "schemars", schemars(with = "written::OneOrMany<String>"))]
    failed_if: Vec<ResultPattern>,
    /// Results that mean that it did not run again.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(feature = "schemars", schemars(with = "written::OneOrMany<String>"))]
    skipped_if: Vec<ResultPattern>,
    /// The JSON Schema of its arguments, in place of the one on the wire.
    #[serde(deserialize_with = "schema")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Contract>"))]
    pub arguments: Option<Value>,
    /// The JSON Schema of a result that is not an error.
    #[serde(deserialize_with = "schema")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Contract>"))]
    pub result: Option<Value>,
    /// The JSON Schema of an error result.
    #[serde(deserialize_with = "schema")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Contract>"))]
    pub error: Option<Value>,
}

impl ToolRules {
    /// Whether it has a side effect, and must never run twice with the same arguments.
    pub fn once(&self) -> bool {
        self.once.unwrap_or(false)
    }

    /// Whether the scenario says if it may run again.
    pub(crate) fn has_once(&self) -> bool {
        self.once.is_some()
    }

    /// Takes it to have a side effect, unless the scenario says otherwise.
    pub(crate) fn assume_once(&mut self) {
        self.once.get_or_insert(true);
    }

    /// Whether a result means that the tool failed. `None` unless `failed_if` is written.
    pub(crate) fn says_failed(&self, result: &str) -> Option<bool> {
        ResultPattern::any(&self.failed_if, result)
    }

    /// Whether a result means that the tool did not run again. `None` unless `skipped_if` is written.
    pub(crate) fn says_skipped(&self, result: &str) -> Option<bool> {
        ResultPattern::any(&self.skipped_if, result)
    }

    /// Whether it may repeat itself without limit.
    pub(crate) fn exempt(&self) -> bool {
        self.exempt.unwrap_or(false)
    }

    pub(crate) fn max_streak(&self) -> usize {
        self.max_streak.unwrap_or(3)
    }

    pub(crate) fn max_repeats(&self) -> usize {
        self.max_repeats.unwrap_or(2)
    }

    pub(crate) fn max_idle_turns(&self) -> usize {
        self.max_idle_turns.unwrap_or(3)
    }

    pub(crate) fn max_result_tokens(&self) -> u64 {
        self.max_result_tokens.unwrap_or(10_000)
    }

    /// The largest result, in tokens, that gets no finding. Between this size and the limit, a result warns.
    pub(crate) fn quiet_result_tokens(&self) -> u64 {
        self.max_result_tokens.unwrap_or(4_999)
    }

    pub(crate) fn limits_size(&self) -> bool {
        self.max_result_tokens.is_some()
    }

    /// These rules, with what they leave out taken from `others`.
    fn or(self, others: &Self) -> Self {
        Self {
            once: self.once.or(others.once),
            exempt: self.exempt.or(others.exempt),
            max_streak: self.max_streak.or(others.max_streak),
            max_repeats: self.max_repeats.or(others.max_repeats),
            max_idle_turns: self.max_idle_turns.or(others.max_idle_turns),
            max_result_tokens: self.max_result_tokens.or(others.max_result_tokens),
            failed_if: if self.failed_if.is_empty() { others.failed_if.clone() } else { self.failed_if },
            skipped_if: if self.skipped_if.is_empty() { others.skipped_if.clone() } else { self.skipped_if },
            arguments: self.arguments.or_else(|| others.arguments.clone()),
            result: self.result.or_else(|| others.result.clone()),
            error: self.error.or_else(|| others.error.clone()),
        }
    }

    /// The rules of every key that fits one of a tool's names. An exact key wins, then the longer pattern.
    pub(crate) fn of(tools: &BTreeMap<String, Self>, names: &[&str]) -> Self {
        let mut fitting: Vec<_> =
            tools.iter().filter(|(key, _)| names.iter().any(|name| fits_tool(key, name))).collect();
        fitting.sort_by_key(|(key, _)| (key.contains('*'), std::cmp::Reverse(key.len())));
        fitting.into_iter().fold(Self::default(), |rules, (key, next)| {
            // A key for a whole host does not make its reads into effects.
            let is_only_read = names.iter().any(|name| is_read(name)) && !is_read(key.trim());
            let once = rules.once;
            let rules = rules.or(next);
            if is_only_read { Self { once, ..rules } } else { rules }
        })
    }

    pub(super) fn merged(
        own: BTreeMap<String, Self>,
        mut defaults: BTreeMap<String, Self>,
    ) -> BTreeMap<String, Self> {
        for (name, rules) in own {
            let rules = rules.or(&defaults.remove(&name).unwrap_or_default());
            defaults.insert(name, rules);
        }
        defaults
    }

    pub(super) fn validate(&self, tool: &str) -> Result<(), String> {
        for (key, schema) in
            [("arguments", &self.arguments), ("result", &self.result), ("error", &self.error)]
        {
            if schema.is_some() && !Schema::IS_CHECKED {
                return Err(format!(
                    "tool `{tool}` has a schema for `{key}`, which this build cannot check; turn on spendgate's cargo feature `contracts`"
                ));
            }
            if let Some(Err(why)) = schema.as_ref().map(Schema::compile) {
                return Err(format!(
                    "the `{key}` schema of tool `{tool}` is invalid: {why}; correct it under [tools.{tool}]"
                ));
            }
        }
        Ok(())
    }
}

/// Whether a pattern names a tool, with or without the `mcp__server__` that a client puts before it. A request
/// to another host is also named by its address with no method, and by its host alone.
pub(crate) fn fits_tool(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim();
    if let Some((_, address)) = name.split_once(' ').filter(|(_, address)| address.contains('/')) {
        let pattern = pattern.replace("https://", "").replace("http://", "");
        let host = address.split(['/', ':']).next().unwrap_or_default();
        return [name, address, host].iter().any(|name| text::glob(&pattern, name));
    }
    text::glob(pattern, name) || name.rsplit_once("__").is_some_and(|(_, own)| text::glob(pattern, own))
}

/// A table, or JSON in a string, since TOML cannot write `null`. A string that is not JSON is kept, so that
/// [`ToolRules::validate`] can name its tool.
fn schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    let written = Value::deserialize(deserializer)?;
    Ok(Some(written.as_str().and_then(|json| serde_json::from_str(json).ok()).unwrap_or(written)))
}
