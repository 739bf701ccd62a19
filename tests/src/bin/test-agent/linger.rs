//! A tree of processes that hang, for testing that all of them are ended.
//!
//! Each holds a lock on `ROLE.lock`. Unlike a process id, a lock cannot be mistaken for a zombie or reused.

use std::fs::File;
use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

/// Longer than any test waits, yet a process that is missed does go away.
const LIFETIME: Duration = Duration::from_secs(600);

pub(crate) fn as_role(role: &str) -> ExitCode {
    if role == "own-session" {
        rustix::process::setsid().expect("a new child leads no process group");
    }
    let mut lock = File::create(format!("{role}.lock")).expect("the working folder is writable");
    lock.lock().expect("the file can be locked");
    // The content tells a test that the lock has been taken.
    lock.write_all(b"held").expect("the working folder is writable");

    let roles: &[&str] = match role {
        "agent" => &["child"],
        "child" => &["grandchild", "own-session"],
        _ => &[],
    };
    let program = env::current_exe().expect("the agent knows its own path");
    let children: Vec<_> = roles.iter().map(|role| Command::new(&program).arg(role).spawn()).collect();
    thread::sleep(LIFETIME);
    for child in children {
        child.and_then(|mut child| child.wait()).expect("the agent can start itself");
    }
    ExitCode::SUCCESS
}
