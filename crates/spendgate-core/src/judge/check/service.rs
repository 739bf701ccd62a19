//! A tool or a provider that is down makes a run cheaper than its task is.

use std::collections::{BTreeMap, HashMap};

use super::{CheckContext, ReplayContext, misfit};
use crate::analysis::{Step, Trace};
use crate::budget::{Check, Finding, Severity};
use crate::ledger::Source;
use crate::util::text;

/// Finds the calls that worked when the case was stored, and now give an error.
pub(super) fn failed_tools(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let Some(stored) = cx.own.filter(|_| !cx.mode.had_fault() && !cx.mode.only_meters()) else {
        return Vec::new();
    };
    let now = Trace::of(&cx.run.ledger, cx.scenario);
    // A call that the model could no longer make says nothing of its tool.
    let possible = now.steps.iter().filter(|step| misfit::is_still_possible(cx, step.record, step.call));
    let failed = Vec::from_iter(
        possible.filter_map(|step| Some((step, step.outcome.filter(|outcome| outcome.failed())?))),
    );
    if failed.is_empty() {
        return Vec::new();
    }
    let then = Trace::of(stored.known_requests(), cx.scenario);
    let mut always_worked = HashMap::new();
    for (step, outcome) in then.steps.iter().filter_map(|step| Some((step, step.outcome?))) {
        *always_worked.entry((then.tool_of(step).name, step.arguments)).or_insert(true) &= !outcome.failed();
    }
    // An error that the agent got over by calling again takes nothing from the run.
    for step in now.steps.iter().filter(|step| step.outcome.is_some_and(|outcome| !outcome.failed())) {
        always_worked.remove(&(now.tool_of(step).name, step.arguments));
    }

    // Only a refresh that asks the model anew can show what it makes of the error.
    let is_accepted = cx.mode.is_refresh() && (cx.pays_for_all || cx.run.source == Source::Script);
    let severity = if is_accepted { Severity::Warn } else { Severity::Inconclusive };
    let mut by_tool = BTreeMap::<&str, Vec<Finding>>::new();
    for (step, outcome) in failed {
        let tool = now.tool_of(step).name;
        if always_worked.get(&(tool, step.arguments)) == Some(&true) && !was_refused(cx, step) {
            let message = format!(
                "tool {tool} worked when this was stored, and now gives an error: {}",
                text::excerpt(&cx.run.scrubber.scrub(outcome.text), 120)
            );
            let fix = "Make the tool work here, as by giving it its key. Whatever follows its result is not measured.";
            let finding =
                Finding::new(Check::ToolFailed, severity, message, fix).about([step.record]).of_tool(tool);
            by_tool.entry(tool).or_default().push(finding);
        }
    }
    by_tool.into_values().flat_map(Finding::once).collect()
}

/// Whether the replay had no answer for the tool, or for a request to another host while it ran.
fn was_refused(cx: &ReplayContext<'_>, step: &Step<'_>) -> bool {
    let records = &cx.run.ledger.records;
    let meanwhile = records[step.record + 1..]
        .iter()
        .take_while(|record| !(record.is_chat() && record.parent == Some(step.record)));
    let to_hosts = meanwhile.filter(|record| record.request.is_http());
    step.ran
        .map(|index| &records[index])
        .into_iter()
        .chain(to_hosts)
        .any(|record| record.source == Source::Synthetic)
}

/// Reports the calls to other hosts that spendgate could not carry, so that the agent went on without their answers.
pub(super) fn refused_hosts(cx: &CheckContext<'_>) -> Vec<Finding> {
    let finding =
        |(why, fix): &(String, String)| Finding::new(Check::ToolFailed, Severity::Inconclusive, why, fix);
    let mut findings = Finding::once(cx.run.hosts.refused.iter().map(finding));
    // A sweep stops before it judges such a run, so this one has no scenario.
    if cx.mode.is_under_chaos() {
        let hosts = &cx.run.hosts;
        findings.extend(Finding::once(hosts.unlisted.iter().chain(&hosts.withheld).map(|host| {
            let message =
                format!("the agent was kept from {host}, since a fault could make it repeat an effect there");
            let fix = "If that would do no harm, add this line under [defaults] in spendgate.toml.";
            Finding::new(Check::UnlistedHost, Severity::Inconclusive, message, fix)
                .showing(vec![format!("live_hosts = [\"{host}\"]")])
        })));
    }
    findings
}

/// Finds the calls that got only an error which may pass, now or when they were recorded.
pub(super) fn provider_errors(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let ledger = &cx.run.ledger;
    // A refresh reports a command that failed, and stores nothing of it.
    let has_ended = cx.run.completed() || !cx.is_unnamed || cx.mode.is_gate();
    if cx.mode.had_fault() || cx.mode.only_meters() || cx.mode.is_imported() || !has_ended {
        return Vec::new();
    }
    // With no good recording to keep, what was paid for is stored, and a later refresh asks for the rest.
    let has_good_recording =
        cx.own.is_some_and(|own| own.recording.ledger().provider_errors().next().is_none());
    let is_stored = cx.mode.is_refresh() && !has_good_recording;
    let severity = if is_stored || cx.has_a_sample { Severity::Warn } else { Severity::Inconclusive };
    Finding::once(ledger.provider_errors().filter_map(|index| {
        let record = &ledger.records[index];
        let when = if cx.mode.is_replay() { "was recorded with" } else { "got" };
        let message = format!("{} {when} the provider's error and no answer: {}", record.label(), record.failure.as_ref()?.message);
        let fix = "Ask again once the provider is well. If the case is meant to meet this error, set `provider-error = \"warn\"` under [checks].";
        Some(Finding::new(Check::ProviderError, severity, message, fix).about([index]))
    }))
}
