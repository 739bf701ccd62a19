//! What a reader should know of how a run's figures came about.

use super::Assessor;
use super::Judge;
use super::measured::Measured;
use crate::budget::{Figures, Run};
use crate::cost::{Metric, Metrics, cache};
use crate::ledger::{Fit, RecordKind, Source, Usd};
use crate::util::{stats, text};

impl Judge<'_> {
    /// What a run that paid only for what is stale has paid for.
    pub(super) fn payment_note(&self, run: &Run, replayed: usize) -> String {
        let requests = run.ledger.model_requests();
        let costs = Vec::from_iter(
            requests.filter(|record| record.was_paid_for()).map(|record| self.pricing.cost(record)),
        );
        let cost = costs
            .iter()
            .copied()
            .sum::<Option<Usd>>()
            .map(|cost| format!(" ({})", text::dollars(cost.dollars())));
        format!(
            "Paid for {}{}, and replayed {replayed}.",
            text::count(costs.len(), "call"),
            cost.unwrap_or_default()
        )
    }
}

impl Assessor<'_> {
    /// Whether a cache that the recording had no chance to show would take a tenth off the run.
    fn could_now_be_cached(&self, measured: &Measured<'_>) -> bool {
        let (run, book) = (measured.run, self.judge.pricing.book);
        let is_open = !measured.provider_caches && !measured.mode.is_under_chaos() && self.scope.is_total;
        let Some(recording) = run.recording.as_ref().filter(|_| is_open) else { return false };
        let cached = |ledger| cache::from_cold(ledger, true, &measured.estimator, book);
        let cost = Figures::of_ledger(&cached(&run.ledger), self.judge.pricing).metrics.cost_usd;
        cost.zip(measured.cold.metrics.cost_usd).is_some_and(|(with, without)| with < without.scaled(0.9))
            && !cache::shows_cache_use(&cached(recording.ledger()))
    }

    pub(super) fn notes(&self, typical: &Measured<'_>, counted: &[&Measured<'_>]) -> Vec<String> {
        let (run, mut notes) = (typical.run, Vec::new());
        let drifted =
            run.ledger.model_requests().filter(|record| matches!(record.fit, Fit::Drifted(_))).count();
        if drifted > 0 && !typical.mode.is_under_chaos() {
            notes.push(format!(
                "{} of {} changed since the recording, so {} input is estimated.",
                drifted,
                text::count(typical.bill.metrics.requests, "request"),
                if drifted == 1 { "its" } else { "their" },
            ));
        }
        if drifted > 0 && self.could_now_be_cached(typical) {
            notes.push(
                "These prompts could now be served from a cache. The recording shows no cache, so that is not counted, and nothing would catch its loss. A live refresh would settle it."
                    .into(),
            );
        }
        let stand_ins: usize = run.ledger.records.iter().map(|record| record.stand_ins).sum();
        if stand_ins > 0 {
            notes.push(format!(
                "The recording has no vector for {}, so a stand-in was served at an estimated cost. A search may find other results than it would live.",
                text::count(stand_ins, "embedded input")
            ));
        }
        if let (Some(billed), true) = (
            typical.bill.metrics.cost_usd,
            typical.mode.is_replay() && typical.bill.metrics != typical.cold.metrics,
        ) {
            notes.push(format!("Both sides are compared from a cold prompt cache. With the cache as recorded, the run costs {}.", text::dollars(billed.dollars())));
        }
        let is_warm = |run: &&Measured<'_>| run.comparable.metrics != run.bill.metrics;
        if typical.mode.is_live() && counted.iter().any(is_warm) {
            let billed = typical.bill.metrics.cost_usd.map(|cost| text::dollars(cost.dollars()));
            notes.push(format!(
                "The provider's prompt cache was already warm, so the table counts what an earlier run had cached as from a cold one.{}",
                billed.map(|cost| format!(" The bill was {cost}.")).unwrap_or_default()
            ));
        }
        let lost = run
            .ledger
            .model_requests()
            .filter(|record| !record.is_good() && record.source != Source::Synthetic);
        let lost: Vec<_> = lost
            .filter_map(|record| self.judge.pricing.cost(record))
            .filter(|&cost| cost > Usd::ZERO)
            .collect();
        if !lost.is_empty() {
            let (count, cost) = (text::count(lost.len(), "reply"), lost.into_iter().sum::<Usd>().dollars());
            notes.push(format!("{} went on {count} that the agent never got whole.", text::dollars(cost)));
        }
        if run.replayed_tools() {
            let skipped = if self.scenario.verify.is_some() { ", and `verify` was skipped" } else { "" };
            let ran = run.ledger.of_kind(RecordKind::Tool).any(|record| record.source == Source::Live);
            notes.push(if ran {
                "MCP calls were answered from the recording, and other tools ran.".to_owned()
            } else {
                format!("Tool calls were answered from the recording, so no tool ran{skipped}.")
            });
        }
        if let inner @ 1.. = run.ledger.records.iter().filter(|record| record.is_of_a_skipped_tool).count() {
            notes.push(format!(
                "The figures include {} that tools made when they were recorded. A change inside a replayed tool is not seen.",
                text::count(inner, "model call")
            ));
        }
        if run.got_synthetic_reply() && !typical.mode.is_guessing() {
            notes.push(
                "The agent left the recorded path and got a synthetic reply, so its outcome is not judged."
                    .into(),
            );
        }
        let accepted = self.baseline.filter(|baseline| typical.mode.is_live() && baseline.is_estimate);
        let first_input = |metrics: &Metrics| metrics.get(Metric::MeanContextTokens);
        let live: Option<Vec<f64>> =
            counted.iter().map(|measured| first_input(&measured.bill.metrics)).collect();
        if let Some((estimate, live)) = accepted
            .and_then(|baseline| first_input(&baseline.figures.metrics))
            .zip(live.as_deref().map(stats::mean))
        {
            notes.push(format!(
                "The last replayed estimate was off by {}: {estimate:.0} input tokens a request, against {live:.0} live.",
                text::percent_change(estimate / live.max(1.0) - 1.0)
            ));
        }
        notes
    }
}
