//! The breaker stage: holds back or refuses a request that could pass a cap.

use spendgate_core::Usage;
use tower::{ServiceExt, service_fn};

use super::exchange::{Answer, Call, Exchange, Stage};

pub(super) fn stage(next: impl Stage) -> impl Stage {
    service_fn(move |mut call: Box<Call>| async move {
        let Exchange { attempt, call: asked } = &mut *call.exchange;
        match attempt.admit(asked.charge(Usage::default())).await {
            Ok(()) => next.oneshot(call).await,
            Err(why) => Ok(Answer::refusal(call.exchange, &why, true)),
        }
    })
}
