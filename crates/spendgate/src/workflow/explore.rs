//! Chooses faults where the user has not: all of them in turn, or some at random.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use spendgate_core::chaos::{Cell, FaultRule, Profile, draw};
use spendgate_core::ledger::FaultKind;
use spendgate_core::{RecordKind, Run};

use super::priority::{self, Choice};
use super::targets::{Target, shares, targets};
use crate::project::LoadedScenario;

/// A random run has at most this many faults, which keeps it within what a careful agent is allowed to spend.
const MAX_INJECTIONS: usize = 3;
/// One cell asks for a wait that no usual fixed one satisfies.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// A fault at a call that it can apply to.
struct Candidate<'a> {
    /// It strikes once.
    cell: Cell,
    rule: FaultRule,
    target: Target<'a>,
    /// The rank of the call among those of this fault. It is 0 where the fault could do most harm.
    rank: usize,
}

/// Returns each variant of each fault at each call. In a suite, one call stands for its call site or its tool.
fn candidates<'a>(targets: &[Target<'a>], clean: &Run, loaded: &LoadedScenario) -> Vec<Candidate<'a>> {
    // A test that is killed starts again with fresh fixtures, which says nothing of the agent.
    let fair = FaultKind::ALL.iter().filter(|&&kind| kind != FaultKind::Kill || clean.told.tests.is_empty());
    let faults = fair.flat_map(|&kind| {
        let variants = kind.variants().iter().copied().map(Some);
        variants.chain(kind.variants().is_empty().then_some(None)).map(move |variant| (kind, variant))
    });
    let mut candidates = Vec::new();
    for (kind, variant) in faults {
        let mut order = targets.to_vec();
        order.sort_by_cached_key(|target| Reverse(target.priority(kind, &loaded.scenario)));
        let (mut taken, mut counts) = (HashSet::new(), [0, 0]);
        for target in order {
            let cell = Cell::new(kind, variant, target.call.call, false);
            let (rule, cuts_text) = (target.rule(cell), target.cuts_text(kind));
            let is_taken = target.case.is_some() && taken.contains(&(target.site, cuts_text));
            if !is_taken && target.can_take(&rule, &loaded.scenario) {
                taken.insert((target.site, cuts_text));
                let rank = counts[usize::from(cuts_text)] + usize::from(cuts_text && counts[0] > 0);
                counts[usize::from(cuts_text)] += 1;
                candidates.push(Candidate { cell, rule, target, rank });
            }
        }
    }
    candidates
}

/// For each model at each upstream, the cell in which it is down for a whole case, and that case's first call to it.
fn outages<'a>(targets: &[Target<'a>]) -> Vec<(Choice, Target<'a>)> {
    let mut calls = Vec::from_iter(targets.iter().filter(|target| target.call.kind == RecordKind::Llm));
    calls.sort_by_key(|target| Reverse(target.ledger.records.len()));
    let mut seen = HashSet::new();
    calls.retain(|target| seen.insert((&target.call.request.model, &target.call.upstream)));
    let outage = |(rank, target): (usize, &Target<'a>)| {
        let cell = Cell::of_one_model(FaultKind::Overloaded, target.call.call);
        (Choice { cell, rank, site: target.site, cuts_text: false }, *target)
    };
    calls.into_iter().enumerate().map(outage).collect()
}

/// Returns the cells of a sweep, with the likeliest to find a bug first.
pub(super) fn sweep(clean: &Run, loaded: &LoadedScenario) -> Vec<(Cell, Profile)> {
    let targets = targets(clean, loaded);
    let mut cells = outages(&targets);
    for Candidate { cell, target, rank, .. } in candidates(&targets, clean, loaded) {
        // An agent that is killed every time can show nothing.
        for persistent in
            [false, true].into_iter().filter(|&always| !(always && cell.kind == FaultKind::Kill))
        {
            let cell = Cell::new(cell.kind, cell.variant, cell.call, persistent);
            cells.push((
                Choice { cell, rank, site: target.site, cuts_text: target.cuts_text(cell.kind) },
                target,
            ));
        }
    }
    let order =
        priority::order(&Vec::from_iter(cells.iter().map(|(choice, _)| *choice)), &shares(&targets, loaded));

    // What takes long is tried at one call only: the long wait once, and the endless silence once at each call site.
    let (mut has_long_wait, mut silenced) = (false, HashSet::new());
    let with_profile = |(Choice { cell, .. }, target): (Choice, Target<'_>)| {
        let mut rule = target.rule(cell);
        match cell.kind {
            _ if cell.one_model => rule.call = None,
            _ if cell.persistent => {}
            FaultKind::RateLimit if !has_long_wait => {
                (rule.retry_after, has_long_wait) = (Some(LONG_WAIT), true)
            }
            FaultKind::Timeout | FaultKind::StreamStall => {
                rule.endless = silenced.insert((cell.kind, target.site))
            }
            _ => {}
        }
        (cell, target.profile(cell, rule))
    };
    order.into_iter().map(|index| cells[index]).map(with_profile).collect()
}

/// For each seed, picks a few faults in one case, which may fall on the same call. The same seed gives the
/// same ones.
pub(super) fn combinations(
    clean: &Run,
    loaded: &LoadedScenario,
    seeds: impl Iterator<Item = u64>,
    is_wanted: impl Fn(FaultKind) -> bool,
) -> Vec<(u64, Profile)> {
    let mut candidates = candidates(&targets(clean, loaded), clean, loaded);
    candidates.retain(|candidate| is_wanted(candidate.rule.kind));
    candidates.sort_by_key(|candidate| {
        (
            candidate.rule.kind,
            candidate
                .rule
                .kind
                .variants()
                .iter()
                .position(|variant| Some(*variant) == candidate.rule.variant),
            candidate.target.case,
            candidate.rule.call,
        )
    });
    let combination = |seed| {
        let pick = |what: &str, among: usize| (draw(seed, &["combination", what]) * among as f64) as usize;
        let first = candidates.get(pick("case", candidates.len()))?.target;
        let candidates =
            Vec::from_iter(candidates.iter().filter(|candidate| candidate.target.case == first.case));
        let mut faults: Vec<FaultRule> = Vec::new();
        for nth in 0..=pick("count", MAX_INJECTIONS.min(first.ledger.model_requests().count() + 1)) {
            let rule = &candidates[pick(&nth.to_string(), candidates.len())].rule;
            if rule.kind != FaultKind::Kill || faults.iter().all(|known| known.kind != rule.kind) {
                faults.push(rule.clone());
            }
        }
        Some((seed, Profile { name: "random faults".into(), faults, ..Profile::default() }))
    };
    seeds.filter_map(combination).collect()
}
