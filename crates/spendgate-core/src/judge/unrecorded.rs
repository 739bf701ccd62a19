//! What the new cases that were turned away mean for an absolute limit.

use std::collections::{BTreeMap, HashSet};

use super::Judge;
use super::baseline::Baseline;
use super::cache::{ColdStart, read_instead_of_writing};
use super::end::EndCause;
use super::members::{Cases, Member};
use super::replay::floor;
use crate::budget::{Bound, Check, Finding, Severity};
use crate::cost::{Metric, Metrics};
use crate::ledger::{Ledger, Source};

pub(crate) struct Unrecorded {
    pub(super) cases: usize,
    /// For each figure that is a sum, the least that they add to it and what they would add if each were the dearest
    /// of the other cases, as stored or as it is now.
    added: BTreeMap<Metric, [f64; 2]>,
}

impl Unrecorded {
    pub(super) fn least(&self, metric: Metric) -> f64 {
        self.added.get(&metric).map_or(0.0, |[least, _]| *least)
    }

    pub(super) fn likely_at_most(&self, metric: Metric) -> f64 {
        self.added.get(&metric).map_or(0.0, |[_, most]| *most)
    }
}

impl Member<'_> {
    /// What a case that was turned away is sure to spend.
    pub(super) fn least_spend(&self) -> Option<Ledger> {
        let ledger = &self.made.filter(|_| self.end == EndCause::TurnedAway)?.ledger;
        let refused: HashSet<usize> = (0..ledger.records.len())
            .filter(|&index| ledger.records[index].source == Source::Synthetic)
            .collect();
        let (mut least, _) = floor(ledger, &refused, None);
        // Another case may have put its prompt into the cache.
        read_instead_of_writing(&mut least, 0);
        Some(least)
    }
}

impl Judge<'_> {
    /// `measured` gives the bills and the baseline of each other case.
    pub(super) fn unrecorded(
        &self,
        cases: &Cases<'_>,
        measured: impl Iterator<Item = (ColdStart, Option<Baseline>)>,
    ) -> Option<Unrecorded> {
        let would_spend = |member: &Member<'_>| {
            let (least, ledger) = (self.least_metrics(member)?, &member.made?.ledger);
            (least.requests > 0 || ledger.unrecorded_host_call().is_some()).then_some(least)
        };
        let least = Vec::from_iter(cases.members.iter().filter_map(would_spend));
        if least.is_empty() {
            return None;
        }

        let others = Vec::from_iter(measured.flat_map(|(now, baseline)| {
            let now = now.cold().map(|ledger| Metrics::of(ledger.records.iter(), self.pricing));
            now.into_iter().chain(baseline.map(|baseline| baseline.figures.metrics))
        }));
        let added = Metric::OF_ONE_RUN.into_iter().filter(|metric| metric.is_a_sum()).map(|metric| {
            let dearest = others.iter().filter_map(|metrics| metrics.get(metric)).fold(0.0, f64::max);
            let each = least.iter().map(|metrics| metrics.get(metric).unwrap_or_default());
            (metric, [each.clone().sum(), each.map(|least| least.max(dearest)).sum()])
        });
        Some(Unrecorded { added: added.collect(), cases: least.len() })
    }

    fn least_metrics(&self, member: &Member<'_>) -> Option<Metrics> {
        Some(Metrics::of(member.least_spend()?.records.iter(), self.pricing))
    }

    /// The absolute limits of its own that a case's first request passes already.
    pub(super) fn limits_passed_by(&self, member: &Member<'_>) -> Vec<Finding> {
        let Some(least) = self.least_metrics(member) else { return Vec::new() };
        let limits = self.scenario.of_case(&member.name).limits;
        let passed = limits.into_iter().filter_map(|(metric, limit)| {
            let (least, max) = (least.get(metric)?, limit.max?);
            let [observed, allowed] = metric.format_apart(least, max);
            let message = format!("{metric} is at least {observed}; the limit is {allowed}");
            let finding =
                Finding::new(Check::OverLimit, Severity::Fail, message, "Bring it down, or raise its limit.");
            (least > max).then(|| finding.measuring(least, max).past(Bound::Absolute))
        });
        passed.collect()
    }
}
