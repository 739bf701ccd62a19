//! Which destinations a run's processes must reach through the proxy, and which connections are read to tell.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use spendgate::Session;
use spendgate::internal::Worker;
use spendgate_core::budget::{HostRule, Scenario, is_loopback};

use super::names::{self, is_same_place, literal};
use crate::proxy::{Proxy, Recorders, Upstreams, hosts};

pub(super) const DNS_PORT: u16 = 53;
const WEB_PORTS: [u16; 2] = [80, 443];
/// A call may also go out through the user's own proxy.
const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];

pub(in crate::runner) struct Rules {
    upstreams: Arc<Upstreams>,
    pub(super) scenario: Scenario,
    pub(super) session: Session,
    /// The ports at which a model may be called.
    web_ports: BTreeSet<u16>,
    pub(super) proxy: SocketAddr,
    recorders: Arc<Recorders>,
    pub(super) hosts_file: Vec<(IpAddr, String)>,
    /// A live run may call a provider, so there a direct call is only noted.
    pub(super) is_live: bool,
}

/// Whether an address leads to this machine, or to the services that a cloud gives it.
pub(super) fn is_of_this_machine(address: IpAddr) -> bool {
    is_loopback(&names::as_host(address))
        || matches!(address.to_canonical(), IpAddr::V4(address) if address.is_link_local())
}

impl Rules {
    /// `variables` are those that the command gets beside our own environment.
    pub(in crate::runner) fn new(
        upstreams: Arc<Upstreams>,
        proxy: &Proxy,
        scenario: &Scenario,
        session: &Session,
        variables: &[(String, String)],
    ) -> Self {
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let proxies = inherited
            .chain(variables.iter().cloned())
            .filter(|(name, _)| PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name)))
            .filter_map(|(_, url)| hosts::host_and_port(&url.parse().ok()?));
        let named = upstreams.addresses().filter(|(host, _)| literal(host).is_none());
        Self {
            web_ports: proxies.chain(named).map(|(_, port)| port).chain(WEB_PORTS).collect(),
            upstreams,
            scenario: scenario.clone(),
            session: session.clone(),
            proxy: proxy.address(),
            recorders: proxy.recorders.clone(),
            hosts_file: names::in_hosts_file(&std::fs::read_to_string("/etc/hosts").unwrap_or_default()),
            is_live: Worker::of(session, 0).may_call_providers(),
        }
    }

    pub(super) fn is_web_port(&self, port: u16) -> bool {
        self.web_ports.contains(&port)
    }

    /// Whether a connection is read for the name of its host.
    pub(super) fn is_read(&self, to: SocketAddr) -> bool {
        let is_link_local = is_of_this_machine(to.ip()) && !is_loopback(&names::as_host(to.ip()));
        if to == self.proxy || self.recorders.is_a_door(to) || to.port() == DNS_PORT || is_link_local {
            return false;
        }
        // The proxy goes by a host's name, even if that leads to this machine.
        let is_a_stand_in = |(address, name): &(IpAddr, String)| {
            *address == to.ip().to_canonical()
                && name.contains('.')
                && !name.starts_with("localhost")
                && self.scenario.host_rule(name, to.port()) != HostRule::Live
        };
        let may_be_another_host = !is_of_this_machine(to.ip()) || self.hosts_file.iter().any(is_a_stand_in);
        self.is_web_port(to.port()) || (self.session.watches_hosts() && may_be_another_host)
    }

    /// The hosts of the upstreams that have this port.
    pub(super) fn upstreams_at(&self, port: u16) -> Vec<String> {
        self.upstreams.addresses().filter(|(_, own)| *own == port).map(|(host, _)| host).collect()
    }

    /// The host of the upstream that was given by this very address.
    pub(super) fn upstream_at(&self, to: SocketAddr) -> Option<String> {
        let is_there = |host: &String| literal(host).is_some_and(|address| is_same_place(address, to.ip()));
        self.upstreams_at(to.port()).into_iter().find(is_there)
    }

    pub(super) fn is_for_models(&self, host: &str, port: u16) -> bool {
        self.upstreams.is_for_models(host, port)
    }

    /// Whether a lookup of this name is the start of a call to a model. An upstream on a port of its own may share its
    /// name with a database.
    pub(super) fn is_name_for_models(&self, host: &str) -> bool {
        WEB_PORTS.iter().any(|&port| self.is_for_models(host, port))
    }

    /// The ports that can be closed, whatever the host, with no harm to a client that uses the proxy.
    pub(super) fn ports_to_close(&self) -> BTreeSet<u16> {
        if self.is_live {
            return BTreeSet::new();
        }
        let local = self
            .upstreams
            .addresses()
            .filter(|(host, port)| literal(host).is_some() && !WEB_PORTS.contains(port));
        local.map(|(_, port)| port).chain(self.scenario.intercepts().then_some(443)).collect()
    }
}
