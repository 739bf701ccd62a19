//! No key that spendgate has never heard of gets past the gate, wherever in a request it is.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;
use spendgate::{Scenario, Verdict};
use spendgate_tests::{Agent, Api, Provider, text};
use tower::BoxError;

use crate::support::project_with;
use crate::traffic::{exchanges, send};

/// These hold the user's own data, in which any key is text or a label.
const DATA: [&str; 14] = [
    "input_schema",
    "inputschema",
    "parameters",
    "parametersjsonschema",
    "schema",
    "responseschema",
    "responsejsonschema",
    "output_schema",
    "input_examples",
    "args",
    "response",
    "json",
    "metadata",
    "labels",
];

/// The JSON pointer of every object outside the user's own data.
fn objects(value: &Value, pointer: &str) -> Vec<String> {
    match value {
        Value::Array(items) => {
            (0..).zip(items).flat_map(|(at, it)| objects(it, &format!("{pointer}/{at}"))).collect()
        }
        Value::Object(fields) => {
            let is_data = |key: &str| {
                let is_arguments = matches!(key, "input" | "arguments") && !pointer.is_empty();
                is_arguments
                    || DATA.iter().any(|it| it.replace('_', "") == key.to_lowercase().replace('_', ""))
            };
            let inner = fields.iter().filter(|(key, _)| !is_data(key));
            inner
                .flat_map(|(key, it)| objects(it, &format!("{pointer}/{key}")))
                .chain([pointer.into()])
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Records each exchange, and gates its request with a key added to each of up to `most` of its objects.
async fn assert_none_passes(rows: &[Value], most: usize) -> usize {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(12), ..Config::default() });
    let values = prop_oneof![
        any::<bool>().prop_map(Value::from),
        (0..9).prop_map(Value::from),
        "[a-z]{1,9}".prop_map(Value::from)
    ];
    let mut passed = Vec::new();
    let mut tried = 0;
    for row in rows {
        let (folder, body) = (tempfile::tempdir().unwrap(), text(&row["request"]["body"]));
        std::fs::create_dir(folder.path().join("budgets")).unwrap();
        std::fs::write(folder.path().join("budgets/real.toml"), "").unwrap();
        let scenario = Scenario::load_from(folder.path(), "real").unwrap();
        let agent =
            async |session, body: &str| send(&session, row, body).await.map(drop) as Result<(), BoxError>;
        let _ = scenario.clone().live(1).refresh(async |it| agent(it, body).await).await.unwrap();
        // What cannot be replayed never passes, and would show nothing.
        if scenario.gate(async |it| agent(it, body).await).await.unwrap().verdict != Verdict::Pass {
            continue;
        }
        let request: Value = serde_json::from_str(body).unwrap();
        let places = Just(objects(&request, "")).prop_shuffle().new_tree(&mut runner).unwrap().current();
        for place in places.iter().take(most) {
            let (key, value) = ("zq[a-z]{2,8}q", &values).new_tree(&mut runner).unwrap().current();
            let mut changed = request.clone();
            changed.pointer_mut(place).unwrap()[key] = value;
            let report = scenario.gate(async |it| agent(it, &changed.to_string()).await).await.unwrap();
            passed.extend((report.verdict == Verdict::Pass).then(|| format!("{} at {place}\n", row["id"])));
            tried += 1;
        }
    }
    assert!(passed.is_empty(), "a made-up key passed in\n{}", passed.concat());
    tried
}

#[tokio::test]
async fn in_the_test_agents_requests() {
    let last_exchange = |api| {
        let provider = Provider::start();
        project_with(&provider, &Agent::new(api)).run_agent().assert_exit(0);
        let last = provider.log().pop().unwrap();
        serde_json::json!({
            "id": format!("{api:?}"), "host": "provider.example",
            "request": { "path": last.request.target, "body": last.request_json().to_string() },
            "response": { "status": 200, "headers": {}, "body": String::from_utf8(last.reply).unwrap() },
        })
    };
    let rows = [Api::Chat, Api::Anthropic].map(last_exchange);
    assert!(assert_none_passes(&rows, usize::MAX).await > 20);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs the shared traffic"]
async fn shared_requests_of_every_dialect() {
    let is_object = |row: &Value| {
        serde_json::from_str::<Value>(text(&row["request"]["body"])).is_ok_and(|it| it.is_object())
    };
    let rows = Vec::from_iter(
        exchanges().into_iter().filter(|row| row["response"]["status"] == 200 && is_object(row)),
    );
    let mut dialects = std::collections::BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| dialects.entry(text(&row["dialect"]).to_owned()).or_default().push(row));
    for (dialect, rows) in dialects {
        let tried = assert_none_passes(&rows, 12).await;
        println!("{dialect}: {tried} keys");
        assert!(tried > 0 || dialect.starts_with("bedrock"), "{dialect}");
    }
}
