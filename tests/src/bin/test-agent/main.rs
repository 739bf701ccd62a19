//! A tool-calling agent on plain HTTP, whose habits, good and bad, are set in `agent.json`.

mod client;
mod context;
mod dialect;
mod linger;

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, fs, thread};

use serde_json::{Value, json};
use spendgate_tests::agent::SETTINGS_FILE;
use spendgate_tests::{Agent, CallOrder, text};

use client::Client;
use dialect::Call;

type Result<T> = std::result::Result<T, String>;

fn main() -> ExitCode {
    if let Some(role) = env::args().nth(1) {
        return linger::as_role(&role);
    }
    let settings = fs::read(SETTINGS_FILE).expect("the working folder holds the agent's settings");
    let agent: Agent = serde_json::from_slice(&settings).expect("valid settings");

    let call = |n: usize| {
        let task =
            if agent.callers > 1 { format!("{} for customer {n}", agent.task) } else { agent.task.clone() };
        converse(&agent, &Client::new(&agent, "main", None), &task)
    };
    let answers: Result<Vec<_>> = concurrently(0..agent.callers, call).into_iter().collect();
    match answers {
        Ok(answers) => println!("{}", answers.join("\n")),
        Err(error) => {
            eprintln!("test-agent: {error}");
            return if agent.swallow_errors { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        }
    }
    if agent.linger { linger::as_role("agent") } else { ExitCode::from(agent.exit_code) }
}

fn converse(agent: &Agent, client: &Client, task: &str) -> Result<String> {
    if agent.moderate {
        client.moderate(task)?;
    }
    let dialect = dialect::of(agent.api);
    let mut messages = vec![user_message(task)];
    let mut follow_up = agent.follow_up.as_deref();
    for turn in 0..agent.stop_after.unwrap_or(usize::MAX) {
        let mut tools = agent.tools.clone();
        if agent.shuffle_tools {
            tools.rotate_left(turn % agent.tools.len());
        }
        if context::is_over_budget(agent, &messages) {
            context::shorten(agent, client, &mut messages)?;
        }
        let mut body = dialect.request(agent, &fill(&agent.system), &tools, &messages);
        agent.options.iter().for_each(|(name, value)| body[name] = value.clone());
        if agent.send_twice {
            client.ask(&body)?;
        }
        let mut reply = match client.ask(&body) {
            Err(error) if context::is_overflow(&error) && context::shorten(agent, client, &mut messages)? => {
                continue;
            }
            reply => reply?,
        };
        if agent.drops_reply_text && !reply.calls.is_empty() {
            reply.text.clear();
        }
        messages.push(dialect.assistant_message(&reply));
        if !reply.calls.is_empty() {
            messages.extend(dialect.result_messages(run_tools(agent, client, &reply.calls)?));
        } else if let Some(question) = follow_up.take() {
            messages.push(user_message(question));
        } else {
            return Ok(reply.text);
        }
    }
    Ok("stopped early".into())
}

fn user_message(content: &str) -> Value {
    json!({ "role": "user", "content": content })
}

/// Returns each call's id and result, in the order in which they finished.
fn run_tools(agent: &Agent, client: &Client, calls: &[Call]) -> Result<Vec<(String, String)>> {
    let run = |call: &Call| Ok((call.id.clone(), run_tool(agent, client, call)?));
    match agent.call_order {
        CallOrder::AsGiven => calls.iter().map(run).collect(),
        CallOrder::Reversed => calls.iter().rev().map(run).collect(),
        CallOrder::Concurrent => concurrently(calls, run).into_iter().collect(),
    }
}

fn run_tool(agent: &Agent, client: &Client, call: &Call) -> Result<String> {
    let Ok(arguments) = serde_json::from_str::<Value>(&call.arguments) else {
        return Ok("error: the arguments are not JSON".into());
    };
    if agent.logs_calls {
        let earlier = fs::read_to_string("calls").unwrap_or_default();
        fs::write("calls", format!("{earlier}{arguments}\n")).expect("the working folder is writable");
    }
    match agent.tools.iter().find(|tool| tool.name == call.name) {
        None => Ok(format!("error: there is no tool called {}", call.name)),
        Some(tool) if tool.name == "delegate" => {
            converse(agent, &client.subagent(text(&arguments["name"])), text(&arguments["task"]))
        }
        Some(tool) => {
            Ok(fill(&tool.result).replace("{arguments}", &call.arguments).replace("{key}", &client.key))
        }
    }
}

/// Fills in what differs on every run.
fn fill(template: &str) -> String {
    let random = RandomState::new();
    let hex = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
    let uuid = format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
    template.replace("{now}", &format!("{:.6}", jiff::Timestamp::now())).replace("{uuid}", &uuid)
}

/// Runs `work` on a thread for each input, and returns the results in the order in which they finished.
fn concurrently<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for input in inputs {
            let (sender, work) = (&sender, &work);
            scope.spawn(move || sender.send(work(input)).expect("the receiver outlives the threads"));
        }
    });
    results.try_iter().collect()
}
