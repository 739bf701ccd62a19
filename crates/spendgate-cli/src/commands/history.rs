use clap::Args;
use spendgate::internal::check_name;
use spendgate::report::Skipped;
use spendgate::{Error, Verdict};
use spendgate_core::judge;
use spendgate_core::report::{self, Committed};
use spendgate_report::Format;

use super::scenarios;
use crate::git;
use crate::options::{self, CaseFlags, ReportFiles};

const BASELINES: &str = "budgets/baselines";
const SHALLOW: &str =
    "This clone is shallow, so earlier commits are missing. To fetch them: git fetch --unshallow";

/// Show how the baselines have changed, from the git log
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate history --report history.html      every scenario, with a chart
  spendgate history tests --case test_refund   one case")]
pub(crate) struct History {
    /// Names of files in budgets/, without .toml [default: all]
    #[arg(value_name = "SCENARIO")]
    names: Vec<String>,
    #[command(flatten)]
    cases: CaseFlags,
    #[command(flatten)]
    reports: ReportFiles,
}

/// The commits with only this scenario's files.
fn commits_of(name: &str, log: &[Committed]) -> Vec<Committed> {
    let (whole, folder) = (format!("{BASELINES}/{name}.toml"), format!("{BASELINES}/{name}/"));
    let is_own = |path: &str| path == whole || (path.starts_with(&folder) && path.ends_with(".toml"));
    let own = |Committed { commit, date, subject, files }: &Committed| {
        let files = Vec::from_iter(files.iter().filter(|(path, _)| is_own(path)).cloned());
        (!files.is_empty()).then(|| Committed {
            commit: commit.clone(),
            date: date.clone(),
            subject: subject.clone(),
            files,
        })
    };
    log.iter().filter_map(own).collect()
}

/// The path of the recording that belongs to a baseline.
fn recording_of(baseline: &str) -> String {
    format!("budgets/recordings{}.jsonl", baseline.trim_start_matches(BASELINES).trim_end_matches(".toml"))
}

impl History {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        if self.reports.has(&[Format::Junit, Format::Prometheus]) {
            return Err(Error::new(
                "a history has no runs to report as .xml or .prom; ask for .html, .md or .json",
            ));
        }
        let project = options::current_project()?;
        let mut log = git::log(&project.root, BASELINES).map_err(|why| {
            Error::new(format!("cannot read the git log ({why}); commit budgets/ to a git repository first"))
        })?;
        let scrubber = project.own_scrubber();
        log.iter_mut().for_each(|commit| commit.subject = scrubber.scrub(&commit.subject));
        let notes = Vec::from_iter(git::is_shallow(&project.root).then(|| SHALLOW.to_owned()));
        let names = if self.names.is_empty() {
            project.scenario_names()?
        } else {
            options::scenario_names(&self.names)
        };
        let read_recordings = |commit: &str, baselines: &[&str]| {
            let paths = Vec::from_iter(baselines.iter().map(|path| recording_of(path)));
            git::texts(&project.root, commit, &paths).unwrap_or_else(|_| vec![None; paths.len()])
        };
        let (mut histories, mut skipped) = (Vec::new(), Vec::new());
        for name in &names {
            check_name(name)?;
            let commits = commits_of(name, &log);
            let reason = match commits.is_empty() {
                true => project
                    .scenario(name)
                    .map(|_| "no commit has its baseline; refresh it, and commit budgets/")?,
                false => "none of its cases fits --case; `spendgate show` prints their names",
            };
            let history = report::History::of(
                name,
                &self.cases.patterns,
                commits,
                notes.clone(),
                &project.prices,
                &read_recordings,
            );
            if history.revisions.is_empty() {
                skipped.push(Skipped::new(name, reason))
            } else {
                histories.push(history)
            }
        }
        match (histories.is_empty(), skipped.first()) {
            (true, Some(Skipped { name, reason, .. })) => {
                Err(Error::new(format!("{name} has no history: {reason}")))
            }
            (true, None) => Err(scenarios::none_found(&project)),
            _ => scenarios::publish(
                &judge::with_history(judge::conclude(Vec::new(), skipped), histories),
                &self.reports,
            ),
        }
    }
}
