//! Tower middleware that tests what an LLM agent costs.
//!
//! [`ChaosLayer`] injects rate limits, timeouts and malformed JSON into a model's or a tool's client, in the provider's
//! own form. [`BudgetLayer`] counts tokens, requests, retries and dollars, and holds them to a budget.
//!
//! ```
//! use std::time::Duration;
//! use spendgate::{Budget, BudgetLayer, ChaosLayer, Fault};
//! use tower::{ServiceBuilder, ServiceExt};
//!
#![doc = include_str!("example.md")]
//! let budget = BudgetLayer::new(Budget::new().max_tokens(1_000).max_retries(2))?;
//! let client = ServiceBuilder::new()
//!     .timeout(Duration::from_secs(1))
//!     .layer(budget.clone())
//!     .layer(ChaosLayer::new(Fault::timeout())?)
//!     .service(http_client);
//!
//! // The provider bills a reply and goes silent. The timeout fires,
//! // and the budget has counted that reply.
//! assert!(client.oneshot(chat_request()).await.is_err());
//! assert_eq!(budget.metrics().total_tokens, Some(12));
//! budget.report().assert_pass();
//! # Ok(())
//! # }
//! ```
//!
//! Here `http_client` is any Tower service over `http` requests to OpenAI, Anthropic, Gemini, Bedrock or a provider
//! that copies them. All of it runs on Tokio's clock, so a test with `#[tokio::test(start_paused = true)]` never waits.
//!
//! # Where to start
//!
//! | To | Use |
//! |---|---|
//! | Inject faults | [`ChaosLayer`], with a [`Fault`] or a [`Profile`] |
//! | Limit and cap spend | [`BudgetLayer`], with a [`Budget`] |
//! | Wrap a client that has types of its own | [`ModelRequest`], [`StreamRequest`], [`ToolRequest`] |
//! | Fail a test that costs more than its stored baseline | [`Scenario::gate`] |
//! | Try every fault at every call | [`Scenario::sweep`] |
//! | Answer from a script or a recording | [`Script`], [`Session`] |
//! | Meter a service that runs for months | [`SessionBuilder::totals_only`] |
//!
//! # The order of layers
//!
//! From the agent's side: your retries and timeouts, then [`BudgetLayer`], then [`ChaosLayer`], then the client. A
//! retry layer below the budget hides its attempts from it. Chaos above a budget is refused with an error. A
//! [`Session`]'s layer is both in one, in the right order.
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `bedrock`, on by default | Reads and plays back Bedrock's streams |
//! | `compression`, on by default | Reads bodies in gzip, deflate, Brotli and zstd |
//! | `contracts`, on by default | Holds tool calls and results to their JSON Schemas |
//! | `images`, on by default | Prices an image in a prompt by its dimensions |
//! | `reqwest` | The layers wrap `reqwest` 0.13's client |
//! | `reqwest-middleware` | [`ModelLayer`] is a middleware, for stacks such as `reqwest-retry` |
//! | `rig` | `RigClient`, an HTTP client for rig 0.44 |
//! | `prometheus` | `SessionBuilder::prometheus`, which exports to your own registry |
//! | `test-util` | `Scenario::par_sweep`, which sweeps on every core |

#![warn(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod body;
mod breaker;
mod error;
mod harness;
mod intercept;
mod layers;
mod model;
mod probe;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod project;
mod session;
mod setup;
mod tool;
mod typed;
#[allow(missing_docs, reason = "only `internal` exports it")]
mod workflow;

pub use body::Body;
pub use breaker::Breaker;
pub use error::{Error, ErrorKind};
pub use harness::Scenario;
pub use intercept::{Models, Tools};
pub use layers::{BudgetLayer, BudgetService, ChaosLayer, ChaosService};
#[cfg(feature = "rig")]
pub use model::RigClient;
pub use model::{ModelLayer, ModelService};
pub use session::{Session, SessionBuilder};
pub use setup::{Budget, Fault, Profile, Script};
pub use spendgate_core::ledger::FaultKind;
pub use spendgate_core::report::{Report, RunReport};
pub use spendgate_core::{
    Check, Finding, LedgerView, Metric, Metrics, Severity, TracedCall, Usage, Usd, Verdict,
};
pub use tool::{
    ResultCap, ResultCapLayer, ToolCall, ToolError, ToolLayer, ToolRequest, ToolResult, ToolService,
};
pub use typed::{Delta, Finish, ModelError, ModelRequest, Prompt, Reply, StreamRequest};

/// The parts of a [`Report`].
pub mod report {
    pub use spendgate_core::analysis::{Carrier, Saving, SavingKind};
    pub use spendgate_core::budget::Harm;
    pub use spendgate_core::cost::Cause;
    pub use spendgate_core::ledger::{FaultKind, Variant};
    pub use spendgate_core::report::{
        AgentTotals, Candidate, CandidateVerdict, CaseReport, CaseSamples, CaseStatus, Cell, ChangeSources,
        ChaosReport, ComparedSite, Comparison, ContextParts, Entry, FaultCount, History, Ladder, LeftRun,
        ModelChoice, ModelTotals, Next, Omitted, OutcomeBasis, PartTotals, Reaction, Revision, Rung, Sample,
        Sampling, Shard, SiteTotals, Skipped, Standing, ToolTotals, TraceEntry,
    };
    pub use spendgate_core::report::{Coverage, Production, ProductionSite};
    pub use spendgate_core::{Basis, Failure, FailureKind, Metric, RecordKind, Source, Usage};
}

/// What the `spendgate` binary is built from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::harness::{Against, Answer, Job, JobFolder, Task};
    pub use crate::model::{NotRecorded, UpstreamName, is_injected_break, respond};
    pub use crate::project::{
        DEFAULT_PROFILES, FileWatch, LoadedScenario, Project, RunOptions, check_name, read_text,
        write_atomically,
    };
    pub use crate::session::{BusyTimes, HostRoute, OwnQuery, Worker};
    pub use crate::tool::{FunctionCall, McpAnswer, McpServer, Returned, RunningFunction};
    pub use crate::workflow::{
        ChaosJob, Executor, ImportedSuite, Storing, UnderFaults, chaos, compare, gate, import, refresh,
        stress,
    };
}
