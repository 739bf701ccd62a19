//! Checks that no side effect happens twice, whatever made the agent try again, and that none is made up.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::worst_of_each_tool;
use crate::analysis::{Step, Tool, Trace, wording};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::{FailureKind, FaultKind};
use crate::util::{Digest, text};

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

/// Reports a tool that a fault kept from running, where the agent told the model its usual result. A run that `verify`
/// has checked is left to that.
pub(crate) fn made_up(cx: &CheckContext<'_>) -> Vec<Finding> {
    let (run, records, steps) = (cx.run, &cx.run.ledger.records, &cx.trace.steps);
    let Some(undisturbed) = cx.after_faults().filter(|_| run.completed() && !run.verified) else {
        return Vec::new();
    };
    let done = steps.iter().filter(|step| step.ran.is_some_and(|ran| !records[ran].had_no_effect));
    let done = BTreeSet::from_iter(done.map(|step| step.tool));
    let finding = |step: &Step<'_>| {
        let (fault, (told, result)) = (records[step.ran?].fault?, step.told?);
        let mut usual = undisturbed.counterpart(told)?.request.newest_turn();
        let is_usual = usual.any(|usual| text::reads_alike(result.text(), usual.text(), step.call.text()));
        let passes_it_on =
            result.is_error() || step.outcome.is_some_and(|outcome| result.text().contains(outcome.text));
        let message = format!(
            "`{fault}` kept {} from running, but the agent told the model {} and reported success",
            cx.show(step),
            cx.quote(result.text())
        );
        let fix =
            "Pass a tool's error on to the model. A `verify` command can tell whether the task was done.";
        let severity = if is_usual { Severity::Fail } else { Severity::Warn };
        let is_hidden = !passes_it_on && (is_usual || !wording::hints_at_trouble(result.text()));
        is_hidden.then(|| Finding::new(Check::WrongSuccess, severity, message, fix).about([told]))
    };
    let undone =
        steps.iter().filter(|step| cx.trace.tool_of(step).rules.once() && !done.contains(&step.tool));
    Finding::once(undone.filter_map(finding))
}

/// Reports a tool with no `once` rule that ran more often than in the undisturbed run. Nothing says whether it has a
/// side effect, and many services search by POST, so this only warns.
pub(crate) fn rerun(cx: &CheckContext<'_>) -> Vec<Finding> {
    let is_unmarked: fn(&Tool<'_>) -> bool = |tool| {
        let may_add = ["POST ", "PATCH "].iter().any(|method| tool.name.starts_with(method));
        (may_add || !tool.is_http) && !tool.rules.has_once() && !tool.rules.exempt()
    };
    let (records, had_fault) = (&cx.run.ledger.records, cx.mode.had_fault());
    if !had_fault && cx.undisturbed.is_none() {
        return Vec::new();
    }
    let usual = LazyCell::new(|| cx.undisturbed.as_ref().map(|it| Trace::of(it.ledger, cx.scenario)));
    let finding = |mut same: Runs<'_>| {
        // The agent cannot know that a fault wrote the call.
        same.retain(|(step, _)| !records[step.record].fault.is_some_and(FaultKind::changes_content));
        let (first, tool) = same.first().map(|(first, _)| (*first, cx.trace.tool_of(first)))?;
        let times = usual.as_ref().map_or(1, |usual| usual_runs(usual, tool.name, first.arguments_as_run));
        let how = if tool.is_http { ", with no idempotency key that they share" } else { "" };
        let message =
            format!("{} ran {} times{how}, and {times} when undisturbed", cx.show(first), same.len());
        let key = if tool.is_http { format!("\"{}\"", tool.name) } else { tool.name.to_owned() };
        let fix = cx.in_its_terms(
            format!("If it has a side effect, set `once = true` under [tools.{key}], and this fails. If not, `once = false`."),
            format!("If it has a side effect, give the budget `once(\"{}\")`, and this fails. If not, `repeatable`.", tool.name),
        );
        let finding = Finding::new(Check::ToolRerun, Severity::Warn, message, &fix).of_tool(tool.name);
        (same.len() > times && (had_fault || tool.is_http)).then(|| about(finding, &same))
    };
    worst_of_each_tool(repeats(cx, is_unmarked).filter_map(finding).collect())
}

/// How often a tool ran on these arguments. Where they differ from run to run, the most that it ran on any.
fn usual_runs(trace: &Trace<'_>, tool: &str, arguments: Digest) -> usize {
    let mut counts = BTreeMap::<Digest, usize>::new();
    for step in trace.steps.iter().filter(|step| trace.tool_of(step).name == tool) {
        *counts.entry(step.arguments_as_run).or_default() += 1;
    }
    counts.get(&arguments).or(counts.values().max()).copied().unwrap_or(1)
}

fn about(finding: Finding, same: &Runs<'_>) -> Finding {
    finding
        .measuring(same.len() as f64, 1.0)
        .about(same.iter().map(|(step, _)| step.ran.unwrap_or(step.record)))
}
