//! `gate --against`: the rules come from a commit, so that a change cannot raise or remove its own.

use std::collections::BTreeSet;
use std::path::Component;

use spendgate::internal::{Against, Project, check_name};
use spendgate::{Check, Error, Finding, RunReport, Severity};
use spendgate_core::budget::{Scenario, Settings};
use spendgate_core::judge;

use tempfile::TempDir;

use super::rust_tests;
use super::scenarios::{self, Chosen};
use crate::git::{self, Tree};
use crate::options::ScenarioFlags;

/// A copy of a commit's settings, scenarios, baselines and recordings.
pub(super) struct Commit {
    reference: String,
    /// Where the commit has the project, if that is not where it is now.
    moved_from: Option<String>,
    pub(super) project: Project,
    _folder: TempDir,
}

fn is_run(scenario: &Scenario, project: &Project) -> bool {
    scenario.command.is_some() || rust_tests::can_be_run(project)
}

fn toml_files(tree: &Tree, folder: &str) -> Result<Vec<String>, String> {
    Ok(tree.list(folder)?.into_iter().filter(|name| name.ends_with(".toml") && !name.contains('/')).collect())
}

/// The project's folder in the commit. Only a project that is new since then may be held to its own rules.
fn project_root(tree: &Tree, scenarios: &[String]) -> Result<String, String> {
    let scenarios_in = |root: &str| toml_files(tree, &format!("{root}budgets"));
    if !scenarios_in(&tree.prefix)?.is_empty() {
        return Ok(tree.prefix.clone());
    }
    if tree.is_ignored(&format!("{}budgets/baselines/", tree.prefix)) {
        return Err("git ignores budgets/, so no commit has its rules; commit that folder".into());
    }
    let root_of = |path: &String| {
        let (root, rest) = path.rsplit_once("budgets")?;
        let is_budgets = rest.is_empty() || (rest.starts_with("/baselines/") && rest.ends_with(".toml"));
        (is_budgets && (root.is_empty() || root.ends_with('/'))).then(|| root.to_owned())
    };
    let is_gone = |root: &String| {
        let names = Project::at(&tree.top.join(root)).and_then(|project| project.scenario_names());
        names.is_ok_and(|names| names.is_empty()) && scenarios_in(root).is_ok_and(|names| !names.is_empty())
    };
    let roots: BTreeSet<String> = tree.all_paths()?.iter().filter_map(root_of).collect();
    let gone: Vec<String> = roots.into_iter().filter(is_gone).collect();
    let shares_a_scenario = |root: &&String| {
        scenarios_in(root)
            .is_ok_and(|files| scenarios.iter().any(|name| files.contains(&format!("{name}.toml"))))
    };
    match (&gone[..], &Vec::from_iter(gone.iter().filter(shares_a_scenario))[..]) {
        ([], _) => Ok(tree.prefix.clone()),
        ([only], _) | (_, &[only]) => Ok(only.clone()),
        _ => Err(format!(
            "it has no project in ./{}, and this one could be any of {}; move one project at a time",
            tree.prefix,
            gone.join(", ")
        )),
    }
}

impl Commit {
    pub(super) fn read(current: &Project, reference: &str) -> Result<Self, Error> {
        let tree = Tree::open(&current.root, reference).map_err(|why| {
            let next = match git::is_shallow(&current.root) {
                true => {
                    "this clone is shallow, so fetch that commit first, or all with `git fetch --unshallow`"
                }
                false => "name a commit that this clone has, and in CI fetch it first",
            };
            Error::new(format!("cannot read `{reference}` ({why}); {next}"))
        })?;
        let failed = |why: String| Error::new(format!("cannot take the rules from `{reference}`: {why}"));
        let root = project_root(&tree, &current.scenario_names()?).map_err(failed)?;
        let folder = tempfile::tempdir()
            .map_err(|error| Error::io("make a folder in", std::env::temp_dir(), error))?;
        let write = |file: &str, bytes: Vec<u8>| {
            let path = folder.path().join(file);
            let written = std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))
                .and_then(|()| std::fs::write(&path, bytes));
            written.map_err(|error| Error::io("write", &path, error))
        };
        let copy = |file: &str| {
            tree.read(&format!("{root}{file}")).map_err(failed)?.map_or(Ok(()), |bytes| write(file, bytes))
        };
        copy("spendgate.toml")?;
        copy(rust_tests::MANIFEST)?;
        for inner in ["budgets", "budgets/baselines"] {
            for name in toml_files(&tree, &format!("{root}{inner}")).map_err(failed)? {
                copy(&format!("{inner}/{name}"))?;
            }
        }
        for file in toml_files(&tree, &format!("{root}budgets/baselines")).map_err(failed)? {
            let scenario = file.trim_end_matches(".toml");
            Project::stored_files(scenario)[1..].iter().try_for_each(|file| copy(file))?;
            copy(&Project::faults_file(scenario))?;
            copy(&Project::budget_file(scenario))?;
            for inner in Project::case_folders(scenario).iter().filter(|_| check_name(scenario).is_ok()) {
                for (name, bytes) in tree.read_folder(&format!("{root}{inner}")).map_err(failed)? {
                    write(&format!("{inner}/{name}"), bytes)?;
                }
            }
        }
        // The table is read where the commit has it, and must not be written outside the copy.
        let settings = std::fs::read_to_string(folder.path().join("spendgate.toml")).unwrap_or_default();
        if let Some(models) = Settings::parse(&settings).ok().and_then(|settings| settings.models) {
            if !models.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(failed(format!(
                    "its `models` is {}, outside the project; move that file in",
                    models.display()
                )));
            }
            copy(models.to_string_lossy().trim_start_matches("./"))?;
        }
        let project = Project::at(folder.path()).map_err(|error| error.within(reference))?;
        let moved_from = (root != tree.prefix).then(|| format!("./{root}"));
        Ok(Self { reference: reference.to_owned(), moved_from, project, _folder: folder })
    }

    pub(super) fn for_tests(&self) -> Against {
        Against { reference: self.reference.clone(), root: self.project.root.clone() }
    }

    /// The scenarios to run under this commit's rules, and reports of those that it has and the project lacks.
    pub(super) fn hold(
        &self,
        current: &Project,
        flags: &ScenarioFlags,
    ) -> Result<(Chosen, Vec<RunReport>), Error> {
        let (then, now) = (self.project.scenario_names()?, current.scenario_names()?);
        let mut names = flags.chosen(current)?;
        if flags.names.is_empty() {
            names.extend(then.iter().filter(|name| !now.contains(name)).cloned());
        }
        let (mut chosen, mut removed) = (Chosen::default(), Vec::new());
        for name in &names {
            let rules = then.contains(name).then(|| self.project.scenario(name));
            let rules = rules.transpose().map_err(|error| error.within(&self.reference))?;
            let loaded = (rules.is_none() || now.contains(name)).then(|| current.load(name)).transpose()?;
            // A scenario that nothing runs would be skipped.
            let was_run = rules.is_some_and(|rules| is_run(&rules, &self.project));
            match loaded.filter(|loaded| is_run(&loaded.scenario, current) || !was_run) {
                Some(mut loaded) => {
                    let moved = self.moved_from.iter();
                    loaded
                        .notes
                        .extend(moved.map(|root| format!("{} has this project in {root}.", self.reference)));
                    loaded.hold_to(&self.project, &self.reference)?;
                    chosen.loaded.push(loaded);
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
