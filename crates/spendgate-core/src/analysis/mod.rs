//! What a ledger shows on a closer look: tool calls, conversations, and room for more history.

mod conversation;
pub(crate) mod retrying;
mod stress;
mod trace;
pub(crate) mod wording;

pub(crate) use self::conversation::Link;
pub use self::retrying::Attempts;
pub use self::stress::{Carrier, Load, Survey};
pub(crate) use self::trace::{Outcome, Step, Tool, Trace};
