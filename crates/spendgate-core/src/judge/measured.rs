//! A run's figures, worked out once for the checks, the comparison and the report.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::compare::Side;
use super::price;
use super::unseen::Unseen;
use crate::analysis::{Attempts, Trace};
use crate::budget::{Figures, Mode, Purpose, Run, Scenario};
use crate::cost::{Estimator, Metrics, Priced, Pricing};
use crate::ledger::{Ledger, RecordKind};

pub(super) struct Measured<'a> {
    pub(super) run: &'a Run,
    pub(super) mode: Mode,
    pub(super) trace: Trace<'a>,
    pub(super) estimator: Arc<Estimator>,
    pub(super) provider_caches: bool,
    pub(super) bill: Figures,
    pub(super) cold: Figures,
    /// What is compared with the baseline: a live run's bill without its warm start, or else the run from cold.
    pub(super) comparable: Figures,
    pub(super) compared_ledger: &'a Ledger,
    beyond_retries: Option<Figures>,
    unseen: Unseen,
    pub(super) costs: Vec<Priced<'a>>,
}

impl<'a> Measured<'a> {
    pub(super) fn of(
        priced: &'a price::Priced<'a>,
        purpose: Purpose,
        scenario: &Scenario,
        pricing: Pricing<'_>,
    ) -> Self {
        let (run, cache) = (&*priced.run, &priced.cache);
        let (mode, estimator, provider_caches) =
            (Mode::of(run, purpose), cache.estimator.clone(), cache.provider_caches);
        let costs = pricing.each(&run.ledger.records);
        let bill = Figures::of(&run.ledger, &costs, pricing);
        let figures = |ledger: Option<&Ledger>| {
            ledger.map_or_else(|| bill.clone(), |ledger| Figures::of_ledger(ledger, pricing))
        };
        let cold = figures(cache.cold());
        let compared = cache.compared(mode.has_real_model());
        let comparable = if mode.has_real_model() { figures(compared) } else { cold.clone() };
        let compared_ledger = compared.unwrap_or(&run.ledger);
        let trace = Trace::of(&run.ledger, scenario);
        let beyond_retries = mode
            .is_under_chaos()
            .then(|| Figures::of_ledger(&without_allowed_retries(compared_ledger, scenario), pricing));
        Self {
            run,
            mode,
            trace,
            estimator,
            provider_caches,
            bill,
            cold,
            comparable,
            compared_ledger,
            unseen: Unseen::of(&run.ledger, pricing),
            beyond_retries,
            costs,
        }
    }

    pub(super) fn side(&self) -> Side<'_> {
        Side {
            with_new_cases: None,
            unrecorded: None,
            is_floor: false,
            unseen: self.unseen,
            bill: &self.bill,
            comparable: &self.comparable,
            beyond_retries: self.beyond_retries.as_ref(),
            agents: &self.run.ledger.agents,
            hides_tool_calls: self.run.ledger.unread.hides_tool_calls(),
            is_lower_bound: !self.run.ledger.gaps.is_empty(),
            unattributed_to: self
                .run
                .ledger
                .of_kind(RecordKind::Unattributed)
                .next()
                .map(|record| record.agent.as_str()),
        }
    }
}

/// Retries that cost nothing are left out too, since `retry-storm` judges those. What a fallback to another model
/// costs counts in full.
fn without_allowed_retries(ledger: &Ledger, scenario: &Scenario) -> Ledger {
    let (records, mut allowed) = (&ledger.records, BTreeSet::new());
    for call in ledger.calls() {
        let most = match scenario.most_retries() {
            Some(_) if !Attempts::among(records, &call).cost_money() => usize::MAX,
            most => most.unwrap_or_default() as usize,
        };
        let is_fallback = |index: usize| {
            records[index].was_billed() && records[index].request.model != records[call[0]].request.model
        };
        let retries = call.iter().copied().filter(|&index| records[index].retry);
        // The fallback takes the place of the first attempt.
        let first = call.iter().any(|&index| is_fallback(index)).then_some(call[0]);
        allowed.extend(first.into_iter().chain(retries.filter(|&index| !is_fallback(index))).take(most));
    }
    ledger.keeping(|index| !allowed.contains(&index))
}

/// The run with the median spend.
pub(super) fn typical<'r, T>(runs: &[&'r T], metrics: impl Fn(&T) -> &Metrics) -> Option<&'r T> {
    let mut sorted = runs.to_vec();
    sorted.sort_by_key(|run| metrics(run).total_tokens);
    sorted.get(sorted.len() / 2).copied()
}
