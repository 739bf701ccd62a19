//! One execution of a scenario, as it is handed to the judge.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Escapes, OtherHosts, Selection, Variables};
use crate::chaos::{FaultRule, Schedule};
use crate::ledger::{FailureKind, FaultKind, Fit, Ledger, OUTSIDE, Record, RecordKind, Source, mcp};
use crate::replay::Recording;
use crate::util::Scrubber;

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub ledger: Ledger,
    pub ending: Ending,
    /// A `verify` looked at the world after the agent had ended.
    pub verified: bool,
    /// The agent ran inside this process, behind the layers.
    pub in_process: bool,
    /// Tool calls were to be answered from the recording.
    pub replays_tools: bool,
    /// The last lines that the command or its `verify` wrote to stderr.
    pub last_stderr: Vec<String>,
    /// The end of what the command wrote to stdout. It may hold credentials, so it is only searched, and never shown.
    pub output: Arc<str>,
    /// Under faults, a run of the same code that had none.
    pub undisturbed: Option<Arc<Run>>,
    pub escapes: Escapes,
    /// What a command had in its environment, if the run may become a recording.
    pub variables: Option<Arc<Variables>>,
    pub hosts: OtherHosts,
    /// What stood in for the provider.
    pub source: Source,
    /// The recording that was replayed, as it reads in this run's folder.
    pub recording: Option<Arc<Recording>>,
    pub chaos: Option<Schedule>,
    /// Under stress, the tools whose call ended a conversation in a run with no added history.
    pub closing_tools: Option<Vec<String>>,
    /// A cap on dollars was asked for, which a model with no price defeats.
    pub has_cost_cap: bool,
    pub took: Duration,
    /// How long after its start the agent sent its first request.
    pub start_up: Duration,
    /// It ended with the failure of a test, as a plugin told it.
    pub failed_a_test: bool,
    /// For a case, the faults that struck what all cases share, such as a fixture.
    pub faults_elsewhere: Vec<FaultElsewhere>,
    /// The folder that the command worked in.
    pub folder: String,
    /// Knows the credentials that the run used.
    pub scrubber: Scrubber,
    /// What became of the files that the scenario's workflow names.
    pub files: BTreeMap<PathBuf, FileFate>,
    /// In a run that paid only for what is stale, how many requests the recording answered.
    pub replayed: Option<usize>,
    /// Each case that made a request, where any case is named or stored. `ledger` then holds the requests of all,
    /// with the calls of each numbered from 1. Use [`Self::cases`] to read them.
    pub parts: BTreeMap<String, CaseRun>,
    pub told: Told,
}

#[derive(Clone, Copy, Debug)]
pub struct FaultElsewhere {
    pub kind: FaultKind,
    /// The call that it struck was answered in the end.
    pub was_overcome: bool,
}

/// What the plugins have told of a run's tests.
#[derive(Clone, Debug, Default)]
pub struct Told {
    /// What a plugin said of each test, whether or not that made a request.
    pub outcomes: BTreeMap<String, Outcome>,
    /// The tests that failed after spendgate had refused a request of the run.
    pub failed_after_a_refusal: BTreeSet<String>,
    /// In an import, the tests that were skipped for a request which their cassettes lack, and are to be stored anyway.
    pub outgrown: BTreeSet<String>,
    /// Requests that named no case while several were running.
    pub unplaced: usize,
    /// The tests that a plugin has run.
    pub tests: BTreeSet<String>,
    /// For a fixture, a test that uses it. For a case within a test, that test.
    pub needs: BTreeMap<String, String>,
    /// For a fixture, how often it was set up. It is counted once, and paid for each time.
    pub set_ups: BTreeMap<String, usize>,
}

impl Told {
    /// The least that must be run for some cases to make their calls.
    pub fn focus_on<'a>(&self, cases: impl IntoIterator<Item = &'a str>) -> Selection {
        let outer = |case: &str| {
            Vec::from_iter(
                std::iter::successors(Some(case.to_owned()), |inner| self.needs.get(inner).cloned())
                    .take(self.needs.len() + 1),
            )
        };
        let mut names = BTreeSet::from_iter(cases.into_iter().flat_map(outer));
        if names.is_disjoint(&self.tests) {
            names.extend(self.tests.first().cloned());
        }
        Selection::Exactly(names)
    }
}

#[derive(Clone, Debug)]
pub struct CaseRun {
    /// The stored case whose replies it was given.
    pub stored: Option<String>,
    pub run: Box<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was collected or started, and never ended.
    Unfinished,
    Skipped,
    /// It needs a fixture or a row that was turned away for having no recording.
    Blocked,
    Passed,
    Failed(String),
}

/// A file or folder after a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileFate {
    Absent,
    Untouched,
    /// Made or written to. If it must not change, it has the same bytes as before.
    Written,
    /// For a folder, holds the files in it that differ.
    Changed(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The agent reported success, and its `verify`, if it has one, agreed.
    Completed,
    /// The agent reported failure. Holds how, as a sentence.
    Failed(String),
    /// The agent reported success, and `verify` disagreed.
    Contradicted(String),
    TimedOut(Duration),
    /// The command or its `verify` could not be started.
    NotStarted(String),
    /// The agent was ended because it went on after the breaker opened.
    Stopped,
    Interrupted,
    /// The run was read from a file, which does not say.
    #[default]
    Unknown,
}

impl Run {
    /// Each case that made a request, sorted by name, with the stored case whose replies it was given. A run that
    /// names no case is one unnamed case, [`OUTSIDE`].
    pub fn cases(&self) -> impl Iterator<Item = (&str, Option<&str>, &Self)> {
        let named = self.parts.iter().map(|(name, case)| (name.as_str(), case.stored.as_deref(), &*case.run));
        let unnamed =
            self.parts.is_empty().then(|| (OUTSIDE, self.recording.as_ref().map(|_| OUTSIDE), self));
        named.chain(unnamed)
    }

    pub fn completed(&self) -> bool {
        self.ending == Ending::Completed
    }

    /// Whether the agent reported success, rightly or not.
    pub(crate) fn claims_success(&self) -> bool {
        matches!(self.ending, Ending::Completed | Ending::Contradicted(_))
    }

    /// The run, with an undisturbed one for it and for each of its cases to be compared with.
    #[must_use]
    pub fn compared_with(mut self, undisturbed: &Arc<Self>) -> Self {
        for (name, case) in &mut self.parts {
            let with_output =
                |usual: &CaseRun| Self { output: undisturbed.output.clone(), ..Self::clone(&usual.run) };
            case.run.undisturbed = undisturbed.parts.get(name).map(with_output).map(Arc::new);
        }
        Self { undisturbed: Some(undisturbed.clone()), ..self }
    }

    /// The run, with the variables that it and each of its cases had.
    #[must_use]
    pub fn with_variables(mut self, variables: Variables) -> Self {
        let variables = Some(Arc::new(variables));
        self.parts.values_mut().for_each(|case| case.run.variables.clone_from(&variables));
        Self { variables, ..self }
    }

    /// A replay that could turn to the provider, as what it came to be: live if anything must be recorded anew.
    pub fn resolve_source(mut self) -> Self {
        let is_new = |record: &Record| match record.kind {
            // A download is fetched again in any replay.
            RecordKind::Tool if record.request.is_http() => {
                let recorded = self.recording.as_ref().zip(record.fit.exchange());
                let recorded =
                    recorded.map(|(recording, index)| recording.exchanges()[index].request.digest());
                record.source == Source::Live && recorded != Some(record.request.digest())
            }
            RecordKind::Tool => self.replays_tools && !matches!(record.fit, Fit::Same(_)),
            _ => record.source == Source::Live,
        };
        let recorded = || self.recording.iter().flat_map(|recording| &recording.ledger().mcp.exchanges);
        let is_unrecorded = |asked: &mcp::McpCall| {
            !recorded().any(|it| {
                (&it.server, &it.method, &it.params) == (&asked.server, &asked.method, &asked.params)
            })
        };
        if self.ledger.records.iter().any(is_new)
            || (self.replays_tools && self.ledger.mcp.exchanges.iter().any(is_unrecorded))
        {
            if let Some(recording) = &self.recording {
                self.ledger.take_durations_of(recording.exchanges());
            }
            (self.source, self.recording) = (Source::Live, None);
            self.ledger.records.iter_mut().for_each(|record| record.fit = Fit::Unrecorded);
        }
        Self { replays_tools: false, ..self }
    }

    /// The recorded replies of a model that no request was given, by their index in the recording.
    pub(crate) fn unused_replies(&self) -> Vec<usize> {
        let used = HashSet::<usize>::from_iter(
            self.ledger.records.iter().filter_map(|record| record.fit.exchange()),
        );
        let exchanges = self.recording.iter().flat_map(|recording| recording.exchanges()).enumerate();
        exchanges
            .filter(|(index, exchange)| exchange.is_chat() && !used.contains(index))
            .map(|(index, _)| index)
            .collect()
    }

    /// Whether it was replayed, and was given every reply of its recording.
    pub(crate) fn used_its_recording(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| !recording.is_empty())
            && self.unused_replies().is_empty()
    }

    /// A run of some of the cases, with all the others as they were in an earlier run.
    #[must_use]
    pub fn completed_by(mut self, earlier: &Self, selection: &Selection) -> Self {
        self.parts.retain(|name, _| selection.has(name));
        self.told.outcomes.retain(|name, _| selection.has(name));
        let others = earlier.parts.iter().filter(|(name, _)| !selection.has(name));
        self.parts.extend(others.map(|(name, case)| (name.clone(), case.clone())));
        let outcomes = earlier.told.outcomes.iter().filter(|(name, _)| !selection.has(name));
        self.told.outcomes.extend(outcomes.map(|(name, outcome)| (name.clone(), outcome.clone())));
        self
    }

    pub fn had_fault(&self) -> bool {
        self.ledger.injections.iter().any(|injection| injection.applied) || !self.faults_elsewhere.is_empty()
    }

    pub(crate) fn rule_that_struck(&self, record: usize) -> Option<&FaultRule> {
        let injection = self
            .ledger
            .injections
            .iter()
            .find(|injection| injection.record == record && injection.applied)?;
        self.chaos.as_ref()?.profile.faults.get(injection.rule?)
    }

    /// Whether we turned a request away, which excuses the agent for failing.
    pub fn was_refused(&self) -> bool {
        self.ledger.mcp.refused_any()
            || self.ledger.records.iter().any(|record| record.failed_with(FailureKind::Refused))
    }

    /// Whether a tool call was answered from the recording, which leaves the world as it was.
    pub fn replayed_tools(&self) -> bool {
        self.replays_tools && self.ledger.of_kind(RecordKind::Tool).any(|call| !call.request.is_http())
    }

    /// Whether the agent was given a made-up reply, after which its outcome says nothing.
    pub(crate) fn got_synthetic_reply(&self) -> bool {
        self.ledger.records.iter().any(|record| record.source == Source::Synthetic && record.is_good())
    }
}
