//! Whether a replayed prompt still fits its model's context window.

use super::Recording;
use crate::cost::PriceBook;
use crate::ledger::{Bill, Record};

/// No current model has a smaller window, so a shorter prompt needs no look at the table.
const SMALLEST_WINDOW: u64 = 4096;
/// The count is an estimate, so it must pass the window by this factor.
const MARGIN: f64 = 1.02;
/// With an option that has one of these in its name, a provider widens the window or shortens the prompt itself.
const OPTIONS_THAT_MAKE_ROOM: [&str; 5] = ["context", "truncation", "compact", "transforms", "fallback"];

impl Recording {
    /// Returns the tokens of a request and its model's window, if a changed one no longer fits. `bill` is what it would cost.
    pub fn overflow(&self, record: &Record, bill: &Bill, prices: &PriceBook) -> Option<(u64, u64)> {
        let (request, charge) = (&record.request, bill.charges.first()?);
        let tokens = charge.usage.input_tokens;
        // A provider that runs tools of its own counts the prompt once for each step.
        let is_one_prompt = |exchange: &Record| !exchange.reply.has_server_tool();
        let own = record.fit.exchange().map(|index| &self.exchanges()[index]);
        let makes_room = |name: &String| OPTIONS_THAT_MAKE_ROOM.iter().any(|word| name.contains(word));
        if tokens <= SMALLEST_WINDOW
            || request.embeds
            || !own.is_none_or(is_one_prompt)
            || request.other_options.keys().any(makes_room)
        {
            return None;
        }
        let window = prices.window(charge).filter(|&window| tokens as f64 > window as f64 * MARGIN)?;
        let shows_a_wider_one = |exchange: &Record| {
            exchange.request.model == request.model
                && is_one_prompt(exchange)
                && exchange.is_good()
                && exchange.bill.main_usage().input_tokens > window
        };
        (!self.exchanges().iter().any(shows_a_wider_one)).then_some((tokens, window))
    }
}
