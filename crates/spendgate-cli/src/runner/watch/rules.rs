//! Which destinations a run's processes must reach through the proxy.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use spendgate_core::budget::Scenario;

use crate::proxy::{Upstreams, hosts};

const WEB_PORTS: [u16; 2] = [80, 443];
/// A call may also go out through the user's own proxy.
const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];

pub(in crate::runner) struct Rules {
    upstreams: Arc<Upstreams>,
    /// The ports at which a connection is read for the name of its host.
    read_ports: BTreeSet<u16>,
    intercepts: bool,
    /// A live run may call a provider, so there a direct call is only noted.
    pub(super) is_live: bool,
}

/// The address that a host stands for with no lookup.
pub(super) fn literal(host: &str) -> Option<IpAddr> {
    if host == "localhost" {
        Some(Ipv4Addr::LOCALHOST.into())
    } else {
        host.trim_matches(['[', ']']).parse().ok()
    }
}

/// Whether two addresses lead to one place. Those that stand for `localhost` all do.
pub(super) fn is_same_place(a: IpAddr, b: IpAddr) -> bool {
    let plain = |address: IpAddr| match address.to_canonical() {
        address if address.is_unspecified() || (address.is_ipv6() && address.is_loopback()) => {
            Ipv4Addr::LOCALHOST.into()
        }
        address => address,
    };
    plain(a) == plain(b)
}

impl Rules {
    /// `variables` are those that the command gets beside our own environment.
    pub(in crate::runner) fn new(
        upstreams: Arc<Upstreams>,
        scenario: &Scenario,
        variables: &[(String, String)],
        is_live: bool,
    ) -> Self {
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let proxies = inherited
            .chain(variables.iter().cloned())
            .filter(|(name, _)| PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name)))
            .filter_map(|(_, url)| hosts::host_and_port(&url.parse().ok()?));
        let named = upstreams.addresses().filter(|(host, _)| literal(host).is_none());
        let read_ports = proxies.chain(named).map(|(_, port)| port).chain(WEB_PORTS).collect();
        Self { upstreams, read_ports, intercepts: scenario.intercepts(), is_live }
    }

    pub(super) fn is_read(&self, port: u16) -> bool {
        self.read_ports.contains(&port)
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
        self.upstreams.is_for_models(host, port) || self.upstreams_at(port).iter().any(|own| own == host)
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
        local.map(|(_, port)| port).chain(self.intercepts.then_some(443)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_address_leads_to_its_place() {
        for (a, b, expected) in [
            ("localhost", "[::1]", true),
            ("127.0.0.1", "0.0.0.0", true),
            ("127.0.0.1", "::ffff:127.0.0.1", true),
            ("192.0.2.7", "::ffff:192.0.2.7", true),
            ("127.0.0.1", "127.0.0.2", false),
            ("192.0.2.7", "localhost", false),
        ] {
            assert_eq!(is_same_place(literal(a).unwrap(), literal(b).unwrap()), expected, "{a} and {b}");
        }
    }
}
