//! Fresh installs of coding agents and agent frameworks. `ci/agents` installs them and runs these tests.

use std::path::Path;
use std::{env, fs};

use serde_json::json;
use spendgate_tests::provider::Conversation;
use spendgate_tests::{Project, Provider, Reply, items};

use crate::support::project;

const RULE: &str = "Read the notes before you answer, and keep each answer to what was asked.\n";
const TASK: &str = "Sum up notes.txt, and have its lines and words counted.";
const COUNT_LINES: &str = "Count the lines of notes.txt.";
const COUNT_WORDS: &str = "Tell me how many words notes.txt has.";
const REPLAYS: usize = 10;

pub(crate) fn installed(path: &str) -> String {
    format!("{}/{path}", env::var("SPENDGATE_TEST_AGENTS").expect("run this with ci/agents"))
}

/// A project in which only the fresh installs and the system's tools can be found.
pub(crate) fn isolated() -> Project {
    let routes = fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "these agents run only with loopback as their network: use ci/agents"
    );
    let search = env::var_os("PATH").unwrap_or_default();
    let node = env::split_paths(&search).find(|folder| folder.join("node").is_file()).expect("Node.js");
    let path = [installed("node/node_modules/.bin"), installed("venv/bin"), node.display().to_string()];
    project()
        .env("PATH", &format!("{}:/usr/bin:/bin", path.join(":")))
        .env("NODE_PATH", &installed("node/node_modules"))
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .env("OPENAI_AGENTS_DISABLE_TRACING", "1")
        .env("DO_NOT_TRACK", "1")
}

struct Case {
    command: Vec<String>,
    /// The file that it reads its instructions from.
    instructions: &'static str,
    agents: usize,
    replays: usize,
}

impl Case {
    fn holds(&self, project: Project, provider: &Provider) {
        let project = project.upstream(provider);
        project.write(self.instructions, RULE).write("notes.txt", "one\ntwo\nthree\n");
        project.write("budgets/task.toml", format!("command = {}\n", json!(self.command)));
        commit(&project, "main");
        let recorded = project.judge("baseline refresh --live");
        let run = recorded.assert_exit(0).run();
        let bill = provider.take_bill();
        assert_eq!(run.metric("total_tokens"), bill.total_tokens(), "{recorded}");
        assert_eq!(items(&run.json["agents"]).len(), self.agents, "{recorded}");

        let stopped = project.judge("gate --live --max-requests 2");
        stopped.assert_exit(3).run().assert_finding("breaker-open", "inconclusive");
        assert_eq!(provider.bill().requests, 2, "{stopped}");
        provider.stop();

        let advice = project.judge("advise");
        println!("{}", advice.assert_exit(0).stdout);
        // Codex calls its tools through these namespaces, and nobody can move Claude Code's header.
        for wrong in ["(functions", "collaboration", "x-anthropic-billing-header"] {
            assert!(!advice.stdout.contains(wrong), "{advice}");
        }
        let sites = items(&advice.run().json["sites"]).iter().filter_map(|site| site["tokens"].as_u64());
        assert_eq!(sites.sum::<u64>(), bill.total_tokens(), "{advice}");

        let elsewhere = |at: usize| {
            let keyless = isolated().env("OPENAI_API_KEY", "").env("ANTHROPIC_API_KEY", "");
            let copy =
                keyless.upstream(provider).copy_of(&project, &format!("{}checkout_{at}", "work/".repeat(at)));
            commit(&copy, &format!("change-{at}"));
            copy
        };
        for at in 0..self.replays {
            let replayed = elsewhere(at).judge("gate");
            let run = replayed.assert_exit(0).run();
            assert!(!run.has_finding("cache-broken", "warn"), "{replayed}");
            assert_eq!((run.metric("requests"), run.metric("retries")), (bill.requests, 0), "{replayed}");
            assert!(run.metric("total_tokens").abs_diff(bill.total_tokens()) <= bill.total_tokens() / 100);
        }
        let grown = elsewhere(0).write(self.instructions, RULE.repeat(300)).judge("gate");
        let run = grown.assert_exit(1).run().assert_finding("over-limit", "fail");
        assert!(!run.has_finding("stale-recording", "inconclusive"), "{grown}");
        assert_eq!(provider.turned_away(), 0, "a replay called the provider");
    }
}

/// Coding agents put the branch and the latest commits in their prompts.
fn commit(project: &Project, branch: &str) {
    let who = "-c user.name=test -c user.email=test@localhost";
    let script = format!("git init -b {branch} && git add --all && git {who} commit -m 'Work on {branch}'");
    project.execute(&["sh", "-c", &script]).assert_exit(0);
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(|word| if word == "TASK" { TASK } else { word }.to_owned()).collect()
}

/// A subagent runs one command and reports. The main agent takes the first of its steps that it has not yet.
fn coding_model(
    shell: fn(&str) -> Reply,
    steps: Vec<(&'static str, Reply)>,
) -> impl Fn(&Conversation) -> Reply {
    move |conversation| {
        let subtasks = [(COUNT_LINES, "wc -l notes.txt"), (COUNT_WORDS, "wc -w notes.txt")];
        match subtasks.into_iter().find(|(task, _)| conversation.was_told(task)) {
            Some((_, command)) if conversation.has_said(command) => Reply::text(format!("{command} says 3.")),
            Some((_, command)) => shell(command),
            None => (steps.iter().find(|(mark, _)| !conversation.has_said(mark)))
                .map_or(Reply::text("The notes count from one to three."), |(_, reply)| reply.clone()),
        }
    }
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_claude_code() {
    let project = isolated();
    // Left to itself, Claude Code would follow this and never reach the proxy.
    let decoy = Provider::start();
    decoy.stop();
    project
        .write(".claude/settings.json", json!({ "env": { "ANTHROPIC_BASE_URL": decoy.url() } }).to_string());
    let shell = |command: &str| Reply::call("Bash", json!({ "command": command }));
    let subagent = |name: &str, task: &str| json!({ "description": name, "prompt": task, "subagent_type": "general-purpose", "run_in_background": false });
    let steps = vec![
        (
            "pwd",
            shell("pwd && ls -l notes.txt")
                .and_call("Read", json!({ "file_path": project.path("notes.txt") })),
        ),
        (
            COUNT_LINES,
            Reply::call("Agent", subagent("Lines", COUNT_LINES))
                .and_call("Agent", subagent("Words", COUNT_WORDS)),
        ),
    ];
    let provider = Provider::with().cache().model(coding_model(shell, steps)).start();
    let command = words("claude -p TASK --allowedTools Bash Read Agent");
    Case { command, instructions: "CLAUDE.md", agents: 3, replays: REPLAYS }.holds(project, &provider);
    assert_eq!(decoy.turned_away(), 0);
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_codex() {
    let shell = |command: &str| {
        Reply::call("exec", json!(format!("text(await tools.exec_command({{ cmd: {command:?} }}));")))
    };
    let spawn = json!({ "task_name": "lines", "message": COUNT_LINES, "fork_turns": "all" });
    let steps = vec![
        ("pwd", shell("pwd && ls -l notes.txt")),
        ("spawn_agent", Reply::call("collaboration.spawn_agent", spawn)),
        ("wait_agent", Reply::call("collaboration.wait_agent", json!({ "timeout_ms": 30_000 }))),
    ];
    let provider = Provider::with().cache().model(coding_model(shell, steps)).start();
    let command = words("codex exec -c analytics.enabled=false TASK");
    Case { command, instructions: "AGENTS.md", agents: 2, replays: REPLAYS }.holds(isolated(), &provider);
}

fn framework(program: &str, file: &str, models: &[&str]) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("agents/frameworks").join(file);
    for model in models {
        let command = vec![program.into(), file.display().to_string(), model.to_string()];
        Case { command, instructions: "instructions.md", agents: 1, replays: 2 }
            .holds(isolated(), &Provider::start());
    }
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_openai_agents() {
    framework("python", "with_openai_agents.py", &["gpt-4o"]);
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_pydantic_ai() {
    framework("python", "with_pydantic_ai.py", &["openai:gpt-4o", "anthropic:claude-sonnet-4-5"]);
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_langgraph() {
    framework("python", "with_langgraph.py", &["gpt-4o"]);
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_vercel_ai_sdk() {
    framework("node", "with_ai_sdk.cjs", &["openai:gpt-4o", "anthropic:claude-sonnet-4-5"]);
}
