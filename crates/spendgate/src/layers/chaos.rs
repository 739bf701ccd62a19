//! The layer that only injects faults.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use spendgate_core::chaos::Schedule;
use tower::{Layer, Service};

use super::stacking::{Above, Role};
use crate::intercept::{Answering, Intercept, Models, Tools, inner_accessors, take_ready};
use crate::probe::{Faults, probe};
use crate::{Error, Profile, Session};

const HIDDEN: &str = "a layer between BudgetLayer and ChaosLayer does not pass `poll_ready` on, so the budget cannot \
                      follow retries or tool calls below it; move that layer above BudgetLayer";

/// Injects faults into a model's client, or with [`for_tools`](Self::for_tools) into a tool's.
///
/// Put it below the retries and timeouts that it is to test, and below any [`BudgetLayer`](crate::BudgetLayer).
/// It wraps the same clients as a [`ModelLayer`](crate::ModelLayer) does. Clones share one numbering of calls.
///
/// ```
/// use spendgate::{ChaosLayer, Fault};
/// use tower::{Service, ServiceBuilder, ServiceExt};
///
#[doc = include_str!("../example.md")]
/// let chaos = ChaosLayer::new(Fault::rate_limit())?;
/// let mut client = ServiceBuilder::new().layer(chaos).service(http_client);
///
/// let limited = client.ready().await?.call(chat_request()).await?;
/// assert_eq!(limited.status(), 429);
/// assert_eq!(limited.headers()["retry-after"], "1");
/// assert_eq!(client.oneshot(chat_request()).await?.status(), 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ChaosLayer<K = Models> {
    schedule: Arc<Schedule>,
    /// The session that meters requests when no budget layer above lends its own.
    session: Session,
    kind: PhantomData<K>,
}

impl ChaosLayer {
    /// Makes a layer that injects a profile, a fault, or an array of faults. It fails if one of them is not valid.
    pub fn new(profile: impl Into<Profile>) -> Result<Self, Error> {
        let schedule = Arc::new(profile.into().schedule()?);
        let session = Session::builder().ask_for_usage(false).without_totals().build();
        Ok(Self { schedule, session, kind: PhantomData })
    }

    /// Returns this layer for a tool's client, where it injects the profile's tool faults.
    pub fn for_tools(&self) -> ChaosLayer<Tools> {
        ChaosLayer { schedule: self.schedule.clone(), session: self.session.clone(), kind: PhantomData }
    }
}

impl<S: Clone, K: Clone> Layer<S> for ChaosLayer<K> {
    type Service = ChaosService<S, K>;

    fn layer(&self, inner: S) -> ChaosService<S, K> {
        ChaosService { layer: self.clone(), inner }
    }
}

/// A client behind a [`ChaosLayer`].
#[derive(Clone, Debug)]
pub struct ChaosService<S, K = Models> {
    layer: ChaosLayer<K>,
    inner: S,
}

impl<S, K> ChaosService<S, K> {
    inner_accessors!();
}

impl<S: Service<R> + Clone + Send + 'static, R: Intercept<S, K>, K> Service<R> for ChaosService<S, K> {
    type Response = R::Response;
    type Error = R::Error;
    type Future = Answering<R, S, K>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        probe(Faults::OF_A_CHAOS_LAYER, || self.inner.poll_ready(cx)).0.map_err(R::error_of)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (tool, inner) = (request.tool(), take_ready(&mut self.inner));
        let (own, schedule) = (self.layer.session.clone(), self.layer.schedule.clone());
        Box::pin(async move {
            let session = match Above::of(tool.as_deref()) {
                Some(above) => session_below(&above, &own, &schedule, tool.is_some()),
                None => own.under(&schedule),
            };
            let session = session.map_err(R::refusal)?;
            Above::new(Role::Chaos(session.clone()), tool).over(|| request.through(session, inner)).await
        })
    }
}

/// The session that meters a request which has passed another layer.
fn session_below(
    above: &Above,
    own: &Session,
    schedule: &Arc<Schedule>,
    is_tool: bool,
) -> Result<Session, Error> {
    let is_first = above.meet();
    match &above.role {
        Role::Lends(session) => session.under(schedule),
        Role::Meters(session) if is_first && !is_tool => {
            session.under(schedule)?;
            Ok(own.under(schedule)?.handing_over_to(session))
        }
        Role::Meters(session) => Err(session.set_config_error(HIDDEN)),
        Role::Chaos(_) => own.under(schedule),
    }
}
