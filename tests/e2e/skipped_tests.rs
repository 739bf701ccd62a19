//! Tests that exist and do not run: what the plugins say of them, and that a refresh keeps their files.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use serde_json::Value;
use spendgate_tests::{Project, Runtime, text};

use crate::example_suite::Example;
use crate::support::project;

/// Runs its arguments beside a stand-in for the proxy, and writes what the plugin sent to `told.json`.
const LISTENER: &str = r#"
import http.server, json, os, subprocess, sys, threading
told = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        told.append({"event": self.path.rpartition("/")[2], **message})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": "/workers/1", "left_out": [] if "cases" in message else False, "skip": False}).encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(sys.argv[1:], env={**os.environ, "SPENDGATE_URL": f"http://127.0.0.1:{server.server_port}"})
with open("told.json", "w") as file:
    json.dump(told, file)
"#;

/// The outcome that each name was last ended with.
fn outcomes(project: &Project, command: &[&str]) -> BTreeMap<String, String> {
    let python = Runtime::python();
    project.write("../listener.py", LISTENER);
    println!("{}", project.execute(&[&[&python, "../listener.py"], command].concat()).assert_exit(0));
    let told: Vec<Value> = serde_json::from_str(&project.read("told.json")).unwrap();
    let ends = told.iter().filter(|message| message["event"] == "end");
    ends.map(|end| (text(&end["case"]).into(), end["outcome"].as_str().unwrap_or("passed").into())).collect()
}

fn names_with<'a>(outcomes: &'a BTreeMap<String, String>, wanted: &str) -> Vec<&'a str> {
    outcomes.iter().filter(|(_, outcome)| *outcome == wanted).map(|(name, _)| name.as_str()).collect()
}

#[test]
#[ignore = "needs the wheel"]
fn pytest_names_each_folder_module_and_class_that_it_does_not_collect() {
    const TEST: &str = "def test_it(): pass\n";
    let project = project();
    for (path, code) in [
        ("pytest.ini", "[pytest]\ntestpaths = tests\naddopts = -p no:cacheprovider"),
        ("tests/conftest.py", "collect_ignore = ['test_listed.py']\ncollect_ignore_glob = ['*_slow.py']"),
        ("tests/test_runs.py", TEST),
        ("tests/test_listed.py", TEST),
        ("tests/test_slow.py", TEST),
        ("tests/flagged/test_flagged.py", TEST),
        ("tests/optional/conftest.py", "import pytest\npytest.importorskip('absent_package')"),
        ("tests/optional/test_within.py", TEST),
        ("tests/test_optional.py", "import pytest\npytest.importorskip('absent_package')"),
        ("tests/test_skips.py", "import pytest\npytest.skip('not here', allow_module_level=True)"),
        ("tests/test_broken.py", "import absent_package"),
        (
            "tests/test_class.py",
            "import pytest\nclass TestRows:\n    def pytest_generate_tests(self, metafunc): pytest.skip('no data')\n    \
             def test_row(self): pass",
        ),
    ] {
        project.write(path, code);
    }
    let python = Runtime::python();
    for workers in ["-n0", "-n2"] {
        let command =
            [&python, "-m", "pytest", workers, "--ignore=tests/flagged", "--continue-on-collection-errors"];
        let outcomes = outcomes(&project, &command);
        assert_eq!(
            names_with(&outcomes, "skipped"),
            [
                "tests/flagged",
                "tests/optional",
                "tests/test_broken.py",
                "tests/test_class.py::TestRows",
                "tests/test_listed.py",
                "tests/test_optional.py",
                "tests/test_skips.py",
                "tests/test_slow.py",
            ]
        );
        assert_eq!(names_with(&outcomes, "failed"), ["collecting tests/test_broken.py"]);
        assert_eq!(names_with(&outcomes, "passed"), ["tests/test_runs.py::test_it"]);
    }
}

#[test]
#[ignore = "needs the npm package"]
fn vitest_names_each_file_block_and_test_that_it_does_not_run() {
    let project = project();
    project.write(
        "vitest.config.mjs",
        "export default { test: { globals: true, setupFiles: ['spendgate/vitest'] } };",
    );
    symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
    for (name, code) in [
        ("all", "test.skip('a', () => {});"),
        ("broken", "throw new Error('no database');"),
        (
            "hook",
            "describe('b', () => { beforeAll(() => { throw new Error('no'); }); test('a', () => {}); });",
        ),
        ("only", "test.only('runs', () => {}); test('other', () => {});"),
        (
            "some",
            "test('runs', () => {}); test.skip('a', () => {}); test.skipIf(true)('b', () => {}); test.todo('c');\n\
             describe.skip('d', () => { test('e', () => {}); }); test('f', ({ skip }) => skip());",
        ),
    ] {
        project.write(&format!("{name}.test.js"), code);
    }
    let outcomes = outcomes(&project, &["node_modules/.bin/vitest", "run"]);
    assert_eq!(
        names_with(&outcomes, "skipped"),
        [
            "all.test.js",
            "broken.test.js",
            "hook.test.js > b > a",
            "only.test.js > other",
            "some.test.js > a",
            "some.test.js > b",
            "some.test.js > c",
            "some.test.js > d",
            "some.test.js > d > e",
            "some.test.js > f",
        ]
    );
    assert_eq!(outcomes["only.test.js > runs"], "passed");
}

/// Refreshes after each edit by itself. Whatever the verdict, every stored file must stay as it was.
fn assert_files_are_kept(example: &Example, edits: &[(&str, &str, &str)]) {
    for (file, old, new) in edits {
        example.project.edit(file, old, new);
        let outcome = example.free("baseline refresh");
        assert_eq!(example.project.git("status --short budgets"), "", "with {new}\n{outcome}");
        example.project.git("reset --hard");
    }
}

#[test]
#[ignore = "needs the wheel"]
fn a_refresh_keeps_the_files_of_a_module_that_pytest_does_not_collect() {
    const MODULE: &str = "tests/test_server.py";
    let example = Example::recorded("tests");
    let server = example.project.read(MODULE);
    assert_files_are_kept(
        &example,
        &[
            (MODULE, &server, &format!("{server}\n__import__('pytest').importorskip('absent_package')")),
            (MODULE, &server, "import absent_package"),
            ("pytest.ini", "testpaths", "addopts = --ignore=tests/test_server.py\ntestpaths"),
        ],
    );
    example.project.git(&format!("rm {MODULE}"));
    example.free("baseline refresh").assert_exit(0);
    assert!(example.project.git("status --short budgets").contains(" D "));
}

/// The example's vitest suite, with two more tests in a file of their own.
fn larger_web_suite() -> Example {
    let example = Example::recorded("web");
    example.project.write(
        "web/more.test.js",
        "import { test } from 'vitest';\nimport { title } from './title.js';\n\
         test.each(['Do you lend ladders for a weekend?', 'Which soil do ferns like best?'])('%s', title);",
    );
    example.pay("baseline refresh --live");
    example.provider.take_bill();
    example.project.commit();
    example
}

#[test]
#[ignore = "needs the npm package"]
fn a_refresh_keeps_the_files_of_a_skipped_vitest_test_and_not_of_a_deleted_one() {
    const FILE: &str = "web/title.test.js";
    const TEST: &str = "test(\"of a request";
    let example = larger_web_suite();
    assert_files_are_kept(
        &example,
        &[(FILE, TEST, "test.skip(\"of a request"), (FILE, TEST, "test.only(\"of a request")],
    );
    example.project.edit(FILE, TEST, "// ");
    example.free("baseline refresh").assert_exit(0);
    assert_eq!(example.project.git("status --short budgets").matches(" D ").count(), 2);
}

#[test]
#[ignore = "needs the npm package"]
fn a_refresh_keeps_the_files_of_a_vitest_file_that_is_skipped_whole() {
    assert_files_are_kept(&larger_web_suite(), &[("web/more.test.js", "test.each", "test.skip.each")]);
}
