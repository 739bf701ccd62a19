//! One run in progress: what its layers share.

mod attempt;
mod builder;
mod cases;
mod ending;
mod faults;
mod handover;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod hosts;
mod late;
mod limits;
#[cfg(feature = "prometheus")]
mod prometheus;
mod routes;
mod running;
mod secrets;
mod sources;
mod tally;
mod totals;
mod work;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod worker;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use attempt::{Attempt, Unread};
pub(crate) use builder::Plan;
pub use builder::SessionBuilder;
use cases::Cases;
use ending::Signals;
pub(crate) use faults::PendingFault;
use handover::Handover;
pub use hosts::HostRoute;
pub use routes::OwnQuery;
pub(crate) use routes::{Routes, route_of};
pub(crate) use sources::{Replies, Sources};
use spendgate_core::budget::{Forecast, OtherHosts, Purpose};
use spendgate_core::chaos::{QuotaBucket, Schedule};
use spendgate_core::cost::cache;
use spendgate_core::judge::{Judge, not_run};
use spendgate_core::ledger::Injection;
use spendgate_core::ledger::mcp::Servers;
use spendgate_core::replay::{
    Clocks, LedgerBuilder, Pace, Recording, Redaction, Vectors, add_inner_calls, billing,
};
use spendgate_core::report::RunReport;
use spendgate_core::util::Scrubber;
use spendgate_core::{Check, Digest, Ending, Finding, Metrics, Pricing, RecordKind, Run, Severity, Source};
use spendgate_wire::{Background, batch};
pub(crate) use tally::Tally;
use tokio::sync::watch;
use tokio::time::Instant;
use totals::Window;
pub use work::BusyTimes;
pub use worker::Worker;

use crate::error::Error;

/// The ledger of one run of an agent, and the source of its layers.
///
/// Its [model layer](Self::model_layer) and [tool layer](Self::tool_layer) always meter, and its
/// [builder](Self::builder) switches on the other stages. Clones share the ledger.
///
/// ```
/// use spendgate::{Budget, Fault, Session};
/// use tower::{ServiceBuilder, ServiceExt};
///
#[doc = include_str!("../example.md")]
/// let session = Session::builder().inject(Fault::timeout())?.budget(Budget::new().max_tokens(100))?.build();
/// let client = ServiceBuilder::new().layer(session.model_layer()).service(http_client);
///
/// assert!(client.oneshot(chat_request()).await.is_err());
/// assert_eq!(session.metrics().total_tokens, Some(12), "the lost reply was billed");
/// session.report("greeting").assert_pass();
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    /// Whose requests these are.
    worker: usize,
    case: Option<Arc<str>>,
    /// The faults of the chaos layer that these requests have passed.
    shared_schedule: Option<Arc<Schedule>>,
    handover: Option<Handover>,
}

/// A whole session, or the part of one that a case has.
struct Shared {
    plan: Plan,
    state: Mutex<State>,
    common: Arc<Common>,
    cases: Option<Mutex<Cases>>,
    window: Option<Mutex<Window>>,
}

/// What a session has in common with its parts.
#[derive(Default)]
struct Common {
    signals: watch::Sender<Signals>,
    /// When the first request arrived.
    epoch: Arc<OnceLock<Instant>>,
    created: OnceLock<Instant>,
    usage_history: Mutex<UsageHistory>,
    timing: Mutex<Timing>,
    other_hosts: Mutex<OtherHosts>,
    /// How many requests have arrived.
    arrivals: AtomicU64,
    script: Mutex<ScriptCursor>,
    /// The schedule of the chaos layer that shares this session.
    shared_schedule: OnceLock<Arc<Schedule>>,
    /// Why its figures cannot be trusted, whatever the agent made of the error.
    config_error: OnceLock<Error>,
}

/// What stands in for the time that a provider takes, and what shows how the agent spends its own.
#[derive(Default)]
pub(crate) struct Timing {
    pub(crate) pace: Pace,
    pub(crate) clocks: Clocks,
    busy_clock: Option<work::BusyClock>,
}

impl Timing {
    fn of(plan: &Plan, sources: Option<&Sources>) -> Self {
        if plan.chaos.is_some() || plan.load.is_some() {
            return Self::default();
        }
        let recordings = match sources {
            Some(sources) => sources.replayed(),
            None => Vec::from_iter(plan.replies.recording().cloned()),
        };
        let pace = if plan.answers_at_once { Pace::default() } else { Pace::of(recordings.clone()) };
        Self { pace, clocks: Clocks::of(recordings), busy_clock: None }
    }
}

/// What the breakers have learned of the run so far.
#[derive(Default)]
struct UsageHistory {
    forecast: Forecast,
    /// The unmetered endpoints that have had their one request under a cap on cost.
    unpriced: HashSet<String>,
    uploads: late::Uploads,
}

pub(crate) struct State {
    pub(crate) builder: LedgerBuilder,
    pub(crate) scrubber: Scrubber,
    redaction: Option<Redaction>,
    pub(crate) playback: Playback,
    pub(crate) mcp: Servers,
    pub(crate) background: Background,
    pub(crate) batches: batch::Pending,
    /// By the index of their records.
    guesses: HashMap<usize, late::Guess>,
    /// The record of each tool call whose result is still to come, by its server and its task's id.
    pub(crate) tasks: HashMap<(String, String), usize>,
    epoch: Arc<OnceLock<Instant>>,
    refusals: u32,
    why_breaker_opened: Option<String>,
    injections: Vec<Injection>,
    /// How often a rule has struck a call.
    turns: HashMap<(RecordKind, u32, usize), u32>,
    /// For each call whose latest attempt has failed.
    busy_at_failure: HashMap<(RecordKind, u32), BusyTimes>,
    /// Filled by the first request.
    quota: Option<QuotaBucket>,
}

/// What a replay or a script remembers between requests.
#[derive(Default)]
pub(crate) struct Playback {
    pub(crate) served_exchanges: HashSet<usize>,
    /// A model has been asked for a new reply.
    pub(crate) has_gone_live: bool,
    /// Read on first need.
    pub(crate) vectors: Option<Vectors>,
    /// How often each MCP request has been answered.
    pub(crate) served_mcp: HashMap<Digest, usize>,
    /// The script's reply to each call, and the first that it gave to this case.
    pub(crate) scripted_for_call: HashMap<u32, usize>,
    pub(crate) first_scripted: Option<usize>,
}

/// How far a script has been read. All the cases of a run share it.
#[derive(Default)]
pub(crate) struct ScriptCursor {
    pub(crate) next: usize,
    /// The agent has been killed since the last reply.
    pub(crate) restarted: bool,
}

impl Session {
    /// A session that meters, and does nothing else.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts a session that does more.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// Without `sources`, cases are ignored.
    fn start(plan: Plan, sources: Option<Sources>) -> Self {
        let window = plan.keeps_totals_only.then(Mutex::default);
        let timing = Timing::of(&plan, sources.as_ref()).into();
        Self::with(
            plan,
            Arc::new(Common { created: Instant::now().into(), timing, ..Common::default() }),
            sources,
            window,
        )
    }

    fn part(&self, plan: Plan) -> Self {
        Self::with(plan, self.shared.common.clone(), None, None)
    }

    fn with(
        plan: Plan,
        common: Arc<Common>,
        sources: Option<Sources>,
        window: Option<Mutex<Window>>,
    ) -> Self {
        if !plan.tallies.is_empty() && (plan.load.is_some() || plan.replies.are_billed_as_a_whole()) {
            plan.give_up_totals();
        }
        let mut builder = LedgerBuilder::new(plan.replies.recording().cloned(), plan.masks.clone());
        if matches!(plan.replies, Replies::ReplayOrLive(..)) {
            builder.keep_requests_whole();
        }
        let state = State {
            builder,
            scrubber: plan.scrubber.clone(),
            redaction: plan.replies.recording().and_then(|recording| Redaction::of(recording)),
            playback: Playback::default(),
            mcp: Servers::default(),
            background: Background::default(),
            batches: batch::Pending::default(),
            guesses: HashMap::new(),
            tasks: HashMap::new(),
            epoch: common.epoch.clone(),
            refusals: 0,
            why_breaker_opened: None,
            injections: Vec::new(),
            turns: HashMap::new(),
            busy_at_failure: HashMap::new(),
            quota: None,
        };
        let cases = sources.map(|sources| Mutex::new(Cases::new(sources)));
        let shared = Arc::new(Shared { plan, state: Mutex::new(state), common, cases, window });
        Self { shared, worker: running::SHARED_WORKER, case: None, shared_schedule: None, handover: None }
    }

    /// The figures so far. Those of a session from [`Self::case`] are the case's own. While a request waits for
    /// its bill, the tokens and the cost are unknown.
    ///
    /// It takes the same time however many requests there have been, so it can be polled. The exception is a
    /// replay or a script with cached prompts, whose bills are worked out from the whole run.
    pub fn metrics(&self) -> Metrics {
        let totals = self.own_part().and_then(|part| part.totals());
        totals.unwrap_or_else(|| Metrics::of(self.run(Ending::Unknown).ledger.records.iter(), self.pricing()))
    }

    /// The run so far, with its ledger and findings. It is held to the builder's
    /// [budget](SessionBuilder::budget), and without one to no limit.
    pub fn report(&self, name: &str) -> RunReport {
        let unjudged = |check, severity, why: &str, fix| {
            let mut report = not_run(name, Finding::new(check, severity, why, fix));
            (report.metrics, report.completed) = (self.metrics(), None);
            report
        };
        if let Some(why) = self.config_error() {
            return unjudged(
                Check::CommandFailed,
                Severity::Error,
                &why.to_string(),
                "Mend that, and run it again.",
            );
        }
        if self.plan().keeps_totals_only {
            let why = "this session keeps totals only, so there are no requests to judge";
            return unjudged(Check::UnknownFigure, Severity::Inconclusive, why, "Read `metrics()` instead.");
        }
        let Pricing { book, date } = self.pricing();
        Judge::new(name, &self.plan().scenario, book, date, Purpose::Meter)
            .judge_one(&Run { in_process: true, ..self.run(Ending::Unknown) })
    }

    /// The same session, for requests that have passed a chaos layer.
    pub(crate) fn under(&self, schedule: &Arc<Schedule>) -> Result<Self, Error> {
        let first = self.shared.common.shared_schedule.get_or_init(|| schedule.clone());
        if self.plan().chaos.is_some() || !Arc::ptr_eq(first, schedule) {
            return Err(self.set_config_error(
                "one budget is over two different sets of faults; put them all in one ChaosLayer, and use its \
                 clones and `for_tools`",
            ));
        }
        Ok(Self { shared_schedule: Some(schedule.clone()), ..self.clone() })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// The faults that may strike this handle's requests.
    pub(crate) fn chaos(&self) -> Option<&Schedule> {
        self.shared_schedule.as_deref().or(self.plan().chaos.as_ref())
    }

    /// Takes note of a set-up that cannot work, after which the session never passes.
    pub(crate) fn set_config_error(&self, why: &str) -> Error {
        let error = Error::new(why);
        let _ = self.shared.common.config_error.set(error.clone());
        error
    }

    pub(crate) fn config_error(&self) -> Option<&Error> {
        self.shared.common.config_error.get()
    }

    /// The run so far as the text of a recording, with credentials removed.
    /// It has replies to serve only if the session was built with [`SessionBuilder::record`].
    pub fn recording(&self) -> String {
        let state = self.state();
        Recording::of(state.builder.ledger(), self.plan().priced_at)
            .to_text(&state.scrubber, &self.plan().folder)
    }

    /// What this part has done, without the others.
    fn own_run(&self) -> Run {
        let (plan, state, common) = (self.plan(), self.state(), &self.shared.common);
        let mut ledger = state.builder.ledger().clone();
        (ledger.breaker, ledger.injections) = (state.why_breaker_opened.clone(), state.injections.clone());
        ledger.mcp = state.mcp.clone();
        Run {
            ledger,
            source: self.source(),
            recording: plan.replies.recording().cloned(),
            replays_tools: plan.replays_tools && plan.replies.recording().is_some(),
            chaos: plan.chaos.as_ref().or(common.shared_schedule.get().map(AsRef::as_ref)).cloned(),
            has_cost_cap: plan.breakers.iter().any(crate::Breaker::promises_a_cost),
            start_up: common
                .epoch
                .get()
                .zip(common.created.get())
                .map(|(first, start)| *first - *start)
                .unwrap_or_default(),
            folder: plan.folder.clone(),
            scrubber: state.scrubber.clone(),
            ..Run::default()
        }
    }

    /// A run with the bills that can be worked out only from all of it.
    fn settled(&self, mut run: Run) -> Run {
        let (plan, state) = (self.plan(), self.state());
        let estimator = state.builder.estimator();
        if let Some(recording) = &run.recording {
            if run.replays_tools {
                add_inner_calls(&mut run.ledger, recording);
            }
            billing::correct_cached_share(&mut run.ledger, recording, estimator, &plan.prices);
        } else if run.source == Source::Script {
            run.ledger = cache::from_cold(&run.ledger, false, estimator, &plan.prices);
        }
        if matches!(plan.replies, Replies::ReplayOrLive(..)) { run.resolve_source() } else { run }
    }

    pub(crate) fn source(&self) -> Source {
        match self.plan().replies {
            Replies::Live => Source::Live,
            Replies::Replay(_) | Replies::ReplayOrLive(..) => Source::Replay,
            Replies::Script(_) => Source::Script,
        }
    }

    /// The recording, if it answers tool calls.
    pub(crate) fn replayed_tools(&self) -> Option<&Arc<Recording>> {
        match &self.plan().replies {
            Replies::Replay(recording) if self.plan().replays_tools => Some(recording),
            _ => None,
        }
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.shared.plan
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn usage_history(&self) -> MutexGuard<'_, UsageHistory> {
        self.shared.common.usage_history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn timing(&self) -> MutexGuard<'_, Timing> {
        self.shared.common.timing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn script_cursor(&self) -> MutexGuard<'_, ScriptCursor> {
        self.shared.common.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_refused_a_request(&self) -> bool {
        self.shared.common.signals.borrow().refusals > 0
    }

    fn pricing(&self) -> Pricing<'_> {
        Pricing { book: &self.plan().prices, date: self.plan().priced_at }
    }
}

impl State {
    pub(crate) fn now(&self) -> Duration {
        self.epoch.get_or_init(Instant::now).elapsed()
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("source", &self.source()).finish_non_exhaustive()
    }
}
