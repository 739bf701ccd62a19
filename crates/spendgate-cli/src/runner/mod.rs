//! Runs a scenario's command behind a proxy of its own.

mod attach;
mod child;
mod env_file;
mod fork;
pub(crate) mod guard;
mod host_keys;
mod interception;
mod keys;
mod services;
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "no_watch.rs"
)]
mod watch;
mod watching;
mod workspace;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use attach::Attachment;
pub(crate) use child::{Launch, Streams};
use env_file::EnvFile;
pub(crate) use env_file::surroundings_of;
use fork::{Agent, Lane, Lanes};
pub(crate) use keys::{dummy_keys, is_provider_key, missing_key};
use spendgate::internal::{Executor, FileWatch, LoadedScenario, Project, RunOptions, Worker};
use spendgate::{Error, RunReport, Session};
use spendgate_core::budget::{Command, Escapes, Scenario, Settings, Variables};
use spendgate_core::{Ending, Run};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;
use watch::{Rules, Watch};
use watching::Watching;

use crate::interrupt;
use crate::mcp::RelayListener;
use crate::process_tree;
use crate::progress::Progress;
use crate::proxy::hosts::ModelHosts;
use crate::proxy::{BaseUrls, Interceptor, Library, Proxy, Recorders, Surroundings, Upstreams, stand_aside};

pub(crate) struct Runner {
    settings: Arc<Settings>,
    model_hosts: ModelHosts,
    jobs: usize,
    /// How many forks may go in the place of one job.
    forks_per_job: usize,
    /// One permit for each fork. A run that may not overlap with others takes them all.
    slots: Semaphore,
    progress: Progress,
    watching: Watching,
    lanes: Lanes,
    /// The cassettes that answer an import.
    library: Option<Arc<Library>>,
}

impl Runner {
    pub(crate) fn new(project: &Project, jobs: Option<NonZeroUsize>) -> Result<Self, Error> {
        const MAX_JOBS: usize = 1024;
        const FEW_JOBS: usize = 8;
        // Runs mostly sleep, so more of them than cores can go at once.
        let usual = || 2 * std::thread::available_parallelism().map_or(1, usize::from);
        // A fork does little but sleep. On many cores, the memory of its server would be the limit.
        let forks_per_job = if jobs.is_none() && usual() <= FEW_JOBS { 2 } else { 1 };
        let jobs = jobs.map_or_else(usual, usize::from).min(MAX_JOBS);
        // A mistake in an address is found before anything runs.
        Upstreams::resolve(&project.settings, &Surroundings::default())?;
        Ok(Self {
            settings: project.settings.clone(),
            model_hosts: ModelHosts::with(project.prices.table()),
            jobs,
            forks_per_job,
            slots: Semaphore::new(jobs * forks_per_job),
            progress: Progress::new(),
            watching: Watching::default(),
            lanes: Lanes::default(),
            library: None,
        })
    }

    pub(crate) fn importing(self, library: Arc<Library>) -> Self {
        Self { library: Some(library), ..self }
    }

    pub(crate) fn most_jobs(&self) -> usize {
        self.jobs
    }

    /// Runs an agent to its end, restarting it each time a fault kills it.
    pub(crate) async fn drive(
        &self,
        session: &Session,
        launch: &mut Launch,
        agent: &Command,
        scenario: &Scenario,
        limit: Option<Duration>,
    ) -> Result<Run, Error> {
        self.drive_in(None, session, launch, agent, scenario, limit).await
    }

    /// The same, as a fork if there is a lane and the agent allows it.
    async fn drive_in(
        &self,
        mut lane: Option<&mut Lane>,
        session: &Session,
        launch: &mut Launch,
        agent: &Command,
        scenario: &Scenario,
        limit: Option<Duration>,
    ) -> Result<Run, Error> {
        let upstreams =
            Upstreams::resolve(&self.settings, &launch.surroundings)?.beside(self.model_hosts.clone());
        let attachment = Attachment::of(agent, &launch.folder)?;
        let own = attachment.upstream().map(|own| upstreams.with(&own)).transpose()?;
        let routes = Arc::new(own.unwrap_or(upstreams.clone()));
        let intercepts = scenario.intercepts() || (upstreams.has_azure() && !scenario.sets_base_urls());
        let intercept = || match lane.as_ref().and_then(|lane| lane.interceptor.as_ref()) {
            Some(earlier) => Ok(earlier.successor(routes.clone(), session.clone())),
            None => Interceptor::new(routes.clone(), &scenario.replay_hosts, session.clone()),
        };
        let interceptor = (intercepts || session.watches_hosts()).then(intercept).transpose()?.map(Arc::new);
        let library = self.library.clone().filter(|_| Worker::of(session, 0).records());
        let recorders = Arc::new(Recorders::new(scenario, library));
        let socket = lane.as_deref().and_then(Lane::socket).map_or_else(|| Proxy::listen(0, &routes), Ok)?;
        let proxy = Proxy::start(
            socket,
            routes.clone(),
            interceptor.clone(),
            session.clone(),
            None,
            recorders.clone(),
        )?;
        lane.iter_mut().for_each(|lane| lane.keep(&proxy, interceptor.clone()));
        if launch.must_be_watched {
            let rules = Rules::new(routes, &proxy, scenario, session, &launch.variables);
            match &launch.watch {
                Some(watch) => watch.turn_to(rules),
                None => launch.watch = Some(Watch::start(rules)),
            }
        }
        let agent = &attachment.command(&proxy.url(), launch.run_folder())?;
        let old_node = if intercepts { interception::old_node(agent).await } else { None };
        let base_urls = if scenario.sets_base_urls() {
            BaseUrls::All
        } else if scenario.intercepts() && old_node.is_none() {
            BaseUrls::Own
        } else {
            BaseUrls::Safe
        };
        let mut addresses = upstreams.variables(&proxy.url(), base_urls, &launch.surroundings);
        let unset = addresses.iter().filter(|(_, address)| address.is_empty()).map(|(name, _)| name.clone());
        let mut escapes = Escapes { old_node, unset_variables: unset.collect(), ..Escapes::default() };
        if let Some(interceptor) = &interceptor {
            addresses.extend(interception::variables(interceptor, &proxy.url(), launch.run_folder())?);
        }
        // A signature is good only for Bedrock's own host, so a client that signs must go there.
        if scenario.intercepts()
            && Worker::of(session, 0).may_call_providers()
            && !launch.has_variable(keys::BEDROCK)
        {
            let of_bedrock = addresses.iter_mut().filter(|(name, _)| name.ends_with("BEDROCK_RUNTIME"));
            of_bedrock.for_each(|(_, value)| value.clear());
        }
        launch.point_at(
            addresses,
            |entry| interceptor.as_ref().is_some_and(|interceptor| interceptor.is_escaped_by(entry)),
            interceptor.iter().flat_map(|interceptor| interceptor.local_hosts()),
        );
        let listener = RelayListener::open(launch.run_folder(), session).await?;
        let started = Instant::now();
        let (mut life, mut head_start) = (1, Duration::ZERO);
        let ending = loop {
            if let Err(ending) = services::start(&scenario.services, launch, limit).await {
                break ending;
            }
            // After a fault has killed an agent, its next life is a fresh process.
            let mut lane = lane.take();
            let mut child = match Agent::start(launch, agent, lane.as_deref_mut()) {
                Ok(child) => child,
                Err(why) => break Ending::NotStarted(why),
            };
            // A service would send the requests, and is not among these processes.
            if let Some(root) = child.root().filter(|_| scenario.services.is_empty()) {
                Worker::of(session, 0).measure_work(move || process_tree::busy_times(root));
            }
            // A fork has no more time than a fresh process would have left.
            head_start += child.head_start();
            let ending = tokio::select! {
                biased;
                () = interrupt::wait() => Some(Ending::Interrupted),
                () = session.killed(life) => None,
                failure = child.failure(launch, lane.as_deref_mut(), session) => {
                    child.retire(lane);
                    break failure.map_or(Ending::Completed, |how| Ending::Failed(format!("the command {how}")));
                }
                () = session.must_be_stopped() => Some(Ending::Stopped),
                limit = expiry(started - head_start, limit) => Some(Ending::TimedOut(limit)),
            };
            child.end(ending.is_some()).await;
            launch.end_services().await;
            match ending {
                Some(ending) => break ending,
                None => life += 1,
            }
        };
        let took = head_start + started.elapsed();
        if scenario.verify.is_some() && !scenario.services.is_empty() {
            launch.listener = Some(proxy.listener.clone());
        }
        let noted = proxy.noted.clone();
        drop(proxy);
        escapes.unread = noted.unread();
        escapes.answered_in_process = recorders.answered_in_process();
        listener.close().await;
        let last_stderr = if ending == Ending::Completed { Vec::new() } else { launch.last_stderr() };
        // An agent that was ended may have been in the middle of a handshake.
        let has_ended_by_itself = matches!(ending, Ending::Completed | Ending::Failed(_));
        if has_ended_by_itself && let Some(interceptor) = interceptor {
            escapes.refused_hosts = interceptor.refused_hosts();
        }
        if let Some(watch) = &launch.watch {
            escapes.watched = watch.finish().await;
        }
        let mut run = Run {
            took,
            last_stderr,
            output: launch.stdout().into(),
            escapes,
            ..session.finish(ending).await
        };
        run.start_up += head_start;
        run.parts.values_mut().for_each(|part| part.run.start_up += head_start);
        if !Worker::of(session, 0).records() {
            return Ok(run);
        }
        let around = &launch.surroundings;
        let variables = Variables {
            keys: keys::used(around, &noted, &run.ledger),
            base_urls: upstreams.own_variables(around),
        };
        Ok(run.with_variables(variables))
    }
}

async fn expiry(started: Instant, limit: Option<Duration>) -> Duration {
    let Some(limit) = limit else { return std::future::pending().await };
    tokio::time::sleep_until(started + limit).await;
    limit
}

/// Runs a command that is not the agent. `what` names it in the ending of a failed one.
pub(crate) async fn run_aside(
    launch: &mut Launch,
    command: &Command,
    what: &str,
    limit: Option<Duration>,
) -> Ending {
    let stop = async {
        tokio::select! {
            () = interrupt::wait() => Ending::Interrupted,
            limit = expiry(Instant::now(), limit) => Ending::NotStarted(format!("{what} did not end within {limit:?}")),
        }
    };
    run_until(launch, command, what, stop).await
}

/// The same, for a command that is ended when `stop` resolves.
pub(crate) async fn run_until(
    launch: &mut Launch,
    command: &Command,
    what: &str,
    stop: impl Future<Output = Ending>,
) -> Ending {
    let mut child = match launch.spawn(command) {
        Ok(child) => child,
        Err(why) => return Ending::NotStarted(format!("{what}: {why}")),
    };
    let ending = tokio::select! {
        failure = child.failure() => return failure.map_or(Ending::Completed, |how| Ending::Contradicted(format!("{what} {how}"))),
        ending = stop => ending,
    };
    child.end(true).await;
    ending
}

impl Runner {
    /// Returns `None` if the run was lost with a fork. The next one is then a fresh process.
    async fn run(
        &self,
        loaded: &LoadedScenario,
        options: RunOptions,
        is_watched: bool,
    ) -> Result<Option<Run>, Error> {
        let (scenario, root) = (&loaded.scenario, &loaded.project.root);
        let command = scenario
            .command
            .as_ref()
            .ok_or_else(|| Error::new(format!("{} has no `command`", loaded.name)))?;
        let may_fork = options.may_fork && self.lanes.can_fork(loaded);
        let all_slots = self.jobs * self.forks_per_job;
        let own_slots = if may_fork { 1 } else { self.forks_per_job };
        let _slots =
            self.slots.acquire_many(if scenario.parallel() { own_slots } else { all_slots } as u32).await;
        let idle = if may_fork { self.lanes.take(&loaded.name, is_watched) } else { None };
        let (mut launch, mut lane) = match idle {
            Some((lane, launch)) => (launch, Some(lane)),
            None => (Launch::new(root, Streams::Kept)?, may_fork.then(Lane::default)),
        };
        launch.must_be_watched = is_watched;
        if let Some(source) = &scenario.workspace {
            launch.folder = workspace::copy(&root.join(source), launch.run_folder())?;
        }
        let file = EnvFile::of(loaded)?;
        launch.variables = file.added();
        let (recorded, are_all_known) = loaded.recorded_variables();
        let base_urls =
            if options.starts_afresh && options.live { Default::default() } else { recorded.base_urls };
        launch.surroundings = Surroundings { recorded: base_urls, ..file.surroundings() };
        let cassettes = self.library.iter().flat_map(|library| &library.files);
        if !options.live || options.from_cassettes {
            let dialects = cassettes.clone().flat_map(|cassette| &cassette.dialects);
            let of_cassettes = keys::usual(dialects.map(String::as_str));
            let known =
                if options.from_cassettes { (&of_cassettes, true) } else { (&recorded.keys, are_all_known) };
            let own_key = Attachment::of(command, &launch.folder)?.key_variable();
            let upstreams = Upstreams::resolve(&self.settings, &Surroundings::default())?;
            let others = upstreams.key_variables().chain(own_key);
            launch.variables.extend(keys::dummies(scenario, &file, known, others));
        }
        launch.scrubber = file.scrubber(root, &launch).with_rules(&self.settings.secrets);
        for (name, value) in cassettes.flat_map(|cassette| &cassette.credentials) {
            launch.scrubber.add_if_credential(name, value);
        }
        host_keys::prepare(&mut launch, loaded, &file, &options);
        let options = RunOptions { scrubber: Some(launch.scrubber.clone()), ..options };
        let session = loaded.session(&options, &launch.folder.to_string_lossy())?;
        let limit = Some(options.timeout(&loaded.scenario));
        let files = FileWatch::start(loaded, &launch.folder)?;
        let mut run = self.drive_in(lane.as_mut(), &session, &mut launch, command, scenario, limit).await?;
        run.files = files.finish();
        // Replayed tools have no effects, so `verify` would learn nothing about this run.
        if let Some(verify) = &scenario.verify
            && run.completed()
            && !run.replayed_tools()
        {
            launch.turn_to_verify();
            let _aside = JoinSet::from_iter(launch.listener.take().map(stand_aside));
            run.ending = run_aside(&mut launch, verify, "`verify`", limit).await;
            run.verified = true;
            if !run.completed() {
                run.last_stderr = launch.last_stderr();
            }
        }
        launch.listener = None;
        launch.end_services().await;
        let left =
            lane.map(|lane| self.lanes.give_back(&loaded.name, launch, lane, all_slots)).unwrap_or_default();
        left.note.iter().for_each(|note| self.progress.print(note));
        Ok((!left.must_run_again).then_some(run))
    }
}

impl Executor for Runner {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let options = &options;
        let run = |is_watched| async move {
            loop {
                if let Some(run) = self.run(loaded, options.clone(), is_watched).await? {
                    return Ok(run);
                }
            }
        };
        let run = self.watching.make(loaded, options, run).await?;
        self.progress.advance();
        Ok(run)
    }

    fn jobs(&self, loaded: &LoadedScenario) -> usize {
        if loaded.scenario.parallel() { self.jobs } else { 1 }
    }

    fn upstreams(
        &self,
        loaded: &LoadedScenario,
    ) -> Result<std::collections::BTreeMap<String, String>, Error> {
        Ok(Upstreams::resolve(&self.settings, &EnvFile::of(loaded)?.surroundings())?.bases())
    }

    fn forks(&self, loaded: &LoadedScenario) -> Option<usize> {
        let at_once = if loaded.scenario.parallel() { self.jobs * self.forks_per_job } else { 1 };
        self.lanes.can_fork(loaded).then_some(at_once)
    }

    fn announce(&self, runs: usize) {
        self.progress.plan(runs);
    }

    fn show_findings(&self, run: &RunReport) {
        self.progress.show_new_findings(run);
    }

    fn is_interrupted(&self) -> bool {
        interrupt::happened()
    }
}
