//! Checks that a Rust test brings along, and the view of a run that they get.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::CheckContext;
use crate::budget::{Check, Finding, Severity};
use crate::cost::Metrics;
use crate::ledger::Block;
use crate::report::Entry;

type Test = dyn Fn(&LedgerView<'_>) -> Result<(), String> + Send + Sync;

#[derive(Clone)]
pub struct CustomCheck {
    pub name: String,
    pub owner: String,
    pub test: Arc<Test>,
}

impl fmt::Debug for CustomCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomCheck").field("name", &self.name).field("owner", &self.owner).finish()
    }
}

/// One run, as a check of your own sees it.
#[warn(missing_docs)]
pub struct LedgerView<'a> {
    cx: &'a CheckContext<'a>,
    entries: Vec<Entry>,
    tool_calls: Vec<TracedCall<'a>>,
}

/// One tool call, whether a model asked for it, the tool layer saw it, or both.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct TracedCall<'a> {
    /// The tool's name.
    pub name: &'a str,
    /// The call's arguments. Arguments that are not JSON are given as a string.
    pub arguments: serde_json::Value,
    /// The text of its result. It is `None` if no result was seen.
    pub result: Option<&'a str>,
    /// Whether its result is known or guessed to be an error.
    pub is_error: bool,
    /// Whether the tool layer saw the call.
    pub ran: bool,
    /// An injected fault made the call or spoiled its result.
    pub provoked: bool,
    /// The position in [`LedgerView::entries`] of the record that first shows it.
    pub entry: usize,
}

#[warn(missing_docs)]
impl<'a> LedgerView<'a> {
    fn of(cx: &'a CheckContext<'a>) -> Self {
        let entries =
            cx.run.ledger.records.iter().map(|record| Entry::of(record, &[], cx.pricing.cost(record)));
        let tool_calls = cx.trace.steps.iter().map(|step| TracedCall {
            name: cx.trace.tool_of(step).name,
            arguments: serde_json::from_str(step.call.text()).unwrap_or_else(|_| step.call.text().into()),
            result: step.outcome.map(|outcome| outcome.text),
            is_error: step.outcome.is_some_and(|outcome| outcome.failed()),
            ran: step.ran.is_some(),
            provoked: step.is_provoked,
            entry: step.record,
        });
        Self { cx, entries: entries.collect(), tool_calls: tool_calls.collect() }
    }

    /// Returns every attempt at a model or a tool, in order of arrival.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Returns every tool call, in order.
    pub fn tool_calls(&self) -> &[TracedCall<'a>] {
        &self.tool_calls
    }

    /// Returns the run's totals.
    pub fn metrics(&self) -> &Metrics {
        self.cx.metrics
    }

    /// Returns whether the agent reported success.
    pub fn completed(&self) -> bool {
        self.cx.run.completed()
    }

    /// Returns whether a fault was injected into the run.
    pub fn had_fault(&self) -> bool {
        self.cx.mode.had_fault()
    }

    /// Returns the texts that the entry at this position sent: tool definitions, system text, then the conversation.
    pub fn prompt(&self, entry: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        texts(self.cx.run.ledger.records.get(entry).map(|record| &record.request.prompt))
    }

    /// Returns the texts that the entry at this position got back.
    pub fn reply(&self, entry: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        texts(self.cx.run.ledger.records.get(entry).map(|record| &record.reply.blocks))
    }
}

fn texts(blocks: Option<&Vec<Arc<Block>>>) -> impl Iterator<Item = &str> {
    blocks.into_iter().flatten().map(|block| block.text())
}

pub(super) fn all(cx: &CheckContext<'_>) -> Vec<Finding> {
    let checks = cx.custom_checks;
    if checks.is_empty() {
        return Vec::new();
    }
    let view = LedgerView::of(cx);
    let finding = |check: &CustomCheck| {
        let why = match catch_unwind(AssertUnwindSafe(|| (check.test)(&view))) {
            Ok(verdict) => verdict.err()?,
            Err(panic) => {
                let said =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                format!("it panicked: {}", said.unwrap_or("no message"))
            }
        };
        let message = format!("{}, owned by {}: {why}", check.name, check.owner);
        let fix = format!("Correct the agent, or ask {} to change the check.", check.owner);
        Some(Finding {
            owner: Some(check.owner.clone()),
            ..Finding::new(Check::Custom, Severity::Fail, message, &fix)
        })
    };
    checks.iter().filter_map(finding).collect()
}
