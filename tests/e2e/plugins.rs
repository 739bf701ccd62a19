//! The plugins' protocol, and what only one test runner has. `runners.rs` has what they all must do.

use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};
use spendgate_tests::Runtime;

use crate::shell_suite::Suite;

/// It needs no `fetch`, which jsdom lacks, and its tool needs the package within Jest's own modules.
const ASK: &str = r#"
const { request } = require("node:http");
const lookUp = require("spendgate").wrapTool("look_up", (topic) => `Tell me about ${topic}.`);
const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
module.exports = (topic) => new Promise((resolve, reject) => {
  const settle = (reply) => reply.resume().on("end", reply.statusCode === 200 ? resolve : reject);
  request(url, { method: "POST" }, settle).end(JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content: lookUp(topic) }] }));
});
"#;

/// A CommonJS project that, as under pnpm, can find only the packages that it depends on.
fn commonjs(files: &[(&str, &str)]) -> Suite {
    let suite = Suite::new(&[]);
    suite.project.write("ask.js", ASK).write("package.json", "{}").write("node_modules/.modules.yaml", "");
    for package in ["jest", "jest-environment-jsdom", "spendgate"] {
        let installed = Path::new(&Runtime::node_modules()).join(package);
        symlink(installed, suite.project.path("node_modules").join(package)).unwrap();
    }
    for (file, contents) in files {
        suite.project.write(file, contents);
    }
    suite
}

fn jest(options: &str) -> String {
    format!("node node_modules/jest/bin/jest.js --no-cache --testTimeout=600000 {options}")
}

/// Records the command, and checks that these cases each make one call to the model and one to the tool.
#[track_caller]
fn assert_cases(suite: &Suite, command: &str, expected: &[&str]) {
    suite
        .project
        .write("budgets/suite.toml", format!("command = {}", json!(Vec::from_iter(command.split(' ')))));
    assert_eq!(suite.record().requests, expected.len() as u64);
    let gate = suite.free("gate");
    let run = gate.assert_exit(0).run();
    assert_eq!(run.cases_with("status", "compared"), expected, "{gate}");
    assert_eq!(run.metric("tool_calls"), expected.len() as u64, "{gate}");
}

fn test_with(document: &str, topic: &str) -> String {
    format!("test('it', () => (expect(typeof document).toBe('{document}'), require('../ask')('{topic}')));")
}

#[test]
#[ignore = "needs the npm package"]
fn each_jest_project_keeps_its_own_environment() {
    let own = "module.exports = class extends require('jest-environment-jsdom').TestEnvironment {\n\
        handleTestEvent({ name }) { if (name === 'test_start') this.global.hasHeard = true; } };";
    let projects = [("api", "node"), ("web", "jsdom"), ("own", "<rootDir>/environment.js")]
        .map(|(folder, environment)| json!({ "rootDir": format!("<rootDir>/../{folder}"), "testEnvironment": environment }));
    let files: [(&str, &str); 5] = [
        ("config/e2e.json", &json!({ "rootDir": "..", "projects": projects }).to_string()),
        ("own/environment.js", own),
        ("api/a.test.js", &test_with("undefined", "apples")),
        ("web/a.test.js", &test_with("object", "ladders")),
        ("own/a.test.js", &(test_with("object", "rakes") + "afterEach(() => expect(hasHeard).toBe(true));")),
    ];
    for plugin in ["--env=spendgate/jest", "--testRunner=spendgate/jest-circus"] {
        let suite = commonjs(&files);
        let command = jest(&format!("{plugin} --config config/e2e.json --maxWorkers=2"));
        suite.project.execute(&Vec::from_iter(command.split(' '))).assert_exit(0);
        assert_eq!(suite.provider.take_bill().requests, 3);
        assert_cases(&suite, &command, &["api/a.test.js > it", "own/a.test.js > it", "web/a.test.js > it"]);
    }
}

#[test]
#[ignore = "needs the npm package"]
fn as_the_test_runner_of_jest_it_follows_a_file_that_names_its_environment() {
    let suite = commonjs(&[
        ("api/a.test.js", &test_with("undefined", "apples")),
        ("web/a.test.js", &format!("/** @jest-environment jsdom */\n{}", test_with("object", "ladders"))),
    ]);
    let command = jest("--testRunner=spendgate/jest-circus");
    assert_cases(&suite, &command, &["api/a.test.js > it", "web/a.test.js > it"]);
}

#[test]
#[ignore = "needs the npm package"]
fn a_subtest_of_node_is_a_case_and_a_forked_process_belongs_to_its_test() {
    let tests = "const { test } = require('node:test'), ask = require('./ask');\n\
        test('outer', async (t) => { await t.test('inner', () => ask('apples')); await ask('ladders'); });\n\
        test('forks', (t, done) => { require('node:child_process').fork('job.js').on('exit', done); });";
    let suite = commonjs(&[("a.test.js", tests), ("job.js", "require('./ask')('rakes');")]);
    let cases = ["a.test.js > forks", "a.test.js > outer", "a.test.js > outer > inner"];
    assert_cases(&suite, "node --import spendgate/node-test --test", &cases);
    suite.project.spendgate("baseline refresh --live --case inner").assert_exit(0);
    assert!(suite.provider.log().iter().all(|logged| logged.request_json().to_string().contains("apples")));
    assert_eq!(suite.provider.take_bill().requests, 1);
}

#[test]
fn the_proxy_names_a_case_by_its_kind_and_refuses_what_it_does_not_know() {
    let suite = Suite::new(&[]);
    let messages = [
        ("worker", json!({ "protocol": 3 }), "/workers/"),
        ("worker", json!({ "protocol": 4 }), "upgrade spendgate"),
        ("start", json!({ "kind": "fixture", "case": "index" }), "\"(fixture index)\""),
        ("start", json!({ "kind": "fixture" }), "must name a `case`"),
        ("start", json!({ "kind": "group", "case": "tests" }), "send only its `end`"),
        ("end", json!({ "kind": "suite", "case": "tests" }), "`test`, `fixture`, `group`"),
    ];
    let send = |(route, body, _): &(&str, Value, &str)| {
        format!(
            "curl --silent -d '{body}' \"$SPENDGATE_URL/spendgate/{route}\" >> answers; echo >> answers\n"
        )
    };
    suite.run(&String::from_iter(messages.iter().map(send))).project.spendgate("run -- sh suite.sh");
    let answers = suite.project.read("answers");
    assert_eq!(answers.lines().count(), messages.len(), "{answers}");
    for (answer, (.., expected)) in answers.lines().zip(messages) {
        assert!(answer.contains(expected), "{answer}");
    }
}
