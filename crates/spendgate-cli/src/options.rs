//! Flags that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::Args;
use spendgate::internal::{Project, RunOptions, write_atomically};
use spendgate::{Breaker, Error, Report, Usd, Verdict};
use spendgate_core::budget::Caps;
use spendgate_report::Format;

use crate::output;

#[derive(Args, Debug)]
pub(crate) struct ReportFiles {
    /// Also write the report to FILE, as .json, .md, .xml (JUnit), .html or .prom. Can be repeated
    #[arg(long = "report", value_name = "FILE", value_parser = report_file)]
    files: Vec<(PathBuf, Format)>,
}

fn report_file(text: &str) -> Result<(PathBuf, Format), String> {
    let path = PathBuf::from(text);
    Format::of_path(&path).map(|format| (path, format))
}

impl ReportFiles {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn has(&self, formats: &[Format]) -> bool {
        self.files.iter().any(|(_, format)| formats.contains(format))
    }

    /// Writes every file that it can. One that it cannot keeps a pass from exiting with 0, and hides no other verdict.
    pub(crate) fn write(&self, report: &Report) -> Result<Verdict, Error> {
        let written = self.files.iter().map(|(path, format)| write_atomically(path, &format.render(report)));
        let mut errors = Vec::from_iter(written.filter_map(Result::err));
        let last = errors.pop_if(|_| report.verdict == Verdict::Pass);
        errors.iter().for_each(output::error);
        last.map_or(Ok(report.verdict), Err)
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Caps, over all the runs of the command")]
pub(crate) struct CapFlags {
    /// Refuse requests that would take the spend past this many dollars
    #[arg(long, value_name = "USD")]
    max_cost: Option<Usd>,
    /// Refuse requests that would take the spend past this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Refuse requests after this many
    #[arg(long, value_name = "N")]
    max_requests: Option<u64>,
    #[arg(skip)]
    breaker: OnceLock<Breaker>,
}

impl CapFlags {
    pub(crate) fn breaker(&self) -> Option<Breaker> {
        let caps = Caps { cost: self.max_cost, tokens: self.max_tokens, requests: self.max_requests };
        let shared = || self.breaker.get_or_init(|| Breaker::explicit(caps, "from the command line")).clone();
        (caps != Caps::default()).then(shared)
    }
}

/// What every command that runs scenarios takes.
#[derive(Args, Debug)]
pub(crate) struct ScenarioFlags {
    /// Names of files in budgets/, without .toml [default: all]
    #[arg(value_name = "SCENARIO")]
    pub(crate) names: Vec<String>,
    /// Call the real provider, which costs money
    #[arg(long)]
    pub(crate) live: bool,
    /// How many runs go at once, of scenarios with `parallel = true` [default: twice the cores]
    #[arg(long, value_name = "N")]
    pub(crate) jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    pub(crate) reports: ReportFiles,
    #[command(flatten)]
    caps: CapFlags,
}

#[derive(Args, Debug, Default)]
pub(crate) struct CaseFlags {
    /// Take only the cases whose name has this in it; `*` stands for any text. Can be repeated
    #[arg(long = "case", value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) patterns: Vec<String>,
}

impl ScenarioFlags {
    pub(crate) fn run_options(&self) -> RunOptions {
        RunOptions { live: self.live, breaker: self.caps.breaker(), ..RunOptions::default() }
    }

    /// The scenarios asked for, or else all of the project's.
    pub(crate) fn chosen(&self, project: &Project) -> Result<Vec<String>, Error> {
        if self.names.is_empty() { project.scenario_names() } else { Ok(scenario_names(&self.names)) }
    }
}

/// The scenarios that these words name, each once. A shell completes a path, and not a name.
pub(crate) fn scenario_names(words: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for name in
        words.iter().map(|name| name.strip_prefix("budgets/").unwrap_or(name).trim_end_matches(".toml"))
    {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

/// A count of runs, which one machine could make.
pub(crate) fn run_count(text: &str) -> Result<usize, String> {
    const MAX: usize = 100_000;
    text.parse()
        .ok()
        .filter(|runs| (1..=MAX).contains(runs))
        .ok_or(format!("write a whole number from 1 to {MAX}"))
}

pub(crate) fn current_project() -> Result<Project, Error> {
    Project::find(&current_folder()?)
}

pub(crate) fn current_folder() -> Result<PathBuf, Error> {
    std::env::current_dir().map_err(|error| Error::io("find", "the current folder", error))
}
