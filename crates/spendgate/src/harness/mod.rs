//! Runs a scenario's agent inside a Rust test.

mod in_process;
#[cfg(feature = "test-util")]
mod parallel;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spendgate_core::CustomCheck;
use spendgate_core::budget::Purpose;
use spendgate_core::chaos::Schedule;
use spendgate_core::judge::conclude;
use spendgate_core::stored::Suite;

use self::in_process::InProcess;
use crate::project::{LoadedScenario, Project, RunOptions};
use crate::workflow::{self, ChaosJob, Executor, Storing, UnderFaults};
use crate::{Breaker, Budget, Error, LedgerView, Profile, Report, Script, Session};

const REFRESH_VARIABLE: &str = "SPENDGATE_REFRESH";

/// A task of an agent, which is run and judged: against a stored baseline, under faults, or with a long history.
///
/// The agent is an async closure, and `Ok` means that it completed its task. The closure is called once for each
/// run, with that run's [`Session`]. A scenario is written in code, in `budgets/NAME.toml`, or in both.
///
/// ```
/// use spendgate::{Budget, Check, Fault, Scenario, Script, Session};
/// use http_body_util::BodyExt;
/// use tower::{Layer, ServiceExt};
///
#[doc = include_str!("../example.md")]
/// // This agent never looks at the response's status.
/// let agent = async |session: Session| {
///     let response = session.model_layer().layer(http_client).oneshot(chat_request()).await?;
///     response.into_body().collect().await
/// };
///
/// let scenario = Scenario::new("greeting")?.replies(Script::new().text("Hi.")).budget(Budget::new().max_retries(2));
/// let report = scenario.inject(Fault::rate_limit(), agent).await?;
/// assert!(report.findings().any(|finding| finding.check == Check::WrongSuccess));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Scenario {
    name: String,
    project: Project,
    options: RunOptions,
    runs: usize,
    checks: Vec<CustomCheck>,
}

impl Scenario {
    /// A scenario that needs no file. Its baseline, once it has one, is stored in the nearest `budgets/` at or
    /// above the current folder, or else in a new one there.
    ///
    /// Until then, a run under faults is held to an undisturbed run that is made before it.
    pub fn new(name: &str) -> Result<Self, Error> {
        Self::new_in(".", name)
    }

    /// The same, starting from `folder`.
    pub fn new_in(folder: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        Self::open(folder.as_ref(), name, true)
    }

    /// Finds `budgets/NAME.toml` in the current folder or above it.
    pub fn load(name: &str) -> Result<Self, Error> {
        Self::load_from(".", name)
    }

    /// Finds `budgets/NAME.toml` in `folder` or above it.
    pub fn load_from(folder: impl AsRef<Path>, name: &str) -> Result<Self, Error> {
        Self::open(folder.as_ref(), name, false)
    }

    fn open(folder: &Path, name: &str, needs_no_file: bool) -> Result<Self, Error> {
        let folder: PathBuf = folder.canonicalize().map_err(|error| Error::io("open", folder, error))?;
        let mut project = Project::find(&folder)?;
        Arc::make_mut(&mut project.in_code).needs_no_file = needs_no_file;
        project.scenario(name)?;
        Ok(Self {
            name: name.to_owned(),
            project,
            options: RunOptions { in_process: true, ..RunOptions::default() },
            runs: 1,
            checks: Vec::new(),
        })
    }

    /// Adds limits and rules, which go before those of the file. They are checked when the scenario is run.
    #[must_use]
    pub fn budget(mut self, budget: Budget) -> Self {
        Arc::make_mut(&mut self.project.in_code).budgets.push(budget);
        self
    }

    /// Answers model requests from a script, so that no recording is needed.
    #[must_use]
    pub fn replies(mut self, script: Script) -> Self {
        Arc::make_mut(&mut self.project.in_code).script = Some(script);
        self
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
    /// ```
    /// # fn main() -> Result<(), spendgate::Error> {
    /// let scenario = spendgate::Scenario::new("refund")?.check("small refunds", "@payments", |ledger| {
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
    /// with `SPENDGATE_REFRESH=live` it records from the provider, and with `SPENDGATE_REFRESH=chaos` it also
    /// stores a baseline under faults, which it is held to from then on.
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
            "chaos" => self.refresh_with_chaos(agent).await,
            other => Err(Error::new(format!(
                "{REFRESH_VARIABLE} is `{other}`; set it to 1 to accept the replayed figures, to live to record, \
                 or to chaos to store a baseline under faults too"
            ))),
        }
    }

    /// Runs the agent and, if the run passes, stores it as the baseline.
    pub async fn refresh<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.store(&Storing::default(), agent).await
    }

    /// The same, and then stores what each call site and tool does under a few faults. From then on
    /// [`gate`](Self::gate) fails more attempts, a higher cost or a new finding under them, and the runs under
    /// faults fail only what is new or worse.
    pub async fn refresh_with_chaos<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.store(&Storing { under_faults: Some(UnderFaults::Quick), ..Storing::default() }, agent).await
    }

    async fn store<T, E: Display>(
        &self,
        storing: &Storing,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let loaded = self.with_checks(self.project.load_to_refresh(&self.name, self.options.live)?);
        let runs = workflow::refresh(&InProcess(agent), &loaded, (&self.options, self.runs), storing).await?;
        if self.project.has_baseline(&self.name) {
            self.project.claim_name(&self.name)?;
        }
        Ok(conclude(runs, Vec::new()))
    }

    /// Runs the agent under a [`Profile`], a fault, or an array of faults.
    pub async fn inject<T, E: Display>(
        &self,
        profile: impl Into<Profile>,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let Schedule { profile, seed } = profile.into().schedule()?;
        self.under(ChaosJob { profiles: vec![profile], seed, ..ChaosJob::default() }, agent).await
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
        let (mut loaded, executor) = (self.with_checks(self.project.load(&self.name)?), InProcess(agent));
        let can_run = self.options.live || loaded.can_play_back();
        if self.project.in_code.needs_no_file && can_run && !loaded.has_baseline() {
            // Its cases, if it names any, would each need a recording.
            loaded.suite = Arc::new(Suite { is_whole: true, ..Suite::default() });
            let runs = [executor.execute(&loaded, self.options.clone()).await?];
            let judge = loaded.judge(Purpose::Refresh, self.options.live);
            let Some(baseline) = judge.baseline_of(&runs[0]) else {
                return Ok(conclude(judge.judge(&runs), Vec::new()));
            };
            loaded.suite = Arc::new(baseline);
        }
        Ok(conclude(workflow::chaos(&executor, &loaded, &self.options, &job).await?, Vec::new()))
    }
}
