//! What a report says of the samples, and which of the baseline's a refresh keeps.

use std::collections::HashMap;

use super::growth::{deciding, is_unchanged};
use super::{Sampled, decision, paired};
use crate::budget::{OUTSIDE, Run};
use crate::cost::{Metric, Metrics};
use crate::judge::Judge;

use crate::report::{CaseSamples, ChangeSources, Sampling};
use crate::stored::Samples;
use crate::util::stats::mean;

impl Sampled {
    fn deciding_metric(&self) -> Metric {
        let mut limits = self.sampled_cases().map(|(_, case)| deciding(&case.growth_limits()));
        if limits.all(|limit| matches!(limit, Some((Metric::CostUsd, _)))) {
            Metric::CostUsd
        } else {
            Metric::TotalTokens
        }
    }

    /// More turns are priced like the baseline's, longer replies at its price for output, and the rest is input.
    fn sources(&self) -> Option<ChangeSources> {
        let mut sources = ChangeSources { input_usd: 0.0, replies_usd: 0.0, turns_usd: 0.0 };
        for (_, case) in self.sampled_cases() {
            let means = |metric| Some(case.of(metric)?.map(mean));
            let (cost, requests, output) =
                (means(Metric::CostUsd)?, means(Metric::Requests)?, means(Metric::OutputTokens)?);
            let (turns, replies) = if requests[0] > 0.0 {
                let factor = requests[1] / requests[0];
                ((factor - 1.0) * cost[0], (output[1] - factor * output[0]) * case.output_price)
            } else {
                (cost[1], 0.0)
            };
            sources.turns_usd += turns;
            sources.replies_usd += replies;
            sources.input_usd += cost[1] - cost[0] - turns - replies;
        }
        Some(sources)
    }
}

impl Judge<'_> {
    /// `None` if no case has a sample.
    pub(crate) fn sampling(&self, sampled: &Sampled, runs: &[Run]) -> Option<Sampling> {
        let metric = sampled.deciding_metric();
        let cases = Vec::from_iter(sampled.sampled_cases().filter_map(|(name, case)| {
            let [before, now] = case.of(metric)?.map(<[f64]>::to_vec);
            let name = if name == OUTSIDE && sampled.series.len() == 1 { self.name } else { name };
            Some(CaseSamples { name: runs.first()?.scrubber.scrub(name), before, now })
        }));
        let samples = paired(sampled.sampled_cases().map(|(_, case)| case), metric);
        let all_runs = runs.iter().chain(self.repeats.iter().map(|repeat| &repeat.run));
        let paid = Metrics::of(
            all_runs.flat_map(|run| run.ledger.model_requests()).filter(|record| record.was_paid_for()),
            self.pricing,
        );
        (!cases.is_empty()).then(|| Sampling {
            metric,
            rounds: sampled.rounds,
            repeats: self.repeats.len(),
            paid_requests: paid.requests,
            paid_usd: paid.cost_usd,
            change: Some(samples.ratio() - 1.0).filter(|change| change.is_finite()),
            interval: if samples.is_exact() {
                Some([0.0; 2])
            } else {
                samples.interval().map(|ends| ends.map(|ratio| ratio - 1.0))
            },
            sources: sampled.sources(),
            cases,
        })
    }

    /// The cases whose stored samples are still samples of what they do, and those samples. A replay must have found
    /// the case unchanged, and the new runs must not show that the model has drifted.
    pub(crate) fn standing_samples(&self, sampled: &Sampled) -> HashMap<String, Samples> {
        let Some(replay) = self.replay else { return Default::default() };
        let named = replay
            .cases
            .iter()
            .filter(|case| is_unchanged(&case.findings, &case.comparison))
            .map(|case| case.name.as_str());
        let unnamed = (replay.cases.is_empty() && is_unchanged(&replay.findings, &replay.comparison))
            .then_some(OUTSIDE);
        let standing = named.chain(unnamed).filter_map(|name| sampled.series.get_key_value(name));
        let standing = Vec::from_iter(standing.filter(|(_, case)| case.is_sampled && !case.is_estimate));
        if decision::differ(&paired(standing.iter().map(|(_, case)| *case), sampled.deciding_metric())) {
            return Default::default();
        }
        let samples = standing.into_iter().map(|(name, case)| {
            let [completed, runs] = case.passed_before;
            let samples =
                case.before.iter().map(|(metric, values)| (metric.to_string(), values.clone())).collect();
            (name.clone(), Samples { runs, completed, samples, recorded_cost_usd: None })
        });
        samples.collect()
    }
}
