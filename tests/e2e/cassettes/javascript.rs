//! nock and Polly.js, under each test runner.

use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;
use spendgate_tests::Runtime;

use super::{Suite, installed};

/// The same tests for each recorder, which gives `taped`.
const TESTS: &str = r#"
const { ask, search, searchDirectly } = require("./bot.cjs");
const { equal } = require("node:assert");
test("lamps", taped("one", async () => equal(await ask("lamps"), "On: Tell me about lamps.")));
test("kettles", taped("two", async () => equal(await ask("kettles", true), "On: Tell me about kettles.")));
test("chairs", taped("three", async () => {
  equal(await search("chairs"), "found");
  equal(await searchDirectly("tables"), "found");
  equal(await ask("chairs"), "On: Tell me about chairs.");
}));
"#;

const NOCK_BACK: &str = r#"
nock.back.fixtures = "cassettes";
nock.back.setMode(process.env.TAPE_MODE ?? "record");
const taped = (name, work) => async () => {
  const { nockDone, context } = await nock.back(`${name}.json`, { recorder: { enable_reqheaders_recording: true } });
  await work();
  nockDone();
  context.assertScopesFinished();
};
"#;

const NOCK_RECORDER: &str = r#"
const fs = require("node:fs");
const taped = (name, work) => async () => {
  const file = `cassettes/${name}.json`;
  if (fs.existsSync(file)) {
    nock.disableNetConnect();
    const scopes = nock.define(JSON.parse(fs.readFileSync(file, "utf8")));
    await work();
    scopes.forEach((scope) => scope.done());
    return nock.cleanAll();
  }
  nock.recorder.rec({ output_objects: true, dont_print: true });
  await work();
  fs.mkdirSync("cassettes", { recursive: true });
  fs.writeFileSync(file, JSON.stringify(nock.recorder.play()));
  nock.restore();
  nock.recorder.clear();
};
"#;

const POLLY: &str = r#"
const taped = (name, work) => async () => {
  const polly = new Polly(name, {
    mode: process.env.TAPE_MODE ?? "replay",
    adapters: [require("@pollyjs/adapter-fetch"), require("@pollyjs/adapter-node-http")],
    persister: require("@pollyjs/persister-fs"),
    persisterOptions: { fs: { recordingsDir: "cassettes" } },
  });
  await work().finally(() => polly.stop());
};
"#;

const AS_A_MODULE: &str =
    "import { createRequire } from 'node:module';\nconst require = createRequire(import.meta.url);\n";

/// `nock` is the folder of the version that the project is to have.
fn suite(arguments: &[&str], nock: &str, (file, start): (&str, &[&str])) -> Suite {
    let suite = Suite::new("node", "search.test", &[&["node"], arguments].concat());
    let recorder = if nock.is_empty() { "@pollyjs/core" } else { "nock" };
    let manifest = json!({ "devDependencies": { recorder: "*" } });
    suite.project.write("package.json", manifest.to_string()).write(file, start.concat() + TESTS);
    let modules = suite.project.path("node_modules");
    std::fs::create_dir(&modules).unwrap();
    for name in ["jest", "openai", "spendgate", "vitest"] {
        symlink(Path::new(&Runtime::node_modules()).join(name), modules.join(name)).unwrap();
    }
    let (from, to) = if nock.is_empty() { ("@pollyjs", "@pollyjs") } else { (nock, "nock") };
    symlink(installed("node_modules").join(from), modules.join(to)).unwrap();
    suite
}

fn vitest(nock: &str, import: &str, recorder: &str, setup: &str) -> Suite {
    let start = [AS_A_MODULE, "import { test } from 'vitest';\n", import, recorder];
    let suite = suite(&["node_modules/vitest/vitest.mjs", "run"], nock, ("bot.test.mjs", &start));
    let test = "{ setupFiles: ['./setup.mjs', 'spendgate/vitest'], testTimeout: 60000 }";
    let config = format!("export default {{ cacheDir: '.cache', test: {test} }};");
    suite.project.write("vitest.config.mjs", config).write("setup.mjs", setup);
    suite
}

#[track_caller]
fn assert_imports(suite: Suite, mode: &str, file: &str) {
    let suite = suite.record(&[]).with_no_key().env("TAPE_MODE", mode);
    let analyzed = suite.project.judge("analyze cassettes");
    let tokens = analyzed.assert_exit(0).runs().iter().map(|run| run.metric("total_tokens")).sum::<u64>();
    assert_eq!(tokens, suite.bill.total_tokens(), "{analyzed}");
    suite.scenario(&[], "").assert_imports(3, 2);
    suite.assert_growth_fails("kettles", &[&format!("{file} > kettles")]);
}

#[test]
#[ignore = "needs Node and the recorders"]
fn nock_back_under_vitest() {
    let setup = "import nock from 'nock';\nif (process.env.TAPE_MODE) nock.disableNetConnect();";
    assert_imports(vitest("nock", "import nock from 'nock';", NOCK_BACK, setup), "update", "bot.test.mjs");
}

#[test]
#[ignore = "needs Node and the recorders"]
fn nock_back_under_jest() {
    let arguments = ["node_modules/jest/bin/jest.js", "--env=spendgate/jest", "--testTimeout=60000"];
    let suite = suite(&arguments, "nock14", ("bot.test.js", &["const nock = require('nock');", NOCK_BACK]));
    assert_imports(suite, "lockdown", "bot.test.js");
}

#[test]
#[ignore = "needs Node and the recorders"]
fn the_output_of_nocks_recorder_under_node_test() {
    let start = [AS_A_MODULE, "import { test } from 'node:test';\nimport nock from 'nock';", NOCK_RECORDER];
    let suite = suite(&["--import=spendgate/node-test", "--test"], "nock14", ("bot.test.mjs", &start));
    assert_imports(suite, "", "bot.test.mjs");
}

#[test]
#[ignore = "needs Node and the recorders"]
fn polly_under_vitest() {
    assert_imports(vitest("", "import { Polly } from '@pollyjs/core';", POLLY, ""), "record", "bot.test.mjs");
}

#[test]
#[ignore = "needs Node and the recorders"]
fn a_recorder_that_no_manifest_names_steps_aside_too() {
    let jest = ["node_modules/jest/bin/jest.js", "--testRunner=spendgate/jest-circus", "--testTimeout=60000"];
    let start = [AS_A_MODULE, "import { test } from 'node:test';\nimport nock from 'nock';", NOCK_RECORDER];
    let node_test = ["--import=spendgate/node-test", "--test"];
    for (suite, file) in [
        (vitest("nock", "import nock from 'nock';", NOCK_BACK, ""), "bot.test.mjs"),
        (vitest("", "import { Polly } from '@pollyjs/core';", POLLY, ""), "bot.test.mjs"),
        (suite(&node_test, "nock14", ("bot.test.mjs", &start)), "bot.test.mjs"),
        (
            suite(&jest, "nock14", ("bot.test.js", &["const nock = require('nock');", NOCK_BACK])),
            "bot.test.js",
        ),
    ] {
        suite.project.write("package.json", "{}");
        assert_imports(suite, "record", file);
    }
}

#[test]
#[ignore = "needs Node and the recorders"]
fn a_recorder_that_is_only_installed_is_not_loaded() {
    let start = r#"const { test } = require("node:test");
        const isLoaded = () => Object.keys(require.cache).some((file) => file.includes("nock14"));
        const taped = (topic) => async () => (await ask(topic), equal(isLoaded(), false));"#;
    let suite = suite(&["--import=spendgate/node-test", "--test"], "nock14", ("bot.test.js", &[start]));
    suite.project.write("package.json", "{}");
    suite.scenario(&[], "").project.judge("baseline refresh --live").assert_exit(0);
    assert_eq!(suite.provider.bill().requests, 3);
}

#[test]
#[ignore = "needs Node and the recorders"]
fn a_reply_that_nock_has_as_code_is_no_silent_pass() {
    let in_code = r#"
test("in code", { skip: !process.env.HEADERS }, async () => {
  const reply = { choices: [{ message: { content: "Hello" } }] };
  nock("https://api.openai.com").post("/v1/chat/completions").reply(200, reply, JSON.parse(process.env.HEADERS));
  equal(await ask("sofas"), "Hello");
  nock.cleanAll();
});"#;
    let start =
        [AS_A_MODULE, "import { test } from 'node:test';\nimport nock from 'nock';", NOCK_RECORDER, in_code];
    let suite = suite(&["--import=spendgate/node-test", "--test"], "nock", ("bot.test.mjs", &start));
    let suite = suite.record(&[]).with_no_key().env("HEADERS", "{}");
    suite.scenario(&[], "").import().assert_exit(0);
    suite.gate().assert_exit(0).assert_mentions("in code").run().assert_finding("not-intercepted", "warn");
    let suite = suite.env("HEADERS", r#"{"date": "Mon, 01 Jun 2026 10:00:00 GMT"}"#);
    suite.gate().assert_exit(3).run().assert_finding("not-intercepted", "inconclusive");
}
