//! What the commands that run scenarios have in common.

use futures_util::{StreamExt, TryStreamExt, stream};
use spendgate::internal::{LoadedScenario, Project};
use spendgate::report::Skipped;
use spendgate::{Check, Error, Finding, Report, RunReport, Severity, Verdict};
use spendgate_core::Ending;
use spendgate_core::judge;

use crate::options::{ReportFiles, ScenarioFlags};
use crate::runner::{self, Launch, Runner, Streams};
use crate::{interrupt, output};

/// Runs the project's set-up, and then `work` on each scenario that the command line can run.
pub(super) async fn run_each(
    project: &Project,
    flags: &ScenarioFlags,
    chosen: Vec<LoadedScenario>,
    work: impl AsyncFn(&Runner, &LoadedScenario) -> Result<Vec<RunReport>, Error>,
) -> Result<Report, Error> {
    let (mut runnable, mut skipped) = (Vec::new(), Vec::new());
    for loaded in chosen {
        let in_rust = loaded
            .scenario
            .command
            .is_none()
            .then(|| "it has no `command`, and is run by `cargo test`".to_owned());
        match in_rust.or_else(|| runner::missing_key(&loaded).filter(|_| flags.live)) {
            Some(reason) => skipped.push(Skipped::new(&loaded.name, reason)),
            None => runnable.push(loaded),
        }
    }
    let runner = Runner::new(project, flags.jobs)?;
    interrupt::listen();
    if let Some(failed) = set_up(project, !runnable.is_empty()).await? {
        return Ok(judge::conclude(vec![failed], skipped));
    }
    let chosen = stream::iter(runnable.iter().take_while(|_| !interrupt::happened()));
    let mut runs: Vec<RunReport> =
        chosen.map(|loaded| work(&runner, loaded)).buffered(runner.most_jobs()).try_concat().await?;
    // The runs that were never made must not leave a report that passes.
    if interrupt::happened() && runs.iter().all(|run| run.verdict == Verdict::Pass) {
        let finding = Finding::new(
            Check::CommandFailed,
            Severity::Error,
            "the command was interrupted",
            "Run it again.",
        );
        runs.push(judge::not_run("the remaining runs", finding));
    }
    Ok(judge::conclude(runs, skipped))
}

/// The report of a set-up that failed.
async fn set_up(project: &Project, is_needed: bool) -> Result<Option<RunReport>, Error> {
    let Some(command) = project.settings.setup.as_ref().filter(|_| is_needed) else { return Ok(None) };
    let why =
        match runner::run_aside(&mut Launch::new(&project.root, Streams::Shown)?, command, "`setup`", None)
            .await
        {
            Ending::Completed => return Ok(None),
            Ending::Contradicted(why) | Ending::NotStarted(why) => why,
            _ => "`setup` was interrupted".into(),
        };
    let finding =
        Finding::new(Check::CommandFailed, Severity::Error, why, "Correct `setup` in spendgate.toml.");
    Ok(Some(judge::not_run("setup", finding)))
}

pub(super) fn none_found(project: &Project) -> Error {
    Error::new(format!(
        "there are no scenarios in {}; write one with `spendgate init NAME -- COMMAND`",
        project.root.join("budgets").display()
    ))
}

/// The scenarios asked for, each loaded by `load`. A mistake in any is found before anything runs.
pub(super) fn load(
    project: &Project,
    flags: &ScenarioFlags,
    load: impl Fn(&str) -> Result<LoadedScenario, Error>,
) -> Result<Vec<LoadedScenario>, Error> {
    let names = flags.chosen(project)?;
    if names.is_empty() { Err(none_found(project)) } else { names.iter().map(|name| load(name)).collect() }
}

pub(super) fn publish(report: &Report, files: &ReportFiles) -> Result<Verdict, Error> {
    output::to_stdout(report);
    files.write(report).map(|()| report.verdict)
}
