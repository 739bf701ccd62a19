//! What a refresh keeps of a set of runs.

use std::collections::HashSet;
use std::sync::Arc;

use super::Judge;
use super::measured::{Measured, typical};
use super::severity::accepted_sizes;
use crate::budget::{Baseline, Figures, Mode, Run, Samples};
use crate::cost::Metric;
use crate::ledger::{Fit, Ledger, RecordKind};
use crate::replay::Recording;

/// A baseline, and the recording that goes with it if the runs made a new one.
#[derive(Debug)]
pub struct Snapshot {
    pub baseline: Baseline,
    pub recording: Option<String>,
    /// The requests that its figures are of, without their answers, where the recording does not have them.
    pub requests: Option<String>,
    /// Attempts that failed and were retried, which the recording does not have.
    pub left_out: usize,
}

impl Judge<'_> {
    /// `None` unless a run completed. Of several live runs, the one with the median spend is recorded.
    pub fn snapshot(&self, runs: &[Run]) -> Option<Snapshot> {
        let completed = runs.iter().filter(|run| run.completed());
        let mode = Mode::of(runs.first()?, self.purpose);
        let is_live = mode.is_live();
        let kept: Vec<(Run, usize)> =
            completed.map(|run| if is_live { self.as_recorded(run) } else { (run.clone(), 0) }).collect();
        let measured: Vec<Measured<'_>> = kept
            .iter()
            .map(|(run, _)| Measured::of(run, self.purpose, self.scenario, None, self.pricing))
            .collect();
        let chosen = typical(&measured.iter().collect::<Vec<_>>())?;
        let recording = if is_live { chosen.run.recording.clone() } else { without_unused(chosen.run) };
        let recording =
            recording.map(|recording| recording.to_text(&chosen.run.scrubber, &chosen.run.folder));
        let samples = Metric::OF_ONE_RUN.into_iter().filter_map(|metric| {
            let values: Option<Vec<f64>> =
                measured.iter().map(|one| one.comparable.metrics.get(metric)).collect();
            let is_used = metric != Metric::WeightedTokens || chosen.bill.metrics.weighted_tokens.is_some();
            Some((metric.to_string(), values.filter(|_| is_used)?))
        });
        // One run's figures are the baseline's own.
        let samples = if runs.len() > 1 { samples.collect() } else { Default::default() };
        let old = self.baseline.as_ref();
        let baseline = Baseline {
            recording: (recording.as_deref().map(Recording::hash))
                .or(old.filter(|_| mode.is_replay()).and_then(|old| old.recording.clone())),
            known: accepted_sizes(&self.findings(chosen, &[])),
            live: is_live.then_some(Samples { runs: runs.len(), completed: measured.len(), samples }),
            ..chosen.baseline(self.pricing)
        };
        let left_out =
            kept.iter().find(|(run, _)| std::ptr::eq(run, chosen.run)).map_or(0, |(_, count)| *count);
        Some(Snapshot { baseline, recording, requests: self.unrecorded_requests(chosen.run), left_out })
    }

    fn unrecorded_requests(&self, run: &Run) -> Option<String> {
        let recording = run.recording.as_deref();
        if Mode::of(run, self.purpose).is_live()
            || recording.is_some_and(|it| is_as_recorded(&run.ledger, it))
        {
            return None;
        }
        let mut requests = Ledger { mcp: Default::default(), ..run.ledger.clone() };
        requests.records.iter_mut().for_each(|record| record.answer = None);
        let date = recording.map_or(self.pricing.date, Recording::recorded_at);
        Some(Recording::of(&requests, date).to_text(&run.scrubber, &run.folder))
    }

    /// Whether storing the snapshot would change nothing that a run is held to.
    pub fn is_unchanged(&self, snapshot: &Snapshot) -> bool {
        let held = |baseline: &Baseline| {
            let compared = |metric: &Metric| !metric.is_latency();
            let metrics = |figures: &Figures| {
                Vec::from_iter(
                    Metric::OF_ONE_RUN.into_iter().filter(compared).map(|it| figures.metrics.get(it)),
                )
            };
            (
                metrics(baseline.cold()),
                baseline.recording.clone(),
                baseline.tool_sequence.clone(),
                baseline.known.clone(),
            )
        };
        self.baseline.as_ref().is_some_and(|old| held(old) == held(&snapshot.baseline))
    }

    /// The run without the provider's bad moments, and how many of those there were.
    fn as_recorded(&self, run: &Run) -> (Run, usize) {
        let recording = Recording::of(&run.ledger, self.pricing.date);
        let left_out = run.ledger.records.len() - recording.exchanges().len();
        (
            Run { ledger: recording.ledger().clone(), recording: Some(Arc::new(recording)), ..run.clone() },
            left_out,
        )
    }
}

/// The recording of a replay without the replies that it left unused. `None` if there are none.
pub(super) fn without_unused(run: &Run) -> Option<Arc<Recording>> {
    let recording = run.recording.as_ref()?;
    let used = HashSet::<_>::from_iter(run.ledger.records.iter().filter_map(|record| record.fit.exchange()));
    // Vectors are served input by input, from any exchange.
    let embeds = run.ledger.records.iter().any(|record| record.request.embeds);
    let exchanges = recording.exchanges();
    let is_kept = |index: usize| {
        used.contains(&index)
            || exchanges[index].kind != RecordKind::Llm
            || (embeds && exchanges[index].request.embeds)
    };
    (!(0..exchanges.len()).all(is_kept)).then(|| Arc::new(recording.keeping(is_kept)))
}

/// Whether the exchanges that a replay used say all that there is to say of it.
fn is_as_recorded(replay: &Ledger, recording: &Recording) -> bool {
    let mut used = HashSet::new();
    let embeddings = |ledger: &Ledger| ledger.records.iter().filter(|record| record.request.embeds).count();
    embeddings(replay) == embeddings(recording.ledger())
        && replay.records.iter().all(|record| {
            matches!(record.fit, Fit::Same(it) if used.insert(it) && record.bill == recording.exchanges()[it].bill)
        })
}
