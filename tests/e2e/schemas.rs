//! The schemas for editors agree with what the binary reads.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use spendgate_tests::{Project, text};

use crate::manual::{code_blocks, pages, repository};
use crate::support::project;

const FILES: [&str; 4] = ["scenario", "settings", "profile", "script"];

fn schema(file: &str) -> Value {
    serde_json::from_str(&project().spendgate(&format!("schema {file}")).assert_exit(0).stdout).unwrap()
}

/// Puts the text where a file of its kind belongs, and returns a command that reads it.
fn place(project: &Project, file: &str, text: &str) -> &'static str {
    project.scenario("refund", "script = \"script.toml\"").write("script.toml", "[[reply]]\ntext = \"Done\"");
    let (path, line) = match file {
        "scenario" => ("budgets/refund.toml", "gate"),
        "settings" => ("spendgate.toml", "gate"),
        "profile" => ("profile.toml", "chaos --profile profile.toml"),
        _ => ("script.toml", "gate"),
    };
    project.write(path, text);
    line
}

/// Each closed list of names in a schema, with a document that has an unknown name there.
fn name_lists(root: &Value, schema: &Value, depth: usize) -> Vec<(BTreeSet<String>, Value)> {
    const DEEPEST: usize = 5;
    if let Some(target) = schema["$ref"].as_str() {
        return name_lists(root, root.pointer(&target[1..]).unwrap(), depth);
    }
    let mut lists = Vec::new();
    let mut descend = |inner: &Value, depth: usize, wrap: &dyn Fn(Value) -> Value| {
        if inner.is_object() && depth <= DEEPEST {
            lists.extend(name_lists(root, inner, depth).into_iter().map(|(names, it)| (names, wrap(it))));
        }
    };
    for choice in ["allOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        descend(choice, depth, &|it| it);
    }
    descend(&schema["items"], depth + 1, &|it| json!([it]));
    descend(&schema["additionalProperties"], depth + 1, &|it| json!({ "name": it }));
    let properties = schema["properties"].as_object();
    for (key, inner) in properties.into_iter().flatten() {
        descend(inner, depth + 1, &|it| json!({ key: it }));
    }
    lists.extend(properties.map(|it| (it.keys().cloned().collect(), json!({ "zzz": 1 }))));
    let words = schema.get("enum").map(|words| serde_json::from_value(words.clone()).unwrap());
    // Words that have descriptions are listed one by one.
    let described = schema["oneOf"].as_array().map(|choices| {
        let words = choices
            .iter()
            .flat_map(|choice| choice["enum"].as_array().into_iter().flatten().chain(choice.get("const")));
        words.map(|word| text(word).to_owned()).collect()
    });
    lists.extend(words.or(described).map(|words| (words, json!("zzz"))));
    lists
}

#[test]
fn every_list_of_names_is_the_one_that_the_binary_offers() {
    let mut compared = BTreeSet::new();
    for file in FILES {
        let schema = schema(file);
        for (names, document) in name_lists(&schema, &schema, 0) {
            if !compared.insert(names.clone()) {
                continue;
            }
            let project = project();
            let outcome = project.spendgate(place(&project, file, &toml::to_string(&document).unwrap()));
            let message = outcome.assert_exit(2).stderr.lines().next().unwrap();
            match message.split_once("(valid: ") {
                Some((_, valid)) => {
                    let valid = valid.trim_end_matches(')').split(", ").map(String::from);
                    assert_eq!(names, valid.collect(), "in {document}");
                }
                None => assert!(names.iter().all(|name| message.contains(name)), "{names:?}\n{outcome}"),
            }
        }
    }
    assert!(compared.len() > 20);
}

#[test]
fn the_manuals_examples_and_the_shipped_files_fit_a_schema_and_are_read() {
    let validators = FILES.map(|file| (file, jsonschema::validator_for(&schema(file)).unwrap()));
    let kind_of = |text: &str| {
        let document: Value = toml::from_str(text).unwrap();
        validators.iter().find(|(_, validator)| validator.is_valid(&document)).map(|(file, _)| *file)
    };
    assert_eq!(kind_of("[limits]\ntotal_tokns = 5"), None);

    let examples = pages().into_iter().flat_map(|(_, page)| code_blocks(&page, "toml"));
    let shipped = ["budgets", "chaos-profiles"].map(|it| fs::read_dir(repository().join(it)).unwrap());
    let shipped = shipped.into_iter().flatten().filter_map(|it| fs::read_to_string(it.unwrap().path()).ok());
    let texts: Vec<_> = examples.chain(shipped).filter(|text| !text.contains("dependencies]")).collect();
    assert!(texts.len() > 20);
    for text in texts {
        use spendgate_core::budget::{Scenario, Settings};
        use spendgate_core::chaos::Profile;
        use spendgate_core::replay::Script;
        let problem = match kind_of(&text).unwrap_or_else(|| panic!("no schema fits\n{text}")) {
            "scenario" => Scenario::parse(&text, &Scenario::default()).err(),
            "settings" => Settings::parse(&text).err(),
            "profile" => Profile::parse("example", &text).err(),
            _ => Script::parse(&text).err(),
        };
        assert_eq!(problem, None, "{text}");
    }
}

#[test]
fn a_schema_describes_its_keys_and_refuses_values_of_the_wrong_kind() {
    assert!(text(&schema("scenario")["properties"]["timeout"]["description"]).contains("10m by default"));
    for (file, right, wrong) in [
        ("scenario", json!({ "timeout": "30s" }), json!({ "timeout": 30 })),
        ("scenario", json!({ "parallel": true }), json!({ "parallel": null })),
        ("scenario", json!({ "verify": ["true"] }), json!({ "verify": [] })),
        ("scenario", json!({ "runs_per_month": "1_000" }), json!({ "runs_per_month": 0 })),
        ("scenario", json!({ "limits": { "cost_usd": "+5%" } }), json!({ "limits": { "cost_usd": true } })),
        ("scenario", json!({ "checks": { "hung": "warn" } }), json!({ "checks": { "hung": "loud" } })),
        ("settings", json!({ "upstreams": { "a": "http://a.test" } }), json!({ "upstreams": { "a": {} } })),
        ("profile", json!({ "fault": [{ "kind": "kill" }] }), json!({ "fault": [{ "call": 1 }] })),
        ("script", json!({ "reply": [{ "text": "Done", "delay": "1s" }] }), json!({})),
    ] {
        let validator = jsonschema::validator_for(&schema(file)).unwrap();
        assert!(validator.is_valid(&right), "{right}");
        assert!(!validator.is_valid(&wrong), "{wrong}");
    }
}
