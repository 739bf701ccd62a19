use clap::Args;
use spendgate::internal::stress;
use spendgate::{Error, Verdict};
use spendgate_core::budget::{StressSettings, Tokens};

use super::scenarios;
use crate::options::{self, ScenarioFlags};

/// Run scenarios with more and more history, and show what it costs and what gets lost
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate stress                                      up to the model's window, with no key
  spendgate stress refund --window 8k                   make the agent truncate or compact
  spendgate stress --live --runs 5 --sizes 5k,50k       find where quality drops")]
pub(crate) struct Stress {
    /// The tokens of history to add [default: 1k,5k,20k,50k and near the window]
    #[arg(long, value_name = "TOKENS,…", value_delimiter = ',')]
    sizes: Vec<Tokens>,
    /// Answer a larger request with the provider's overflow error, and add a size that is past it
    #[arg(long, value_name = "TOKENS")]
    window: Option<Tokens>,
    /// Make this many runs at each size
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::run_count)]
    runs: usize,
    #[command(flatten)]
    flags: ScenarioFlags,
}

impl Stress {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let Self { sizes, window, runs, flags } = self;
        let (settings, options) = (StressSettings { sizes, window }, flags.run_options());
        let chosen = scenarios::load(&project, &flags, |name| project.load(name))?;
        let work = async |runner: &_, loaded: &_| stress(runner, loaded, (&options, runs), &settings).await;
        scenarios::publish(
            &scenarios::run_each(&project, (&flags, &Default::default()), flags.live, chosen, None, work)
                .await?,
            &flags.reports,
        )
    }
}
