//! The breaker stage: holds back or refuses a request that could pass a cap.

use spendgate_core::Usage;
use tower::{ServiceExt, service_fn};

use super::stage::{Answer, Call, InFlight, Stage};

pub(super) fn stage(next: impl Stage) -> impl Stage {
    service_fn(move |mut call: Box<Call>| async move {
        let InFlight { attempt, call: asked } = &mut *call.in_flight;
        match attempt.admit(asked.charge(Usage::default())).await {
            Ok(()) => next.oneshot(call).await,
            Err(why) => Ok(Answer::refusal(call.in_flight, &why, true)),
        }
    })
}
