//! The calls that a tool layer or an MCP relay saw, joined to those that models asked for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::Hash;

use super::{Outcome, Step, Trace, arguments_digest};
use crate::ledger::{Block, BlockKind, FailureKind, Record, RecordKind, own_names};

pub(super) fn add<'a>(trace: &mut Trace<'a>, records: &'a [Record]) {
    let seen = records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Tool);
    let mut runs: Vec<(usize, &Block)> = seen
        .filter_map(|(index, record)| Some((index, &**record.request.blocks(BlockKind::ToolCall).last()?)))
        .collect();
    if runs.is_empty() {
        return;
    }
    let name_of = |index: usize| records[index].request.target();
    let own = own_names(trace.tools.iter().map(|tool| tool.name), runs.iter().map(|run| name_of(run.0)));
    trace.tools.iter_mut().for_each(|tool| tool.own_name = own.get(tool.name).copied());

    let Trace { steps, tools, .. } = trace;
    let own_name = |step: &Step<'_>| tools[step.tool].own_name.unwrap_or_default();
    let told = |step: &Step<'_>| step.told.map(|(by, _)| by);
    join(
        steps,
        &mut runs,
        |step| (own_name(step), step.arguments),
        |index, call| (name_of(index), arguments_digest(call)),
        told,
    );
    // An agent may fill in defaults before it runs a call. It has thrown a broken reply away once it has a whole one.
    let replaced = |step: &Step<'_>| {
        let broken = Some(&records[step.record]).filter(|record| !record.is_good())?;
        let is_whole =
            |again: &Record| (again.kind, again.call) == (broken.kind, broken.call) && again.is_good();
        (step.record..records.len()).find(|&index| is_whole(&records[index]))
    };
    join(steps, &mut runs, own_name, |index, _| name_of(index), |step| told(step).or_else(|| replaced(step)));

    let asked_as: HashMap<&str, usize> =
        tools.iter().enumerate().filter_map(|(index, tool)| Some((tool.own_name?, index))).collect();
    let is_struck = |step: &&Step<'_>| step.ran.is_some_and(|ran| records[ran].fault.is_some());
    let struck = trace.steps.iter().filter(is_struck);
    let struck =
        Vec::from_iter(struck.filter_map(|step| Some((step.ran?, step.call, step.arguments_as_run))));
    for (index, call) in runs {
        let tool = asked_as.get(name_of(index)).copied().unwrap_or_else(|| trace.tool_named(name_of(index)));
        trace.tools[tool].own_name = Some(name_of(index));
        let mut step = Step { ran: Some(index), ..Step::new(tool, call, index) };
        // A resend is the same call, though the agent adds something else to it, such as a fresh key.
        let is_resent = |&&(ran, asked, _): &&(usize, &Block, _)| {
            let (first, again) = (&records[ran], &records[index]);
            let has_no_place_of_its_own = first.call == again.call || again.fit.exchange().is_none();
            ran < index
                && name_of(ran) == name_of(index)
                && has_no_place_of_its_own
                && call.has_arguments_of(asked)
        };
        if let Some(&(.., first)) = struck.iter().find(is_resent) {
            step.arguments_as_run = first;
        }
        trace.steps.push(step);
    }
    for step in &mut trace.steps {
        if let Some(run) = step.ran.map(|index| &records[index]) {
            step.outcome = outcome(run).or(step.outcome);
            step.lost = run.lost_result.as_deref().map(Outcome::of);
            step.is_provoked |= run.fault.is_some() || run.failed_with(FailureKind::Refused);
        }
    }
}

/// Pairs each run with a call that was asked for before it and answered after it. Unpaired runs stay in `runs`.
/// The call that is answered first is served first, which leaves the fewest without a run.
fn join<'a, K: Eq + Hash>(
    steps: &mut [Step<'a>],
    runs: &mut Vec<(usize, &'a Block)>,
    key_of_step: impl Fn(&Step<'a>) -> K,
    key_of_run: impl Fn(usize, &Block) -> K,
    answered_by: impl Fn(&Step<'a>) -> Option<usize>,
) {
    let mut open: HashMap<K, BinaryHeap<_>> = HashMap::new();
    let mut next = 0;
    runs.retain(|&(index, call)| {
        while let Some(step) = steps.get(next).filter(|step| step.record < index) {
            if step.ran.is_none() {
                let answered = answered_by(step).unwrap_or(usize::MAX);
                open.entry(key_of_step(step)).or_default().push((
                    Reverse(answered),
                    step.record,
                    Reverse(next),
                ));
            }
            next += 1;
        }
        let Some(calls) = open.get_mut(&key_of_run(index, call)) else { return true };
        let found = std::iter::from_fn(|| calls.pop()).find(|(answered, ..)| answered.0 > index);
        let Some((.., Reverse(step))) = found else { return true };
        (steps[step].ran, steps[step].arguments_as_run) = (Some(index), arguments_digest(call));
        false
    });
}

fn outcome(run: &Record) -> Option<Outcome<'_>> {
    let result = run.reply.blocks.iter().find(|block| block.kind() == BlockKind::ToolResult);
    result.map(|result| Outcome::of(result)).or_else(|| {
        let text = run.failure.as_ref()?.message.as_str();
        Some(Outcome { text, bytes: text.len() as u64, marked: Some(true), is_abridged: false })
    })
}
