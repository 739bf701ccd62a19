use clap::{Args, Subcommand};
use spendgate::internal::{Project, RunOptions, Storing, Task, UnderFaults, refresh};
use spendgate::{Error, Verdict};
use spendgate_core::util::text::printable;

use super::scenarios;
use crate::options::{self, CaseFlags, ScenarioFlags};
use crate::output;

#[derive(Subcommand, Debug)]
pub(crate) enum Baseline {
    Refresh(Box<Refresh>),
    /// Remove the baselines and recordings whose scenario is gone
    Prune {
        /// Only list them
        #[arg(long)]
        dry_run: bool,
    },
}

/// Show how scenarios differ from their baselines, then store the new figures
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate baseline refresh --live                        record from the provider
  spendgate baseline refresh --live --only-stale           record only what is new or has changed
  spendgate baseline refresh --chaos                       also store what faults cost, with no key
  spendgate baseline refresh refund --note \"new policy\"    accept the replayed figures, with no key")]
pub(crate) struct Refresh {
    /// Keep the figures of this many live runs, and record the median one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::run_count)]
    runs: usize,
    /// Show the change, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Why the baseline changes. It is stored with it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// With --live, replay all that the recording can answer, and pay only for the rest
    #[arg(long, requires = "live")]
    only_stale: bool,
    /// Also store what each call site and tool does under a few faults, which the gate then holds it to
    #[arg(long, conflicts_with = "dry_run")]
    chaos: bool,
    /// With --chaos, store the findings of a whole sweep, and not only those of a quick one
    #[arg(long, requires = "chaos")]
    sweep: bool,
    #[command(flatten)]
    cases: CaseFlags,
    #[command(flatten)]
    flags: ScenarioFlags,
}

impl Baseline {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        match self {
            Self::Refresh(command) => command.run(&project).await,
            Self::Prune { dry_run } => prune(&project, dry_run),
        }
    }
}

impl Refresh {
    async fn run(self, project: &Project) -> Result<Verdict, Error> {
        let (flags, options) =
            (&self.flags, RunOptions { only_stale: self.only_stale, ..self.flags.run_options() });
        let chosen = scenarios::load_to_refresh(project, flags)?;
        let storing = Storing {
            dry_run: self.dry_run,
            note: self.note.map(|note| Project::scrubber().scrub(&note)),
            under_faults: self.chaos.then_some(if self.sweep {
                UnderFaults::Sweep
            } else {
                UnderFaults::Quick
            }),
        };
        let work =
            async |runner: &_, loaded: &_| refresh(runner, loaded, (&options, self.runs), &storing).await;
        let task = Task::Refresh { runs: self.runs, only_stale: self.only_stale, storing: storing.clone() };
        let verdict = scenarios::publish(
            &scenarios::run_each(project, (flags, &self.cases), flags.live, chosen, Some(task), work).await?,
            &flags.reports,
        )?;
        let orphans = project.orphans()?;
        if !orphans.is_empty() {
            output::to_stdout(format!(
                "\nNo scenario uses {}.\nTo remove: spendgate baseline prune",
                printable(&orphans.join(", "))
            ));
        }
        Ok(verdict)
    }
}

fn prune(project: &Project, dry_run: bool) -> Result<Verdict, Error> {
    let orphans = project.orphans()?;
    for file in &orphans {
        if !dry_run {
            std::fs::remove_file(project.root.join(file))
                .map_err(|error| Error::io("remove", file, error))?;
        }
        output::to_stdout(format!(
            "{} {}",
            if dry_run { "Would remove" } else { "Removed" },
            printable(file)
        ));
    }
    if orphans.is_empty() {
        output::to_stdout("Every baseline and recording has its scenario.");
    }
    Ok(Verdict::Pass)
}
