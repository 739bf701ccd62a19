//! Running totals that several parts of a session add to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use spendgate_core::cost::Totals;

/// `None` once a bill depends on the rest of the run, as that of a cached prompt does where it is played back.
#[derive(Clone)]
pub(crate) struct Tally(Arc<Mutex<Option<Totals>>>);

impl Default for Tally {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Some(Totals::default()))))
    }
}

impl Tally {
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Totals>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
