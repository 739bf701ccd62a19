//! The process that an MCP client starts in place of its server.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal as ProcessSignal;
use spendgate::Error;
use spendgate_core::Digest;
use spendgate_core::budget::Command;
use spendgate_core::util::names_a_credential;
use spendgate_wire::MAX_BODY_BYTES;
use tokio::process::Child;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link::{Frame, Hello, Link, Sender, Signal, read_lines, write_lines};
use super::{bridge, listener, name};
use crate::process_tree::{RUN_FOLDER, Tree};
use crate::{interrupt, output};

/// How long a server has to end once it is asked to, or once it has closed its output.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long the last lines may take to reach a client that has stopped reading.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Relays until one side ends, and returns the exit code.
pub(crate) async fn relay(
    command: &Command,
    name: Option<String>,
    max_result_bytes: Option<usize>,
) -> Result<i32, Error> {
    interrupt::listen();
    let (mut link, run_folder) = match listener::join().await? {
        Some((link, folder)) => (link, Some(folder)),
        None => {
            let (near, far) = tokio::io::duplex(1 << 16);
            tokio::spawn(bridge::run(Link::over(far), None, Arc::default()));
            (Link::over(near), None)
        }
    };
    link.sender.signal(Signal::Hello(hello(command, name, max_result_bytes)));
    tokio::spawn(read_client(link.sender.clone()));
    let (to_client, writing) = write_lines(tokio::io::stdout());
    let mut to_server: Option<UnboundedSender<_>> = None;
    let mut watching = None;
    let mut absent = None;
    let failed = loop {
        let frame = tokio::select! {
            () = interrupt::wait() => None,
            frame = link.frames.recv() => frame,
        };
        match frame {
            Some(Frame::Client(line)) => drop(to_client.send(line)),
            Some(Frame::Server(line)) => {
                if let Some(server) = &to_server {
                    let _ = server.send(line);
                }
            }
            Some(Frame::Signal(Signal::StartServer)) => match start(command, run_folder.as_deref()) {
                Ok(mut child) => {
                    to_server = child.stdin.take().map(|stdin| write_lines(stdin).0);
                    watching = Some(tokio::spawn(watch(child, link.sender.clone())));
                }
                Err(why) => {
                    link.sender.signal(Signal::ServerAbsent(format!("could not be started: {why}")));
                    absent = Some(why);
                }
            },
            Some(Frame::Signal(Signal::CloseServer)) => to_server = None,
            Some(Frame::Signal(Signal::Quit { failed })) => break failed,
            Some(Frame::Signal(_)) | None => break true,
        }
    };
    // From here on the relay is ending the server, so the bridge must not report that it died.
    link.sender.signal(Signal::Quit { failed });
    let code = end_server(watching).await;
    drop(to_client);
    let _ = timeout(if interrupt::happened() { EXIT_TIMEOUT } else { FLUSH_TIMEOUT }, writing).await;
    match absent {
        Some(why) => Err(Error::new(format!("{why}; correct the server's command, after `--`"))),
        None => Ok(code.filter(|&code| code != 0).unwrap_or(failed.into())),
    }
}

fn hello(command: &Command, name: Option<String>, max_result_bytes: Option<usize>) -> Hello {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    Hello {
        name: name.unwrap_or_else(|| name::of(command, &std::env::current_dir().unwrap_or_default())),
        command: Digest::of([&command.program].into_iter().chain(&command.arguments)).to_string(),
        max_result_bytes,
        credentials: variables.filter(|(name, _)| names_a_credential(name)).collect(),
    }
}

async fn read_client(bridge: Sender) {
    let pass = |line| {
        bridge.send(Frame::Client(line));
        true
    };
    if let Err(error) = read_lines(tokio::io::stdin(), MAX_BODY_BYTES, pass).await {
        output::error(&Error::new(format!("cannot read from the MCP client: {error}")));
    }
    bridge.signal(Signal::ClientClosed);
}

/// The server stays in our process group, so that a client which ends the group ends it too.
fn start(command: &Command, run_folder: Option<&Path>) -> Result<Child, String> {
    // As a subreaper, the relay adopts the processes that the server orphans, and can still find them.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let mut process = tokio::process::Command::new(&command.program);
    process.args(&command.arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    // The run finds its processes by this variable, even if the relay is killed.
    process.envs(run_folder.map(|folder| (RUN_FOLDER, folder)));
    process.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("the program `{}` was not found", command.program),
        _ => format!("the program `{}` cannot be started: {error}", command.program),
    })
}

/// Passes on all that the server writes, and then how it ended. Returns its exit code.
async fn watch(mut child: Child, bridge: Sender) -> Option<i32> {
    let pass = |line| {
        bridge.send(Frame::Server(line));
        true
    };
    let mut reading = std::pin::pin!(read_lines(child.stdout.take()?, MAX_BODY_BYTES, pass));
    let ended = tokio::select! {
        status = child.wait() => {
            // A process that it left behind may hold its output open.
            Tree::below_this_process().kill();
            let _ = timeout(FLUSH_TIMEOUT, &mut reading).await;
            status.map_err(|error| format!("was lost: {error}"))
        }
        read = &mut reading => match read {
            Ok(()) => timeout(4 * EXIT_TIMEOUT, child.wait()).await.ok().and_then(Result::ok).ok_or("closed its output".into()),
            Err(error) => Err(format!("could not be read: {error}")),
        },
    };
    let failed = !ended.as_ref().is_ok_and(ExitStatus::success);
    let (how, code) = match ended.map(|status| (status.code(), status.signal().unwrap_or_default())) {
        Ok((Some(code), _)) => (format!("exited with code {code}"), code),
        Ok((None, signal)) => (format!("was ended by signal {signal}"), 128 + signal),
        Err(how) => (how, 1),
    };
    bridge.signal(Signal::ServerEnded { how, failed });
    Some(code)
}

/// Ends the server and all that it started. Returns its exit code, if it had ended by itself.
async fn end_server(watching: Option<JoinHandle<Option<i32>>>) -> Option<i32> {
    let mut watching = watching?;
    let tree = Tree::below_this_process();
    // The watcher reports the server's exit just before it returns, so give it a moment.
    let code = timeout(Duration::from_millis(50), &mut watching).await;
    if code.is_err() {
        tree.signal(ProcessSignal::TERM);
        if timeout(EXIT_TIMEOUT, &mut watching).await.is_err() {
            watching.abort();
            let _ = watching.await;
        }
    }
    tree.kill();
    code.ok()?.ok()?
}
