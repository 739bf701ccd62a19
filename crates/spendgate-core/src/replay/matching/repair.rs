//! Decides whether an agent asks again for a broken reply, or goes on from it.

use crate::ledger::{Block, FailureKind, Record, Reply, Request};
use crate::replay::Recording;
use crate::util::text;

/// Returns whether a request that has this reply in its history is asking again, as opposed to going on from it.
pub(super) fn is_repair_of(reply: &Record) -> bool {
    match reply.failure.as_ref().map(|failure| failure.kind) {
        None | Some(FailureKind::Cancelled) => false,
        Some(FailureKind::Unusable) => true,
        // A tool call that arrived whole before the break can be run.
        Some(_) => reply.reply.tool_calls().next().is_none() || reply.broken_calls().next().is_some(),
    }
}

/// Returns whether a served reply calls something that the recorded one does not. A call that was cut short counts
/// as the same call.
pub(super) fn has_other_call(served: &Reply, recorded: &Reply) -> bool {
    let is_start_of = |call: &Block, whole: &Block| {
        call.name() == whole.name()
            && (whole.text().starts_with(call.text()) || whole.canonical_text() == call.canonical_text())
    };
    served.tool_calls().any(|call| !recorded.tool_calls().any(|whole| is_start_of(call, whole)))
}

/// Returns whether `next` answers the broken call at `position` as the recorded agent answered the whole one.
pub(crate) fn got_usual_result(
    broken: &Record,
    position: usize,
    next: &Request,
    recording: &Recording,
) -> bool {
    let compare = || {
        let (exchange, exchanges) = (broken.fit.exchange()?, recording.exchanges());
        let whole = exchanges[exchange].reply.tool_calls().nth(position)?;
        let usual =
            exchanges.iter().find(|later| later.parent == Some(exchange))?.request.result_of(whole)?;
        let new = next.result_of(broken.reply.tool_calls().nth(position)?)?;
        Some(!new.is_error() && text::reads_alike(new.text(), usual.text(), whole.text()))
    };
    compare().unwrap_or(false)
}
