//! Profiles, scripts and budgets in code.
//!
//! A builder fills in the table that its TOML file would hold, and the file's own parser reads that. So the two
//! cannot differ in what they allow or mean.

mod budget;
mod profile;
mod script;
mod table;

pub use self::budget::Budget;
pub use self::profile::{Fault, Profile};
pub use self::script::Script;
