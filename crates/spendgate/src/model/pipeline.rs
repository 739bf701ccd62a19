//! Where a request goes, and the order of the stages that a model request passes.

use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use spendgate_core::replay::Arrival;
use spendgate_wire::Route;
use spendgate_wire::batch::Submission;
use tower::ServiceBuilder;

use super::client::{self, Client, Outcome, UpstreamName};
use super::stage::Stage;
use super::{batch, breaker, chaos, meter, source, stress, swap, tap, unmetered};
use crate::Session;
use crate::session::route_of;

/// Returns the stages below the meter, from the agent's side to the provider's. They hold no state, and one that the
/// session has not switched on only calls the next.
pub(super) fn stages() -> impl Stage {
    ServiceBuilder::new()
        // Another model has other prices, so it is chosen before the breaker weighs the request.
        .layer_fn(swap::stage)
        // Added history is paid for, so it goes in before the breaker weighs the request.
        .layer_fn(stress::history)
        // The breaker is above the faults, so that it also ends a storm of retries that never reach a provider.
        .layer_fn(breaker::stage)
        // A request that overflows the window is turned away before a fault can be spent on it.
        .layer_fn(stress::window)
        // The faults are below the meter, which must see what the agent sees.
        .layer_fn(chaos::stage)
        // The tap is below the faults, so that a reply that they lose or break is billed whole, as a provider would.
        .layer_fn(tap::stage)
        .service(source::stage())
}

/// Routes a request. Only its route's state is kept while it is in flight, and the rarer routes are boxed, or every
/// request would have to make room for theirs.
pub(super) fn handle(
    session: Session,
    mut request: Request<Bytes>,
    client: Client,
) -> impl Future<Output = Outcome> {
    let session = session.current(request.body().len());
    let sender = spendgate_wire::take_sender(request.headers_mut());
    note_credentials(&session, &request);
    let session =
        spendgate_wire::take_case(request.headers_mut()).map_or(session.clone(), |name| session.case(&name));
    let named = request.extensions().get::<UpstreamName>().map(|name| name.0.clone());
    let upstream = named.unwrap_or_else(|| client::host(&request));
    let arrival = Arrival { sender, upstream, ..Arrival::default() };
    match route_of(&request, session.plan().routes.as_deref()) {
        // The meter comes first, so that even a refused request has a record.
        Route::Model(call, asked) => {
            let headers = spendgate_wire::telling_headers(request.headers());
            let call =
                meter::open(&session, Arrival { request: asked, headers, ..arrival }, call, request, client);
            meter::pass(call, stages()).left_future()
        }
        Route::Count(call, asked) => {
            async move { unmetered::count(&session, &call, &asked, request, client).await }
                .boxed()
                .right_future()
        }
        Route::Unknown => pass_unknown(session, arrival, request, client).boxed().right_future(),
    }
}

async fn pass_unknown(
    session: Session,
    arrival: Arrival,
    request: Request<Bytes>,
    client: Client,
) -> Outcome {
    match Submission::of(request.method(), request.uri(), request.headers(), request.body()) {
        Some(batch) => batch::submit(&session, arrival, batch, request, client).await,
        None => unmetered::pass(&session, arrival, request, client).await,
    }
}

fn note_credentials(session: &Session, request: &Request<Bytes>) {
    let headers =
        request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let query = request
        .uri()
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .filter_map(|pair| pair.split_once('='));
    let mut state = session.state();
    headers.chain(query).for_each(|(name, value)| state.scrubber.add_if_credential(name, value));
}
