//! Holds a set of runs to their baseline and their limits.

mod findings;
mod limits;

use super::baseline::Baseline;
use super::check::Scope;
use super::sampled::Judgement;
use super::unrecorded::Unrecorded;
use super::unseen::Unseen;
use crate::budget::{Check, Figures, Finding, Limit, Mode, Scenario, Severity};
use crate::cost::{Metric, Metrics};
use crate::ledger::{Agent, Usd};
use crate::report::{Comparison, Standing};
use crate::util::{stats, text};

/// Keeps rounding from failing a value that is exactly at its limit.
const AT_THE_LIMIT: f64 = 1.0 + 1e-9;
/// Shown even where they have no limit.
const ALWAYS_SHOWN: [Metric; 7] = [
    Metric::Requests,
    Metric::Retries,
    Metric::InputTokens,
    Metric::OutputTokens,
    Metric::TotalTokens,
    Metric::CostUsd,
    Metric::ToolCalls,
];

/// One run's figures.
pub(crate) struct Side<'a> {
    pub(crate) bill: &'a Figures,
    /// What is compared with the baseline: the run from a cold cache.
    pub(crate) comparable: &'a Figures,
    /// Under chaos, the same without the retries that the scenario allows.
    pub(crate) beyond_retries: Option<&'a Figures>,
    /// The same as `comparable` with the new cases too, where there are any.
    pub(crate) with_new_cases: Option<&'a Figures>,
    pub(crate) unrecorded: Option<&'a Unrecorded>,
    /// Its figures are only what it is sure to spend.
    pub(crate) is_floor: bool,
    pub(crate) unseen: Unseen,
    pub(crate) agents: &'a [Agent],
    pub(crate) is_lower_bound: bool,
    pub(crate) hides_tool_calls: bool,
    /// The agent that holds the spend whose calls were not seen, if there is any.
    pub(crate) unattributed_to: Option<&'a str>,
}

pub(crate) struct Budget<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) baseline: Option<&'a Baseline>,
    pub(crate) mode: Mode,
    pub(crate) scope: Scope,
    pub(crate) sides: Vec<Side<'a>>,
    pub(crate) completion_rate: f64,
    /// The runs may have ended before they had spent all that they would.
    pub(crate) may_be_short: bool,
    /// What the samples of a real model show. They have been held to the growth limits already.
    pub(crate) samples: Option<&'a Judgement>,
}

#[derive(Default)]
pub(crate) struct Compared {
    pub(crate) rows: Vec<Comparison>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) notes: Vec<String>,
    /// How far each of the whole run's limited figures is below its limit.
    pub(crate) room: Vec<(Metric, f64)>,
}

/// A metric's value in each run. `None` where any is unknown.
struct Values {
    billed: Option<Vec<f64>>,
    now: Option<Vec<f64>>,
    then: Option<Vec<f64>>,
    /// `now` with the new cases too.
    with_new_cases: Option<Vec<f64>>,
    /// The most that a run is known to have come to.
    at_least: f64,
    /// `now` and `then` leave out the models that have no price.
    is_partial: bool,
}

fn known(metrics: &Metrics, metric: Metric) -> Option<f64> {
    match metric {
        Metric::CostUsd => metrics.known_cost().map(Usd::dollars),
        _ => metrics.get(metric),
    }
}

impl Budget<'_> {
    pub(crate) fn compare(&self) -> Compared {
        let mut compared = Compared::default();
        let limits = self.limits();
        let shown = |metric: &Metric| {
            let cached = |metrics: &Metrics| metrics.get(*metric).is_some_and(|tokens| tokens > 0.0);
            let uses_cache = matches!(metric, Metric::CacheReadTokens | Metric::CacheWriteTokens)
                && (self.sides.iter().any(|side| cached(&side.comparable.metrics))
                    || self.baseline.is_some_and(|baseline| cached(&baseline.figures.metrics)));
            ALWAYS_SHOWN.contains(metric) || limits.contains_key(metric) || uses_cache
        };
        for metric in Metric::OF_ONE_RUN.into_iter().filter(shown) {
            self.row(metric, None, limits.get(&metric).copied().unwrap_or_default(), &mut compared);
        }
        self.completion(&mut compared);
        for (pattern, rules) in self.scenario.agents.iter().filter(|_| !self.mode.is_guessing()) {
            let fits = |agent: &&Agent| {
                [Some(&agent.id), agent.name.as_ref()]
                    .into_iter()
                    .flatten()
                    .any(|name| text::glob(pattern, name))
            };
            let agents = self.sides.iter().flat_map(|side| side.agents).filter(fits);
            let ids: std::collections::BTreeSet<&str> = agents.map(|agent| agent.id.as_str()).collect();
            if ids.is_empty() && !self.mode.is_under_chaos() && !self.mode.is_refresh() {
                let seen: Vec<_> = self
                    .sides
                    .iter()
                    .take(1)
                    .flat_map(|side| side.agents)
                    .map(|agent| agent.id.as_str())
                    .collect();
                let message = format!(
                    "the limits for agent `{pattern}` fit no agent; the run had: {}",
                    seen.join(", ")
                );
                let fix = "Correct the name, or send it in the x-spendgate-agent header.";
                compared.findings.push(Finding::new(
                    Check::UnknownFigure,
                    Severity::Inconclusive,
                    message,
                    fix,
                ));
            }
            for id in ids {
                for (&metric, &limit) in
                    rules.limits.iter().filter(|(metric, _)| **metric != Metric::CompletionRate)
                {
                    let limit =
                        if self.mode.is_under_chaos() { Limit { growth: None, ..limit } } else { limit };
                    self.row(metric, Some(id), limit, &mut compared);
                }
            }
        }
        compared
    }

    /// The figures that an absolute limit applies to. A replay's bills may have been recorded in several runs, each
    /// with a cache of its own, so they count only where they show one run that began warm. A case among others pays
    /// its share of the cache's writes, and not all of them for coming first.
    fn held_to_absolute_limits(&self) -> for<'s> fn(&'s Side<'s>) -> &'s Figures {
        let began_warm =
            |side: &Side<'_>| side.bill.metrics.cache_read_tokens > side.comparable.metrics.cache_read_tokens;
        let is_one_bill =
            self.mode.has_real_model() || (self.scope.is_case && self.sides.iter().all(began_warm));
        if self.scope.is_total && is_one_bill {
            |side| side.bill
        } else {
            |side| side.with_new_cases.unwrap_or(side.comparable)
        }
    }

    fn values(&self, metric: Metric, agent: Option<&str>) -> Values {
        // A run that the agent took no part in has no figure for it.
        let each = |figures: for<'a> fn(&'a Side<'a>) -> &'a Figures| {
            self.sides.iter().filter_map(move |side| figures(side).of_agent(agent))
        };
        let stored = self.baseline.and_then(|baseline| baseline.figures.of_agent(agent));
        // One model with no price must not lift the limit from the others.
        let is_partial = stored.is_some_and(|it| it.get(metric).is_none() && known(it, metric).is_some());
        let figure =
            |metrics: &Metrics| if is_partial { known(metrics, metric) } else { metrics.get(metric) };
        let samples = self
            .baseline
            .filter(|_| self.mode.has_real_model() && agent.is_none())
            .and_then(|it| it.samples(metric));
        let billed = self.held_to_absolute_limits();
        Values {
            billed: each(billed).map(|metrics| metrics.get(metric)).collect(),
            now: each(|side| side.comparable).map(figure).collect(),
            with_new_cases: each(|side| side.with_new_cases.unwrap_or(side.comparable)).map(figure).collect(),
            then: samples.or_else(|| Some(vec![figure(stored?)?])),
            at_least: each(billed).filter_map(|metrics| known(metrics, metric)).fold(0.0, f64::max),
            is_partial,
        }
    }

    fn row(&self, metric: Metric, agent: Option<&str>, limit: Limit, compared: &mut Compared) {
        if metric.is_latency() && !self.mode.has_real_model() {
            compared.notes.push(format!("The limit on {metric} applies to live runs only."));
            return;
        }
        let values = self.values(metric, agent);
        if values.is_partial && agent.is_none() {
            compared.notes.push(format!("The table's {metric} leaves out what has no price."));
        }
        let limit = if self.mode.is_refresh() { Limit { growth: None, ..limit } } else { limit };
        let [then, now, with_new_cases] = [&values.then, &values.now, &values.with_new_cases]
            .map(|values| values.as_deref().map(stats::mean));
        let new_cases = with_new_cases
            .zip(now)
            .map(|(all, compared)| all - compared)
            .filter(|&added| added > 0.0 && metric.is_a_sum());
        let sampled = self
            .samples
            .filter(|_| agent.is_none())
            .map(|samples| samples.rows.get(&metric).copied().unwrap_or_default());
        let [then, now] = sampled.and_then(|row| row.means).map_or([then, now], |means| means.map(Some));
        let is_floor = self.sides.iter().any(|side| side.is_floor) && Metric::Retries != metric;
        let mut row = Comparison {
            metric,
            agent: agent.map(str::to_owned),
            baseline: then,
            now: now.map(|now| now + new_cases.unwrap_or_default()),
            new_cases,
            at_least: is_floor || (self.may_be_short && now.zip(then).is_some_and(|(now, then)| now < then)),
            interval: sampled.and_then(|row| row.interval),
            limit: self.describe(metric, sampled.map_or(limit, |row| Limit { growth: row.limit, ..limit })),
            standing: if sampled.is_some_and(|row| row.is_over) { Standing::Over } else { Standing::Within },
        };
        let over_max = limit.max.and_then(|max| self.over_max(&row, &values, max));
        let is_over_max = over_max.is_some();
        let growth =
            limit.growth.filter(|&growth| sampled.is_none() && !self.is_all_allowed_retries(&row, growth));
        let over = over_max.or_else(|| self.over_growth(&row, &values, growth?));
        let mut no_room =
            if is_over_max { None } else { limit.max.and_then(|max| self.no_room(&row, &values, max)) };
        let finding = over.or_else(|| self.unknown(&row, &values, limit)).or_else(|| no_room.take());
        if let Some(finding) = &finding {
            row.standing =
                if finding.severity == Severity::Inconclusive { Standing::Unclear } else { Standing::Over };
        }
        let most = limit.growth.zip(row.baseline).map(|(growth, then)| then * (1.0 + growth));
        let room =
            most.into_iter().chain(limit.max).reduce(f64::min).zip(row.now).filter(|_| agent.is_none());
        compared.room.extend(room.map(|(most, now)| (metric, most - now)));
        compared.findings.extend(finding.into_iter().chain(no_room));
        compared.rows.push(row);
    }

    /// Whether a figure keeps to its growth limit but for the retries that the scenario allows.
    fn is_all_allowed_retries(&self, row: &Comparison, growth: f64) -> bool {
        self.sides.iter().all(|side| {
            let rest = side.beyond_retries.and_then(|figures| known(&figures.metrics, row.metric));
            rest.zip(row.baseline).is_some_and(|(rest, then)| rest <= then * (1.0 + growth) * AT_THE_LIMIT)
        })
    }

    fn describe(&self, metric: Metric, limit: Limit) -> Option<String> {
        let growth = limit.growth.map(|growth| match self.mode.is_under_chaos() {
            true => format!("{}x", growth + 1.0),
            false => text::percent_change(growth),
        });
        let parts: Vec<String> = growth.into_iter().chain(limit.max.map(|max| metric.format(max))).collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    fn completion(&self, compared: &mut Compared) {
        let metric = Metric::CompletionRate;
        let floor = self
            .scenario
            .limits
            .get(&metric)
            .and_then(|limit| limit.min)
            .filter(|_| self.mode.has_real_model() && !self.mode.is_under_chaos());
        let Some(floor) = floor else { return };
        let (rate, under) = (self.completion_rate, self.completion_rate * AT_THE_LIMIT < floor);
        let usual = self.baseline.filter(|baseline| !baseline.is_estimate).map(|baseline| {
            baseline.live.as_ref().map_or(1.0, |live| live.completed as f64 / live.runs.max(1) as f64)
        });
        compared.rows.push(Comparison {
            metric,
            agent: None,
            baseline: usual,
            new_cases: None,
            now: Some(rate),
            at_least: false,
            interval: None,
            limit: Some(format!("at least {}", metric.format(floor))),
            standing: if under { Standing::Over } else { Standing::Within },
        });
        compared.findings.extend(under.then(|| {
            let message = format!(
                "{} of the runs completed; the floor is {}",
                metric.format(rate),
                metric.format(floor)
            );
            Finding::new(Check::OverLimit, Severity::Fail, message, "Read why the failed runs failed.")
                .measuring(rate, floor)
        }));
    }
}
