//! How to make one run of a scenario.

use std::sync::Arc;
use std::time::Duration;

use spendgate_core::analysis::Load;
use spendgate_core::analysis::swap::Swaps;
use spendgate_core::budget::{HostGuard, Scenario};
use spendgate_core::chaos::Schedule;
use spendgate_core::judge::{Pairs, RerecordPlan};
use spendgate_core::util::Scrubber;

use crate::Breaker;

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub live: bool,
    /// In a live run, a suite's cassettes take the place of the network.
    pub from_cassettes: bool,
    /// A live run pays only for what the recording cannot answer.
    pub only_stale: bool,
    /// A live gate makes as many runs as it needs to decide.
    pub in_rounds: bool,
    /// Which recorded replies such a run may serve, once a replay has shown it.
    pub rerecord: Option<Arc<RerecordPlan>>,
    /// Which stored case each case is, where a replay has shown it.
    pub pairs: Arc<Pairs>,
    /// The run is to replace all that is stored, so it has cases even if the stored one had none.
    pub starts_afresh: bool,
    /// Knows the credentials that are not in this process's environment.
    pub scrubber: Option<Scrubber>,
    pub records: bool,
    pub replays_tools: bool,
    /// A replay does not take the time that the provider did.
    pub answers_at_once: bool,
    /// The agent holds the session, and may poll its figures.
    pub in_process: bool,
    /// The run may be a fork of a process that has started already.
    pub may_fork: bool,
    pub chaos: Option<Schedule>,
    pub host_guard: HostGuard,
    pub load: Option<Arc<Load>>,
    /// What `compare` changes at some call sites.
    pub swaps: Option<Arc<Swaps>>,
    /// Applies where the scenario has none.
    pub timeout: Option<Duration>,
    /// Shared by all the runs of a command.
    pub breaker: Option<Breaker>,
    /// That of a Rust test, where the command has one too.
    pub second_breaker: Option<Breaker>,
}

impl RunOptions {
    const TIMEOUT: Duration = Duration::from_secs(600);

    /// The options of a run that pays only for what this plan says.
    pub(crate) fn following(&self, plan: RerecordPlan) -> Self {
        Self { pairs: Arc::new(plan.pairs.clone()), rerecord: Some(Arc::new(plan)), ..self.clone() }
    }

    /// The options of a replay that costs nothing, whatever these ask for.
    pub(crate) fn free(&self) -> Self {
        Self {
            live: false,
            from_cassettes: false,
            records: false,
            starts_afresh: false,
            breaker: None,
            second_breaker: None,
            ..self.clone()
        }
    }

    pub fn timeout(&self, scenario: &Scenario) -> Duration {
        scenario.timeout.or(self.timeout).unwrap_or(Self::TIMEOUT)
    }
}
