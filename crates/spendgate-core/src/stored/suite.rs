//! All that is stored of one scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::StoredCase;
use super::recording::{json_line, lines};
use crate::cost::{Metric, Metrics, Pricing, cache};
use crate::ledger::{Ledger, OUTSIDE, Offsets};
use crate::replay::{KnownTests, Mask, Recording, RunCase, pair_cases};
use crate::util::FileError;

#[derive(Clone, Debug, Default)]
pub struct Suite {
    pub cases: BTreeMap<String, Arc<StoredCase>>,
    /// The tests that passed and made no call. If one makes a call, it has risen from nothing.
    pub without_calls: BTreeSet<String>,
    /// It was recorded as one unnamed case, which all of a run's requests then belong to.
    pub is_whole: bool,
}

/// The ledgers of several cases in a row, and the recordings that they were fitted to.
#[derive(Default)]
pub(crate) struct Joined {
    pub(crate) ledger: Ledger,
    pub(crate) recorded: Ledger,
}

impl Joined {
    pub(crate) fn of<'r>(parts: impl Iterator<Item = (&'r str, &'r Ledger, Option<&'r Recording>)>) -> Self {
        let (mut joined, mut offsets, mut recorded_offsets) =
            (Self::default(), Offsets::default(), Offsets::default());
        let parts = Vec::from_iter(parts);
        joined.ledger.records.reserve_exact(parts.iter().map(|(_, ledger, _)| ledger.records.len()).sum());
        let recordings = parts.iter().filter_map(|(.., recording)| *recording);
        joined.recorded.records.reserve_exact(recordings.map(|recording| recording.exchanges().len()).sum());
        for (case, ledger, recording) in parts {
            joined.ledger.append_case(case, ledger, &mut offsets);
            if let Some(recording) = recording {
                joined.recorded.append_case(case, recording.ledger(), &mut recorded_offsets);
            }
            offsets.exchanges = joined.recorded.records.len();
            recorded_offsets.exchanges = offsets.exchanges;
        }
        joined
    }

    pub(crate) fn of_stored<'r>(cases: impl Iterator<Item = &'r StoredCase>) -> Self {
        Self::of(cases.map(|case| (case.name(), case.ledger(), Some(&*case.recording))))
    }

    /// The ledger whose counts the provider gave, from which a replay learns. A script has only its own.
    pub(crate) fn billed(&self) -> &Ledger {
        if self.recorded.records.is_empty() { &self.ledger } else { &self.recorded }
    }
}

impl Suite {
    pub fn whole(case: StoredCase) -> Self {
        Self { cases: [(OUTSIDE.to_owned(), Arc::new(case))].into(), is_whole: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    /// The date whose prices apply, to the baselines and to every run that is judged against them.
    pub fn priced_at(&self) -> Option<Timestamp> {
        self.cases.values().map(|case| case.priced_at()).max()
    }

    /// The same with the cases of an earlier suite that it has under no name.
    pub fn with_deleted_cases_of(&self, earlier: &Self, masks: &[Mask]) -> Self {
        let own = Vec::from_iter(self.cases.iter().map(|(name, case)| RunCase {
            name,
            ledger: case.known_requests(),
            served: None,
        }));
        let then =
            Vec::from_iter(earlier.cases.iter().map(|(name, case)| (name.as_str(), case.known_requests())));
        let mut cases = earlier.cases.clone();
        for kept in pair_cases(&own, &then, masks, &KnownTests::default()).into_iter().flatten() {
            cases.remove(&kept.stored);
        }
        cases.extend(self.cases.clone());
        Self { cases, ..self.clone() }
    }

    /// Its cases as one, for a run that cannot name any.
    pub fn as_one(&self) -> Self {
        let Some(date) = self.priced_at().filter(|_| !self.is_whole) else { return self.clone() };
        let Joined { ledger, recorded } = Joined::of_stored(self.cases.values().map(Arc::as_ref));
        Self::whole(StoredCase::unwritten(
            None,
            Recording::holding(recorded, date),
            Some(Recording::holding(ledger, date)),
        ))
    }

    /// The requests of all its cases, as far as their prompts were stored.
    pub fn requests(&self) -> Ledger {
        match self.cases.get(OUTSIDE) {
            Some(only) if self.is_whole => only.known_requests().clone(),
            _ => {
                Joined::of(self.cases.values().map(|case| (case.name(), case.known_requests(), None))).ledger
            }
        }
    }

    /// The requests that its cases are held to, as a gate prices them: together, from a cold cache.
    pub fn from_cold(&self, pricing: Pricing<'_>) -> Ledger {
        let mut joined = Joined::of_stored(self.cases.values().map(Arc::as_ref));
        if self.is_whole {
            joined.ledger.records.iter_mut().for_each(|record| record.case = None);
        }
        cache::from_cold(
            &joined.ledger,
            cache::shows_cache_use(joined.billed()),
            &joined.billed().estimator(),
            pricing.book,
        )
    }

    /// What its cases come to together, as a gate shows it.
    pub fn total(&self, pricing: Pricing<'_>) -> Metrics {
        Metrics::of(self.from_cold(pricing).records.iter(), pricing)
    }

    /// The most requests, tokens and dollars that its cases are known to take, each with a cache of its own.
    pub fn usual_spend(&self) -> [Option<f64>; 3] {
        let largest = |case: &StoredCase, metric: Metric| {
            let summary = &case.summary;
            let stored = match metric {
                Metric::Requests => Some(summary.requests as f64),
                Metric::TotalTokens => summary.total_tokens().map(|tokens| tokens as f64),
                _ => summary.cost_usd.map(|cost| cost.dollars()),
            };
            let samples = case.measured.live.iter().filter_map(|live| live.of(metric)).flatten();
            samples.copied().chain(stored).reduce(f64::max)
        };
        if self.is_empty() {
            return [None; 3];
        }
        Metric::SPEND.map(|metric| self.cases.values().map(|case| largest(case, metric)).sum())
    }

    /// Reads the list of the tests that make no call: a JSON string on each line.
    pub fn parse_names(text: &str) -> Result<BTreeSet<String>, FileError> {
        let read = |(number, line): (usize, &str)| {
            serde_json::from_str(line).map_err(|error| FileError {
                line: Some((number, line.to_owned())),
                message: format!(
                    "this is not a test's name in quotes ({error}); delete the file, and refresh"
                ),
            })
        };
        lines(text).map(read).collect()
    }

    pub fn text_of_names(names: &BTreeSet<String>) -> String {
        names.iter().map(json_line).collect()
    }
}
