//! Collects what the watch has seen of one run.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use spendgate::Session;
use spendgate::internal::{HostRoute, Worker};
use spendgate_core::budget::{Caller, DirectCall, Watched};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::process::Process;
use super::rules::Rules;

const MAX_LOOKUP: Duration = Duration::from_secs(5);
/// How long the end of a run waits for a connection that has said nothing yet.
const MAX_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Observer {
    pub(super) rules: Rules,
    worker: Worker,
    watched: Mutex<Watched>,
    /// The model hosts that were looked up, each with the first process that did so.
    lookups: Mutex<BTreeMap<String, Caller>>,
    /// Each connection holds this until its host is known.
    undecided: Arc<RwLock<()>>,
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The addresses of a host. There are none if it cannot be looked up.
pub(super) async fn addresses_of(host: &str, port: u16) -> Vec<SocketAddr> {
    let found = tokio::time::timeout(MAX_LOOKUP, tokio::net::lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().collect()
}

impl Observer {
    pub(super) fn new(rules: Rules, session: &Session) -> Self {
        Self {
            watched: Mutex::new(Watched { were_let_through: rules.is_live, ..Watched::default() }),
            rules,
            worker: Worker::of(session, 0),
            lookups: Mutex::default(),
            undecided: Arc::default(),
        }
    }

    pub(super) fn caller(&self, process: Process) -> Caller {
        Caller { program: process.program(), case: self.worker.running_case() }
    }

    /// Keeps the run from being summed up while the result is held.
    pub(super) fn hold(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.undecided.clone().try_read_owned().ok()
    }

    /// Notes a call to a model that went round the proxy, and says whether to stop it.
    pub(super) fn note_call(&self, host: String, port: u16, caller: Caller) -> bool {
        locked(&self.watched).calls.insert(DirectCall { host, port: Some(port), caller });
        !self.rules.is_live
    }

    /// Notes a connection to a host that serves no model, and says whether to stop it.
    pub(super) fn note_other_host(&self, host: String, port: u16, caller: Caller) -> bool {
        match self.worker.session().route_host(&host, port) {
            HostRoute::Live => false,
            HostRoute::Refused(_) => true,
            HostRoute::Replayed => {
                locked(&self.watched).to_replayed_hosts.insert(DirectCall { host, port: Some(port), caller });
                !self.rules.is_live
            }
        }
    }

    pub(super) fn note_lookup(&self, host: String, process: Process) {
        if self.rules.is_name_for_models(&host) {
            let caller = self.caller(process);
            locked(&self.lookups).entry(host).or_insert(caller);
        }
    }

    pub(super) fn note_unwatched(&self, what: String) {
        locked(&self.watched).gaps.insert(what);
    }

    pub(super) fn note_privileged(&self, program: String) {
        locked(&self.watched).denied_privileges.get_or_insert(program);
    }

    pub(super) async fn finish(&self) -> Watched {
        let _ = tokio::time::timeout(MAX_WAIT, self.undecided.write()).await;
        let mut watched = locked(&self.watched).clone();
        let lookups = locked(&self.lookups).clone();
        // Where a name has an address, a connection shows whether a call followed. Elsewhere the lookup is all we get.
        for (host, caller) in lookups {
            if watched.calls.iter().all(|call| call.host != host) && addresses_of(&host, 0).await.is_empty() {
                watched.calls.insert(DirectCall { host, port: None, caller });
            }
        }
        watched
    }
}
