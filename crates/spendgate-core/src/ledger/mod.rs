//! What a run asked, got and was billed, in no provider's words.

mod block;
mod fault;
mod join;
pub mod mcp;
mod money;
mod record;
mod reply;
mod request;
mod role;
mod site;
mod site_finder;
mod step;
mod template;
mod timing;
mod tool_names;
mod usage;

pub use self::block::Interner;
pub use self::block::{Block, BlockKind, Pixels};
pub use self::fault::{FaultKind, Injection, Variant};
pub use self::join::Offsets;
pub use self::money::Usd;
pub use self::record::UNNAMED_AGENT;
pub use self::record::{Agent, Answer, Fit, Ledger, MAIN_AGENT, OUTSIDE, Record, RecordKind, Source, Unread};
pub use self::reply::{Failure, FailureKind, Reply, Stop};
pub use self::request::{Breakpoint, Caching, CalledTool, Callee, HeldHistory, Request, is_read};
pub(crate) use self::role::speaks_of_summary;
pub use self::site_finder::SiteFinder;
pub use self::timing::ReplyTimes;
pub(crate) use self::tool_names::own_names;
pub use self::usage::{Basis, Bill, Charge, Quote, Usage};
