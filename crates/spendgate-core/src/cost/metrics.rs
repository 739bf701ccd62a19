//! The figures of a run, summed from its records.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::PriceBook;
use crate::ledger::{Basis, FailureKind, Record, RecordKind, Source, Usage, Usd, own_names};
use crate::util::{stats, text};

/// A figure that can have a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Metric {
    /// Attempts sent to a model, retries included.
    Requests,
    /// The requests that were retries.
    Retries,
    /// The tokens of the whole prompts, cache included.
    InputTokens,
    /// Input tokens that were neither read from the cache nor written to it.
    UncachedInputTokens,
    /// Input tokens that were read from the cache.
    CacheReadTokens,
    /// Input tokens that were written to the cache.
    CacheWriteTokens,
    /// The tokens of the replies, reasoning included.
    OutputTokens,
    /// Output tokens that were reasoning.
    ReasoningTokens,
    /// Input plus output tokens.
    TotalTokens,
    /// The cost, in US dollars.
    CostUsd,
    /// The mean input tokens of a billed request.
    MeanContextTokens,
    /// The input tokens of the largest request.
    PeakContextTokens,
    /// Tool calls that a model asked for or a tool layer saw, each counted once.
    ToolCalls,
    /// The share of a set of runs that completed, from 0 to 1.
    CompletionRate,
    /// The median seconds from request to end of reply, in live runs.
    LatencyMedian,
    /// The 95th percentile of the seconds from request to end of reply, in live runs.
    LatencyP95,
    /// Stands in for the cost of the models that have no price.
    WeightedTokens,
}

#[warn(missing_docs)]
impl Metric {
    /// The metrics that a single run has a value for.
    pub(crate) const OF_ONE_RUN: [Self; 16] = [
        Self::Requests,
        Self::Retries,
        Self::InputTokens,
        Self::UncachedInputTokens,
        Self::CacheReadTokens,
        Self::CacheWriteTokens,
        Self::OutputTokens,
        Self::ReasoningTokens,
        Self::TotalTokens,
        Self::CostUsd,
        Self::WeightedTokens,
        Self::MeanContextTokens,
        Self::PeakContextTokens,
        Self::ToolCalls,
        Self::LatencyMedian,
        Self::LatencyP95,
    ];

    /// The metrics that are limited unless a scenario says otherwise.
    #[doc(hidden)]
    pub const SPEND: [Self; 3] = [Self::Requests, Self::TotalTokens, Self::CostUsd];

    /// Whether the metric needs each call's figures, and so is too low where only a sum is known.
    pub(crate) fn needs_each_call(self) -> bool {
        matches!(self, Self::Requests | Self::Retries | Self::MeanContextTokens | Self::PeakContextTokens)
    }

    /// Whether the metric is a latency, which only a live run can measure.
    pub(crate) fn is_latency(self) -> bool {
        matches!(self, Self::LatencyMedian | Self::LatencyP95)
    }

    /// Returns whether the figure of several cases is the sum of theirs.
    pub(crate) fn is_a_sum(self) -> bool {
        !self.is_latency()
            && !matches!(self, Self::MeanContextTokens | Self::PeakContextTokens | Self::CompletionRate)
    }

    /// Formats two values with as many digits as it takes to tell them apart.
    pub(crate) fn format_apart(self, a: f64, b: f64) -> [String; 2] {
        let usual = [a, b].map(|value| self.format(value));
        let sign = if self == Self::CostUsd { "$" } else { "" };
        if usual[0] == usual[1] { [a, b].map(|value| format!("{sign}{value}")) } else { usual }
    }

    #[doc(hidden)]
    pub fn format(self, value: f64) -> String {
        match self {
            Self::CostUsd => text::dollars(value),
            Self::CompletionRate => format!("{:.0}%", value * 100.0),
            Self::LatencyMedian | Self::LatencyP95 => format!("{value:.2}s"),
            _ if value < 100.0 && (value - value.round()).abs() > 0.05 => format!("{value:.1}"),
            _ => text::thousands(value.round() as u64),
        }
    }
}

/// What a run, or a part of one, came to. `None` is unknown, which is never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Metrics {
    /// Attempts sent to a model, retries included.
    pub requests: u64,
    /// The requests that were retries.
    pub retries: u64,
    /// The tokens of the whole prompts, cache included.
    pub input_tokens: Option<u64>,
    /// Input tokens that were neither read from the cache nor written to it.
    pub uncached_input_tokens: Option<u64>,
    /// Input tokens that were read from the cache.
    pub cache_read_tokens: Option<u64>,
    /// Input tokens that were written to the cache.
    pub cache_write_tokens: Option<u64>,
    /// The tokens of the replies, reasoning included.
    pub output_tokens: Option<u64>,
    /// Output tokens that were reasoning.
    pub reasoning_tokens: Option<u64>,
    /// Input plus output tokens.
    pub total_tokens: Option<u64>,
    /// The cost. `None` if the usage or the price of any request is unknown.
    pub cost_usd: Option<Usd>,
    /// Where the cost is unknown, the part of it that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd_at_least: Option<Usd>,
    /// What the models with no price used, in uncached input tokens: a cached or an output token counts for as
    /// much as it usually costs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weighted_tokens: Option<u64>,
    /// The mean input tokens of a billed request.
    pub mean_context_tokens: Option<u64>,
    /// The input tokens of the largest request.
    pub peak_context_tokens: Option<u64>,
    /// Tool calls that a model asked for or a tool layer saw, each counted once.
    pub tool_calls: u64,
    /// The median seconds from request to end of reply. `None` if no live request succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_median: Option<f64>,
    /// The 95th percentile of the same times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_p95: Option<f64>,
    /// The least certain basis among the records.
    pub basis: Basis,
}

/// The prices and the date that a run and its baseline are both priced by.
#[derive(Clone, Copy, Debug)]
pub struct Pricing<'a> {
    pub book: &'a PriceBook,
    pub date: Timestamp,
}

impl Pricing<'_> {
    pub fn cost(&self, record: &Record) -> Option<Usd> {
        self.book.cost(&record.bill, record.made_at.unwrap_or(self.date))
    }

    pub(crate) fn each<'r>(&self, records: impl IntoIterator<Item = &'r Record>) -> Vec<Priced<'r>> {
        records.into_iter().map(|record| (record, self.cost(record))).collect()
    }
}

/// A record and its cost. Pricing is the slow part of a sum, so each record is priced once for all of them.
pub(crate) type Priced<'a> = (&'a Record, Option<Usd>);

#[warn(missing_docs)]
impl Metrics {
    /// The figures of each group of records. One without a key is in no group.
    pub(crate) fn by<'a>(
        priced: &[Priced<'a>],
        key: impl Fn(&'a Record) -> Option<&'a str>,
    ) -> BTreeMap<String, Self> {
        let mut groups: BTreeMap<&str, Vec<Priced<'a>>> = BTreeMap::new();
        for (key, one) in priced.iter().filter_map(|one| Some((key(one.0)?, *one))) {
            groups.entry(key).or_default().push(one);
        }
        groups.into_iter().map(|(key, group)| (key.to_owned(), Self::sum(&group))).collect()
    }

    pub(crate) fn sum(priced: &[Priced<'_>]) -> Self {
        let mut sums = Sums::default();
        for (record, cost) in priced {
            sums.open(record);
            sums.bill(record, *cost);
        }
        let records = priced.iter().map(|(record, _)| *record);
        let waits = Vec::from_iter(records.clone().filter_map(wait));
        sums.metrics(tool_calls(records).values().sum(), |share| stats::quantile(&waits, share))
    }

    /// The cost or, where only some models have a price, theirs.
    pub(crate) fn known_cost(&self) -> Option<Usd> {
        self.cost_usd.or(self.cost_usd_at_least.filter(|&part| part > Usd::ZERO))
    }

    /// One figure as a number. `None` where unknown, and for the completion rate, which belongs to a set of
    /// runs.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        let count = match metric {
            Metric::Requests => Some(self.requests),
            Metric::Retries => Some(self.retries),
            Metric::InputTokens => self.input_tokens,
            Metric::UncachedInputTokens => self.uncached_input_tokens,
            Metric::CacheReadTokens => self.cache_read_tokens,
            Metric::CacheWriteTokens => self.cache_write_tokens,
            Metric::OutputTokens => self.output_tokens,
            Metric::ReasoningTokens => self.reasoning_tokens,
            Metric::TotalTokens => self.total_tokens,
            Metric::WeightedTokens => self.total_tokens.map(|_| self.weighted_tokens.unwrap_or_default()),
            Metric::MeanContextTokens => self.mean_context_tokens,
            Metric::PeakContextTokens => self.peak_context_tokens,
            Metric::ToolCalls => Some(self.tool_calls),
            Metric::CostUsd => return self.cost_usd.map(Usd::dollars),
            Metric::LatencyMedian => return self.latency_median,
            Metric::LatencyP95 => return self.latency_p95,
            Metric::CompletionRate => None,
        };
        count.map(|count| count as f64)
    }

    #[doc(hidden)]
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>, pricing: Pricing<'_>) -> Self {
        Self::sum(&pricing.each(records))
    }
}

/// The figures that are sums, to which records are added one at a time.
#[derive(Clone, Debug, Default)]
pub(super) struct Sums {
    requests: u64,
    pub(super) retries: u64,
    /// Records whose bill has not come, or says nothing.
    unknown: u64,
    unpriced: u64,
    usage: Usage,
    cost: Usd,
    basis: Basis,
    contexts: u64,
    context_tokens: u64,
    peak_context_tokens: u64,
}

fn spends(record: &Record) -> bool {
    matches!(record.kind, RecordKind::Llm | RecordKind::Unattributed)
}

impl Sums {
    pub(super) fn open(&mut self, record: &Record) {
        self.requests += u64::from(record.kind == RecordKind::Llm);
        self.retries += u64::from(record.kind == RecordKind::Llm && record.retry);
        self.unknown += u64::from(spends(record));
    }

    /// An unknown bill adds nothing, so a record may be billed again once more is known.
    pub(super) fn bill(&mut self, record: &Record, cost: Option<Usd>) {
        if !spends(record) {
            return;
        }
        let Some(usage) = record.bill.usage() else { return };
        self.unknown = self.unknown.saturating_sub(1);
        self.unpriced += u64::from(cost.is_none());
        self.usage = self.usage + usage;
        self.cost = self.cost + cost.unwrap_or_default();
        self.basis = self.basis.max(record.bill.basis);
        let context = record.bill.main_usage().input_tokens;
        if record.kind == RecordKind::Llm && context > 0 {
            self.contexts += 1;
            self.context_tokens = self.context_tokens.saturating_add(context);
            self.peak_context_tokens = self.peak_context_tokens.max(context);
        }
    }

    pub(super) fn metrics(&self, tool_calls: u64, quantile: impl Fn(f64) -> Option<f64>) -> Metrics {
        let usage = (self.unknown == 0).then_some(self.usage);
        let is_priced = self.unknown + self.unpriced == 0;
        let latency = |share| quantile(share).map(|seconds| (seconds * 1000.0).round() / 1000.0);
        Metrics {
            requests: self.requests,
            retries: self.retries,
            input_tokens: usage.map(|usage| usage.input_tokens),
            uncached_input_tokens: usage.map(|usage| usage.fresh_input_tokens()),
            cache_read_tokens: usage.map(|usage| usage.cache_read_tokens),
            cache_write_tokens: usage.map(|usage| usage.cache_write_tokens),
            output_tokens: usage.map(|usage| usage.output_tokens),
            reasoning_tokens: usage.map(|usage| usage.reasoning_tokens),
            total_tokens: usage.map(|usage| usage.total_tokens()),
            cost_usd: is_priced.then_some(self.cost),
            cost_usd_at_least: (!is_priced).then_some(self.cost),
            weighted_tokens: None,
            mean_context_tokens: usage.map(|_| self.context_tokens / self.contexts.max(1)),
            peak_context_tokens: usage.map(|_| self.peak_context_tokens),
            tool_calls,
            latency_median: latency(0.5),
            latency_p95: latency(0.95),
            basis: usage.map_or(Basis::Unknown, |_| self.basis),
        }
    }
}

/// The seconds that a provider took to answer.
pub(super) fn wait(record: &Record) -> Option<f64> {
    let is_timed = record.kind == RecordKind::Llm && record.source == Source::Live && record.is_good();
    let seconds = record.ended.saturating_sub(record.started).as_secs_f64();
    (is_timed && seconds > 0.0).then_some(seconds)
}

/// For each tool, how often models asked for it and how often a tool layer saw it run.
pub(super) type AskedAndRun<K> = BTreeMap<K, (u64, u64)>;

pub(super) fn count_tools<'a, K: Ord + From<&'a str>>(counts: &mut AskedAndRun<K>, record: &'a Record) {
    if record.kind == RecordKind::Tool {
        counts.entry(record.request.target().into()).or_default().1 += 1;
    } else {
        // The call that a stream broke in was never asked for in full.
        let is_cut = !record.failed_with(FailureKind::Unusable) && record.broken_calls().next().is_some();
        let whole = record.reply.tool_names().count() - usize::from(is_cut);
        record.reply.tool_names().take(whole).for_each(|name| counts.entry(name.into()).or_default().0 += 1);
    }
}

/// Calls by tool. A call that a model asked for and a tool layer then saw counts once.
pub(crate) fn tool_calls<'a>(records: impl Iterator<Item = &'a Record>) -> BTreeMap<&'a str, u64> {
    let mut counts = BTreeMap::new();
    records.for_each(|record| count_tools(&mut counts, record));
    counted_once(counts)
}

pub(super) fn counted_once(mut asked_and_run: AskedAndRun<&str>) -> BTreeMap<&str, u64> {
    let asked_names = asked_and_run.iter().filter(|(_, (asked, _))| *asked > 0).map(|(name, _)| *name);
    let run_names = asked_and_run.iter().filter(|(_, (_, run))| *run > 0).map(|(name, _)| *name);
    let own_names = own_names(asked_names, run_names);
    // A tool that models know by a longer name is counted under that one.
    for (name, own) in BTreeMap::from_iter(own_names).into_iter().filter(|(name, own)| name != own) {
        let asked = asked_and_run[name].0;
        asked_and_run.entry(own).and_modify(|(_, run)| *run = run.saturating_sub(asked));
    }
    let calls = asked_and_run.into_iter().map(|(name, (asked, run))| (name, asked.max(run)));
    calls.filter(|&(_, calls)| calls > 0).collect()
}
