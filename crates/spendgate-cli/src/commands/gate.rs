use clap::Args;
use spendgate::internal::{LoadedScenario, RunOptions, Task, gate};
use spendgate::{Check, Error, Finding, Report, Severity, Verdict};

use super::against::Commit;
use super::scenarios;
use crate::options::{self, CaseFlags, ScenarioFlags};
use crate::runner::{Runner, missing_key};
use spendgate_core::judge;

/// Run scenarios and judge them against their baselines
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate gate                                          replay every scenario, with no key
  spendgate gate --against origin/main --report cost.md   in a pull request
  spendgate gate --live --only-stale --max-cost 2         ask the real model about changed prompts")]
pub(crate) struct Gate {
    /// Run each scenario exactly this many times [default: once, or with --live until it can decide]
    #[arg(long, value_name = "N", value_parser = options::run_count)]
    runs: Option<usize>,
    /// Take the scenario list, baselines, limits, severities and prices from this commit
    #[arg(long, value_name = "GIT_REF")]
    against: Option<String>,
    /// With --live, sample only the cases that are changed, stale or new, and replay the rest
    #[arg(long, requires = "live")]
    only_stale: bool,
    #[command(flatten)]
    cases: CaseFlags,
    #[command(flatten)]
    flags: ScenarioFlags,
}

impl Gate {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let commit = self.against.as_ref().map(|reference| Commit::read(&project, reference)).transpose()?;
        let (chosen, removed) = match &commit {
            Some(commit) => commit.hold(&project, &self.flags)?,
            None => (scenarios::load(&project, &self.flags, |name| project.load(name))?, Vec::new()),
        };
        let options = RunOptions {
            only_stale: self.only_stale,
            in_rounds: self.runs.is_none(),
            ..self.flags.run_options()
        };
        let runs_live = |loaded: &&LoadedScenario| self.flags.live && loaded.scenario.command.is_some();
        let without_key = Vec::from_iter(
            chosen
                .loaded
                .iter()
                .filter(runs_live)
                .filter_map(|loaded| Some((loaded.name.clone(), missing_key(loaded)?))),
        );
        let work = async |runner: &Runner, loaded: &LoadedScenario| {
            // A replay may show that there is nothing to pay for, and otherwise says what is known so far.
            let why_not_live = without_key.iter().find(|(name, _)| *name == loaded.name).map(|(_, why)| why);
            let options = RunOptions { live: options.live && why_not_live.is_none(), ..options.clone() };
            let mut runs = gate(runner, loaded, &options, self.runs.unwrap_or(1)).await?;
            for run in &mut runs {
                run.notes.extend(loaded.notes.clone());
                run.notes.extend(
                    why_not_live.map(|why| format!("Nothing was run live or paid for, since {why}.")),
                );
            }
            Ok(runs)
        };
        let needs_key = self.flags.live && !self.only_stale;
        let against = commit.as_ref().map(Commit::for_tests);
        let task = Task::Gate { runs: self.runs, only_stale: self.only_stale, against };
        let Report { mut runs, mut skipped, .. } =
            scenarios::run_each(&project, (&self.flags, &self.cases), needs_key, chosen, Some(task), work)
                .await?;
        // The other scenarios must not pass in the name of one that was never sampled.
        if needs_key && !runs.is_empty() {
            skipped.retain(|skipped| without_key.iter().all(|(name, _)| *name != skipped.name));
            runs.extend(without_key.iter().map(|(name, why)| {
                let finding = Finding::new(
                    Check::NoCalls,
                    Severity::Inconclusive,
                    why,
                    "Set the key, or name only the other scenarios.",
                );
                judge::not_run(name, finding)
            }));
        }
        scenarios::publish(&judge::conclude([runs, removed].concat(), skipped), &self.flags.reports)
    }
}
