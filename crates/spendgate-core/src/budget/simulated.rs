//! Works a baseline's simulated figures out again from its recording, so that a better model of the prompt cache
//! moves both sides of a comparison alike.

use super::{Baseline, Figures};
use crate::cost::{PriceBook, Pricing, cache};
use crate::ledger::Ledger;
use crate::replay::Recording;

impl Baseline {
    /// Takes these requests for those that its figures are of, if they are, and it has none yet.
    pub fn explained_by(self, requests: &Recording) -> Self {
        let fits = self.requests.is_none() && self.bill.has_usage_of(requests.ledger());
        if fits { Self { requests: Some(requests.shared_ledger()), ..self } } else { self }
    }

    pub fn simulated_again(self, recording: &Recording, book: &PriceBook) -> Self {
        let (ledger, pricing) = (recording.ledger(), Pricing { book, date: self.priced_at });
        let provider_caches = cache::shows_cache_use(ledger);
        if !provider_caches && ledger.model_requests().all(|record| record.request.breakpoints().is_empty()) {
            return self;
        }
        let (mut new, estimator) = (self.repriced(pricing), ledger.estimator());
        let cold = cache::from_cold(ledger, provider_caches, &estimator, book);
        let measured = |ledger: &Ledger| Figures::of_ledger(ledger, pricing);
        if self.bill.has_usage_of(ledger) {
            let mut billed =
                measured(cache::without_warm_start(ledger, &cold, &estimator).as_ref().unwrap_or(ledger));
            let mut figures = measured(&cold);
            // A recording has no times.
            for metrics in [&mut billed.metrics, &mut figures.metrics] {
                metrics.latency_median = self.bill.metrics.latency_median;
                metrics.latency_p95 = self.bill.metrics.latency_p95;
            }
            (new.cold, new.billed) = (Some(figures), Some(Box::new(billed)));
        } else if self.format == 1 {
            // It accepted a changed run, whose requests are not stored. The recorded ones show how far the rules moved.
            let then = cache::from_cold_in_format_1(ledger, provider_caches, &estimator);
            let [from, to] = [&then, &cold].map(|ledger| Figures::of_ledger(ledger, pricing));
            let mut figures = new.cold().clone();
            new.parts.scale_dollars(figures.shift_cache(&from, &to, pricing));
            new.cold = Some(figures);
        }
        new
    }
}
