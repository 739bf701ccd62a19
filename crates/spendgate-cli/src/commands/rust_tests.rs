//! Has a project's Rust tests do a command's work on the scenarios that they hold.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use spendgate::internal::{Answer, Job, JobFolder, LoadedScenario, Project};
use spendgate::report::Skipped;
use spendgate::{Breaker, Check, Error, Finding, RunReport, Severity};
use spendgate_core::Ending;
use spendgate_core::budget::{Command, Spend};
use spendgate_core::judge;

use crate::runner::{self, Launch, Streams};
use crate::{interrupt, output};

pub(super) const MANIFEST: &str = "Cargo.toml";

pub(super) fn can_be_run(project: &Project) -> bool {
    project.settings.test_command.is_some() || project.root.join(MANIFEST).is_file()
}

fn test_command(project: &Project) -> Command {
    let arguments = ["test", "--tests", "--no-fail-fast"].map(str::to_owned).into();
    project.settings.test_command.clone().unwrap_or(Command { program: "cargo".into(), arguments })
}

/// Returns the reports, and the scenarios that were skipped. `known` are those that have a file and no command, and
/// `unknown` the names that were asked for and have no file. What the tests spend is added to `breaker`.
pub(super) async fn run(
    project: &Project,
    job: &Job,
    (known, unknown): (&[LoadedScenario], &[String]),
    breaker: Option<&Breaker>,
) -> Result<(Vec<RunReport>, Vec<Skipped>), Error> {
    let (command, mut launch) = (test_command(project), Launch::new(&project.root, Streams::Kept)?);
    let words = [&command.program].into_iter().chain(&command.arguments);
    let shown = format!("`{}`", Vec::from_iter(words.map(String::as_str)).join(" "));
    let folder = JobFolder::create(&launch.run_folder().join("job"), job)?;
    launch.variables.push((JobFolder::VARIABLE.into(), folder.0.to_string_lossy().into()));
    launch.scrubber = project.own_scrubber();
    if !job.live {
        launch.variables.extend(runner::dummy_keys(project, known));
    }
    output::to_stderr(format!("Running {shown}, for the scenarios that are written in Rust."));
    // A test fails if its scenario does, or if the command left out a part of it, so the answers decide.
    let ending = runner::run_until(&mut launch, &command, &shown, interruption(&folder, job)).await;
    let ending = if interrupt::happened() { Ending::Interrupted } else { ending };

    let (mut runs, mut skipped, mut answered, mut used) =
        (Vec::new(), Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (name, answer) in folder.answers()? {
        match answer {
            Answer::Judged(reports) => runs.extend(reports),
            Answer::Failed(why) => runs.push(failed(&name, why, "Mend that, and run it again.", Vec::new())),
            Answer::Skipped(why) => skipped.push(Skipped::new(&name, why)),
            Answer::Elsewhere(folder) => {
                let why = format!(
                    "a test has one of this name in the project in {}; run spendgate there too",
                    folder.display()
                );
                skipped.push(Skipped::new(&name, why));
                continue;
            }
            Answer::NotGated => {
                used.insert(name);
                continue;
            }
        }
        answered.insert(name);
    }
    let stored = known.iter().map(|loaded| (&loaded.name, loaded.has_baseline()));
    let asked_for = Vec::from_iter(stored.chain(unknown.iter().map(|name| (name, false))));
    for &(name, has_baseline) in asked_for.iter().filter(|(name, _)| !answered.contains(*name)) {
        if used.contains(name) && !has_baseline {
            skipped.push(Skipped::new(name, "no test calls `gate` on it"));
        } else {
            runs.push(unanswered(name, &shown, &ending, &launch));
        }
    }
    if asked_for.is_empty() && answered.is_empty() {
        runs.push(unanswered("the Rust tests", &shown, &ending, &launch));
    }
    if let Some(mut breaker) = breaker.map(Breaker::lock) {
        let unknown =
            Spend { requests: u32::MAX.into(), tokens: u64::MAX, cost: job.caps.cost.unwrap_or_default() };
        breaker.settle(Spend::default(), folder.spent()?.unwrap_or(unknown));
    }
    Ok((runs, skipped))
}

/// Resolves after a Ctrl-C, once the tests have stored and reported what they paid for.
async fn interruption(folder: &JobFolder, job: &Job) -> Ending {
    const NOTICE: Duration = Duration::from_secs(30);
    const POLL: Duration = Duration::from_millis(50);
    interrupt::wait().await;
    if job.live && folder.interrupt().is_ok() {
        let started = Instant::now();
        while started.elapsed() < NOTICE && folder.is_at_work().unwrap_or(false) {
            tokio::time::sleep(POLL).await;
        }
    }
    Ending::Interrupted
}

fn unanswered(name: &str, command: &str, ending: &Ending, launch: &Launch) -> RunReport {
    let fix = "Have a test call `Scenario::gate` on it, with the same release of spendgate. `test_command` in spendgate.toml says how the tests are run.";
    match ending {
        Ending::Completed => {
            failed(name, format!("it has no `command`, and no test of {command} ran it"), fix, Vec::new())
        }
        Ending::Contradicted(why) | Ending::NotStarted(why) => {
            failed(name, format!("{why}, and no test ran it to its end"), fix, launch.last_stderr())
        }
        _ => failed(name, format!("{command} was interrupted"), "Run it again.", Vec::new()),
    }
}

fn failed(name: &str, why: String, fix: &str, output: Vec<String>) -> RunReport {
    let mut finding = Finding::new(Check::CommandFailed, Severity::Error, why, fix);
    finding.details = output;
    judge::not_run(name, finding)
}
