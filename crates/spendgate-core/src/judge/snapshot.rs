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
use super::check::{Scope, changed_requests};
use super::grade::accepted_sizes;
use super::measured::typical;
use super::sampled::runaways;
use crate::budget::{Ending, Figures, Run, is_shared};
use crate::cost::{Metric, Metrics};
use crate::ledger::{Fit, Ledger, Record, RecordKind, Source};
use crate::replay::{PromptReader, Recording};
use crate::stored::{Draft, Joined, Measurements, Samples, StoredCase, Suite};

/// The share by which ids, times and other text that varies may move a figure without the case being written again.
const NOISE: f64 = 0.05;

/// One run of a case that is fit to be stored.
pub(super) struct Sample {
    /// A live run is without the provider's bad moments.
    pub(super) run: Run,
    /// Its figures as a live gate compares them.
    pub(super) figures: Metrics,
    /// The attempts that failed and were retried, which a recording does not have.
    pub(super) left_out: usize,
    /// It is to be the recording, whatever the other samples of its case cost.
    is_chosen: bool,
}

/// Where a shared case got new replies, the others may have passed them on. Their recordings then fit together only if
/// all come from one run, which is the median one of those that have the most cases.
pub(super) fn keep_together(runs: &mut [Vec<(&String, Sample)>]) {
    let may_be_passed_on = |(name, Sample { run, .. }): &(&String, Sample)| {
        is_shared(name) && run.source == Source::Live && run.ledger.records.iter().any(Record::is_chat)
    };
    let most_cases = runs.iter().map(Vec::len).max();
    let mut fullest = Vec::from_iter(
        runs.iter_mut().filter(|run| Some(run.len()) == most_cases && run.iter().any(may_be_passed_on)),
    );
    fullest.sort_by_key(|run| run.iter().filter_map(|(_, sample)| sample.figures.total_tokens).sum::<u64>());
    let median = fullest.len() / 2;
    if let Some(run) = fullest.get_mut(median) {
        run.iter_mut().for_each(|(_, sample)| sample.is_chosen = true);
    }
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
        let Snapshot { draft, .. } = self.snapshot(&self.samples(&[run]), (1, &[]), None, None)?;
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
            let left_out = made.ledger.records.len() - run.ledger.records.len();
            Sample { run, figures, left_out, is_chosen: false }
        };
        runs.into_iter().zip(cases).map(sample).collect()
    }

    /// Of several live runs, the one with the median spend is recorded. `runs` counts all, and `failures` has the figures
    /// of those that failed. `standing` holds the stored samples that still count.
    pub(super) fn snapshot(
        &self,
        samples: &[Sample],
        (runs, failures): (usize, &[Metrics]),
        old: Option<&StoredCase>,
        standing: Option<&Samples>,
    ) -> Option<Snapshot> {
        let chosen = samples.iter().find(|sample| sample.is_chosen);
        let chosen = chosen.or_else(|| typical(&Vec::from_iter(samples), |sample| &sample.figures))?;
        let (run, is_live) = (&chosen.run, chosen.run.source == Source::Live);
        let part = self.part(Cow::Borrowed(run), None);
        let assessor = Assessor::new(self, self.scenario, None, Scope::CASE);
        let measured = assessor.measure(Subject::alone(&part.now));
        let (known, metrics) =
            (accepted_sizes(&assessor.drafts(&measured, 1.0)), measured.all.cold.metrics.clone());

        let trimmed = if is_live { None } else { without_unused(run) };
        let is_same = |old: &StoredCase| {
            let then = Baseline::alone(old, run.source, self.pricing).figures.metrics;
            let is_within = |share| {
                let mut held = Metric::OF_ONE_RUN.into_iter().filter(|metric| !metric.is_latency());
                held.all(|metric| is_close(then.get(metric), metrics.get(metric), share))
            };
            (is_within(0.0) || (is_within(NOISE) && self.differs_only_in_noise(run, old)))
                && tool_sequence(old.ledger()) == tool_sequence(&run.ledger)
                && old.summary.known == known
                && !old.lacks_prompts()
                && changed_requests(run, Some(old), Some(old), &self.scenario.masks).is_empty()
        };
        let has_changed = is_live || trimmed.is_some() || !old.is_some_and(is_same);
        let keeps_samples = !has_changed
            || (trimmed.is_none() && old.is_some_and(|old| self.is_as_sampled(run, &metrics, old)));
        // A script leaves in place any recording that the case had before it.
        let recording = trimmed.or(run.recording.clone()).or_else(|| Some(old?.recording.clone()));
        let earlier = old.map(|old| old.measured.clone()).unwrap_or_default();
        let live = match (is_live, keeps_samples) {
            (true, _) if runs > 1 || standing.is_some() => Some(
                standing.into_iter().fold(self.live_samples(samples, failures, chosen, runs), Samples::after),
            ),
            (false, true) => earlier.live,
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

    /// Whether a run sends the requests that a case is held to, but for text that is masked or varies.
    fn differs_only_in_noise(&self, run: &Run, old: &StoredCase) -> bool {
        let mut reader = PromptReader::new(&self.scenario.masks, &old.measured.varying);
        let [now, then] = [&run.ledger, old.ledger()].map(|ledger| {
            let mut sent =
                Vec::from_iter(ledger.model_requests().map(|it| reader.digest_with_data(it).bytes()));
            sent.sort_unstable();
            sent
        });
        now == then
    }

    /// Whether the live samples of a stored case hold for a replay with these figures: the model is told what it was told
    /// then, at about the same cost. It is compared with the recording, so that small changes cannot add up.
    fn is_as_sampled(&self, replay: &Run, metrics: &Metrics, old: &StoredCase) -> bool {
        const MAX_CHANGE: f64 = 0.02;
        if replay.source != Source::Replay || old.measured.live.is_none() {
            return false;
        }
        let recorded = old.recording.ledger();
        let cache = ColdStart::of(recorded, Some(&old.recording), Source::Replay, false, self.pricing.book);
        let then = Baseline::of_total(recorded, &cache, Source::Replay, self.pricing).figures.metrics;
        [Metric::Requests, Metric::TotalTokens, Metric::CostUsd]
            .into_iter()
            .all(|metric| is_close(then.get(metric), metrics.get(metric), MAX_CHANGE))
            && changed_requests(replay, Some(old), None, &self.scenario.masks).is_empty()
    }

    fn live_samples(
        &self,
        samples: &[Sample],
        failures: &[Metrics],
        recorded: &Sample,
        runs: usize,
    ) -> Samples {
        let passed = samples.iter().map(|sample| &sample.figures);
        let tokens = Vec::from_iter(passed.clone().filter_map(|figures| figures.get(Metric::TotalTokens)));
        let counted = Vec::from_iter(passed.chain(runaways(failures, &tokens)));
        let is_used =
            |metric: &Metric| *metric != Metric::WeightedTokens || recorded.figures.weighted_tokens.is_some();
        let values = |metric: Metric| {
            let values: Option<Vec<f64>> = counted.iter().map(|figures| figures.get(metric)).collect();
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

fn is_close(then: Option<f64>, now: Option<f64>, share: f64) -> bool {
    then.zip(now).map_or(then == now, |(then, now)| (now - then).abs() <= share * then)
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
