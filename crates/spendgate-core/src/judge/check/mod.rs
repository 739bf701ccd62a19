//! Checks: pure functions from a run to findings.

mod attachment;
mod cache;
mod changed;
mod context;
mod custom;
mod direct;
mod evidence;
mod headers;
mod mcp;
mod misfit;
mod outcome;
mod patience;
mod prompt;
mod recovery;
mod retries;
mod selection;
mod service;
mod stale;
mod tools;
mod withheld;

pub use custom::{CustomCheck, LedgerView, TracedCall};
pub(super) use patience::Patience;
pub(super) use prompt::changed_requests;

use super::baseline::Baseline;
use super::end::EndCause;
use crate::analysis::{Trace, Undisturbed};
use crate::budget::{Finding, Mode, Run, Scenario};
use crate::cost::{Estimator, Metric, Metrics, Pricing};
use crate::ledger::Record;
use crate::stored::StoredCase;
use crate::util::text;

/// What is being judged: a case, the total of a run's cases, or a run's one unnamed case, which is both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) is_case: bool,
    pub(crate) is_total: bool,
}

impl Scope {
    pub(crate) const CASE: Self = Self { is_case: true, is_total: false };
}

/// The checks of whether a case's replies are those that it would get. They come before it is priced.
const OF_THE_REPLAY: &[fn(&ReplayContext<'_>) -> Vec<Finding>] = &[
    stale::rejected,
    stale::misses,
    withheld::replies,
    stale::unused,
    stale::lookup,
    stale::searches,
    patience::timeouts,
    misfit::replies,
    changed::requests,
    headers::lost,
    selection::changed,
    changed::models,
    changed::unmetered,
    service::failed_tools,
    service::provider_errors,
];

type Checks = &'static [fn(&CheckContext<'_>) -> Vec<Finding>];

/// The checks that each case gets by itself. Limits are judged over a set of runs, in `compare`.
const OF_EACH_CASE: Checks = &[
    outcome::broken_replies,
    outcome::long_timeouts,
    evidence::not_judged,
    retries::storm,
    retries::ignored_waits,
    retries::no_backoff,
    retries::hopeless,
    retries::growth,
    retries::hammering,
    tools::loops::all,
    recovery::history::lost,
    recovery::replies::kept,
    recovery::replies::calls_kept,
    recovery::waste::paid_again,
    recovery::waste::extra_calls,
    recovery::waste::repeated_jobs,
    recovery::waste::after_failure,
    recovery::waste::dropped_replies,
    recovery::waste::stuck_fallback,
    tools::effect::twice,
    tools::effect::rerun,
    tools::effect::made_up,
    tools::broken::calls_run,
    tools::contract::broken,
    tools::size::oversized,
    cache::broken,
    context::dropped_constraints,
    context::compaction_loops,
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
    service::refused_hosts,
    attachment::escapes,
    evidence::no_calls,
    direct::calls,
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
    /// What the run would have done with no fault, as an undisturbed run or else the stored one shows it.
    pub(crate) undisturbed: Option<Undisturbed<'a>>,
    pub(crate) mode: Mode,
    pub(crate) scope: Scope,
    pub(crate) custom_checks: &'a [CustomCheck],
    pub(crate) pricing: Pricing<'a>,
    pub(crate) estimator: &'a Estimator,
    /// Whether the provider was seen to cache prompts unasked.
    pub(crate) provider_caches: bool,
    pub(crate) end: EndCause,
    /// Its recording no longer fits, which may be why it failed.
    pub(crate) is_stale: bool,
    /// Its ledger holds only what it is sure to spend, and not all that it did.
    pub(crate) is_floor: bool,
    /// Requests came that its ledger does not count.
    pub(crate) had_requests: bool,
    /// It is one of several live runs, of which some may fail.
    pub(crate) may_fail: bool,
}

/// What stress has seen of a run with added history.
#[derive(Default)]
pub(crate) struct UnderLoad {
    /// It takes the place of the usual finding on a run that did not complete.
    pub(crate) ending: Option<Finding>,
    pub(crate) unplaced: Option<Finding>,
}

impl<'a> CheckContext<'a> {
    /// Chooses the advice that speaks of what the user wrote: a command and its files, or Rust code.
    fn in_its_terms<T>(&self, for_a_command: T, for_rust: T) -> T {
        if self.run.in_process { for_rust } else { for_a_command }
    }

    /// The undisturbed run, if a fault has struck this one.
    fn after_faults(&self) -> Option<&Undisturbed<'a>> {
        self.undisturbed.as_ref().filter(|_| self.mode.had_fault())
    }

    /// Shortens text from the run for a message. Credentials are removed first, since half of one would not be
    /// recognised.
    fn quote(&self, text: &str) -> String {
        text::excerpt(&self.run.scrubber.scrub(text.trim()), 80)
    }

    pub(crate) fn findings(&self, under_load: UnderLoad) -> Vec<Finding> {
        let Scope { is_case, is_total } = self.scope;
        // A suite's success is made of that of its cases.
        let answers_for_its_ending = is_case || !self.run.completed();
        let ending =
            under_load.ending.or_else(|| answers_for_its_ending.then(|| outcome::ending(self)).flatten());
        let ending = ending.map(|finding| finding.showing(self.run.last_stderr.clone()));
        let checks = [is_case.then_some(OF_EACH_CASE), is_total.then_some(OF_THE_TOTAL)]
            .into_iter()
            .flatten()
            .flatten();
        ending.into_iter().chain(checks.flat_map(|check| check(self))).chain(under_load.unplaced).collect()
    }
}

/// Made-up vectors that a search may have rested on.
#[derive(Clone, Copy)]
pub(crate) struct StandIns {
    /// The place in the run of the first request that got one.
    pub(crate) first: u64,
}

impl StandIns {
    /// Whether a model was asked this after such a search.
    pub(crate) fn precede(self, record: &Record) -> bool {
        record.is_chat() && record.sequence > self.first
    }
}

/// One case, and the stored one that answered it.
pub(crate) struct ReplayContext<'a> {
    pub(crate) run: &'a Run,
    pub(crate) mode: Mode,
    pub(crate) scenario: &'a Scenario,
    pub(crate) pricing: Pricing<'a>,
    pub(crate) end: EndCause,
    /// It came to a bad end, and spendgate did not end it.
    pub(crate) gave_up: bool,
    /// It is the whole run.
    pub(crate) is_unnamed: bool,
    /// spendgate refused a request of the run, in this case or in another.
    pub(crate) follows_a_refusal: bool,
    /// The provider was asked everything anew.
    pub(crate) pays_for_all: bool,
    /// Its files in the project.
    pub(crate) own: Option<&'a StoredCase>,
    pub(crate) baseline: Option<&'a StoredCase>,
    pub(crate) stand_ins: Option<StandIns>,
    /// The waits that ran out, in this case or in another.
    pub(crate) patience: &'a [Patience],
    /// Another live run of the case was good.
    pub(crate) has_a_sample: bool,
    /// Works out how far each limited figure is below its limit.
    pub(crate) room: &'a dyn Fn() -> Vec<(Metric, f64)>,
}

impl ReplayContext<'_> {
    pub(crate) fn findings(&self) -> Vec<Finding> {
        OF_THE_REPLAY.iter().flat_map(|check| check(self)).collect()
    }

    pub(crate) fn changed_prompts(&self) -> Vec<Finding> {
        prompt::changed(self)
    }
}

/// How to store new replies for a scenario.
fn how_to_record(scenario: &Scenario) -> &'static str {
    match scenario.script {
        Some(_) => "If the change is intended, update the script and refresh the baseline.",
        None => "If the change is intended, record again: a live refresh shows what the model now does.",
    }
}
