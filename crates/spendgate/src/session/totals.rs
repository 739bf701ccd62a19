//! Running totals, and the session that keeps nothing else.

use std::sync::{Arc, MutexGuard, PoisonError};

use jiff::Timestamp;
use spendgate_core::cost::Totals;
use spendgate_core::{Metrics, Record, RecordKind, Source};

use super::{Plan, Session};

/// A session that keeps totals only forgets its records after this much.
const WINDOW_REQUESTS: usize = 512;
const WINDOW_BYTES: usize = 8 << 20;

impl Plan {
    pub(super) fn give_up_totals(&self) {
        self.tallies.iter().for_each(|tally| *tally.lock() = None);
    }
}

/// The latest requests of a session that keeps totals only. They show which request is a retry.
#[derive(Default)]
pub(super) struct Window {
    pub(super) part: Option<Session>,
    requests: usize,
    bytes: usize,
}

impl Session {
    /// The session that is to take a request of this size.
    pub(crate) fn current(&self, bytes: usize) -> Self {
        let Some(mut window) = self.window() else { return self.clone() };
        if window.requests >= WINDOW_REQUESTS || window.bytes >= WINDOW_BYTES {
            *window = Window::default();
        }
        (window.requests, window.bytes) = (window.requests + 1, window.bytes + bytes);
        let plan = || Plan { priced_at: Timestamp::now(), ..self.plan().clone() };
        let part = window.part.get_or_insert_with(|| Self::with(plan(), Arc::default(), None, None));
        self.passing_to(part.clone())
    }

    pub(super) fn window(&self) -> Option<MutexGuard<'_, Window>> {
        self.shared.window.as_ref().map(|window| window.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// `None` where only the whole ledger can say.
    pub(super) fn totals(&self) -> Option<Metrics> {
        self.plan().tallies.last()?.lock().as_ref().map(Totals::metrics)
    }

    fn count(&self, add: impl Fn(&mut Totals)) {
        self.plan().tallies.iter().for_each(|tally| tally.lock().iter_mut().for_each(&add));
    }

    pub(super) fn count_request(&self, record: &Record) {
        let plan = self.plan();
        if record.source != Source::Live && !record.request.breakpoints().is_empty() {
            plan.give_up_totals();
        }
        // A busy service always has a request in flight, which would leave its figures unknown for good.
        if !plan.keeps_totals_only {
            self.count(|totals| totals.open(record));
        }
    }

    /// `is_late` says that the record has been counted with an unknown bill.
    pub(super) fn count_bill(&self, record: &Record, is_late: bool) {
        if self.plan().tallies.iter().all(|tally| tally.lock().is_none()) {
            return;
        }
        let cost = self.pricing().cost(record);
        self.count(|totals| {
            if self.plan().keeps_totals_only && !is_late {
                totals.open(record);
            }
            totals.bill(record, cost);
        });
    }

    /// Counts a request that has turned out to be a retry, unless it has yet to be counted at all.
    pub(super) fn count_retry(&self, record: &Record) {
        let is_counted = !self.plan().keeps_totals_only || record.bill.usage().is_some();
        if record.kind == RecordKind::Llm && is_counted {
            self.count(Totals::add_retry);
        }
    }

    pub(super) fn count_reply(&self, record: &Record) {
        self.count(|totals| totals.deliver(record));
    }
}
