//! Sorts calls into conversations. Loops are sought within one conversation, since ten conversations may each look
//! up the same order.

use std::collections::{HashMap, HashSet};

use super::Step;
use crate::ledger::{BlockKind, Record, RecordKind};
use crate::util::Digest;

/// Gives each step its conversation and turn. A new conversation starts at a root, at a fork, and where the user
/// asks for something new. The calls that an agent's own code makes between two requests form a conversation too.
pub(super) fn assign(steps: &mut [Step<'_>], records: &[Record]) {
    let mut acts = vec![false; records.len()];
    steps
        .iter()
        .filter(|step| step.outcome.is_some() && !step.is_provoked)
        .for_each(|step| acts[step.record] = true);
    let mut is_continued = vec![false; records.len()];
    let mut said: HashSet<(usize, Digest)> = HashSet::new();
    let mut own_calls: HashMap<&str, usize> = HashMap::new();
    // A conversation is identified by the index of its first record.
    let mut places: Vec<(usize, usize)> = Vec::with_capacity(records.len());
    for (index, record) in records.iter().enumerate() {
        if record.kind == RecordKind::Tool {
            places.push((*own_calls.entry(&record.agent).or_insert(index), index));
            continue;
        }
        own_calls.clear();
        let words = || record.request.blocks(BlockKind::User).last().map(|block| block.digest());
        let follows_answer = |parent: usize| records[parent].reply.tool_calls().next().is_none();
        let parent = record.parent.filter(|&parent| parent < index && records[parent].agent == record.agent);
        let continued = parent.filter(|&parent| {
            // If the user's words are a repeat, the agent itself is prompting the model to go on.
            let is_nudge = || words().is_some_and(|words| said.contains(&(places[parent].0, words)));
            !is_continued[parent] && (!follows_answer(parent) || is_nudge())
        });
        match continued {
            Some(parent) => {
                is_continued[parent] = acts[index];
                places.push((places[parent].0, places[parent].1 + 1));
            }
            None => {
                said.extend(words().map(|words| (index, words)));
                places.push((index, 0));
            }
        }
    }
    for step in steps {
        (step.conversation, step.turn) = places[step.record];
    }
}
