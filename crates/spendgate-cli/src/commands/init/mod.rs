//! `init` reads the project (`stack`), writes its scenario and its CI jobs, and says what to do next.

mod github;
mod gitlab;
mod jobs;
mod repository;
mod scenario;
mod setup;
mod stack;
mod workflow_rules;

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Args, ValueEnum};
use jobs::Jobs;
use repository::Repository;
use scenario::NewScenario;
use spendgate::internal::Project;
use spendgate::{Error, Verdict};
use spendgate_core::util::text::printable;
use stack::{Folder, Stack, Variables};

use crate::{options, output};

/// Write a scenario for the project's tests or for a command, or the jobs for CI
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate init
  spendgate init refund -- python3 agent.py \"Refund order A1\"
  spendgate init --ci github --install-from git+URL@COMMIT
  spendgate init --ci github --live --install-from git+URL@COMMIT
  spendgate init --ci gitlab --install-from git+URL@COMMIT")]
pub(crate) struct Init {
    /// The scenario's name [default: tests]
    name: Option<String>,
    /// The agent's command [default: the one that runs the project's tests]
    #[arg(last = true, requires = "name")]
    command: Vec<String>,
    /// Write the jobs for the pull request gate, nightly chaos and baseline refresh
    #[arg(long, value_name = "SERVICE", ignore_case = true)]
    ci: Option<Service>,
    /// Where CI gets spendgate: a wheel's path or URL, or git+URL@COMMIT [default: what the project has locked]
    #[arg(long, value_name = "SOURCE", requires = "ci")]
    install_from: Option<String>,
    /// Also have GitHub pay for live runs: of a pull request's changed prompts, and nightly to catch drift
    #[arg(long, requires = "ci")]
    live: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Service {
    Github,
    Gitlab,
}

impl Init {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let project = project_to_set_up()?;
        let repository = Repository::of(&project);
        let files = |file: &Path| repository.read(file);
        let folder = Folder { path: repository.project, files: &files };
        let needs_stack = self.command.is_empty() || self.ci.is_some();
        let stack = if needs_stack { Stack::read(folder)? } else { Stack::default() };
        let variables = Variables::read(folder, &stack, &environment());

        // Whatever can be refused is refused before a file is written.
        let scenarios = self.scenarios(&project, &stack)?;
        scenarios.iter().try_for_each(|scenario| scenario.check(&project))?;
        let jobs = self.ci.map(|service| self.jobs(service, &project, &stack, &variables)).transpose()?;

        scenarios.iter().try_for_each(|scenario| scenario.write(&project, self.command.is_empty()))?;
        repository.mark_recordings()?;
        let mut next = first_steps(&project, &scenarios, &variables);
        if let Some(jobs) = jobs {
            next.extend(jobs.source.as_deref().and_then(|source| repository.step_to_commit(source)));
            next.extend(match self.ci {
                Some(Service::Gitlab) => gitlab::write(&jobs)?,
                _ => github::write(&jobs, self.live)?,
            });
            repository.say_where();
        }
        print_next_steps(&next);
        Ok(Verdict::Pass)
    }

    fn scenarios(&self, project: &Project, stack: &Stack) -> Result<Vec<NewScenario>, Error> {
        let of_tests = NewScenario::of_tests(stack, self.name.as_deref());
        match &self.name {
            Some(name) if !self.command.is_empty() => Ok(vec![NewScenario {
                name: name.clone(),
                command: self.command.clone(),
                missing_plugin: None,
            }]),
            // Jobs are of no use without a scenario. One that is in a Rust test needs no file.
            None if self.ci.is_some() => {
                let has_scenarios = stack.has_rust || !project.scenario_names()?.is_empty();
                Ok(if has_scenarios { Vec::new() } else { of_tests })
            }
            name if of_tests.is_empty() => Err(Error::new(format!(
                "found no pytest and no `test` script in this project; give the command that runs your agent: \
                 spendgate init {} -- COMMAND",
                name.as_deref().unwrap_or("NAME")
            ))),
            _ => Ok(of_tests),
        }
    }

    fn jobs<'a>(
        &self,
        service: Service,
        project: &'a Project,
        stack: &'a Stack,
        variables: &'a Variables,
    ) -> Result<Jobs<'a>, Error> {
        if self.live && service == Service::Gitlab {
            return Err(Error::new(
                "--live is only for GitHub; leave it out, and on GitLab record changed prompts with the refresh job",
            ));
        }
        let is_clean = |source: &String| Project::scrubber().scrub(source) == *source;
        if !self.install_from.iter().all(is_clean) {
            return Err(Error::new(
                "--install-from holds what looks like a credential; use a secret in the job",
            ));
        }
        let repository = Repository::of(project);
        let given = self.install_from.as_ref().map(|given| repository.source(given)).transpose()?;
        let source = given.or(stack.locked_source.clone().filter(is_clean));
        let jobs = Jobs { repository, stack, variables, source, secrets: jobs::secrets(project, variables)? };
        match service {
            Service::Github => github::check(&jobs)?,
            Service::Gitlab => gitlab::check(&jobs)?,
        }
        Ok(jobs)
    }
}

/// The current project, unless that lies outside the repository that the current folder is in.
fn project_to_set_up() -> Result<Project, Error> {
    let (project, here) = (options::current_project()?, options::current_folder()?);
    let mut between = here.ancestors().take_while(|folder| *folder != project.root);
    if between.any(|folder| folder.join(".git").exists()) { Project::at(&here) } else { Ok(project) }
}

fn environment() -> Vec<(String, String)> {
    let text = |text: std::ffi::OsString| text.into_string().ok();
    std::env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))).collect()
}

fn named_keys(names: &BTreeSet<String>) -> String {
    match names.is_empty() {
        true => "your provider's key".into(),
        false => format!("your provider's key ({})", Vec::from_iter(names.iter().cloned()).join(", ")),
    }
}

/// The first of the next steps, which take the new scenarios to their baselines. Those for CI follow them.
fn first_steps(project: &Project, scenarios: &[NewScenario], variables: &Variables) -> Vec<String> {
    let plugins = scenarios.iter().filter_map(|scenario| scenario.missing_plugin.as_ref());
    let mut steps = Vec::from_iter(
        plugins.map(|command| format!("Get this file from a release of spendgate, and install it. Its plugin makes each test a case:\n{command}")),
    );
    if !scenarios.is_empty() {
        let names = Vec::from_iter(scenarios.iter().map(|scenario| scenario.name.as_str())).join(" ");
        let keys = named_keys(&variables.secrets);
        let cassettes = cassette_folder(project);
        for (folder, scenario) in cassettes.iter().cycle().zip(scenarios) {
            let command = format!("spendgate import {folder} --scenario {}", scenario.name);
            steps.push(format!("Make a case of each test's cassette, with no key:\n{command}"));
        }
        let record = if cassettes.is_some() { "Or else record it" } else { "Record it" };
        steps.push(format!("{record} once, with {keys} set:\nspendgate baseline refresh {names} --live"));
    }
    steps
}

/// The folder of the project's cassettes, as it is typed in the current folder.
fn cassette_folder(project: &Project) -> Option<String> {
    let folder = spendgate_import::cassette_folder(&project.root)?;
    let is_at_root = std::env::current_dir().is_ok_and(|here| here == project.root);
    let folder = if is_at_root { folder } else { project.root.join(folder) };
    Some(setup::shell_word(&printable(&folder.to_string_lossy())))
}

/// A step's second line, if it has one, is a command.
fn print_next_steps(steps: &[String]) {
    if !steps.is_empty() {
        output::to_stdout("\nNext:");
    }
    for (index, step) in steps.iter().enumerate() {
        output::to_stdout(format!("  {}. {}", index + 1, step.replace('\n', "\n       ")));
    }
}
