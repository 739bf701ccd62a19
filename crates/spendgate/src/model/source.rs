//! The last stage: the provider, or a recording or script in its place.

use tower::service_fn;

use super::exchange::{Call, Stage};
use super::{live, playback};

pub(super) fn stage() -> impl Stage {
    service_fn(|call: Box<Call>| async move {
        let Call { exchange, request, client, .. } = *call;
        if exchange.attempt.is_live() {
            live::forward(exchange, request, client).await
        } else {
            Ok(Box::pin(playback::serve(exchange)).await)
        }
    })
}
