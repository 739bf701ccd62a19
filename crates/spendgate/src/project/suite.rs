//! The stored cases of a scenario. Each is a pair of files of its own, so that changes to different ones merge.

use std::fs;
use std::io::ErrorKind;

use spendgate_core::budget::{Baseline, CaseBaseline, StoredCase, Suite};
use spendgate_core::judge::CaseChanges;

use super::disk::{self, MAX_WRITTEN_BYTES, read_text, write_atomically};
use super::pair::{baseline_file, recording_file, requests_file};
use super::{BUDGETS, Project};
use crate::Error;

/// A case and its name, unless its files are damaged.
type ReadCase = Result<(String, StoredCase), Error>;

fn pair_of(name: &str, case: &str) -> String {
    format!("{name}/{}", CaseBaseline::file_stem(case))
}

impl Project {
    /// Whether a scenario is stored case by case.
    pub fn has_cases(&self, name: &str) -> Result<bool, Error> {
        let text = read_text(&self.root.join(baseline_file(name)), MAX_WRITTEN_BYTES)?;
        Ok(text.is_some_and(|text| Baseline::is_of_a_suite(&text)))
    }

    /// The folders of a scenario's cases: that of their baselines, and that of their recordings.
    pub fn case_folders(name: &str) -> [String; 2] {
        ["baselines", "recordings"].map(|folder| format!("{BUDGETS}/{folder}/{name}"))
    }

    /// Finds out, before anything is paid for, whether a scenario's recordings could be stored.
    pub(crate) fn check_writable(&self, name: &str) -> Result<(), Error> {
        let mut folders = Vec::from_iter(Self::case_folders(name).map(|folder| self.root.join(folder)));
        folders.extend(Vec::from_iter(folders.iter().filter_map(|folder| Some(folder.parent()?.to_owned()))));
        folders.iter().try_for_each(|folder| disk::check_writable(folder))
    }

    /// The cases as if they had been recorded in `folder`. `None` if the scenario has none.
    pub fn suite(&self, name: &str, folder: &str) -> Result<Option<Suite>, Error> {
        let cases = self.cases(name, folder)?.into_iter().collect::<Result<_, _>>()?;
        Ok(Some(Suite(cases)).filter(|suite| !suite.0.is_empty()))
    }

    /// The same without the damaged cases, which a live refresh records again.
    pub(super) fn sound_part_of_suite(&self, name: &str) -> Result<Option<Suite>, Error> {
        let cases = self.cases(name, &self.root.to_string_lossy())?.into_iter().flatten().collect();
        Ok(Some(Suite(cases)).filter(|suite| !suite.0.is_empty()))
    }

    fn cases(&self, name: &str, folder: &str) -> Result<Vec<ReadCase>, Error> {
        let _lock = self.lock();
        let pairs = if self.has_cases(name)? { self.pairs_of_cases(name)? } else { Vec::new() };
        Ok(pairs.iter().filter_map(|pair| self.case(name, pair, folder).transpose()).collect())
    }

    fn pairs_of_cases(&self, name: &str) -> Result<Vec<String>, Error> {
        let [baselines, _] = Self::case_folders(name);
        Ok(disk::stems(&self.root.join(baselines), "toml")?
            .iter()
            .map(|stem| format!("{name}/{stem}"))
            .collect())
    }

    fn case(&self, name: &str, pair: &str, folder: &str) -> Result<Option<(String, StoredCase)>, Error> {
        let Some(baseline) = self.parse(baseline_file(pair), CaseBaseline::parse)? else { return Ok(None) };
        let case = baseline.case.clone();
        if pair != pair_of(name, &case) {
            return Err(Error::new(format!(
                "{} is of the case `{case}`, which belongs in {}; restore it from version control, or delete it",
                baseline_file(pair),
                baseline_file(&pair_of(name, &case))
            )));
        }
        let text = self.recording_of(pair, Some(&baseline.recording))?.unwrap_or_default();
        let stored = StoredCase::parse(baseline, &text, folder);
        Ok(Some((case, stored.map_err(|error| Error::in_file(recording_file(pair), &error))?)))
    }

    /// A scenario that was stored whole stays so until all of its cases have been written.
    pub(crate) fn store_cases(&self, name: &str, changes: &CaseChanges) -> Result<(), Error> {
        let _lock = self.lock();
        self.sweep_temporaries(name);
        let had_cases = self.has_cases(name)?;
        if !had_cases {
            let is_ours = |pair: &&String| CaseBaseline::is_file_stem(&pair[name.len() + 1..]);
            self.pairs_of_cases(name)?.iter().filter(is_ours).try_for_each(|pair| self.remove_pair(pair))?;
        }
        for (baseline, recording) in &changes.stored {
            let pair = pair_of(name, &baseline.case);
            let text = baseline.to_text().map_err(|error| Error::in_file(baseline_file(&pair), &error))?;
            let old =
                self.parse(baseline_file(&pair), CaseBaseline::parse).ok().flatten().map(|it| it.recording);
            self.write_pair(&pair, &text, Some(recording), [old.as_deref(), Some(&baseline.recording)])?;
        }
        let is_gone = |case: &&String| changes.stored.iter().all(|(baseline, _)| baseline.case != **case);
        changes.removed.iter().filter(is_gone).try_for_each(|case| self.remove_pair(&pair_of(name, case)))?;
        if !had_cases {
            write_atomically(&self.root.join(baseline_file(name)), &Baseline::text_of_a_suite())?;
            self.remove(&recording_file(name))?;
            self.remove(&requests_file(name))?;
        }
        Ok(())
    }

    /// A recording with no baseline is never read, so the baseline goes first.
    fn remove_pair(&self, pair: &str) -> Result<(), Error> {
        self.remove(&baseline_file(pair)).and_then(|()| self.remove(&recording_file(pair)))
    }

    pub(super) fn remove(&self, file: &str) -> Result<(), Error> {
        match fs::remove_file(self.root.join(file)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("remove", file, error)),
            _ => Ok(()),
        }
    }
}
