//! The layer that only enforces a budget.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use spendgate_core::budget::Caps;
use spendgate_core::{Metric, Usd};
use tower::{Layer, Service};

use super::stacking::{Above, Role};
use crate::intercept::{Answering, Intercept, Models, Tools, inner_accessors, take_ready};
use crate::probe::{Faults, probe};
use crate::{Breaker, Budget, Error, Metrics, RunReport, Session, SessionBuilder};

const UPSIDE_DOWN: &str = "faults are injected above BudgetLayer, so the budget would miss the requests that they turn \
                           away; add BudgetLayer to the ServiceBuilder first";
const OUT_OF_REACH: &str = "BudgetLayer cannot tell what the faults below it cost; put it over one ChaosLayer, with no \
                            other budget or session between them";
const BYPASSED: &str = "a request passed BudgetLayer and was answered without reaching the ChaosLayer below it, so it \
                        was not metered; move the layer that answered above BudgetLayer";

/// Holds a model's client to a [`Budget`].
///
/// It refuses a request that would pass the limit on requests, tokens or cost, and a retry of a call that has had
/// its limit of retries. A refusal is the provider's own quota error, which SDKs do not retry. It makes no request
/// wait, so the replies that are in flight together may pass a limit; a [`Breaker`] prevents that.
/// [`report`](Self::report) judges every limit and runs the checks. Clones share the budget.
///
/// Put it below any retry layer, so that it sees each attempt, and above any [`ChaosLayer`](crate::ChaosLayer).
/// The other order is refused. It wraps the same clients as a [`ModelLayer`](crate::ModelLayer) does.
///
/// ```
/// use spendgate::{Budget, BudgetLayer, Verdict};
/// use tower::{ServiceBuilder, ServiceExt};
///
#[doc = include_str!("../example.md")]
/// let budget = BudgetLayer::new(Budget::new().max_requests(1))?;
/// let client = ServiceBuilder::new().layer(budget.clone()).service(http_client);
///
/// assert_eq!(client.clone().oneshot(chat_request()).await?.status(), 200);
/// assert_eq!(client.oneshot(chat_request()).await?.status(), 429);
/// assert_eq!(budget.report().verdict, Verdict::Fail);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct BudgetLayer<K = Models> {
    session: Session,
    breaker: Breaker,
    kind: PhantomData<K>,
}

impl BudgetLayer {
    /// Makes a layer that keeps a record of every request. It fails if the budget is not valid.
    pub fn new(budget: Budget) -> Result<Self, Error> {
        Self::with_session(Session::builder(), budget)
    }

    /// Makes a budget layer on a session that does more, such as one that [keeps totals
    /// only](SessionBuilder::totals_only) or answers from a script.
    pub fn with_session(session: SessionBuilder, budget: Budget) -> Result<Self, Error> {
        let mut session = session.budget(budget)?;
        let most = |metric| session.plan.scenario.limits.get(&metric)?.max;
        let caps = Caps {
            requests: most(Metric::Requests).map(|max| max as u64),
            tokens: most(Metric::TotalTokens).map(|max| max as u64),
            cost: most(Metric::CostUsd).and_then(Usd::from_dollars),
        };
        session.plan.retry_cap = most(Metric::Retries).map(|max| max as usize);
        let breaker = Breaker::of_a_budget(caps);
        if caps != Caps::default() {
            session = session.breaker(breaker.clone());
        }
        Ok(Self { session: session.build(), breaker, kind: PhantomData })
    }

    /// Makes the limits on requests, tokens and cost hold for any stretch of time of this length, as for a service
    /// that may spend $500 a day. Old spend leaves the window in sixtieths of it. [`report`](Self::report) still
    /// judges the totals.
    #[must_use]
    pub fn per(self, window: Duration) -> Self {
        Self { breaker: self.breaker.per(window), ..self }
    }

    /// Returns this layer for a tool's client, whose calls go into the same report.
    pub fn for_tools(&self) -> BudgetLayer<Tools> {
        BudgetLayer { session: self.session.clone(), breaker: self.breaker.clone(), kind: PhantomData }
    }
}

impl<K> BudgetLayer<K> {
    /// Returns the figures so far.
    pub fn metrics(&self) -> Metrics {
        self.session.metrics()
    }

    /// Judges the requests so far against the budget. End a test with `report().assert_pass()`.
    pub fn report(&self) -> RunReport {
        self.session.report("the budget")
    }
}

impl<S: Clone, K> Layer<S> for BudgetLayer<K> {
    type Service = BudgetService<S, K>;

    fn layer(&self, inner: S) -> BudgetService<S, K> {
        BudgetService { session: self.session.clone(), has_chaos_below: None, kind: PhantomData, inner }
    }
}

/// A client behind a [`BudgetLayer`].
#[derive(Clone, Debug)]
pub struct BudgetService<S, K = Models> {
    session: Session,
    /// Whether a chaos layer is below this one. It is `None` until the service has been polled.
    has_chaos_below: Option<bool>,
    kind: PhantomData<K>,
    inner: S,
}

impl<S, K> BudgetService<S, K> {
    inner_accessors!();
}

impl<S: Service<R> + Clone + Send + 'static, R: Intercept<S, K>, K> Service<R> for BudgetService<S, K> {
    type Response = R::Response;
    type Error = R::Error;
    type Future = Answering<R, S, K>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        let (ready, stack) = probe(Faults::OF_A_METER, || self.inner.poll_ready(cx));
        let can_lend = stack.below == Faults::OF_A_CHAOS_LAYER;
        // The requests go on, so that an agent with a budget of its own can still be swept.
        if stack.above.any() {
            self.session.set_config_error(UPSIDE_DOWN);
        } else if stack.below.any() && !can_lend {
            self.session.set_config_error(OUT_OF_REACH);
        }
        self.has_chaos_below = Some(can_lend || self.has_chaos_below == Some(true));
        ready.map_err(R::error_of)
    }

    fn call(&mut self, request: R) -> Self::Future {
        // Tests often call a service that is always ready without asking it.
        if self.has_chaos_below.is_none() {
            let _ = self.poll_ready(&mut Context::from_waker(Waker::noop()));
        }
        let (session, tool, inner) = (self.session.clone(), request.tool(), take_ready(&mut self.inner));
        let has_chaos_below = self.has_chaos_below == Some(true);
        Box::pin(async move {
            // If the chaos layer above uses this budget's session, the client is making this request to serve another.
            let is_upside_down =
                |above: Arc<Above>| matches!(&above.role, Role::Chaos(other) if !other.is(&session));
            if Above::of(tool.as_deref()).is_some_and(is_upside_down) {
                return Err(R::refusal(session.set_config_error(UPSIDE_DOWN)));
            }
            if !has_chaos_below {
                let session = session.taking_over();
                return Above::new(Role::Meters(session.clone()), tool)
                    .over(|| request.through(session, inner))
                    .await;
            }
            let own = Above::new(Role::Lends(session.clone()), tool);
            let response = own.over(|| request.past(inner)).await?;
            if own.was_met() { Ok(response) } else { Err(R::refusal(session.set_config_error(BYPASSED))) }
        })
    }
}
