//! What the trace knows of a request to another host beyond what it knows of any tool call.

use std::collections::HashMap;

use super::{Step, Trace};
use crate::ledger::{Record, is_read};

pub(super) fn add(trace: &mut Trace<'_>, records: &[Record]) {
    let Trace { steps, tools, .. } = trace;
    let is_http = |step: &Step<'_>| records[step.record].request.is_http();
    if !steps.iter().any(is_http) {
        return;
    }
    // A model's call runs at some time between the reply that asks for it and the request that has its result.
    let spans = steps.iter().filter(|step| step.was_asked()).map(|step| {
        (step.record..step.told.map_or(usize::MAX, |(told, _)| told), tools[step.tool].rules.once())
    });
    let spans = Vec::from_iter(spans);
    let mut struck = HashMap::new();
    for step in steps.iter_mut().filter(|step| is_http(step)) {
        let (record, tool) = (&records[step.record], &mut tools[step.tool]);
        tool.is_http = true;
        // A status is a fact, which the wording of a body does not overrule.
        for outcome in step.outcome.iter_mut().chain(&mut step.lost) {
            outcome.marked = outcome.marked.or(Some(false));
        }
        // A resend is the same call, though it has a new time or id in it.
        step.arguments_as_run = struck.get(&record.call).copied().unwrap_or(step.arguments_as_run);
        if record.fault.is_some() {
            struck.insert(record.call, step.arguments_as_run);
        }
        // What a tool with a side effect writes is that effect.
        let mut running = spans.iter().filter(|(span, _)| span.contains(&step.record)).peekable();
        if !is_read(tool.name) && running.peek().is_some() && running.all(|(_, is_once)| *is_once) {
            tool.rules.assume_once();
        }
    }
}
