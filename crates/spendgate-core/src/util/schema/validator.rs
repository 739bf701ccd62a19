//! Validates values against a JSON Schema.

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, Registry};
use serde_json::Value;

use crate::util::text;

/// Bounds the work on a huge value that is wrong throughout.
const MAX_ERRORS: usize = 10_000;

pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    pub(crate) const IS_CHECKED: bool = true;

    /// Compiles a schema. A `$ref` may only point inside the schema, and `format` is not checked.
    ///
    /// jsonschema has options for both, but they are generic, and would compile its whole validator again in
    /// this crate. `validator_for` is not.
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        if let Some(Err(why)) = schema.as_str().map(serde_json::from_str::<Value>) {
            return Err(format!("it is a string, and not JSON ({why})"));
        }
        let leads_nowhere = |why: &jsonschema::ReferencingError| {
            format!("a `$ref` or `$schema` leads nowhere in it, and none is ever fetched ({why})")
        };
        resolve_offline(schema).map_err(|why| leads_nowhere(&why))?;
        let mut schema = schema.clone();
        remove_formats(&mut schema);
        jsonschema::validator_for(&schema).map(Self).map_err(|error| match error.kind() {
            ValidationErrorKind::Referencing(why) => leads_nowhere(why),
            _ => at_its_place(&error, error.to_string()),
        })
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        self.0.is_valid(value)
    }

    /// Describes each way in which a value breaks the schema. The value is not quoted, since it may be private.
    pub(crate) fn breaches(&self, value: &Value) -> Vec<String> {
        let errors = self.0.iter_errors(value).take(MAX_ERRORS);
        errors.map(|error| at_its_place(&error, error.masked_with("the value").to_string())).collect()
    }

    /// Describes a way in which a value breaks this schema and did not break `old`.
    pub(crate) fn new_breach(&self, value: &Value, old: Option<&Self>) -> Option<String> {
        let known: HashSet<String> = old.iter().flat_map(|old| old.breaches(value)).collect();
        self.breaches(value).into_iter().find(|way| !known.contains(way))
    }
}

fn at_its_place(error: &jsonschema::ValidationError<'_>, what: String) -> String {
    let what = text::excerpt(&what, 300);
    match error.instance_path().as_str() {
        "" => what,
        path => format!("at {path}, {what}"),
    }
}

/// Fails on a reference that would have to be fetched. Another crate in the build may have enabled fetching.
fn resolve_offline(schema: &Value) -> Result<(), jsonschema::ReferencingError> {
    let draft = Draft::default().detect(schema);
    let registry = Registry::new().add("json-schema:///", draft.create_resource_ref(schema))?;
    registry
        .draft(draft)
        .retrieve_known_draft_meta_schemas(true)
        .skip_ignored_conditionals()
        .prepare()
        .map(drop)
}

fn remove_formats(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(remove_formats),
        Value::Object(keywords) => {
            keywords.retain(|keyword, value| keyword != "format" || !value.is_string());
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("const" | "enum", _) => {}
                    ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(remove_formats);
                    }
                    (_, inner) => remove_formats(inner),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_format_is_not_checked_in_any_draft_and_a_field_of_that_name_is() {
        let schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {
                "enum": { "anyOf": [{ "type": "string", "format": "date" }] },
                "format": { "const": { "format": "pdf" } },
            },
        });
        let schema = Schema::compile(&schema).unwrap();
        assert!(schema.accepts(&json!({ "enum": "soon", "format": { "format": "pdf" } })));
        assert!(!schema.accepts(&json!({ "enum": 7 })) && !schema.accepts(&json!({ "format": {} })));
    }

    #[test]
    fn a_reference_must_lead_to_a_place_inside_the_schema() {
        let inside = json!({ "$id": "https://shop.test/a", "$ref": "b", "$defs": { "b": { "$id": "b" } } });
        assert!(Schema::compile(&inside).is_ok());
        for outside in [json!({ "$ref": "https://shop.test/b" }), json!({ "$ref": "#/$defs/gone" })] {
            assert!(Schema::compile(&outside).is_err_and(|why| why.contains("leads nowhere")), "{outside}");
        }
    }
}
