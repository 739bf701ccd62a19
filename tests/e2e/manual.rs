//! The commands in the README and the manual run as they are written.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde_json::json;
use spendgate_tests::{Agent, Project, Provider, Reply, Runtime, Shorten};

use crate::analyze::{har, jsonl, reply, words};
use crate::shell_suite;
use crate::support::{binary, project, project_with};
use crate::traces;

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub(crate) fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = manual.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path| (PathBuf::clone(&path), fs::read_to_string(path).unwrap());
    paths.chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name))).map(read).collect()
}

/// An indented block counts as `sh`.
pub(crate) fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let marked = if let CodeBlockKind::Fenced(marked) = &kind { marked } else { "sh" };
                open = (marked == language).then(String::new);
            }
            Event::Text(text) => open.iter_mut().for_each(|block| *block += &text),
            Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

fn cassette(provider: &Provider) -> String {
    let interactions = provider.log().into_iter().map(|exchange| {
        json!({
            "request": {
                "method": "POST",
                "uri": format!("https://api.openai.com{}", exchange.request.target),
                "body": String::from_utf8_lossy(&exchange.request.body),
            },
            "response": {
                "status": { "code": 200 },
                "headers": { "content-type": ["application/json"] },
                "body": { "string": String::from_utf8_lossy(&exchange.reply) },
            },
        })
    });
    format!("interactions: {}\n", json!(Vec::from_iter(interactions)))
}

fn sweeps(commands: &str) -> bool {
    commands.contains("--sweep") || commands.contains("--quick")
}

/// A project with the programs, files and commits that the page's commands speak of.
fn readers_project(provider: &Provider, commands: &str) -> Project {
    let project = project_with(provider, &Agent { shorten: Some(Shorten::KeepTask), ..Agent::chat() });
    project.write("budgets/refund.toml", "command = ['python3']");
    // One test agent copes with a full window, and the other with every fault.
    let agent = match sweeps(commands) {
        true => concat!(env!("CARGO_BIN_EXE_zoo-agent"), " none"),
        false => env!("CARGO_BIN_EXE_test-agent"),
    };
    let test = match sweeps(commands) {
        true => {
            shell_suite::Test { questions: Vec::new(), last: agent, ..shell_suite::test("test_invoice", "") }
        }
        false => shell_suite::test("test_invoice", "May I have an invoice?"),
    };
    let suite = shell_suite::script(&[test]);
    let stand_ins = [("python3", format!("exec {agent}")), ("npx", "cat".into()), ("pytest", suite)];
    for (name, script) in stand_ins {
        let path = format!("../bin/{name}");
        project.write(&path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(project.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    symlink(binary(), project.path("../bin/spendgate")).unwrap();
    let path = format!("{}:{}", project.path("../bin").display(), env::var("PATH").unwrap());
    let project = project.env("PATH", &path);

    project.write("spendgate.toml", "[defaults]\nparallel = true").run_agent().assert_exit(0);
    let transcript = jsonl(&[reply(1, 900, words("Done."))]);
    project
        .write("capture.har", har(provider))
        .write("tests/cassettes/refund.yaml", cassette(provider))
        .write(
            "traces.jsonl",
            traces::export("shop", &[traces::span(1, 0, traces::chat(900, 50))]).to_string(),
        )
        .write("rollout.jsonl", &transcript)
        .write("../home/.claude/projects/-home-me-shop/session.jsonl", &transcript)
        .write("found-1/refund-wrong-success.toml", "[[fault]]\nkind = \"server-error\"");
    if commands.contains("budgets/review.toml") {
        project.write("budgets/review.toml", "[limits]\nrequests = 5");
    }
    let mut steps = vec!["git init"];
    if !commands.contains("init refund") {
        steps.push("spendgate baseline refresh refund --live");
    }
    if commands.contains("shard-*") {
        steps.push("spendgate chaos --shard 1/2 --report shard-1.json");
        steps.push("spendgate chaos --shard 2/2 --report shard-2.json");
    }
    steps.iter().for_each(|step| _ = project.execute(&["sh", "-c", step]).assert_exit(0));
    project
}

fn follow(commands: &[&str]) {
    const COMMIT: &str = "git add . && git -c user.name=Test -c user.email=test@example.invalid commit -m Work \
                          && git update-ref refs/remotes/origin/main HEAD && git fetch . HEAD";
    let page = commands.join("\n");
    let refund = [Reply::call("refund", serde_json::json!({ "order_id": "A1" })), Reply::text("Refunded.")];
    let provider = if sweeps(&page) { Provider::with().plan(refund).start() } else { Provider::start() };
    let project = readers_project(&provider, &page);
    for command in commands {
        let shell = ["sh", "-c", &format!("exec {command}")];
        match command.split(' ').collect::<Vec<_>>()[1..] {
            ["serve", ..] => {
                let mut server = project.start(&shell);
                server.wait_until("serve prints its address", |it| it.stdout().contains("http://"));
                continue;
            }
            ["init", name, ..] => _ = fs::remove_file(project.path(&format!("budgets/{name}.toml"))),
            _ if command.contains("origin/main") || command.contains("--against") => {
                _ = project.execute(&["sh", "-c", COMMIT]).assert_exit(0)
            }
            _ => {}
        }
        project.execute(&shell).assert_exit(0);
    }
}

#[test]
#[ignore = "takes a few minutes, and a fixed port"]
fn every_command_passes_on_a_healthy_agent() {
    let followed = pages().into_iter().map(|(path, page)| {
        let run = move || {
            let text = code_blocks(&page, "sh").concat();
            let commands: Vec<_> = text.lines().filter(|line| line.starts_with("spendgate ")).collect();
            if !commands.is_empty() {
                follow(&commands);
            }
            commands.len()
        };
        thread::Builder::new().name(path.display().to_string()).spawn(run).unwrap()
    });
    let results: Vec<_> = Vec::from_iter(followed).into_iter().map(thread::JoinHandle::join).collect();
    assert!(results.into_iter().map(Result::unwrap).sum::<usize>() > 30);
}

/// A file's block starts with its name in a comment. In a `console` block, what follows a command is its output.
#[test]
#[ignore = "needs Python"]
fn the_tutorial_prints_what_it_shows() {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let folder_of = |program: String| Path::new(&program).parent().unwrap().display().to_string();
    let reader = project();
    reader.write("../bin/.keep", "");
    symlink(binary(), reader.path("../bin/spendgate")).unwrap();
    let path = [
        reader.path("../bin").display().to_string(),
        folder_of(Runtime::python()),
        env::var("PATH").unwrap(),
    ];
    let reader = reader.env("PATH", &path.join(":")).env("PYTEST_ADDOPTS", "-p no:rerunfailures");

    for file in [code_blocks(&page, "python"), code_blocks(&page, "toml")].concat() {
        let name = file.lines().next().unwrap().trim_start_matches("# ");
        reader.write(name, &file);
    }
    let session = format!("\n{}", code_blocks(&page, "console").concat());
    for step in session.split("\n$ ").skip(1) {
        let mut lines = step.lines();
        let outcome = reader.execute(&["sh", "-c", lines.next().unwrap()]);
        for line in lines.filter(|line| line.trim() != "…") {
            outcome.assert_mentions(line);
        }
    }
}

/// The examples' tests compile and run the samples. A comment in a sample stands for code of the reader's own.
#[test]
fn every_rust_sample_stands_in_an_example() {
    let squeezed = |code: &str| {
        let code = String::from_iter(code.split_whitespace());
        [(",)", ")"), (",}", "}"), (",]", "]")].iter().fold(code, |code, (old, new)| code.replace(old, new))
    };
    let folders = ["layers/src", "layers/tests", "rust/src", "rust/tests"];
    let files =
        folders.into_iter().flat_map(|it| fs::read_dir(repository().join("examples").join(it)).unwrap());
    let examples =
        Vec::from_iter(files.map(|file| squeezed(&fs::read_to_string(file.unwrap().path()).unwrap())));
    let samples = Vec::from_iter(pages().into_iter().flat_map(|(_, page)| code_blocks(&page, "rust")));
    assert!(samples.len() > 10);
    for part in samples.iter().flat_map(|sample| sample.split("// … run the agent …")) {
        // A sample may leave out the methods that follow it in the same `impl`.
        let code = squeezed(part);
        assert!(examples.iter().any(|example| example.contains(code.trim_end_matches('}'))), "{part}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, page) in pages() {
        for event in Parser::new(&page) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_heading = |line: &str| {
                let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                line.starts_with('#')
                    && words.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor
            };
            let is_found = match anchor {
                _ if file.starts_with("https://") => true,
                "" => target.exists(),
                _ => fs::read_to_string(target).is_ok_and(|text| text.lines().any(is_heading)),
            };
            assert!(is_found, "{} links to {dest_url}", path.display());
        }
    }
}
