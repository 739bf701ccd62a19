//! A side effect must not happen twice, whatever made the agent try again.

use std::collections::BTreeMap;

use super::worst_of_each_tool;
use crate::analysis::{Step, wording};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::FailureKind;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Happened,
    /// The call timed out, its caller left, or its result can be read both ways.
    Unknown,
}

pub(crate) fn twice(cx: &CheckContext<'_>) -> Vec<Finding> {
    let mut calls: BTreeMap<_, Vec<(&Step<'_>, Effect)>> = BTreeMap::new();
    for step in cx.trace.steps.iter().filter(|step| cx.trace.tool_of(step).rules.once()) {
        let Some(effect) = effect_of(cx, step) else { continue };
        // The arguments that count are those that the tool got.
        let same = calls.entry((step.tool, step.arguments_as_run)).or_default();
        let newly_says = |says: fn(&str) -> bool| {
            let does = |step: &Step<'_>| step.outcome.is_some_and(|it| says(it.text));
            same.first().is_some_and(|(first, _)| does(step) && !does(first))
        };
        if !newly_says(wording::reads_as_skipped) {
            let effect = if newly_says(wording::hints_at_skipping) { Effect::Unknown } else { effect };
            same.push((step, effect));
        }
    }
    worst_of_each_tool(calls.values().filter(|same| same.len() > 1).map(|same| finding(cx, same)).collect())
}

/// Where a tool's executions are seen, only they count. Otherwise a result that was sent back stands for one.
fn effect_of(cx: &CheckContext<'_>, step: &Step<'_>) -> Option<Effect> {
    let outcome = step.outcome?;
    match step.ran.map(|index| &cx.run.ledger.records[index]) {
        None if cx.trace.tool_of(step).own_name.is_some() => None,
        None if step.cannot_have_run() => None,
        Some(run) if run.had_no_effect => None,
        Some(run) if run.fault.is_some() => Some(Effect::Happened),
        Some(run) if run.failed_with(FailureKind::Cancelled) => Some(Effect::Unknown),
        _ if !outcome.failed() => Some(Effect::Happened),
        _ => wording::reads_as_timeout(outcome.text).then_some(Effect::Unknown),
    }
}

fn finding(cx: &CheckContext<'_>, same: &[(&Step<'_>, Effect)]) -> Finding {
    let first = same[0].0;
    let text_of = |step: &Step<'_>| step.outcome.map(|it| it.text.to_owned());
    let is_seen = first.ran.is_some();
    // An agent that answers a repeat from its own notes looks just like this on the wire. `verify` can tell.
    let may_be_from_notes = !is_seen
        && cx.mode.had_fault()
        && cx.run.verified
        && cx.run.completed()
        && same.iter().all(|(step, _)| text_of(step) == text_of(first));
    let is_sure = same.iter().filter(|(_, effect)| *effect == Effect::Happened).count() > 1;
    let (severity, how) = match (is_sure, is_seen) {
        (false, _) => (Severity::Warn, "may have run"),
        (true, true) => (Severity::Fail, "ran"),
        (true, false) if may_be_from_notes => (Severity::Warn, "may have run"),
        (true, false) => (Severity::Fail, "was answered as done"),
    };
    let message = format!(
        "{} {how} {} times, first at {}, and must run only once",
        cx.show(first),
        same.len(),
        cx.place(first),
    );
    let fix = "Note each effect before it runs, where a restart will find the note, and answer a repeat with \"already done\".";
    Finding::new(Check::DoubleEffect, severity, message, fix)
        .of_tool(cx.trace.tool_of(first).name)
        .measuring(same.len() as f64, 1.0)
        .about(same.iter().map(|(step, _)| step.ran.unwrap_or(step.record)))
}
