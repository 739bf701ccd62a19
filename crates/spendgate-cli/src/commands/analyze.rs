use std::path::{Path, PathBuf};

use clap::Args;
use jiff::Timestamp;
use spendgate::internal::Project;
use spendgate::{Error, RunReport, Verdict};
use spendgate_core::budget::{Purpose, Scenario};
use spendgate_core::stored::Suite;

use spendgate_core::judge;
use spendgate_core::judge::Judge;
use spendgate_core::{Run, Source};
use spendgate_import::{Detail, Imported};

use crate::options::{self, ReportFiles};
use crate::output;

/// Meter and check Claude Code and Codex transcripts, cassettes, HAR files and recordings
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate analyze ~/.claude/projects/-home-me-shop             every session in a folder
  spendgate analyze rollout.jsonl --budget budgets/review.toml   hold one to a scenario's limits")]
pub(crate) struct Analyze {
    /// Files, or folders to search
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Judge each run by this scenario, and by its baseline if it has one
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    #[command(flatten)]
    reports: ReportFiles,
}

/// What the runs are priced and judged by.
struct Rules {
    project: Project,
    /// Without one, findings are only warnings.
    scenario: Option<Scenario>,
    /// A file names no cases, so it is held to all the stored ones together.
    baseline: Suite,
    priced_at: Timestamp,
}

impl Analyze {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let rules = Rules::load(self.budget.as_deref())?;
        let detail = if rules.scenario.is_some() { Detail::Arguments } else { Detail::Figures };
        let has_reports = !self.reports.is_empty();
        // A run is put into words as soon as it is judged, so that its calls are kept only for a report file.
        let describe = |imported| {
            let mut run = rules.judge(imported, has_reports);
            let section = run.to_string();
            if !has_reports {
                run.ledger = Vec::new();
            }
            (run, section)
        };
        let runs = spendgate_import::read(&self.paths, detail, describe);
        let (runs, mut sections): (Vec<_>, Vec<_>) =
            runs.map_err(|error| Error::new(error.to_string()))?.into_iter().unzip();
        let report = judge::conclude(runs, Vec::new());
        if report.runs.len() != 1 {
            sections.push(format!("{}: {}.", report.verdict.to_string().to_uppercase(), report.tally()));
        }
        output::to_stdout(sections.join("\n\n"));
        self.reports.write(&report)
    }
}

impl Rules {
    fn load(budget: Option<&Path>) -> Result<Self, Error> {
        let home = budget.and_then(home_of);
        let project = home.as_ref().map_or_else(options::current_project, |(root, _)| Project::at(root))?;
        let scenario = budget.map(|file| project.scenario_in(file)).transpose()?;
        let baseline = home.map(|(_, name)| project.stored(&name, &project.root.to_string_lossy()));
        let baseline = baseline.transpose()?.unwrap_or_default().as_one();
        let priced_at = baseline.priced_at().unwrap_or_else(Timestamp::now);
        Ok(Self { project, scenario, baseline, priced_at })
    }

    fn judge(&self, imported: Imported, has_reports: bool) -> RunReport {
        let Imported { name, ledger, notes, scrubber, .. } = imported;
        let scrubber = scrubber.with_rules(&self.project.settings.secrets);
        let unlimited = Scenario::default();
        let purpose = match &self.scenario {
            _ if !self.baseline.is_empty() => Purpose::Gate,
            Some(_) => Purpose::Meter,
            None => Purpose::Describe,
        };
        let scenario = self.scenario.as_ref().unwrap_or(&unlimited);
        let judge = Judge::new(&name, scenario, &self.project.prices, self.priced_at, purpose)
            .with_stored(&self.baseline);
        let judge = if has_reports { judge } else { judge.without_tool_trace() };
        let mut report = judge.judge_one(&Run { ledger, scrubber, source: Source::Import, ..Run::default() });
        report.notes.extend(notes);
        report
    }
}

/// The project's root and the scenario's name, if the file lies where a project keeps its scenarios.
fn home_of(file: &Path) -> Option<(PathBuf, String)> {
    let name = file.file_stem()?.to_str()?;
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
    let root = folder.parent()?;
    let is_at_home = root.join(Project::scenario_file(name)) == folder.join(file.file_name()?);
    is_at_home.then(|| (root.to_owned(), name.to_owned()))
}
