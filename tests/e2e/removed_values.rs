//! A value that was removed from a recorded reply is put back, or the reply is not served. Every value is a dummy.

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Project, Provider, Reply, Tool};

use crate::support::{RECORDING, project, project_with};

const FIRST: &str = "Dummy01QwErTyUiOpAsDfGh";
const SECOND: &str = "Dummy02QwErTyUiOpAsDfGh";

/// An agent that reads a file with the result `shown`, and then writes one.
fn editor(api: Api, shown: &str) -> Agent {
    let tools =
        vec![Tool::new("read", "Read.", "path", shown), Tool::new("write", "Write.", "text", "written")];
    Agent { tools, logs_calls: true, ..Agent::new(api) }
}

fn writes(text: &str) -> Provider {
    let write = Reply::call("write", json!({ "text": text }));
    Provider::with()
        .plan([Reply::call("read", json!({ "path": "settings" })), write, Reply::text("Done.")])
        .start()
}

/// Returns the texts that the tool `write` was given since this was last asked.
fn written(project: &Project) -> Vec<String> {
    let calls = Vec::from_iter(project.read("calls").lines().map(|line| line.parse::<Value>().unwrap()));
    project.write("calls", "");
    calls.iter().filter_map(|arguments| Some(arguments["text"].as_str()?.to_owned())).collect()
}

#[track_caller]
fn record(project: &Project) {
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(!project.read(RECORDING).contains("QwErTy"), "{}", project.read(RECORDING));
    written(project);
}

#[test]
fn each_value_that_a_request_shows_goes_back_to_its_own_place() {
    let settings = |[mail, shop]: [&str; 2], debug: u8| {
        format!("debug: {debug}\nmail_password: {mail}\nshop_password: {shop}\n")
    };
    let edited = |[mail, shop]: [&str; 2]| json!({ "shop": shop, "mail": mail }).to_string();
    for (api, stream) in [(Api::Chat, false), (Api::Chat, true), (Api::Anthropic, true)] {
        let agent = |values, debug| Agent { stream, ..editor(api, &settings(values, debug)) };
        let provider = writes(&edited([FIRST, SECOND]));
        let project = project_with(&provider, &agent([FIRST, SECOND], 0));
        record(&project);
        project.judge("gate").assert_exit(0).run().assert_billed(provider.bill());
        assert_eq!(written(&project), [edited([FIRST, SECOND])]);
        // The keys have been rotated, or are CI's dummies, and the rest of the file may have changed too.
        for (values, debug) in
            [([SECOND, "Rotated03QwErTyUiOp"], 1), (["x", "a\"b\\c"], 0), (["test", "dummy"], 1)]
        {
            project.agent(&agent(values, debug)).judge("gate").assert_exit(0);
            assert_eq!(written(&project), [edited(values)]);
        }
        project.agent(&Agent { stream, ..editor(api, "There is no such file.") });
        project.judge("gate").assert_exit(3).assert_mentions("The recorded request showed the value");
        assert_eq!(written(&project), [""; 0]);
    }
}

#[test]
fn a_variable_gives_back_a_value_that_no_request_shows() {
    let file =
        |key, password| format!("STRIPE_API_KEY={key}\nDATABASE_URL=postgres://shop:{password}@db/shop\n");
    let provider = writes(&file(FIRST, SECOND));
    let project = project_with(&provider, &editor(Api::Chat, "It exists."));
    record(project.write(".env", file(FIRST, SECOND)));
    // The file is what a tool would write over, so it counts for more than the environment.
    let project = project.env("STRIPE_API_KEY", "from-ci");
    for (key, password) in [(FIRST, SECOND), ("test", "pw")] {
        project.write(".env", file(key, password)).judge("gate").assert_exit(0);
        assert_eq!(written(&project), [file(key, password)]);
    }
    let outcome = project.write(".env", "").judge("gate");
    outcome
        .assert_exit(3)
        .assert_mentions("Set DATABASE_URL")
        .run()
        .assert_finding("stale-recording", "inconclusive");
    assert_eq!(written(&project), [""; 0]);
}

#[test]
fn a_replay_neither_hands_out_the_providers_key_nor_writes_its_dummy_over_one() {
    let provider = writes(FIRST);
    let project = project_with(&provider, &editor(Api::Chat, "It is {key}")).env("OPENAI_API_KEY", FIRST);
    record(&project);
    project.judge("gate").assert_exit(0);
    assert!(written(&project)[0].contains("dummy-key"));
    project.agent(&editor(Api::Chat, "Unknown")).judge("gate").assert_exit(3);
    project.agent(&editor(Api::Chat, "It is {key}")).write(".env", format!("OPENAI_API_KEY={FIRST}"));
    project.judge("gate").assert_exit(0);
    assert_eq!(written(&project), [FIRST]);
}

#[test]
fn a_password_in_prose_is_removed_once_a_reply_shows_what_it_is() {
    let provider = writes(&format!("password={FIRST}"));
    let agent =
        Agent { system: format!("It is {{now}}. Save {FIRST} for me."), ..editor(Api::Chat, "Empty.") };
    let project = project_with(&provider, &agent);
    record(&project);
    project.judge("gate").assert_exit(0);
    assert_eq!(written(&project), [format!("password={FIRST}")]);
}

#[test]
fn a_value_that_the_model_made_up_stops_the_replay_until_it_is_allowed() {
    let text = format!("API_KEY={FIRST}");
    let provider = writes(&text);
    let project = project_with(&provider, &editor(Api::Chat, "Empty."));
    project.spendgate("baseline refresh --live").assert_mentions("`allow` under [secrets]");
    assert_eq!(written(&project), [text.as_str()], "only the live run writes");
    project.judge("gate").assert_exit(3).assert_mentions("API_KEY=[redacted:1]");
    assert_eq!(written(&project), [""; 0]);

    provider.take_bill();
    project.write("spendgate.toml", "[secrets]\nallow = ['^Dummy01']");
    project.spendgate("baseline refresh --live --only-stale").assert_exit(0);
    assert_eq!(provider.bill().requests, 2);
    written(&project);
    project.judge("gate").assert_exit(0);
    assert_eq!(written(&project), [text]);
}

#[test]
fn a_value_at_the_end_of_a_sentence_is_the_same_value() {
    let text = format!("I set API_KEY={FIRST}. It is **API_KEY={FIRST}**");
    let provider = writes(&text);
    let project = project_with(&provider, &editor(Api::Chat, &format!("API_KEY={FIRST}")));
    record(&project);
    project.judge("gate").assert_exit(0);
    assert_eq!(written(&project), [text]);
}

#[test]
fn a_call_that_a_fault_repeats_has_its_value_too() {
    let provider = writes(FIRST);
    let project = project_with(&provider, &editor(Api::Chat, &format!("API_KEY={FIRST}")));
    record(&project);
    project
        .write("fault.toml", "[[fault]]\nkind = 'repeat-tool-call'\ncall = 3")
        .spendgate("chaos --profile fault.toml");
    let texts = written(&project);
    assert!(texts.len() > 1 && texts.iter().all(|text| text == FIRST), "{texts:?}");
}

#[test]
fn a_scripts_call_with_a_placeholder_is_not_served() {
    let project = project();
    project.agent(&editor(Api::Chat, "")).scenario("refund", "script = 'replies.toml'").write("calls", "");
    project.write(
        "replies.toml",
        "[[reply]]\ntool_calls = [{ name = 'write', arguments = { text = 'KEY=[redacted]' } }]",
    );
    project.judge("baseline refresh").assert_exit(3).assert_mentions("In the script, write a made-up value");
    assert_eq!(written(&project), [""; 0]);
}

#[test]
fn values_stay_apart_when_a_part_is_recorded_again() {
    let both = format!("{SECOND} {FIRST}");
    let provider = writes(&both);
    let agent = editor(Api::Chat, &format!("password: {FIRST}\nsecret: {SECOND}"));
    let project = project_with(&provider, &agent);
    record(&project);
    project.agent(&Agent { follow_up: Some("Are you sure?".into()), ..agent });
    project.spendgate("baseline refresh --live --only-stale").assert_exit(0);
    assert!(!project.read(RECORDING).contains("QwErTy"));
    written(&project);
    project.judge("gate").assert_exit(0);
    assert_eq!(written(&project), [both]);
}

#[test]
fn an_earlier_formats_placeholder_is_filled_only_where_it_follows_a_variables_name() {
    let stored = |name| {
        std::fs::read_to_string(format!("{}/stored/2/chat/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let agent = Agent { logs_calls: true, ..serde_json::from_str(&stored("agent.json")).unwrap() };
    for (said, code) in [("SHOP_TOKEN=[redacted]", 0), ("[redacted]", 3)] {
        let recording = stored("recording.jsonl").replace(r#"\"A1\""#, &format!(r#"\"{said}\""#));
        let baseline = stored("baseline.toml");
        let hash = baseline.lines().find(|line| line.starts_with("recording = ")).unwrap();
        let new_hash = format!("recording = '{}'", spendgate_core::replay::Recording::hash(&recording));
        let project = project().env("SHOP_TOKEN", FIRST);
        project.agent(&agent).scenario("refund", "").write("calls", "").write(RECORDING, recording);
        project
            .write(crate::support::BASELINE, baseline.replace(hash, &new_hash))
            .judge("gate")
            .assert_exit(code);
        let calls = project.read("calls");
        assert!(!calls.contains("redacted") && calls.contains(FIRST) == (code == 0), "{calls}");
    }
}
