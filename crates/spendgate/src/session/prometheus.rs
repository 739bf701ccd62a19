//! Exports a session's records as Prometheus metrics.

use std::sync::Arc;

use prometheus::Registry;
use spendgate_core::report::Entry;
use spendgate_core::report::prometheus::{Families, Traffic};

use super::SessionBuilder;
use crate::{Error, ErrorKind};

impl SessionBuilder {
    /// Counts each request in your own registry: tokens, dollars, retries, failures and durations, by model.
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
        families.register(registry).map_err(|error| {
            let message = format!("the registry will not take spendgate's metrics ({error}); export one session to it, and clone that");
            Error::of(ErrorKind::Setup, message).caused_by(error)
        })?;
        self.plan.observer = Some(Arc::new(move |record, pricing| {
            traffic.add(&[], &Entry::of(record, &[], pricing.cost(record)))
        }));
        Ok(self)
    }
}
