//! A process that a test started.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::Outcome;

/// Only ends a test that would hang, so it is far above what a busy machine needs.
const PATIENCE: Duration = Duration::from_secs(400);

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "gave up waiting until {what}");
}

fn holds_within(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Ended when dropped. Output goes to files, since a leaked descendant would hold a pipe open.
pub struct Running {
    child: Child,
    line: String,
    folder: PathBuf,
}

impl Running {
    pub(crate) fn start(mut command: Command, folder: &Path) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let file = |name| File::create(folder.join(name)).expect("the output folder is writable");
        let child = command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Self { child, line, folder: folder.into() }
    }

    /// Sends SIGINT to this process alone.
    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("our own child takes a signal");
    }

    /// Sends SIGKILL to this process alone, and waits for it.
    pub fn kill(mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits until `condition` holds. Panics, with the output, if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        holds_within(PATIENCE, || condition(self) || self.has_ended());
        assert!(condition(self), "gave up waiting until {what}\n{}", self.outcome());
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        self.wait_for(PATIENCE)
    }

    /// For a sweep of a slow agent.
    #[track_caller]
    pub fn wait_long(self) -> Outcome {
        self.wait_for(10 * PATIENCE)
    }

    #[track_caller]
    fn wait_for(mut self, patience: Duration) -> Outcome {
        assert!(holds_within(patience, || self.has_ended()), "the command did not end\n{}", self.outcome());
        self.outcome()
    }

    fn has_ended(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(_)))
    }

    fn outcome(&mut self) -> Outcome {
        Outcome {
            line: self.line.clone(),
            code: self.child.try_wait().ok().flatten().and_then(|status| status.code()),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            report: serde_json::from_str(&self.read("report.json")).ok(),
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        // Interrupted first, so that it can end the agent that it started.
        self.interrupt();
        if !holds_within(Duration::from_secs(10), || self.has_ended()) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
