//! Watches the connections of a run's processes, so that no call gets round the proxy.
//!
//! One thread takes on a seccomp filter and starts every process of the run, which all inherit it. The kernel then asks
//! us before each `connect`. An address does not tell which site is meant, so a connection to a web port is led through
//! this process, where its first bytes name the host. This catches mistakes, and is no sandbox for hostile code.

mod detour;
mod greeting;
mod landlock;
mod names;
mod observer;
mod process;
mod rules;
mod seccomp;
mod supervisor;

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use spendgate_core::budget::Watched;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::watch;

use self::observer::Observer;
pub(super) use self::rules::Rules;

type Order = (Command, mpsc::Sender<io::Result<Child>>);

pub(super) struct Watch {
    /// That of the current run, where forks make several under one watch.
    observer: watch::Sender<Arc<Observer>>,
    /// What cannot be watched on this machine.
    gap: Option<String>,
    /// Leads to the restricted thread. It lives as long as the run, since a child may ask to die with its parent.
    starter: Option<mpsc::Sender<Order>>,
}

impl Watch {
    pub(super) fn start(rules: Rules) -> Self {
        let (observer, current) = watch::channel(Arc::new(Observer::new(rules)));
        let mut gap = None;
        let starter = restricted_thread(supervisor::start(current)).or_else(|why| {
            let ports = observer.borrow().rules.ports_to_close();
            let closed = restricted_thread(landlock::close(ports.clone()));
            let shown = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
            let instead = if closed.is_ok() { format!("; Landlock closed these ports: {shown}") } else { String::new() };
            gap = Some(format!(
                "the command's connections, since seccomp's notifications cannot be used here ({why}){instead}"
            ));
            closed
        });
        Self { observer, gap, starter: starter.ok() }
    }

    /// Lays what the processes do from now on to another run.
    pub(super) fn turn_to(&self, rules: Rules) {
        self.observer.send_replace(Arc::new(Observer::new(rules)));
    }

    /// Whether a process of this run has connected to any server but the proxy.
    pub(super) fn has_seen_a_connection(&self) -> bool {
        self.observer.borrow().has_seen_a_connection.load(Ordering::Relaxed)
    }

    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let Some(starter) = &self.starter else { return command.spawn() };
        let (reply, spawned) = mpsc::channel();
        starter.send((command, reply)).map_err(|error| io::Error::other(error.to_string()))?;
        spawned.recv().map_err(io::Error::other)?
    }

    pub(super) async fn finish(&self) -> Watched {
        let observer = self.observer.borrow().clone();
        self.gap.iter().for_each(|gap| observer.note_unwatched(gap.clone()));
        observer.finish().await
    }
}

/// Starts a thread that restricts itself and then starts processes. The rest of this program stays free.
fn restricted_thread(
    restrict: impl FnOnce() -> Result<(), String> + Send + 'static,
) -> Result<mpsc::Sender<Order>, String> {
    let ((starter, orders), (tell, told)) = (mpsc::channel::<Order>(), mpsc::channel());
    let runtime = Handle::current();
    let serve = move || {
        let _ = tell.send(restrict());
        let _entered = runtime.enter();
        for (mut command, reply) in orders {
            let _ = reply.send(command.spawn());
        }
    };
    std::thread::Builder::new().spawn(serve).map_err(|error| error.to_string())?;
    told.recv().map_err(|error| error.to_string())?.map(|()| starter)
}
