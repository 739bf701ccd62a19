//! The stress stages: one adds a rung's history, and the other holds requests to its window.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use spendgate_core::analysis::Load;
use spendgate_core::ledger::FaultKind;
use spendgate_core::{Block, BlockKind, FailureKind, Fit};

use tower::{BoxError, ServiceExt, service_fn};

use super::stage::{Answer, Call, InFlight, Stage};
use crate::session::{Plan, State};

pub(super) fn history(next: impl Stage) -> impl Stage {
    service_fn(move |mut call: Box<Call>| {
        let Call { in_flight, request, .. } = &mut *call;
        if let Some(load) = &in_flight.attempt.session.plan().load {
            add_history(in_flight, load, request);
        }
        next.oneshot(call)
    })
}

/// Returns the stage that holds requests to the window. It also puts history in front of a reply, for an agent that
/// carries it from there.
pub(super) fn window(next: impl Stage) -> impl Stage {
    service_fn(move |call: Box<Call>| async move {
        match call.in_flight.attempt.session.plan().load.clone() {
            Some(load) => Box::pin(under_load(call, load, next)).await,
            None => next.oneshot(call).await,
        }
    })
}

/// Puts the history in a request, and in its record, where the agent does not carry it.
fn add_history(in_flight: &InFlight, load: &Load, request: &mut Request<Bytes>) {
    let InFlight { attempt, call } = in_flight;
    let Some(turns) = load.exchange_for(attempt.session.state().builder.ledger(), attempt.index) else {
        return;
    };
    let Some(body) = call.with_earlier_turns(request.headers(), request.body(), &turns) else { return };
    request.headers_mut().remove(CONTENT_ENCODING);
    request.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    *request.body_mut() = body.into();

    let mut state = attempt.session.state();
    let record = state.builder.record(attempt.index);
    let mut asked = (*record.request).clone();
    let start = asked.prompt.iter().take_while(|block| block.kind().is_setup()).count();
    let blocks = [BlockKind::User, BlockKind::Assistant].into_iter().zip(turns);
    asked.prompt.splice(start..start, blocks.map(|(kind, text)| Arc::new(Block::new(kind, text))));
    let breakpoints = asked.cache.iter_mut().flat_map(|rules| &mut rules.breakpoints);
    breakpoints.filter(|point| point.blocks > start).for_each(|point| point.blocks += 2);
    // The request was matched without the history, and so looked shorter than the attempt that overflowed.
    let overflowed = |other: &&spendgate_core::Record| other.failed_with(FailureKind::ContextOverflow);
    let is_resend = state
        .builder
        .ledger()
        .model_requests()
        .filter(overflowed)
        .any(|other| other.request.digest() == asked.digest());
    let record = state.builder.record_mut(attempt.index);
    record.retry |= is_resend;
    record.request = Arc::new(asked);
    if let Fit::Same(exchange) = record.fit {
        record.fit = Fit::Drifted(exchange);
    }
}

async fn under_load(mut call: Box<Call>, load: Arc<Load>, next: impl Stage) -> Result<Answer, BoxError> {
    let InFlight { attempt, call: asked } = &*call.in_flight;
    let (session, index) = (attempt.session.clone(), attempt.index);
    let overflow = attempt.read(|record, _| load.overflow(&record.request));
    if let Some(error) = overflow.map(|(size, window)| asked.render_overflow(size, window)) {
        attempt.fire_without_rule(FaultKind::ContextOverflow);
        return Ok(Answer::made(call.in_flight, error));
    }
    steer(&mut session.state(), session.plan(), &load, index);
    let piece = load.piece_for(session.state().builder.ledger(), index);
    call.holds_reply |= piece.is_some();
    let answer = next.oneshot(call).await?;
    let asked = &answer.in_flight.call;
    let padded = answer.document.as_ref().zip(piece).and_then(|(document, piece)| {
        let reply = load.padded(asked.read_reply(document), piece)?;
        asked.rewritten(document, |whole| *whole = reply)
    });
    Ok(match padded.map(|document| asked.render(&document)) {
        Some(rendered) => Answer::made(answer.in_flight, rendered),
        None => answer,
    })
}

/// Keeps a replay on course: a request for a summary takes no recorded reply, and the turn after it gets the next.
fn steer(state: &mut State, plan: &Plan, load: &Load, index: usize) {
    let Some(recording) = plan.replies.recording() else { return };
    let record = state.builder.record_mut(index);
    if load.is_aside(&record.request) {
        record.fit = Fit::Nowhere { nearest: None, ambiguous: false };
    } else if let Some(next) = load.resume_at(record, recording, &state.playback.served_exchanges) {
        record.fit = Fit::Drifted(next);
        state.builder.reassign(index, &recording.exchanges()[next].agent);
    }
}
