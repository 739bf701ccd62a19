//! Which faults strike, and what each does.

mod cell;
mod profile;
mod quota;
mod reply;
mod schedule;
mod shape;
mod tool;

pub use self::cell::Cell;
pub use self::profile::{Expect, FaultRule, LONGEST_TIMEOUT, Position, Probability, Profile, Quota, Times};
pub use self::quota::{Allowance, QuotaBucket};
pub use self::reply::corrupt;
pub use self::schedule::{Schedule, draw};
pub use self::tool::{Output, corrupt_output};
