//! What the proxy notes of a run's requests, beyond its ledger.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::request::Parts;
use spendgate_core::budget::{Protocol, Unread};
use spendgate_core::util::names_a_credential;

#[derive(Default)]
pub(crate) struct Noted {
    /// The keys that were sent to a model while recording. They stay in memory.
    keys: Mutex<HashSet<String>>,
    unread: Mutex<BTreeSet<Unread>>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Noted {
    pub(super) fn note_keys(&self, head: &Parts) {
        let headers =
            head.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let query = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let credentials = headers.chain(query).filter(|(name, _)| names_a_credential(name));
        let keys = credentials.map(|(_, value)| value.trim_start_matches("Bearer").trim());
        lock(&self.keys).extend(keys.filter(|key| !key.is_empty()).map(str::to_owned));
    }

    pub(crate) fn keys(&self) -> HashSet<String> {
        lock(&self.keys).clone()
    }

    pub(super) fn note_unread(&self, protocol: Protocol, upstream: &str) {
        lock(&self.unread).insert(Unread { protocol, upstream: upstream.to_owned() });
    }

    pub(crate) fn unread(&self) -> Vec<Unread> {
        lock(&self.unread).iter().cloned().collect()
    }
}
