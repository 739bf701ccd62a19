//! Recordings and scripts, and how a run's requests are matched to them.

pub mod billing;
mod builder;
mod callee;
pub mod mask;
mod matching;
mod once;
mod openings;
mod pace;
mod races;
mod recording;
mod redaction;
mod script;
mod trust;
mod vectors;

pub use self::builder::{Arrival, LedgerBuilder, Sender};
pub use self::mask::{Mask, Masker};
pub(crate) use self::matching::{Forest, RunSoFar, got_usual_result};
pub use self::once::counted_once;
pub use self::openings::Openings;
pub use self::pace::Pace;
pub use self::races::HOLD;
pub use self::recording::Recording;
pub use self::redaction::{Redaction, redaction_note};
pub use self::script::{Script, ScriptedCall, ScriptedReply};
pub use self::trust::Trust;
pub use self::vectors::{Embedded, Vectors};
