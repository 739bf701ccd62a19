//! Holds samples to the growth limits.

use std::collections::{BTreeMap, BTreeSet};

use super::decision::{
    self, DEFAULT_GROWTH, Decision, FEWEST_OUTLIER_RUNS, MAX_ROUNDS, MAX_ROUNDS_AGAINST_PRICED_GROWTH,
    OUTLIER_RUNS,
};
use super::series::Series;
use super::{Judgement, Sampled, paired};
use crate::budget::{Bound, Check, Finding, Limits, OUTSIDE, Purpose, Remedy, Severity, Verdict};
use crate::cost::Metric;
use crate::judge::Judge;
use crate::judge::growth::{ACCEPT, Growth};
use crate::report::Comparison;
use crate::util::stats::Paired;
use crate::util::text;

/// A case that has failed this often, and never passed, is not run again.
const MAX_TRIES: usize = 3;

/// The growth limits that apply to samples. Those that were written all do. Of the defaults only the one on cost does,
/// since each further test would add false alarms; tokens take its place where the cost is unknown or not limited.
pub(super) fn growth_limits(limits: &Limits, is_known: impl Fn(Metric) -> bool) -> BTreeMap<Metric, f64> {
    let mut growths =
        BTreeMap::from_iter(limits.iter().filter_map(|(metric, limit)| Some((*metric, limit.growth?))));
    let of_cost = limits.get(&Metric::CostUsd).map_or(Some(DEFAULT_GROWTH), |limit| limit.growth);
    let defaults: &[Metric] = match of_cost {
        Some(_) if is_known(Metric::CostUsd) => &[Metric::CostUsd],
        Some(_) => &[Metric::TotalTokens, Metric::WeightedTokens],
        None => &[Metric::TotalTokens],
    };
    for metric in defaults.iter().filter(|metric| !limits.contains_key(metric)) {
        growths.insert(*metric, of_cost.unwrap_or(DEFAULT_GROWTH));
    }
    growths.retain(|metric, _| is_known(*metric));
    growths
}

/// The one of these limits that stands for what a run costs.
pub(super) fn deciding(limits: &BTreeMap<Metric, f64>) -> Option<(Metric, f64)> {
    [Metric::CostUsd, Metric::TotalTokens]
        .into_iter()
        .find_map(|metric| Some((metric, *limits.get(&metric)?)))
}

impl Series {
    pub(super) fn growth_limits(&self) -> BTreeMap<Metric, f64> {
        growth_limits(&self.limits, |metric| self.of(metric).is_some())
    }
}

/// Cases that are tested together against one limit.
struct Test {
    metric: Metric,
    growth: f64,
    cases: Vec<String>,
}

impl Sampled {
    fn samples(&self, test: &Test) -> Paired<'_> {
        paired(test.cases.iter().map(|name| &self.series[name]), test.metric)
    }

    /// The finding on an undecided test, if a provider's errors took half of its runs, and it might else have failed.
    fn outage(&self, test: &Test) -> Option<Finding> {
        let cases = || test.cases.iter().map(|name| &self.series[name]).filter(|case| case.is_sampled);
        let lost = cases().map(|case| case.outages).sum::<usize>();
        let all = lost + cases().map(|case| case.passed[1]).sum::<usize>();
        let rounds = lost.div_ceil(cases().count().max(1)) + MAX_ROUNDS.saturating_sub(self.rounds);
        let took_half = lost > 0 && 2 * lost >= all;
        (took_half && decision::could_still_fail(&self.samples(test), test.growth, rounds)).then(|| {
            let message = format!(
                "{lost} of {all} live runs got the provider's error, and the rest are too few to judge {}",
                test.metric
            );
            Finding::new(
                Check::ProviderError,
                Severity::Inconclusive,
                message,
                "Ask again once the provider is well.",
            )
        })
    }

    /// Where a finding on these cases is reported.
    fn judgement_of(&mut self, cases: &[String]) -> &mut Judgement {
        match cases {
            [only] if only != OUTSIDE && self.cases.contains_key(only) => {
                self.cases.entry(only.clone()).or_default()
            }
            _ => &mut self.total,
        }
    }
}

impl Judge<'_> {
    pub(super) fn judge_growth(&self, sampled: &mut Sampled, is_one_case: bool) {
        if self.is_final {
            sampled.total.drafts.extend(self.collapsed(sampled));
        } else if self.collapsed(sampled).is_some() {
            // A real agent now and then takes a short way, so a few runs are no sign of a collapse.
            let runs: usize = sampled.sampled_cases().map(|(_, case)| case.runs()).sum();
            sampled.is_open |= runs < MAX_ROUNDS && sampled.rounds < MAX_ROUNDS;
        }
        if self.purpose != Purpose::Gate {
            return;
        }
        for test in self.tests(sampled) {
            self.run_test(sampled, &test);
        }
        self.hold_priced_growth(sampled);
        if !is_one_case {
            self.find_outliers(sampled);
            self.find_failures(sampled);
        }
    }

    /// The sampled cases that share a limit are one test. Where some have limits of their own, the scenario's limit
    /// still holds the total of all.
    fn tests(&self, sampled: &Sampled) -> Vec<Test> {
        let mut groups = BTreeMap::<(Metric, u64), Vec<String>>::new();
        for (name, case) in sampled.sampled_cases() {
            for (metric, growth) in case.growth_limits() {
                groups.entry((metric, growth.to_bits())).or_default().push(name.clone());
            }
        }
        let is_known = |metric| sampled.sampled_cases().all(|(_, case)| case.of(metric).is_some());
        for (metric, growth) in growth_limits(&self.scenario.limits, is_known) {
            let group = groups.entry((metric, growth.to_bits())).or_default();
            if group.len() < sampled.sampled_cases().count() {
                *group = sampled.series.keys().cloned().collect();
            }
        }
        let tests = groups.into_iter().map(|((metric, growth), cases)| Test {
            metric,
            growth: f64::from_bits(growth),
            cases,
        });
        tests
            .filter(|test| !test.cases.is_empty() && (sampled.rounds > 0 || !test.metric.is_latency()))
            .collect()
    }

    fn run_test(&self, sampled: &mut Sampled, test: &Test) {
        let Test { metric, growth, ref cases } = *test;
        let samples = sampled.samples(test);
        let decided = decision::decide(&samples, growth);
        let is_over = if self.is_final && !self.is_out_of_budget {
            decision::is_over(&samples, growth)
        } else {
            decided == Decision::Over
        };
        let finding = is_over.then(|| {
            let [before, after] = samples.totals();
            let change = if before > 0.0 { text::percent_change(samples.ratio() - 1.0) } else { "from nothing".into() };
            let (subject, [shown_before, shown_after]) = match cases.len() {
                several @ 2.. if metric.is_a_sum() => (format!("{metric} of {several} sampled cases"), [before, after]),
                several @ 2.. => (format!("the mean {metric} of {several} sampled cases"), [before, after].map(|sum| sum / several as f64)),
                _ => (metric.to_string(), [before, after]),
            };
            let message = format!("{subject} went from {} to {} ({change}); the limit is {}", metric.format(shown_before), metric.format(shown_after), text::percent_change(growth));
            let (message, fix) = match self.replay {
                Some(replay) if replay.verdict == Verdict::Pass && is_unchanged(&replay.findings, &replay.comparison) => (
                    format!("{message}. The code asks what it did before, so the model has drifted"),
                    "Refresh the baseline live, so that the next change to a prompt is not blamed for it.",
                ),
                _ => (message, ACCEPT),
            };
            let is_from_a_floor = cases.iter().any(|name| sampled.series[name].is_from_a_floor);
            Growth { metric, observed: after, allowed: before * (1.0 + growth), is_from_a_floor }.finding(message, fix)
        });
        let rounds_left = MAX_ROUNDS.saturating_sub(sampled.rounds);
        let is_open = decided == Decision::Open && decision::could_still_fail(&samples, growth, rounds_left);
        let cut_short =
            (self.is_final && decided == Decision::Open && !is_over).then(|| sampled.outage(test));
        sampled.total.drafts.extend(cut_short.flatten());
        sampled.is_open |= is_open;

        for name in cases {
            if let Some(row) = sampled.cases.get_mut(name).and_then(|case| case.rows.get_mut(&metric)) {
                row.limit = sampled.series[name].growth_limits().get(&metric).copied();
            }
        }
        if cases.len() >= sampled.sampled_cases().count() {
            let row = sampled.total.rows.entry(metric).or_default();
            row.limit = Some(row.limit.map_or(growth, |other| other.min(growth)));
            row.is_over |= is_over;
        }
        if let Some(finding) = finding {
            let judgement = sampled.judgement_of(cases);
            judgement.rows.entry(metric).or_default().is_over = true;
            judgement.drafts.push(finding);
        }
    }

    /// Growth that a replay has priced is known exactly. It stands unless the samples of the cases that have it show
    /// that the whole keeps to the limit, as it may when a longer prompt makes the model write less.
    fn hold_priced_growth(&self, sampled: &mut Sampled) {
        let Some(replay) = self.replay else { return };
        let of_cases = replay.cases.iter().flat_map(|case| &case.findings);
        let priced = of_cases
            .chain(replay.findings.iter().filter(|finding| finding.case.is_none()))
            .filter(|finding| finding.is_serious());
        let mut groups = BTreeMap::<_, (BTreeSet<String>, Vec<&Finding>)>::new();
        for finding in priced {
            let Some(Bound::Growth(grown)) = finding.bound else { continue };
            let has_it =
                |(name, _): &(&String, &Series)| finding.case.as_ref().is_none_or(|case| case == *name);
            let cases = Vec::from_iter(sampled.sampled_cases().filter(has_it));
            let Some((_, first)) = cases.first() else { continue };
            let limits = first.growth_limits();
            let tested = limits.get(&grown).map(|growth| (grown, *growth)).or(deciding(&limits));
            let group = groups
                .entry((finding.case.is_some(), tested.map(|(metric, growth)| (metric, growth.to_bits()))))
                .or_default();
            group.0.extend(cases.into_iter().map(|(name, _)| name.clone()));
            group.1.push(finding);
        }
        for ((_, tested), (cases, findings)) in groups {
            let test = tested.map(|(metric, growth)| Test {
                metric,
                growth: f64::from_bits(growth),
                cases: cases.into_iter().collect(),
            });
            let samples = test.as_ref().map(|test| (sampled.samples(test), test.growth));
            if samples.as_ref().is_some_and(|(samples, growth)| decision::is_shown_within(samples, *growth)) {
                continue;
            }
            let is_promising = samples.is_some_and(|(samples, growth)| samples.ratio() <= 1.0 + growth);
            if is_promising && !self.is_final && sampled.rounds < MAX_ROUNDS_AGAINST_PRICED_GROWTH {
                sampled.is_open = true;
                continue;
            }
            for priced in findings {
                let Some(Bound::Growth(metric)) = priced.bound else { continue };
                let judgement = sampled.judgement_of(priced.case.as_slice());
                if judgement.drafts.iter().all(|draft| draft.bound != priced.bound) {
                    judgement.rows.entry(metric).or_default().is_over = true;
                    judgement.drafts.push(priced_growth(priced, is_promising));
                }
            }
        }
    }

    /// One case that has become far dearer can hide in the total of many.
    fn find_outliers(&self, sampled: &mut Sampled) {
        let mut found = Vec::new();
        for (name, case) in sampled.sampled_cases() {
            let Some((metric, growth)) = deciding(&case.growth_limits()) else { continue };
            if let Some(samples) = case.of(metric)
                && decision::is_outlier(samples, growth)
            {
                let fall =
                    decision::largest_fall(&paired(sampled.sampled_cases().map(|(_, case)| case), metric));
                let stands_out = decision::stands_out(samples, growth, fall);
                found.push((
                    name.clone(),
                    metric,
                    Paired(vec![samples]).totals(),
                    case.runs(),
                    case.tries,
                    stands_out,
                ));
            }
        }
        for (name, metric, [before, after], runs, tries, stands_out) in found {
            // Where the total has failed already, the case is named as part of that.
            let total_is_over = sampled.total.rows.get(&metric).is_some_and(|row| row.is_over);
            let needed = if self.is_final && stands_out { FEWEST_OUTLIER_RUNS } else { OUTLIER_RUNS };
            let is_sure = total_is_over || before == 0.0 || runs >= needed;
            if !is_sure && !self.is_final {
                sampled.doubtful.extend((tries < OUTLIER_RUNS + MAX_TRIES).then_some(name));
                continue;
            }
            let message = format!(
                "{metric} went from {} to {} in {}",
                metric.format(before),
                metric.format(after),
                text::count(runs, "live run")
            );
            let is_from_a_floor = sampled.series[&name].is_from_a_floor;
            let judgement = sampled.cases.entry(name).or_default();
            if judgement.drafts.is_empty() {
                judgement.rows.entry(metric).or_default().is_over = is_sure;
                judgement.drafts.push(if is_sure {
                    Growth { metric, observed: after, allowed: before, is_from_a_floor }
                        .finding(message, ACCEPT)
                } else {
                    let fix = "So few runs cannot tell a rise from chance. Run this case more often.";
                    let severity = if stands_out { Severity::Inconclusive } else { Severity::Warn };
                    Finding::new(Check::TooNoisy, severity, message, fix)
                });
            }
        }
    }

    /// A test that failed is run again, since a real model makes many tests flaky. Too many failures are no chance.
    fn find_failures(&self, sampled: &mut Sampled) {
        let live = || sampled.series.iter().filter(|(_, case)| case.is_sampled);
        let sum = |side: fn(&Series) -> [usize; 2]| {
            [0, 1].map(|part| live().map(|(_, case)| side(case)[part]).sum::<usize>())
        };
        let (before, now) = (sum(|case| case.passed_before), sum(|case| case.passed));
        if sampled.rounds > 0 && sampled.sampled_cases().next().is_some() {
            let without_a_sample = Vec::from_iter(
                live()
                    .filter(|(_, case)| case.runs() == 0 && case.tries < MAX_TRIES)
                    .map(|(name, _)| name.clone()),
            );
            sampled.doubtful.extend(without_a_sample);
        }
        if decision::has_fallen(before, now) {
            let message = format!(
                "{} of {} live runs of the tests passed, against {} of {} in the baseline",
                now[0], now[1], before[0], before[1]
            );
            sampled.total.drafts.push(Finding::new(
                Check::CommandFailed,
                Severity::Error,
                message,
                "That is more than chance. Read why the tests failed.",
            ));
        }
    }

    fn collapsed(&self, sampled: &Sampled) -> Option<Finding> {
        let requests = paired(sampled.sampled_cases().map(|(_, case)| case), Metric::Requests);
        let ([usual, _], [_, made]) = (requests.typical_totals(), requests.totals());
        if made == 0.0 && sampled.series.len() == 1 || made >= usual / 2.0 {
            return None;
        }
        let [shown_made, shown_usual] = [made, usual].map(|requests| Metric::Requests.format(requests));
        let message = format!("requests went from {shown_usual} to {shown_made}, which is under half");
        let severity = if self.purpose == Purpose::Gate { Severity::Inconclusive } else { Severity::Warn };
        let fix = "Check that the agent still does its task. If it does, refresh the baseline.";
        Some(Finding::new(Check::Collapsed, severity, message, fix).measuring(made, usual / 2.0))
    }
}

/// Whether a replay has found that the code asks what it did before, at about the same size.
pub(super) fn is_unchanged(findings: &[Finding], rows: &[Comparison]) -> bool {
    let is_a_change = |finding: &Finding| {
        matches!(
            finding.check,
            Check::ChangedPrompt | Check::StaleRecording | Check::ToolFailed | Check::ProviderError
        )
    };
    let size = rows.iter().find(|row| row.metric == Metric::TotalTokens && row.agent.is_none());
    let sizes = size.and_then(|row| row.comparable().zip(row.baseline));
    !findings.iter().any(is_a_change) && sizes.is_some_and(|(now, then)| (now - then).abs() <= then / 50.0)
}

/// `is_promising` says that the samples lie within the limit, though too few to show it.
fn priced_growth(priced: &Finding, is_promising: bool) -> Finding {
    let message = format!("with the baseline's replies, {}", priced.message);
    let (fix, remedy) = if is_promising {
        ("The new samples cost less, but are too few to outweigh that. More of them may.", Remedy::MoreRuns)
    } else {
        (ACCEPT, Remedy::Accept)
    };
    Finding {
        observed: priced.observed,
        allowed: priced.allowed,
        bound: priced.bound,
        ..Finding::new(Check::OverLimit, Severity::Fail, message, fix)
    }
    .settled_by(remedy)
}
