use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use spendgate_core::Usd;
use spendgate_core::budget::{self, Caps};
use tokio::time::Instant;

/// Refuses model requests once they would pass a cap, and then stays open.
///
/// A request waits while those in flight could use up the cap, so the bill passes it by at most one reply.
///
/// Clones share one count, so a breaker that is given to several sessions caps them together.
#[derive(Clone, Debug)]
pub struct Breaker {
    state: Arc<Mutex<budget::Breaker>>,
    pub(crate) queue: Arc<Queue>,
    /// Its caps were asked for, and not derived from a baseline.
    is_explicit: bool,
    /// It may hold a request back until those in flight have ended.
    may_wait: bool,
    created: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Held by the request whose turn it is, so that a reply wakes one waiter and not all.
    pub(crate) turn: tokio::sync::Mutex<()>,
    pub(crate) settled: tokio::sync::Notify,
}

impl Breaker {
    /// Makes a breaker with a cap on US dollars. A model with no known price gets one reply, and is then refused.
    ///
    /// # Panics
    /// If `dollars` is negative or not finite.
    pub fn max_cost(dollars: f64) -> Self {
        let cost = Usd::from_dollars(dollars).expect("a cap is a finite amount of zero or more dollars");
        Self::explicit(Caps { cost: Some(cost), ..Caps::default() }, "of the breaker")
    }

    /// Makes a breaker with a cap on tokens, input and output together.
    pub fn max_tokens(tokens: u64) -> Self {
        Self::explicit(Caps { tokens: Some(tokens), ..Caps::default() }, "of the breaker")
    }

    /// Makes a breaker with a cap on model requests, retries included.
    pub fn max_requests(requests: u64) -> Self {
        Self::explicit(Caps { requests: Some(requests), ..Caps::default() }, "of the breaker")
    }

    /// Makes the cap hold for any stretch of time of this length, as for a service that may spend $50 an hour.
    ///
    /// The breaker then closes again as old spend leaves the window, which it does in sixtieths. Refusing a request
    /// that is too large does not open it, and an endpoint that has no price is not refused.
    #[must_use]
    pub fn per(self, window: Duration) -> Self {
        self.lock().set_window(window);
        self
    }

    /// Returns whether the breaker now refuses every request.
    pub fn is_open(&self) -> bool {
        self.lock().is_open()
    }

    /// Makes the breaker of a budget's limits, which weighs each request by itself and makes none wait.
    pub(crate) fn of_a_budget(caps: Caps) -> Self {
        let breaker = Self { may_wait: false, ..Self::explicit(caps, "of the budget") };
        breaker.lock().weigh_each_request();
        breaker
    }

    pub(crate) fn derived(caps: Caps, origin: &'static str) -> Self {
        Self {
            state: Arc::new(Mutex::new(budget::Breaker::new(caps, origin))),
            queue: Arc::default(),
            is_explicit: false,
            may_wait: false,
            created: Instant::now(),
        }
    }

    pub(crate) fn is_explicit(&self) -> bool {
        self.is_explicit
    }

    pub(crate) fn promises_a_cost(&self) -> bool {
        self.is_explicit && self.lock().caps().cost.is_some()
    }

    /// Returns whether requests may have to wait for this breaker. The caps that a run has by default never slow it.
    pub(crate) fn reserves(&self) -> bool {
        self.may_wait && self.weighs_replies()
    }

    /// Returns whether it must know the most that a reply can come to.
    pub(crate) fn weighs_replies(&self) -> bool {
        let Caps { tokens, cost, .. } = self.lock().caps();
        self.is_explicit && (tokens.is_some() || cost.is_some())
    }

    #[doc(hidden)]
    pub fn lock(&self) -> MutexGuard<'_, budget::Breaker> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.advance(|| self.created.elapsed());
        state
    }

    /// Makes a breaker with caps that the user asked for. `origin` says where they come from, in words that follow
    /// "the cap of $1".
    #[doc(hidden)]
    pub fn explicit(caps: Caps, origin: &'static str) -> Breaker {
        Breaker { is_explicit: true, may_wait: true, ..Breaker::derived(caps, origin) }
    }
}
