//! A baseline and its recording, which change together or not at all.
//!
//! A refresh writes the new recording beside the old one, replaces the baseline, and then moves the recording
//! into place. The baseline holds its recording's hash, so a reader can tell which of the two belongs to it.

use std::fs::{self, File};

use spendgate_core::budget::{Baseline, CaseBaseline};
use spendgate_core::judge::Snapshot;
use spendgate_core::replay::Recording;

use super::disk::{self, MAX_RECORDING_BYTES, read_text, write_atomically};
use super::{BUDGETS, Project};
use crate::{Error, ErrorKind};

pub(super) fn baseline_file(name: &str) -> String {
    format!("{BUDGETS}/baselines/{name}.toml")
}

pub(super) fn recording_file(name: &str) -> String {
    format!("{BUDGETS}/recordings/{name}.jsonl")
}

/// The requests of a baseline that a script or a changed replay made. They only explain, so no hash ties them to it.
pub(super) fn requests_file(name: &str) -> String {
    format!("{BUDGETS}/requests/{name}.jsonl")
}

fn staged_file(name: &str) -> String {
    recording_file(name) + ".new"
}

impl Project {
    /// The baseline, and the text of its recording if it has one.
    pub(super) fn load_pair(&self, name: &str) -> Result<Option<(Baseline, Option<String>)>, Error> {
        let _lock = self.lock();
        let baseline = self.baseline(name)?;
        let recording = self.recording_of(name, baseline.as_ref().and_then(|it| it.recording.as_deref()))?;
        Ok(baseline.map(|baseline| (baseline, recording)))
    }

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

    /// Returns the files written. Without a new recording, the baseline must belong to the one in place.
    pub fn store_pair(&self, name: &str, snapshot: &Snapshot) -> Result<Vec<String>, Error> {
        let (baseline, recording) = (&snapshot.baseline, snapshot.recording.as_deref());
        let _lock = self.lock();
        let file = baseline_file(name);
        let text = baseline.to_text().map_err(|error| Error::in_file(&file, &error))?;
        let stored = self.baseline(name).ok().flatten().and_then(|stored| stored.recording);
        self.sweep_temporaries("");
        if recording.is_none() && baseline.recording.is_some() && stored != baseline.recording {
            return Err(Error::new(format!(
                "another refresh replaced {file} while this one ran; run it again"
            )));
        }
        self.write_pair(name, &text, recording, [stored.as_deref(), baseline.recording.as_deref()])?;
        match &snapshot.requests {
            Some(requests) => write_atomically(&self.root.join(requests_file(name)), requests)?,
            None => self.remove(&requests_file(name))?,
        }
        let others = [
            recording.map(|_| recording_file(name)),
            snapshot.requests.as_ref().map(|_| requests_file(name)),
        ];
        Ok([file].into_iter().chain(others.into_iter().flatten()).collect())
    }

    /// The baseline with its figures worked out again from its recording, and with the requests that they are of.
    /// A gate can do without those, so damage to them is no error.
    pub(super) fn explained(
        &self,
        name: &str,
        baseline: Baseline,
        recording: Option<&Recording>,
        folder: &str,
    ) -> Baseline {
        let baseline = recording.iter().fold(baseline, |it, from| it.simulated_again(from, &self.prices));
        let text = read_text(&self.root.join(requests_file(name)), MAX_RECORDING_BYTES).ok().flatten();
        let accepted = text.and_then(|text| Recording::parse(&text, folder).ok());
        accepted.iter().chain(recording).fold(baseline, Baseline::explained_by)
    }

    /// `old` and `new` are the hashes that the baseline holds, before and after.
    pub(super) fn write_pair(
        &self,
        pair: &str,
        baseline: &str,
        recording: Option<&str>,
        [old, new]: [Option<&str>; 2],
    ) -> Result<(), Error> {
        self.finish_swap(pair, old)?;
        if let Some(recording) = recording {
            write_atomically(&self.root.join(staged_file(pair)), recording)?;
        }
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
                let is_used = scenarios.contains(&name) && self.has_cases(&name)?;
                if self.root.join(&inner).is_dir() && !is_used {
                    let of_cases = stems(&inner)?.into_iter().filter(|stem| CaseBaseline::is_file_stem(stem));
                    orphans.extend(of_cases.map(|stem| format!("{inner}/{stem}.{extension}")));
                }
            }
        }
        Ok(orphans)
    }
}
