//! Finds our own replies in the history that a request carries.

use foldhash::{HashMap, HashMapExt};

use super::prose;
use crate::ledger::{Block, BlockKind, HeldHistory, Record, Request};
use crate::util::Digest;

/// How many of the latest replies with the same text are weighed as a request's parent.
const MAX_LOOKALIKES: usize = 256;
/// How many of the last replies in a history are read as prose.
const LATEST_IN_PROSE: usize = 2;

#[derive(Debug, Default)]
pub(super) struct ServedReplies {
    by_reply_id: HashMap<String, usize>,
    by_conversation: HashMap<String, usize>,
    /// Some providers reuse tool call ids, so even an id can have several owners.
    by_call_id: HashMap<String, Vec<usize>>,
    by_content: HashMap<Digest, Vec<usize>>,
}

impl ServedReplies {
    pub(super) fn add(&mut self, index: usize, record: &Record) {
        if let Some(id) = &record.reply.id {
            self.by_reply_id.insert(id.clone(), index);
        }
        if let (Some(HeldHistory::Conversation(id)), true) = (&record.request.held_history, record.is_good())
        {
            self.by_conversation.insert(id.clone(), index);
        }
        for id in record.reply.tool_calls().filter_map(|call| call.id()) {
            add_owner(self.by_call_id.entry(id.to_owned()).or_default(), index);
        }
        // Agents often join a reply's pieces of text into one.
        let is_whole = matches!(&record.reply.blocks[..], [only] if only.name().is_none());
        let joined = (!is_whole).then(|| Block::new(BlockKind::Assistant, record.reply.text()));
        for mark in record.reply.blocks.iter().map(AsRef::as_ref).chain(&joined).filter_map(mark) {
            add_owner(self.by_content.entry(mark).or_default(), index);
        }
    }

    pub(super) fn parent_of(&self, request: &mut Request, records: &[Record]) -> Option<usize> {
        let holder = match &request.held_history {
            Some(HeldHistory::AfterReply(id) | HeldHistory::Thread(id)) => self.by_reply_id.get(id),
            Some(HeldHistory::Conversation(id)) => self.by_conversation.get(id),
            None => None,
        };
        if let Some(&parent) = holder {
            restore_history(request, &records[parent]);
            return Some(parent);
        }
        let mut replies =
            (0..request.prompt.len()).rev().filter(|&index| request.prompt[index].kind().is_reply());
        let in_any_words =
            |index| self.author_of(request, index, records).or_else(|| retold_at(request, index, records));
        let latest = replies.by_ref().take(LATEST_IN_PROSE).find_map(in_any_words);
        latest.or_else(|| replies.find_map(|index| self.author_of(request, index, records)))
    }

    /// Returns the record whose reply the prompt's block at `position` came from.
    fn author_of(&self, request: &Request, position: usize, records: &[Record]) -> Option<usize> {
        let block = &request.prompt[position];
        let mark = mark(block)?;
        let by_id = match block.id() {
            Some(id) if block.kind() == BlockKind::ToolCall => self.by_call_id.get(id),
            _ => None,
        };
        if let Some([only]) = by_id.map(Vec::as_slice) {
            return Some(*only);
        }
        let before = &request.prompt[..position];
        let copies =
            |blocks: &[std::sync::Arc<Block>]| blocks.iter().filter(|b| b.digest() == block.digest()).count();
        let owners = by_id.or_else(|| self.by_content.get(&mark))?.iter().rev().take(MAX_LOOKALIKES).copied();
        owners
            // An example in a prompt can read like a reply, but then the owner's prompt had it too.
            .filter(|&owner| by_id.is_some() || copies(&records[owner].request.prompt) <= copies(before))
            .min_by_key(|&owner| {
                (distance(&records[owner].request.prompt, before), !records[owner].is_good())
            })
    }
}

/// Returns the record whose reply the prompt's block at `position` retells.
fn retold_at(request: &Request, position: usize, records: &[Record]) -> Option<usize> {
    let before = &request.prompt[..position];
    prose::retold(request, position, records)
        .min_by_key(|&owner| distance(&records[owner].request.prompt, before))
}

/// Returns the parent of a recorded request. Older recordings hold history in prose as a series of first turns with
/// no parent.
pub(super) fn recorded_parent(exchanges: &[Record], index: usize) -> Option<usize> {
    let request = &exchanges[index].request;
    let last = || request.prompt.iter().rposition(|block| block.kind().is_reply());
    exchanges[index].parent.or_else(|| retold_at(request, last()?, &exchanges[..index]))
}

/// Adds an owner unless it was the last one added. A stream's reply is added when its content is done, and again
/// when it ends.
fn add_owner(owners: &mut Vec<usize>, index: usize) {
    if owners.last() != Some(&index) {
        owners.push(index);
    }
}

/// Returns what a piece of a reply is recognised by when it comes back.
fn mark(block: &Block) -> Option<Digest> {
    match block.kind() {
        BlockKind::ToolCall => Some(block.digest_with_text(block.canonical_text().trim())),
        BlockKind::Assistant => Some(without_thinking(block.text()))
            .filter(|answer| !answer.is_empty())
            .map(|answer| block.digest_with_text(answer)),
        _ => None,
    }
}

/// Returns a reply's text without the model's thinking. Some models think aloud at the start of their text, and an
/// agent may send that part back or leave it out. A chat template may have written the opening tag already.
fn without_thinking(text: &str) -> &str {
    let mut ends = ["</think>", "</thinking>"].into_iter().filter(|end| text.contains(end));
    let answer = ends.find_map(|end| Some(text.split_once(end)?.1));
    answer.filter(|answer| !answer.trim().is_empty()).unwrap_or(text).trim()
}

/// Returns how many blocks one prompt has that the other lacks.
fn distance(a: &[std::sync::Arc<Block>], b: &[std::sync::Arc<Block>]) -> usize {
    let shared = a.iter().zip(b).take_while(|(a, b)| a.digest() == b.digest()).count();
    let mut balance: HashMap<Digest, isize> = HashMap::new();
    for (blocks, side) in [(&a[shared..], 1), (&b[shared..], -1)] {
        for block in blocks {
            *balance.entry(block.digest()).or_default() += side;
        }
    }
    balance.values().map(|surplus| surplus.unsigned_abs()).sum()
}

/// Puts the history that the provider holds back into a request's prompt, since the provider bills it as input.
fn restore_history(request: &mut Request, parent: &Record) {
    let is_thread = matches!(request.held_history, Some(HeldHistory::Thread(_)));
    let is_sent_again = |block: &Block| match block.kind() {
        BlockKind::ToolDefinition => !is_thread || request.blocks(BlockKind::ToolDefinition).next().is_some(),
        BlockKind::System => block.name() == Some(Request::INSTRUCTIONS),
        _ => false,
    };
    let held = parent.request.prompt.iter().filter(|block| !is_sent_again(block)).chain(&parent.reply.blocks);
    let held: Vec<_> = held.cloned().collect();
    let start = request.prompt.iter().take_while(|block| is_sent_again(block)).count();
    if let Some(caching) = &mut request.cache {
        caching
            .breakpoints
            .iter_mut()
            .filter(|mark| mark.blocks > start)
            .for_each(|mark| mark.blocks += held.len());
        let setup =
            held.iter().take_while(|block| is_thread && start == 0 && block.kind().is_setup()).count();
        caching
            .breakpoints
            .splice(..0, parent.request.breakpoints().iter().copied().filter(|mark| mark.blocks <= setup));
    }
    request.prompt.splice(start..start, held);
    request.name_tool_results();
}
