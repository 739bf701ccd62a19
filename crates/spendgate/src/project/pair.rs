//! A baseline and its recording, which change together or not at all.
//!
//! A refresh writes the new recording beside the old one, replaces the baseline, and then moves the recording
//! into place. The baseline holds its recording's hash, so a reader can tell which of the two belongs to it.

use std::fs::{self, File};
use std::path::Path;

use spendgate_core::budget::Baseline;
use spendgate_core::replay::Recording;

use super::disk::{self, MOST_RECORDING_BYTES, read_text, write_atomically};
use super::{BUDGETS, Project};
use crate::Error;

pub(super) fn baseline_file(name: &str) -> String {
    format!("{BUDGETS}/baselines/{name}.toml")
}

pub(super) fn recording_file(name: &str) -> String {
    format!("{BUDGETS}/recordings/{name}.jsonl")
}

fn staged_file(name: &str) -> String {
    recording_file(name) + ".new"
}

impl Project {
    /// The baseline, and the text of its recording if it has one.
    pub(super) fn load_pair(&self, name: &str) -> Result<Option<(Baseline, Option<String>)>, Error> {
        let _lock = self.lock();
        let baseline = self.baseline(name)?;
        self.finish_swap(name, baseline.as_ref())?;
        let Some(baseline) = baseline else { return Ok(None) };
        let Some(hash) = &baseline.recording else { return Ok(Some((baseline, None))) };
        let file = recording_file(name);
        let again =
            format!("restore both from version control, or run `spendgate baseline refresh {name} --live`");
        match read_text(&self.root.join(&file), MOST_RECORDING_BYTES)? {
            Some(text) if Recording::hash(&text) == *hash => Ok(Some((baseline, Some(text)))),
            Some(text) => {
                Recording::parse(&text, "").map_err(|error| Error::in_file(&file, &error))?;
                Err(Error::new(format!(
                    "{file} is not the recording that {} was made from; {again}",
                    baseline_file(name)
                )))
            }
            None => {
                Err(Error::new(format!("{file} is missing, and {} needs it; {again}", baseline_file(name))))
            }
        }
    }

    /// Returns the files written. Without a new recording, the baseline must belong to the one in place.
    pub fn store_pair(
        &self,
        name: &str,
        baseline: &Baseline,
        recording: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let _lock = self.lock();
        let file = baseline_file(name);
        let text = baseline.to_text().map_err(|error| Error::in_file(&file, &error))?;
        let stored = self.baseline(name).ok().flatten();
        self.finish_swap(name, stored.as_ref())?;
        self.sweep_temporaries();
        match recording {
            Some(recording) => write_atomically(&self.root.join(staged_file(name)), recording)?,
            None if baseline.recording.is_some()
                && stored.as_ref().is_none_or(|it| it.recording != baseline.recording) =>
            {
                return Err(Error::new(format!(
                    "another refresh replaced {file} while this one ran; run it again"
                )));
            }
            None => {}
        }
        let written = write_atomically(&self.root.join(&file), &text);
        self.finish_swap(name, if written.is_ok() { Some(baseline) } else { stored.as_ref() })?;
        written.map(|()| [file].into_iter().chain(recording.map(|_| recording_file(name))).collect())
    }

    /// Moves a staged recording into place if it is this baseline's, and otherwise removes it.
    fn finish_swap(&self, name: &str, baseline: Option<&Baseline>) -> Result<(), Error> {
        let staged = self.root.join(staged_file(name));
        let Some(text) = read_text(&staged, MOST_RECORDING_BYTES)? else { return Ok(()) };
        let finished = match baseline.and_then(|baseline| baseline.recording.as_ref()) {
            Some(hash) if *hash == Recording::hash(&text) => {
                fs::rename(&staged, self.root.join(recording_file(name)))
            }
            _ => fs::remove_file(&staged),
        };
        finished.map_err(|error| Error::io("put away", &staged, &error))
    }

    /// Removes what a refresh that was killed had half written.
    fn sweep_temporaries(&self) {
        for folder in ["baselines", "recordings"].map(|folder| self.root.join(BUDGETS).join(folder)) {
            for name in disk::names(&folder)
                .unwrap_or_default()
                .iter()
                .filter(|name| name.starts_with(disk::TEMPORARY))
            {
                let _ = fs::remove_file(folder.join(name));
            }
        }
    }

    /// Locks the folder itself, so that no lock file is left in it. Some file systems cannot, and go without.
    fn lock(&self) -> Option<File> {
        File::open(self.root.join(BUDGETS)).ok().filter(|folder| folder.lock().is_ok())
    }

    /// The stored files whose scenario is gone.
    pub fn orphans(&self) -> Result<Vec<String>, Error> {
        let scenarios = self.scenario_names()?;
        let folder = |name: &str| Path::new(&self.root).join(BUDGETS).join(name);
        let baselines =
            disk::stems(&folder("baselines"), "toml")?.into_iter().map(|name| (baseline_file(&name), name));
        let recordings = disk::stems(&folder("recordings"), "jsonl")?
            .into_iter()
            .map(|name| (recording_file(&name), name));
        Ok(baselines
            .chain(recordings)
            .filter(|(_, name)| !scenarios.contains(name))
            .map(|(file, _)| file)
            .collect())
    }
}
