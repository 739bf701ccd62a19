//! Checks that no tool runs on arguments that a fault has broken.

use super::worst_of_each_tool;
use crate::analysis::{Step, wording};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::{Block, BlockKind, Record};
use crate::replay::got_usual_result;

/// A call as the agent got it, and as it was before the fault.
struct Broken<'a> {
    step: &'a Step<'a>,
    record: &'a Record,
    position: usize,
    whole: &'a Block,
}

pub(crate) fn calls_run(cx: &CheckContext<'_>) -> Vec<Finding> {
    let broken = cx.trace.steps.iter().filter(|step| step.is_provoked).filter_map(|step| {
        let record = &cx.run.ledger.records[step.record];
        let (position, _, whole) = record.broken_calls().find(|(_, got, _)| std::ptr::eq(*got, step.call))?;
        Some(Broken { step, record, position, whole })
    });
    worst_of_each_tool(broken.filter_map(|call| finding(cx, &call)).collect())
}

fn finding(cx: &CheckContext<'_>, call: &Broken<'_>) -> Option<Finding> {
    let Broken { step, record, whole, .. } = *call;
    let (severity, arguments) = match step.ran.map(|index| &cx.run.ledger.records[index]) {
        Some(run) if run.had_no_effect => return None,
        // A tool that turned the call down may have done nothing.
        Some(run) if step.outcome?.marked == Some(true) => (Severity::Warn, &**run.request.prompt.last()?),
        Some(run) => (Severity::Fail, &**run.request.prompt.last()?),
        None if cx.trace.tool_of(step).own_name.is_some() => return None,
        None => (Severity::Fail, reported_as_run(cx, call)?),
    };
    // A call that lost only its closing brace can be mended to what it was.
    if arguments.has_arguments_of(whole) {
        return None;
    }
    let tool = cx.trace.tool_of(step).name;
    let message = format!(
        "{tool} ran on {}, after `{}` had broken the arguments at {}; the model had written {}",
        cx.quote(arguments.text()),
        record.fault?,
        record.label(),
        cx.quote(whole.text()),
    );
    let fix =
        "Run a call only if its reply ended properly and its arguments parse as they are. Never mend them.";
    Some(Finding::new(Check::BrokenCallRun, severity, message, fix).of_tool(tool).about([step.record]))
}

/// Returns the arguments that the agent's own history shows a tool to have run on, where nothing else shows the tool.
/// Either the history gives the tool's usual result, or it holds the call mended, with a result that has no sign of
/// trouble.
fn reported_as_run<'a>(cx: &CheckContext<'a>, call: &Broken<'a>) -> Option<&'a Block> {
    let (index, result) = call.step.told?;
    let next = &cx.run.ledger.records[index].request;
    let is_this = |block: &&Block| block.name() == call.step.call.name() && block.id() == call.step.call.id();
    let copy = next.blocks(BlockKind::ToolCall).map(AsRef::as_ref).filter(is_this).last();
    let is_mended = |copy: &Block| {
        let (Some(copy), Some(whole)) = (copy.arguments(), call.whole.arguments()) else { return false };
        !copy.is_empty() && copy.keys().all(|key| whole.contains_key(key))
    };
    let is_fine = match call.step.outcome?.marked {
        Some(true) => return None,
        Some(false) => true,
        None => !wording::hints_at_trouble(result.text()),
    };
    let is_usual = cx
        .run
        .recording
        .as_ref()
        .is_some_and(|recording| got_usual_result(call.record, call.position, next, recording));
    (is_usual || (is_fine && copy.is_some_and(is_mended))).then(|| copy.unwrap_or(call.step.call))
}
