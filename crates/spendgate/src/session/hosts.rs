//! Whether a run may reach a host that serves no model.

use std::sync::{MutexGuard, PoisonError};

use spendgate_core::budget::{HostGuard, HostRule, OtherHosts, is_loopback};

use super::Session;

/// What is to become of a connection to another host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostRoute {
    /// Its requests go to `Session::call_host`.
    Replayed,
    Live,
    Refused(String),
}

#[doc(hidden)]
impl Session {
    /// Whether the run must see the agent's traffic to every host.
    pub fn watches_hosts(&self) -> bool {
        !self.plan().scenario.replay_hosts.is_empty() || self.is_in_a_sweep()
    }

    pub fn is_in_a_sweep(&self) -> bool {
        self.plan().host_guard != HostGuard::Off
    }

    /// Decides on a host that the agent is about to call, and takes note of it.
    pub fn route_host(&self, host: &str, port: u16) -> HostRoute {
        match self.plan().scenario.host_rule(host, port) {
            HostRule::Replayed { .. } => return HostRoute::Replayed,
            HostRule::Live if is_loopback(host) => {}
            HostRule::Live => _ = self.other_hosts().live.insert(host.to_owned()),
            HostRule::Unlisted => {
                self.other_hosts().unlisted.insert(host.to_owned());
                if self.plan().host_guard == HostGuard::Refuse {
                    return HostRoute::Refused(format!(
                        "{host} is in neither `replay_hosts` nor `live_hosts`"
                    ));
                }
            }
        }
        HostRoute::Live
    }

    /// Whether a request that no recording answers must be kept from a host, as it is in a sweep unless that is live.
    pub fn withholds_from(&self, host: &str, port: u16) -> bool {
        let plan = self.plan();
        let is_withheld =
            plan.host_guard != HostGuard::Off && plan.scenario.host_rule(host, port) != HostRule::Live;
        if is_withheld {
            self.other_hosts().withheld.insert(host.to_owned());
        }
        is_withheld
    }

    /// Takes note of a call that could not be carried, after which the run does not pass.
    pub fn refuse_host(&self, why: &str, fix: &str) {
        self.other_hosts().refused.insert((why.to_owned(), fix.to_owned()));
    }

    pub(crate) fn other_hosts(&self) -> MutexGuard<'_, OtherHosts> {
        self.shared.common.other_hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
