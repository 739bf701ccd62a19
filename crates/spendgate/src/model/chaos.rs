//! The chaos stage for model requests. Each fault takes the provider's own form.

use std::time::Duration;

use http::Response;
use spendgate_core::chaos::{Allowance, FaultRule, Position, corrupt};
use spendgate_core::ledger::FaultKind;
use spendgate_core::{Failure, FailureKind, Reply};
use spendgate_wire::{Json, ModelCall, Rendered, Stream};
use tower::{BoxError, ServiceExt, service_fn};

use super::client::ClientTimeout;
use super::respond::{BodyStep, Break, add_headers, respond, staged};
use super::stage::{Answer, Call, InFlight, Stage};

use crate::Body;
use crate::session::PendingFault;

const GATEWAY_PAGE: &str = "<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n<body>\r\n<h1>502 Bad Gateway</h1>\r\n</body>\r\n</html>\r\n";

pub(super) fn stage(next: impl Stage) -> impl Stage {
    service_fn(move |call: Box<Call>| async move {
        if call.in_flight.attempt.session.chaos().is_none() {
            return next.oneshot(call).await;
        }
        Box::pin(under_chaos(call, next)).await
    })
}

async fn under_chaos(call: Box<Call>, next: impl Stage) -> Result<Answer, BoxError> {
    let in_flight = &call.in_flight;
    let (allowances, wait) = in_flight.attempt.take_quota();
    let headers = quota_headers(in_flight, &allowances);
    let limited = wait.map(|wait| in_flight.call.render_error(FailureKind::RateLimit, Some(wait), 0));
    let mut answer = match limited {
        Some(rendered) => Answer::made(call.in_flight, rendered),
        None => match in_flight.attempt.draw_fault() {
            Some(pending) => inject(call, pending, next).await?,
            None => next.oneshot(call).await?,
        },
    };
    add_headers(&mut answer.response, &headers);
    Ok(answer)
}

async fn inject(mut call: Box<Call>, pending: PendingFault, next: impl Stage) -> Result<Answer, BoxError> {
    let (rule, InFlight { attempt, call: asked }) = (&pending.rule, &mut *call.in_flight);
    let cannot_be_delivered =
        rule.kind.changes_content() && attempt.read(|record, _| record.request.takes_only_real_replies);
    if cannot_be_delivered || (rule.kind.needs_stream() && !asked.is_stream()) {
        return next.oneshot(call).await;
    }
    let error = match rule.kind {
        FaultKind::BadGateway => Some(Rendered::plain(502, "text/html", GATEWAY_PAGE.into())),
        kind => kind.provider_error().map(|error| {
            let tokens = attempt.read(|record, estimator| estimator.input(&record.request));
            asked.render_error(error, rule.wait(), tokens)
        }),
    };
    if let Some(rendered) = error {
        attempt.fire(&pending);
        return Ok(Answer::made(call.in_flight, rendered));
    }
    let (kind, what) = match rule.kind {
        FaultKind::ConnectionReset => (FailureKind::Unreachable, "the connection was reset"),
        FaultKind::Kill => (FailureKind::Cut, "the agent was killed"),
        _ => {
            call.holds_reply = true;
            let timeout = call.request.extensions().get().map(|ClientTimeout(timeout)| *timeout);
            let answer = next.oneshot(call).await?;
            return after_billing(answer, pending, timeout).await;
        }
    };
    attempt.deliver(Reply::default(), Some(Failure::new(kind, what)));
    attempt.fire(&pending);
    drop(call);
    if rule.kind == FaultKind::Kill {
        // The agent must not get the chance to tidy up.
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
    Err(Break::AtOnce.into_error())
}

/// How long a fault keeps the agent waiting.
#[derive(Clone, Copy)]
struct Silence {
    length: Duration,
    /// The wrapped client's own timeout ends it.
    is_cut: bool,
}

/// Injects the faults that let the provider bill a reply, and then make it late, lost or wrong. `timeout` is that of
/// the wrapped client.
async fn after_billing(
    mut answer: Answer,
    pending: PendingFault,
    timeout: Option<Duration>,
) -> Result<Answer, BoxError> {
    let Some(document) = &answer.document else { return Ok(answer) };
    let (rule, InFlight { attempt, call }) = (&pending.rule, &mut *answer.in_flight);
    attempt.edit(|record| record.stated_timeout = timeout.or(record.stated_timeout));
    let stated = attempt.read(|record, _| record.stated_timeout);
    let length = rule.silence_for(stated, attempt.session.plan().is_in_process);
    let cut_at = timeout.filter(|timeout| *timeout <= length);
    let silence = Silence { length: cut_at.unwrap_or(length), is_cut: cut_at.is_some() };
    if matches!(rule.kind, FaultKind::Latency | FaultKind::Timeout) {
        attempt.fire(&pending);
        tokio::time::sleep(silence.length).await;
        if rule.kind == FaultKind::Latency && !silence.is_cut {
            return Ok(answer);
        }
        attempt.deliver(Reply::default(), Some(Failure::new(FailureKind::Cut, "no reply came")));
        return Err(Break::AfterSilence.into_error());
    }
    let request = attempt.read(|record, _| record.request.clone());
    let Some((response, usable)) = corrupted(call, (rule, silence), &request, document) else {
        return Ok(answer);
    };
    attempt.fire(&pending);
    attempt.edit(|record| record.whole_calls = call.read_reply(document).tool_calls().cloned().collect());
    if !usable {
        attempt.fail_as(Failure::new(
            FailureKind::Unusable,
            format!("the reply was spoiled by `{}`", rule.kind),
        ));
    }
    Ok(Answer::new(answer.in_flight, response))
}

/// Returns the faulty response, and false if it is useless in a way that its framing does not show.
fn corrupted(
    call: &ModelCall,
    (rule, silence): (&FaultRule, Silence),
    request: &spendgate_core::Request,
    document: &Json,
) -> Option<(Response<Body>, bool)> {
    let is_malformed = rule.kind == FaultKind::MalformedJson;
    match call.stream_of(document) {
        Some(stream) if is_malformed || rule.kind.needs_stream() => Some((
            staged(&call.render_events(&[]), broken_stream(call, rule, silence, stream)?),
            !is_malformed,
        )),
        None if is_malformed => Some((
            respond(Rendered::plain(200, "application/json", first_half(&document.to_string()))),
            false,
        )),
        _ => {
            let (reply, usable) = corrupt(rule.kind, request, &call.read_reply(document))?;
            Some((respond(call.render(&call.rewritten(document, |whole| *whole = reply)?)), usable))
        }
    }
}

fn broken_stream(
    call: &ModelCall,
    rule: &FaultRule,
    silence: Silence,
    mut stream: Stream,
) -> Option<Vec<BodyStep>> {
    let index = match rule.at {
        Position::Start => stream.content.first().copied().unwrap_or_default(),
        Position::Middle => stream.middle(),
        Position::End => stream.end(),
    };
    let index = index.min(stream.events.len().checked_sub(1)?);
    match rule.kind {
        FaultKind::MalformedJson => stream.events[index].data = first_half(&stream.events[index].data),
        FaultKind::StreamEarlyEnd => stream.events.truncate(index),
        FaultKind::StreamError => drop(stream.events.splice(index.., [call.error_event()?])),
        _ => {}
    }
    let mut steps: Vec<BodyStep> =
        call.render_events(&stream.events).frames.into_iter().map(BodyStep::Send).collect();
    match rule.kind {
        FaultKind::StreamStall if silence.is_cut => {
            drop(steps.splice(index.., [BodyStep::Silence(silence.length), BodyStep::Break]));
        }
        FaultKind::StreamStall => steps.insert(index, BodyStep::Silence(silence.length)),
        FaultKind::StreamCut => drop(steps.splice(index.., [BodyStep::Break])),
        _ => {}
    }
    Some(steps)
}

fn first_half(json: &str) -> String {
    json[..json.floor_char_boundary(json.len() / 2)].to_owned()
}

fn quota_headers(
    in_flight: &InFlight,
    allowances: &[(&'static str, Allowance)],
) -> Vec<(&'static str, String)> {
    allowances.iter().flat_map(|(unit, allowance)| in_flight.call.quota_headers(unit, allowance)).collect()
}
