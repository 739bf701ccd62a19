//! A baseline and its recording, which change together or not at all.
//!
//! A refresh writes the new recording beside the old one, replaces the baseline, and then moves the recording
//! into place. The baseline holds its recording's hash, so a reader can tell which of the two belongs to it.

use std::fs::{self, File};

use spendgate_core::replay::Recording;
use spendgate_core::stored::BaselineFile;

use super::disk::{self, MAX_RECORDING_BYTES, read_text, write_atomically};
use super::in_code::BUDGET_FILE;
use super::{BUDGETS, Project};
use crate::{Error, ErrorKind};

pub(super) fn baseline_file(name: &str) -> String {
    format!("{BUDGETS}/baselines/{name}.toml")
}

pub(super) fn recording_file(name: &str) -> String {
    format!("{BUDGETS}/recordings/{name}.jsonl")
}

/// Where earlier releases kept the accepted requests of a scenario with no cases.
pub(super) fn requests_file(name: &str) -> String {
    format!("{BUDGETS}/requests/{name}.jsonl")
}

/// The list of a scenario's tests that make no call.
pub(super) fn without_calls_file(name: &str) -> String {
    format!("{BUDGETS}/baselines/{name}/no-calls.jsonl")
}

/// What follows a scenario's name in the file of its baseline under faults.
const FAULTS: &str = ".faults";

impl Project {
    pub fn faults_file(name: &str) -> String {
        format!("{BUDGETS}/baselines/{name}{FAULTS}.jsonl")
    }
}

/// The name of a case's pair of files.
pub(super) fn pair_of(name: &str, case: &str) -> String {
    format!("{name}/{}", BaselineFile::file_stem(case))
}

fn staged_file(name: &str) -> String {
    recording_file(name) + ".new"
}

impl Project {
    /// The recording with this hash. `pair` is a scenario's name, or that and a case's file.
    pub(super) fn recording_of(&self, pair: &str, hash: Option<&str>) -> Result<Option<String>, Error> {
        self.finish_swap(pair, hash)?;
        let Some(hash) = hash else { return Ok(None) };
        let (file, baseline) = (recording_file(pair), baseline_file(pair));
        let refresh = pair
            .split_once('/')
            .map_or(format!("{pair} --live"), |(name, _)| format!("{name} --live --only-stale"));
        let again =
            format!("restore both from version control, or run `spendgate baseline refresh {refresh}`");
        match read_text(&self.root.join(&file), MAX_RECORDING_BYTES)? {
            Some(text) if Recording::hash(&text) == hash => Ok(Some(text)),
            Some(text) => {
                Recording::parse(&text, "")
                    .map_err(|error| Error::in_file(&file, &error.or_left_by_git(&text)))?;
                Err(Error::of(
                    ErrorKind::Invalid,
                    format!("{file} is not the recording that {baseline} was made from; {again}"),
                ))
            }
            None => Err(Error::of(
                ErrorKind::NotFound,
                format!("{file} is missing, and {baseline} needs it; {again}"),
            )),
        }
    }

    /// `old` and `new` are the hashes that the baseline holds, before and after.
    pub(super) fn write_pair(
        &self,
        pair: &str,
        baseline: &str,
        recording: &str,
        [old, new]: [Option<&str>; 2],
    ) -> Result<(), Error> {
        self.finish_swap(pair, old)?;
        write_atomically(&self.root.join(staged_file(pair)), recording)?;
        let written = write_atomically(&self.root.join(baseline_file(pair)), baseline);
        self.finish_swap(pair, if written.is_ok() { new } else { old }).and(written)
    }

    /// Moves a staged recording into place if it has the baseline's hash, and otherwise removes it.
    fn finish_swap(&self, pair: &str, hash: Option<&str>) -> Result<(), Error> {
        let staged = self.root.join(staged_file(pair));
        let Some(text) = read_text(&staged, MAX_RECORDING_BYTES)? else { return Ok(()) };
        let finished = match hash == Some(&Recording::hash(&text)) {
            true => fs::rename(&staged, self.root.join(recording_file(pair))),
            false => fs::remove_file(&staged),
        };
        finished.map_err(|error| Error::io("put away", &staged, error))
    }

    /// Removes what a refresh that was killed had half written.
    pub(super) fn sweep_temporaries(&self, subfolder: &str) {
        for folder in ["baselines", "recordings", "requests"]
            .map(|folder| self.root.join(BUDGETS).join(folder).join(subfolder))
        {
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
    pub(super) fn lock(&self) -> Option<File> {
        File::open(self.root.join(BUDGETS)).ok().filter(|folder| folder.lock().is_ok())
    }

    /// The stored files whose scenario is gone, or no longer has cases.
    pub fn orphans(&self) -> Result<Vec<String>, Error> {
        let (scenarios, mut orphans) = (self.scenario_names()?, Vec::new());
        for (folder, extension) in [("baselines", "toml"), ("recordings", "jsonl"), ("requests", "jsonl")] {
            let folder = format!("{BUDGETS}/{folder}");
            let stems = |folder: &str| disk::stems(&self.root.join(folder), extension);
            let gone = stems(&folder)?.into_iter().filter(|name| !scenarios.contains(name));
            orphans.extend(gone.map(|name| format!("{folder}/{name}.{extension}")));
            for name in disk::names(&self.root.join(&folder))? {
                let inner = format!("{folder}/{name}");
                let is_used =
                    scenarios.contains(&name) && (self.has_cases(&name) || self.baseline(&name).is_err());
                if self.root.join(&inner).is_dir() && !is_used {
                    let of_cases = stems(&inner)?.into_iter().filter(|stem| BaselineFile::is_file_stem(stem));
                    orphans.extend(of_cases.map(|stem| format!("{inner}/{stem}.{extension}")));
                    let list = without_calls_file(&name);
                    if list.starts_with(&inner) && self.root.join(&list).exists() {
                        orphans.push(list);
                    }
                }
            }
        }
        let faults = format!("{FAULTS}.jsonl");
        for file in disk::names(&self.root.join(BUDGETS).join("baselines"))? {
            let name = file.strip_suffix(&faults).or(file.strip_suffix(BUDGET_FILE));
            if name.is_some_and(|name| !scenarios.iter().any(|known| known == name)) {
                orphans.push(format!("{BUDGETS}/baselines/{file}"));
            }
        }
        Ok(orphans)
    }
}
