//! Recordings and scripts, and how a run's requests are matched to them.

pub mod billing;
mod builder;
mod case_name;
mod case_pairs;
mod clocks;
pub mod mask;
mod matching;
mod once;
mod pace;
mod prompt;
mod races;
mod recording;
mod redaction;
mod reusable;
mod script;
mod varying;
mod vectors;

pub use self::builder::{Arrival, LedgerBuilder, Sender};
pub use self::case_name::{case_name, is_shared};
pub(crate) use self::case_name::{family, last_part};
pub(crate) use self::case_pairs::{RunCase, pair_cases};
pub use self::clocks::Clocks;
pub use self::mask::{Mask, Masker};
pub use self::matching::{CaseMatch, CaseMatcher};
pub(crate) use self::matching::{Forest, RunSoFar, got_usual_result, has_same_question};
pub use self::once::counted_once;
pub use self::pace::Pace;
pub(crate) use self::prompt::{PromptPart, PromptReader, learn_varying};
pub use self::races::Contest;
pub(crate) use self::races::TELLING_TIME;
pub use self::recording::{Lack, Recording};
pub use self::redaction::{Redaction, redaction_note};
pub use self::reusable::ReusableReplies;
pub use self::script::{Script, ScriptedCall, ScriptedReply};
pub use self::varying::VaryingText;
pub use self::vectors::{Embedded, Vectors};
