//! Files as each released format version stored them, kept in `tests/stored/VERSION`, still open whole.
//!
//! They were recorded from the test provider. Never edit or refresh them: a new version gets a new folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use spendgate_tests::{Project, Provider, items};

use crate::mcp::{Shop, Transport};
use crate::shell_suite::{Suite, tests};
use crate::support::{BASELINE, RECORDING, project};

fn versions() -> Vec<PathBuf> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("stored")).unwrap();
    let versions: Vec<_> = folders.map(|folder| folder.unwrap().path()).collect();
    assert!(!versions.is_empty());
    versions
}

fn since_format_2() -> impl Iterator<Item = PathBuf> {
    versions().into_iter().filter(|version| !version.ends_with("1"))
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
    for file in versions().iter().flat_map(|version| fs::read_dir(version.join("reports")).unwrap()) {
        let path = file.unwrap().path();
        let (project, name, mut stored) = (project(), path.display().to_string(), read_json(path));
        let outcome = project.write("old.json", stored.to_string()).judge("report old.json --report a.html");
        let mut now = outcome.assert_exit((stored["verdict"] == "fail").into()).report().clone();
        // A sweep is one shard of several, which adds an entry that says so. A merged report is no shard.
        stored.as_object_mut().unwrap().remove("shard");
        now["runs"].as_array_mut().unwrap().retain(|run| run["findings"][0]["check"] != "missing-shard");
        assert_keeps(&now, &stored, &name);
        assert!(project.read("a.html").contains("refund") || project.read("a.html").contains("test_1"));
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
    for version in since_format_2() {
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

/// The sentence that each stored refresh with no key has accepted.
const ADDED: &str = "Parcels to the islands take a week longer. ";

#[test]
fn stored_requests_are_shown_and_gated_and_explain_a_change() {
    for folder in since_format_2().flat_map(|version| ["accepted", "scripted"].map(|it| version.join(it))) {
        let project = project();
        let rules = if folder.ends_with("scripted") { "script = 'script.toml'" } else { "" };
        project.add_folder(&folder).scenario("refund", rules);
        project.spendgate("show refund --call 2").assert_exit(0).assert_mentions(ADDED.trim());
        project.judge("gate").assert_exit(0);

        project.edit("agent.json", ADDED, &ADDED.repeat(3));
        project
            .judge("gate")
            .assert_exit(1)
            .assert_mentions("to the islands")
            .run()
            .assert_main_cause("system prompt");
    }
}

#[test]
fn a_stored_case_is_held_to_the_requests_that_it_accepted() {
    for version in since_format_2() {
        let mut tests = tests(2);
        tests[1].system += &ADDED.repeat(10);
        let suite = Suite::new(&tests);
        suite.project.add_folder(&version.join("suite-accepted"));
        suite
            .project
            .spendgate("show suite --case test_1 --call 1")
            .assert_exit(0)
            .assert_mentions(ADDED.trim());
        assert_eq!(suite.free("gate").assert_exit(0).run().cases_with("status", "compared").len(), 2);
        tests[1].system += &ADDED.repeat(10);
        assert_eq!(
            suite.set(&tests).free("gate").assert_exit(1).run().cases_with("verdict", "fail"),
            ["test_1"]
        );
    }
}

#[test]
fn a_pull_request_that_records_the_first_format_anew_is_held_to_the_old_baseline() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("stored/1/chat");
    let provider = Provider::start();
    let project = project().upstream(&provider);
    let mut agent = read_json(folder.join("agent.json"));
    restore(project.scenario("refund", "").write("agent.json", agent.to_string()), &folder);
    project.git("init");
    project.commit().spendgate("gate").assert_exit(0).assert_mentions("format 1");
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(project.read(BASELINE).contains("format = 2"));
    assert!(!project.spendgate("gate --against HEAD").assert_exit(0).stdout.contains("format 1"));

    agent["system"] = json!(agent["system"].as_str().unwrap().repeat(3));
    project.write("agent.json", agent.to_string()).spendgate("baseline refresh").assert_exit(0);
    project.spendgate("gate --against HEAD").assert_exit(1);
}
