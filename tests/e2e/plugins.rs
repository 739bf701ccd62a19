//! What each plugin must tell of a suite, whatever its test runner.

use std::os::unix::fs::symlink;

use serde_json::json;
use spendgate_tests::Runtime;

use crate::shell_suite::Suite;

const ASK_PY: &str = r#"
import openai, pytest, spendgate
client = openai.OpenAI(max_retries=0)
def ask(topic):
    question = {"role": "user", "content": f"Tell me about {topic}."}
    client.chat.completions.create(model="gpt-4o", messages=[question], extra_headers=spendgate.headers())
"#;

const ASK_JS: &str = r#"
import OpenAI from "openai";
const client = new OpenAI({ maxRetries: 0 });
export const ask = (topic) => client.chat.completions.create({ model: "gpt-4o", messages: [{ role: "user", content: `Tell me about ${topic}.` }] });
"#;

fn pytest(tests: &str) -> Suite {
    let suite = Suite::new(&[]);
    let command = json!([Runtime::python(), "-m", "pytest", "-p", "no:cacheprovider"]);
    suite
        .project
        .write("test_it.py", [ASK_PY, tests].concat())
        .write("budgets/suite.toml", format!("command = {command}"));
    suite
}

fn vitest(options: &str, files: &[(&str, &str)]) -> Suite {
    let suite = Suite::new(&[]);
    let config = format!(
        "export default {{ cacheDir: '.cache', test: {{ setupFiles: ['spendgate/vitest'], {options} }} }};"
    );
    suite
        .project
        .write("package.json", r#"{"type": "module"}"#)
        .write("vitest.config.js", config)
        .write("ask.js", ASK_JS);
    symlink(Runtime::node_modules(), suite.project.path("node_modules")).unwrap();
    for (file, tests) in files {
        suite.project.write(
            file,
            format!("import {{ test }} from 'vitest';\nimport {{ ask }} from './ask.js';\n{tests}"),
        );
    }
    suite.project.write("budgets/suite.toml", "command = ['node', 'node_modules/vitest/vitest.mjs', 'run']");
    suite
}

/// Records the suite, and checks that a replay passes with these cases, each with this many requests.
#[track_caller]
fn assert_cases(suite: &Suite, expected: &[(&str, usize)]) {
    suite.record();
    let gate = suite.free("gate");
    let run = gate.assert_exit(0).run();
    assert_eq!(run.cases_with("status", "compared"), Vec::from_iter(expected.iter().map(|(name, _)| *name)));
    for (name, requests) in expected {
        assert_eq!(
            run.requests().iter().filter(|request| request["case"] == *name).count(),
            *requests,
            "{gate}"
        );
    }
}

#[test]
#[ignore = "needs the wheel"]
fn pytest_keeps_tests_apart_that_anyio_runs_in_one_task() {
    let suite = pytest(
        r#"
pytestmark = pytest.mark.anyio
@pytest.fixture(scope="module")
def anyio_backend(): return "asyncio"
@pytest.fixture(scope="module")
async def shared(): yield
async def test_one(shared): ask("apples")
async def test_two(shared): ask("ladders")
"#,
    );
    assert_cases(&suite, &[("test_it.py::test_one", 1), ("test_it.py::test_two", 1)]);
}

#[test]
#[ignore = "needs the wheel"]
fn pytest_counts_the_last_try_of_a_test_that_is_run_again() {
    let tests = |passing_try: u8| {
        format!(
            "tries = []\n@pytest.mark.flaky(reruns=1)\ndef test_one():\n    ask('apples'); tries.append(1)\n    assert len(tries) == {passing_try}\n"
        )
    };
    assert_cases(&pytest(&tests(2)), &[("test_it.py::test_one", 2)]);
    pytest(&tests(3)).project.judge("baseline refresh --live").assert_exit(4);
}

#[test]
#[ignore = "needs the npm package"]
fn vitest_keeps_files_apart_that_share_a_client() {
    let files =
        [("a.test.js", "test('a', () => ask('apples'));"), ("b.test.js", "test('b', () => ask('ladders'));")];
    assert_cases(
        &vitest("isolate: false, maxWorkers: 1", &files),
        &[("a.test.js > a", 1), ("b.test.js > b", 1)],
    );
}

#[test]
#[ignore = "needs the npm package"]
fn vitest_keeps_tests_apart_that_run_at_once() {
    // Each waits until the other has begun.
    let tests = "let begun = 0, release;\nconst both = new Promise((resolve) => (release = resolve));\n\
        const meet = () => (++begun === 2 && release(), both);\n\
        test.concurrent('a', async () => { await meet(); await ask('apples'); await ask('cider presses'); });\n\
        test.concurrent('b', async () => { await meet(); await ask('ladders'); });";
    assert_cases(&vitest("", &[("a.test.js", tests)]), &[("a.test.js > a", 2), ("a.test.js > b", 1)]);
}

#[test]
#[ignore = "needs the npm package and a current Node"]
fn vitest_keeps_files_apart_whose_calls_are_intercepted() {
    // Each waits until the other has got as far.
    let file = |own: &str, other: &str| {
        format!(
            "import {{ existsSync, writeFileSync }} from 'node:fs';\n\
             const meet = async (step) => {{\n\
               const at = (name) => `${{process.env.SPENDGATE_RUN_DIR}}/${{name}}${{step}}`;\n\
               writeFileSync(at('{own}'), '');\n\
               while (!existsSync(at('{other}'))) await new Promise((resolve) => setTimeout(resolve, 10));\n\
             }};\n\
             test('it', {{ timeout: 0 }}, async () => {{ await meet(1); await ask('{own}'); await meet(2); }});"
        )
    };
    let Suite { project, provider } = vitest(
        "maxWorkers: 2",
        &[("a.test.js", &file("apples", "ladders")), ("b.test.js", &file("ladders", "apples"))],
    );
    let node = std::env::var("SPENDGATE_TEST_CURRENT_NODE")
        .expect("set SPENDGATE_TEST_CURRENT_NODE, as .ci/run does");
    let command = json!([node, "node_modules/vitest/vitest.mjs", "run"]);
    project.write("spendgate.toml", format!("[upstreams]\nopenai = '{}/v1'", provider.url()));
    project.write("budgets/suite.toml", format!("command = {command}\nintercept = true"));
    let suite = Suite { project: project.without_env("OPENAI_BASE_URL"), provider };
    assert_cases(&suite, &[("a.test.js > it", 1), ("b.test.js > it", 1)]);
}

#[test]
fn a_plugin_of_a_later_protocol_is_told_to_upgrade_spendgate() {
    let suite = Suite::new(&[]);
    let script = [2, 3].map(|version| {
        format!(
            "curl --silent -d '{{\"protocol\": {version}}}' \"$SPENDGATE_URL/spendgate/worker\" > {version}\n"
        )
    });
    suite.run(&script.concat()).project.spendgate("run -- sh suite.sh");
    assert!(suite.project.read("2").contains("/workers/"));
    assert!(suite.project.read("3").contains("upgrade spendgate"));
}
