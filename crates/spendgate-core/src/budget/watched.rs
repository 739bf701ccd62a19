//! What was seen of the connections that a run's processes made by themselves.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub calls: BTreeSet<DirectCall>,
    pub to_replayed_hosts: BTreeSet<DirectCall>,
    /// The run was live, so its calls were not stopped.
    pub were_let_through: bool,
    /// What was not watched, and why.
    pub gaps: BTreeSet<String>,
    /// A program such as sudo, which the watch kept from running as another user.
    pub denied_privileges: Option<String>,
}

impl Watched {
    pub fn not(what: String) -> Self {
        Self { gaps: [what].into(), ..Self::default() }
    }
}

/// An attempt to reach a host without the proxy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirectCall {
    pub host: String,
    /// `None` if it got no further than looking the host up.
    pub port: Option<u16>,
    pub caller: Caller,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub program: String,
    /// The case that was running, if only one was.
    pub case: Option<String>,
}
