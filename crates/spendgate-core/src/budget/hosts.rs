//! Hosts other than models': which are replayed, which are called for real, and which a run has reached.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, de};

use crate::util::{Scrubber, text};

/// An entry of `replay_hosts` or `live_hosts`: a host, with or without a port. `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(inline, description = "A host, in which `*` stands for any text.", with = "String")
)]
pub struct HostPattern(String);

impl<'de> Deserialize<'de> for HostPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        let pattern = written.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_of_a_host = |c: char| c.is_ascii_alphanumeric() || "*.-_:[]".contains(c);
        if pattern.is_empty() || pattern.starts_with('.') || !pattern.chars().all(is_of_a_host) {
            return Err(de::Error::custom(format!(
                "`{}` is not a host; write only its name, like \"api.shop.test\" or \"*.shop.test\"",
                Scrubber::default().scrub(&written)
            )));
        }
        Ok(Self(pattern))
    }
}

impl HostPattern {
    fn fits(&self, host: &str, port: u16) -> bool {
        text::glob(&self.0, host) || text::glob(&self.0, &format!("{host}:{port}"))
    }

    fn is_any(&self) -> bool {
        self.0 == "*"
    }

    /// The narrowest domain or address that holds every host which fits. `None` if there is none.
    pub fn domain(&self) -> Option<&str> {
        let host = match self.0.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => host,
            _ => &self.0,
        };
        let Some((_, fixed)) = host.rsplit_once('*') else { return Some(host) };
        let (_, domain) = fixed.split_once('.')?;
        domain.contains(|c: char| c.is_ascii_alphabetic()).then_some(domain)
    }
}

/// What a scenario says of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostRule {
    /// `is_named` says that more than a bare `*` covers it.
    Replayed {
        is_named: bool,
    },
    Live,
    Unlisted,
}

pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical());
    address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
        || host == "localhost"
        || host.ends_with(".localhost")
}

fn is_spared(host: &str) -> bool {
    let lines = include_str!("spared_hosts.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).any(|pattern| text::glob(pattern, host))
}

impl HostRule {
    pub(super) fn of(
        host: &str,
        port: u16,
        replay_hosts: &[HostPattern],
        live_hosts: &[HostPattern],
    ) -> Self {
        let replayed = || replay_hosts.iter().filter(|pattern| pattern.fits(host, port));
        if is_loopback(host) || live_hosts.iter().any(|pattern| pattern.fits(host, port)) {
            Self::Live
        } else if replayed().any(|pattern| !pattern.is_any()) {
            Self::Replayed { is_named: true }
        } else if is_spared(host) {
            Self::Live
        } else if replayed().next().is_some() {
            Self::Replayed { is_named: false }
        } else {
            Self::Unlisted
        }
    }
}

/// How a run that is one of a sweep is kept from repeating an effect on an unlisted host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostGuard {
    #[default]
    Off,
    /// The host is called, as in a gate, and the sweep ends with this run.
    Watch,
    Refuse,
}

/// What a run did with other hosts, apart from the calls in its ledger.
#[derive(Clone, Debug, Default)]
pub struct OtherHosts {
    /// The hosts beyond this machine that were called for real, as the scenario says.
    pub live: BTreeSet<String>,
    pub unlisted: BTreeSet<String>,
    /// The hosts to which a sweep would have sent a write that no recording answers.
    pub withheld: BTreeSet<String>,
    /// The calls that spendgate could not carry: what happened, and what to do about it.
    pub refused: BTreeSet<(String, String)>,
}

impl OtherHosts {
    /// Whether a sweep could go on only by repeating real effects that nobody has asked for.
    pub fn stop_a_sweep(&self) -> bool {
        !self.unlisted.is_empty() || !self.withheld.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Scenario;

    fn scenario(text: &str) -> Scenario {
        Scenario::parse(text, &Scenario::default()).unwrap()
    }

    #[test]
    fn live_wins_and_a_name_wins_over_being_spared() {
        let (any, named) = (HostRule::Replayed { is_named: false }, HostRule::Replayed { is_named: true });
        let all = "replay_hosts = ['*']\nlive_hosts = ['*.staging.test', 'db.test:6333']";
        for (text, host, port, rule) in [
            (all, "search.test", 443, any),
            (all, "shop.staging.test", 443, HostRule::Live),
            (all, "db.test", 6333, HostRule::Live),
            (all, "db.test", 443, any),
            (all, "127.0.0.2", 80, HostRule::Live),
            (all, "[::1]", 80, HostRule::Live),
            (all, "localhost.test", 80, any),
            (all, "pypi.org", 443, HostRule::Live),
            (all, "pypi.org.test", 443, any),
            ("replay_hosts = ['PyPI.org']", "pypi.org", 443, named),
            ("replay_hosts = ['localhost']", "localhost", 443, HostRule::Live),
            ("replay_hosts = ['*.shop.test']", "shop.test", 443, HostRule::Unlisted),
        ] {
            assert_eq!(scenario(text).host_rule(host, port), rule, "{host}:{port} under {text}");
        }
    }

    #[test]
    fn a_pattern_lies_within_its_domain() {
        for (pattern, domain) in [
            ("api.shop.test:8443", Some("api.shop.test")),
            ("*.shop.test", Some("shop.test")),
            ("api-*-eu.shop.test", Some("shop.test")),
            ("[fd00::1]", Some("[fd00::1]")),
            ("10.*.0.1", None),
            ("shop.*", None),
            ("*", None),
        ] {
            assert_eq!(HostPattern(pattern.into()).domain(), domain, "{pattern}");
        }
    }
}
