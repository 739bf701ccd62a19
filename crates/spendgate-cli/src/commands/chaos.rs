use clap::Args;
use spendgate::internal::{ChaosJob, DEFAULT_PROFILES, chaos};
use spendgate::report::Shard;
use spendgate::{Error, Verdict};

use super::scenarios;
use crate::options::{self, CaseFlags, ScenarioFlags};
use spendgate_core::judge;

/// Run scenarios under faults, and hand back the smallest case of each failure
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate chaos                                rate limits, timeouts and malformed JSON
  spendgate chaos refund --sweep                 every fault at every call
  spendgate chaos --runs 200 --seed 7            random combinations of faults
  spendgate chaos --profile nightly --runs 50    one profile, on 50 seeds

Built-in profiles: rate-limit, timeout, malformed-json, flaky-streams, outage, brownout, nightly")]
pub(crate) struct Chaos {
    /// A profile in chaos-profiles/, a built-in one, or a file. Can be repeated
    #[arg(long = "profile", value_name = "NAME_OR_FILE")]
    profiles: Vec<String>,
    /// The same seed gives the same faults
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Run each profile on this many seeds or, with no profile, this many random combinations of faults
    #[arg(long, value_name = "N", value_parser = options::run_count)]
    runs: Option<usize>,
    /// Try every fault at every call, once and persistently
    #[arg(long)]
    sweep: bool,
    /// Do part I of N of the work. `spendgate report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    #[command(flatten)]
    cases: CaseFlags,
    #[command(flatten)]
    flags: ScenarioFlags,
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let parts = text
        .split_once('/')
        .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    let parts = parts.filter(|(index, count)| (1..=*count).contains(index));
    parts.map(|(index, count)| Shard::new(index, count)).ok_or("write it like 2/4, counting from 1")
}

impl Chaos {
    pub(super) async fn run(mut self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        if self.profiles.is_empty() && self.runs.is_none() && !self.sweep {
            self.profiles = DEFAULT_PROFILES.map(str::to_owned).into();
        }
        let profiles = self.profiles.iter().map(|name| project.profile(name)).collect::<Result<_, _>>()?;
        let Self { seed, runs, sweep, shard, cases, flags, .. } = self;
        let job = ChaosJob { profiles, seed, runs, sweep, shard, stores_reproducers: true };
        let (chosen, options) =
            (scenarios::load(&project, &flags, |name| project.load(name))?, flags.run_options());
        let has_work = chosen.iter().any(|loaded| loaded.scenario.command.is_some());
        let work = async |runner: &_, loaded: &_| chaos(runner, loaded, &options, &job).await;
        let mut report = scenarios::run_each(&project, (&flags, &cases), chosen, work).await?;
        if let Some(shard) = shard {
            report = judge::as_shard(report, shard, has_work && !flags.live);
        }
        scenarios::publish(&report, &flags.reports)
    }
}
