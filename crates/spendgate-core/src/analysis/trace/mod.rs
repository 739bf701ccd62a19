//! The tool trace: each call once, whether a model asked for it, a tool layer saw it, or both.

mod asked;
mod conversation;
mod http;
mod ran;

use std::collections::HashMap;

use super::wording;
use crate::budget::{Scenario, ToolRules};
use crate::ledger::{Block, Ledger, Record};
use crate::util::Digest;

#[derive(Default)]
pub(crate) struct Trace<'a> {
    /// The tool calls, in the ledger's order.
    pub(crate) steps: Vec<Step<'a>>,
    pub(crate) tools: Vec<Tool<'a>>,
    by_name: HashMap<&'a str, usize>,
}

pub(crate) struct Tool<'a> {
    /// The name by which models call the tool, if any model did.
    pub(crate) name: &'a str,
    /// The name by which the tool layer or an MCP server knows the tool. It is `None` if only model traffic shows
    /// the tool.
    pub(crate) own_name: Option<&'a str>,
    pub(crate) rules: ToolRules,
    /// It is an endpoint of another host.
    pub(crate) is_http: bool,
}

/// One tool call. Records are given by their index in the ledger.
pub(crate) struct Step<'a> {
    /// An index in [`Trace::tools`].
    pub(crate) tool: usize,
    pub(crate) call: &'a Block,
    /// A digest of the arguments, which does not depend on their order or spacing.
    pub(crate) arguments: Digest,
    /// A digest of the arguments that the tool got. It differs from `arguments` if the agent changed them before it
    /// ran the call. A resend has the digest of its first try.
    pub(crate) arguments_as_run: Digest,
    /// The record that first shows the call.
    pub(crate) record: usize,
    /// The record of the call's execution. If that differs from `record`, then `record` is the model's reply that
    /// asked for the call.
    pub(crate) ran: Option<usize>,
    /// The request that first carried its result to a model, and that result.
    pub(crate) told: Option<(usize, &'a Block)>,
    /// The tool's own result where that was seen, and otherwise what the model was told.
    pub(crate) outcome: Option<Outcome<'a>>,
    /// The tool's own result, where a fault put another in `outcome`.
    pub(crate) lost: Option<Outcome<'a>>,
    /// A fault of ours made the call or spoiled its result, so the agent cannot be blamed for another try.
    pub(crate) is_provoked: bool,
    pub(crate) conversation: usize,
    /// The number of the turn, which goes up by one with each reply in the conversation.
    pub(crate) turn: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Outcome<'a> {
    pub(crate) text: &'a str,
    pub(crate) bytes: u64,
    /// Whether it is an error, where a mark or the scenario's `failed_if` says so. Not every dialect has a mark.
    pub(crate) marked: Option<bool>,
    /// Only a hash of the text was kept.
    pub(crate) is_abridged: bool,
}

impl<'a> Outcome<'a> {
    pub(crate) fn of(result: &'a Block) -> Self {
        let (text, bytes) = (result.text(), result.text_bytes());
        Self { text, bytes, marked: result.is_error().then_some(true), is_abridged: result.is_abridged() }
    }

    /// Returns whether the result is an error, by its mark or else by its wording.
    pub(crate) fn failed(&self) -> bool {
        self.marked.unwrap_or_else(|| !self.is_abridged && wording::reads_as_error(self.text))
    }
}

impl<'a> Step<'a> {
    fn new(tool: usize, call: &'a Block, index: usize) -> Self {
        let arguments = arguments_digest(call);
        Self {
            tool,
            call,
            arguments,
            arguments_as_run: arguments,
            record: index,
            ran: None,
            told: None,
            outcome: None,
            lost: None,
            is_provoked: false,
            conversation: 0,
            turn: 0,
        }
    }

    /// Returns what the tool did, as far as that is known.
    pub(crate) fn own_outcome(&self) -> Option<Outcome<'a>> {
        self.lost.or(self.outcome)
    }

    pub(crate) fn was_asked(&self) -> bool {
        self.ran != Some(self.record)
    }

    /// Returns whether a fault cut the call's arguments short. If so, whatever the agent answered was not the
    /// tool's result.
    pub(crate) fn cannot_have_run(&self) -> bool {
        self.is_provoked
            && self.ran.is_none()
            && serde_json::from_str::<serde::de::IgnoredAny>(self.call.text()).is_err()
    }

    /// Returns a key that is equal for two calls of one tool with the same arguments.
    pub(crate) fn key(&self) -> (usize, Digest) {
        (self.tool, self.arguments)
    }
}

fn arguments_digest(call: &Block) -> Digest {
    match call.canonical_text().trim() {
        "" | "null" => Digest::of(["{}"]),
        arguments => Digest::of([arguments]),
    }
}

impl<'a> Trace<'a> {
    pub(crate) fn of(ledger: &'a Ledger, scenario: &Scenario) -> Self {
        let mut trace = Self::default();
        let records = &ledger.records;
        asked::add(&mut trace, records);
        ran::add(&mut trace, records);
        if trace.steps.is_empty() {
            return trace;
        }
        trace.drop_discarded(records);
        trace.steps.sort_by_key(|step| step.record);
        conversation::assign(&mut trace.steps, records);
        for tool in &mut trace.tools {
            tool.rules = ToolRules::of(&scenario.tools, &tool.names());
        }
        for step in &mut trace.steps {
            for outcome in
                step.outcome.iter_mut().chain(&mut step.lost).filter(|outcome| !outcome.is_abridged)
            {
                outcome.marked = outcome.marked.or(trace.tools[step.tool].rules.says_failed(outcome.text));
            }
        }
        http::add(&mut trace, records);
        trace
    }

    pub(crate) fn tool_of(&self, step: &Step<'_>) -> &Tool<'a> {
        &self.tools[step.tool]
    }

    fn tool_named(&mut self, name: &'a str) -> usize {
        *self.by_name.entry(name).or_insert_with(|| {
            self.tools.push(Tool { name, own_name: None, rules: ToolRules::default(), is_http: false });
            self.tools.len() - 1
        })
    }

    /// Drops the calls that were never made: those with no outcome, whose reply broke or was asked for again.
    fn drop_discarded(&mut self, records: &[Record]) {
        let again = records.iter().filter(|record| record.attempt > 1);
        let last_attempt: HashMap<_, _> =
            again.map(|record| ((record.kind, record.call), record.attempt)).collect();
        self.steps.retain(|step| {
            let record = &records[step.record];
            let is_last = last_attempt.get(&(record.kind, record.call)) <= Some(&record.attempt);
            step.outcome.is_some() || (record.is_good() && is_last)
        });
    }
}

impl<'a> Tool<'a> {
    pub(crate) fn names(&self) -> [&'a str; 2] {
        [self.name, self.own_name.unwrap_or(self.name)]
    }
}
