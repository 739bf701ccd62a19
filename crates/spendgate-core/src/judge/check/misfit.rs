//! Finds a recorded reply that breaks a schema which has changed since. What the model would write now is not known.

use super::{ReplayContext, how_to_record};
use crate::budget::{Check, Finding, Severity};
use crate::ledger::{Block, BlockKind, Record, Request, Stop};
use crate::util::{ARGUMENT_KEYS, Schema};

pub(super) fn replies(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let Some(recording) = &cx.run.recording else { return Vec::new() };
    if !cx.mode.must_follow_recording() {
        return Vec::new();
    }
    Finding::once(cx.run.ledger.records.iter().enumerate().filter_map(|(index, record)| {
        let exchange = &recording.exchanges()[record.fit.exchange()?];
        let of_calls = || {
            exchange.reply.tool_calls().find_map(|call| {
                Some((format!("schema of tool {}", call.name()?), of_call(call, &exchange.request, &record.request)?))
            })
        };
        let (schema, how) = of_text(exchange, &record.request).map(|how| ("output schema".into(), how)).or_else(of_calls)?;
        let message = format!(
            "the recorded reply to {} does not fit the new {schema} ({how}), and a replay cannot know what the model would write",
            record.label()
        );
        Some(Finding::new(Check::StaleRecording, Severity::Inconclusive, message, how_to_record(cx.scenario)).about([index]))
    }))
}

/// Whether the model could still make a call that the reply to request `index` has: its tool is still offered, and it
/// fits that tool's schema as well as it did.
pub(super) fn is_still_possible(cx: &ReplayContext<'_>, index: usize, call: &Block) -> bool {
    let record = &cx.run.ledger.records[index];
    let Some((recording, exchange)) = cx.run.recording.as_ref().zip(record.fit.exchange()) else {
        return true;
    };
    let (old, new) = (&recording.exchanges()[exchange].request, &record.request);
    !call.name().is_some_and(|tool| is_withdrawn(tool, old, new)) && of_call(call, old, new).is_none()
}

pub(super) fn is_withdrawn(tool: &str, old: &Request, new: &Request) -> bool {
    let offers =
        |request: &Request| request.blocks(BlockKind::ToolDefinition).any(|block| block.name() == Some(tool));
    offers(old) && !offers(new)
}

/// Returns how a recorded call breaks its tool's schema in `new`, where it did not in `old`.
pub(super) fn of_call(call: &Block, old: &Request, new: &Request) -> Option<String> {
    let (old, new) = changed_definition(call.name()?, old, new)?;
    let arguments = Some(call.text().trim()).filter(|text| !matches!(*text, "" | "null")).unwrap_or("{}");
    let schema = |definition: &Block| Schema::of_definition(definition.text(), ARGUMENT_KEYS)?.ok();
    schema(new)?.new_breach(&serde_json::from_str(arguments).ok()?, old.and_then(schema).as_deref())
}

fn of_text(exchange: &Record, new: &Request) -> Option<String> {
    let (old, new) = changed_definition(Request::OUTPUT_SCHEMA, &exchange.request, new)?;
    // A schema binds only the final answer.
    let reply = &exchange.reply;
    if !exchange.is_good() || reply.stop != Stop::Done || reply.tool_calls().next().is_some() {
        return None;
    }
    // Some models put their thoughts before the JSON, or a code fence around it.
    let text = reply.text();
    let answer = text.rsplit("</think>").next().unwrap_or_default().trim().trim_matches('`');
    match (serde_json::from_str(answer.trim_start_matches("json")), Schema::of_reply(new.text())) {
        (Err(_), _) => old.is_none().then(|| "it is not JSON".into()),
        (Ok(_), None) => Some("the schema cannot be checked".into()),
        (Ok(answer), Some(new)) => {
            new.new_breach(&answer, old.and_then(|definition| Schema::of_reply(definition.text())).as_ref())
        }
    }
}

/// Returns the definitions of this name, if `new` has one that `old` does not.
fn changed_definition<'a>(
    name: &str,
    old: &'a Request,
    new: &'a Request,
) -> Option<(Option<&'a Block>, &'a Block)> {
    let find = |request: &'a Request| {
        request.blocks(BlockKind::ToolDefinition).find(|block| block.name() == Some(name))
    };
    let (old, new) = (find(old), find(new)?);
    old.is_none_or(|old| old.digest() != new.digest()).then_some((old.map(AsRef::as_ref), new))
}
