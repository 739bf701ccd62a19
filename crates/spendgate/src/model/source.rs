//! The last stage: the provider, or a recording or script in its place.

use tower::service_fn;

use super::stage::{Call, Stage};
use super::{live, playback};

pub(super) fn stage() -> impl Stage {
    service_fn(|call: Box<Call>| async move {
        let Call { in_flight, request, client, .. } = *call;
        if in_flight.attempt.is_live() {
            live::forward(in_flight, request, client).await
        } else {
            Ok(Box::pin(playback::serve(in_flight)).await)
        }
    })
}
