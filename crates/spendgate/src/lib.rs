//! Test what an LLM agent costs.
//!
//! A [`Scenario`] runs an agent in a test and holds it to a stored baseline, with or without faults:
//!
//! ```no_run
//! # use spendgate::{Scenario, Session};
//! # async fn refund_agent(session: Session) -> Result<(), String> { Ok(()) }
//! # async fn test() -> Result<(), spendgate::Error> {
//! let scenario = Scenario::load("refund")?;
//! scenario.gate(refund_agent).await?.assert_pass();
//! scenario.sweep(refund_agent).await?.assert_pass();
//! # Ok(())
//! # }
//! ```
//!
//! The agent gets a [`Session`], and wraps its clients in that session's [`ModelLayer`] and [`ToolLayer`].
//! A session also works by itself, to meter a program or to cap it with a [`Breaker`].
//! All of it runs on Tokio's clock, so a test with a paused clock never waits.

mod body;
mod breaker;
mod error;
mod harness;
mod model;
mod project;
mod session;
mod tool;
mod workflow;

pub use body::Body;
pub use breaker::Breaker;
pub use error::Error;
pub use harness::Scenario;
pub use model::{ModelLayer, ModelService};
pub use session::{Session, SessionBuilder};
pub use spendgate_core::report::{Report, RunReport};
pub use spendgate_core::{Check, Finding, LedgerView, Metrics, Severity, TracedCall, Usd, Verdict};
pub use tool::{ResultCap, ResultCapLayer, ToolCall, ToolError, ToolLayer, ToolResult, ToolService};

/// The parts of a [`Report`].
pub mod report {
    pub use spendgate_core::analysis::Carrier;
    pub use spendgate_core::budget::Harm;
    pub use spendgate_core::cost::Cause;
    pub use spendgate_core::ledger::{FaultKind, Variant};
    pub use spendgate_core::report::{
        AgentTotals, CaseReport, CaseStatus, Cell, ChaosReport, Comparison, ContextParts, Entry, FaultCount,
        Ladder, LeftRun, ModelTotals, Next, OutcomeBasis, Reaction, Rung, Sample, Shard, Skipped, Standing,
        ToolTotals, TraceEntry,
    };
    pub use spendgate_core::{Basis, Failure, FailureKind, Metric, RecordKind, Source, Usage};
}

/// What the `spendgate` binary is built from. It may change in any release, like all that is hidden here.
#[doc(hidden)]
pub mod internal {
    pub use crate::model::{UpstreamName, is_injected_break, respond};
    pub use crate::project::{
        DEFAULT_PROFILES, FileWatch, LoadedScenario, Project, RunOptions, check_name, read_text,
        write_atomically,
    };
    pub use crate::session::Worker;
    pub use crate::tool::{FunctionCall, McpAnswer, McpServer, Returned, RunningFunction};
    pub use crate::workflow::{ChaosJob, Executor, Storing, chaos, gate, refresh, stress};
}
