//! The billing tap: reads a provider's reply whole and bills it, before a stage above can change it.
//!
//! A reply that no stage holds passes untouched, and the meter's one reading of it settles both of its sides.

use http::Response;
use http_body_util::BodyExt;
use spendgate_wire::{End, Reader};
use tower::{ServiceExt, service_fn};

use super::respond::{BodyStep, body_of};
use super::stage::{Answer, Call, Stage, bill};

pub(super) fn stage(next: impl Stage) -> impl Stage {
    service_fn(move |call: Box<Call>| async move {
        // A reply that is played back has been billed, and is whole already.
        let must_read = call.holds_reply && call.in_flight.attempt.is_live();
        let answer = next.oneshot(call).await?;
        Ok(if must_read { Box::pin(read_whole(answer)).await } else { answer })
    })
}

async fn read_whole(answer: Answer) -> Answer {
    let Answer { mut in_flight, response, hides_usage, .. } = answer;
    let mut reader = Reader::new(&in_flight.call, response.status().as_u16(), response.headers());
    let (head, mut body) = response.into_parts();
    let mut steps = Vec::new();
    let mut end = End::Complete;
    while let (End::Complete, Some(frame)) = (end, body.frame().await) {
        match frame.map(|frame| frame.into_data().unwrap_or_default()) {
            Ok(chunk) => {
                reader.push(&chunk);
                steps.push(BodyStep::Send(chunk));
            }
            Err(_) => {
                end = End::Cut;
                steps.push(BodyStep::Break);
                break;
            }
        }
    }
    let observed = reader.finish(end);
    bill(&mut in_flight.attempt, &observed);
    let document = observed.failure.is_none().then(|| observed.document().clone());
    Answer { document, hides_usage, ..Answer::new(in_flight, Response::from_parts(head, body_of(steps))) }
}
