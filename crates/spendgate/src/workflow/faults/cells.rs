//! The cells that a gate makes, and where the stored ones lie in today's run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use spendgate_core::Run;
use spendgate_core::chaos::{Cell, FaultRule, Schedule};
use spendgate_core::ledger::FaultKind;
use spendgate_core::stored::{FaultBaseline, FaultOutcome};

use crate::project::LoadedScenario;
use crate::workflow::plan::Planned;
use crate::workflow::targets::Target;

/// A rate limit, a timeout and malformed JSON, of a model and of a tool.
const FAULTS: [FaultKind; 6] = [
    FaultKind::RateLimit,
    FaultKind::Timeout,
    FaultKind::MalformedJson,
    FaultKind::ToolRateLimit,
    FaultKind::ToolTimeout,
    FaultKind::ToolMalformedJson,
];
/// A gate is run on every change, and what counts is what follows the silence.
const SILENCE: Duration = Duration::from_millis(200);

/// `None` if the fault cannot strike that call.
fn plan(cell: Cell, target: &Target<'_>, order: usize, loaded: &LoadedScenario) -> Option<Planned> {
    let cell = cell.at(target.call.call);
    let rule = FaultRule { duration: Some(SILENCE), ..target.rule(cell) };
    target.can_take(&rule, &loaded.scenario).then(|| {
        let schedule = Schedule { profile: target.profile(cell, rule), seed: 1 };
        Planned { order, schedule, cell: Some(cell), explored: true }
    })
}

/// For each call site and tool, the call at which a fault could do most harm.
fn one_of_each_site<'t, 'a>(targets: &'t [Target<'a>], loaded: &LoadedScenario) -> Vec<&'t Target<'a>> {
    let mut order =
        Vec::from_iter(targets.iter().filter(|it| FAULTS.iter().any(|kind| it.call.can_meet(*kind))));
    order.sort_by_cached_key(|it| (it.site, Reverse(it.priority(FaultKind::Timeout, &loaded.scenario))));
    order.dedup_by_key(|target| target.site);
    order
}

/// Each fault at each call site and tool, once and for good.
pub(super) fn gated(targets: &[Target<'_>], loaded: &LoadedScenario) -> Vec<Planned> {
    let cells = FAULTS.into_iter().flat_map(|kind| {
        let cell = |persistent| Cell::new(kind, kind.variants().first().copied(), 0, persistent);
        // A rate limit is one model's own, so a fallback gets an answer and shows what it costs.
        [cell(false), if kind == FaultKind::RateLimit { Cell::of_one_model(kind, 0) } else { cell(true) }]
    });
    let all = one_of_each_site(targets, loaded).into_iter();
    all.flat_map(|target| cells.clone().filter_map(move |cell| plan(cell, target, 0, loaded))).collect()
}

/// The stored runs that a gate makes again, each as it is planned today, and the names of the call sites and tools
/// that have none.
///
/// A change may reword a prompt, rename a test or move a call. So a stored call is looked for by its name and its
/// place, then by either, and at last among the call sites that are left.
pub(super) fn stored<'s>(
    baseline: &'s FaultBaseline,
    targets: &[Target<'_>],
    clean: &Run,
    loaded: &LoadedScenario,
) -> (Vec<(Planned, &'s FaultOutcome)>, Vec<String>) {
    let mut by_call = BTreeMap::<_, Vec<(Cell, &FaultOutcome)>>::new();
    for (outcome, cell) in baseline.outcomes.iter().filter_map(|it| Some((it, it.cell.filter(|_| it.gated)?)))
    {
        by_call.entry((&outcome.target, &outcome.case, cell.call)).or_default().push((cell, outcome));
    }
    let mut left = Vec::from_iter(by_call.into_values());
    let name = |target: &Target<'_>| target.call.request.name_of_target(&clean.scrubber);
    let chosen = one_of_each_site(targets, loaded);
    let named = Vec::from_iter(chosen.iter().copied().chain(targets).map(|target| (name(target), target)));

    let (mut runs, mut held) = (Vec::new(), HashSet::new());
    for (needs_name, needs_place) in [(true, true), (true, false), (false, true), (false, false)] {
        left.retain(|outcomes| {
            let (cell, stored) = outcomes[0];
            // A tool is known by its name alone, and with `--case` most of the stored calls are absent.
            let may_be_renamed = !cell.kind.strikes_tools() && (needs_place || loaded.selection.is_all());
            let fits = |(name, target): &&(String, &Target<'_>)| {
                let is_in_case = [target.stored_case, target.case].contains(&stored.case.as_deref());
                target.call.can_meet(cell.kind)
                    && !held.contains(&target.site)
                    && if needs_name { *name == stored.target } else { may_be_renamed }
                    && (!needs_place || (is_in_case && target.call.call == cell.call))
            };
            let Some((_, target)) = named.iter().find(fits) else { return true };
            held.insert(target.site);
            for &(cell, outcome) in outcomes {
                runs.extend(plan(cell, target, runs.len(), loaded).map(|planned| (planned, outcome)));
            }
            false
        });
    }
    (runs, chosen.into_iter().filter(|target| !held.contains(&target.site)).map(name).collect())
}
