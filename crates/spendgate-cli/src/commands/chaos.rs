use std::time::{Duration, SystemTime};

use clap::Args;
use spendgate::internal::{ChaosJob, DEFAULT_PROFILES, Task, chaos};
use spendgate::report::{FaultKind, LeftRun, Shard};
use spendgate::{Error, Report, RunReport, Verdict};
use spendgate_core::judge;
use spendgate_core::util::{parse_duration, text};

use super::scenarios;
use crate::options::{self, CaseFlags, ScenarioFlags};
use crate::output;

/// Run scenarios under faults, and hand back the smallest case of each failure
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate chaos                                rate limits, timeouts and malformed JSON
  spendgate chaos refund --quick                 the 25 runs that find most bugs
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
    /// Try every fault at every call, once and persistently. In a suite, at every call site and tool
    #[arg(long)]
    sweep: bool,
    /// Make only the 25 runs of a sweep that find most bugs
    #[arg(long)]
    quick: bool,
    /// Sweep only this fault; `*` stands for any text. Can be repeated
    #[arg(long, value_name = "FAULT", value_delimiter = ',', value_parser = faults, conflicts_with = "profiles")]
    only: Vec<Faults>,
    /// Stop after this long, such as 30m, and say what is left. The likeliest runs come first
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_time: Option<Duration>,
    /// Count the runs, and make only the undisturbed one
    #[arg(long)]
    dry_run: bool,
    /// Do part I of N of the work. `spendgate report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    #[command(flatten)]
    cases: CaseFlags,
    #[command(flatten)]
    flags: ScenarioFlags,
}

#[derive(Clone, Debug)]
struct Faults(Vec<FaultKind>);

fn faults(text: &str) -> Result<Faults, String> {
    let pattern = text.trim().replace(['_', ' '], "-");
    let fitting =
        Vec::from_iter(FaultKind::ALL.iter().copied().filter(|it| text::glob(&pattern, &it.to_string())));
    if fitting.is_empty() {
        let names = Vec::from_iter(FaultKind::ALL.iter().map(FaultKind::to_string));
        let nearest = text::nearest(&pattern, names.iter().map(String::as_str)).unwrap_or_default();
        return Err(format!(
            "there is no such fault; did you mean `{nearest}`? (there are: {})",
            names.join(", ")
        ));
    }
    Ok(Faults(fitting))
}

/// What a dry run found, if nothing kept it from counting.
fn counted(report: &Report) -> Option<String> {
    let line = |run: &RunReport| {
        let left = &run.chaos.as_ref().filter(|_| run.verdict == Verdict::Pass)?.left;
        let runs = text::count(left.len(), "run");
        Some(
            text::printable(&format!(
                "{} would make {runs}: {}.",
                run.name,
                LeftRun::listed(left, usize::MAX)
            )) + "\n",
        )
    };
    report.runs.iter().map(line).collect::<Option<String>>().filter(|lines| !lines.is_empty())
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
        let is_open = self.profiles.is_empty() && self.runs.is_none();
        self.sweep |= self.quick || (is_open && (!self.only.is_empty() || self.max_time.is_some()));
        if is_open && !self.sweep {
            self.profiles = DEFAULT_PROFILES.map(str::to_owned).into();
        }
        let profiles = self.profiles.iter().map(|name| project.profile(name)).collect::<Result<_, _>>()?;
        let Self { seed, runs, sweep, quick, only, max_time, dry_run, shard, cases, flags, .. } = self;
        let only = only.into_iter().flat_map(|faults| faults.0).collect();
        let deadline = max_time.and_then(|time| SystemTime::now().checked_add(time));
        let job = ChaosJob {
            profiles,
            seed,
            runs,
            sweep,
            quick,
            only,
            deadline,
            dry_run,
            shard,
            stores_reproducers: true,
        };
        let (chosen, options) =
            (scenarios::load(&project, &flags, |name| project.load(name))?, flags.run_options());
        let task = Some(Task::Chaos(job.clone()));
        let work = async |runner: &_, loaded: &_| chaos(runner, loaded, &options, &job).await;
        let mut report =
            scenarios::run_each(&project, (&flags, &cases), flags.live, chosen, task, work).await?;
        if let Some(shard) = shard {
            report = judge::as_shard(report, shard, !flags.live);
        }
        if let Some(lines) = counted(&report).filter(|_| dry_run) {
            output::to_stdout(lines);
            return flags.reports.write(&report);
        }
        scenarios::publish(&report, &flags.reports)
    }
}
