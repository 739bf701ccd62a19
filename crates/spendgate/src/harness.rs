//! Runs a scenario's agent inside a Rust test.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use spendgate_core::judge::conclude;
use spendgate_core::{CustomCheck, Ending, Run};
use tokio::time::Instant;

use crate::project::{FileWatch, LoadedScenario, Project, RunOptions};
use crate::workflow::{self, ChaosJob, Executor, Storing};
use crate::{Breaker, Error, LedgerView, Report, Session};

const REFRESH_VARIABLE: &str = "SPENDGATE_REFRESH";

/// A scenario from `budgets/`, whose agent is an async closure. `Ok` means that the agent completed its task.
///
/// The closure is called once for each run, with that run's [`Session`].
#[derive(Clone, Debug)]
pub struct Scenario {
    name: String,
    project: Project,
    options: RunOptions,
    runs: usize,
    checks: Vec<CustomCheck>,
}

impl Scenario {
    /// Finds `budgets/NAME.toml` in the current folder or above it.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_from(".", name)
    }

    /// Finds `budgets/NAME.toml` in `folder` or above it.
    pub fn load_from(folder: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        let folder: PathBuf =
            folder.as_ref().canonicalize().map_err(|error| Error::io("open", folder, &error))?;
        let project = Project::find(&folder)?;
        project.scenario(name)?;
        Ok(Self {
            name: name.to_owned(),
            project,
            options: RunOptions::default(),
            runs: 1,
            checks: Vec::new(),
        })
    }

    /// Lets requests through to the provider, which costs money. A gate or refresh then makes `runs` runs.
    #[must_use]
    pub fn live(mut self, runs: usize) -> Self {
        (self.options.live, self.runs) = (true, runs.max(1));
        self
    }

    /// Caps all of this scenario's runs together.
    #[must_use]
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.options.breaker = Some(breaker);
        self
    }

    /// Answers tool calls from the recording. Otherwise tools run for real.
    #[must_use]
    pub fn replay_tools(mut self) -> Self {
        self.options.replays_tools = true;
        self
    }

    /// Adds a check of your own, which judges every run. An `Err` or a panic fails the run, with a finding
    /// that names the check and its owner.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), spendgate::Error> {
    /// let scenario = spendgate::Scenario::load("refund")?.check("small refunds", "@payments", |ledger| {
    ///     let mut refunds = ledger.tool_calls().iter().filter(|call| call.name == "refund");
    ///     match refunds.find(|call| call.arguments["amount_cents"].as_u64() > Some(10_000)) {
    ///         Some(call) => Err(format!("{} is over $100", call.arguments)),
    ///         None => Ok(()),
    ///     }
    /// });
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn check(
        mut self,
        name: impl Into<String>,
        owner: impl Into<String>,
        check: impl Fn(&LedgerView<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.checks.push(CustomCheck { name: name.into(), owner: owner.into(), test: Arc::new(check) });
        self
    }

    fn with_checks(&self, mut loaded: LoadedScenario) -> LoadedScenario {
        loaded.custom_checks = self.checks.clone();
        loaded
    }

    /// Runs the agent and judges it against its baseline.
    ///
    /// With `SPENDGATE_REFRESH=1` in the environment it refreshes the baseline instead,
    /// and with `SPENDGATE_REFRESH=live` it records from the provider.
    pub async fn gate<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let asked = std::env::var_os(REFRESH_VARIABLE).unwrap_or_default();
        match asked.to_string_lossy().trim().to_lowercase().as_str() {
            "" | "0" | "false" => {
                let loaded = self.with_checks(self.project.load(&self.name)?);
                Ok(conclude(
                    workflow::gate(&InProcess(agent), &loaded, &self.options, self.runs).await?,
                    Vec::new(),
                ))
            }
            "1" | "true" => self.refresh(agent).await,
            "live" => self.clone().live(self.runs).refresh(agent).await,
            other => Err(Error::new(format!(
                "{REFRESH_VARIABLE} is `{other}`; set it to 1 to accept the replayed figures, or to live to record"
            ))),
        }
    }

    /// Runs the agent and, if the run passes, stores it as the baseline.
    pub async fn refresh<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let loaded = self.with_checks(self.project.load_to_refresh(&self.name, self.options.live)?);
        let runs =
            workflow::refresh(&InProcess(agent), &loaded, (&self.options, self.runs), &Storing::default())
                .await?;
        Ok(conclude(runs, Vec::new()))
    }

    /// Runs the agent under a profile, given by name or as a path. The same seed gives the same faults.
    pub async fn chaos<T, E: Display>(
        &self,
        profile: &str,
        seed: u64,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.under(
            ChaosJob { profiles: vec![self.project.profile(profile)?], seed, ..ChaosJob::default() },
            agent,
        )
        .await
    }

    /// Runs the agent under every fault, once and persistently: at every call or, with cases, at every call site.
    pub async fn sweep<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.under(ChaosJob { sweep: true, ..ChaosJob::default() }, agent).await
    }

    /// Runs the agent under `runs` random combinations of faults.
    pub async fn explore<T, E: Display>(
        &self,
        runs: usize,
        seed: u64,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.under(ChaosJob { runs: Some(runs), seed, ..ChaosJob::default() }, agent).await
    }

    /// Runs the agent with more and more history, at the sizes in the scenario's `[stress]` table.
    pub async fn stress<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let loaded = self.with_checks(self.project.load(&self.name)?);
        let runs = (&self.options, self.runs);
        Ok(conclude(
            workflow::stress(&InProcess(agent), &loaded, runs, &Default::default()).await?,
            Vec::new(),
        ))
    }

    async fn under<T, E: Display>(
        &self,
        job: ChaosJob,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let loaded = self.with_checks(self.project.load(&self.name)?);
        Ok(conclude(workflow::chaos(&InProcess(agent), &loaded, &self.options, &job).await?, Vec::new()))
    }
}

struct InProcess<A>(A);

impl<T, E: Display, A: AsyncFn(Session) -> Result<T, E>> Executor for InProcess<A> {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let session = loaded.session(&options, &loaded.project.root.to_string_lossy())?;
        let files = FileWatch::start(loaded, &loaded.project.root)?;
        let (started, limit) = (Instant::now(), options.timeout(&loaded.scenario));
        let mut life = 1;
        let ending = loop {
            let agent = AssertUnwindSafe(self.0(session.clone())).catch_unwind();
            tokio::select! {
                biased;
                () = session.killed(life) => life += 1,
                () = session.must_be_stopped() => break Ending::Stopped,
                () = tokio::time::sleep_until(started + limit) => break Ending::TimedOut(limit),
                outcome = agent => break match outcome {
                    Ok(Ok(_)) => Ending::Completed,
                    Ok(Err(error)) => Ending::Failed(format!("the agent failed: {error}")),
                    Err(_) => Ending::Failed("the agent panicked".into()),
                },
            }
        };
        let took = started.elapsed();
        Ok(Run { in_process: true, took, files: files.finish(), ..session.finish(ending).await })
    }
}
