//! The stand-in for a schema without the `contracts` feature. It accepts every value, and can only show that a
//! schema has changed.

use serde_json::Value;

pub(crate) struct Schema(Value);

impl Schema {
    pub(crate) const IS_CHECKED: bool = false;

    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        Ok(Self(schema.clone()))
    }

    pub(crate) fn accepts(&self, _value: &Value) -> bool {
        true
    }

    pub(crate) fn breaches(&self, _value: &Value) -> Vec<String> {
        Vec::new()
    }

    pub(crate) fn new_breach(&self, _value: &Value, old: Option<&Self>) -> Option<String> {
        let why = "it cannot be checked without the cargo feature `contracts`";
        old.is_none_or(|old| old.0 != self.0).then(|| why.into())
    }
}
