//! Every call into spendgate's internals: the commands as the binary runs them, and the plugin's messages.

use std::marker::PhantomData;
use std::path::Path;
use std::time::Duration;

use spendgate::internal::{
    self, ChaosJob, Executor, LoadedScenario, Project, RunOptions, Storing, UnderFaults, Worker,
};
use spendgate::{Breaker, Error, Report, RunReport, Session};
pub(crate) use spendgate_core::budget::Outcome;
use spendgate_core::judge::conclude;
use spendgate_core::util::Scrubber;
use spendgate_core::{Ending, Run};

use crate::executor::Command;
use crate::history::{Accident, Mode};

pub(crate) const SCENARIO: &str = "suite";

pub(crate) async fn gate(
    root: &Path,
    main: Option<&Path>,
    command: &Command<'_>,
) -> Result<RunReport, Error> {
    let mut loaded = Project::at(root)?.load(SCENARIO)?;
    if let Some(main) = main {
        loaded.hold_to(&Project::at(main)?, "main")?;
    }
    Ok(internal::gate(&Runner { command, loaded: &loaded }, &loaded, &options(Mode::Free, command), 1)
        .await?
        .remove(0))
}

/// `gate --live`, which decides for itself how many rounds to run.
pub(crate) async fn sample(root: &Path, mode: Mode, command: &Command<'_>) -> Result<RunReport, Error> {
    let loaded = Project::at(root)?.load(SCENARIO)?;
    let options = RunOptions { in_rounds: true, ..options(mode, command) };
    Ok(internal::gate(&Runner { command, loaded: &loaded }, &loaded, &options, 1).await?.remove(0))
}

/// `baseline refresh --live --runs`.
pub(crate) async fn record(root: &Path, runs: usize, command: &Command<'_>) -> Result<Vec<RunReport>, Error> {
    let (loaded, options) =
        (Project::at(root)?.load_to_refresh(SCENARIO, true)?, options(Mode::Live, command));
    internal::refresh(&Runner { command, loaded: &loaded }, &loaded, (&options, runs), &Storing::default())
        .await
}

pub(crate) async fn refresh(
    root: &Path,
    mode: Mode,
    max_cost: Option<f64>,
    command: &Command<'_>,
) -> Result<RunReport, Error> {
    let loaded = Project::at(root)?.load_to_refresh(SCENARIO, mode != Mode::Free)?;
    let mut options = options(mode, command);
    options.breaker = options.breaker.or(max_cost.map(Breaker::max_cost));
    Ok(internal::refresh(&Runner { command, loaded: &loaded }, &loaded, (&options, 1), &Storing::default())
        .await?
        .remove(0))
}

fn options(mode: Mode, command: &Command<'_>) -> RunOptions {
    let mut scrubber = Scrubber::default();
    if let Some(secret) = &command.secret {
        scrubber.add_variable("SHOP_API_KEY", secret);
    }
    let mut options = RunOptions {
        live: mode != Mode::Free,
        only_stale: mode == Mode::OnlyStale,
        // Without a scrubber of its own, a run would read this process's environment.
        scrubber: Some(scrubber),
        ..RunOptions::default()
    };
    match command.accident {
        Some(Accident::MaxRequests(requests)) => options.breaker = Some(Breaker::max_requests(requests)),
        Some(Accident::TimeoutSeconds(seconds)) => options.timeout = Some(Duration::from_secs(seconds)),
        _ => {}
    }
    options
}

struct Runner<'a> {
    command: &'a Command<'a>,
    loaded: &'a LoadedScenario,
}

impl Executor for Runner<'_> {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let session = loaded.session(&options, &loaded.project.root.to_string_lossy())?;
        let limit = options.timeout(&loaded.scenario);
        // The verdict is not of the replays of other recordings, such as an earlier commit's or those just stored.
        let aside = self.command.aside();
        let command = if std::ptr::eq(loaded, self.loaded) { self.command } else { &aside };
        let ending = tokio::select! {
            biased;
            has_passed = command.run(&session) => match has_passed {
                true => Ending::Completed,
                false => Ending::Failed("the command exited with 1".into()),
            },
            () = session.must_be_stopped() => Ending::Stopped,
            () = tokio::time::sleep(limit) => Ending::TimedOut(limit),
        };
        Ok(session.finish(ending).await)
    }
}

/// An agent with no cases, which says whether it did its task. It has a state of its own in each run, which outlasts a kill.
pub(crate) struct InProcess<A, S>(A, PhantomData<S>);

impl<S: Default, A: AsyncFn(Session, &S) -> bool> InProcess<A, S> {
    pub(crate) fn new(agent: A) -> Self {
        Self(agent, PhantomData)
    }

    fn options(live: bool) -> RunOptions {
        RunOptions { live, scrubber: Some(Scrubber::default()), ..RunOptions::default() }
    }

    fn options_of(mode: Mode) -> RunOptions {
        RunOptions { only_stale: mode == Mode::OnlyStale, ..Self::options(mode != Mode::Free) }
    }

    async fn refresh(&self, root: &Path, (options, runs): (RunOptions, usize), storing: Storing) -> Report {
        let loaded = Project::at(root).unwrap().load_to_refresh(SCENARIO, options.live).unwrap();
        conclude(internal::refresh(self, &loaded, (&options, runs), &storing).await.unwrap(), Vec::new())
    }

    pub(crate) async fn refresh_as(&self, root: &Path, mode: Mode, runs: usize) -> Report {
        self.refresh(root, (Self::options_of(mode), runs), Storing::default()).await
    }

    /// Records what has changed under a cap of the user's own, since a far dearer change would reach the default one.
    pub(crate) async fn accept(&self, root: &Path, runs: usize) -> Report {
        let options =
            RunOptions { breaker: Some(Breaker::max_requests(1000)), ..Self::options_of(Mode::OnlyStale) };
        self.refresh(root, (options, runs), Storing::default()).await
    }

    pub(crate) async fn record(&self, root: &Path) -> Report {
        self.refresh_as(root, Mode::Live, 1).await
    }

    /// `baseline refresh --chaos`.
    pub(crate) async fn store_faults(&self, root: &Path) -> Report {
        self.refresh(
            root,
            (Self::options_of(Mode::Free), 1),
            Storing { under_faults: Some(UnderFaults::Quick), ..Storing::default() },
        )
        .await
    }

    pub(crate) async fn gate(&self, root: &Path) -> Report {
        self.gate_as(root, Mode::Free, None).await
    }

    /// A live gate decides for itself how many rounds to run.
    pub(crate) async fn gate_as(&self, root: &Path, mode: Mode, main: Option<&Path>) -> Report {
        let mut loaded = Project::at(root).unwrap().load(SCENARIO).unwrap();
        if let Some(main) = main {
            loaded.hold_to(&Project::at(main).unwrap(), "main").unwrap();
        }
        let options = RunOptions { in_rounds: true, ..Self::options_of(mode) };
        conclude(internal::gate(self, &loaded, &options, 1).await.unwrap(), Vec::new())
    }

    /// `compare --live`, under a cap of so many requests if one is given.
    pub(crate) async fn compare(&self, root: &Path, models: &[&str], max_requests: Option<u64>) -> RunReport {
        let loaded = Project::at(root).unwrap().load(SCENARIO).unwrap();
        let options = RunOptions { breaker: max_requests.map(Breaker::max_requests), ..Self::options(true) };
        let models = Vec::from_iter(models.iter().map(|name| name.parse().unwrap()));
        internal::compare(self, &loaded, &options, &models, |_| String::new()).await.unwrap()
    }

    pub(crate) async fn sweep(&self, root: &Path, quick: bool) -> Report {
        let loaded = Project::at(root).unwrap().load(SCENARIO).unwrap();
        let job = ChaosJob { sweep: true, quick, seed: 1, ..ChaosJob::default() };
        conclude(internal::chaos(self, &loaded, &Self::options(false), &job).await.unwrap(), Vec::new())
    }
}

impl<S: Default, A: AsyncFn(Session, &S) -> bool> Executor for InProcess<A, S> {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let session = loaded.session(&options, &loaded.project.root.to_string_lossy())?;
        let (limit, state, mut life) = (options.timeout(&loaded.scenario), S::default(), 1);
        let ending = loop {
            tokio::select! {
                biased;
                () = session.killed(life) => life += 1,
                () = session.must_be_stopped() => break Ending::Stopped,
                () = tokio::time::sleep(limit) => break Ending::TimedOut(limit),
                is_done = self.0(session.clone(), &state) => break match is_done {
                    true => Ending::Completed,
                    false => Ending::Failed("the command exited with 1".into()),
                },
            }
        };
        Ok(session.finish(ending).await)
    }
}

/// The plugin of one worker process.
pub(crate) struct Plugin(Worker);

impl Plugin {
    pub(crate) fn start(session: &Session) -> Self {
        Self(Worker::of(session, Worker::of(session, 0).add()))
    }

    pub(crate) fn session(&self) -> Session {
        self.0.session()
    }

    pub(crate) fn collected(&self, tests: Vec<String>) {
        self.0.collected(tests);
    }

    /// Returns whether the test is to be left out.
    pub(crate) fn start_test(&self, test: &str) -> bool {
        self.0.start(test, None, false)
    }

    pub(crate) fn start_fixture(&self, fixture: &str, test: &str) {
        self.0.start(fixture, Some(test), true);
    }

    pub(crate) fn must_skip(&self, test: &str, uses: &[String]) -> bool {
        self.0.must_skip(test, uses)
    }

    pub(crate) fn end(&self, case: &str, outcome: Outcome, uses: &[String]) {
        self.0.end(case, outcome, uses);
    }
}
