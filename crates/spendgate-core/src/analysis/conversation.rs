//! Follows a conversation across truncation and compaction, which cut the history by which requests are usually linked.

use std::collections::HashSet;

use crate::budget::Run;
use crate::ledger::{Block, BlockKind, FailureKind, Ledger, Record, RecordKind, Request, speaks_of_summary};

/// How far back a summary, or the turn before a new start, is looked for.
const RECENT: usize = 16;
/// A shorter reply could turn up in a prompt by chance.
const SHORTEST_SUMMARY: usize = 7;

/// How a request goes on from an earlier one. Both fields are indexes in the ledger.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub(crate) previous: usize,
    /// The request whose reply has replaced some of the history.
    pub(crate) summary: Option<usize>,
}

impl Request {
    fn extends(&self, earlier: &Self) -> bool {
        let mut own = self.messages();
        earlier.messages().all(|block| own.next().is_some_and(|own| own.digest() == block.digest()))
    }
}

impl Run {
    /// For each record, returns the turn that it goes on from. A request for a summary is not a turn, and has no link.
    pub(crate) fn links(&self) -> Vec<Option<Link>> {
        let Some(usual) = &self.closing_tools else { return self.ledger.links(&HashSet::new()) };
        let is_unusual = |(_, reply): &(usize, &Record)| {
            reply.reply.tool_names().all(|tool| !usual.iter().any(|name| name == tool))
        };
        self.ledger.links(&self.ledger.unanswered().filter(is_unusual).map(|(index, _)| index).collect())
    }
}

impl Ledger {
    /// Returns the tools whose call ends a conversation, as the call that gives a structured answer does.
    pub fn closing_tools(&self) -> Vec<String> {
        self.unanswered().flat_map(|(_, record)| record.reply.tool_names()).map(str::to_owned).collect()
    }

    /// Returns the replies that call tools, and that no request goes on from.
    fn unanswered(&self) -> impl Iterator<Item = (usize, &Record)> {
        let parents: HashSet<usize> = self.records.iter().filter_map(|record| record.parent).collect();
        self.records
            .iter()
            .enumerate()
            .filter(move |(index, record)| awaits_tools(record) && !parents.contains(index))
    }

    /// Links each record to the turn that it goes on from. `abandoned` holds the replies at which a conversation
    /// broke off before its usual end.
    fn links(&self, abandoned: &HashSet<usize>) -> Vec<Option<Link>> {
        let mut links = vec![None; self.records.len()];
        let mut seen = Vec::new();
        for (index, record) in
            self.records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm)
        {
            links[index] = if record.request.prompt.is_empty() {
                let is_compacted = self.after_compaction.binary_search(&index).is_ok();
                record.parent.map(|previous| Link { previous, summary: is_compacted.then_some(previous) })
            } else {
                let recent = seen.iter().rev().take(RECENT).map(|&index| (index, &self.records[index]));
                let link = self.link(record, &recent.collect::<Vec<_>>(), abandoned);
                match link.and_then(|link| link.summary) {
                    // What was summarised had just been compacted itself, so that request is a turn after all.
                    Some(summary)
                        if links[summary].is_some_and(|earlier: Link| earlier.summary.is_some()) =>
                    {
                        Some(Link { previous: summary, summary: Some(summary) })
                    }
                    summary => {
                        summary.into_iter().for_each(|summary| links[summary] = None);
                        link
                    }
                }
            };
            seen.push(index);
        }
        links
    }

    /// Finds the turn that a record goes on from. `recent` starts with the latest request.
    fn link(&self, record: &Record, recent: &[(usize, &Record)], abandoned: &HashSet<usize>) -> Option<Link> {
        let request = &record.request;
        let plain = |previous| Link { previous, summary: None };
        if record.parent.is_some_and(|parent| request.extends(&self.records[parent].request)) {
            return record.parent.map(plain);
        }
        let in_role = |other: &Record| other.request.has_role_of(request);
        let turn_before =
            |end: usize| recent.iter().find(|(index, turn)| *index < end && turn.is_good() && in_role(turn));
        let since = record.parent.or_else(|| Some(turn_before(usize::MAX)?.0));
        let compacted =
            recent.iter().filter(|(index, _)| Some(*index) >= since).find_map(|&(index, summary)| {
                let previous = record
                    .parent
                    .filter(|&parent| parent != index)
                    .or_else(|| Some(turn_before(index)?.0))?;
                let is_link = is_summary(summary, &self.records[previous], request);
                is_link.then_some(Link { previous, summary: Some(index) })
            });
        if compacted.is_some() || record.parent.is_some() {
            return compacted.or(record.parent.map(plain));
        }
        // No reply is left in the history. It is a new conversation, unless an unfinished one explains it.
        let &(index, last) = recent.iter().find(|(_, other)| in_role(other))?;
        let is_new = |block: &Block| block.kind() != BlockKind::ToolResult && !last.request.has(block);
        let is_remnant = record.attempt == 1 && awaits_tools(last) && !request.messages().any(is_new);
        (is_remnant || abandoned.contains(&index) || last.failed_with(FailureKind::ContextOverflow))
            .then_some(plain(index))
    }
}

fn awaits_tools(record: &Record) -> bool {
    record.reply.tool_calls().next().is_some()
}

/// Returns whether `request` has the reply of `summary` in the place of history that `previous` had.
fn is_summary(summary: &Record, previous: &Record, request: &Request) -> bool {
    let asked = &summary.request;
    let has_history = previous.parent.is_some()
        || awaits_tools(previous)
        || summary.parent.is_some()
        || previous.request.call_for_summary().is_some();
    if !has_history || !summary.is_good() || awaits_tools(summary) {
        return false;
    }
    let is_asked_for = match asked.call_for_summary() {
        // A user's own wish for a summary stays in the history.
        Some(call) => {
            !request.has(call) || (request.call_for_summary() == Some(call) && !request.extends(asked))
        }
        None => {
            !asked.has_role_of(request)
                && (awaits_tools(previous)
                    || asked.blocks(BlockKind::System).any(|block| speaks_of_summary(block)))
        }
    };
    let text = summary.reply.text();
    let quotes = |block: &Block| block.kind() != BlockKind::ToolResult && block.text().contains(text.trim());
    is_asked_for && text.trim().len() >= SHORTEST_SUMMARY && request.prompt.iter().any(|block| quotes(block))
}
