//! What a session does beyond metering.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use spendgate_core::analysis::Load;
use spendgate_core::analysis::swap::Swaps;
use spendgate_core::budget::{HostGuard, Scenario, Settings};
use spendgate_core::chaos::{Profile, Schedule};
use spendgate_core::cost::PriceBook;
use spendgate_core::replay::{Mask, Recording, Script};
use spendgate_core::util::{FileError, Scrubber};
use spendgate_core::{Pricing, Record};

use super::{Replies, Routes, Sources, Tally};
use crate::{Breaker, Budget, Error, Session};

/// Switches on the stages of a session's layers. They always run in this order:
/// meter, breaker, chaos, then the provider (recorded or not), a replay or a script.
#[derive(Default)]
#[must_use]
pub struct SessionBuilder {
    pub(crate) plan: Plan,
    /// It is set when the session starts, for whatever was set up before the last breaker was added.
    pub(super) final_breakers: Arc<OnceLock<Vec<Breaker>>>,
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) replies: Replies,
    /// The run was asked to be live, though a recording may answer a part of it.
    pub(crate) is_live: bool,
    /// A suite's cassettes take the place of the network.
    pub(crate) from_cassettes: bool,
    pub(crate) records: bool,
    /// The agent's clients are wrapped in layers, and there is no proxy.
    pub(crate) is_in_process: bool,
    pub(crate) replays_tools: bool,
    /// Of the tools, only those of MCP servers are replayed.
    pub(crate) runs_functions: bool,
    /// A replay does not take the time that the provider did.
    pub(crate) answers_at_once: bool,
    pub(crate) host_guard: HostGuard,
    /// The recording of every case, for a request to another host that a case's own does not answer.
    pub(crate) all_recordings: Arc<[Arc<Recording>]>,
    /// Gives tools their schemas.
    pub(crate) scenario: Arc<Scenario>,
    pub(crate) chaos: Option<Schedule>,
    pub(crate) load: Option<Arc<Load>>,
    pub(crate) swaps: Option<Arc<Swaps>>,
    pub(crate) breakers: Vec<Breaker>,
    /// A call is refused once its retries have shown enough.
    pub(crate) ends_storms: bool,
    /// The case that this part of a session is for.
    pub(crate) case: Option<String>,
    pub(crate) asks_for_usage: bool,
    pub(crate) masks: Vec<Mask>,
    pub(crate) prices: Arc<PriceBook>,
    pub(crate) priced_at: Timestamp,
    /// The folder that the agent works in.
    pub(crate) folder: String,
    pub(crate) scrubber: Scrubber,
    /// It is given each record once that is settled.
    pub(crate) observer: Option<Observer>,
    /// The running totals that its records count in, with its own last. Empty where nobody will ask for them.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) keeps_totals_only: bool,
    pub(crate) routes: Option<Arc<Routes>>,
    /// A call's retry beyond this many is refused.
    pub(crate) retry_cap: Option<usize>,
}

type Observer = Arc<dyn Fn(&Record, Pricing<'_>) + Send + Sync>;

impl Plan {
    /// Whether a replay answers this tool call from the recording.
    pub(crate) fn replays_tool(&self, call: &spendgate_core::Request) -> bool {
        self.replays_tools && (!self.runs_functions || call.tool().is_some_and(|tool| tool.server.is_some()))
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            replies: Replies::Live,
            is_live: false,
            from_cassettes: false,
            records: false,
            is_in_process: false,
            replays_tools: false,
            runs_functions: false,
            answers_at_once: false,
            host_guard: HostGuard::Off,
            all_recordings: Arc::default(),
            scenario: Arc::default(),
            chaos: None,
            load: None,
            swaps: None,
            breakers: Vec::new(),
            ends_storms: false,
            case: None,
            asks_for_usage: true,
            masks: Vec::new(),
            prices: Arc::default(),
            priced_at: Timestamp::now(),
            folder: String::new(),
            scrubber: Scrubber::default(),
            observer: None,
            tallies: vec![Tally::default()],
            keeps_totals_only: false,
            routes: None,
            retry_cap: None,
        }
    }
}

impl SessionBuilder {
    /// Adds a breaker. A request must get past all of them.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.plan.breakers.push(breaker);
        self
    }

    /// Holds [`Session::report`] to a budget. Nothing is refused for it: that takes a [`Breaker`], or a
    /// [`BudgetLayer`](crate::BudgetLayer).
    pub fn budget(mut self, budget: Budget) -> Result<Self, Error> {
        self.plan.scenario = Arc::new(budget.over(&self.plan.scenario)?);
        self.plan.masks.clone_from(&self.plan.scenario.masks);
        Ok(self)
    }

    /// Injects a [`Profile`](crate::Profile), a fault, or an array of faults.
    pub fn inject(mut self, profile: impl Into<crate::Profile>) -> Result<Self, Error> {
        self.plan.chaos = Some(profile.into().schedule()?);
        Ok(self)
    }

    /// Answers model requests from a script, and never calls the wrapped client.
    pub fn replies(mut self, script: crate::Script) -> Result<Self, Error> {
        self.plan.replies = Replies::Script(Arc::new(script.read()?));
        Ok(self)
    }

    /// Sets the prices of models that the built-in table lacks, or for which you pay other rates. `settings` is the
    /// TOML of a `spendgate.toml`, whose `[prices]` are taken. A [`Scenario`](crate::Scenario) reads that file itself.
    ///
    /// ```
    /// let prices = "prices.house-model = { input_mtok = 0.40, output_mtok = 1.60 }";
    /// let session = spendgate::Session::builder().prices(prices)?.build();
    /// # Ok::<(), spendgate::Error>(())
    /// ```
    pub fn prices(mut self, settings: &str) -> Result<Self, Error> {
        let in_text = |error| Error::in_file("the prices", &error);
        let book = PriceBook::new(&Settings::parse(settings).map_err(in_text)?.prices);
        book.check_aliases().map_err(FileError::new).map_err(in_text)?;
        self.plan.prices = Arc::new(book);
        Ok(self)
    }

    /// Keeps totals and forgets requests, so that the session can live as long as a service does.
    ///
    /// [`Session::metrics`] then counts a request once it has been billed. There is nothing for [`Session::report`]
    /// to judge, and cases are ignored. It has no effect on a session that records or plays back.
    pub fn totals_only(mut self) -> Self {
        (self.plan.keeps_totals_only, self.plan.tallies) = (true, vec![Tally::default()]);
        self
    }

    pub(crate) fn without_totals(mut self) -> Self {
        self.plan.tallies.clear();
        self
    }

    /// Injects the faults of a chaos profile, given as TOML. The same seed gives the same faults.
    pub fn chaos(mut self, profile: &str, seed: u64) -> Result<Self, Error> {
        let profile =
            Profile::parse("inline", profile).map_err(|error| Error::in_file("the profile", &error))?;
        self.plan.chaos = Some(Schedule { profile, seed });
        Ok(self)
    }

    /// Keeps each reply, for [`Session::recording`].
    pub fn record(mut self) -> Self {
        self.plan.records = true;
        self
    }

    /// Answers model requests from the text of a recording, and never calls the wrapped client.
    pub fn replay(mut self, recording: &str) -> Result<Self, Error> {
        let recording = Recording::parse(recording, &self.plan.folder)
            .map_err(|error| Error::in_file("the recording", &error))?;
        self.plan.replies = Replies::Replay(Arc::new(recording));
        Ok(self)
    }

    /// In a replay, answers tool calls from the recording too. Otherwise tools run for real.
    pub fn replay_tools(mut self) -> Self {
        self.plan.replays_tools = true;
        self
    }

    /// Answers model requests from a script, given as TOML, and never calls the wrapped client.
    pub fn script(mut self, script: &str) -> Result<Self, Error> {
        let script = Script::parse(script).map_err(|error| Error::in_file("the script", &error))?;
        self.plan.replies = Replies::Script(Arc::new(script));
        Ok(self)
    }

    /// Whether to ask for the usage of a Chat stream whose client did not, and hide the extra chunk.
    /// With this off, such a stream is estimated.
    pub fn ask_for_usage(mut self, ask: bool) -> Self {
        self.plan.asks_for_usage = ask;
        self
    }

    /// Starts the session.
    pub fn build(mut self) -> Session {
        // One recording is of one ledger.
        let only_meters = matches!(self.plan.replies, Replies::Live) && !self.plan.records;
        self.plan.keeps_totals_only &= only_meters;
        let has_cases = only_meters && !self.plan.keeps_totals_only;
        self.build_with(has_cases.then(Sources::default))
    }

    pub(crate) fn build_with(self, sources: Option<Sources>) -> Session {
        let _ = self.final_breakers.set(self.plan.breakers.clone());
        Session::start(self.plan, sources)
    }

    pub(crate) fn load(mut self, load: Arc<Load>) -> Self {
        (self.plan.load, self.plan.ends_storms) = (Some(load), true);
        self
    }

    /// The rules of a run, and its faults if it has any.
    #[doc(hidden)]
    pub fn schedule(mut self, chaos: Option<Schedule>, scenario: &Scenario) -> SessionBuilder {
        self.plan.ends_storms = chaos.is_some();
        self.plan.host_guard = if chaos.is_some() { HostGuard::Refuse } else { HostGuard::Off };
        self.plan.chaos = chaos;
        self.plan.scenario = Arc::new(scenario.clone());
        self
    }
}

impl std::fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SessionBuilder").finish_non_exhaustive()
    }
}
