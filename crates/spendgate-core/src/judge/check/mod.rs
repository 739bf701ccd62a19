//! Checks: pure functions from a run to findings.

mod cache;
mod changed;
mod context;
mod custom;
mod evidence;

mod mcp;
mod misfit;
mod outcome;
mod retries;
mod stale;
mod tools;

pub use custom::{CustomCheck, LedgerView, TracedCall};

use crate::analysis::Trace;
use crate::budget::{Baseline, Finding, Mode, Run, Scenario};
use crate::cost::{Estimator, Metric, Metrics, Pricing};

/// Every check of one run. Limits are judged over a set of runs, in `compare`.
const CHECKS: &[fn(&CheckContext<'_>) -> Vec<Finding>] = &[
    outcome::ending,
    outcome::broken_replies,
    outcome::breaker,
    retries::storm,
    retries::ignored_waits,
    retries::no_backoff,
    retries::hopeless,
    retries::growth,
    retries::hammering,
    tools::loops::all,
    tools::effect::twice,
    tools::contract::broken,
    tools::size::oversized,
    tools::workflow::calls,
    tools::workflow::subagents,
    tools::workflow::unconfirmed,
    tools::mistyped::names,
    tools::mistyped::arguments,
    tools::files::asserted,
    custom::all,
    cache::broken,
    context::dropped_constraints,
    context::compaction_loops,
    stale::misses,
    stale::unused,
    misfit::replies,
    changed::requests,
    changed::models,
    changed::unmetered,
    mcp::problems,
    evidence::no_calls,
    evidence::collapsed,
    evidence::fault_not_fired,
    evidence::prices,
    evidence::gaps,
];

/// One run, and all that it is judged by.
pub(crate) struct CheckContext<'a> {
    pub(crate) run: &'a Run,
    pub(crate) metrics: &'a Metrics,
    pub(crate) trace: &'a Trace<'a>,
    pub(crate) scenario: &'a Scenario,
    pub(crate) baseline: Option<&'a Baseline>,
    pub(crate) mode: Mode,
    pub(crate) custom_checks: &'a [CustomCheck],
    pub(crate) pricing: Pricing<'a>,
    pub(crate) estimator: &'a Estimator,
    /// Whether the provider was seen to cache prompts unasked.
    pub(crate) provider_caches: bool,
    /// How far each limited figure is below its limit.
    pub(crate) room: &'a [(Metric, f64)],
}

impl CheckContext<'_> {
    pub(crate) fn findings(&self) -> Vec<Finding> {
        CHECKS.iter().flat_map(|check| check(self)).collect()
    }

    /// How to store new replies for this scenario.
    fn how_to_record(&self) -> &'static str {
        match self.scenario.script {
            Some(_) => "If the change is intended, update the script and refresh the baseline.",
            None => "If the change is intended, record again: a live refresh shows what the model now does.",
        }
    }
}
