//! Coding agents are pointed at the proxy. A stand-in plays them here; `real_agents` runs the real ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Project, Provider};

use crate::support::project;

/// Keeps its arguments and `GATEWAY_KEY`, and calls only an address that it finds in those arguments.
const STAND_IN: &str = r#"#!/bin/sh
printf '%s\n' "$@" > arguments
echo "$GATEWAY_KEY" >> key
for word; do case $word in /*.json) cat "$word" > settings;; esac; done
url=$(cat arguments settings 2>/dev/null | grep -o 'http://127[^"]*' | tail -n 1)
OPENAI_BASE_URL=$url ANTHROPIC_BASE_URL=$url exec TEST_AGENT
"#;

fn project_with(program: &str, api: Api) -> Project {
    let project = project();
    let path = format!("bin/{program}");
    project
        .agent(&Agent::new(api))
        .write(&path, STAND_IN.replace("TEST_AGENT", env!("CARGO_BIN_EXE_test-agent")));
    fs::set_permissions(project.path(&path), Permissions::from_mode(0o755)).unwrap();
    let search = format!("{}:/usr/bin:/bin", project.path("bin").display());
    project.env("PATH", &search)
}

fn arguments(project: &Project) -> Vec<String> {
    project.read("arguments").lines().map(str::to_owned).collect()
}

#[test]
fn both_are_recognised_by_path_and_behind_launchers() {
    for (program, api, line) in [
        ("claude", Api::Anthropic, "claude -p task"),
        ("claude", Api::Anthropic, "env A=1 timeout 100 bin/claude -p task"),
        ("npx", Api::Anthropic, "npx -y @anthropic-ai/claude-code@2.1.0 -p task"),
        ("codex", Api::Chat, "codex exec task"),
        ("npx", Api::Chat, "npx --package @openai/codex codex exec task"),
        ("npm", Api::Chat, "npm exec @openai/codex -- exec task"),
    ] {
        let provider = Provider::start();
        let project = project_with(program, api).upstream(&provider);
        project.judge(&format!("run -- {line}")).assert_exit(0).run().assert_billed(provider.bill());
        let given = arguments(&project).join(" ");
        assert!(given.contains("-p task --settings {") || given.contains("exec task -c "), "{given}");
    }
}

#[test]
fn other_commands_keep_their_arguments() {
    for (program, line) in
        [("agent", "--model claude"), ("npx", "tsx agent.ts codex"), ("claude-like", "-p a")]
    {
        let project = project_with(program, Api::Chat);
        project.spendgate(&format!("run -- {program} {line}"));
        assert_eq!(arguments(&project).join(" "), line);
    }
}

#[test]
fn settings_given_to_claude_are_kept() {
    let provider = Provider::start();
    let project = project_with("claude", Api::Anthropic).upstream(&provider);
    let own = r#"{"env":{"ANTHROPIC_API_KEY":"secret-of-mine"},"model":"sonnet"}"#;
    let is_kept = |text: &str| {
        let settings: Value = serde_json::from_str(text).unwrap();
        settings["model"] == "sonnet" && settings["env"]["ANTHROPIC_API_KEY"] == "secret-of-mine"
    };
    project.spendgate(&format!("run -- claude --settings={own} -p -- --settings")).assert_exit(0);
    let given = arguments(&project);
    assert!(given[..2] == ["-p", "--settings"] && is_kept(&given[2]) && given[3..] == ["--", "--settings"]);

    project.write("own.json", format!("\u{feff}{own}\r\n"));
    project.spendgate("run -- claude --settings own.json").assert_exit(0);
    assert!(is_kept(&project.read("settings")) && !project.read("arguments").contains("secret-of-mine"));
    assert_eq!(project.read("own.json"), format!("\u{feff}{own}\r\n"));
    assert!(project.files("../tmp").is_empty());

    project.write("list.json", "[]");
    for (settings, cause) in
        [("gone.json", "does not exist"), ("{oops", "not JSON"), ("list.json", "not an object")]
    {
        project
            .spendgate(&format!("run -- claude --settings {settings}"))
            .assert_exit(2)
            .assert_mentions(cause);
    }
}

#[test]
fn a_gateway_in_claudes_settings_stays_the_upstream() {
    let (gateway, other) = (Provider::start(), Provider::start());
    let project = project_with("claude", Api::Anthropic).upstream(&other);
    let file = "../home/.claude/settings.json";
    project.write(file, json!({ "env": { "ANTHROPIC_BASE_URL": gateway.url() } }).to_string());
    project.judge("run -- claude").assert_exit(0).run().assert_billed(other.take_bill());

    let with_key =
        json!({ "env": { "ANTHROPIC_BASE_URL": gateway.url(), "ANTHROPIC_AUTH_TOKEN": "of-the-gateway" } });
    project.write(file, with_key.to_string());
    project.judge("run -- claude").assert_exit(0).run().assert_billed(gateway.take_bill());
    assert!(other.log().is_empty());
    assert_eq!(project.read(file), with_key.to_string());

    project.write("spendgate.toml", format!("[upstreams]\nanthropic = {:?}\n", other.url()));
    project.judge("run -- claude").assert_exit(0).run().assert_billed(other.bill());
}

#[test]
fn codex_keeps_its_own_provider_and_replays_without_its_key() {
    let (gateway, other) = (Provider::start(), Provider::start());
    let project = project_with("codex", Api::Chat).upstream(&other).env("GATEWAY_KEY", "of-the-gateway");
    let provider =
        format!("[model_providers.Gate]\nbase_url = \"{}/v1\"\nenv_key = \"GATEWAY_KEY\"\n", gateway.url());
    project.write("../home/.codex/config.toml", provider);
    project.write("../home/.codex/work.config.toml", "model_provider = \"Gate\"\r\n");
    for choice in ["-c model_provider=Gate", "--config=model_provider=\"Gate\"", "-p work"] {
        let outcome = project.judge(&format!("run -- codex exec {choice} task"));
        outcome.assert_exit(0).run().assert_billed(gateway.take_bill());
        assert!(arguments(&project).last().unwrap().starts_with("model_providers.Gate.base_url="));
    }
    project.spendgate("init task -- codex exec -p work task").assert_exit(0);
    project.write("key", "").spendgate("baseline refresh --live").assert_exit(0);
    assert!(project.read("key").contains("of-the-gateway\n"));
    project.write("key", "");
    project.spendgate("gate").assert_exit(0);
    assert!(project.read("key").contains("dummy") && other.log().is_empty());

    project.spendgate("run -- codex exec --oss task").assert_exit(2).assert_mentions("base_url");
}
