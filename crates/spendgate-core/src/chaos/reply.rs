//! The faults that leave a reply well-formed and change what it says.

use std::sync::Arc;

use crate::ledger::{Block, BlockKind, FaultKind, Reply, Request, Stop};

/// Returns the spoiled reply, and whether the agent can still go on from it. The result is `None` if the fault
/// cannot apply.
pub fn corrupt(kind: FaultKind, request: &Request, reply: &Reply) -> Option<(Reply, bool)> {
    let last_of = |kind: BlockKind| reply.blocks.iter().rposition(|block| block.kind() == kind);
    let (text, call) = (last_of(BlockKind::Assistant), last_of(BlockKind::ToolCall));
    let last = text.max(call)?;
    let mut corrupted = reply.clone();
    let mut usable = false;
    let mut edit = |index: usize, change: fn(&Block) -> Block| {
        corrupted.blocks[index] = Arc::new(change(&reply.blocks[index]))
    };
    match kind {
        FaultKind::EmptyReply => corrupted.blocks.clear(),
        FaultKind::TruncatedReply => {
            edit(last, first_half);
            corrupted.blocks.truncate(last + 1);
            corrupted.stop = Stop::OutputCap;
        }
        FaultKind::GarbledText => {
            edit(text?, |block| block.with_text(garble(block.text())));
            usable = call.is_some();
        }
        FaultKind::Refusal => {
            corrupted.blocks.clear();
            corrupted.stop = Stop::Refusal;
        }
        FaultKind::MalformedToolArgs => edit(call?, first_half),
        FaultKind::UnknownTool => edit(call?, |block| block.clone().named(Some("no_such_tool"))),
        FaultKind::RepeatToolCall => {
            let own_call = call.map(|index| &reply.blocks[index]);
            let earlier = request.blocks(BlockKind::ToolCall).last();
            let id = format!("{}_again", reply.id.as_deref().unwrap_or("call"));
            let repeated = earlier.or(own_call)?;
            // A replay has removed the credentials from its copy of the request, and the tool needs them.
            let again = Arc::new(repeated.with_text(repeated.whole_text()).with_id(Some(&id)));
            // With no earlier call to go back to, the reply makes its own call twice.
            usable = earlier.is_none();
            if !usable {
                corrupted.blocks.clear();
            }
            corrupted.blocks.push(again);
        }
        _ => return None,
    }
    Some((corrupted, usable))
}

fn first_half(block: &Block) -> Block {
    block.with_text(&block.text()[..block.text().ceil_char_boundary(block.text().len().div_ceil(2))])
}

/// Keeps the start of a text, and replaces the rest with the debris that a failing model server writes.
fn garble(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(text.len() / 3));
    let debris = "\u{fffd}ı的 }{ the the ¿".chars().cycle().take(rest.chars().count().max(8));
    kept.chars().chain(debris).collect()
}
