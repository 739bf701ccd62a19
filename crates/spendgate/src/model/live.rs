//! Sends a request to its provider.

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Request};
use spendgate_core::{Bill, FailureKind, Reply, Usage};
use tower::BoxError;

use super::client::{self, Client};
use super::stage::{Answer, InFlight};

pub(super) async fn forward(
    mut in_flight: Box<InFlight>,
    mut request: Request<Bytes>,
    client: Client,
) -> Result<Answer, BoxError> {
    let InFlight { attempt, call, .. } = &mut *in_flight;
    let may_ask = attempt.session.plan().asks_for_usage;
    let asking = may_ask.then(|| call.asking_for_usage(request.headers(), request.body())).flatten();
    let hides_usage = asking.is_some();
    if let Some(body) = asking {
        request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        // A chunk cannot be taken out of a compressed stream.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        *request.body_mut() = body.into();
    }
    let host = client::host(&request);
    attempt.mark_sent(call.charge(Usage::default()));
    // A session that keeps only totals has no use for which requests raced for the cache.
    let notes_races = !attempt.session.plan().keeps_totals_only;
    if notes_races {
        attempt.session.state().builder.send(attempt.index);
    }
    let sent = attempt.serve(client(request)).await;
    if notes_races {
        attempt.begin_reply();
    }
    match sent {
        Ok(mut response) => {
            attempt.unread = response.extensions_mut().remove();
            Ok(Answer { hides_usage, ..Answer::new(in_flight, response) })
        }
        Err(error) => {
            let failure = client::failure_of(&error, &host);
            if failure.kind == FailureKind::Unreachable {
                attempt.bill(Bill::default(), || None);
            }
            attempt.deliver(Reply::default(), Some(failure));
            Err(error)
        }
    }
}
