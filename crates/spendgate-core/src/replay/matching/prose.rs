//! Recognises a model's reply that an agent has written back into the history in words of its own.

use serde_json::Value;

use crate::ledger::{Block, BlockKind, Record, Request};

/// How many of the latest requests are weighed as the one that was answered.
const RECENT: usize = 64;
/// A shorter id or text could turn up by chance.
const SHORTEST: usize = 6;

/// Returns the records whose reply the prompt's block at `position` may retell, the latest first.
pub(super) fn retold<'a>(
    request: &'a Request,
    position: usize,
    records: &'a [Record],
) -> impl Iterator<Item = usize> + 'a {
    let block = &request.prompt[position];
    let recent = if block.kind() == BlockKind::Assistant { RECENT } else { 0 };
    (0..records.len()).rev().take(recent).filter(move |&index| {
        let Record { request: asked, reply, .. } = &records[index];
        // An example in a prompt can read like a reply, but then that prompt had it too.
        let is_new = || asked.prompt.iter().all(|earlier| earlier.digest() != block.digest());
        let starts = |text: &str| text.len() >= SHORTEST && block.text().trim_start().starts_with(text);
        (reply.tool_calls().any(|call| tells_of(block.text(), call)) || starts(reply.text().trim()))
            && is_new()
            && asked.has_role_of(request)
    })
}

/// Returns whether a text has a call's id, or else its name and the values of its arguments.
fn tells_of(text: &str, call: &Block) -> bool {
    let has = |value: &Value| value.as_str().is_none_or(|value| text.contains(value));
    let has_arguments = || match serde_json::from_str(call.text()) {
        Ok(Value::Object(arguments)) => arguments.values().all(has),
        _ => false,
    };
    call.id().is_some_and(|id| id.len() >= SHORTEST && text.contains(id))
        || (call.name().is_some_and(|name| text.contains(name)) && has_arguments())
}
