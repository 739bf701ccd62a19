//! The agent's process in one run, and the talk with a fork server. `clients/python/spendgate/_fork.py` is the other
//! side.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use spendgate::Session;
use spendgate_core::budget::Command;
use tempfile::TempPath;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::Instant;

use super::safety::{Offer, leaves_a_file};
use super::{Lane, Setback};
use crate::process_tree::Tree;
use crate::runner::child::{Child, failure_of};
use crate::runner::{Launch, guard};

const SOCKET: &str = ".fork";
const JOURNAL: &str = ".effects";
/// Every fork has the times that were read at import. Within this age, a deadline among them is still far off.
const MAX_AGE: Duration = Duration::from_secs(30);
const OUTPUTS: [&str; 2] = ["stdout", "stderr"];

type Link = BufReader<UnixStream>;

/// The command of one run, as a fresh process or as a fork.
pub(in crate::runner) struct Agent {
    child: Child,
    role: Role,
}

enum Role {
    Fresh,
    /// It started at this time, and may yet offer to fork.
    Candidate(UnixListener, Instant),
    Server(Box<Forking>),
}

/// A fork server between two runs.
pub(super) struct Server {
    child: Child,
    forking: Box<Forking>,
}

struct Forking {
    link: Link,
    folder: PathBuf,
    /// The lane's processes, without the server and its launcher.
    others: Tree,
    environment: BTreeMap<String, String>,
    /// The files of its output, each with its length before the first fork.
    outputs: Vec<(PathBuf, u64)>,
    start_up: Duration,
    ready_at: Instant,
    has_forked: bool,
    fork: Option<Fork>,
}

/// Dropping it ends all that one fork has left running.
struct Fork {
    /// A link to the lane's folder, by which each run has a `SPENDGATE_RUN_DIR` of its own.
    folder: TempPath,
    tree: Tree,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum News {
    /// Holds the fork's id, which is also that of its process group.
    Began(u32),
    /// Holds its wait status.
    Ended(i32),
}

impl Agent {
    /// Without a lane, it is a fresh process.
    pub(in crate::runner) fn start(
        launch: &mut Launch,
        command: &Command,
        lane: Option<&mut Lane>,
    ) -> Result<Self, String> {
        let socket = launch.run_folder().join(SOCKET);
        let role = match lane {
            None => Role::Fresh,
            Some(lane) => {
                if let Some(Server { child, forking }) = lane.server.take() {
                    return Ok(Self { child, role: Role::Server(forking) });
                }
                lane.setback = Some(Setback::NoOffer);
                UnixListener::bind(socket)
                    .map_or(Role::Fresh, |socket| Role::Candidate(socket, Instant::now()))
            }
        };
        Ok(Self { child: launch.spawn(command)?, role })
    }

    /// The id of the process from which all that the command starts descends.
    pub(in crate::runner) fn root(&self) -> Option<u32> {
        self.child.id()
    }

    /// The time that a fresh process would have taken to get to where this one begins.
    pub(in crate::runner) fn head_start(&self) -> Duration {
        match &self.role {
            Role::Server(forking) => forking.start_up,
            _ => Duration::ZERO,
        }
    }

    /// Waits for the run's process, and says how it failed if it did.
    pub(in crate::runner) async fn failure(
        &mut self,
        launch: &Launch,
        lane: Option<&mut Lane>,
        session: &Session,
    ) -> Option<String> {
        let Some(lane) = lane else { return self.child.failure().await };
        if let Role::Candidate(socket, started) = &self.role {
            let heard = tokio::select! {
                failure = self.child.failure() => return failure,
                heard = hear_offer(socket) => heard,
            };
            let start_up = started.elapsed();
            self.role = Role::Fresh;
            // A pytest whose link is closed goes on by itself.
            if let Ok((link, id, offer)) = heard {
                let forking = Forking::new(link, launch, self.child.tree_without(id), start_up);
                let obstacle = forking.obstacle(&offer, id, launch, session);
                if obstacle.is_none() {
                    self.role = Role::Server(Box::new(forking));
                }
                lane.setback = obstacle.map(Setback::Unsafe);
            }
        }
        let Role::Server(forking) = &mut self.role else { return self.child.failure().await };
        match forking.run(launch).await {
            // A crash may come of the fork itself.
            Ok(status) if status.signal().is_none() => failure_of(status),
            _ => {
                lane.setback = Some(Setback::Lost);
                Some("was lost".into())
            }
        }
    }

    /// Leaves a server in its lane, once the run has ended by itself.
    pub(in crate::runner) fn retire(self, lane: Option<&mut Lane>) {
        if let (Role::Server(forking), Some(lane)) = (self.role, lane) {
            lane.server = Some(Server { child: self.child, forking });
        }
    }

    /// Ends the run's processes, and with them a server.
    pub(in crate::runner) async fn end(self, with_notice: bool) {
        let _fork = match self.role {
            Role::Server(forking) => {
                let Forking { link, fork, .. } = *forking;
                // It then leaves as soon as its fork has.
                drop(link);
                fork
            }
            _ => None,
        };
        self.child.end(with_notice).await;
    }
}

async fn hear_offer(socket: &UnixListener) -> io::Result<(Link, u32, Offer)> {
    let (stream, _) = socket.accept().await?;
    let id = stream.peer_cred()?.pid().and_then(|id| id.try_into().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let mut link = BufReader::new(stream);
    let offer = hear(&mut link).await?;
    Ok((link, id, offer))
}

async fn hear<T: DeserializeOwned>(link: &mut Link) -> io::Result<T> {
    let mut line = String::new();
    link.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

impl Forking {
    fn new(link: Link, launch: &Launch, others: Tree, start_up: Duration) -> Self {
        let folder = launch.run_folder().to_owned();
        let with_length = |file: PathBuf| (file.clone(), file.metadata().map_or(0, |file| file.len()));
        let outputs = OUTPUTS.map(|name| with_length(folder.join(name))).into();
        let environment = launch.environment();
        Self {
            link,
            folder,
            others,
            environment,
            outputs,
            start_up,
            ready_at: Instant::now(),
            has_forked: false,
            fork: None,
        }
    }

    fn obstacle(&self, offer: &Offer, id: u32, launch: &Launch, session: &Session) -> Option<String> {
        // Python does not report what a library in another language does.
        let has_called = session.metrics().requests > 0;
        if has_called || launch.watch.as_ref().is_some_and(|watch| watch.has_seen_a_connection()) {
            return Some("it calls a model or a server before its first test".into());
        }
        let outputs = Vec::from_iter(self.outputs.iter().map(|(file, _)| file.clone()));
        let other_process =
            || self.others.is_alive().then(|| "it has a second process before its first test".into());
        offer.obstacle(id, &outputs).or_else(other_process)
    }

    /// Has the server fork, and waits for the fork to end.
    async fn run(&mut self, launch: &Launch) -> io::Result<ExitStatus> {
        if launch.environment() != self.environment {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let fork = self.fork.insert(Fork { folder: link_to(&self.folder)?, tree: self.others.clone() });
        guard::tell(&fork.folder, Some(&fork.tree));
        let is_new_session = std::mem::replace(&mut self.has_forked, true);
        let order = serde_json::json!({ "folder": fork.folder.to_str(), "is_new_session": is_new_session });
        self.link.write_all(format!("{order}\n").as_bytes()).await?;
        let News::Began(id) = hear(&mut self.link).await? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        fork.tree.groups.push(id);
        guard::tell(&fork.folder, Some(&fork.tree));
        let News::Ended(status) = hear(&mut self.link).await? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        Ok(ExitStatus::from_raw(status))
    }
}

/// Its path starts with the folder's, so a process that has it is still marked as the lane's.
fn link_to(folder: &Path) -> io::Result<TempPath> {
    let (parent, name) = folder.parent().zip(folder.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let link = tempfile::Builder::new()
        .prefix(name)
        .make_in(parent, |link| std::os::unix::fs::symlink(folder, link))?;
    Ok(link.into_temp_path())
}

impl Server {
    pub(super) fn is_too_old(&self) -> bool {
        self.forking.ready_at.elapsed() > MAX_AGE
    }

    pub(super) fn has_left_a_file(&self) -> bool {
        let folder = &self.forking.folder;
        fs::read_to_string(folder.join(JOURNAL)).is_ok_and(|journal| leaves_a_file(&journal, folder))
    }

    /// Ends what the last run has left running, and puts the lane's folder back as it was.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        let Forking { fork, outputs, folder, .. } = &mut *self.forking;
        *fork = None;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match outputs.iter().find(|(file, _)| *file == entry.path()) {
                Some((file, length)) => File::options().write(true).open(file)?.set_len(*length)?,
                None if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path())?,
                None => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }

    pub(super) fn dismiss(self) {
        self.child.end_at_once();
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        self.tree.kill();
        guard::tell(&self.folder, None);
    }
}
