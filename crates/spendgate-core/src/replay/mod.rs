//! Recordings and scripts, and how a run's requests are matched to them.

pub mod billing;
mod builder;
mod callee;
pub mod mask;
mod matching;
mod races;
mod recording;
mod script;
mod vectors;

pub use self::builder::{Arrival, LedgerBuilder, Sender};
pub use self::mask::{Mask, Masker};
pub(crate) use self::matching::{Forest, RunSoFar};
pub use self::races::HOLD;
pub use self::recording::Recording;
pub use self::script::{Script, ScriptedCall, ScriptedReply};
pub use self::vectors::{Embedded, Vectors};
