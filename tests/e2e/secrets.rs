//! Credentials reach no file, and removing them breaks no replay. Every value here is a dummy.

use serde_json::json;
use spendgate_core::util::Scrubber;
use spendgate_tests::{Agent, Provider, Reply, Tool, text};

use crate::shell_suite::{Suite, tests};
use crate::support::{RECORDING, Recorded, project, project_with};
use crate::traffic::exchanges;

fn dummy(number: usize) -> String {
    format!("Dummy{number:02}QwErTyUiOpAsDfGhJkLzXcV")
}

#[test]
fn what_a_tool_prints_reaches_no_recording_or_report_and_the_replay_still_matches() {
    let pem = ["RSA", "PRIVATE", "KEY"].join(" ");
    let forms = format!(
        "in use: §|also: §|SERVICE_API_KEY=§|password: §|aws_secret_access_key = §|redis://:§@db/0|Authorization: Basic §|\
         {{\"token\": \"§\"}}|glpat-§|-----BEGIN {pem}-----\n{}-----END {pem}-----",
        "§\n".repeat(50)
    );
    let shown =
        Vec::from_iter(forms.split('|').enumerate().map(|(n, form)| form.replace('§', &dummy(n)))).join("\n");
    let provider =
        Provider::with().plan([Reply::call("cat", json!({ "path": ".env" })), Reply::text("Read.")]).start();
    let agent = Agent { tools: vec![Tool::new("cat", "Show a file.", "path", &shown)], ..Agent::chat() };
    let project = project_with(&provider, &agent).env("AZURE_OPENAI_KEY", &dummy(0)).env("GH_PAT", &dummy(1));
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("10 in a result of tool cat");
    assert!(!project.read(RECORDING).contains("QwErTy"));
    project.judge("gate").assert_exit(0).run().assert_billed(provider.bill());

    project.write("shown", shown.lines().take(9).collect::<Vec<_>>().join("\n"));
    project.write("budgets/refund.toml", "command = ['sh', '-c', 'cat shown >&2; exit 1']");
    let outcome = project.judge("gate --report a.md --report a.html --report a.xml");
    outcome.assert_exit(4).assert_mentions("SERVICE_API_KEY=[redacted]");
    for output in [outcome.to_string(), project.read("a.md"), project.read("a.html"), project.read("a.xml")] {
        assert!(!output.contains("QwErTy"), "{output}");
    }
}

#[test]
fn a_password_that_is_an_ordinary_word_changes_no_name() {
    let call = Reply::call("query_postgres", json!({ "dialect": "postgres" }));
    let provider = Provider::with().plan([call, Reply::text("There are 3 rows.")]).start();
    let agent = Agent {
        tools: vec![Tool::new("query_postgres", "Ask postgres.", "dialect", "3 rows")],
        ..Agent::chat()
    };
    let recorded = Recorded::in_project(
        project_with(&provider, &agent).env("POSTGRES_PASSWORD", "postgres"),
        provider,
        agent,
    );
    assert!(!recorded.project.read(RECORDING).contains("redacted"));
    recorded.judge("gate").assert_exit(0);
}

fn showing(result: &str) -> Agent {
    Agent { tools: vec![Tool::new("cat", "Show a file.", "path", result)], ..Agent::chat() }
}

fn reads_a_file() -> Provider {
    Provider::with().plan([Reply::call("cat", json!({ "path": "session" })), Reply::text("Read.")]).start()
}

#[test]
fn growth_within_a_removed_value_is_priced() {
    let session =
        |claims: usize| showing(&format!("eyJhbGciOiJub25lIn0.eyJ{}.c2ln", "ZHVtbXkxMjM0".repeat(claims)));
    let provider = reads_a_file();
    let project = project_with(&provider, &session(50));
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(!project.read(RECORDING).contains("ZHVtbXk"));
    project.judge("gate").assert_exit(0).run().assert_billed(provider.bill());
    project.agent(&session(500));
    project.judge("gate").assert_exit(1).assert_mentions("tool results");
}

#[test]
fn a_replay_needs_no_variable_by_which_a_value_was_removed() {
    let (provider, agent) = (reads_a_file(), showing(&format!("tenant {} row ", dummy(0)).repeat(30)));
    let recorded = project_with(&provider, &agent).env("TENANT_KEY", &dummy(0));
    recorded.spendgate("baseline refresh --live").assert_exit(0);
    assert!(!recorded.read(RECORDING).contains("QwErTy"));
    recorded.env("TENANT_KEY", "").judge("gate").assert_exit(0).run().assert_billed(provider.bill());
}

#[test]
fn a_value_of_an_env_file_is_removed_however_the_file_is_written() {
    let values = ["Mu7$QwErTy1", "Mu7#QwErTy2", "Mu7'QwErTy3", "Mu7\"QwErTy4é", "Mu7QwErTy5", "Mu7QwErTy6"];
    let [dollar, hash, apostrophe, quote, colon, ticks] = values;
    let file = format!(
        "SHOP=Bob's Garden\r\nno variable\r\nA_PASSWORD={dollar}\r\nB_PASSWORD={hash}\r\nC_PASSWORD={apostrophe}\r\n\
         D_PASSWORD='{quote}'\r\nE_PASSWORD: {colon}\r\nF_PASSWORD=`{ticks}`"
    );
    let utf16 =
        Vec::from_iter("\u{feff}".encode_utf16().chain(file.encode_utf16()).flat_map(u16::to_le_bytes));
    let with_latin1 = [b"# caf\xe9\n", file.as_bytes()].concat();
    for saved in [utf16, with_latin1] {
        let provider = reads_a_file();
        let project = project_with(&provider, &showing(&json!({ "refused": values }).to_string()));
        project.write(".env", saved).spendgate("baseline refresh --live").assert_exit(0);
        assert!(!project.read(RECORDING).contains("QwErTy"), "{}", project.read(RECORDING));
    }
}

#[test]
fn a_key_among_a_requests_options_is_removed_and_may_differ_in_a_replay() {
    let with = |key: &str| {
        let source = json!({ "type": "search", "authentication": { "type": "api_key", "key": dummy(2) } });
        let gateway = json!({ "auth": key, "search_key": key, "credentials": { "pass": key } });
        let options = json!({ "data_sources": [source], "gateway": gateway });
        Agent { options: serde_json::from_value(options).unwrap(), ..Agent::chat() }
    };
    let recorded = Recorded::new(with(&dummy(0)));
    assert!(!recorded.project.read(RECORDING).contains("QwErTy"));
    for key in [&*dummy(1), "test"] {
        recorded.gate_after(|agent| *agent = with(key)).assert_exit(0);
    }
}

#[test]
fn only_its_owner_can_enter_a_runs_folder() {
    let project = project();
    project.write("look.sh", "ls -ld \"$SPENDGATE_RUN_DIR\" > seen").spendgate("run -- sh look.sh");
    assert!(project.read("seen").starts_with("drwx------"), "{}", project.read("seen"));
}

#[test]
fn a_project_adds_patterns_and_exceptions() {
    let mut tests = tests(1);
    tests[0].system += "Member ZX-4417-0932 uses api_key=demo4public9key.";
    let suite = Suite::new(&tests);
    let project =
        suite.project.write("spendgate.toml", "[secrets]\npatterns = ['ZX-([0-9-]+)']\nallow = ['^demo4']");
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("1 in the system prompt");
    let stored = String::from_iter(project.files("budgets").into_values());
    assert!(stored.contains("Member ZX-[redacted] uses api_key=demo4public9key."), "{stored}");
    project.judge("gate").assert_exit(0).run().assert_billed(suite.provider.bill());
    for pattern in ["(", "x*"] {
        project.write("spendgate.toml", format!("[secrets]\nallow = ['{pattern}']"));
        project.spendgate("gate").assert_exit(2).assert_mentions("spendgate.toml").assert_mentions(pattern);
    }
}

#[test]
#[ignore = "needs the shared traffic"]
fn shared_conversations_are_not_changed_by_redaction() {
    let mut changed = Vec::new();
    for row in exchanges() {
        for body in [text(&row["request"]["body"]), text(&row["response"]["body"])] {
            let clean = Scrubber::default().scrub(body);
            let at = clean.find("[redacted]").filter(|_| clean != body);
            changed.extend(at.map(|at| {
                format!("{}: {:.150}", row["id"], &body[body.floor_char_boundary(at.saturating_sub(60))..])
            }));
        }
    }
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}
