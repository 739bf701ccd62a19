//! Files as each released format version stored them, kept in `tests/stored/VERSION`, still open whole.
//!
//! They were recorded from mock providers. Never edit or refresh them: a new version gets a new folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use spendgate_tests::{Agent, Project, Provider, Reply, items};

use crate::mcp::{Shop, Transport};
use crate::shell_suite::{Suite, test_without_calls, tests};
use crate::support::{BASELINE, RECORDING, project, triple_prompt};

fn versions() -> Vec<PathBuf> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("stored")).unwrap();
    let versions: Vec<_> = folders.map(|folder| folder.unwrap().path()).collect();
    assert!(!versions.is_empty());
    versions
}

fn since_format_2() -> impl Iterator<Item = PathBuf> {
    versions().into_iter().filter(|version| !version.ends_with("1"))
}

fn since_format_3() -> impl Iterator<Item = PathBuf> {
    since_format_2().filter(|version| !version.ends_with("2"))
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
    project.commit().spendgate("gate").assert_exit(0).assert_mentions("does not hold them");
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(project.read(BASELINE).contains("format = 3"));
    assert!(!project.spendgate("gate --against HEAD").assert_exit(0).stdout.contains("does not hold them"));

    agent["system"] = json!(agent["system"].as_str().unwrap().repeat(3));
    project.write("agent.json", agent.to_string()).spendgate("baseline refresh").assert_exit(0);
    project.spendgate("gate --against HEAD").assert_exit(1);
}

/// The folders that every format has, each with the files of one project.
///
/// A folder's `rules.toml` is its scenario without the command, and its `bill.json` is what the release that wrote
/// it reported for a replay.
const PROJECTS: [&str; 7] = [
    "longer-prompt",
    "longer-prompt-cached",
    "script",
    "script-cached",
    "known-contract",
    "known-loop",
    "live-runs",
];

/// Restores these folders of every format, one project at a time.
fn stored_projects(names: &[&str]) -> impl Iterator<Item = Project> {
    let in_version = |version: PathBuf| names.iter().map(move |name| version.join(name));
    versions().into_iter().flat_map(in_version).map(stored_project)
}

fn stored_project(folder: PathBuf) -> Project {
    println!("{}", folder.display());
    let project = project();
    let rules = fs::read_to_string(folder.join("rules.toml")).unwrap_or_default();
    project.add_folder(&folder).scenario("refund", &rules);
    project
}

fn change_agent(project: &Project, change: impl FnOnce(&mut Agent)) {
    let mut agent = serde_json::from_str(&project.read("agent.json")).unwrap();
    change(&mut agent);
    project.agent(&agent);
}

#[test]
fn a_stored_project_passes_the_same_agent_and_fails_a_dearer_one() {
    for project in stored_projects(&PROJECTS) {
        // No room is left for growth, so a baseline that is read too low fails.
        project.write("spendgate.toml", "[defaults.limits]\ncost_usd = '+1%'\ntotal_tokens = '+1%'");
        let outcome = project.judge("gate");
        assert_keeps(
            &outcome.assert_exit(0).run().json["metrics"],
            &read_json(project.path("bill.json")),
            "",
        );

        // A baseline that is read too high would let this small rise pass.
        change_agent(&project, |agent| agent.system += &ADDED.repeat(agent.system.len() / ADDED.len() / 10));
        project.judge("gate").assert_exit(1).run().assert_finding("over-limit", "fail");
    }
}

#[test]
fn a_stored_project_is_opened_by_every_command_and_passes_after_a_free_refresh() {
    for project in stored_projects(&PROJECTS) {
        project.git("init --initial-branch main");
        project.commit();
        // The first release stored no requests for a script, so there are none to show or to compare with.
        let has_requests =
            ["budgets/recordings", "budgets/requests"].iter().any(|folder| project.path(folder).exists());
        let open_with_every_command = || {
            for line in ["gate", "gate --against main", "history refund"] {
                project.spendgate(line).assert_exit(0);
            }
            if has_requests {
                project.spendgate("show refund").assert_exit(0);
                project.spendgate("diff main refund").assert_exit(0);
            }
        };
        open_with_every_command();
        project.git("switch --create refreshed");
        project.spendgate("baseline refresh").assert_exit(0);
        open_with_every_command();

        change_agent(&project, triple_prompt);
        project.spendgate("baseline refresh").assert_exit(0);
        project.spendgate("gate").assert_exit(0);
        project.judge("gate --against main").assert_exit(1).run().assert_finding("over-limit", "fail");
        project.spendgate("show refund").assert_exit(0);
        project.commit().spendgate("history refund").assert_exit(0);
    }
}

#[test]
fn a_stored_baseline_that_accepted_a_cached_prompt_fails_without_the_cache() {
    for project in stored_projects(&["longer-prompt-cached", "script-cached"]) {
        change_agent(&project, |agent| agent.cache_control = false);
        project.judge("gate").assert_exit(1).run().assert_finding("over-limit", "fail");
    }
}

#[test]
fn a_stored_finding_is_known_until_it_grows() {
    let mut more_repeats = vec![Reply::call("get_order", json!({ "order_id": "A1" })); 8];
    more_repeats.push(Reply::text("Done."));
    for (name, check, worse) in [
        ("known-contract", "contract", Reply::lookups(6)),
        ("known-loop", "repeated-tool-call", more_repeats),
    ] {
        let provider = Provider::with().plan(worse).start();
        for project in stored_projects(&[name]) {
            let project = project.upstream(&provider);
            let assert_known_until_it_grows = || {
                let outcome = project.judge("gate");
                let findings = items(&outcome.assert_exit(0).run().json["findings"]);
                let of_check = Vec::from_iter(findings.iter().filter(|finding| finding["check"] == check));
                assert!(!of_check.is_empty(), "{outcome}");
                assert!(of_check.iter().all(|finding| finding["known"] == true), "{outcome}");
                project.judge("gate --live").assert_exit(1).run().assert_finding(check, "fail");
            };
            assert_known_until_it_grows();
            project.spendgate("baseline refresh").assert_exit(0);
            assert_known_until_it_grows();
        }
    }
}

#[test]
fn a_stored_contract_finding_excuses_no_other_breach() {
    for project in stored_projects(&["known-contract"]) {
        change_agent(&project, |agent| {
            agent.tools[0].result = agent.tools[0].result.replace("\"delivered\"", "7")
        });
        project.judge("gate").assert_exit(1).run().assert_finding("contract", "fail");
    }
}

#[test]
fn stored_live_runs_give_a_live_gate_its_interval_and_its_latency() {
    let (fast, slow) = (Duration::ZERO, Duration::from_secs(2));
    for mut project in stored_projects(&["live-runs"]) {
        // Each stored reply took a little over 100 ms.
        project.scenario("refund", "parallel = true\n[limits]\nlatency_median = '+900%'");
        for (delay, code) in [(fast, 0), (slow, 1)] {
            let provider = Provider::with().plan(Reply::lookups(1)).delay(delay).start();
            project = project.upstream(&provider);
            let outcome = project.judge("gate --live --runs 3");
            let comparison = items(&outcome.assert_exit(code).runs()[0].json["comparison"]);
            let row = |metric: &str| comparison.iter().find(|row| row["metric"] == metric).unwrap();
            assert_eq!(row("latency_median")["standing"], if code == 0 { "within" } else { "over" });
            // Every new run costs the same, so the width of this interval comes from the stored samples.
            let interval = &row("cost_usd")["interval"];
            assert!(interval[0].as_f64() < interval[1].as_f64(), "{outcome}");
        }
    }
}

#[test]
fn a_stored_test_that_made_no_call_fails_once_it_makes_one() {
    for version in since_format_3() {
        let suite = Suite::new(&[tests(1).remove(0), test_without_calls("test_1")]);
        suite.project.add_folder(&version.join("suite-no-calls"));
        suite.free("gate").assert_exit(0);
        let outcome = suite.set(&tests(2)).free("gate");
        assert_eq!(outcome.assert_exit(1).run().cases_with("verdict", "fail"), ["test_1"]);
    }
}

#[test]
fn a_stored_baseline_under_faults_passes_its_known_findings_and_fails_one_more_retry() {
    for project in since_format_3().map(|version| stored_project(version.join("faults"))) {
        project.judge("gate --jobs 6").assert_exit(0).assert_mentions("runs under faults");
        change_agent(&project, |agent| agent.more_retries = 1);
        project.judge("gate --jobs 6").assert_exit(1).run().assert_finding("worse-under-faults", "fail");
    }
}

#[test]
fn a_stored_recording_is_not_compared_in_what_it_lacks() {
    for project in since_format_3().map(|version| stored_project(version.join("lacks"))) {
        change_agent(&project, |agent| drop(agent.options.insert("router".into(), "fast".into())));
        project.judge("gate").assert_exit(0).assert_mentions("does not hold them");
        change_agent(&project, triple_prompt);
        project.judge("gate").assert_exit(1).run().assert_main_cause("system prompt");
    }
}

/// The folders whose agent is a shell script. Each sends the text of `prompt.txt`, and writes what it is answered to
/// `got.txt`. Its `expected.txt` is what it wrote there when it was recorded.
const SHELL_AGENTS: [&str; 6] = ["batch", "credentials", "embeddings", "hosts", "imported", "timings"];

fn shell_agents(names: &[&str]) -> impl Iterator<Item = Project> {
    let in_version = |version: PathBuf| names.iter().map(move |name| version.join(name));
    since_format_3().flat_map(in_version).map(|folder| {
        println!("{}", folder.display());
        let project = project();
        project.add_folder(&folder);
        project
    })
}

fn lengthen_prompt(project: &Project) -> &Project {
    project.write("prompt.txt", project.read("prompt.txt").trim_end().to_owned() + &ADDED.repeat(5))
}

#[test]
fn a_stored_shell_agent_gets_its_answers_and_fails_with_a_longer_prompt() {
    for project in shell_agents(&SHELL_AGENTS) {
        let (outcome, bill) = (project.judge("gate"), read_json(project.path("bill.json")));
        assert_keeps(&outcome.assert_exit(0).run().json["metrics"], &bill, "");
        assert_eq!(project.read("got.txt"), project.read("expected.txt"));
        project.spendgate("show refund").assert_exit(0);
        lengthen_prompt(&project).judge("gate").assert_exit(1).run().assert_finding("over-limit", "fail");
    }
}

/// The lines of each recording, up to its accepted requests or its measurements, without the format's number.
fn recorded_lines(project: &Project) -> Value {
    let lines = |text: String| {
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        let mut lines =
            Vec::from_iter(lines.take_while(|it| it["accepted"] != true && it["measured"] != true));
        lines[0].as_object_mut().unwrap().remove("format");
        lines
    };
    project.files("budgets/recordings").into_values().map(lines).collect()
}

#[test]
fn a_stored_recording_loses_nothing_when_it_is_written_again() {
    for project in shell_agents(&SHELL_AGENTS) {
        let (files, stored) = (project.files("budgets/recordings"), recorded_lines(&project));
        lengthen_prompt(&project).spendgate("baseline refresh").assert_exit(0);
        assert!(project.files("budgets/recordings") != files, "nothing was written");
        assert_keeps(&recorded_lines(&project), &stored, "");
    }
}

#[test]
fn stored_times_and_headers_show_a_shorter_timeout_and_a_lost_session() {
    for (old, new) in [("timeout: 60", "timeout: 0.1"), ("x-session: garden", "accept: */*")] {
        for project in shell_agents(&["timings"]) {
            let outcome = project.edit("agent.sh", old, new).judge("gate");
            outcome.assert_exit(3).run().assert_finding("stale-recording", "inconclusive");
        }
    }
}

#[test]
fn a_stored_label_is_filled_with_the_value_of_today() {
    for project in shell_agents(&["credentials"]) {
        project.edit("agent.sh", "Dummy01", "Dummy02").judge("gate").assert_exit(0);
        assert!(project.read("got.txt").contains("Dummy02"), "{}", project.read("got.txt"));
    }
}

#[test]
fn stored_volumes_give_a_change_its_cost_in_a_month() {
    for project in shell_agents(&["embeddings"]) {
        lengthen_prompt(&project).judge("gate").assert_exit(1).assert_mentions("a month");
    }
}
