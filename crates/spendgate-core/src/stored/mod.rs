//! What a refresh stores: a baseline and a recording for each case. A scenario with no cases has one unnamed case.

mod baseline;
mod callee;
mod case;
mod known;
mod measured;
mod migrate;
mod recording;
mod suite;

pub use self::baseline::{BaselineFile, Summary};
pub(crate) use self::case::Draft;
pub use self::case::StoredCase;
pub(crate) use self::known::KnownFindings;
pub use self::measured::{FaultOutcome, Measurements, Samples};
pub(crate) use self::suite::Joined;
pub use self::suite::Suite;
