//! The two names that a tool can have: the one that models use, and its own.

use std::collections::{BTreeSet, HashMap};

/// For each name that models use, the name under which that tool ran. MCP clients put the server's before it.
pub(crate) fn own_names<'a>(
    asked: impl Iterator<Item = &'a str>,
    ran: impl Iterator<Item = &'a str>,
) -> HashMap<&'a str, &'a str> {
    let (asked, ran): (BTreeSet<&str>, BTreeSet<&str>) = (asked.collect(), ran.collect());
    let own = |name: &'a str| {
        let mut endings = name.match_indices(['_', '.', '-', '/', ':']).map(|(index, _)| &name[index + 1..]);
        let behind_prefix = || endings.find(|ending| ran.contains(ending) && !asked.contains(ending));
        Some((name, ran.get(name).copied().or_else(behind_prefix)?))
    };
    asked.iter().copied().filter_map(own).collect()
}
