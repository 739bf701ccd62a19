//! What was seen of the connections that a run's processes made by themselves.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub calls: BTreeSet<DirectCall>,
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

    /// The calls that may have been made by a case.
    pub(crate) fn during(&self, case: &str) -> Self {
        let may_be_its_own = |call: &&DirectCall| call.caller.case.as_deref().is_none_or(|name| name == case);
        let calls = self.calls.iter().filter(may_be_its_own).cloned().collect();
        Self { calls, were_let_through: self.were_let_through, ..Self::default() }
    }

    pub(crate) fn stopped_a_call(&self) -> bool {
        !self.were_let_through && self.calls.iter().any(|call| call.port.is_some())
    }
}

/// An attempt to reach a host without the proxy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirectCall {
    pub host: String,
    /// `None` if it got no further than looking the host up.
    pub port: Option<u16>,
    /// If not, the host is one that the scenario replays.
    pub is_to_a_model: bool,
    pub caller: Caller,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub program: String,
    /// The case that was running, if only one was.
    pub case: Option<String>,
}
