//! Decides what becomes of each line between one client and one server.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use spendgate::Session;
use spendgate::internal::{McpAnswer, McpServer};
use spendgate_core::ledger::mcp::ProblemKind;
use spendgate_core::util::text;
use spendgate_wire::mcp::{Answer, Id, Message, Request};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::link::{Frame, Link, Sender, Signal};
use crate::output;

/// How long a server has to exit once its input is closed. Clients wait about two seconds.
const GRACE: Duration = Duration::from_millis(1500);
/// How long a server has to exit if it still has a request to answer.
const GRACE_WHILE_ANSWERING: Duration = Duration::from_secs(8);

/// The command that each name was first seen with.
pub(super) type Commands = Mutex<HashMap<String, String>>;

/// A request that the server has not answered.
struct Owed {
    request: Request,
    waiting: oneshot::Sender<(Answer, Vec<u8>)>,
}

struct Bridge {
    server: McpServer,
    relay: Sender,
    owed: Mutex<BTreeMap<Id, Owed>>,
}

pub(super) async fn run(mut link: Link, session: Option<Session>, commands: Arc<Commands>) {
    let Some(Frame::Signal(Signal::Hello(hello))) = link.frames.recv().await else { return };
    let server = McpServer { name: hello.name, session, max_result_bytes: hello.max_result_bytes };
    hello.credentials.iter().for_each(|(name, value)| server.keep_secret(name, value));
    let bridge = Bridge { server, relay: link.sender.clone(), owed: Mutex::default() };
    if *lock(&commands).entry(bridge.server.name.clone()).or_insert(hello.command.clone()) != hello.command {
        bridge.report(ProblemKind::SharedName, "is the name of two different commands".into());
    }
    if !bridge.server.is_replayed() {
        bridge.relay.signal(Signal::StartServer);
    }
    let failed = bridge.carry(&mut link).await;
    bridge.report_owed();
    bridge.relay.signal(Signal::Quit { failed });
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bridge {
    /// Forwards lines until one side ends. Returns true if the relay must fail, whatever its server did.
    async fn carry(&self, link: &mut Link) -> bool {
        let mut answering: FuturesUnordered<BoxFuture<'_, (Id, bool)>> = FuturesUnordered::new();
        let mut cancels: HashMap<Id, AbortHandle> = HashMap::new();
        let mut closed_at: Option<Instant> = None;
        loop {
            if closed_at.is_some() && self.server.is_replayed() && answering.is_empty() {
                return false;
            }
            let owes = self.first_owed().is_some();
            let deadline = closed_at.map(|at| at + if owes { GRACE_WHILE_ANSWERING } else { GRACE });
            // Requests go first, so that every line leaves in the order in which it came.
            let frame = tokio::select! {
                biased;
                Some((id, crashed)) = answering.next() => {
                    if crashed {
                        lock(&self.owed).clear();
                        return true;
                    }
                    cancels.remove(&id);
                    continue;
                }
                frame = link.frames.recv() => frame,
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return owes,
            };
            match frame {
                Some(Frame::Client(line)) => match Message::read(&line) {
                    Message::Request(request) => {
                        let id = request.id.clone();
                        let (cancel, registration) = AbortHandle::new_pair();
                        cancels.insert(id.clone(), cancel);
                        let answer = Abortable::new(self.answer(request, line), registration);
                        answering.push(answer.map(|crashed| (id, crashed == Ok(true))).boxed());
                    }
                    other => {
                        if let Message::Cancelled(id) = &other {
                            cancels.remove(id).iter().for_each(AbortHandle::abort);
                        }
                        self.pass_to_server(&other, line);
                    }
                },
                Some(Frame::Server(line)) => self.take_from_server(line),
                Some(Frame::Signal(Signal::ClientClosed)) => {
                    closed_at = Some(Instant::now());
                    self.relay.signal(Signal::CloseServer);
                }
                Some(Frame::Signal(Signal::Quit { .. })) | None => return true,
                Some(Frame::Signal(signal)) => {
                    self.note_end(signal, closed_at.is_some());
                    while let Some(Some(_)) = answering.next().now_or_never() {}
                    return false;
                }
            }
        }
    }

    /// Answers one request. Returns true if the server must appear to have crashed.
    async fn answer(&self, request: Request, line: Vec<u8>) -> bool {
        let mut original = None;
        let forward = async {
            let (waiting, answered) = oneshot::channel();
            lock(&self.owed).insert(request.id.clone(), Owed { request: request.clone(), waiting });
            self.relay.send(Frame::Server(line));
            let (answer, line) = answered.await.map_err(|_| "the server ended before it answered")?;
            original = Some(line);
            Ok(answer)
        };
        let line = match self.server.answer(&request, forward).await {
            McpAnswer::Unchanged => original,
            McpAnswer::Made(answer) | McpAnswer::RateLimited(answer, _) => {
                Some(answer.to(&request.id).into())
            }
            McpAnswer::Crash => return true,
        };
        if let Some(line) = line {
            self.relay.send(Frame::Client(line));
        }
        false
    }

    fn pass_to_server(&self, message: &Message, line: Vec<u8>) {
        match message {
            Message::Batch { calls_tools } => self.server.report_batch(*calls_tools),
            Message::Cancelled(id) => {
                if let Some(owed) = lock(&self.owed).remove(id).filter(|owed| !owed.request.is_probe()) {
                    let what =
                        format!("had not answered {} when the client cancelled it", owed.request.label());
                    self.report(ProblemKind::Hung, what);
                }
            }
            _ => {}
        }
        self.relay.send(Frame::Server(line));
    }

    fn take_from_server(&self, line: Vec<u8>) {
        match Message::read(&line) {
            Message::Response { id, answer } => {
                if let Some(owed) = lock(&self.owed).remove(&id) {
                    let _ = owed.waiting.send((answer, line));
                    return;
                }
            }
            Message::Stray if !line.trim_ascii().is_empty() => {
                let what = format!("printed a line that is not JSON-RPC: {}", String::from_utf8_lossy(&line));
                self.report(ProblemKind::StrayLine, what);
            }
            _ => {}
        }
        self.relay.send(Frame::Client(line));
    }

    fn note_end(&self, signal: Signal, was_asked_to: bool) {
        match (signal, self.first_owed()) {
            (Signal::ServerAbsent(what), _) => self.server.report(ProblemKind::Absent, what),
            (Signal::ServerEnded { how, .. }, Some(owed)) => {
                self.report(ProblemKind::Died, format!("{how} before it answered {owed}"));
            }
            (Signal::ServerEnded { how, failed }, None) if failed || !was_asked_to => {
                self.report(ProblemKind::Died, how)
            }
            _ => {}
        }
        lock(&self.owed).clear();
    }

    fn first_owed(&self) -> Option<String> {
        lock(&self.owed).values().find(|owed| !owed.request.is_probe()).map(|owed| owed.request.label())
    }

    fn report_owed(&self) {
        if let Some(owed) = self.first_owed() {
            self.report(ProblemKind::Hung, format!("never answered {owed}"));
        }
        lock(&self.owed).clear();
    }

    /// Reports a problem with the server. Outside a run there is no report, so it goes to stderr.
    fn report(&self, kind: ProblemKind, what: String) {
        if self.server.session.is_none() {
            let what = text::excerpt(&spendgate::internal::Project::scrubber().scrub(&what), 300);
            output::to_stderr(text::printable(&format!("spendgate: MCP server {} {what}", self.server.name)));
        }
        self.server.report(kind, what);
    }
}

impl Drop for Bridge {
    /// A run may end while its server hangs.
    fn drop(&mut self) {
        self.report_owed();
    }
}
