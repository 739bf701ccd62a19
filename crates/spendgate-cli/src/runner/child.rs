//! Starts the processes of one run, and sees that none is left.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, IsTerminal, Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use spendgate::Error;
use spendgate::internal::Project;
use spendgate_core::budget::Command;
use spendgate_core::util::{Scrubber, text};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::guard;
use super::watch::Watch;
use crate::process_tree::{NOTICE, RUN_FOLDER, Tree};
use crate::proxy::Surroundings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Streams {
    /// Output goes to the files `stdout` and `stderr` in the run's folder.
    Kept,
    /// Output goes to separate files, so that `verify` can read the agent's.
    KeptApart,
    /// Output goes to files that all services share.
    OfService,
    /// The process inherits the user's streams.
    Shared,
    /// Both stdout and stderr go to the user's stderr.
    Shown,
}

pub(crate) struct Launch {
    /// The working directory of the processes.
    pub(crate) folder: PathBuf,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) surroundings: Surroundings,
    pub(crate) scrubber: Scrubber,
    pub(super) must_be_watched: bool,
    pub(super) watch: Option<Watch>,
    /// The proxy's socket, which is kept after the run if `verify` may have a service use it.
    pub(super) listener: Option<Arc<TcpListener>>,
    services: Vec<Child>,
    root: PathBuf,
    addresses: Vec<(String, String)>,
    streams: Streams,
    run_folder: TempDir,
    tree: Tree,
}

pub(crate) struct Child {
    process: tokio::process::Child,
    tree: Tree,
}

/// What `cargo run` tells spendgate of its own package. A cargo that inherited these would build crates again.
fn variables_of_cargo_run() -> impl Iterator<Item = String> {
    let is_ours = std::env::var("CARGO_PKG_NAME").is_ok_and(|name| name == env!("CARGO_PKG_NAME"));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(move |name| {
        is_ours && (name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    })
}

impl Launch {
    pub(crate) fn new(root: &Path, streams: Streams) -> Result<Self, Error> {
        // It holds the agent's output and the copy of its workspace, with no credential removed.
        let only_the_owner = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("spendgate-run-").permissions(only_the_owner).tempdir();
        let run_folder = made.map_err(|error| Error::io("make a folder in", std::env::temp_dir(), error))?;
        let tree = Tree::marked(format!("{RUN_FOLDER}={}", run_folder.path().display()));
        guard::tell(run_folder.path(), Some(&tree));
        Ok(Self {
            folder: root.into(),
            root: root.into(),
            variables: Vec::new(),
            surroundings: Surroundings::default(),
            scrubber: Project::scrubber(),
            must_be_watched: false,
            watch: None,
            listener: None,
            services: Vec::new(),
            addresses: Vec::new(),
            streams,
            run_folder,
            tree,
        })
    }

    pub(crate) fn run_folder(&self) -> &Path {
        self.run_folder.path()
    }

    pub(super) fn has_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|(known, _)| known == name)
            || self.surroundings.file.get(name).is_some_and(|value| !value.is_empty())
            || std::env::var_os(name).is_some_and(|value| !value.is_empty())
    }

    /// The variables that a process gets beside our own.
    pub(super) fn environment(&self) -> BTreeMap<String, String> {
        self.variables.iter().chain(&self.addresses).cloned().collect()
    }

    /// An empty address removes its variable. `must_be_proxied` says which entries of the user's `NO_PROXY` to drop.
    pub(super) fn point_at(
        &mut self,
        addresses: Vec<(String, String)>,
        must_be_proxied: impl Fn(&str) -> bool,
        local_hosts: impl Iterator<Item = &'static str>,
    ) {
        let written = ["NO_PROXY", "no_proxy"].map(|name| std::env::var(name).unwrap_or_default()).join(",");
        let mut hosts = Vec::from_iter(
            written.split(',').map(str::trim).filter(|host| !host.is_empty() && !must_be_proxied(host)),
        );
        // A company's own proxy cannot reach this machine's loopback.
        hosts.push("127.0.0.1");
        local_hosts.for_each(|host| hosts.push(host));
        let hosts = if hosts.contains(&"*") { "*".into() } else { hosts.join(",") };
        self.addresses = addresses;
        self.addresses.extend(["NO_PROXY", "no_proxy"].map(|name| (name.to_owned(), hosts.clone())));
    }

    /// Stops pointing processes at the proxy: it has closed, and `verify`'s calls are not the agent's spend.
    pub(super) fn turn_to_verify(&mut self) {
        self.addresses.clear();
        self.must_be_watched = false;
        self.streams = Streams::KeptApart;
    }

    /// Starts a command, or says why it could not be started.
    pub(super) fn spawn(&mut self, command: &Command) -> Result<Child, String> {
        let program = [&self.folder, &self.root].map(|folder| folder.join(&command.program));
        let program = program.into_iter().find(|path| command.program.contains('/') && path.exists());
        let mut process = tokio::process::Command::new(program.unwrap_or(command.program.clone().into()));
        process.args(&command.arguments).current_dir(&self.folder).env("PWD", &self.folder);
        for name in variables_of_cargo_run() {
            process.env_remove(name);
        }
        process.envs(self.environment());
        for (name, _) in self.addresses.iter().filter(|(_, address)| address.is_empty()) {
            process.env_remove(name);
        }
        process.env(RUN_FOLDER, self.run_folder()).env("SPENDGATE_ROOT", &self.root);
        let append = |name| {
            File::options()
                .create(true)
                .append(true)
                .open(self.output(name))
                .map_err(|error| error.to_string())
        };
        match self.streams {
            Streams::Shared => &mut process,
            Streams::Shown => process.stdin(Stdio::null()).stdout(std::io::stderr()),
            _ => process.stdin(Stdio::null()).stdout(append("stdout")?).stderr(append("stderr")?),
        };
        // Outside the terminal's own group, a program that reads the terminal would be stopped.
        let leads_group = self.streams != Streams::Shared || !std::io::stdin().is_terminal();
        if leads_group {
            process.process_group(0);
        }
        let spawned = match &self.watch {
            Some(watch) if self.must_be_watched => watch.spawn(process),
            _ => process.spawn(),
        };
        let process = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => format!("the program `{}` was not found", command.program),
            _ => format!("the program `{}` cannot be started: {error}", command.program),
        })?;
        if leads_group {
            self.tree.groups.extend(process.id());
        }
        let tree = Tree { root: process.id(), ..self.tree.clone() };
        guard::tell(self.run_folder(), Some(&tree));
        Ok(Child { process, tree })
    }

    pub(super) fn spawn_service(&mut self, command: &Command) -> Result<&mut Child, String> {
        let streams = std::mem::replace(&mut self.streams, Streams::OfService);
        let spawned = self.spawn(command);
        self.streams = streams;
        Ok(self.services.push_mut(spawned?))
    }

    pub(super) async fn end_services(&mut self) {
        for service in std::mem::take(&mut self.services) {
            service.end(true).await;
        }
    }

    fn output(&self, name: &str) -> PathBuf {
        self.run_folder().join(match self.streams {
            Streams::KeptApart => format!("verify-{name}"),
            Streams::OfService => format!("services-{name}"),
            _ => name.into(),
        })
    }

    /// The last bytes of a stream's file, and whether it has more.
    fn tail(&self, name: &str, most_bytes: u64) -> Option<(String, bool)> {
        let mut file = File::open(self.output(name)).ok()?;
        let skipped =
            file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(most_bytes))).ok()?;
        let mut bytes = Vec::new();
        file.take(most_bytes).read_to_end(&mut bytes).ok()?;
        Some((String::from_utf8_lossy(&bytes).into_owned(), skipped > 0))
    }

    /// The end of what the agent wrote to stdout, with no credential removed.
    pub(super) fn stdout(&self) -> String {
        self.tail("stdout", 1 << 20).map(|(text, _)| text).unwrap_or_default()
    }

    /// The end of what the last process wrote to stderr, or else to stdout, or else of what the services wrote.
    pub(crate) fn last_stderr(&self) -> Vec<String> {
        const LINES: usize = 10;
        let tail = |name| {
            let (text, is_torn) = self.tail(name, 64 << 10)?;
            // Half a key would not be recognised, so text is scrubbed before it is cut, and a torn line is dropped.
            let text = self.scrubber.scrub(&text);
            let lines: Vec<_> =
                text.lines().skip(usize::from(is_torn)).filter(|line| !line.trim().is_empty()).collect();
            let last = lines[lines.len().saturating_sub(LINES)..].iter().map(|line| text::excerpt(line, 400));
            (!lines.is_empty()).then(|| last.collect::<Vec<_>>())
        };
        ["stderr", "stdout", "services-stderr", "services-stdout"]
            .into_iter()
            .find_map(tail)
            .unwrap_or_default()
    }
}

impl Drop for Launch {
    /// What a user's own command or the set-up leaves running is meant to stay.
    fn drop(&mut self) {
        if matches!(self.streams, Streams::Kept | Streams::KeptApart) {
            self.tree.kill();
        }
        guard::tell(self.run_folder(), None);
    }
}

/// How a process failed, if it did.
pub(super) fn failure_of(status: ExitStatus) -> Option<String> {
    (!status.success()).then(|| match status.code() {
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by signal {}", status.signal().unwrap_or_default()),
    })
}

impl Child {
    /// Waits for the process, and says how it failed if it did.
    pub(super) async fn failure(&mut self) -> Option<String> {
        let status = self.process.wait().await;
        self.tree.root = None;
        status.map_or_else(|error| Some(format!("was lost: {error}")), failure_of)
    }

    pub(super) fn id(&self) -> Option<u32> {
        self.tree.root
    }

    /// The run's processes but for this one, and for another that it may have started.
    pub(super) fn tree_without(&self, other: u32) -> Tree {
        let spared = self.tree.root.into_iter().chain([other]).collect();
        Tree { spared, ..Tree::marked(self.tree.mark.clone()) }
    }

    /// Kills the process and waits for it, since the first process of a container may never collect an orphan.
    pub(super) fn end_at_once(mut self) {
        self.tree.kill();
        let killed = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && killed.elapsed() < NOTICE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Ends the process and all that descend from it.
    pub(super) async fn end(mut self, with_notice: bool) {
        if with_notice {
            self.tree.signal(Signal::TERM);
            if tokio::time::timeout(NOTICE, self.process.wait()).await.is_ok() {
                self.tree.root = None;
            }
        }
        self.tree.kill();
        let _ = self.process.wait().await;
    }
}
