//! Makes a run as a fork of a pytest that has already imported and collected the suite.
//!
//! A client that is made at import holds the proxy's address and certificate. So each such pytest, a *fork server*, has
//! a *lane* of its own: a run folder, a port, a certificate authority and a watch, which serve one run at a time.
//! Whatever arrives there belongs to that run. A lane's first run starts as any other, and goes on as a fresh process
//! if its pytest turns out not to be safe to fork.

mod safety;
mod server;

use std::collections::HashSet;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) use server::Agent;
use server::Server;
use spendgate::internal::LoadedScenario;

use super::Launch;
use crate::proxy::{Interceptor, Proxy};

/// What a launch keeps from one run to the next.
#[derive(Default)]
pub(super) struct Lane {
    socket: Option<TcpListener>,
    pub(super) interceptor: Option<Arc<Interceptor>>,
    /// It is here between runs.
    server: Option<Server>,
    setback: Option<Setback>,
}

/// Why a scenario's runs are not forked from now on.
enum Setback {
    /// Its pytest ended with no offer to fork, as with xdist or an older plugin.
    NoOffer,
    /// Holds the reason, in words.
    Unsafe(String),
    /// The fork or its server broke down, so the run says nothing of the agent.
    Lost,
}

impl Lane {
    /// The socket of the earlier runs, without the connections that the last one left waiting.
    pub(super) fn socket(&self) -> Option<tokio::net::TcpListener> {
        let socket = self.socket.as_ref()?;
        while socket.accept().is_ok() {}
        socket.try_clone().and_then(tokio::net::TcpListener::from_std).ok()
    }

    pub(super) fn keep(&mut self, proxy: &Proxy, interceptor: Option<Arc<Interceptor>>) {
        self.socket = proxy.listener.as_fd().try_clone_to_owned().ok().map(TcpListener::from);
        self.interceptor = interceptor;
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.server.take().into_iter().for_each(Server::dismiss);
    }
}

/// The lanes that no run is using.
#[derive(Default)]
pub(super) struct Lanes(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the name of its scenario, and the one used last at the end.
    idle: Vec<(String, Lane, Launch)>,
    /// The scenarios that have had a setback.
    given_up: HashSet<String>,
}

/// What is to be done once a run has left its lane.
#[derive(Default)]
pub(super) struct Left {
    pub(super) must_run_again: bool,
    pub(super) note: Option<String>,
}

impl Lanes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn can_fork(&self, loaded: &LoadedScenario) -> bool {
        // Elsewhere there is no `/proc` to inspect a process by, and macOS's own libraries break in a fork.
        cfg!(target_os = "linux")
            && safety::allows_forks(&loaded.scenario)
            && !self.state().given_up.contains(&loaded.name)
    }

    pub(super) fn take(&self, scenario: &str, is_watched: bool) -> Option<(Lane, Launch)> {
        let idle = &mut self.state().idle;
        idle.retain(|(_, lane, _)| !lane.server.as_ref().is_some_and(Server::is_too_old));
        let fits = |(name, _, launch): &(String, Lane, Launch)| {
            name == scenario && launch.must_be_watched == is_watched
        };
        let (_, lane, launch) = idle.remove(idle.iter().rposition(fits)?);
        Some((lane, launch))
    }

    /// Keeps a lane that can serve another run, and no more than `most` in all. Any other launch ends here.
    pub(super) fn give_back(&self, scenario: &str, launch: Launch, mut lane: Lane, most: usize) -> Left {
        let mut state = self.state();
        if let Some(setback) = lane.setback.take() {
            let is_news = state.given_up.insert(scenario.to_owned());
            state.idle.retain(|(name, ..)| name != scenario);
            let why = match &setback {
                Setback::NoOffer => None,
                Setback::Unsafe(why) => Some(launch.scrubber.scrub(why)),
                Setback::Lost => Some("a fork of it broke down".to_owned()),
            };
            return Left {
                must_run_again: matches!(setback, Setback::Lost),
                note: why.filter(|_| is_news).map(|why| {
                    format!("Each run of {scenario} starts pytest anew, which is slower, since {why}.")
                }),
            };
        }
        if lane.server.as_ref().is_some_and(Server::has_left_a_file) {
            state.idle.retain(|(name, ..)| name != scenario);
        } else if lane.server.as_mut().is_some_and(|server| server.clear().is_ok()) {
            state.idle.push((scenario.to_owned(), lane, launch));
            let surplus = state.idle.len().saturating_sub(most);
            state.idle.drain(..surplus);
        }
        Left::default()
    }
}
