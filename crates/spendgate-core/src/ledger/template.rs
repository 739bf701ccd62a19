//! What stays the same in a call site's system prompt and output schema, whatever each call fills in.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::Value;

use super::{BlockKind, Request};
use crate::util::{Digest, text};

/// Two system prompts that start alike for this long are one.
pub(super) const SAME_START: usize = 80;
/// So are two that share this much of their words.
const SAME_WORDS: f64 = 0.75;

#[derive(Debug)]
pub(super) struct Template {
    text: String,
    words: OnceLock<BTreeSet<String>>,
}

impl Template {
    pub(super) fn of(request: &Request) -> Self {
        Self {
            text: request.blocks(BlockKind::System).map(|block| block.text()).collect(),
            words: OnceLock::new(),
        }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let has_same_words = || {
            let [a, b] =
                [self, other].map(|template| template.words.get_or_init(|| text::words(&template.text)));
            text::overlap(a, b) >= SAME_WORDS
        };
        self.text == other.text
            || text::shared_start(&self.text, &other.text) >= SAME_START
            || has_same_words()
    }
}

/// Identifies the fields of a schema and their types. Choices, bounds and descriptions may be filled in for each call.
pub(super) fn shape(schema: &Value) -> Digest {
    let Some(object) = schema.as_object() else {
        let items = schema.as_array().into_iter().flatten().filter(|item| item.is_object());
        return items.map(shape).fold(Digest::default(), Digest::then);
    };
    let mut entries = Vec::from_iter(object);
    entries.sort_by_key(|(key, _)| *key);
    let entry = |(key, value): (&String, &Value)| match value {
        Value::String(text) if ["name", "title", "type", "$ref"].contains(&key.as_str()) => {
            Some(Digest::quick(text))
        }
        Value::Object(_) => Some(Digest::quick(key).then(shape(value))),
        Value::Array(items) if items.iter().any(Value::is_object) => Some(shape(value)),
        _ => None,
    };
    entries.into_iter().filter_map(entry).fold(Digest::default(), Digest::then)
}
