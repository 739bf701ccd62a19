//! Chooses the arguments of a wrapped function that may be stored. Its wrapper cannot tell what a model wrote from
//! what the program added, such as its settings.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::ledger::{Block, BlockKind, Ledger};
use crate::util::{Digest, Scrubber, names_a_credential};

/// Only the latest replies are read, so that the time of a long run stays linear.
const LATEST: usize = 128;

/// Returns the arguments of a call of `tool`, as they are to be kept in the ledger of its case.
pub fn storable_arguments(tool: &str, arguments: Value, ledger: &Ledger, scrubber: &Scrubber) -> Value {
    let Value::Object(arguments) = arguments else { return arguments };
    let latest = ledger.records.iter().rev().filter(|record| record.is_chat()).take(LATEST);
    let blocks = latest.flat_map(|record| record.reply.blocks.iter().chain(&record.whole_calls));
    let blocks = Vec::from_iter(blocks.map(AsRef::as_ref));
    // A client may put a namespace before the tool's name.
    let is_this_tool = |block: &&&Block| {
        block.kind() == BlockKind::ToolCall && block.name().is_some_and(|name| name.ends_with(tool))
    };
    let calls = Vec::from_iter(blocks.iter().filter(is_this_tool));
    if calls.is_empty() {
        let kept =
            arguments.into_iter().map(|(name, value)| (name, of_the_program(value, &blocks, scrubber)));
        return Value::Object(kept.collect());
    }
    let mut written = Written::default();
    calls.iter().filter_map(|call| call.whole_text().parse().ok()).for_each(|call| written.add(&call));
    // A number that the program adds, such as a page size, decides what the tool returns, and is no credential.
    let kept = arguments.into_iter().filter_map(|(name, value)| match value {
        Value::Number(_) | Value::Bool(_) if !names_a_credential(&name) => Some((name, value)),
        _ => Some((name.clone(), written.part_of(value, written.names.contains(&name))?)),
    });
    Value::Object(kept.collect())
}

/// The names and the values in a model's calls of one tool.
#[derive(Default)]
struct Written {
    names: HashSet<String>,
    values: HashSet<String>,
}

impl Written {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => {
                self.names.extend(fields.keys().cloned());
                fields.values().for_each(|field| self.add(field));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            _ => drop(self.values.insert(value.to_string())),
        }
    }

    /// Returns what the model wrote of a value. Under a name that it wrote, a framework may have converted its words.
    fn part_of(&self, value: Value, is_named: bool) -> Option<Value> {
        match value {
            Value::Object(fields) => {
                let kept = Map::from_iter(fields.into_iter().filter_map(|(name, field)| {
                    let part = self.part_of(field, is_named && self.names.contains(&name))?;
                    Some((name, part))
                }));
                (is_named || !kept.is_empty()).then_some(Value::Object(kept))
            }
            Value::Array(items) => {
                let kept = Vec::from_iter(items.into_iter().filter_map(|item| self.part_of(item, is_named)));
                (is_named || !kept.is_empty()).then_some(Value::Array(kept))
            }
            _ => (is_named || self.values.contains(&value.to_string())).then_some(value),
        }
    }
}

/// Where no model asked for the tool, plain values are all that tells one call from another, so they stay. An object
/// with text that no reply has becomes a hash. The default masks hide that, so CI's settings may differ.
fn of_the_program(value: Value, replies: &[&Block], scrubber: &Scrubber) -> Value {
    let is_said = |text: &str| replies.iter().any(|block| block.whole_text().contains(text));
    match value {
        Value::Array(items) => {
            items.into_iter().map(|item| of_the_program(item, replies, scrubber)).collect()
        }
        Value::Object(_) if !every_text(&value, &is_said) => {
            // No credential that can be recognised goes into the hash, where it could be guessed.
            let hash = Digest::of([scrubber.scrub(&without_credentials(value).to_string())]).to_string();
            format!("object {hash:.8}").into()
        }
        _ => value,
    }
}

fn every_text(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().all(|item| every_text(item, test)),
        Value::Object(fields) => fields.values().all(|field| every_text(field, test)),
        _ => true,
    }
}

fn without_credentials(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let kept = fields.into_iter().filter(|(name, _)| name == "key" || !names_a_credential(name));
    Value::Object(kept.map(|(name, field)| (name, without_credentials(field))).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::ledger::{Record, Reply};

    fn kept(tool: &str, arguments: Value) -> Value {
        let written = json!({ "id": "A1", "day": "2026-01-02", "to": { "city": "Oslo" } });
        let call = Block::new(BlockKind::ToolCall, written.to_string()).named(Some("shop_refund"));
        let record =
            Record { reply: Reply { blocks: vec![Arc::new(call)], ..Reply::default() }, ..Record::default() };
        storable_arguments(
            tool,
            arguments,
            &Ledger { records: vec![record], ..Ledger::default() },
            &Scrubber::default(),
        )
    }

    #[test]
    fn a_call_that_a_model_asked_for_keeps_what_it_wrote() {
        for (given, expected) in [
            (json!({ "id": "A1", "dsn": "db", "deps": { "id": "own", "port": 1 } }), json!({ "id": "A1" })),
            (json!({ "0": "A1", "1": "db", "rows": 5 }), json!({ "0": "A1", "rows": 5 })),
            (json!({ "day": "2026-01-02 00:00", "hooks": ["own"] }), json!({ "day": "2026-01-02 00:00" })),
            (json!({ "to": { "city": "OSLO", "key": "own" } }), json!({ "to": { "city": "OSLO" } })),
            (json!({ "input": { "id": "A1", "key": "own" } }), json!({ "input": { "id": "A1" } })),
        ] {
            assert_eq!(kept("refund", given), expected);
        }
    }

    #[test]
    fn a_call_of_the_programs_own_keeps_its_identity_and_no_object() {
        let plain = json!({ "query": "tides", "rows": [5], "near": { "city": "Oslo" } });
        assert_eq!(kept("search", plain.clone()), plain);
        let with = |user, password| kept("search", json!({ "deps": { "user": user, "password": password } }));
        assert!(!with("ann", "1").to_string().contains("ann"));
        assert_ne!(with("ann", "1"), with("bob", "1"));
        assert_eq!(with("ann", "1"), with("ann", "2"));
    }
}
