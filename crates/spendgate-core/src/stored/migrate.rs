//! Reads what earlier releases stored. This is the only place that knows a format's number.
//!
//! | Format | What differs from the next |
//! |---|---|
//! | 1 | It has no cases, and no accepted requests. A recording lacks unknown options, image sizes and unmetered bodies |
//! | 2 | A scenario with no cases has its totals in its baseline, and its accepted requests in `budgets/requests/`. Samples are in the baseline. A recording has no timings, no hosts and no labels in its placeholders |

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use regex::{Captures, Regex};
use serde::Deserialize;

use super::known::MergedBreaches;
use super::{KnownFindings, Measurements, Samples, Summary};
use crate::cost::{Metric, Metrics};
use crate::ledger::{
    Agent, Bill, Block, BlockKind, Charge, Ledger, MAIN_AGENT, Quote, Record, Request, Usage,
};
use crate::replay::{Lack, Recording, TELLING_TIME};
use crate::util::placeholder::{REDACTED, UNKNOWN_LABEL, labelled};
use crate::util::{FileError, check_format, from_toml};

pub(super) const CURRENT: u32 = 3;
/// Far above any stored run, and low enough that a corrupt count cannot fill the memory.
const MAX_REQUESTS: u64 = 1_000_000;

pub(super) fn check_readable(format: u32) -> Result<(), FileError> {
    check_format(format, CURRENT)
}

/// What a recording lacks, given what its header says.
pub(super) fn lacks(format: u32, stated: BTreeSet<Lack>) -> BTreeSet<Lack> {
    match format {
        1 => [Lack::Options, Lack::ImageSizes, Lack::UnmeteredBodies, Lack::Circumstances].into(),
        2 => [Lack::Circumstances].into(),
        _ => stated,
    }
}

/// Brings a line of a recording up to date. A placeholder is labelled with the variable that it is assigned to, if any.
pub(super) fn line(format: u32, line: &str) -> Cow<'_, str> {
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?:(?:\\[nt]|(?-u:\b))([A-Z][A-Z0-9_]*)\\*["']? *[=:] *\\*["']?)?\[redacted\]"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    if format > 2 || !line.contains(REDACTED) {
        return line.into();
    }
    ASSIGNED.replace_all(line, |found: &Captures<'_>| {
        found[0].replace(REDACTED, &labelled(found.get(1).map_or(UNKNOWN_LABEL, |name| name.as_str())))
    })
}

/// Brings a recorded request up to date.
pub(super) fn request(format: u32, request: &mut Request) {
    if format > 1 {
        return;
    }
    request.embeds |= request.dialect.ends_with("-embeddings");
    // It kept these defaults where a request spelled them out.
    request.billing_options.retain(|name, value| {
        !matches!(
            (&**name, &**value),
            ("verbosity", "medium") | ("reasoning mode", "standard") | (_, "MEDIA_RESOLUTION_UNSPECIFIED")
        )
    });
}

/// Earlier formats have no times. They say only of a reply that the agent waited for that it took a while.
pub(super) fn timing(format: u32, was_alone: bool, timing: &mut [u64; 3]) {
    if format < 3 && was_alone {
        timing[1..].fill(TELLING_TIME.as_micros() as u64);
    }
}

/// Reads the baseline of one case, or of a scenario with no cases.
pub(super) fn summary(format: u32, text: &str) -> Result<Summary, FileError> {
    #[derive(Deserialize)]
    struct Common {
        case: Option<String>,
        note: Option<String>,
        recording: Option<String>,
        #[serde(default)]
        known: BTreeMap<String, f64>,
        live: Option<Samples>,
    }
    if format == CURRENT {
        return from_toml(text);
    }
    let Common { case, note, recording, known, live } = from_toml(text)?;
    let runs = live.as_ref().map(|live| live.runs).filter(|&runs| runs > 1);
    if case.is_some() {
        return Ok(Summary { runs, earlier: Earlier { live, ..Earlier::default() }, ..from_toml(text)? });
    }
    let totals: Totals = from_toml(text)?;
    let calls = totals.cold().charges.iter().map(|group| group.calls);
    if calls.fold(totals.cold().metrics.requests, u64::saturating_add) > 2 * MAX_REQUESTS {
        return Err(FileError::new(format!("it counts over {MAX_REQUESTS} requests")));
    }
    let figures = Summary::of(&totals.cold().metrics);
    let earlier = Earlier { live, totals: Some(Box::new(totals)), merges_breaches: format == 1 };
    Ok(Summary { note, recording, known, runs, earlier, ..figures })
}

/// What a baseline of format 1 or 2 holds beyond today's few lines.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Earlier {
    live: Option<Samples>,
    totals: Option<Box<Totals>>,
    /// It has one name for the first three ways in which a value broke its schema.
    merges_breaches: bool,
}

/// The figures of a scenario with no cases.
#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Totals {
    priced_at: Timestamp,
    #[serde(default)]
    tool_sequence: Vec<String>,
    bill: Figures,
    /// The same run from a cold cache, where that is another figure.
    cold: Option<Figures>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Figures {
    metrics: Metrics,
    #[serde(default)]
    charges: Vec<Group>,
}

/// The sum of one agent's calls that have the same rates.
#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Group {
    agent: String,
    calls: u64,
    sum: Charge,
}

impl Earlier {
    pub(super) fn has_totals(&self) -> bool {
        self.totals.is_some()
    }

    /// The requests that the totals are of, unless those are the recorded ones. `requests` is the text of the file in
    /// `budgets/requests/`. No hash ties that to the baseline, so it counts only if it adds up to the totals.
    pub(super) fn accepted(
        &self,
        recording: &Recording,
        requests: Option<&str>,
        folder: &str,
    ) -> Option<Recording> {
        let totals = self.totals.as_ref()?;
        let requests = requests.and_then(|text| Recording::parse(text, folder).ok());
        match requests {
            Some(requests) if totals.bill.is_sum_of(requests.ledger()) => {
                Some(Recording::holding(requests.ledger().clone(), totals.priced_at))
            }
            _ if totals.bill.is_sum_of(recording.ledger()) => None,
            _ => {
                Some(Recording::holding(totals.as_ledger(), totals.priced_at).lacking([Lack::Prompts].into()))
            }
        }
    }

    pub(super) fn measured(&self) -> Measurements {
        let mut live = self.live.clone();
        if let Some((live, totals)) = live.as_mut().zip(self.totals.as_ref()) {
            live.recorded_cost_usd = totals.bill.metrics.cost_usd;
            // The recording has no timings, so the latencies of a single run become its samples.
            for metric in [Metric::LatencyMedian, Metric::LatencyP95] {
                if let Some(seconds) = totals.bill.metrics.get(metric) {
                    live.samples.entry(metric.to_string()).or_insert(vec![seconds]);
                }
            }
        }
        Measurements { live, ..Measurements::default() }
    }

    pub(super) fn known(&self, stored: &BTreeMap<String, f64>) -> KnownFindings {
        let mut known = KnownFindings::default();
        for (name, &size) in stored {
            match name.split_once(", ") {
                Some((part, ways)) if self.merges_breaches && name.starts_with("contract ") => {
                    let ways = (ways.split("; ").count() < 3).then(|| ways.to_owned());
                    known.merged.push(MergedBreaches { part: part.to_owned(), ways, size });
                }
                _ => _ = known.sizes.insert(name.clone(), size),
            }
        }
        known
    }
}

impl Figures {
    /// Whether a ledger has the same calls and tokens on each model.
    fn is_sum_of(&self, ledger: &Ledger) -> bool {
        fn by_model<'a>(charges: impl Iterator<Item = (u64, &'a Charge)>) -> BTreeMap<&'a str, (u64, Usage)> {
            let mut sums = BTreeMap::<&str, (u64, Usage)>::new();
            for (calls, charge) in charges {
                let sum = sums.entry(&charge.model).or_default();
                *sum = (sum.0 + calls, sum.1 + charge.usage);
            }
            sums
        }
        let charges = ledger.records.iter().flat_map(|record| &record.bill.charges);
        by_model(self.charges.iter().map(|group| (group.calls, &group.sum)))
            == by_model(charges.map(|charge| (1, charge)))
    }
}

impl Totals {
    fn cold(&self) -> &Figures {
        self.cold.as_ref().unwrap_or(&self.bill)
    }

    /// Requests with no prompts that add up to the figures from a cold cache.
    fn as_ledger(&self) -> Ledger {
        let Figures { metrics, charges } = self.cold();
        let blank = |call| Record { call, attempt: 1, agent: MAIN_AGENT.into(), ..Record::default() };
        let mut records = Vec::from_iter((1..=metrics.requests.max(1) as u32).map(blank));
        let calls = charges.iter().flat_map(|group| {
            group.split(metrics.peak_context_tokens).into_iter().map(move |charge| (&group.agent, charge))
        });
        for (position, (agent, charge)) in (0..records.len()).cycle().zip(calls) {
            let record = &mut records[position];
            if record.bill.charges.is_empty() {
                record.agent.clone_from(agent);
                record.request = Arc::new(Request { model: charge.model.clone(), ..Request::default() });
            }
            record.bill.basis = metrics.basis;
            record.bill.charges.push(charge);
        }
        if metrics.total_tokens.is_none() {
            records[0].bill = Bill::unknown();
        }
        let tool_call = |name: &String| Arc::new(Block::new(BlockKind::ToolCall, "{}").named(Some(name)));
        records[0].reply.blocks = self.tool_sequence.iter().map(tool_call).collect();

        let ids = BTreeSet::from_iter(records.iter().map(|record| record.agent.clone()));
        let agents = ids.into_iter().map(|id| Agent { id, parent: None, name: None }).collect();
        Ledger { records, agents, ..Ledger::default() }
    }
}

impl Group {
    /// A charge for each call. The first is as large as the run's largest prompt, if that can have been among them.
    fn split(&self, peak: Option<u64>) -> Vec<Charge> {
        let (calls, input) = (self.calls.max(1), self.sum.usage.input_tokens);
        let first = peak.filter(|peak| calls > 1 && (input / calls..input).contains(peak));
        let first = first.map_or(1.0 / calls as f64, |peak| peak as f64 / input as f64);
        // The share of the sum that the first calls have together.
        let up_to = |count: u64| match count {
            0 => 0.0,
            _ if count == calls => 1.0,
            _ => first + (1.0 - first) * (count - 1) as f64 / (calls - 1) as f64,
        };
        let charge = |index: u64| {
            let (from, to) = (up_to(index), up_to(index + 1));
            let part = |sum: u64| {
                ((sum as f64 * to).round() as u64).saturating_sub((sum as f64 * from).round() as u64)
            };
            let share = |sum: Usage| {
                let (read, write) = (part(sum.cache_read_tokens), part(sum.cache_write_tokens));
                Usage::new(
                    part(sum.fresh_input_tokens()).saturating_add(read).saturating_add(write),
                    part(sum.output_tokens),
                )
                .with_cache(read, write, part(sum.long_cache_write_tokens))
                .with_reasoning(part(sum.reasoning_tokens))
            };
            Charge {
                usage: share(self.sum.usage),
                extras: self.sum.extras.iter().map(|(key, &sum)| (key.clone(), part(sum))).collect(),
                quote: self
                    .sum
                    .quote
                    .map(|sum| Quote { cost_usd: sum.cost_usd.scaled(to - from), usage: share(sum.usage) }),
                ..self.sum.clone()
            }
        };
        (0..calls).map(charge).collect()
    }
}
