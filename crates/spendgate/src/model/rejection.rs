//! Requests that a provider would refuse. A replay refuses them too, or a broken agent would pass as a cheaper one.

use spendgate_core::cost::PriceBook;
use spendgate_core::replay::Recording;
use spendgate_core::util::text;
use spendgate_core::{Bill, Record};
use spendgate_wire::{ModelCall, Rendered, Unpaired};

pub(super) struct Rejection {
    /// The provider's own error.
    pub(super) error: Rendered,
    /// What is wrong, in words that follow the name of the call.
    pub(super) reason: String,
}

/// Finds a tool call with no result or a result with no call, unless the recording shows what the provider does then.
pub(super) fn unpaired(record: &Record, call: &ModelCall, recording: &Recording) -> Option<Rejection> {
    let found = call.unpaired(&record.request)?;
    let exchanges = recording.exchanges();
    let own = record.fit.exchange().map(|index| &exchanges[index]);
    let mut known = own.into_iter().chain(exchanges.iter().filter(|exchange| exchange.is_good()));
    if known.any(|exchange| call.unpaired(&exchange.request).is_some_and(|then| then.is_like(&found))) {
        return None;
    }
    let reason = match found {
        Unpaired::Call(_) => "has a tool call that its result does not follow",
        Unpaired::Result(_) => "has a tool result whose call is not before it",
    };
    Some(Rejection { error: call.render_unpaired(&found), reason: reason.into() })
}

/// Finds a prompt that has outgrown its model's window. `bill` is what the request would cost if it were answered.
pub(super) fn overflow(
    record: &Record,
    call: &ModelCall,
    (recording, bill): (&Recording, &Bill),
    prices: &PriceBook,
) -> Option<Rejection> {
    let (tokens, window) = recording.overflow(record, bill, prices)?;
    let [shown, most] = [tokens, window].map(text::thousands);
    let reason = format!("has about {shown} tokens, and the window of {} holds {most}", record.request.model);
    Some(Rejection { error: call.render_overflow(tokens, window), reason })
}
