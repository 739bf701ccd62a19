//! One piece of advice, as reports hold it.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::ledger::Usd;

/// One way in which a run could cost less. Savings overlap, so they must not be added up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Saving {
    /// What sort of change it is.
    pub kind: SavingKind,
    /// What it takes off one run, if it is the only change. It is `None` for a model with no price.
    pub saves_usd: Option<Usd>,
    /// What it saves in a month. It is `None` unless it is known how many runs a month has.
    pub monthly_usd: Option<Usd>,
    /// The saving in uncached input tokens, or in as many of them as cost the same.
    pub saves_tokens: u64,
    /// The saving as a share of the run's cost, from 0 to 1.
    pub share: f64,
    /// The call sites, each by its case, agent or opening words.
    pub place: String,
    /// What is wasteful, in words.
    pub message: String,
    /// What to change, in the provider's terms.
    pub fix: String,
    /// The change alters what the model is told, so it may alter what the model does.
    pub may_change_behavior: bool,
    /// Lines of prompt that show the waste.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

/// The changes by which a run can cost less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SavingKind {
    /// Mark a repeated prefix for the cache, or choose the cache's other lifetime.
    AddCache,
    /// Move what changes between requests to the end, or keep tools in one order.
    StablePrefix,
    /// Do not pay twice for one request.
    RepeatedRequest,
    /// Drop or defer tools that no recorded run calls.
    UnusedTools,
    /// Cap a tool's result that is sent again and again.
    CapResult,
    /// Stop sending indentation, `\u` escapes or base64 as text.
    CompactText,
}
