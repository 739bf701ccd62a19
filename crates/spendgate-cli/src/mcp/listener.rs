//! How a relay finds the run that it belongs to: by a file in the run's folder, which holds a port on loopback.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use spendgate::{Error, Session};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::bridge::{self, Commands};
use super::link::Link;
use crate::process_tree::{RUN_FOLDER, ancestors};

const PORT_FILE: &str = ".mcp-port";

/// Lets relays into a run, until it is closed or dropped.
pub(crate) struct RelayListener {
    file: PathBuf,
    open: oneshot::Sender<()>,
    accepting: JoinHandle<()>,
}

impl RelayListener {
    pub(crate) async fn open(run_folder: &Path, session: &Session) -> Result<Self, Error> {
        let file = run_folder.join(PORT_FILE);
        let listen = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            fs::write(&file, listener.local_addr()?.port().to_string())?;
            Ok::<_, io::Error>(listener)
        };
        let listener =
            listen.await.map_err(|error| Error::new(format!("cannot listen for MCP relays: {error}")))?;
        let (open, closed) = oneshot::channel();
        Ok(Self { file, open, accepting: tokio::spawn(accept(listener, session.clone(), closed)) })
    }

    /// Returns once every bridge has reported the requests that its server left unanswered. The relays then
    /// end their servers.
    pub(crate) async fn close(self) {
        let _ = fs::remove_file(self.file);
        drop(self.open);
        let _ = self.accepting.await;
    }
}

async fn accept(listener: TcpListener, session: Session, mut closed: oneshot::Receiver<()>) {
    let mut bridges = JoinSet::new();
    let commands = Arc::new(Commands::new(HashMap::new()));
    loop {
        while bridges.try_join_next().is_some() {}
        let accepted = tokio::select! {
            _ = &mut closed => return bridges.shutdown().await,
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, _)) = accepted else {
            // The process has most likely run out of file descriptors, so wait for a connection to end.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        bridges.spawn(bridge::run(Link::over(stream), Some(session.clone()), commands.clone()));
    }
}

/// A link to the current run, and that run's folder. `None` outside a run.
pub(super) async fn join() -> Result<Option<(Link, PathBuf)>, Error> {
    let Some(folder) = run_folder() else { return Ok(None) };
    // A set-up command and `verify` have a folder too, and are not metered.
    let Some(port) = fs::read_to_string(folder.join(PORT_FILE)).ok().and_then(|port| port.parse().ok())
    else {
        return Ok(None);
    };
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Error::new(format!("cannot reach the run that started this relay: {error}; start the agent again"))
    })?;
    let _ = stream.set_nodelay(true);
    Ok(Some((Link::over(stream), folder)))
}

/// MCP clients clear the environment for a server, so the variable is also looked for in the client's own.
fn run_folder() -> Option<PathBuf> {
    let entry = format!("{RUN_FOLDER}=");
    let of_process = |id| {
        let environment = fs::read(format!("/proc/{id}/environ")).ok()?;
        let folder = environment
            .split(|&byte| byte == 0)
            .find_map(|variable| variable.strip_prefix(entry.as_bytes()))?;
        Some(OsStr::from_bytes(folder).into())
    };
    env::var_os(RUN_FOLDER).map(PathBuf::from).or_else(|| ancestors().find_map(of_process))
}
