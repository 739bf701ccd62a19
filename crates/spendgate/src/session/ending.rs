//! The end of a run, and what whoever runs the agent waits for before it.

use std::sync::Arc;
use std::time::Duration;

use spendgate_core::{Ending, Run};
use tokio::time::{Instant, sleep, timeout};

use super::Session;

/// How long an agent has to end by itself once it has been refused for good.
const GRACE: Duration = Duration::from_secs(2);
/// How long the end of an agent is put off for replies that will be billed whether or not it waits for them.
const PAID_GRACE: Duration = Duration::from_secs(60);
/// How long a task that outlives its agent has to send its next request.
const IDLE_GRACE: Duration = Duration::from_secs(1);
/// An agent that takes this many refusals is not going to stop.
const MAX_REFUSALS: u32 = 50;

/// What whoever runs the agent waits for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signals {
    pub(super) unsettled: usize,
    /// Requests that a provider has, and will finish and bill even if nobody waits.
    pub(super) being_billed: usize,
    /// The most that any one case has had.
    pub(super) refusals: u32,
    pub(super) refused_for_good: bool,
    pub(super) kills: u32,
    /// The run has been judged, so a request would no longer be counted.
    is_closed: bool,
}

impl Session {
    async fn until(&self, condition: impl FnMut(&Signals) -> bool) {
        // The sender lives as long as the session does.
        let _ = self.shared.common.signals.subscribe().wait_for(condition).await;
    }

    pub(super) fn signal(&self, change: impl FnOnce(&mut Signals)) {
        let signals = &self.shared.common.signals;
        // Waking nobody still takes several locks. Whoever subscribes later reads the value first.
        signals.send_if_modified(|value| {
            change(value);
            signals.receiver_count() > 0
        });
    }

    pub(super) fn is_closed(&self) -> bool {
        self.plan().is_in_process && self.shared.common.signals.borrow().is_closed
    }

    /// Resolves when the agent has gone on for too long after a refusal, and must be ended.
    #[doc(hidden)]
    pub async fn must_be_stopped(&self) {
        // Requests in flight have been paid for, so they get the time to show what they cost.
        let ignores_refusals =
            |signals: &Signals| signals.refusals >= MAX_REFUSALS * if signals.unsettled > 1 { 20 } else { 1 };
        self.until(|signals| signals.refused_for_good || ignores_refusals(signals)).await;
        let _ = timeout(GRACE, self.until(ignores_refusals)).await;
        let _ =
            timeout(PAID_GRACE, self.until(|signals| signals.being_billed == 0 || ignores_refusals(signals)))
                .await;
    }

    /// Resolves when a `kill` fault has asked for the end of the agent's life with this number, from 1.
    #[doc(hidden)]
    pub async fn killed(&self, life: u32) {
        self.until(|signals| signals.kills >= life).await;
    }

    /// Waits for the tasks that an agent has spawned and left behind, so that their calls are counted. Each holds a
    /// layer, and so a clone of the session. One that stays idle may be a client that the agent keeps for later.
    pub(crate) async fn wait_for_stragglers(&self) {
        const POLL: Duration = Duration::from_millis(5);
        let started = Instant::now();
        let mut last_busy = started;
        while started.elapsed() < PAID_GRACE {
            if self.shared.common.signals.borrow().unsettled > 0 {
                last_busy = Instant::now();
            } else if Arc::strong_count(&self.shared) == 1 || last_busy.elapsed() >= IDLE_GRACE {
                return;
            }
            sleep(POLL).await;
        }
    }

    /// The run, once the attempts that the agent left open have had a moment to be dropped.
    #[doc(hidden)]
    pub async fn finish(&self, ending: Ending) -> Run {
        self.signal(|signals| signals.is_closed = true);
        let _ = timeout(GRACE, self.until(|signals| signals.unsettled == 0)).await;
        self.run(ending)
    }
}
