//! Collects each case's figures in every run of a real model: the baseline's, and those that were just drawn or were
//! committed with the change.

use std::collections::{BTreeMap, BTreeSet};

use super::decision::runaways;
use crate::budget::{Figures, Limits, OUTSIDE, Run};
use crate::cost::{Metric, Metrics, Pricing};
use crate::judge::Judge;
use crate::judge::baseline::Baseline;
use crate::judge::end::EndCause;
use crate::judge::members::{Cases, Member};
use crate::judge::price::{Part, Priced, Prices};
use crate::ledger::{Source, Usd};
use crate::report::CaseStatus;
use crate::stored::Samples;

/// A figure's value in each run, by the figure.
pub(super) type Values = BTreeMap<Metric, Vec<f64>>;

/// One case that has a baseline.
#[derive(Default)]
pub(crate) struct Series {
    pub(super) before: Values,
    /// A figure that is unknown in any run has fewer values than the others.
    pub(super) now: Values,
    /// A real model has answered it anew. Otherwise its figures are a replay's, and exact.
    pub(super) is_sampled: bool,
    pub(super) limits: Limits,
    /// How many of its runs passed and how many were made, before and now.
    pub(super) passed_before: [usize; 2],
    pub(super) passed: [usize; 2],
    /// How often it has been run, also where the provider or a cap left it without a result.
    pub(super) tries: usize,
    /// How many of those got a provider's error in place of a result.
    pub(super) outages: usize,
    /// The figures of its live runs that failed.
    failures: Vec<Metrics>,
    /// What a token of its baseline's replies costs.
    pub(super) output_price: f64,
    pub(super) is_estimate: bool,
    /// Its baseline shows only part of what the task costs.
    pub(super) is_from_a_floor: bool,
}

impl Series {
    /// A figure's values on both sides, if all are known.
    pub(super) fn of(&self, metric: Metric) -> Option<[&[f64]; 2]> {
        let now = self.now.get(&metric).filter(|values| values.len() == self.now[&Metric::Requests].len())?;
        Some([self.before.get(&metric)?, now])
    }

    pub(super) fn runs(&self) -> usize {
        self.now.get(&Metric::Requests).map_or(0, Vec::len)
    }

    fn begin(baseline: &Baseline, limits: Limits, is_sampled: bool, pricing: Pricing<'_>) -> Self {
        let values = |metric| {
            let values = if is_sampled {
                baseline.live_values(metric)?
            } else {
                vec![baseline.figures.metrics.get(metric)?]
            };
            Some((metric, values))
        };
        let mut unanswered = baseline.requests.records.clone();
        for charge in unanswered.iter_mut().flat_map(|record| &mut record.bill.charges) {
            (charge.usage.output_tokens, charge.usage.reasoning_tokens) = (0, 0);
        }
        let Metrics { cost_usd, output_tokens, .. } = baseline.figures.metrics;
        let input_cost = Metrics::of(unanswered.iter(), pricing).cost_usd;
        let output_cost =
            cost_usd.zip(input_cost).map_or(0.0, |(all, input)| all.saturating_sub(input).dollars());
        Self {
            before: Metric::OF_ONE_RUN.into_iter().filter_map(values).collect(),
            passed_before: baseline.live.as_ref().map_or([1, 1], |live| [live.completed, live.runs]),
            output_price: output_cost / output_tokens.unwrap_or_default().max(1) as f64,
            is_estimate: baseline.is_estimate,
            is_sampled,
            limits,
            ..Self::default()
        }
    }

    fn add(&mut self, metrics: &Metrics) {
        for (metric, value) in
            Metric::OF_ONE_RUN.into_iter().filter_map(|metric| Some((metric, metrics.get(metric)?)))
        {
            self.now.entry(metric).or_default().push(value);
        }
    }

    fn add_runaways(&mut self) {
        let failures = std::mem::take(&mut self.failures);
        let tokens = self.now.get(&Metric::TotalTokens).map_or(&[][..], Vec::as_slice);
        runaways(&failures, tokens).for_each(|run| self.add(run));
    }

    /// Takes the samples that a refresh has stored, but for those that it kept from the baseline.
    fn add_committed(&mut self, samples: &Samples) {
        let kept = [Metric::Requests, Metric::TotalTokens].into_iter().map(|metric| {
            let (before, now) = (self.before.get(&metric)?, samples.of(metric)?);
            (now.len() > before.len() && now.starts_with(before)).then_some(before.len())
        });
        let kept = kept.min().flatten().unwrap_or(0);
        let values = |metric| Some((metric, samples.of(metric)?.get(kept..)?.to_vec()));
        self.now = Metric::OF_ONE_RUN.into_iter().filter_map(values).collect();
        self.passed = [samples.completed, samples.runs];
    }
}

/// One run, and the cases in it that are new samples. `None` stands for all.
pub(crate) struct Round<'a> {
    pub(crate) cases: &'a Cases<'a>,
    pub(crate) prices: &'a Prices<'a>,
    pub(crate) only: Option<&'a BTreeSet<String>>,
}

impl Member<'_> {
    /// Whether the change that is judged has recorded this case again.
    pub(crate) fn is_recorded_again(&self) -> bool {
        let recordings = self
            .own
            .as_ref()
            .zip(self.held_to.as_ref())
            .map(|(own, held_to)| (&own.recording, &held_to.recording));
        recordings.is_some_and(|(own, earlier)| {
            !std::sync::Arc::ptr_eq(own, earlier) && !earlier.is_empty() && own.has_replies_beyond(earlier)
        })
    }
}

/// Whether a live run of a case failed through the agent's own doing.
pub(crate) fn is_a_failure(run: &Run, end: EndCause) -> bool {
    end == EndCause::Failed && !run.was_refused() && run.ledger.provider_errors().next().is_none()
}

impl Judge<'_> {
    /// Whether a live run of a case shows what its task costs.
    pub(crate) fn is_a_sample(&self, run: &Run, end: EndCause) -> bool {
        matches!(end, EndCause::Finished | EndCause::FinishedInPart | EndCause::CommandStopped)
            && (run.completed() || (end == EndCause::CommandStopped && !self.is_out_of_budget))
            && !run.was_refused()
            && (self.scenario.expects_provider_errors() || run.ledger.provider_errors().next().is_none())
    }

    /// By case. A run that is held to one stored case is one series, under [`OUTSIDE`].
    pub(super) fn series(&self, rounds: &[Round<'_>]) -> BTreeMap<String, Series> {
        let mut all = BTreeMap::<String, Series>::new();
        for Round { cases, prices, only } in rounds {
            if cases.whole_baseline.is_some() {
                let only_case = cases.members.first().filter(|_| cases.is_unnamed);
                let is_recorded_again = only_case.is_none_or(Member::is_recorded_again);
                self.add_run(
                    &mut all,
                    (OUTSIDE, &prices.total, cases.end),
                    only_case,
                    is_recorded_again,
                    || self.scenario.limits.clone(),
                );
                continue;
            }
            for (position, member) in cases.members.iter().enumerate() {
                if member.status == CaseStatus::Compared
                    && only.is_none_or(|names| names.contains(&member.name))
                    && let Some(part) = &self.price_case(cases, prices, position)
                {
                    let limits = || self.scenario.of_case(&member.name).limits;
                    self.add_run(
                        &mut all,
                        (&member.name, part, member.end),
                        Some(member),
                        member.is_recorded_again(),
                        limits,
                    );
                }
            }
        }
        all.values_mut().for_each(Series::add_runaways);
        all
    }

    fn add_run(
        &self,
        all: &mut BTreeMap<String, Series>,
        (name, part, end): (&str, &Part<'_>, EndCause),
        member: Option<&Member<'_>>,
        is_recorded_again: bool,
        limits: impl Fn() -> Limits,
    ) {
        let (Some(baseline), Priced { run, cache }) = (&part.baseline, &part.now) else { return };
        let is_live = run.source == Source::Live;
        let is_sampled = is_live || (is_recorded_again && run.source == Source::Replay);
        let series = all.entry(name.to_owned()).or_insert_with(|| Series {
            is_from_a_floor: baseline.is_floor(self.scenario),
            ..Series::begin(baseline, limits(), is_sampled, self.pricing)
        });
        series.is_sampled |= is_live;
        series.tries += 1;
        let figures =
            || Figures::of_ledger(cache.compared(is_live).unwrap_or(&run.ledger), self.pricing).metrics;
        if is_live {
            let is_a_sample = self.is_a_sample(run, end) && run.ledger.breaker.is_none();
            let has_failed = is_a_failure(run, end);
            series.passed = [
                series.passed[0] + usize::from(is_a_sample),
                series.passed[1] + usize::from(is_a_sample || has_failed),
            ];
            if is_a_sample {
                series.add(&figures());
            } else if has_failed {
                series.failures.push(figures());
            } else {
                series.outages += usize::from(run.ledger.provider_errors().next().is_some());
            }
        } else if series.runs() == 0 && !member.is_some_and(|member| member.is_floor) {
            // The replay may cost more than the recorded run did, and then the other samples would too.
            let billed: Option<Usd> = run.ledger.records.iter().map(|record| self.pricing.cost(record)).sum();
            match member.and_then(|member| member.own.as_ref()?.measured.live.as_ref()) {
                Some(samples) if is_sampled => series.add_committed(&samples.repriced(billed)),
                _ => series.add(&figures()),
            }
        }
    }
}
