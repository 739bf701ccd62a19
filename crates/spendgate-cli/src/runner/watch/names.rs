//! Finds the addresses of a name, and the names of an address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;

use crate::proxy::hosts;

const MAX_LOOKUP: Duration = Duration::from_secs(5);

/// The address that a host stands for with no lookup.
pub(super) fn literal(host: &str) -> Option<IpAddr> {
    if host == "localhost" {
        Some(Ipv4Addr::LOCALHOST.into())
    } else {
        host.trim_matches(['[', ']']).parse().ok()
    }
}

/// An address as a URL has it.
pub(super) fn as_host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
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

/// The addresses of a host. There are none if it cannot be looked up.
pub(super) async fn addresses_of(host: &str, port: u16) -> Vec<SocketAddr> {
    let found = tokio::time::timeout(MAX_LOOKUP, tokio::net::lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().collect()
}

/// Those of these hosts that have an address.
pub(super) async fn having(address: IpAddr, hosts: Vec<String>) -> Vec<String> {
    let found = join_all(hosts.iter().map(|host| addresses_of(host, 0))).await;
    let has_it = |all: &[SocketAddr]| all.iter().any(|own| is_same_place(own.ip(), address));
    hosts.into_iter().zip(found).filter(|(_, all)| has_it(all)).map(|(host, _)| host).collect()
}

/// The entries of a file in the form of `/etc/hosts`.
pub(super) fn in_hosts_file(text: &str) -> Vec<(IpAddr, String)> {
    let entries = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        Some(words.map(move |name| (address, hosts::normal(name))))
    });
    entries.flatten().collect()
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
