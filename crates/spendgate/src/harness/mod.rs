//! Runs a scenario's agent inside a Rust test.

mod commanded;
mod in_process;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod job;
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
pub use self::job::{Against, Answer, Job, JobFolder, Task};
use crate::project::{LoadedScenario, Project, RunOptions};
use crate::workflow::{self, ChaosJob, Executor, Storing, UnderFaults};
use crate::{Breaker, Budget, Error, LedgerView, Profile, Report, RunReport, Script, Session};

const REFRESH_VARIABLE: &str = "SPENDGATE_REFRESH";

/// Every CI service sets this variable.
fn is_in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !["", "0", "false"].contains(&&*value.trim().to_lowercase()))
}

fn not_in_ci(what: &str) -> Error {
    Error::new(format!(
        "{what} in CI, where a test that stores its own baseline always passes; use `spendgate baseline refresh` there"
    ))
}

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
    /// The commands `spendgate gate`, `spendgate chaos` and `spendgate baseline refresh` run the tests, and this call
    /// then does their work. The other ways of running a scenario do nothing under those commands.
    ///
    /// With `cargo test` alone and outside CI, `SPENDGATE_REFRESH=1` in the environment makes it refresh the baseline
    /// instead. `SPENDGATE_REFRESH=live` records from the provider, unless the scenario has a script, and
    /// `SPENDGATE_REFRESH=chaos` also stores a baseline under faults.
    pub async fn gate<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        if let Some(folder) = JobFolder::from_environment() {
            return self.obey(&folder, agent).await;
        }
        let asked =
            std::env::var_os(REFRESH_VARIABLE).unwrap_or_default().to_string_lossy().trim().to_lowercase();
        let is_scripted =
            self.project.in_code.script.is_some() || self.project.scenario(&self.name)?.script.is_some();
        match asked.as_str() {
            "1" | "true" | "live" | "chaos" if is_in_ci() => {
                Err(not_in_ci(&format!("{REFRESH_VARIABLE} is set")))
            }
            "1" | "true" => self.refresh(agent).await,
            "live" if !is_scripted => self.clone().live(self.runs).refresh(agent).await,
            "chaos" => self.refresh_with_chaos(agent).await,
            "" | "0" | "false" | "live" => {
                let (loaded, executor) =
                    (self.with_checks(self.project.load(&self.name)?), InProcess::alone(agent));
                Ok(conclude(workflow::gate(&executor, &loaded, &self.options, self.runs).await?, Vec::new()))
            }
            other => Err(Error::new(format!(
                "{REFRESH_VARIABLE} is `{other}`; set it to 1 to accept the replayed figures, to live to record, \
                 or to chaos to store a baseline under faults too"
            ))),
        }
    }

    /// Runs the agent and, if the run passes, stores it as the baseline. In CI it refuses to replace one that lies in
    /// a git repository.
    pub async fn refresh<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.refresh_as(&Storing::default(), agent).await
    }

    /// The same, and then stores what each call site and tool does under a few faults. From then on
    /// [`gate`](Self::gate) fails more attempts, a higher cost or a new finding under them, and the runs under
    /// faults fail only what is new or worse.
    pub async fn refresh_with_chaos<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        self.refresh_as(&Storing { under_faults: Some(UnderFaults::Quick), ..Storing::default() }, agent)
            .await
    }

    async fn refresh_as<T, E: Display>(
        &self,
        storing: &Storing,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        if let Some(folder) = JobFolder::from_environment() {
            return self.left_out(&folder);
        }
        let is_committed = || self.project.root.ancestors().any(|folder| folder.join(".git").exists());
        if is_in_ci() && self.project.has_baseline(&self.name) && is_committed() {
            return Err(not_in_ci(&format!("`refresh` was called on {}", self.name)));
        }
        let loaded = self.with_checks(self.project.load_to_refresh(&self.name, self.options.live)?);
        let executor = InProcess::alone(agent);
        Ok(conclude(self.store(&executor, &loaded, (&self.options, self.runs), storing).await?, Vec::new()))
    }

    async fn store(
        &self,
        executor: &impl Executor,
        loaded: &LoadedScenario,
        runs: (&RunOptions, usize),
        storing: &Storing,
    ) -> Result<Vec<RunReport>, Error> {
        let reports = workflow::refresh(executor, loaded, runs, storing).await?;
        if self.project.has_baseline(&self.name) && !storing.dry_run {
            self.project.store_what_is_in_code(&self.name)?;
        }
        Ok(reports)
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
        if let Some(folder) = JobFolder::from_environment() {
            return self.left_out(&folder);
        }
        let loaded = self.with_checks(self.project.load(&self.name)?);
        let runs = (&self.options, self.runs);
        Ok(conclude(
            workflow::stress(&InProcess::alone(agent), &loaded, runs, &Default::default()).await?,
            Vec::new(),
        ))
    }

    async fn under<T, E: Display>(
        &self,
        job: ChaosJob,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        if let Some(folder) = JobFolder::from_environment() {
            return self.left_out(&folder);
        }
        let (mut loaded, executor) =
            (self.with_checks(self.project.load(&self.name)?), InProcess::alone(agent));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_scenario_can_be_run_in_a_spawned_task() {
        async fn agent(_: Session) -> Result<(), String> {
            Ok(())
        }
        let scenario = Scenario::new_in(std::env::temp_dir(), "never-stored").unwrap();
        let each_way = tokio::spawn(async move {
            [
                scenario.gate(agent).await,
                scenario.refresh(agent).await,
                scenario.sweep(async |session| agent(session).await).await,
                scenario.stress(agent).await,
            ]
        });
        for report in each_way.await.unwrap() {
            assert_eq!(report.unwrap().verdict, crate::Verdict::Inconclusive);
        }
    }
}
