//! One stored case. Its file in `budgets/recordings/` has up to three sections: the recording, the requests that a
//! refresh with no key has accepted since, and what was measured beyond one run.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::recording::{ACCEPTED, MEASURED, json_line, lines};
use super::{KnownFindings, Measurements, Summary};
use crate::cost::Metrics;
use crate::ledger::Ledger;
use crate::replay::{Lack, Recording};
use crate::util::{FileError, Scrubber};

#[derive(Debug)]
pub struct StoredCase {
    pub summary: Summary,
    /// What a replay serves. It is empty where a script answers.
    pub recording: Arc<Recording>,
    /// The requests that the case is held to, where those are not the recorded ones.
    pub(super) accepted: Option<Recording>,
    pub measured: Measurements,
    pub(crate) known: KnownFindings,
    /// The text of its file, if it has one and it may be needed again. The reader decides that.
    pub(super) text: Option<Arc<str>>,
}

/// What a refresh has found of a case.
pub(crate) struct Draft {
    pub(crate) recording: Arc<Recording>,
    pub(crate) accepted: Option<Recording>,
    pub(crate) measured: Measurements,
    pub(crate) known: BTreeMap<String, f64>,
    /// Its figures by itself, from a cold cache.
    pub(crate) metrics: Metrics,
}

impl Draft {
    /// The case's baseline, and the text of the file that goes with it.
    pub(crate) fn into_files(
        self,
        case: Option<String>,
        scrubber: &Scrubber,
        folder: &str,
    ) -> (Summary, String) {
        let mut text = self.recording.to_text(scrubber, folder);
        if let Some(accepted) = &self.accepted {
            text += &format!("{ACCEPTED}\n{}", accepted.to_text(scrubber, folder));
        }
        if self.measured != Measurements::default() {
            text += &format!("{MEASURED}\n{}", json_line(&self.measured));
        }
        let summary = Summary {
            case,
            recording: Some(Recording::hash(&text)),
            runs: self.measured.live.as_ref().map(|live| live.runs).filter(|&runs| runs > 1),
            known: self.known,
            ..Summary::of(&self.metrics)
        };
        (summary, text)
    }

    /// The case, for a baseline that is never written.
    pub(crate) fn into_case(self, case: Option<String>) -> StoredCase {
        StoredCase {
            summary: Summary { case, ..Summary::of(&self.metrics) },
            recording: self.recording,
            accepted: self.accepted,
            measured: self.measured,
            known: KnownFindings { sizes: self.known, ..KnownFindings::default() },
            text: None,
        }
    }
}

impl StoredCase {
    /// A test that made no call.
    pub(crate) fn without_calls(name: &str) -> Self {
        Self::unwritten(Some(name.to_owned()), Recording::empty(), None)
    }

    pub(super) fn unwritten(case: Option<String>, recording: Recording, accepted: Option<Recording>) -> Self {
        let (measured, known, metrics) = Default::default();
        Draft { recording: Arc::new(recording), accepted, measured, known, metrics }.into_case(case)
    }

    pub fn name(&self) -> &str {
        self.summary.name()
    }

    /// What its name gains when another case takes that name, and it is set aside.
    pub(crate) fn mark_of_a_spare(&self) -> Option<String> {
        self.summary.recording.as_ref().map(|hash| format!(" [{hash:.8}]"))
    }

    /// Whether it is kept only in case that a test asks for its replies.
    pub(crate) fn is_a_spare(&self) -> bool {
        self.mark_of_a_spare().is_some_and(|mark| self.name().ends_with(&mark))
    }

    fn held_to(&self) -> &Recording {
        self.accepted.as_ref().unwrap_or(&self.recording)
    }

    /// The requests that the case is held to.
    pub fn ledger(&self) -> &Ledger {
        self.held_to().ledger()
    }

    /// Whether those were priced by spendgate, and not billed by a provider.
    pub(crate) fn is_estimate(&self) -> bool {
        self.accepted.is_some()
    }

    /// Whether only the counts of those requests were stored.
    pub fn lacks_prompts(&self) -> bool {
        self.held_to().lacks().contains(&Lack::Prompts)
    }

    /// The requests that the case is known by.
    pub fn known_requests(&self) -> &Ledger {
        if self.lacks_prompts() { self.recording.ledger() } else { self.ledger() }
    }

    /// The date whose prices apply to it.
    pub fn priced_at(&self) -> Timestamp {
        self.held_to().recorded_at()
    }

    /// Whether both were read from the same files.
    pub fn has_files_of(&self, other: &Self) -> bool {
        let held = |summary: &Summary| {
            (
                summary.recording.clone(),
                summary.known.clone(),
                summary.requests,
                summary.total_tokens(),
                summary.cost_usd,
            )
        };
        held(&self.summary) == held(&other.summary)
    }

    /// The case's baseline and the text of its file, with other measurements.
    pub(crate) fn files_with(&self, measured: &Measurements) -> Option<(Summary, String)> {
        let kept = lines(self.text()?).map(|(_, line)| line).take_while(|line| *line != MEASURED);
        let text =
            String::from_iter(kept.chain([MEASURED]).flat_map(|line| [line, "\n"])) + &json_line(measured);
        Some((Summary { recording: Some(Recording::hash(&text)), ..self.summary.clone() }, text))
    }

    pub(crate) fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// Its recording, as if that had been made in another folder.
    pub fn recording_in(&self, folder: &str) -> Result<Arc<Recording>, FileError> {
        self.text
            .as_ref()
            .map_or(Ok(self.recording.clone()), |text| Recording::parse(text, folder).map(Arc::new))
    }
}
