//! What a refresh keeps of the runs of one case.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Assessor;
use super::Judge;
use super::assess::Subject;
use super::baseline::{Baseline, tool_sequence};
use super::cache::ColdStart;
use super::check::Scope;
use super::grade::accepted_sizes;
use super::measured::typical;
use crate::budget::{Ending, Figures, Run};
use crate::cost::{Metric, Metrics};
use crate::ledger::{Fit, Ledger, RecordKind, Source};
use crate::replay::Recording;
use crate::stored::{Draft, Joined, Measurements, Samples, StoredCase, Suite};

/// One run of a case that is fit to be stored.
pub(super) struct Sample {
    /// A live run is without the provider's bad moments.
    pub(super) run: Run,
    /// Its figures as a live gate compares them.
    figures: Metrics,
    /// The attempts that failed and were retried, which a recording does not have.
    pub(super) left_out: usize,
}

pub(super) struct Snapshot {
    pub(super) draft: Draft,
    /// It differs from the stored case in something that a run is held to.
    pub(super) has_changed: bool,
    pub(super) left_out: usize,
}

impl Judge<'_> {
    /// A baseline that is never written, from a run that completed.
    pub fn baseline_of(&self, run: &Run) -> Option<Suite> {
        if !run.completed() {
            return None;
        }
        let Snapshot { draft, .. } = self.snapshot(&self.samples(&[run]), 1, None, None)?;
        // Its replies were not kept, so nothing can be replayed from it.
        let accepted = draft.accepted.or_else(|| Some(Recording::clone(&draft.recording)));
        Some(Suite::whole(
            Draft { recording: Arc::new(Recording::empty()), accepted, ..draft }.into_case(None),
        ))
    }

    /// The samples that the cases of one run make. They shared a cache, so each bears its part of the writes.
    pub(super) fn samples(&self, cases: &[&Run]) -> Vec<Sample> {
        let runs = Vec::from_iter(cases.iter().map(|&run| {
            let run = Run { ending: Ending::Completed, parts: Default::default(), ..run.clone() };
            if run.source != Source::Live {
                return run;
            }
            let recording = Arc::new(Recording::of(&run.ledger, self.pricing.date));
            Run { ledger: recording.ledger().clone(), recording: Some(recording), ..run }
        }));
        let names = Vec::from_iter((0..runs.len()).map(|position| position.to_string()));
        let joined =
            Joined::of(names.iter().zip(&runs).map(|(name, run)| (name.as_str(), &run.ledger, None))).ledger;
        let together = ColdStart::of(&joined, None, Source::Live, false, self.pricing.book);
        let mut start = 0;
        let sample = |(run, made): (Run, &&Run)| {
            let cache = together.of_case(start, &run.ledger);
            start += run.ledger.records.len();
            let figures =
                Figures::of_ledger(cache.compared(true).unwrap_or(&run.ledger), self.pricing).metrics;
            Sample { left_out: made.ledger.records.len() - run.ledger.records.len(), run, figures }
        };
        runs.into_iter().zip(cases).map(sample).collect()
    }

    /// Of several live runs, the one with the median spend is recorded. `runs` counts those that failed too, and
    /// `standing` holds the stored samples that still count.
    pub(super) fn snapshot(
        &self,
        samples: &[Sample],
        runs: usize,
        old: Option<&StoredCase>,
        standing: Option<&Samples>,
    ) -> Option<Snapshot> {
        let chosen = typical(&Vec::from_iter(samples), |sample| &sample.figures)?;
        let (run, is_live) = (&chosen.run, chosen.run.source == Source::Live);
        let part = self.part(Cow::Borrowed(run), None);
        let assessor = Assessor::new(self, self.scenario, None, Scope::CASE);
        let measured = assessor.measure(Subject::alone(&part.now));
        let (known, metrics) =
            (accepted_sizes(&assessor.drafts(&measured, 1.0)), measured.all.cold.metrics.clone());

        let trimmed = if is_live { None } else { without_unused(run) };
        let is_same = |old: &StoredCase| {
            let held = |metrics: &Metrics| {
                Vec::from_iter(
                    Metric::OF_ONE_RUN
                        .into_iter()
                        .filter(|metric| !metric.is_latency())
                        .map(|metric| metrics.get(metric)),
                )
            };
            held(&Baseline::alone(old, run.source, self.pricing).figures.metrics) == held(&metrics)
                && tool_sequence(old.ledger()) == tool_sequence(&run.ledger)
                && old.summary.known == known
                && !old.lacks_prompts()
        };
        let has_changed = is_live || trimmed.is_some() || !old.is_some_and(is_same);
        // A script leaves in place any recording that the case had before it.
        let recording = trimmed.or(run.recording.clone()).or_else(|| Some(old?.recording.clone()));
        let earlier = old.map(|old| old.measured.clone()).unwrap_or_default();
        let live = match (is_live, has_changed) {
            (true, _) if runs > 1 || standing.is_some() => {
                Some(standing.into_iter().fold(self.live_samples(samples, chosen, runs), Samples::after))
            }
            (false, false) => earlier.live,
            _ => None,
        };
        let draft = Draft {
            recording: recording.unwrap_or_else(|| Arc::new(Recording::empty())),
            accepted: self.accepted_requests(run),
            measured: Measurements {
                live,
                varying: earlier.varying,
                variables: if is_live { run.variables.clone() } else { earlier.variables },
            },
            known,
            metrics,
        };
        Some(Snapshot { draft, has_changed, left_out: chosen.left_out })
    }

    fn live_samples(&self, samples: &[Sample], recorded: &Sample, runs: usize) -> Samples {
        let is_used =
            |metric: &Metric| *metric != Metric::WeightedTokens || recorded.figures.weighted_tokens.is_some();
        let values = |metric: Metric| {
            let values: Option<Vec<f64>> = samples.iter().map(|sample| sample.figures.get(metric)).collect();
            Some((metric.to_string(), values?))
        };
        Samples {
            runs,
            completed: samples.len(),
            samples: Metric::OF_ONE_RUN.into_iter().filter(is_used).filter_map(values).collect(),
            recorded_cost_usd: recorded
                .run
                .ledger
                .records
                .iter()
                .map(|record| self.pricing.cost(record))
                .sum(),
        }
    }

    /// The run's requests without their answers, unless the recording says all that there is to say of them.
    fn accepted_requests(&self, run: &Run) -> Option<Recording> {
        let recording = run.recording.as_deref();
        if run.source == Source::Live
            || recording.is_some_and(|recording| is_as_recorded(&run.ledger, recording))
        {
            return None;
        }
        let mut requests = Ledger { mcp: Default::default(), ..run.ledger.clone() };
        for record in &mut requests.records {
            // A replay's own times mean nothing, and would change the file on every refresh.
            let exchange =
                recording.zip(record.fit.exchange()).map(|(recording, index)| &recording.exchanges()[index]);
            [record.started, record.first_byte, record.ended] = exchange
                .map_or([Duration::ZERO; 3], |exchange| {
                    [exchange.started, exchange.first_byte, exchange.ended]
                });
            record.upstream = exchange.map(|exchange| exchange.upstream.clone()).unwrap_or_default();
            record.answer = None;
        }
        Some(Recording::of(&requests, recording.map_or(self.pricing.date, Recording::recorded_at)))
    }
}

/// The recording of a replay without the replies that it left unused. `None` if there are none.
fn without_unused(run: &Run) -> Option<Arc<Recording>> {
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
            matches!(record.fit, Fit::Same(index) if used.insert(index) && record.bill == recording.exchanges()[index].bill)
        })
}
