//! Batches are metered at their own rates, through each official SDK.

use std::sync::Mutex;

use serde_json::{Value, json};
use spendgate_tests::http::Request;
use spendgate_tests::{Bill, Project, Provider, Reply, Runtime, items, text};

use crate::manual::repository;
use crate::other_service::{Service, json_answer};
use crate::support::{assert_within, project};

const RULES: &str = "You label the tickets of a garden shop, with one word from its list. ";

/// The providers' batch endpoints. The test provider answers each request at once, and keeps the bill at full rates.
fn batch_endpoints(provider: &Provider) -> Service {
    let (behind, results) = (provider.url(), Mutex::new(Vec::<Value>::new()));
    let ask = move |path: &str, body: &Value| -> Value {
        let reply = Request::post(path, body.to_string()).send(&behind).unwrap().body.text().unwrap();
        serde_json::from_str(&reply).unwrap()
    };
    Service::start(move |request, _| {
        let (head, body) = request.split_once("\r\n\r\n").unwrap();
        let sent: Value = serde_json::from_str(body).unwrap_or_default();
        let mut results = results.lock().unwrap();
        let answer = match head.split(' ').nth(1).unwrap() {
            "/v1/files" => {
                *results = body.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
                json!({ "id": "file-in" })
            }
            "/v1/batches" => {
                for line in results.iter_mut() {
                    let response =
                        json!({ "status_code": 200, "body": ask(text(&line["url"]), &line["body"]) });
                    *line = json!({ "custom_id": line["custom_id"], "response": response });
                }
                json!({ "id": "batch_1", "status": "validating" })
            }
            "/v1/batches/batch_1" => {
                json!({ "id": "batch_1", "status": "completed", "output_file_id": "file-out" })
            }
            "/v1/messages/batches" => {
                let result = |request: &Value| {
                    let result =
                        json!({ "type": "succeeded", "message": ask("/v1/messages", &request["params"]) });
                    json!({ "custom_id": request["custom_id"], "result": result })
                };
                *results = items(&sent["requests"]).iter().map(result).collect();
                json!({ "id": "msgbatch_1", "results_url": null })
            }
            // Nothing listens at this address, so the client must be led back to the proxy.
            "/v1/messages/batches/msgbatch_1" => {
                json!({ "id": "msgbatch_1", "results_url": "http://127.0.0.1:1/v1/messages/batches/msgbatch_1/results" })
            }
            "/v1/files/file-out/content" | "/v1/messages/batches/msgbatch_1/results" => {
                return json_answer(String::from_iter(results.iter().rev().map(|line| format!("{line}\n"))));
            }
            "/v1/batches/b1" => {
                let output = json!({ "inlinedResponses": { "inlinedResponses": *results } });
                json!({ "name": "batches/b1", "metadata": { "state": "BATCH_STATE_SUCCEEDED", "output": output } })
            }
            path => {
                let path = path.replace(":batchGenerate", ":generate");
                let result = |inlined: &Value| json!({ "response": ask(&path, &inlined["request"]) });
                *results =
                    items(&sent["batch"]["inputConfig"]["requests"]["requests"]).iter().map(result).collect();
                json!({ "name": "batches/b1", "metadata": { "state": "BATCH_STATE_PENDING" } })
            }
        };
        json_answer(answer.to_string())
    })
}

fn labelling(sdk: &str) -> (Project, Provider, Service) {
    let provider = Provider::with().model(|asked| Reply::text(format!("Late: {}", asked.task()))).start();
    let service = batch_endpoints(&provider);
    let project = (project().env("OPENAI_BASE_URL", &format!("{}/v1", service.url)))
        .env("ANTHROPIC_BASE_URL", &service.url)
        .env("GOOGLE_GEMINI_BASE_URL", &service.url);
    let command = json!([Runtime::python(), repository().join("tests/agents/in_batches.py"), sdk]);
    project
        .write("budgets/labels.toml", format!("command = {command}\n"))
        .write("rules.txt", RULES.repeat(8));
    (project, provider, service)
}

fn halved(bill: Bill) -> Bill {
    Bill { nanodollars: bill.nanodollars / 2, ..bill }
}

#[test]
#[ignore = "needs Python"]
fn each_request_of_a_batch_is_billed_once_at_half_and_gated() {
    for sdk in ["openai", "anthropic", "gemini"] {
        let (project, provider, service) = labelling(sdk);
        let recorded = project.judge("baseline refresh --live --max-cost 1");
        let bill = halved(provider.take_bill());
        assert!(
            !recorded.assert_exit(0).run().assert_billed(bill).has_finding("unmetered", "warn"),
            "{recorded}"
        );
        let labels = project.read("labels.txt");
        service.take();

        project.write("labels.txt", "").judge("gate").assert_exit(0).run().assert_billed(bill);
        assert_eq!((labels.lines().count(), project.read("labels.txt")), (3, labels));
        project.write("rules.txt", RULES.repeat(8) + "Be kind.").judge("gate").assert_only_prompt_changed();
        let longer = project.write("rules.txt", RULES.repeat(24)).judge("gate");
        assert!(service.take().is_empty(), "a replay reached the provider");

        let again = project.judge("baseline refresh --live --only-stale");
        let bill = halved(provider.take_bill());
        again.assert_exit(0).run().assert_billed(bill);
        assert_within(10.0, longer.assert_exit(1).run().dollars(), bill.dollars());
        project.judge("gate").assert_exit(0);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_batch_with_new_keys_gets_each_of_its_results_and_is_still_gated() {
    for sdk in ["openai", "anthropic"] {
        let (project, provider, service) = labelling(sdk);
        let project = project.env("RANDOM_KEYS", "1");
        project.judge("baseline refresh --live").assert_exit(0);
        let (bill, labels) = (halved(provider.take_bill()), project.read("labels.txt"));
        service.take();
        project.write("labels.txt", "").judge("gate").assert_exit(0).run().assert_billed(bill);
        assert_eq!(project.read("labels.txt"), labels);
        project.judge("baseline refresh --live --only-stale").assert_exit(0);
        assert!(service.take().is_empty(), "it was paid for again");

        let project = project.env("THINGS", "chair lamp kettle");
        project.write("labels.txt", "").judge("gate").assert_exit(0);
        assert_eq!(project.read("labels.txt"), labels);
        project.write("rules.txt", RULES.repeat(24)).judge("gate").assert_exit(1);
        project.judge("baseline refresh --live --only-stale").assert_exit(0);
        project.judge("gate").assert_exit(0);
        assert_ne!(project.env("THINGS", "chair lamp kettle spade").judge("gate").code, Some(0));
    }
}

#[test]
#[ignore = "needs Python"]
fn a_batch_is_made_only_if_the_most_that_it_can_cost_fits_the_cap() {
    let (project, provider, _service) = labelling("openai");
    let project = project.env("MOST", "10000");
    let refused = project.judge("baseline refresh --live --max-cost 0.10");
    refused.assert_mentions("It is a batch").run().assert_finding("breaker-open", "fail");
    assert_eq!(provider.bill().requests, 0);
    project.judge("baseline refresh --live --max-cost 0.20").assert_exit(0);

    let (project, provider, _service) = labelling("openai");
    let project = project.env("MOST", "10000").env("THINGS", "lamp");
    project.judge("baseline refresh --live --max-cost 0.02").assert_mentions("It is a batch");
    assert_eq!(provider.bill().requests, 0);
}

/// A suite with a test for each line of the file `tests`, which has its name and the topic of each of its batches.
const SUITE: &str = r#"
import json, pathlib, pytest
from openai import OpenAI

def ask(topic):
    client, body = OpenAI(max_retries=0), {"model": "gpt-4o", "messages": [{"role": "user", "content": topic}]}
    line = {"custom_id": "first", "method": "POST", "url": "/v1/chat/completions", "body": body}
    file = client.files.create(file=("a.jsonl", json.dumps(line).encode()), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h")
    return client.files.content(client.batches.retrieve(batch.id).output_file_id).text

for name, *topics in map(str.split, pathlib.Path("tests").read_text().splitlines()):
    def test(topics=topics):
        assert all(f"Late: {topic}" in ask(topic) for topic in topics)
    globals()[f"test_{name}"] = test
del test
"#;

#[test]
#[ignore = "needs the wheel"]
fn a_batch_is_known_by_its_requests() {
    let provider = Provider::with().model(|asked| Reply::text(format!("Late: {}", asked.task()))).start();
    let behind = provider.url();
    // Each file and each batch is named after the topic of its one request.
    let service = Service::start(move |request, _| {
        let (head, body) = request.split_once("\r\n\r\n").unwrap();
        let sent: Value = body.lines().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default();
        let path = Vec::from_iter(head.split(' ').nth(1).unwrap().split('/'));
        let answer = match path[2..] {
            ["files"] => json!({ "id": sent["body"]["messages"][0]["content"] }),
            ["batches"] => json!({ "id": sent["input_file_id"] }),
            ["batches", topic] => json!({ "id": topic, "output_file_id": topic }),
            _ => {
                let body = json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": path[3] }] });
                let mut reply =
                    Request::post("/v1/chat/completions", body.to_string()).send(&behind).unwrap();
                let reply: Value = serde_json::from_str(&reply.body.text().unwrap()).unwrap();
                json!({ "custom_id": "first", "response": { "status_code": 200, "body": reply } })
            }
        };
        json_answer(answer.to_string())
    });
    let project = project().env("OPENAI_BASE_URL", &format!("{}/v1", service.url));
    let command = json!([Runtime::python(), "-m", "pytest", "-p", "no:cacheprovider"]);
    project.write("budgets/suite.toml", format!("command = {command}")).write("test_labels.py", SUITE);
    project.write("tests", "home lamp kettle\ngarden spade").judge("baseline refresh --live").assert_exit(0);
    let bill = halved(provider.take_bill());

    for tests in ["home kettle lamp\ngarden spade", "home lamp kettle\noutdoors spade"] {
        project.write("tests", tests).judge("gate").assert_exit(0).run().assert_billed(bill);
    }
    let gate = project.write("tests", "home lamp kettle\ngarden spade\ntoys kite").judge("gate");
    assert_eq!(gate.assert_exit(0).run().cases_with("status", "new"), ["test_labels.py::test_toys"]);
    project.judge("baseline refresh --live --only-stale").assert_exit(0);
    assert_eq!(provider.take_bill().requests, 1);
}

#[test]
#[ignore = "needs Python"]
fn a_batch_whose_results_are_never_fetched_is_estimated() {
    let (project, provider, _service) = labelling("anthropic");
    let project = project.env("ONLY_SUBMIT", "1");
    let recorded = project.judge("baseline refresh --live");
    let input = recorded.assert_exit(0).run().metric("input_tokens");
    assert_within(30.0, input as f64, provider.bill().input_tokens as f64);
    project.judge("gate").assert_exit(0);
    project.write("rules.txt", RULES.repeat(40)).judge("gate").assert_exit(1);
}
