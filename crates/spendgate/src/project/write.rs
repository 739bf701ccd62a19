//! Writes what a refresh has changed.

use std::fs;
use std::io::ErrorKind;

use spendgate_core::judge::{CaseFiles, Changes};
use spendgate_core::stored::{BaselineFile, Suite};

use super::disk::{self, write_atomically};
use super::pair::{baseline_file, pair_of, recording_file, requests_file, without_calls_file};
use super::{BUDGETS, Project};
use crate::Error;

/// Whether all of a refresh's changes were written.
#[derive(PartialEq, Eq)]
pub enum Written {
    All,
    /// Another refresh had changed the same files meanwhile. What this one paid for was written, and nothing was removed.
    OnlyWhatWasPaidFor,
}

impl Project {
    /// Finds out, before anything is paid for, whether a scenario's recordings could be stored.
    pub(crate) fn check_writable(&self, name: &str) -> Result<(), Error> {
        let mut folders = Vec::from_iter(Self::case_folders(name).map(|folder| self.root.join(folder)));
        folders.extend(Vec::from_iter(folders.iter().filter_map(|folder| Some(folder.parent()?.to_owned()))));
        folders.iter().try_for_each(|folder| disk::check_writable(folder))
    }

    /// `read` is what was stored when the refresh began.
    pub fn store(&self, name: &str, changes: &Changes, read: &Suite) -> Result<Written, Error> {
        // The lock is on this folder, and several Rust tests may each make a project's first refresh at once.
        let _ = fs::create_dir_all(self.root.join(BUDGETS));
        let _lock = self.lock();
        ["", name].into_iter().for_each(|subfolder| self.sweep_temporaries(subfolder));
        let pair = |case: &str| if changes.is_whole { name.to_owned() } else { pair_of(name, case) };
        let had_cases = self.has_cases(name);
        let is_converted = !changes.is_whole && !had_cases;
        if is_converted {
            let is_ours = |pair: &&String| BaselineFile::is_file_stem(&pair[name.len() + 1..]);
            self.pairs_of_cases(name)?.iter().filter(is_ours).try_for_each(|pair| self.remove_pair(pair))?;
            self.remove(&without_calls_file(name))?;
        }

        let is_as_read = |case: &str| {
            let stored = read.cases.get(case).filter(|_| read.is_whole == changes.is_whole);
            self.hash_of(&pair(case)) == stored.and_then(|stored| stored.summary.recording.clone())
        };
        let free = changes.stored.iter().filter(|files| !files.is_paid).map(|files| files.summary.name());
        let is_undisturbed = free.chain(changes.removed.iter().map(String::as_str)).all(is_as_read);
        let write = |files: &CaseFiles| {
            // What another refresh has recorded meanwhile may have the answers that this one did not get.
            if files.has_gaps && !is_as_read(files.summary.name()) {
                return Ok(());
            }
            self.write_case(&pair(files.summary.name()), files)
        };
        if is_undisturbed {
            changes.stored.iter().try_for_each(write)?;
            changes.removed.iter().try_for_each(|case| self.remove_pair(&pair(case)))?;
            match &changes.without_calls {
                Some(names) if names.is_empty() => self.remove(&without_calls_file(name))?,
                Some(names) => {
                    write_atomically(&self.root.join(without_calls_file(name)), &Suite::text_of_names(names))?
                }
                None => {}
            }
        } else {
            let still_stored =
                |case: &str| if is_as_read(case) { read.cases.get(case).map(AsRef::as_ref) } else { None };
            changes.without_moves(still_stored).iter().try_for_each(write)?;
        }
        // A scenario that was stored whole stays so until all of its cases have been written.
        if is_converted {
            self.write_baseline(name, &BaselineFile::Suite)?;
            self.remove(&recording_file(name))?;
        }
        if is_undisturbed {
            self.remove(&requests_file(name))?;
        }
        Ok(if is_undisturbed { Written::All } else { Written::OnlyWhatWasPaidFor })
    }

    /// Writes one file in `budgets/`. Without the lock, another refresh could sweep it away while it is half written.
    pub(crate) fn store_file(&self, file: &str, text: &str) -> Result<(), Error> {
        let _lock = self.lock();
        write_atomically(&self.root.join(file), text)
    }

    /// The hash of the recording that a baseline on disk belongs to.
    fn hash_of(&self, pair: &str) -> Option<String> {
        match self.baseline(pair) {
            Ok(Some(BaselineFile::Case(summary))) => summary.recording,
            _ => None,
        }
    }

    fn write_case(&self, pair: &str, CaseFiles { summary, text, .. }: &CaseFiles) -> Result<(), Error> {
        let baseline = text_of(pair, &BaselineFile::Case(Box::new(summary.clone())))?;
        self.write_pair(pair, &baseline, text, [self.hash_of(pair).as_deref(), summary.recording.as_deref()])
    }

    fn write_baseline(&self, pair: &str, baseline: &BaselineFile) -> Result<(), Error> {
        write_atomically(&self.root.join(baseline_file(pair)), &text_of(pair, baseline)?)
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

fn text_of(pair: &str, baseline: &BaselineFile) -> Result<String, Error> {
    baseline.to_text().map_err(|error| Error::in_file(baseline_file(pair), &error))
}
