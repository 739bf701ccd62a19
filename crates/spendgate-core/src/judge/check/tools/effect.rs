//! Checks that no side effect happens twice, whatever made the agent try again, and that none is made up.

use std::collections::{BTreeMap, BTreeSet};

use super::worst_of_each_tool;
use crate::analysis::{Step, Tool, wording};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::{FailureKind, Record, RecordKind};
use crate::replay::got_usual_result;
use crate::util::text;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Happened,
    /// The call timed out, its caller left, or only its wording says that nothing was done.
    Unknown,
}

type Runs<'a> = Vec<(&'a Step<'a>, Effect)>;

/// Returns the calls that may have had an effect more than once, of the tools that are `chosen`.
fn repeats<'a>(cx: &CheckContext<'a>, chosen: fn(&Tool<'_>) -> bool) -> impl Iterator<Item = Runs<'a>> {
    let mut calls: BTreeMap<_, Runs<'a>> = BTreeMap::new();
    for step in cx.trace.steps.iter().filter(|step| chosen(cx.trace.tool_of(step))) {
        // The arguments that count are those that the tool got.
        let same = calls.entry((step.tool, step.arguments_as_run)).or_default();
        let first = same.first().and_then(|(first, _)| first.own_outcome()).map(|outcome| outcome.text);
        let key = |step: &Step<'_>| cx.run.ledger.records[step.record].idempotency_key;
        if key(step).is_none() || same.iter().all(|(earlier, _)| key(earlier) != key(step)) {
            same.extend(effect_of(cx, step, first).map(|effect| (step, effect)));
        }
    }
    calls.into_values().filter(|same| same.len() > 1)
}

/// Judges whether a call had its effect. Where a tool's executions are seen, only they count. Otherwise a result
/// that was sent back stands for one. Only a fact can rule an effect out. `first` is the result of the first such
/// call, if this is a repeat.
fn effect_of(cx: &CheckContext<'_>, step: &Step<'_>, first: Option<&str>) -> Option<Effect> {
    let (outcome, tool) = (step.own_outcome()?, cx.trace.tool_of(step));
    let skipped = tool.rules.says_skipped(outcome.text);
    let may_have_failed = outcome.marked.is_none() && wording::hints_at_trouble(outcome.text);
    let may_be_skipped = skipped.is_none()
        && first.is_some_and(|first| {
            wording::hints_at_skipping(outcome.text) && !wording::hints_at_skipping(first)
        });
    match step.ran.map(|index| &cx.run.ledger.records[index]) {
        None if tool.own_name.is_some() || step.cannot_have_run() => None,
        Some(run) if run.had_no_effect => None,
        Some(run) if run.failed_with(FailureKind::Cancelled) && step.lost.is_none() => Some(Effect::Unknown),
        _ if skipped == Some(true) => None,
        _ if outcome.marked == Some(true) => {
            wording::reads_as_timeout(outcome.text).then_some(Effect::Unknown)
        }
        _ if may_have_failed || may_be_skipped => Some(Effect::Unknown),
        _ => Some(Effect::Happened),
    }
}

pub(crate) fn twice(cx: &CheckContext<'_>) -> Vec<Finding> {
    worst_of_each_tool(repeats(cx, |tool| tool.rules.once()).map(|same| double_effect(cx, &same)).collect())
}

fn double_effect(cx: &CheckContext<'_>, same: &Runs<'_>) -> Finding {
    let first = same[0].0;
    let (tool, is_seen) = (cx.trace.tool_of(first), first.ran.is_some());
    let happened = same.iter().filter(|(_, effect)| *effect == Effect::Happened);
    let results = Vec::from_iter(happened.filter_map(|(step, _)| step.own_outcome()));
    // Of two unmarked results that say different things, one may be an error in words that we do not know.
    let is_written = results
        .iter()
        .all(|result| result.marked.is_some() || tool.rules.says_skipped(result.text).is_some());
    let are_alike =
        || results.windows(2).any(|pair| text::reads_alike(pair[1].text, pair[0].text, first.call.text()));
    // An agent that answers a repeat from its own notes looks just like this on the wire. `verify` can tell.
    let may_be_from_notes = cx.mode.had_fault()
        && cx.run.verified
        && cx.run.completed()
        && results.windows(2).all(|pair| pair[0].text == pair[1].text);
    let is_repeated = results.len() > 1;
    let (severity, how) = if is_repeated && is_seen {
        (Severity::Fail, "ran")
    } else if is_repeated && !may_be_from_notes && (is_written || are_alike()) {
        (Severity::Fail, "was answered as done")
    } else {
        (Severity::Warn, "may have run")
    };
    let message = format!(
        "{} {how} {} times, first at {}, and must run only once",
        cx.show(first),
        same.len(),
        cx.place(first)
    );
    let fix = match severity {
        _ if tool.is_http => {
            "Send one idempotency key with every try, or look whether the first was done before you try again."
        }
        Severity::Warn => {
            "Say which results mean no effect, with `failed_if` and `skipped_if` under the tool's rules."
        }
        _ => {
            "Note each effect before it runs, where a restart will find the note. Answer a repeat with \"already done\", and put that in `skipped_if`."
        }
    };
    about(Finding::new(Check::DoubleEffect, severity, message, fix).of_tool(tool.name), same)
}

/// Reports a tool that a fault kept from running, where the agent hid that from the model. A run that `verify` has
/// checked is left to that.
pub(crate) fn made_up(cx: &CheckContext<'_>) -> Vec<Finding> {
    let (run, records, steps) = (cx.run, &cx.run.ledger.records, &cx.trace.steps);
    if !run.completed() || run.verified || !run.had_fault() {
        return Vec::new();
    }
    let done = steps.iter().filter(|step| step.ran.is_some_and(|ran| !records[ran].had_no_effect));
    let done = BTreeSet::from_iter(done.map(|step| step.tool));
    let finding = |step: &Step<'_>| {
        let (fault, (told, result)) = (records[step.ran?].fault?, step.told?);
        let asking = &records[step.record];
        let position = asking.reply.tool_calls().position(|call| std::ptr::eq(&**call, step.call))?;
        let is_usual = run
            .recording
            .as_ref()
            .is_some_and(|recording| got_usual_result(asking, position, &records[told].request, recording));
        let passes_it_on = result.is_error()
            || wording::hints_at_trouble(result.text())
            || step.outcome.is_some_and(|outcome| result.text().contains(outcome.text));
        let message = format!(
            "`{fault}` kept {} from running, but the agent told the model {} and reported success",
            cx.show(step),
            cx.quote(result.text())
        );
        let fix =
            "Pass a tool's error on to the model. A `verify` command can tell whether the task was done.";
        let severity = if is_usual { Severity::Fail } else { Severity::Warn };
        (!passes_it_on).then(|| Finding::new(Check::WrongSuccess, severity, message, fix).about([told]))
    };
    let undone =
        steps.iter().filter(|step| cx.trace.tool_of(step).rules.once() && !done.contains(&step.tool));
    Finding::once(undone.filter_map(finding))
}

/// Reports a tool with no `once` rule that ran again after a fault. Nothing says whether it has a side effect, so
/// this only warns.
pub(crate) fn rerun(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let Some(struck) = records.iter().position(|record| record.fault.is_some()) else { return Vec::new() };
    let finding = |same: Runs<'_>| {
        let (first, again) = (same[0].0, same[same.len() - 1].0);
        let (earlier, later) = (&records[first.record], &records[again.record]);
        // The model was asked again for a reply that the agent had already acted on.
        let is_restart = if again.was_asked() {
            earlier.is_good() && (earlier.kind, earlier.call) == (later.kind, later.call)
        } else {
            let recorded =
                cx.run.recording.iter().flat_map(|recording| recording.ledger().of_kind(later.kind));
            !later.retry
                && cx.run.recording.is_some()
                && recorded.filter(|exchange| exchange.call == later.call).count() < same.len()
        };
        let tool = cx.trace.tool_of(first).name;
        let message = format!(
            "after the fault the agent started again, and {} ran {} times",
            cx.show(first),
            same.len()
        );
        let fix = format!(
            "If it has a side effect, set `once = true` under [tools.{tool}], and this fails. If not, `once = false`."
        );
        let finding = Finding::new(Check::ToolRerun, Severity::Warn, message, &fix).of_tool(tool);
        (is_restart && first.record < struck && again.record > struck).then(|| about(finding, &same))
    };
    let unmarked = repeats(cx, |tool| !tool.is_http && !tool.rules.has_once() && !tool.rules.exempt());
    worst_of_each_tool(unmarked.filter_map(finding).collect())
}

/// Reports a POST or a PATCH with no `once` rule that another host got more often than when it was recorded. Many
/// services search by POST, so this only warns.
pub(crate) fn resent(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let finding = |same: Runs<'_>| {
        let (first, tool) = (same[0].0, cx.trace.tool_of(same[0].0).name);
        let is_recorded = |exchange: &&Record| exchange.call == records[first.record].call;
        let usual = match &cx.run.recording {
            Some(recording) => recording.ledger().of_kind(RecordKind::Tool).filter(is_recorded).count(),
            None if cx.mode.had_fault() => 1,
            None => return None,
        };
        let message = format!(
            "{} was sent {} times, with no idempotency key that they share",
            cx.show(first),
            same.len()
        );
        let fix = format!(
            "If it has a side effect, set `once = true` under [tools.\"{tool}\"], and this fails. If not, `once = false`."
        );
        let finding = Finding::new(Check::ToolRerun, Severity::Warn, message, &fix).of_tool(tool);
        (same.len() > usual).then(|| about(finding, &same))
    };
    let writes = repeats(cx, |tool| {
        let may_add = ["POST ", "PATCH "].iter().any(|method| tool.name.starts_with(method));
        tool.is_http && may_add && !tool.rules.has_once() && !tool.rules.exempt()
    });
    worst_of_each_tool(writes.filter_map(finding).collect())
}

fn about(finding: Finding, same: &Runs<'_>) -> Finding {
    finding
        .measuring(same.len() as f64, 1.0)
        .about(same.iter().map(|(step, _)| step.ran.unwrap_or(step.record)))
}
