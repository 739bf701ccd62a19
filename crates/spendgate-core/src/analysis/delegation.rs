//! Tells a conversation that another one started from one that merely came later.

use std::collections::{HashMap, HashSet};

use crate::ledger::{Block, BlockKind, Ledger, MAIN_AGENT, Record, RecordKind, UNNAMED_AGENT};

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
    /// Returns the ids of the conversations that are one call and no agent, in a run that has several.
    ///
    /// No header names such a call, it asks for no tool, and it neither serves another conversation nor starts one.
    pub(crate) fn lone_calls(&self, callers: &HashMap<&str, &str>) -> HashSet<&str> {
        if self.agents.len() < 2 {
            return HashSet::new();
        }
        let mut agents =
            HashSet::<&str>::from_iter(callers.iter().flat_map(|(called, caller)| [*called, *caller]));
        let mut first_calls = HashMap::new();
        for record in self.records.iter().filter(|record| record.kind == RecordKind::Llm) {
            let first_call = *first_calls.entry(&record.agent).or_insert(record.call);
            if record.call != first_call || record.reply.tool_calls().next().is_some() {
                agents.insert(&record.agent);
            }
        }
        let named = self.agents.iter().filter(|agent| !agent.id.starts_with(UNNAMED_AGENT));
        agents.extend(named.filter_map(|agent| agent.parent.as_deref()));
        let ids = self.agents.iter().map(|agent| agent.id.as_str());
        ids.filter(|id| (*id == MAIN_AGENT || id.starts_with(UNNAMED_AGENT)) && !agents.contains(id))
            .collect()
    }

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
