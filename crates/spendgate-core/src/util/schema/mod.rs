//! JSON Schemas, as scenarios and tool definitions give them.

#[cfg(not(feature = "contracts"))]
mod unchecked;
#[cfg(feature = "contracts")]
mod validator;

use std::rc::Rc;

use serde_json::Value;

#[cfg(not(feature = "contracts"))]
pub(crate) use self::unchecked::Schema;
#[cfg(feature = "contracts")]
pub(crate) use self::validator::Schema;
use super::{Digest, Memo};

/// The keys under which the dialects and MCP keep the schema of a tool's arguments.
pub(crate) const ARGUMENT_KEYS: &[&str] =
    &["parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"];
pub(crate) const RESULT_KEYS: &[&str] =
    &["output_schema", "outputSchema", "response", "responseJsonSchema", "response_json_schema"];

impl Schema {
    /// Compiles the schema that a definition gives for a model's whole reply. Chat Completions wraps the schema in
    /// an object that gives it a name.
    pub(crate) fn of_reply(definition: &str) -> Option<Self> {
        let written: Value = serde_json::from_str(definition).ok()?;
        let wrapped = if written.get("name").is_some() { written.get("schema") } else { None };
        let mut schema = wrapped.unwrap_or(&written).clone();
        from_open_api(&mut schema);
        Self::compile(&schema).ok()
    }

    /// Compiles the schema under one of `keys` in a tool's definition, if there is one.
    pub(crate) fn of_definition(definition: &str, keys: &[&str]) -> Option<Compiled> {
        remembered(keys.iter().copied().chain([definition]), || {
            let mut schema = in_definition(definition, keys)?;
            from_open_api(&mut schema);
            Some(Self::compile(&schema).map(Rc::new))
        })
    }

    /// Compiles a schema as a scenario or a server gives it. Returns `None` if it is not valid.
    pub(crate) fn of_value(schema: &Value) -> Option<Rc<Self>> {
        remembered([schema.to_string().as_str()], || Some(Self::compile(schema).map(Rc::new)))?.ok()
    }
}

type Compiled = Result<Rc<Schema>, String>;

fn remembered<'a>(
    source: impl IntoIterator<Item = &'a str>,
    compile: impl FnOnce() -> Option<Compiled>,
) -> Option<Compiled> {
    thread_local!(static SCHEMAS: Memo<Option<Compiled>, 256> = Memo::default());
    let key = source.into_iter().map(Digest::quick).fold(Digest::default(), Digest::then);
    SCHEMAS.with(|schemas| schemas.get_or(key, compile))
}

pub(crate) fn argument_names(definition: &str) -> Vec<String> {
    let schema = in_definition(definition, ARGUMENT_KEYS).unwrap_or_default();
    schema["properties"].as_object().into_iter().flat_map(|named| named.keys().cloned()).collect()
}

fn in_definition(definition: &str, keys: &[&str]) -> Option<Value> {
    let definition: Value = serde_json::from_str(definition).ok()?;
    let function = definition.get("function").unwrap_or(&definition);
    let schema = keys.iter().find_map(|key| function.get(key).filter(|schema| schema.is_object()))?;
    // Bedrock wraps the schema once more, under `json`.
    Some(schema.get("json").unwrap_or(schema).clone())
}

/// Rewrites a schema in OpenAPI's style as JSON Schema. Gemini's schemas write types in capitals, counts as
/// strings, and `nullable` for a type of null.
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
        if let Some(Value::Array(values)) = keywords.get_mut("enum").filter(|values| !has_null(values)) {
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
