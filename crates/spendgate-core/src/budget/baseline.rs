//! `budgets/baselines/NAME.toml`: the figures that a scenario is held to.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Figures;
use crate::cost::{Metric, Parts, Pricing};
use crate::ledger::Ledger;
use crate::util::{FileError, check_format, from_toml, is_default};

const FORMAT: u32 = 2;
const HEADING: &str = "# Written by `spendgate baseline refresh`. Review it like code, and do not edit it.\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub(crate) format: u32,
    /// Why it was last changed.
    pub note: Option<String>,
    /// The date whose prices apply, to the baseline and to every run judged against it.
    pub priced_at: Timestamp,
    /// The hash of the recording that belongs to it. A scripted scenario has none.
    pub recording: Option<String>,
    /// Whether the provider was seen to cache prompts unasked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) provider_caches: bool,
    #[serde(default)]
    pub(crate) tool_sequence: Vec<String>,
    /// The size of each finding that was accepted with it, by the check's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) known: BTreeMap<String, f64>,
    pub(crate) bill: Figures,
    /// The same run from a cold cache, where that is another figure.
    pub(crate) cold: Option<Figures>,
    /// What the cost was made of, in format 1.
    #[serde(default, skip_serializing)]
    pub(crate) parts: Parts,
    pub(crate) live: Option<Samples>,
    /// What a live run is compared with, once it has been worked out from the recording.
    #[serde(skip)]
    pub(crate) billed: Option<Box<Figures>>,
    /// The requests that the figures are of, where they are known. They explain a change.
    #[serde(skip)]
    pub requests: Option<Arc<Ledger>>,
}

/// The figures of each completed live run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub runs: usize,
    pub completed: usize,
    /// By the metric's name. A metric that is unknown in any run is left out.
    pub samples: BTreeMap<String, Vec<f64>>,
}

pub(super) fn parse_stored<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let corrupt = |error: FileError| FileError {
        message: format!(
            "the baseline is corrupt ({}); restore it from version control, or delete it and refresh",
            error.message
        ),
        ..error
    };
    check_format(from_toml::<Version>(text).map_err(corrupt)?.format, FORMAT)?;
    from_toml(text).map_err(corrupt)
}

pub(super) fn stored_text(baseline: &impl Serialize) -> Result<String, FileError> {
    let text =
        toml::to_string(baseline).map_err(|error| FileError::new(format!("cannot be written: {error}")))?;
    Ok(format!("{HEADING}{text}"))
}

impl Baseline {
    pub(crate) const FORMAT: u32 = FORMAT;

    pub fn parse(text: &str) -> Result<Self, FileError> {
        parse_stored(text)
    }

    pub fn to_text(&self) -> Result<String, FileError> {
        stored_text(self)
    }

    /// What stands in a baseline's place where each case has its own.
    pub fn text_of_a_suite() -> String {
        format!(
            "{HEADING}# Each case has a baseline in the folder of this name.\nformat = {FORMAT}\ncases = true\n"
        )
    }

    pub fn is_of_a_suite(text: &str) -> bool {
        #[derive(Deserialize)]
        struct Kind {
            cases: bool,
        }
        parse_stored::<Kind>(text).is_ok_and(|kind| kind.cases)
    }

    /// The size at which a finding of this name was accepted.
    pub(crate) fn accepted_size(&self, name: &str) -> Option<f64> {
        let is_old_contract = self.format == 1 && name.starts_with("contract ");
        let Some((part, way)) = name.split_once(", ").filter(|_| is_old_contract) else {
            return self.known.get(name).copied();
        };
        // Format 1 has one name for the first three ways in which a value broke its schema, without their digits.
        let way = way.replace(|c: char| c.is_ascii_digit(), "");
        let may_cover = |stored: &str| {
            let ways = stored.strip_prefix(part).and_then(|rest| rest.strip_prefix(", "));
            ways.is_some_and(|ways| ways.contains(&way) || ways.split("; ").count() >= 3)
        };
        self.known.iter().filter(|(stored, _)| may_cover(stored)).map(|(_, size)| *size).reduce(|a, b| a + b)
    }

    pub(crate) fn cold(&self) -> &Figures {
        self.cold.as_ref().unwrap_or(&self.bill)
    }

    /// What a live run is compared with.
    pub(crate) fn without_warm_start(&self) -> &Figures {
        let read = |figures: &Figures| figures.metrics.cache_read_tokens.unwrap_or_default();
        let was_warm =
            read(&self.bill) > read(self.cold()) + self.bill.metrics.input_tokens.unwrap_or_default() / 50;
        match &self.billed {
            Some(billed) => billed,
            None if was_warm => self.cold(),
            None => &self.bill,
        }
    }

    /// A metric's value in each live run, if there were several.
    pub(crate) fn samples(&self, metric: Metric) -> Option<Vec<f64>> {
        self.live.as_ref()?.samples.get(&metric.to_string()).filter(|values| !values.is_empty()).cloned()
    }

    /// Its samples, or else its value in the one run that the baseline was made from.
    pub(crate) fn live_values(&self, metric: Metric) -> Option<Vec<f64>> {
        self.samples(metric).or_else(|| Some(vec![self.without_warm_start().metrics.get(metric)?]))
    }

    pub(crate) fn largest(&self, metric: Metric) -> Option<f64> {
        self.live_values(metric)?.into_iter().chain(self.cold().metrics.get(metric)).reduce(f64::max)
    }

    /// The baseline at other prices, so that a change of prices is not taken for a change of the agent.
    pub fn repriced(&self, pricing: Pricing<'_>) -> Self {
        let mut new = self.clone();
        let factor = new.bill.reprice(pricing);
        new.parts.scale_dollars(new.cold.as_mut().map_or(factor, |cold| cold.reprice(pricing)));
        if let Some(figures) = new.billed.as_deref_mut() {
            figures.reprice(pricing);
        }
        let costs = new.live.as_mut().and_then(|live| live.samples.get_mut(&Metric::CostUsd.to_string()));
        costs.into_iter().flatten().for_each(|cost| *cost *= factor);
        new
    }
}
