use clap::Args;
use jiff::Timestamp;
use spendgate::{Breaker, Error, Verdict};
use spendgate_core::budget::{Caps, Command, Purpose, Scenario};
use spendgate_core::chaos::Schedule;
use spendgate_core::judge;
use spendgate_core::judge::Judge;

use crate::options::{self, CapFlags, ReportFiles};
use crate::runner::{Launch, Runner, Streams, surroundings_of};
use crate::{interrupt, output};

/// Meter one command, live, with no set-up
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate run --max-cost 0.50 -- python3 agent.py")]
pub(crate) struct Run {
    /// The agent's command
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// Also take model traffic through HTTPS_PROXY, for an agent whose addresses are hard-coded
    #[arg(long)]
    intercept: bool,
    /// Inject the faults of a profile, given by name or as a file
    #[arg(long, value_name = "PROFILE")]
    chaos: Option<String>,
    /// The same seed gives the same faults
    #[arg(long, value_name = "N", default_value_t = 1, requires = "chaos")]
    seed: u64,
    #[command(flatten)]
    reports: ReportFiles,
    #[command(flatten)]
    caps: CapFlags,
}

impl Run {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let command = Command::from_words(self.command)
            .ok_or_else(|| Error::new("the command is empty; put it after `--`"))?;
        let profile = self.chaos.map(|name| project.profile(&name)).transpose()?;
        let mut scenario = Scenario::default();
        scenario.intercept = Some(self.intercept);
        scenario.base_urls = project.settings.defaults.base_urls;
        scenario.live_hosts.clone_from(&project.settings.defaults.live_hosts);
        // Endless rate limits cost nothing, so no cap on spend would end them.
        let under_chaos = profile.as_ref().map(|_| {
            Breaker::explicit(Caps::for_scenario(&scenario, [None; 3], false), "of a run under chaos")
        });
        let session = project
            .session()
            .schedule(profile.map(|profile| Schedule { profile, seed: self.seed }), &scenario);
        let session = self
            .caps
            .breaker()
            .into_iter()
            .chain(under_chaos)
            .fold(session, |session, it| session.breaker(it))
            .build();

        let runner = Runner::new(&project, None)?;
        interrupt::listen();
        let mut launch = Launch::new(&project.root, Streams::Shared)?;
        launch.folder = std::env::current_dir().unwrap_or(project.root.clone());
        launch.surroundings = surroundings_of(&project);
        let run = runner.drive(&session, &mut launch, &command, &scenario, None).await?;

        let name = command.program.rsplit('/').next().unwrap_or_default();
        let judge = Judge::new(name, &scenario, &project.prices, Timestamp::now(), Purpose::Meter);
        let report = judge::conclude(vec![judge.judge_one(&run)], Vec::new());
        output::to_stderr(format!("\n{report}"));
        self.reports.write(&report)
    }
}
