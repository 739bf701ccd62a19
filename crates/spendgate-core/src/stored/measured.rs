//! What was measured of a case beyond the one run that its recording holds. It is the last line of that file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::budget::Variables;
use crate::cost::Metric;
use crate::ledger::Usd;
use crate::replay::VaryingText;
use crate::util::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurements {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Samples>,
    #[serde(skip_serializing_if = "is_default")]
    pub varying: VaryingText,
    /// `None` if it was not recorded from a command, or if its format does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<Arc<Variables>>,
}

/// The figures of each completed live run, and of each failed one that cost far more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub runs: usize,
    pub completed: usize,
    /// By the metric's name. A metric that is unknown in any run is left out.
    pub samples: BTreeMap<String, Vec<f64>>,
    /// What the recorded run cost at the prices of the samples, by which they follow a change of prices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded_cost_usd: Option<Usd>,
}

impl Samples {
    /// A metric's value in each run.
    pub(crate) fn of(&self, metric: Metric) -> Option<&[f64]> {
        self.samples.get(&metric.to_string()).map(Vec::as_slice).filter(|values| !values.is_empty())
    }

    fn len(&self) -> usize {
        self.samples.values().map(Vec::len).max().unwrap_or_default()
    }

    /// These samples after earlier ones, of which the oldest go once there are very many.
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        const MAX_RUNS: usize = 100;
        let dropped = (earlier.len() + self.len()).saturating_sub(MAX_RUNS).min(earlier.len());
        for (metric, values) in &mut self.samples {
            let before = earlier.samples.get(metric).filter(|before| before.len() == earlier.len());
            values.splice(..0, before.into_iter().flatten().skip(dropped).copied());
        }
        Self {
            runs: earlier.runs.saturating_sub(dropped) + self.runs,
            completed: earlier.completed.saturating_sub(dropped) + self.completed,
            ..self
        }
    }

    /// The samples at other prices, by which the recorded run costs `recorded_cost`.
    pub(crate) fn repriced(&self, recorded_cost: Option<Usd>) -> Self {
        let mut repriced = self.clone();
        if let Some((now, then)) = recorded_cost.zip(self.recorded_cost_usd)
            && then > Usd::ZERO
        {
            let costs = repriced.samples.get_mut(&Metric::CostUsd.to_string());
            costs.into_iter().flatten().for_each(|cost| *cost *= now.dollars() / then.dollars());
            repriced.recorded_cost_usd = Some(now);
        }
        repriced
    }
}
