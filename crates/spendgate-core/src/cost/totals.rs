//! The figures of a run in progress, which take the same time to read however long it has gone on.

use std::collections::BTreeMap;

use super::Metrics;
use super::metrics::{AskedAndRun, Sums, count_tools, counted_once, wait};
use crate::ledger::{Record, Usd};

#[derive(Debug, Default)]
pub struct Totals {
    sums: Sums,
    tools: AskedAndRun<String>,
    /// How many replies took each number of milliseconds, to three digits.
    waits: BTreeMap<u64, u64>,
}

impl Totals {
    /// Counts a new request. Until it is billed, the total tokens and cost are unknown.
    pub fn open(&mut self, record: &Record) {
        self.sums.open(record);
    }

    /// Counts a request that was opened as a first attempt, and has turned out to be a retry.
    pub fn add_retry(&mut self) {
        self.sums.retries += 1;
    }

    pub fn bill(&mut self, record: &Record, cost: Option<Usd>) {
        self.sums.bill(record, cost);
    }

    /// Adds what the agent got.
    pub fn deliver(&mut self, record: &Record) {
        count_tools(&mut self.tools, record);
        if let Some(seconds) = wait(record) {
            let millis = (seconds * 1000.0).round() as u64;
            let step = 10u64.pow(millis.max(1).ilog10().saturating_sub(2));
            *self.waits.entry((millis + step / 2) / step * step).or_default() += 1;
        }
    }

    pub fn metrics(&self) -> Metrics {
        let tools = counted_once(self.tools.iter().map(|(name, counts)| (name.as_str(), *counts)).collect());
        self.sums.metrics(tools.values().sum(), |share| self.quantile(share))
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        let position = share * self.waits.values().sum::<u64>().checked_sub(1)? as f64;
        let nth = |rank: f64| {
            let mut passed = 0;
            let found = self.waits.iter().find(|(_, count)| {
                passed += **count;
                passed > rank as u64
            });
            found.map(|(millis, _)| *millis as f64 / 1000.0)
        };
        let (below, above) = (nth(position.floor())?, nth(position.ceil())?);
        Some(below + (above - below) * position.fract())
    }
}
