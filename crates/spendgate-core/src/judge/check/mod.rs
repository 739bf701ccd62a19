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
mod waste;

pub use custom::{CustomCheck, LedgerView, TracedCall};
pub(super) use stale::only_leaves_replies;

use crate::analysis::Trace;
use crate::budget::{Baseline, Finding, Mode, Run, Scenario};
use crate::cost::{Estimator, Metric, Metrics, Pricing};

/// What is being judged. A run with cases is judged as each of them, and then as their total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Run,
    Case,
    Total,
}

type Checks = &'static [fn(&CheckContext<'_>) -> Vec<Finding>];

/// The checks that each case gets by itself. Limits are judged over a set of runs, in `compare`.
const OF_EACH_CASE: Checks = &[
    outcome::broken_replies,
    retries::storm,
    retries::ignored_waits,
    retries::no_backoff,
    retries::hopeless,
    retries::growth,
    retries::hammering,
    tools::loops::all,
    waste::paid_again,
    waste::dropped_replies,
    waste::stuck_fallback,
    tools::effect::twice,
    tools::effect::rerun,
    tools::effect::made_up,
    tools::broken::calls_run,
    tools::contract::broken,
    tools::size::oversized,
    cache::broken,
    context::dropped_constraints,
    context::compaction_loops,
    stale::misses,
    stale::unused,
    stale::lookup,
    misfit::replies,
    changed::requests,
    changed::models,
    changed::unmetered,
    evidence::collapsed,
];

const OF_THE_TOTAL: Checks = &[
    outcome::breaker,
    tools::workflow::calls,
    tools::workflow::subagents,
    tools::workflow::unconfirmed,
    tools::mistyped::names,
    tools::mistyped::arguments,
    tools::files::asserted,
    custom::all,
    mcp::problems,
    evidence::no_calls,
    evidence::escapes,
    evidence::fault_not_fired,
    evidence::prices,
    evidence::gaps,
];

/// One run, and all that it is judged by.
pub(crate) struct CheckContext<'a> {
    pub(crate) run: &'a Run,
    pub(crate) metrics: &'a Metrics,
    /// The same from a cold cache.
    pub(crate) cold: &'a Metrics,
    pub(crate) trace: &'a Trace<'a>,
    pub(crate) scenario: &'a Scenario,
    pub(crate) baseline: Option<&'a Baseline>,
    pub(crate) mode: Mode,
    pub(crate) scope: Scope,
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
        let checks = match self.scope {
            Scope::Run => [OF_EACH_CASE, OF_THE_TOTAL],
            Scope::Case => [OF_EACH_CASE, &[]],
            Scope::Total => [&[], OF_THE_TOTAL],
        };
        // A suite's success is made of that of its cases.
        let ending = (self.scope != Scope::Total || !self.run.completed()).then(|| outcome::ending(self));
        ending
            .into_iter()
            .flatten()
            .chain(checks.into_iter().flatten().flat_map(|check| check(self)))
            .collect()
    }

    /// How to store new replies for this scenario.
    fn how_to_record(&self) -> &'static str {
        match self.scenario.script {
            Some(_) => "If the change is intended, update the script and refresh the baseline.",
            None => "If the change is intended, record again: a live refresh shows what the model now does.",
        }
    }
}
