use clap::Args;
use spendgate::internal::{RunOptions, gate};
use spendgate::{Error, Verdict};

use super::against::Commit;
use super::scenarios;
use crate::options::{self, CaseFlags, ScenarioFlags};
use spendgate_core::judge;

/// Run scenarios and judge them against their baselines
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate gate                                          replay every scenario, with no key
  spendgate gate --against origin/main --report cost.md   in a pull request
  spendgate gate refund --live --runs 10 --max-cost 2     against the real model")]
pub(crate) struct Gate {
    /// Run each scenario this many times, and judge the runs together
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::run_count)]
    runs: usize,
    /// Take the scenario list, baselines, limits, severities and prices from this commit
    #[arg(long, value_name = "GIT_REF")]
    against: Option<String>,
    /// With --live, replay all that the recording can answer, and pay only for the rest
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
        let (chosen, removed) = match &self.against {
            Some(reference) => Commit::read(&project, reference)?.hold(&project, &self.flags)?,
            None => (scenarios::load(&project, &self.flags, |name| project.load(name))?, Vec::new()),
        };
        let options = RunOptions { only_stale: self.only_stale, ..self.flags.run_options() };
        let report =
            scenarios::run_each(&project, (&self.flags, &self.cases), chosen, async |runner, loaded| {
                let mut runs = gate(runner, loaded, &options, self.runs).await?;
                runs.iter_mut().for_each(|run| run.notes.extend(loaded.notes.clone()));
                Ok(runs)
            });
        let report = report.await?;
        scenarios::publish(
            &judge::conclude([report.runs, removed].concat(), report.skipped),
            &self.flags.reports,
        )
    }
}
