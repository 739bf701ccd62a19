//! Replies from a recording or a script, in the provider's place.

use std::cell::LazyCell;
use std::sync::Arc;

use spendgate_core::analysis::Load;
use spendgate_core::ledger::ReplyTimes;
use spendgate_core::replay::{Recording, Script, Vectors, billing};
use spendgate_core::{Basis, Bill, Block, BlockKind, Fit, Reply, Source, Usage};
use spendgate_wire::{Json, ModelCall, Rendered, stored_vectors};

use super::rejection;
use super::respond::drawn_out;
use super::stage::{Answer, InFlight};
use crate::session::{Plan, Replies, ScriptCursor, Session, State};

const SYNTHETIC_TEXT: &str = "This is a synthetic reply from spendgate.";
/// Under chaos, a run is ended after this many synthetic replies, since nothing after them is judged.
const MAX_GUESSES: usize = 3;

enum Served {
    Document(Json),
    /// An answer that is served as it was recorded, such as an error.
    AsStored(Rendered),
    Miss(String),
}

/// What playback has decided, before any time passes.
struct Found {
    served: Served,
    bill: Bill,
    /// How long the reply takes, if it takes any time.
    times: Option<ReplyTimes>,
}

pub(super) async fn serve(mut in_flight: Box<InFlight>) -> Answer {
    let InFlight { attempt, call } = &mut *in_flight;
    let mut is_lost = false;
    let found = {
        let (plan, mut state) = (attempt.session.plan(), attempt.session.state());
        let has_chaos = attempt.session.chaos().is_some();
        let is_undisturbed = !has_chaos && plan.load.is_none();
        let is_aside = plan
            .load
            .as_ref()
            .is_some_and(|load| load.is_aside(&state.builder.record(attempt.index).request));
        let rejected = rejected(&mut state, attempt.index, call, plan, is_undisturbed);
        let found = match &plan.replies {
            _ if rejected.is_some() => rejected,
            _ if is_aside => None,
            Replies::Replay(recording) | Replies::ReplayOrLive(recording, _) if call.is_embedding() => {
                embedded(&mut state, attempt.index, call, recording)
            }
            Replies::Replay(recording) | Replies::ReplayOrLive(recording, _) => recorded(
                &mut state,
                attempt.index,
                call,
                recording,
                is_undisturbed.then_some(&attempt.session),
            ),
            Replies::Script(script) => {
                scripted(&mut state, &mut attempt.session.script_cursor(), attempt.index, call, script)
            }
            Replies::Live => None,
        };
        found.unwrap_or_else(|| {
            let text = if is_aside { Load::summary(attempt.index) } else { SYNTHETIC_TEXT.to_owned() };
            let guesses =
                state.builder.ledger().model_requests().filter(|it| it.source == Source::Synthetic).count();
            is_lost = has_chaos && guesses >= MAX_GUESSES;
            let made_up = (!is_undisturbed && !is_lost).then_some(text);
            missing(&mut state, attempt.index, call, &plan.replies, made_up)
        })
    };
    attempt.bill(found.bill, || None);
    let ReplyTimes { first_byte, end } = found.times.unwrap_or_default();
    if !first_byte.is_zero() {
        tokio::time::sleep(first_byte).await;
    }
    attempt.begin_reply();
    let answer = match found.served {
        Served::Document(document) => {
            let rendered = call.render(&document);
            Answer { document: Some(document), ..Answer::made(in_flight, rendered) }
        }
        Served::AsStored(rendered) => Answer::made(in_flight, rendered),
        Served::Miss(why) => Answer::refusal(in_flight, &why, is_lost),
    };
    Answer { response: drawn_out(answer.response, end.saturating_sub(first_byte)), ..answer }
}

/// Refuses a request that a provider would. A gate prices it all the same, so that it cannot hide an increase.
fn rejected(
    state: &mut State,
    index: usize,
    call: &ModelCall,
    plan: &Plan,
    is_priced: bool,
) -> Option<Found> {
    let Replies::Replay(recording) = &plan.replies else { return None };
    let (record, estimator) = (state.builder.record(index), state.builder.estimator());
    let bill = LazyCell::new(|| match record.fit.exchange() {
        Some(chosen) => billing::bill(
            record,
            &recording.exchanges()[chosen],
            call.charge(Usage::default()),
            None,
            estimator,
        ),
        None => {
            billing::bill_for_miss(&record.request, Some(recording), call.charge(Usage::default()), estimator)
        }
    });
    // A stress run has a window of its own.
    let may_overflow = plan.load.is_none() && !matches!(record.fit, Fit::Same(_));
    let overflow =
        || may_overflow.then(|| rejection::overflow(record, call, (recording, &bill), &plan.prices))?;
    let rejection = rejection::unpaired(record, call, recording).or_else(overflow)?;
    let bill = if is_priced && !record.retry { bill.clone() } else { Bill::default() };
    state.builder.record_mut(index).rejection = Some(rejection.reason);
    Some(Found { served: Served::AsStored(rejection.error), bill, times: None })
}

fn recorded(
    state: &mut State,
    index: usize,
    call: &ModelCall,
    recording: &Recording,
    timed_by: Option<&Session>,
) -> Option<Found> {
    let record = state.builder.record(index);
    let chosen = record.fit.exchange()?;
    if !record.missing_values.is_empty() {
        return None;
    }
    let exchange = &*state.restorer(recording, Some(index)).exchange(&recording.exchanges()[chosen]);
    let bill =
        billing::bill(record, exchange, call.charge(Usage::default()), None, state.builder.estimator());
    let tag = (!state.playback.served_exchanges.insert(chosen)).then(|| format!("x{}", record.attempt));
    let stored = || exchange.answer.as_ref().map(|answer| Served::AsStored(Rendered::stored(answer)));
    let served = match &exchange.answer {
        Some(answer) if answer.status >= 300 => stored()?,
        _ => (call.replayed(exchange, &bill.main_usage(), tag.as_deref()).map(Served::Document))
            .or_else(|| stored().filter(|_| !call.is_stream()))?,
    };
    let mut timing = timed_by.map(Session::timing);
    if let Some(request) =
        timing.as_mut().and_then(|timing| timing.clocks.as_recorded(record, &exchange.request))
    {
        state.builder.record_mut(index).request = Arc::new(request);
    }
    let contest = state.builder.replay(index, chosen);
    let times =
        timing.and_then(|mut timing| timing.pace.times(state.builder.record(index), recording, contest));
    state.builder.record_mut(index).was_slowed = times.is_some();
    // No request may meet a reply that takes no time, or chance would decide which of them race.
    if times.is_none() {
        state.builder.begin_reply(index);
    }
    Some(Found { served, bill, times })
}

/// A request that is not in the recording as a whole is answered input by input.
fn embedded(state: &mut State, index: usize, call: &ModelCall, recording: &Recording) -> Option<Found> {
    let record = state.builder.record(index);
    let is_by_input = call.inputs() == record.request.prompt.len();
    let (chosen, vectors, tokens) = match record.fit {
        // Inputs that are equal only after masks may have changed places.
        Fit::Same(chosen)
            if !is_by_input || recording.exchanges()[chosen].request.digest() == record.request.digest() =>
        {
            (chosen, stored_vectors(&recording.exchanges()[chosen]), None)
        }
        _ if !is_by_input => return None,
        _ => {
            let known = state.playback.vectors.get_or_insert_with(|| Vectors::of(recording, stored_vectors));
            let found = state.builder.embed(index, known)?;
            (found.exchange, found.vectors, Some(found.tokens))
        }
    };
    if vectors.is_empty() {
        return recorded(state, index, call, recording, None);
    }
    let (record, exchange) = (state.builder.record(index), &recording.exchanges()[chosen]);
    let bill =
        billing::bill(record, exchange, call.charge(Usage::default()), tokens, state.builder.estimator());
    let served = Served::Document(call.embedded(exchange, &vectors, &bill.main_usage())?);
    Some(Found { served, bill, times: None })
}

fn scripted(
    state: &mut State,
    cursor: &mut ScriptCursor,
    index: usize,
    call: &ModelCall,
    script: &Script,
) -> Option<Found> {
    let (record, served) = (state.builder.record(index), &mut state.playback);
    let earlier = state.builder.ledger().records[..index].iter().rfind(|it| it.kind == record.kind);
    let left_a_fault =
        earlier.is_some_and(|it| it.fault.is_some() && !it.is_good() && it.call != record.call);
    let starts_over = left_a_fault && record.attempt > 1 && !record.retry;
    let is_new_life = std::mem::take(&mut cursor.restarted);
    let first = *served.first_scripted.get_or_insert(cursor.next);
    if is_new_life || starts_over {
        let continued =
            record.parent.and_then(|parent| served.scripted_for_call.get(&state.builder.record(parent).call));
        cursor.next = continued.map_or(if is_new_life { 0 } else { first }, |chosen| chosen + 1);
        served.scripted_for_call.remove(&record.call);
    }
    let chosen = match served.scripted_for_call.get(&record.call).filter(|_| record.retry) {
        Some(&chosen) => chosen,
        None => {
            served.scripted_for_call.insert(record.call, cursor.next);
            cursor.next += 1;
            cursor.next - 1
        }
    };
    let line = script.replies.get(chosen)?;
    if let missing @ [_, ..] = &*line.missing_values() {
        state.builder.record_mut(index).missing_values = missing.to_vec();
        return None;
    }
    let tag = format!("{}x{}", record.call, record.attempt);
    let reply = Reply { blocks: line.blocks(&tag), id: Some(tag), ..Reply::default() };
    let estimator = state.builder.estimator();
    let usage =
        Usage::new(estimator.input(&record.request), estimator.output(&record.request, &reply.blocks));
    let served = Served::Document(call.document(&reply, &usage)?);
    let times = line.delay.map(|delay| ReplyTimes { first_byte: delay, end: delay });
    Some(Found { served, bill: Bill::new(Basis::Estimated, call.charge(usage)), times })
}

/// A request with no reply is priced as if it had been answered, so that it cannot hide an increase.
fn missing(
    state: &mut State,
    index: usize,
    call: &ModelCall,
    replies: &Replies,
    made_up: Option<String>,
) -> Found {
    state.builder.record_mut(index).source = Source::Synthetic;
    let record = state.builder.record(index);
    let recording = replies.recording().map(AsRef::as_ref);
    let bill = billing::bill_for_miss(
        &record.request,
        recording,
        call.charge(Usage::default()),
        state.builder.estimator(),
    );
    let blocks = made_up
        .filter(|_| !record.request.takes_only_real_replies)
        .map(|text| vec![Arc::new(Block::new(BlockKind::Assistant, text))]);
    let reply =
        blocks.map(|blocks| Reply { id: Some(format!("synthetic{index}")), blocks, ..Reply::default() });
    if let Some(document) = reply.and_then(|reply| call.document(&reply, &bill.main_usage())) {
        return Found { served: Served::Document(document), bill, times: None };
    }
    let why = match recording {
        _ if !record.missing_values.is_empty() => "the reply lacks a value that was redacted",
        Some(_) => "this request is not in the recording",
        None => "the script has no reply left",
    };
    // Resending after our refusal is our doing, and a provider would have answered the first time.
    let bill = if record.retry { Bill::default() } else { bill };
    Found { served: Served::Miss(why.into()), bill, times: None }
}
