//! Half-valid results: the real one, with one thing wrong.

use serde_json::{Map, Value};

use crate::ledger::Variant;
use crate::util::Schema;

/// How many places of a result are tried, from the outside in.
const MAX_PLACES: usize = 256;

/// Makes the outermost change to a value that its schema forbids. Returns the result, and whether it is still usable.
/// With no schema, the value's own shape is the contract. Returns `None` if no such change can be made.
pub(super) fn misshape(variant: Variant, real: &Value, schema: Option<&Value>) -> Option<(Value, bool)> {
    let validator = schema.and_then(Schema::of_value);
    let mut changes = places(real).into_iter().filter_map(|place| change(variant, real, &place)).peekable();
    let outermost = changes.peek().cloned();
    let is_extra = variant == Variant::ExtraField;
    let forbidden = match validator {
        Some(validator) => changes.find(|changed| !validator.accepts(changed)),
        None if is_extra => None,
        None => outermost.clone(),
    };
    match forbidden {
        Some(value) => Some((value, false)),
        // A field that nothing forbids is worth sending too: strict parsers trip over it.
        None if is_extra => outermost.map(|value| (value, true)),
        None => None,
    }
}

/// Returns JSON pointers to the places in a value, breadth first. The first item of an array stands for the rest.
fn places(root: &Value) -> Vec<String> {
    let mut found = vec![(String::new(), root)];
    let mut index = 0;
    while found.len() < MAX_PLACES
        && let Some((pointer, value)) = found.get(index).cloned()
    {
        match value {
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                // A cargo feature of serde_json must not change which field is picked.
                fields.sort_by_key(|(key, _)| *key);
                let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
                let fields = fields.into_iter().take(MAX_PLACES);
                found.extend(fields.map(|(key, value)| (format!("{pointer}/{}", escaped(key)), value)));
            }
            Value::Array(items) => found.extend(items.first().map(|first| (format!("{pointer}/0"), first))),
            _ => {}
        }
        index += 1;
    }
    found.into_iter().map(|(pointer, _)| pointer).collect()
}

fn change(variant: Variant, real: &Value, place: &str) -> Option<Value> {
    let is_whole_container = place.is_empty() && (real.is_object() || real.is_array());
    let new = match (variant, real.pointer(place)?) {
        (Variant::MissingField, _) => return without(real, place),
        (Variant::ObjectForArray, Value::Array(items)) => match items.first() {
            Some(first @ Value::Object(_)) => first.clone(),
            _ => Map::from_iter([("items".to_owned(), items.clone().into())]).into(),
        },
        (Variant::ExtraField, Value::Object(fields)) if !fields.contains_key(EXTRA) => {
            fields.clone().into_iter().chain([(EXTRA.to_owned(), true.into())]).collect()
        }
        (Variant::Null, value) if !value.is_null() && !is_whole_container => Value::Null,
        (Variant::WrongType, Value::String(text)) => text.len().into(),
        (Variant::WrongType, value @ (Value::Number(_) | Value::Bool(_))) => value.to_string().into(),
        _ => return None,
    };
    let mut changed = real.clone();
    *changed.pointer_mut(place)? = new;
    Some(changed)
}

const EXTRA: &str = "unexpected_field";

fn without(real: &Value, place: &str) -> Option<Value> {
    let (parent, key) = place.rsplit_once('/')?;
    let mut changed = real.clone();
    changed.pointer_mut(parent)?.as_object_mut()?.remove(&key.replace("~1", "/").replace("~0", "~"))?;
    Some(changed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn without_a_schema_the_outermost_place_is_changed() {
        let real = json!({ "a/b": 7, "items": [{ "sku": "x" }] });
        for (variant, expected, usable) in [
            (Variant::ObjectForArray, json!({ "a/b": 7, "items": { "sku": "x" } }), false),
            (Variant::MissingField, json!({ "items": [{ "sku": "x" }] }), false),
            (Variant::WrongType, json!({ "a/b": "7", "items": [{ "sku": "x" }] }), false),
            (Variant::Null, json!({ "a/b": null, "items": [{ "sku": "x" }] }), false),
            (Variant::ExtraField, json!({ "a/b": 7, "items": [{ "sku": "x" }], EXTRA: true }), true),
        ] {
            assert_eq!(misshape(variant, &real, None), Some((expected, usable)));
        }
        assert_eq!(misshape(Variant::ObjectForArray, &json!({ "a": 1 }), None), None);
    }

    #[test]
    fn a_schema_aims_the_change_at_what_it_promises() {
        let schema = json!({
            "properties": { "note": { "type": ["string", "null"] }, "order": { "$ref": "#/$defs/order" } },
            "$defs": { "order": {
                "required": ["id"], "properties": { "id": { "type": "integer" } }, "additionalProperties": false
            } },
        });
        let real = json!({ "note": "n", "order": { "id": 1 } });
        let order = |variant| {
            misshape(variant, &real, Some(&schema)).map(|(result, usable)| (result["order"].clone(), usable))
        };
        assert_eq!(order(Variant::MissingField), Some((json!({}), false)));
        assert_eq!(order(Variant::Null), Some((json!({ "id": null }), false)));
        assert_eq!(order(Variant::ExtraField), Some((json!({ "id": 1, EXTRA: true }), false)));
        assert_eq!(misshape(Variant::MissingField, &real, Some(&json!({ "type": "object" }))), None);
    }
}
