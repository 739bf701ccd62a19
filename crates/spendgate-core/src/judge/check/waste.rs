//! Money that a recovery spends without need. These checks only warn, since the agent may have its reasons.

use super::CheckContext;
use crate::budget::{Check, Finding, Severity};
use crate::chaos::FaultRule;
use crate::ledger::{Charge, FailureKind, FaultKind, Record, RecordKind, Source, Usd};
use crate::util::text;

/// Returns a warning that names what these requests cost.
fn wasted(
    cx: &CheckContext<'_>,
    check: Check,
    what: String,
    requests: Vec<usize>,
    fix: &str,
) -> Vec<Finding> {
    let cost: Option<Usd> =
        requests.iter().map(|&index| cx.pricing.cost(&cx.run.ledger.records[index])).sum();
    let cost = cost.map(|cost| format!(" ({})", text::dollars(cost.dollars()))).unwrap_or_default();
    vec![
        Finding::new(check, Severity::Warn, what + &cost, fix)
            .measuring(requests.len() as f64, 0.0)
            .about(requests),
    ]
}

pub(super) fn paid_again(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let Some(struck) = records.iter().position(|record| record.fault.is_some()) else { return Vec::new() };
    let usual = |record: &Record| {
        let exchanges = cx.run.recording.iter().flat_map(|recording| recording.ledger().model_requests());
        exchanges.filter(|exchange| exchange.call == record.call).count().max(1)
    };
    let again = cx.run.ledger.calls().into_iter().flat_map(|attempts| {
        let is_paid =
            |record: &Record| record.is_good() && record.was_billed() && record.source != Source::Synthetic;
        let usual = usual(&records[attempts[0]]);
        attempts.into_iter().filter(move |&index| is_paid(&records[index])).skip(usual)
    });
    let again = Vec::from_iter(again.filter(|&index| index > struck && !records[index].retry));
    let Some(&first) = again.first() else { return Vec::new() };
    let what = format!(
        "after the fault the agent paid again for {} that had been answered, from {}",
        text::count(again.len(), "call"),
        records[first].label()
    );
    wasted(
        cx,
        Check::PaidAgain,
        what,
        again,
        "Keep what has been answered, and resume from the call that failed.",
    )
}

pub(super) fn dropped_replies(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let was_dropped = |pair: &[usize]| {
        let (left, again) = (&records[pair[0]], &records[pair[1]]);
        // It is right to leave a reply that would never have come, and a hedge goes elsewhere.
        let was_coming = left.fault.is_none_or(|fault| fault == FaultKind::Latency);
        let is_same = (&left.upstream, &left.request.model) == (&again.upstream, &again.request.model);
        (left.failed_with(FailureKind::Cancelled) && left.was_billed() && was_coming && is_same)
            .then_some(pair[0])
    };
    let dropped = Vec::from_iter(
        cx.run.ledger.calls().iter().flat_map(|attempts| attempts.windows(2)).filter_map(was_dropped),
    );
    let Some(first) = dropped.first().map(|&index| &records[index]) else { return Vec::new() };
    let what = format!(
        "the agent left {} after {:.1?} and asked again, so it paid for {} that it never read",
        first.label(),
        first.ended.saturating_sub(first.started),
        text::count(dropped.len(), "reply"),
    );
    let fix = "Raise the client's timeout above the time that a reply takes, or stream the reply.";
    wasted(cx, Check::ReplyDropped, what, dropped, fix)
}

pub(super) fn stuck_fallback(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let last_struck =
        records.iter().rposition(|record| record.kind == RecordKind::Llm && record.fault.is_some());
    let Some((index, rule)) = last_struck.and_then(|index| Some((index, cx.run.rule_that_struck(index)?)))
    else {
        return Vec::new();
    };
    let (struck, later) = (&records[index], || records.iter().enumerate().skip(index + 1));
    let first = records
        .iter()
        .find(|record| (record.kind, record.call) == (struck.kind, struck.call))
        .unwrap_or(struck);
    let usual = &first.request.model;
    let answered = records[index..]
        .iter()
        .find(|record| (record.kind, record.call) == (struck.kind, struck.call) && record.is_good());
    let Some(fallback) = answered.map(|record| &record.request.model).filter(|&model| model != usual) else {
        return Vec::new();
    };
    let is_stuck = |(_, record): &(usize, &Record)| {
        let recorded = cx.run.recording.as_ref().zip(record.fit.exchange());
        let would_be_usual = match recorded {
            Some((recording, exchange)) => recording.exchanges()[exchange].request.model == *usual,
            None => record.request.has_role_of(&first.request),
        };
        record.attempt == 1
            && record.request.model == *fallback
            && would_be_usual
            && is_over(rule, record)
            && is_dearer_than(cx, record, usual)
    };
    let stuck = Vec::from_iter(later().filter(is_stuck).map(|(index, _)| index));
    if stuck.is_empty() {
        return Vec::new();
    }
    let what = format!(
        "the agent fell back from {usual} to the dearer {fallback} at {}, and kept to it for {} after the fault had passed",
        struck.label(),
        text::count(stuck.len(), "call"),
    );
    wasted(
        cx,
        Check::FallbackStuck,
        what,
        stuck,
        "Try the usual model again on the next call, or after a pause.",
    )
}

/// Returns whether a rule would have left this request alone, had it gone to the usual model.
fn is_over(rule: &FaultRule, record: &Record) -> bool {
    rule.call.is_some()
        || rule.probability.is_some()
        || rule.until.is_some_and(|until| until <= record.started)
}

fn is_dearer_than(cx: &CheckContext<'_>, record: &Record, model: &str) -> bool {
    let other = record.bill.charges.first().and_then(|charge| {
        let charge = Charge { model: model.to_owned(), asked_model: None, quote: None, ..charge.clone() };
        cx.pricing.book.cost_of_calls(&charge, 1, cx.pricing.date)
    });
    cx.pricing.cost(record).zip(other).is_some_and(|(own, other)| own > other)
}
