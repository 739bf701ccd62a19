//! Finds the cheapest model that still passes the tests, for `spendgate compare`.
//!
//! A free replay shows the call sites, and spoiled replies show which tests judge each (`survey`). Every way of
//! running the agent is an *arm*: as it is, or with other models at some sites. `study` says which arm to run next
//! and on which cases, from what `rule` makes of the trials so far. `trial` and `billing` read those from a run, `saving`
//! forecasts the dollars, and `report` puts it all into words. Nothing here runs anything.

mod billing;
mod comparer;
mod counts;
mod identity;
mod pointer;
mod report;
mod rule;
mod saving;
mod study;
mod survey;
#[cfg(test)]
mod tests;
mod trial;

pub use self::comparer::{Comparer, Order};
pub use self::pointer::pointer_to_compare;
pub use self::report::{Ending, Sources};
pub use self::survey::Survey;
pub use self::trial::StoredTrial;
