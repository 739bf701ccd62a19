//! How an agent retries, as seen on the wire.

use std::time::Duration;

use super::CheckContext;
use crate::budget::{Check, Finding, Severity};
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
        self.again.started.saturating_sub(self.failed.ended)
    }
}

/// Each call's resends. Going to another model or upstream is failover, and a restart is no resend.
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

/// Only a fault that we injected is a fair test, and what an official SDK does by itself only warns.
fn severity(cx: &CheckContext<'_>, by_sdk: bool) -> Severity {
    if cx.mode.had_fault() && !by_sdk { Severity::Fail } else { Severity::Warn }
}

pub(super) fn storm(cx: &CheckContext<'_>) -> Vec<Finding> {
    // In a gate, `retries` limits the whole run.
    let applies = cx.mode.is_under_chaos() || cx.mode.only_meters();
    let Some(allowed) = cx.scenario.most_retries().filter(|_| applies) else { return Vec::new() };
    let records = &cx.run.ledger.records;
    Finding::once(cx.run.ledger.calls().into_iter().filter_map(|attempts| {
        // An agent cannot know that a model's repeated tool call is a fault.
        let unknowing =
            |index: usize| matches!(records[index].fault, Some(FaultKind::RepeatToolCall | FaultKind::Kill));
        let retries =
            attempts.windows(2).filter(|pair| records[pair[1]].retry && !unknowing(pair[0])).count();
        let stopped = attempts.iter().any(|&index| records[index].failed_with(FailureKind::Refused));
        (retries as f64 > allowed).then(|| {
            let message = format!(
                "{} was retried {}{}; the limit is {allowed}",
                records[attempts[0]].label(),
                text::count(retries, "time"),
                if stopped { ", and was refused to end it" } else { "" },
            );
            let fix = "Cap the attempts in one place. A retry loop around an SDK multiplies the SDK's own.";
            Finding::new(Check::RetryStorm, severity(cx, false), message, fix)
                .measuring(retries as f64, allowed)
                .about(attempts)
        })
    }))
}

pub(super) fn ignored_waits(cx: &CheckContext<'_>) -> Vec<Finding> {
    Finding::once(resends(cx).iter().flatten().filter_map(|resend| {
        let (asked, waited) = (resend.failed.failure.as_ref()?.retry_after?, resend.wait());
        // Timers may fire a little early.
        (waited + Duration::from_millis(2) < asked.mul_f64(0.95)).then(|| {
            let message = format!(
                "{} was told to wait {asked:?}, and was resent after {waited:.0?}",
                resend.again.label()
            );
            let fix = "Wait as long as the Retry-After header says.";
            Finding::new(Check::RetryAfterIgnored, severity(cx, resend.again.sdk_retry), message, fix)
                .measuring(waited.as_secs_f64(), asked.as_secs_f64())
                .about([resend.index])
        })
    }))
}

pub(super) fn no_backoff(cx: &CheckContext<'_>) -> Vec<Finding> {
    let needs_backoff = |resend: &&Resend<'_>| {
        use FailureKind::{Overloaded, RateLimit, Server, Unreachable};
        let told_how_long =
            resend.failed.failure.as_ref().is_some_and(|failure| failure.retry_after.is_some());
        let transient = matches!(resend.kind, RateLimit | Overloaded | Server | Unreachable);
        transient && !told_how_long && !resend.again.sdk_retry
    };
    Finding::once(resends(cx).iter().filter_map(|call| {
        let resends: Vec<_> = call.iter().filter(needs_backoff).collect();
        let waits: Vec<f64> = resends.iter().map(|resend| resend.wait().as_secs_f64()).collect();
        lacks_backoff(&waits).then(|| {
            let shown: Vec<_> =
                resends.iter().take(5).map(|resend| format!("{:.0?}", resend.wait())).collect();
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

/// Jitter can make any one wait shorter than the last, so only waits that are tiny or all alike count.
fn lacks_backoff(waits: &[f64]) -> bool {
    let [first, .., last] = *waits else { return false };
    let (least, most) =
        waits.iter().fold((f64::MAX, 0.0_f64), |(least, most), &wait| (least.min(wait), most.max(wait)));
    let grows = last > 1.5 * first && last - first > 0.008;
    let alike = most - least <= if waits.len() > 2 { 0.15 * most } else { 0.05 * most };
    !grows && (most < 0.05 || alike)
}

pub(super) fn hopeless(cx: &CheckContext<'_>) -> Vec<Finding> {
    use FailureKind::{Auth, BadRequest, ContextOverflow, Quota};
    let unchanged = |resend: &&Resend<'_>| match resend.kind {
        Auth | Quota | ContextOverflow => true,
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
            "{} was resent {} after a `{}` error, which resending cannot cure",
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
        let strikes = cx.run.ledger.strikes.iter().filter(|it| it.applied && it.rule == Some(rule_index));
        let struck: Vec<usize> = strikes.map(|strike| strike.record).collect();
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

#[cfg(test)]
mod tests {
    use super::lacks_backoff;

    #[test]
    fn tiny_or_fixed_waits_lack_backoff_and_jittered_ones_do_not() {
        for waits in [&[0.001, 0.003][..], &[0.5, 0.502], &[1.0, 1.1, 1.02]] {
            assert!(lacks_backoff(waits), "{waits:?}");
        }
        for waits in [&[0.0][..], &[0.011, 0.021], &[0.4, 0.3, 1.7], &[0.45, 0.2]] {
            assert!(!lacks_backoff(waits), "{waits:?}");
        }
    }
}
