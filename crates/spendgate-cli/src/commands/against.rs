//! `gate --against`: the rules come from a commit, so that a change cannot raise or remove its own.

use std::path::Path;
use std::process::Command;

use spendgate::internal::{LoadedScenario, Project};
use spendgate::{Check, Error, Finding, RunReport, Severity};
use tempfile::TempDir;

use super::scenarios;
use crate::options::ScenarioFlags;
use spendgate_core::judge;

/// A copy of a commit's settings, scenarios and baselines.
pub(super) struct Commit {
    reference: String,
    project: Project,
    _folder: TempDir,
}

fn git(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>, String> {
    let output = Command::new("git").args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| format!("git cannot be started: {error}"))?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
    }
}

impl Commit {
    pub(super) fn read(current: &Project, reference: &str) -> Result<Self, Error> {
        let failed = |why: String| {
            Error::new(format!(
                "cannot read `{reference}` ({why}); name a commit that this clone has, and in CI fetch it first"
            ))
        };
        let git = |arguments: &[&str]| git(&current.root, arguments).map_err(failed);
        let commit = git(&["rev-parse", "--verify", "--end-of-options", &format!("{reference}^{{commit}}")])?;
        let commit = String::from_utf8_lossy(&commit).trim().to_owned();
        let listed = git(&[
            "ls-tree",
            "-z",
            "--name-only",
            &commit,
            "--",
            "spendgate.toml",
            "budgets/",
            "budgets/baselines/",
        ])?;
        let folder = tempfile::tempdir()
            .map_err(|error| Error::io("make a folder in", std::env::temp_dir(), &error))?;
        for file in String::from_utf8_lossy(&listed).split('\0').filter(|file| file.ends_with(".toml")) {
            let (text, path) =
                (git(&["cat-file", "blob", &format!("{commit}:./{file}")])?, folder.path().join(file));
            let copied = std::fs::create_dir_all(folder.path().join("budgets/baselines"))
                .and_then(|()| std::fs::write(&path, text));
            copied.map_err(|error| Error::io("write", &path, &error))?;
        }
        let project = Project::at(folder.path()).map_err(|error| error.within(reference))?;
        Ok(Self { reference: reference.to_owned(), project, _folder: folder })
    }

    /// The scenarios to run under this commit's rules, and reports of those that it has and the project lacks.
    pub(super) fn hold(
        &self,
        current: &Project,
        flags: &ScenarioFlags,
    ) -> Result<(Vec<LoadedScenario>, Vec<RunReport>), Error> {
        let (then, now) = (self.project.scenario_names()?, current.scenario_names()?);
        let mut names = flags.chosen(current)?;
        if flags.names.is_empty() {
            names.extend(then.iter().filter(|name| !now.contains(name)).cloned());
        }
        let (mut chosen, mut removed) = (Vec::new(), Vec::new());
        for name in &names {
            let rules = then
                .contains(name)
                .then(|| self.project.scenario(name).map_err(|error| error.within(&self.reference)));
            let rules = rules.transpose()?;
            let loaded = (rules.is_none() || now.contains(name)).then(|| current.load(name)).transpose()?;
            // Without its command, a scenario would be skipped as one of `cargo test`.
            let had_command = rules.as_ref().is_some_and(|rules| rules.command.is_some());
            match loaded.filter(|loaded| loaded.scenario.command.is_some() || !had_command) {
                Some(mut loaded) => {
                    let baseline =
                        self.project.baseline(name).map_err(|error| error.within(&self.reference))?;
                    if baseline.is_none() {
                        loaded.notes.push(format!(
                            "{} has no baseline of this scenario, so it is held to its own.",
                            self.reference
                        ));
                    } else if baseline != loaded.baseline {
                        loaded.notes.push(format!(
                            "The baseline has been changed, and the one in {} still applies.",
                            self.reference
                        ));
                    }
                    if self.project.settings.prices != current.settings.prices {
                        loaded.notes.push(format!(
                            "[prices] has been changed, and the prices in {} still apply. Merge new ones first.",
                            self.reference
                        ));
                    }
                    loaded.baseline = baseline.or(loaded.baseline);
                    loaded.scenario =
                        rules.into_iter().fold(loaded.scenario, |own, rules| own.with_rules_of(rules));
                    loaded.project.prices = self.project.prices.clone();
                    chosen.push(loaded);
                }
                None => {
                    let message =
                        format!("{} runs this scenario, and the working tree does not", self.reference);
                    let fix = "Restore it, or have a maintainer accept its removal.";
                    removed.push(judge::not_run(
                        name,
                        Finding::new(Check::ScenarioRemoved, Severity::Inconclusive, message, fix),
                    ));
                }
            }
        }
        if names.is_empty() { Err(scenarios::none_found(current)) } else { Ok((chosen, removed)) }
    }
}
