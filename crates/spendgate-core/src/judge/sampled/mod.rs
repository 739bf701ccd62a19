//! Judges growth where a real model has answered, whose figures differ from one run to the next.
//!
//! Each case is paired with its own baseline, and the cases are tested together, since testing each by itself would
//! fail almost any large suite. The same judge takes samples that were just drawn and samples that were committed.

mod decision;
mod growth;
mod series;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::decision::{DEFAULT_GROWTH, is_over, runaways};
use self::series::Series;
pub(crate) use self::series::{Round, is_a_failure};
use super::Judge;
use super::members::{Cases, Member};
use crate::budget::{Finding, Purpose};
use crate::cost::Metric;
use crate::ledger::Source;
use crate::util::stats::Paired;

/// What a live gate does after a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Decide,
    /// Run all the cases again.
    Round,
    /// Run only these cases again.
    Repeat(BTreeSet<String>),
}

/// What the samples show of all the cases.
pub(crate) struct Sampled {
    series: BTreeMap<String, Series>,
    /// How often all the cases were run live.
    rounds: usize,
    total: Judgement,
    cases: BTreeMap<String, Judgement>,
    /// Another round could still change the verdict.
    is_open: bool,
    /// The cases that must be run again before they can be judged.
    doubtful: BTreeSet<String>,
}

/// What the samples show of one case, or of the total.
#[derive(Default)]
pub(crate) struct Judgement {
    pub(crate) rows: BTreeMap<Metric, Row>,
    /// They are yet to be graded.
    pub(crate) drafts: Vec<Finding>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    /// The mean before and now. `None` where a sum of the cases' means would say nothing.
    pub(crate) means: Option<[f64; 2]>,
    pub(crate) interval: Option<[f64; 2]>,
    /// The growth that it was held to.
    pub(crate) limit: Option<f64>,
    pub(crate) is_over: bool,
}

impl Judge<'_> {
    /// `None` if no case that has a baseline was sampled.
    pub(super) fn sampled(&self, rounds: &[Round<'_>]) -> Option<Sampled> {
        let Cases { whole, members, whole_baseline, .. } = rounds.first()?.cases;
        let may_have_committed_samples =
            || whole_baseline.is_some() || members.iter().any(Member::is_recorded_again);
        let may_have_samples =
            whole.source == Source::Live || (self.earlier.is_some() && may_have_committed_samples());
        if !may_have_samples
            || whole.chaos.is_some()
            || !matches!(self.purpose, Purpose::Gate | Purpose::Refresh)
        {
            return None;
        }
        let series = self.series(rounds);
        let cases = series
            .iter()
            .filter(|(_, case)| case.is_sampled)
            .map(|(name, case)| (name.clone(), Judgement::of(&[case])));
        let cases = BTreeMap::from_iter(cases);
        if cases.is_empty() {
            return None;
        }
        let is_live =
            |round: &&Round<'_>| round.only.is_none() && round.prices.total.now.run.source == Source::Live;
        let mut sampled = Sampled {
            total: Judgement::of(&Vec::from_iter(series.values())),
            rounds: rounds.iter().filter(is_live).count(),
            cases,
            series,
            is_open: false,
            doubtful: BTreeSet::new(),
        };
        self.judge_growth(&mut sampled, rounds[0].cases.whole_baseline.is_some());
        Some(sampled)
    }
}

/// The samples of a figure in those of the cases that have it.
fn paired<'a>(cases: impl IntoIterator<Item = &'a Series>, metric: Metric) -> Paired<'a> {
    Paired(cases.into_iter().filter_map(|case| case.of(metric)).collect())
}

impl Judgement {
    fn of(cases: &[&Series]) -> Self {
        let cases = Vec::from_iter(cases.iter().copied().filter(|case| case.runs() > 0));
        let row = |metric: Metric| {
            let all = paired(cases.iter().copied(), metric);
            if cases.is_empty() || all.0.len() < cases.len() {
                return None;
            }
            // Only the sampled cases have noise.
            let sampled = paired(cases.iter().copied().filter(|case| case.is_sampled), metric);
            let ([before, after], [sampled_before, sampled_after]) = (all.totals(), sampled.totals());
            let interval = sampled.interval().map(|ends| {
                ends.map(|ratio| (after - sampled_after + ratio * sampled_before) / before - 1.0)
            });
            let has_means = metric.is_a_sum() || cases.len() == 1;
            let interval = interval.filter(|[low, high]| has_means && high - low > 1e-9);
            Some((metric, Row { means: has_means.then_some([before, after]), interval, ..Row::default() }))
        };
        Self { rows: Metric::OF_ONE_RUN.into_iter().filter_map(row).collect(), drafts: Vec::new() }
    }
}

impl Sampled {
    pub(super) fn of_total(&self) -> &Judgement {
        &self.total
    }

    pub(super) fn of_case(&self, name: &str) -> Option<&Judgement> {
        self.cases.get(name)
    }

    fn sampled_cases(&self) -> impl Iterator<Item = (&String, &Series)> + Clone {
        self.series.iter().filter(|(_, case)| case.is_sampled && case.runs() > 0)
    }

    /// Whether a case is still to be run again.
    pub(super) fn is_doubtful(&self, name: &str) -> bool {
        self.doubtful.contains(name)
    }

    pub(super) fn step(&self) -> Step {
        if self.is_open {
            Step::Round
        } else if self.doubtful.is_empty() {
            Step::Decide
        } else {
            Step::Repeat(self.doubtful.clone())
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
