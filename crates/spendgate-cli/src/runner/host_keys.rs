//! The keys of the hosts that a scenario replays.

use spendgate::internal::{LoadedScenario, RunOptions};
use spendgate_core::util::DUMMY_KEY;

use super::Launch;
use super::env_file::EnvFile;

/// Where a recording may answer, gives a dummy to each variable that held such a key and is not set, since a service's
/// client may refuse to start without one.
pub(super) fn prepare(launch: &mut Launch, loaded: &LoadedScenario, file: &EnvFile, options: &RunOptions) {
    if loaded.scenario.replay_hosts.is_empty() {
        return;
    }
    // A replay has a dummy for each of the scenario's `keys`, so the recording must not have their values.
    let keys = loaded.scenario.keys.as_deref().unwrap_or_default();
    let named = launch.scrubber.variables().iter().filter(|(name, _)| keys.contains(name));
    for value in Vec::from_iter(named.map(|(_, value)| value.clone())) {
        launch.scrubber.add(&value);
    }
    if !options.live || options.only_stale {
        let unset = loaded.host_key_variables().into_iter().filter(|name| !file.is_set(name));
        launch.variables.extend(unset.map(|name| (name, DUMMY_KEY.to_owned())));
    }
}
