//! JSON Schemas, as scenarios and tool definitions give them.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, Registry};
use serde_json::Value;

use super::text;

/// Bounds the work on a huge value that is wrong throughout.
const MOST_ERRORS: usize = 10_000;
/// Where the dialects, and MCP, keep a tool's schemas.
pub(crate) const ARGUMENT_KEYS: &[&str] =
    &["parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"];
pub(crate) const RESULT_KEYS: &[&str] =
    &["output_schema", "outputSchema", "response", "responseJsonSchema", "response_json_schema"];

pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    /// A `$ref` may only point inside the schema, and `format` is not checked.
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

    /// The schema that a definition gives for a model's whole reply. Chat wraps it, to give it a name.
    pub(crate) fn of_reply(definition: &str) -> Option<Self> {
        let written: Value = serde_json::from_str(definition).ok()?;
        let mut schema =
            written.get("schema").filter(|_| written.get("name").is_some()).unwrap_or(&written).clone();
        from_open_api(&mut schema);
        Self::compile(&schema).ok()
    }

    pub(crate) fn accepts(&self, value: &Value) -> bool {
        self.0.is_valid(value)
    }

    /// The schema under one of `keys` in a tool's definition, if there is one.
    pub(crate) fn of_definition(definition: &str, keys: &[&str]) -> Option<Result<Self, String>> {
        let mut schema = in_definition(definition, keys)?;
        from_open_api(&mut schema);
        Some(Self::compile(&schema))
    }

    /// Each way in which a value breaks the schema. The value is not quoted, since it may be private.
    pub(crate) fn breaches(&self, value: &Value) -> Vec<String> {
        let errors = self.0.iter_errors(value).take(MOST_ERRORS);
        errors.map(|error| at_its_place(&error, error.masked_with("the value").to_string())).collect()
    }
}

pub(crate) fn argument_names(definition: &str) -> Vec<String> {
    let schema = in_definition(definition, ARGUMENT_KEYS).unwrap_or_default();
    schema["properties"].as_object().into_iter().flat_map(|named| named.keys().cloned()).collect()
}

fn in_definition(definition: &str, keys: &[&str]) -> Option<Value> {
    let definition: Value = serde_json::from_str(definition).ok()?;
    let function = definition.get("function").unwrap_or(&definition);
    let schema = keys.iter().find_map(|key| function.get(key).filter(|it| it.is_object()))?;
    // Bedrock wraps it once more.
    Some(schema.get("json").unwrap_or(schema).clone())
}

fn at_its_place(error: &jsonschema::ValidationError<'_>, what: String) -> String {
    let what = text::excerpt(&what, 300);
    match error.instance_path().as_str() {
        "" => what,
        path => format!("at {path}, {what}"),
    }
}

/// Gemini's schemas write types in capitals, counts as strings, and `nullable` for a type of null.
fn from_open_api(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| !value.is_null() || keyword == "const");
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("type", Value::String(name)) => name.make_ascii_lowercase(),
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(from_open_api);
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(from_open_api);
            }
            ("items" | "additionalProperties", inner) => from_open_api(inner),
            ("minItems" | "maxItems" | "minLength" | "maxLength", count) => {
                if let Some(number) = count.as_str().and_then(|count| count.parse::<u64>().ok()) {
                    *count = number.into();
                }
            }
            _ => {}
        }
    }
    if keywords.get("nullable") == Some(&Value::Bool(true)) {
        if let Some(name @ Value::String(_)) = keywords.get_mut("type").filter(|name| *name != "null") {
            *name = [name.take(), "null".into()].into_iter().collect();
        }
        if let Some(Value::Array(values)) = keywords.get_mut("enum").filter(|it| !has_null(it)) {
            values.push(Value::Null);
        }
        if let Some(Value::Array(choices)) = keywords.get_mut("anyOf") {
            choices.push(serde_json::json!({ "type": "null" }));
        }
    }
}

fn has_null(list: &Value) -> bool {
    list.as_array().is_some_and(|values| values.contains(&Value::Null))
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
