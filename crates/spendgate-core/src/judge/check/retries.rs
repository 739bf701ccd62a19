//! How an agent retries, as seen on the wire.

use std::time::Duration;

use super::CheckContext;
use crate::analysis::Attempts;
use crate::analysis::retrying::{lacks_backoff, needs_backoff, obeys, pauses};
use crate::budget::{Check, Finding, Harm, Severity};
use crate::chaos::FaultRule;
use crate::ledger::{FailureKind, FaultKind, Record, RecordKind, Source};
use crate::util::text;

/// The resends that the official SDKs make by default.
const SDK_RETRIES: usize = 2;

/// A failed attempt, and the one that the agent then sent to the same model.
struct Resend<'a> {
    index: usize,
    failed: &'a Record,
    kind: FailureKind,
    again: &'a Record,
}

impl Resend<'_> {
    fn wait(&self) -> Duration {
        self.again.wait_after(self.failed)
    }
}

/// Returns each call's resends. Going to another model or upstream is failover, and a restart is no resend.
fn resends<'a>(cx: &CheckContext<'a>) -> Vec<Vec<Resend<'a>>> {
    let records = &cx.run.ledger.records;
    let resend = |pair: &[usize]| {
        let (failed, again) = (&records[pair[0]], &records[pair[1]]);
        let same_target = failed.upstream == again.upstream && failed.request.model == again.request.model;
        let kind = failed.failure.as_ref()?.kind;
        let has_times = failed.source != Source::Import;
        (again.retry
            && same_target
            && has_times
            && again.started >= failed.ended
            && failed.fault != Some(FaultKind::Kill))
        .then_some(Resend { index: pair[1], failed, kind, again })
    };
    cx.run.ledger.calls().iter().map(|attempts| attempts.windows(2).filter_map(resend).collect()).collect()
}

/// Returns the severity of a finding on retries. Only a fault that we injected is a fair test, and what an official
/// SDK does by itself only warns.
fn severity(cx: &CheckContext<'_>, is_excused: bool) -> Severity {
    if cx.mode.had_fault() && !is_excused { Severity::Fail } else { Severity::Warn }
}

pub(super) fn storm(cx: &CheckContext<'_>) -> Vec<Finding> {
    // In a gate, `retries` limits the whole run.
    let applies = cx.mode.is_under_chaos() || cx.mode.only_meters();
    if !applies {
        return Vec::new();
    }
    let Some(allowed) = cx.scenario.most_retries() else { return Vec::new() };
    let records = &cx.run.ledger.records;
    Finding::once(cx.run.ledger.calls().into_iter().filter_map(|indexes| {
        let attempts = Attempts::among(records, &indexes);
        let retries = Some(attempts.retries()).filter(|&retries| retries as f64 > allowed)?;
        let stopped = indexes.iter().any(|&index| records[index].failed_with(FailureKind::Refused));
        let is_tolerated = attempts.are_tolerated(cx.scenario);
        let (how, fix) = match attempts.inner_layer() {
            Some(inner) => {
                let (outer, at_least) =
                    (indexes.len().div_ceil(inner), if stopped { "at least " } else { "" });
                let how =
                    format!(" by nested layers, {inner} × {at_least}{outer} = {} attempts", inner * outer);
                (how, "Retry in one place: turn off the SDK's own retries, or remove the loop around it.")
            }
            None if is_tolerated => (
                ", with backoff and at no cost".into(),
                cx.in_its_terms(
                    "To hold the agent to a number, write `retries` under [limits].",
                    "To hold the agent to a number, give the budget `max_retries`.",
                ),
            ),
            None => (String::new(), "Cap the attempts at each call, and give up after the last."),
        };
        let message = format!(
            "{} was retried {}{how}{}; the limit is {allowed}",
            records[indexes[0]].label(),
            text::count(retries, "time"),
            if stopped { ", and was refused to end it" } else { "" },
        );
        let harm = Some(if attempts.cost_money() { Harm::Money } else { Harm::Time });
        let finding = Finding::new(Check::RetryStorm, severity(cx, is_tolerated), message, fix);
        Some(Finding { harm, ..finding }.measuring(retries as f64, allowed).about(indexes))
    }))
}

pub(super) fn ignored_waits(cx: &CheckContext<'_>) -> Vec<Finding> {
    Finding::once(resends(cx).iter().flatten().filter_map(|resend| {
        let (asked, waited) = (resend.failed.failure.as_ref()?.retry_after?, resend.wait());
        (!obeys(waited, asked)).then(|| {
            let message = format!(
                "{} was told to wait {asked:?}, and was resent after {waited:.0?}",
                resend.again.label()
            );
            let fix = "Wait as long as the error asks. A provider says so in its Retry-After header.";
            Finding::new(Check::RetryAfterIgnored, severity(cx, resend.again.sdk_retry), message, fix)
                .measuring(waited.as_secs_f64(), asked.as_secs_f64())
                .about([resend.index])
        })
    }))
}

pub(super) fn no_backoff(cx: &CheckContext<'_>) -> Vec<Finding> {
    let resends = resends(cx);
    // A fallback starts its waits afresh.
    let is_to_one_model = |a: &Resend<'_>, b: &Resend<'_>| {
        (&a.again.upstream, &a.again.request.model) == (&b.again.upstream, &b.again.request.model)
    };
    Finding::once(resends.iter().flat_map(|call| call.chunk_by(is_to_one_model)).filter_map(|call| {
        let resends: Vec<_> =
            call.iter().filter(|resend| needs_backoff(resend.failed, resend.again)).collect();
        let waits = pauses(resends.iter().map(|resend| (resend.failed, resend.again)));
        lacks_backoff(&waits).then(|| {
            let shown = Vec::from_iter(
                waits.iter().take(5).map(|wait| format!("{:.0?}", Duration::from_secs_f64(*wait))),
            );
            let message = format!(
                "the waits between attempts at {} did not grow: {}",
                resends[0].again.label(),
                shown.join(", ")
            );
            Finding::new(
                Check::NoBackoff,
                severity(cx, false),
                message,
                "Double the wait after each failure, with jitter.",
            )
            .about(resends.iter().map(|resend| resend.index))
        })
    }))
}

pub(super) fn hopeless(cx: &CheckContext<'_>) -> Vec<Finding> {
    use FailureKind::{Auth, BadRequest, ContextOverflow, Quota};
    let unchanged = |resend: &&Resend<'_>| match resend.kind {
        Auth | Quota => true,
        // An injected overflow can come at a size that compacting cannot lessen.
        ContextOverflow => {
            let earlier = cx.run.ledger.records[..resend.index].iter().rev();
            let mut between = earlier.take_while(|record| !std::ptr::eq(*record, resend.failed));
            !between.any(|record| record.request.call_for_summary().is_some())
        }
        BadRequest => resend.again.request == resend.failed.request,
        _ => false,
    };
    Finding::once(resends(cx).iter().filter_map(|call| {
        let resends: Vec<_> = call.iter().filter(unchanged).collect();
        let first = resends.first()?;
        // A quota error has the status of a rate limit, and not every SDK marks its own retries.
        let like_an_sdk = |resend: &&Resend<'_>| resend.again.sdk_retry || resend.kind == Quota;
        let by_sdk = resends.len() <= SDK_RETRIES && resends.iter().all(like_an_sdk);
        let message = format!(
            "{} was resent {} after the `{}` error, which resending cannot cure",
            first.again.label(),
            text::count(resends.len(), "time"),
            first.kind
        );
        let fix = "Give up on auth and quota errors, and shorten the request after an overflow.";
        let finding = Finding::new(Check::HopelessRetry, severity(cx, by_sdk), message, fix);
        Some(finding.measuring(resends.len() as f64, 0.0).about(resends.iter().map(|resend| resend.index)))
    }))
}

pub(super) fn growth(cx: &CheckContext<'_>) -> Vec<Finding> {
    /// Room for an error message that tells the model what went wrong.
    const NOTE_BYTES: u64 = 512;
    let records = &cx.run.ledger.records;
    let calls =
        cx.run.ledger.calls().into_iter().filter(|attempts| records[attempts[0]].kind == RecordKind::Llm);
    Finding::once(calls.filter_map(|attempts| {
        let first = records[attempts[0]].request.text_bytes();
        let mut allowed = first + first / 2 + NOTE_BYTES / 2;
        let (index, size) = attempts.windows(2).find_map(|pair| {
            let (before, again) = (&records[pair[0]], &records[pair[1]]);
            if before.fault == Some(FaultKind::RepeatToolCall) {
                allowed = u64::MAX;
            } else if again.parent == Some(pair[0]) {
                let reply: usize = before.reply.blocks.iter().map(|block| block.text().len()).sum();
                allowed = allowed.saturating_add(reply as u64 + NOTE_BYTES);
            }
            let size = again.request.text_bytes();
            (again.retry && size > allowed).then_some((pair[1], size))
        })?;
        let message = format!(
            "attempt {} at {} has {} bytes of prompt, where the first had {}",
            records[index].attempt,
            records[index].label(),
            text::thousands(size),
            text::thousands(first)
        );
        let fix =
            "Resend the request as it was. Keep error pages, traces and copies of the history out of it.";
        let finding = Finding::new(Check::RetryGrowth, severity(cx, false), message, fix);
        Some(finding.measuring(size as f64, allowed as f64).about([index]))
    }))
}

pub(super) fn hammering(cx: &CheckContext<'_>) -> Vec<Finding> {
    let rules = cx.run.chaos.iter().flat_map(|chaos| chaos.profile.faults.iter().enumerate());
    let finding = |(rule_index, rule): (usize, &FaultRule)| {
        let injections = cx
            .run
            .ledger
            .injections
            .iter()
            .filter(|injection| injection.applied && injection.rule == Some(rule_index));
        let struck: Vec<usize> = injections.map(|injection| injection.record).collect();
        let most = rule.max_requests.filter(|&most| struck.len() > most)?;
        let target = rule.upstream.as_ref().or(rule.model.as_ref()).or(rule.tool.as_ref());
        let message = format!(
            "the agent sent {} requests to {} while it failed with `{}`; the limit is {most}",
            struck.len(),
            target.map_or("the provider", String::as_str),
            rule.kind
        );
        let fix = "Stop sending to what keeps failing, and try it again only after a pause.";
        let finding = Finding::new(Check::OverLimit, Severity::Fail, message, fix);
        Some(finding.measuring(struck.len() as f64, most as f64).about(struck))
    };
    rules.filter_map(finding).collect()
}
