//! Remembers slow results, for the runs of a sweep, which need the same ones over and over.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::Digest;

/// A cache of results. It empties itself when it holds `MAX` of them, so that its memory is bounded.
#[derive(Debug)]
pub struct Memo<T, const MAX: usize>(Mutex<HashMap<Digest, T>>);

impl<T, const MAX: usize> Default for Memo<T, MAX> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, const MAX: usize> Memo<T, MAX> {
    /// Returns the result for `key`, and calls `make` if there is none yet. `key` must cover all that `make`
    /// depends on.
    pub fn get_or(&self, key: Digest, make: impl FnOnce() -> T) -> T {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(result) = known().get(&key) {
            return result.clone();
        }
        let (result, mut known) = (make(), known());
        if known.len() >= MAX {
            known.clear();
        }
        known.insert(key, result.clone());
        result
    }
}
