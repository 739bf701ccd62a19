//! Decides on each connection whose host is known, and collects what the watch has seen of one run.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use spendgate::internal::{HostRoute, Worker};
use spendgate_core::budget::{Caller, DirectCall, HostPattern, HostRule, Watched};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::greeting::Greeting;
use super::names::{self, addresses_of, literal};
use super::process::Process;
use super::rules::{Rules, is_of_this_machine};

/// How long the end of a run waits for a connection that has said nothing yet.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How many lookups of other hosts are kept, to name an address by.
const MAX_LOOKUPS: usize = 64;

pub(super) struct Observer {
    pub(super) rules: Rules,
    pub(super) has_seen_a_connection: AtomicBool,
    watched: Mutex<Watched>,
    /// The hosts that were looked up, each with the first process that did so.
    lookups: Mutex<BTreeMap<String, Caller>>,
    /// Each connection holds this until its host is known.
    undecided: Arc<RwLock<()>>,
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Observer {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            watched: Mutex::new(Watched { were_let_through: rules.is_live, ..Watched::default() }),
            rules,
            has_seen_a_connection: AtomicBool::new(false),
            lookups: Mutex::default(),
            undecided: Arc::default(),
        }
    }

    pub(super) fn caller(&self, process: Process) -> Caller {
        Caller { program: process.program(), case: Worker::of(&self.rules.session, 0).running_case() }
    }

    /// Keeps the run from being summed up while the result is held.
    pub(super) fn hold(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.undecided.clone().try_read_owned().ok()
    }

    /// Notes a call that went round the proxy, and says whether to stop it.
    pub(super) fn note_call(&self, host: &str, port: u16, caller: Caller) -> bool {
        let is_to_a_model = self.rules.is_for_models(host, port);
        locked(&self.watched).calls.insert(DirectCall {
            host: host.into(),
            port: Some(port),
            is_to_a_model,
            caller,
        });
        !self.rules.is_live
    }

    /// Notes a connection on which something has been said, and says whether to stop it.
    pub(super) async fn note_connection(&self, to: SocketAddr, greeting: &Greeting, caller: Caller) -> bool {
        let Rules { scenario, session, .. } = &self.rules;
        let port = greeting.port.unwrap_or(to.port());
        let name = match &greeting.host {
            Some(host) if greeting.port.is_some() || literal(host).is_none() => Some(host.clone()),
            _ => names::having(to.ip(), self.rules.upstreams_at(port)).await.into_iter().next(),
        };
        let is_named = name.is_some();
        let host = name.unwrap_or_else(|| names::as_host(to.ip()));
        if self.rules.is_for_models(&host, port) {
            return self.note_call(&host, port, caller);
        }
        // A server on this machine is called for real, unless the hosts file makes it stand in for another.
        let stands_in = self.rules.hosts_file.contains(&(to.ip().to_canonical(), host.clone()));
        if is_of_this_machine(to.ip()) && greeting.port.is_none() && !stands_in {
            return false;
        }
        // Only HTTP can be replayed. Under `*`, a database is called as it always was.
        let is_listed = scenario.host_rule(&host, port) == HostRule::Replayed { is_named: true };
        if greeting.is_http || (greeting.is_tls && (is_listed || port == 443)) {
            return match session.route_host(&host, port) {
                HostRoute::Live => false,
                HostRoute::Refused(_) => true,
                HostRoute::Replayed => {
                    self.note_call(&host, port, caller) || session.withholds_from(&host, port)
                }
            };
        }
        if !session.is_in_a_sweep() {
            return false;
        }
        let host = if is_named { host } else { self.name_of(to).await };
        session.withholds_from(&host, port)
    }

    /// The name by which a client is likely to have found an address. One that the scenario allows comes first.
    async fn name_of(&self, to: SocketAddr) -> String {
        let Rules { scenario, hosts_file, .. } = &self.rules;
        let listed = scenario.live_hosts.iter().filter_map(HostPattern::domain).map(str::to_owned);
        let in_file = hosts_file.iter().filter(|(address, _)| *address == to.ip().to_canonical());
        let looked_up = Vec::from_iter(locked(&self.lookups).keys().cloned());
        let likely = Vec::from_iter(listed.chain(looked_up).chain(in_file.map(|(_, name)| name.clone())));
        let mut names = names::having(to.ip(), likely).await;
        names.push(names::as_host(to.ip()));
        let allowed = names.iter().position(|name| scenario.host_rule(name, to.port()) == HostRule::Live);
        names.swap_remove(allowed.unwrap_or(0))
    }

    pub(super) fn note_lookup(&self, host: String, process: Process) {
        if self.rules.is_name_for_models(&host) || locked(&self.lookups).len() < MAX_LOOKUPS {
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
            if self.rules.is_name_for_models(&host)
                && watched.calls.iter().all(|call| call.host != host)
                && addresses_of(&host, 0).await.is_empty()
            {
                watched.calls.insert(DirectCall { host, port: None, is_to_a_model: true, caller });
            }
        }
        watched
    }
}
