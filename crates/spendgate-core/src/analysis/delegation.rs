//! Tells a conversation that another one started from one that merely came later.

use std::collections::HashMap;

use crate::ledger::{Block, BlockKind, Ledger, Record, UNNAMED_AGENT};

/// This many requests before and after a conversation are searched for its caller.
const NEAR: usize = 32;
/// Text that is handed over must be this long, since a shorter one could turn up by chance.
const SHORTEST: usize = 12;

fn has_words(record: &Record, words: &str) -> bool {
    record.request.blocks(BlockKind::User).any(|block| block.text().contains(words))
}

/// Returns whether `caller` put into a tool call what `first` opens with, and had not been told that itself.
fn hands_over(caller: &Record, first: &Record) -> bool {
    let arguments = caller
        .reply
        .tool_calls()
        .filter_map(|call| call.arguments())
        .flat_map(|arguments| arguments.into_values());
    arguments.filter_map(|value| value.as_str().map(|text| text.trim().to_owned())).any(|text| {
        let is_whole_task = || first.request.blocks(BlockKind::User).any(|block| block.text().trim() == text);
        text.len() >= SHORTEST && has_words(first, &text) && (is_whole_task() || !has_words(caller, &text))
    })
}

impl Ledger {
    /// For each conversation that no header names, returns the agent whose tool call it serves, if the traffic
    /// shows one.
    pub(crate) fn callers(&self) -> HashMap<&str, &str> {
        let mut spans = HashMap::<&str, [usize; 2]>::new();
        for (index, record) in
            self.records.iter().enumerate().filter(|(_, record)| record.agent.starts_with(UNNAMED_AGENT))
        {
            spans.entry(&record.agent).or_insert([index; 2])[1] = index;
        }
        let caller = |(agent, [first, last]): (&str, [usize; 2])| {
            let is_other = |record: &&Record| record.agent != agent;
            let mut before = self.records[..first].iter().rev().take(NEAR).filter(is_other);
            let answer = self.records[last].reply.text();
            let quotes = |result: &std::sync::Arc<Block>| {
                answer.trim().len() >= SHORTEST && result.text().contains(answer.trim())
            };
            let mut after = self.records[last..].iter().take(NEAR).filter(is_other);
            let found = before.find(|earlier| hands_over(earlier, &self.records[first]));
            found
                .or_else(|| after.find(|later| later.tool_results.iter().any(quotes)))
                .map(|record| record.agent.as_str())
        };
        spans.into_iter().filter_map(|span| Some((span.0, caller(span)?))).collect()
    }
}
