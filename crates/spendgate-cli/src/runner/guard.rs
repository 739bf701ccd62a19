//! A second process, which ends the runs in progress if this one dies with no chance to, as by SIGKILL.
//!
//! It hears of each run through a pipe, which the kernel closes however this process ends. A parent-death signal
//! would reach only the agent itself, and not what the agent has started.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::process_tree::{NOTICE, Tree};

/// The name under which this program is the guard. As a subcommand, shells would offer to complete it.
const NAME: &str = "spendgate-guard";
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// A run's folder, and its processes as they are now. `None` says that the run is over.
type News = (String, Option<Tree>);

static GUARD: Mutex<Option<Child>> = Mutex::new(None);

fn guard() -> MutexGuard<'static, Option<Child>> {
    GUARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the guard. Where there is no `/proc` this fails, and runs go unguarded.
fn start() -> Option<Child> {
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, it outlives a signal to all of ours.
    command.arg0(NAME).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

pub(super) fn tell(folder: &Path, tree: Option<&Tree>) {
    static STARTED: LazyLock<()> = LazyLock::new(|| *guard() = start());
    LazyLock::force(&STARTED);
    let line = format!("{}\n", serde_json::json!([folder.to_string_lossy(), tree]));
    if let Some(pipe) = guard().as_mut().and_then(|guard| guard.stdin.as_mut()) {
        // A run is still good if its guard has been killed.
        let _ = pipe.write_all(line.as_bytes());
    }
}

/// Waits for the guard to leave, since the first process of a container may never collect an orphan.
pub(crate) fn dismiss() {
    if let Some(mut guard) = guard().take() {
        let _ = guard.wait();
    }
}

pub(crate) fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// The guard's main function: tracks runs until the pipe closes, then ends those that remain.
pub(crate) fn keep_watch() {
    let mut runs = HashMap::new();
    let lines = std::io::stdin().lines().map_while(Result::ok);
    for (folder, tree) in lines.filter_map(|line| serde_json::from_str::<News>(&line).ok()) {
        match tree {
            Some(tree) => runs.insert(folder, tree),
            None => runs.remove(&folder),
        };
    }
    runs.values().for_each(|tree| _ = tree.signal(Signal::TERM));
    let asked = Instant::now();
    while asked.elapsed() < NOTICE && runs.values().any(Tree::is_alive) {
        std::thread::sleep(BETWEEN_LOOKS);
    }
    runs.values().for_each(Tree::kill);
    runs.keys().for_each(|folder| _ = std::fs::remove_dir_all(folder));
}
