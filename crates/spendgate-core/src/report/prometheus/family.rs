//! Metric families, and the bounds on their labels.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder};

use crate::util::text::one_line;

/// Stands for every value of a label that came after the bound was reached.
pub const OTHER: &str = "_OTHER";
const MAX_LABEL_BYTES: usize = 120;

/// The values that a label has had. An agent chooses them, so they must not grow without end.
#[derive(Debug)]
pub struct Bounded {
    most: usize,
    seen: Mutex<HashSet<String>>,
}

impl Bounded {
    pub fn to(most: usize) -> Self {
        Self { most, seen: Mutex::default() }
    }

    pub fn admit(&self, value: &str) -> String {
        let value = one_line(value, MAX_LABEL_BYTES);
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if !seen.contains(&value) {
            if seen.len() == self.most {
                return OTHER.into();
            }
            seen.insert(value.clone());
        }
        value
    }
}

/// Families that are yet to be registered.
#[derive(Default)]
pub struct Families(RefCell<Vec<Box<dyn Collector>>>);

impl Families {
    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        self.keep(CounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.keep(GaugeVec::new(Opts::new(name, help), labels))
    }

    /// Creates a histogram with the buckets that OpenTelemetry advises for GenAI durations.
    pub fn seconds(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        let buckets = (0..14).map(|doublings| 0.01 * f64::from(1 << doublings)).collect();
        self.keep(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
    }

    fn keep<F: Collector + Clone + 'static>(&self, family: prometheus::Result<F>) -> F {
        let family = family.expect("the names are constants, and valid");
        self.0.borrow_mut().push(Box::new(family.clone()));
        family
    }

    /// Fails if the registry has one of their names already.
    pub fn register(self, registry: &Registry) -> prometheus::Result<()> {
        self.0.into_inner().into_iter().try_for_each(|family| registry.register(family))
    }

    pub fn text(self) -> String {
        let registry = Registry::new();
        self.register(&registry).expect("each family has a name of its own");
        exposition(&registry)
    }
}

/// A registry's metrics in Prometheus's text format.
pub fn exposition(registry: &Registry) -> String {
    TextEncoder::new().encode_to_string(&registry.gather()).expect("empty families are not gathered")
}
