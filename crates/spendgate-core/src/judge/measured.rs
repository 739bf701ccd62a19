//! A run's figures, worked out once for the checks, the comparison and the report.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::compare::Side;
use crate::analysis::{Attempts, Trace};
use crate::budget::{Baseline, Figures, Mode, Purpose, Run, Scenario};
use crate::cost::{Estimator, Priced, Pricing, cache};
use crate::ledger::{Ledger, MAIN_AGENT, Record, RecordKind};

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
    pub(super) compared_ledger: Cow<'a, Ledger>,
    beyond_retries: Option<Figures>,
    pub(super) costs: Vec<Priced<'a>>,
}

impl<'a> Measured<'a> {
    pub(super) fn of(
        run: &'a Run,
        purpose: Purpose,
        scenario: &Scenario,
        baseline: Option<&Baseline>,
        pricing: Pricing<'_>,
    ) -> Self {
        let mode = Mode::of(run, purpose);
        // A replay's own bills are estimates, and teach nothing.
        let billed = run.recording.as_ref().map_or(&run.ledger, |recording| recording.ledger());
        let estimator =
            run.recording.as_ref().map_or_else(|| Arc::new(billed.estimator()), |it| it.estimator());
        let provider_caches = cache::shows_cache_use(billed)
            || (mode.is_live() && baseline.is_some_and(|baseline| baseline.provider_caches));
        let cold_ledger = match mode.is_imported() {
            true => Cow::Borrowed(&run.ledger),
            false => Cow::Owned(cache::from_cold(&run.ledger, provider_caches, &estimator, pricing.book)),
        };
        let costs = pricing.each(&run.ledger.records);
        let bill = Figures::of(&run.ledger, &costs, pricing);
        let figures = |ledger: &Cow<'_, Ledger>| match ledger {
            Cow::Borrowed(_) => bill.clone(),
            Cow::Owned(ledger) => Figures::of_ledger(ledger, pricing),
        };
        let cold = figures(&cold_ledger);
        let (comparable, compared_ledger) = if mode.is_live() {
            let corrected = cache::without_warm_start(&run.ledger, &cold_ledger, &estimator);
            let ledger = corrected.map_or(Cow::Borrowed(&run.ledger), Cow::Owned);
            (figures(&ledger), ledger)
        } else {
            (cold.clone(), cold_ledger)
        };
        let trace = Trace::of(&run.ledger, scenario);
        let beyond_retries = mode
            .is_under_chaos()
            .then(|| Figures::of_ledger(&without_allowed_retries(&compared_ledger, scenario), pricing));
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
            beyond_retries,
            costs,
        }
    }

    /// Its figures, as a baseline with no recording and no accepted findings.
    pub(super) fn baseline(&self, pricing: Pricing<'_>) -> Baseline {
        Baseline {
            format: Baseline::FORMAT,
            note: None,
            priced_at: pricing.date,
            recording: None,
            provider_caches: self.provider_caches,
            tool_sequence: self.tool_sequence(),
            known: Default::default(),
            bill: self.bill.clone(),
            cold: (self.cold != self.bill).then(|| self.cold.clone()),
            billed: self.mode.is_live().then(|| Box::new(self.comparable.clone())),
            requests: Some(Arc::new(self.run.ledger.clone())),
            parts: Default::default(),
            live: None,
        }
    }

    pub(super) fn side(&self) -> Side<'_> {
        Side {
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
                .map(|it| it.agent.as_str()),
        }
    }

    /// The tools that models asked for, one agent after another, so that concurrency does not reorder them.
    pub(super) fn tool_sequence(&self) -> Vec<String> {
        let ledger = &self.run.ledger;
        let mut good: Vec<&Record> = ledger
            .call_order()
            .into_iter()
            .map(|index| &ledger.records[index])
            .filter(|it| it.is_good())
            .collect();
        good.sort_by_key(|record| (record.agent != MAIN_AGENT, &record.agent));
        good.iter().flat_map(|record| record.reply.tool_names()).map(str::to_owned).collect()
    }
}

/// Retries that cost nothing are left out too, since `retry-storm` judges those.
fn without_allowed_retries(ledger: &Ledger, scenario: &Scenario) -> Ledger {
    let mut allowed = BTreeSet::new();
    for call in ledger.calls() {
        let most = match scenario.most_retries() {
            Some(_) if !Attempts::among(&ledger.records, &call).cost_money() => usize::MAX,
            most => most.unwrap_or_default() as usize,
        };
        allowed.extend(call.into_iter().filter(|&index| ledger.records[index].retry).take(most));
    }
    ledger.keeping(|index| !allowed.contains(&index))
}

/// The run with the median spend.
pub(super) fn typical<'m, 'r>(runs: &[&'m Measured<'r>]) -> Option<&'m Measured<'r>> {
    let mut sorted = runs.to_vec();
    sorted.sort_by_key(|measured| measured.bill.metrics.total_tokens);
    sorted.get(sorted.len() / 2).copied()
}
