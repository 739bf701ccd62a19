//! Files as each released format version stored them, kept in `tests/stored/VERSION`, still open whole.
//!
//! They were recorded from the test provider. Never edit or refresh them: a new version gets a new folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use spendgate_tests::{Project, items};

use crate::mcp::{Shop, Transport};
use crate::shell_suite::{Suite, tests};
use crate::support::{BASELINE, RECORDING, project};

fn versions() -> Vec<PathBuf> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("stored")).unwrap();
    let versions: Vec<_> = folders.map(|folder| folder.unwrap().path()).collect();
    assert!(!versions.is_empty());
    versions
}

fn restore(project: &Project, folder: &Path) {
    for (name, path) in [("baseline.toml", BASELINE), ("recording.jsonl", RECORDING)] {
        project.write(path, fs::read(folder.join(name)).unwrap());
    }
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A later release may add keys, and may not lose or change one.
#[track_caller]
fn assert_keeps(now: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_keeps(&now[key], value, &format!("{path}/{key}")));
        }
        Value::Array(entries) => {
            assert_eq!(items(now).len(), entries.len(), "{path}");
            (0..entries.len()).for_each(|at| assert_keeps(&now[at], &entries[at], &format!("{path}/{at}")));
        }
        _ => assert_eq!(now, stored, "{path}"),
    }
}

#[test]
fn a_stored_pair_passes_the_same_agent_with_what_it_was_billed_and_fails_a_dearer_one() {
    for folder in versions().iter().flat_map(|version| ["chat", "anthropic"].map(|it| version.join(it))) {
        let project = project();
        restore(project.scenario("refund", ""), &folder);
        let mut agent = read_json(folder.join("agent.json"));
        let outcome = project.write("agent.json", agent.to_string()).judge("gate");
        assert_keeps(&outcome.assert_exit(0).run().json["metrics"], &read_json(folder.join("bill.json")), "");

        agent["system"] = json!(agent["system"].as_str().unwrap().repeat(3));
        let outcome = project.write("agent.json", agent.to_string()).judge("gate");
        outcome.assert_exit(1).run().assert_main_cause("system prompt");
    }
}

#[test]
fn a_stored_mcp_recording_replays_with_no_server() {
    for version in versions() {
        let shop = Shop::new(Transport::Stdio, "agent");
        restore(&shop.server_is("gone").project, &version.join("mcp"));
        assert_eq!(shop.project.judge("gate").assert_exit(0).run().metric("tool_calls"), 2);
        assert_eq!(shop.refunds(), 0);
    }
}

#[test]
fn a_stored_report_is_read_whole_and_converts() {
    for version in versions() {
        // The format of reports has not changed, so a later folder has only the one with new keys.
        let reports = [("gate.json", 1), ("sweep.json", 1), ("stress.json", 0)];
        for (name, code) in reports.into_iter().take(if version.ends_with("1") { 3 } else { 1 }) {
            let (project, stored) = (project(), read_json(version.join("reports").join(name)));
            let outcome =
                project.write(name, stored.to_string()).judge(&format!("report {name} --report a.html"));
            // The sweep is one shard of several, which adds an entry that says so.
            let mut runs = outcome.assert_exit(code).runs();
            runs.retain(|run| !run.has_finding("missing-shard", "inconclusive"));
            assert_keeps(&runs.iter().map(|run| run.json.clone()).collect(), &stored["runs"], name);
            assert_eq!(outcome.report()["verdict"], stored["verdict"]);
            assert!(project.read("a.html").contains("refund"));
        }
    }
}

#[test]
fn a_stored_pair_with_a_cache_passes_unchanged_and_fails_without_it() {
    // Format 1 took the minimum of Haiku 5.5 for 4,096 tokens, so its baseline has no cache in it.
    for folder in versions().iter().flat_map(|version| ["cached", "cached-haiku"].map(|it| version.join(it)))
    {
        let project = project();
        restore(project.scenario("refund", ""), &folder);
        let mut agent = read_json(folder.join("agent.json"));
        let outcome = project.write("agent.json", agent.to_string()).judge("gate");
        assert_keeps(&outcome.assert_exit(0).run().json["metrics"], &read_json(folder.join("bill.json")), "");

        agent["cache_control"] = false.into();
        project
            .write("agent.json", agent.to_string())
            .judge("gate")
            .assert_exit(1)
            .assert_mentions("lost cache");
    }
}

#[test]
fn a_stored_suite_passes_the_same_tests_and_names_a_dearer_one() {
    for version in versions().iter().filter(|version| !version.ends_with("1")) {
        let mut tests = tests(3);
        tests[2].system = tests[2].system.repeat(2);
        let suite = Suite::new(&tests);
        suite.project.add_folder(&version.join("suite"));
        assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 3);
        tests[1].system = tests[2].system.clone();
        assert_eq!(
            suite.set(&tests).free("gate").assert_exit(1).run().cases_with("verdict", "fail"),
            ["test_1"]
        );
    }
}
