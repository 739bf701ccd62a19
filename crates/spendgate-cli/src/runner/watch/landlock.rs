//! What is left without seccomp. Landlock can close a port, but knows no hosts and does not tell what it has stopped.

use std::collections::BTreeSet;

use landlock::{
    AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
};

/// Returns a function that closes these ports to the thread that calls it.
pub(super) fn close(ports: BTreeSet<u16>) -> impl FnOnce() -> Result<(), String> {
    let restrict = |ports: &BTreeSet<u16>| {
        // Landlock takes only a list of what is allowed.
        let open = (0..=u16::MAX).filter(|port| !ports.contains(port));
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessNet::ConnectTcp)?
            .create()?
            .add_rules(open.map(|port| Ok::<_, RulesetError>(NetPort::new(port, AccessNet::ConnectTcp))))?
            .restrict_self()
    };
    move || {
        if ports.is_empty() {
            return Err("there is no port to close".into());
        }
        restrict(&ports).map(drop).map_err(|error| error.to_string())
    }
}
