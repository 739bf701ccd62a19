//! The calls that models asked for, and the results that later requests carried back.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::{Outcome, Step, Trace};
use crate::ledger::{Block, BlockKind, FaultKind, Record, RecordKind};

pub(super) fn add<'a>(trace: &mut Trace<'a>, records: &'a [Record]) {
    let mut steps_of: Vec<Option<Range<usize>>> = vec![None; records.len()];
    let mut last_attempt: HashMap<u32, usize> = HashMap::with_capacity(records.len());
    let mut by_id: HashMap<&str, usize> = HashMap::with_capacity(records.len());
    for (index, record) in records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm) {
        let before = last_attempt
            .insert(record.call, index)
            .filter(|&earlier| records[earlier].parent == record.parent);
        // A request that answers a broken reply is another attempt at that reply's call, with more in it.
        let repaired =
            before.filter(|&earlier| records[earlier].request.prompt.len() < record.request.prompt.len());
        let answered = [repaired, record.parent]
            .into_iter()
            .flatten()
            .find_map(|earlier| steps_of.get(earlier)?.as_ref());
        let answered = answered.cloned().unwrap_or_default();
        let (mut unanswered, mut waiting) = (answered.clone(), None);
        for result in carried(record, answered.len()) {
            let late = || by_id.get(result.id()?).copied().filter(|&step| trace.steps[step].told.is_none());
            // Results nearly always come in the order of their calls, and then need no index.
            let is_next = trace.steps[unanswered.clone()].first().is_some_and(|step| {
                step.told.is_none() && result.id().is_some() && step.call.id() == result.id()
            });
            let step = match &mut waiting {
                None if is_next => unanswered.next(),
                waiting => waiting
                    .get_or_insert_with(|| Waiting::among(&trace.steps, unanswered.clone()))
                    .take(result, &trace.steps),
            };
            if let Some(step) = step.or_else(late) {
                let step = &mut trace.steps[step];
                (step.told, step.outcome) = (Some((index, result)), Some(Outcome::of(result)));
            }
        }

        if record.request.blocks(BlockKind::ToolCall).next().is_none() {
            // Its history is prose, and one message holds the results.
            for step in trace.steps[answered].iter_mut().filter(|step| step.told.is_none()) {
                let result = record.request.result_of(step.call);
                (step.told, step.outcome) = (result.map(|result| (index, result)), result.map(Outcome::of));
            }
        }

        let first = trace.steps.len();
        let is_provoked =
            record.fault.is_some_and(|fault| fault == FaultKind::RepeatToolCall || !record.is_good());
        for call in record.reply.tool_calls() {
            // Only a transcript's ids are sure to be unique, and only there do results come turns later.
            if record.request.prompt.is_empty()
                && let Some(id) = call.id()
            {
                by_id.insert(id, trace.steps.len());
            }
            let tool = trace.tool_named(call.name().unwrap_or_default());
            trace.steps.push(Step { is_provoked, ..Step::new(tool, call, index) });
        }
        if trace.steps.len() > first {
            steps_of[index] = Some(first..trace.steps.len());
        }
    }
}

/// Returns the results that follow a request's last `calls` calls. Some agents put each result right after its call.
fn carried(record: &Record, calls: usize) -> Vec<&Block> {
    let prompt = &record.request.prompt;
    if prompt.is_empty() {
        return record.tool_results.iter().map(AsRef::as_ref).collect();
    }
    let starts = (0..prompt.len()).rev().filter(|&index| prompt[index].kind() == BlockKind::ToolCall);
    let start = starts.take(calls).last().unwrap_or(prompt.len());
    prompt[start..].iter().filter(|block| block.kind() == BlockKind::ToolResult).map(AsRef::as_ref).collect()
}

/// The calls of one reply that have no result yet.
#[derive(Default)]
struct Waiting<'a> {
    by_id: HashMap<&'a str, VecDeque<usize>>,
    by_name: HashMap<&'a str, VecDeque<usize>>,
}

impl<'a> Waiting<'a> {
    fn among(steps: &[Step<'a>], reply: Range<usize>) -> Self {
        let mut waiting = Self::default();
        for index in reply.filter(|&index| steps[index].told.is_none()) {
            let call = steps[index].call;
            waiting.by_name.entry(call.name().unwrap_or_default()).or_default().push_back(index);
            if let Some(id) = call.id() {
                waiting.by_id.entry(id).or_default().push_back(index);
            }
        }
        waiting
    }

    /// Takes the call that a result answers. Gemini's calls may have no ids, and its clients make some up, so those
    /// are matched by name, in order.
    fn take(&mut self, result: &Block, steps: &[Step<'_>]) -> Option<usize> {
        if let Some(calls) = result.id().and_then(|id| self.by_id.get_mut(id)) {
            return calls.pop_front();
        }
        let calls = self.by_name.get_mut(result.name()?)?;
        while calls.pop_front_if(|index| steps[*index].told.is_some()).is_some() {}
        calls.pop_front_if(|index| result.id().is_none() || steps[*index].call.id().is_none())
    }
}
