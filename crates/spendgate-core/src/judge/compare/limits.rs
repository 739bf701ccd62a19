//! The limits that a set of runs is held to: those that were written, and the defaults for its kind of run.

use super::{Budget, known};
use crate::budget::{Limit, Limits};
use crate::cost::Metric;
use crate::judge::baseline::Baseline;
use crate::judge::sampled::DEFAULT_GROWTH;

/// A file holds one run of a real model, whose noise nothing shows.
const GROWTH_IN_A_FILE: f64 = 0.5;

impl Budget<'_> {
    pub(super) fn limits(&self) -> Limits {
        if self.mode.is_guessing() {
            return Limits::default();
        }
        let mut limits = self.scenario.limits.clone();
        let has_baseline_for =
            |metric: &Metric| self.baseline.is_some_and(|it| known(&it.figures.metrics, *metric).is_some());
        let spend = Metric::SPEND.into_iter().filter(has_baseline_for);
        if self.mode.is_under_chaos() {
            limits.remove(&Metric::Retries);
            limits.values_mut().for_each(|limit| limit.growth = None);
            spend.for_each(|metric| {
                limits.entry(metric).or_default().growth = Some(self.scenario.amplification() - 1.0)
            });
        } else if !self.mode.only_meters() {
            for metric in spend {
                limits.entry(metric).or_insert(Limit::growth(self.usual_growth()));
            }
            limits
                .entry(Metric::Retries)
                .or_insert(Limit { max: self.scenario.most_retries(), ..Limit::default() });
        }
        if !self.scope.is_case {
            limits.remove(&Metric::Retries);
        }
        // The tokens of another model have other weights, and say nothing of its cost.
        let can_be_weighed = |it: &Baseline| {
            it.figures.metrics.weighted_tokens.is_some()
                && self.sides.iter().all(|side| it.figures.has_models_of(side.bill))
        };
        if self.baseline.is_some_and(can_be_weighed) && !self.mode.only_meters() {
            let of_cost = self
                .scenario
                .limits
                .get(&Metric::CostUsd)
                .filter(|it| it.max.is_none() || it.growth.is_some());
            let growth = match of_cost {
                _ if self.mode.is_under_chaos() => Some(self.scenario.amplification() - 1.0),
                Some(limit) => limit.growth,
                None => Some(self.usual_growth()),
            };
            limits.entry(Metric::WeightedTokens).or_insert(Limit { growth, ..Limit::default() });
        }
        limits
    }

    fn usual_growth(&self) -> f64 {
        if self.mode.is_imported() { GROWTH_IN_A_FILE } else { DEFAULT_GROWTH }
    }
}
