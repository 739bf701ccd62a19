//! Exports a session's records as Prometheus metrics.

use std::sync::{Arc, OnceLock};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry};
use spendgate_core::report::Entry;
use spendgate_core::report::prometheus::{Families, Traffic};
use spendgate_core::{Metric, Usd};

use super::SessionBuilder;
use crate::{Breaker, Error, ErrorKind};

/// Reads the room that a session's caps have left when it is scraped, since a window moves on with no request.
struct Remaining {
    gauge: GaugeVec,
    breakers: Arc<OnceLock<Vec<Breaker>>>,
}

impl Remaining {
    fn register(registry: &Registry, breakers: Arc<OnceLock<Vec<Breaker>>>) -> prometheus::Result<()> {
        let options = Opts::new("spendgate_cap_remaining", "What may still be spent under the tightest cap");
        registry.register(Box::new(Self { gauge: GaugeVec::new(options, &["metric"])?, breakers }))
    }
}

impl Collector for Remaining {
    fn desc(&self) -> Vec<&Desc> {
        self.gauge.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let left = self.breakers.get().into_iter().flatten().map(|breaker| {
            let left = breaker.lock().left();
            [left.requests.map(|it| it as f64), left.tokens.map(|it| it as f64), left.cost.map(Usd::dollars)]
        });
        let left = Vec::from_iter(left);
        for (position, metric) in Metric::SPEND.into_iter().enumerate() {
            if let Some(least) = left.iter().filter_map(|left| left[position]).reduce(f64::min) {
                self.gauge.with_label_values(&[metric.to_string()]).set(least);
            }
        }
        self.gauge.collect()
    }
}

impl SessionBuilder {
    /// Counts each request in your own registry: tokens, dollars, retries, failures and durations, by model. The
    /// gauge `spendgate_cap_remaining` has what is left under each cap.
    ///
    /// It needs the `prometheus` feature, and fails if the registry has these metrics already.
    ///
    /// ```
    /// let registry = prometheus::Registry::new();
    /// let session = spendgate::Session::builder().totals_only().prometheus(&registry)?.build();
    /// # Ok::<(), spendgate::Error>(())
    /// ```
    pub fn prometheus(mut self, registry: &Registry) -> Result<Self, Error> {
        let families = Families::default();
        let traffic = Traffic::new(&families, &[]);
        families.register(registry).and_then(|()| Remaining::register(registry, self.final_breakers.clone())).map_err(|error| {
            let message = format!("the registry will not take spendgate's metrics ({error}); export one session to it, and clone that");
            Error::of(ErrorKind::Setup, message).caused_by(error)
        })?;
        self.plan.observer = Some(Arc::new(move |record, pricing| {
            traffic.add(&[], &Entry::of(record, &[], pricing.cost(record)))
        }));
        Ok(self)
    }
}
