//! Reads the stored cases of a suite, and holds what they have in common once.

use std::sync::Arc;

use super::recording::{ACCEPTED, MEASURED, corrupt, lines};
use super::{Measurements, StoredCase, Suite, Summary};
use crate::budget::Variables;
use crate::ledger::Interner;
use crate::replay::Recording;
use crate::util::{FileError, WORKING_FOLDER};

/// Reads cases as if they had been recorded in one folder.
#[derive(Debug)]
pub struct CaseReader<'a> {
    folder: &'a str,
    keeps_every_text: bool,
    /// Cases that were read from other files, such as those of another commit.
    known: Option<&'a Suite>,
    blocks: Interner,
    /// Those of the latest case. Cases that were recorded together have the same.
    variables: Option<Arc<Variables>>,
}

impl<'a> CaseReader<'a> {
    /// A case keeps the text of its file only if that would read otherwise in another folder.
    pub fn new(folder: &'a str) -> Self {
        Self { folder, keeps_every_text: false, known: None, blocks: Interner::default(), variables: None }
    }

    /// Each case keeps the text of its file, which a refresh may write again under another name.
    pub fn for_a_refresh(folder: &'a str) -> Self {
        Self { keeps_every_text: true, ..Self::new(folder) }
    }

    /// Has a case that is the same as in this suite not read again. The suite was read for the same folder.
    pub fn beside(self, known: &'a Suite) -> Self {
        Self { known: Some(known), ..self }
    }

    /// The case with this baseline, if it has been read already. A baseline holds the hash of its recording.
    pub fn known(&self, summary: &Summary) -> Option<Arc<StoredCase>> {
        let case = self.known?.cases.get(summary.name())?;
        (case.summary == *summary && !summary.may_have_a_requests_file()).then(|| case.clone())
    }

    /// `text` is the case's file in `budgets/recordings/`, and `requests` its file in `budgets/requests/`.
    pub fn read(
        &mut self,
        summary: Summary,
        text: Option<&str>,
        requests: Option<&str>,
    ) -> Result<StoredCase, FileError> {
        let section = |heading: &'static str| {
            let mut lines = lines(text?).skip_while(move |(_, line)| *line != heading);
            lines.next().map(|(number, _)| (number, lines))
        };
        let recording = text.map(|text| Recording::of_lines(lines(text), self.folder, &mut self.blocks));
        let recording = recording.transpose()?.unwrap_or_else(Recording::empty);
        let accepted =
            section(ACCEPTED).map(|(_, lines)| Recording::of_lines(lines, self.folder, &mut self.blocks));
        let accepted = accepted.transpose()?;
        let measured = section(MEASURED).map(|(heading, mut lines)| {
            let (number, line) = lines.next().unwrap_or((heading, ""));
            serde_json::from_str(line).map_err(|error| corrupt(number, error.to_string()))
        });
        let earlier = &summary.earlier;
        let measured = measured.transpose()?.unwrap_or_else(|| earlier.measured());
        if measured.variables != self.variables {
            self.variables.clone_from(&measured.variables);
        }
        Ok(StoredCase {
            accepted: accepted.or_else(|| earlier.accepted(&recording, requests, self.folder)),
            measured: Measurements { variables: self.variables.clone(), ..measured },
            known: earlier.known(&summary.known),
            recording: Arc::new(recording),
            text: text.filter(|text| self.keeps_every_text || text.contains(WORKING_FOLDER)).map(Arc::from),
            summary,
        })
    }
}

impl StoredCase {
    /// Reads one case, as [`CaseReader::read`] does.
    pub fn parse(
        summary: Summary,
        text: Option<&str>,
        requests: Option<&str>,
        folder: &str,
    ) -> Result<Self, FileError> {
        CaseReader::for_a_refresh(folder).read(summary, text, requests)
    }
}
