//! How each provider wraps a reply in a batch's results. The reply itself does not say that it was billed for less.

use crate::Json;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    /// The key that tells which request the row answers.
    pub(super) key: &'static str,
    pub(super) reply: &'static str,
    /// Where other files have these two keys too, all the others that a row may have.
    only_beside: Option<&'static [&'static str]>,
}

impl Row {
    pub(crate) const OPENAI: Self = Self::new("custom_id", "response");
    pub(crate) const ANTHROPIC: Self = Self::new("custom_id", "result");
    pub(crate) const BEDROCK: Self = Self::new("recordId", "modelOutput");
    pub(crate) const VERTEX: Self = Self::new("processed_time", "response");
    /// A cache of replies has a `key` too.
    pub(crate) const GEMINI: Self =
        Self { only_beside: Some(&["request", "metadata", "error"]), ..Self::new("key", "response") };

    const fn new(key: &'static str, reply: &'static str) -> Self {
        Self { key, reply, only_beside: None }
    }

    pub(crate) fn is_shape_of(&self, object: &Json) -> bool {
        let own = [self.key, self.reply];
        let is_allowed =
            |key: &str| own.contains(&key) || self.only_beside.is_none_or(|others| others.contains(&key));
        own.iter().all(|key| !object[*key].is_null())
            && object.fields().iter().all(|(key, _)| is_allowed(key))
    }
}
