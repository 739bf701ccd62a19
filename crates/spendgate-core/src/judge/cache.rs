//! A ledger's bills as they are compared, which must not depend on what an earlier run left in the provider's cache.

use std::collections::HashMap;
use std::sync::Arc;

use crate::budget::Run;
use crate::cost::{Estimator, PriceBook, cache};
use crate::ledger::{Charge, Ledger, Source, Usage};
use crate::replay::Recording;

#[derive(Clone)]
pub(super) struct ColdStart {
    pub(super) estimator: Arc<Estimator>,
    /// Whether the provider was seen to cache prompts unasked.
    pub(super) provider_caches: bool,
    /// The ledger as the model of the cache bills it. `None` for a file, whose own bills are taken.
    cold: Option<Arc<Ledger>>,
    /// The provider's bills without their warm start, where it had one.
    live: Option<Arc<Ledger>>,
    /// The usage of the requests that share cached text with other cases, with each write spread over its readers.
    shared: Arc<HashMap<usize, Usage>>,
}

impl ColdStart {
    /// `baseline_caches` says that the provider was seen to cache when the baseline was recorded.
    pub(super) fn of_run(run: &Run, baseline_caches: bool, book: &PriceBook) -> Self {
        let is_known_to_cache = baseline_caches && run.source == Source::Live;
        Self::of(&run.ledger, run.recording.as_deref(), run.source, is_known_to_cache, book)
    }

    /// A replay's own bills are estimates, so it learns from its recording.
    pub(super) fn of(
        ledger: &Ledger,
        recording: Option<&Recording>,
        source: Source,
        is_known_to_cache: bool,
        book: &PriceBook,
    ) -> Self {
        let estimator = recording.map_or_else(|| Arc::new(ledger.estimator()), Recording::estimator);
        let provider_caches = is_known_to_cache
            || recording.map_or_else(|| cache::shows_cache_use(ledger), Recording::shows_cache_use);
        if source == Source::Import {
            return Self { estimator, provider_caches, cold: None, live: None, shared: Arc::default() };
        }
        let simulated = cache::simulate(ledger, provider_caches, &estimator, book);
        let live = if source == Source::Live {
            cache::without_warm_start(ledger, &simulated.ledger, &estimator).map(Arc::new)
        } else {
            None
        };
        Self {
            shared: Arc::new(simulated.spread_writes()),
            cold: Some(Arc::new(simulated.ledger)),
            live,
            estimator,
            provider_caches,
        }
    }

    /// The same for one case, whose records begin at `start` in the joined ledger that this is of.
    pub(super) fn of_case(&self, start: usize, own: &Ledger) -> Self {
        let slice = |joined: Option<&Ledger>| {
            let mut ledger = own.clone();
            for (index, record) in (start..).zip(&mut ledger.records) {
                if let Some(joined) = joined {
                    record.bill = joined.records[index].bill.clone();
                }
                if let Some((usage, charge)) = self.shared.get(&index).zip(record.bill.charges.first_mut()) {
                    charge.usage = *usage;
                }
            }
            Arc::new(ledger)
        };
        let shares = (start..start + own.records.len()).any(|index| self.shared.contains_key(&index));
        Self {
            estimator: self.estimator.clone(),
            provider_caches: self.provider_caches,
            cold: Some(slice(self.cold.as_deref())),
            live: (self.live.is_some() || shares).then(|| slice(self.live.as_deref())),
            shared: Arc::default(),
        }
    }

    /// Bills the writes to the cache that `other` does not have as reads.
    pub(super) fn write_no_more_than(&mut self, other: &Self) {
        let writes = |ledger: &Ledger| {
            ledger.records.iter().map(|record| record.bill.main_usage().cache_write_tokens).sum()
        };
        if let Some((own, other)) = self.cold.as_mut().zip(other.cold()) {
            read_instead_of_writing(Arc::make_mut(own), writes(other));
        }
    }

    /// Bills all writes to the cache as reads.
    pub(super) fn write_nothing(&mut self) {
        if let Some(own) = &mut self.cold {
            read_instead_of_writing(Arc::make_mut(own), 0);
        }
    }

    /// `None` where that is the ledger itself.
    pub(super) fn cold(&self) -> Option<&Ledger> {
        self.cold.as_deref()
    }

    /// What is compared: a real model's bills without their warm start, or else the run from cold. `None` where that
    /// is the ledger itself.
    pub(super) fn compared(&self, has_real_model: bool) -> Option<&Ledger> {
        self.shared_compared(has_real_model).map(Arc::as_ref)
    }

    /// The same, for one who keeps it.
    pub(super) fn shared_compared(&self, has_real_model: bool) -> Option<&Arc<Ledger>> {
        if has_real_model { self.live.as_ref() } else { self.cold.as_ref() }
    }
}

/// Bills a ledger's writes to the cache as reads, but for the first `kept` tokens.
pub(super) fn read_instead_of_writing(ledger: &mut Ledger, mut kept: u64) {
    for Charge { usage, .. } in ledger.records.iter_mut().filter_map(|record| record.bill.charges.first_mut())
    {
        let written = usage.cache_write_tokens.min(kept);
        kept -= written;
        usage.cache_read_tokens += usage.cache_write_tokens - written;
        usage.cache_write_tokens = written;
        usage.long_cache_write_tokens = usage.long_cache_write_tokens.min(written);
    }
}
