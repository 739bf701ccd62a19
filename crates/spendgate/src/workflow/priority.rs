//! Which runs of a chaos job come first, and which shard makes each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use spendgate_core::chaos::{Cell, FaultRule, Profile, Times};
use spendgate_core::ledger::{FaultKind, Variant};

use self::Lasting::{Always, Once, OneModel};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lasting {
    Once,
    Always,
    OneModel,
}

/// The cells that most often find a bug, with those that find a wrong effect or a wrong success first.
const LIKELIEST: [(FaultKind, Lasting); 28] = [
    (FaultKind::MalformedToolArgs, Once),
    (FaultKind::StreamEarlyEnd, Once),
    (FaultKind::ServerError, Always),
    (FaultKind::ToolTimeout, Once),
    (FaultKind::TruncatedReply, Once),
    (FaultKind::MalformedJson, Once),
    (FaultKind::EmptyReply, Always),
    (FaultKind::MalformedToolArgs, Always),
    (FaultKind::RateLimit, Once),
    (FaultKind::Refusal, Always),
    (FaultKind::AuthError, Always),
    (FaultKind::ToolError, Always),
    (FaultKind::Overloaded, OneModel),
    (FaultKind::StreamCut, Always),
    (FaultKind::Timeout, Once),
    (FaultKind::RepeatToolCall, Once),
    (FaultKind::ContextOverflow, Always),
    (FaultKind::Kill, Once),
    (FaultKind::UnknownTool, Always),
    (FaultKind::ToolMalformedJson, Once),
    (FaultKind::StreamCut, Once),
    (FaultKind::RateLimit, Always),
    (FaultKind::StreamError, Once),
    (FaultKind::ToolRateLimit, Once),
    (FaultKind::ToolOversized, Once),
    (FaultKind::Refusal, Once),
    (FaultKind::ToolCrash, Once),
    (FaultKind::EmptyReply, Once),
];

/// A fault at its next best call comes this many places later.
const NEXT_CALL: usize = 14;
/// A lasting error shows most of how a call site fails, so it comes to each site this soon after the last.
const NEXT_SITE: usize = 3;
/// A cheap call site can lose the task as well as a dear one, so it counts as if it had this share of the cost.
const LEAST_SHARE: f64 = 0.1;

/// A cell that a sweep may make.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub(super) cell: Cell,
    /// The rank of its call, among those of its fault.
    pub(super) rank: usize,
    pub(super) site: usize,
    pub(super) cuts_text: bool,
}

impl Choice {
    fn place(&self, sites: usize) -> usize {
        let Self { cell, rank, .. } = *self;
        let lasting = match (cell.one_model, cell.persistent) {
            (true, _) => OneModel,
            (false, true) => Always,
            (false, false) => Once,
        };
        let listed = LIKELIEST.iter().position(|entry| *entry == (cell.kind, lasting));
        let listed = listed.filter(|_| cell.variant != Some(Variant::BeforeEffect));
        let goes_to_each_site = (cell.kind, lasting) == (FaultKind::ServerError, Always) && rank < sites;
        listed.unwrap_or(LIKELIEST.len() + NEXT_CALL)
            + rank * if goes_to_each_site { NEXT_SITE } else { NEXT_CALL }
    }
}

/// Returns the indexes of the cells in the order of a sweep. The faults take their turns by how often they find a bug,
/// and each turn goes to the call site that has had the fewest for its share of the cost.
pub(super) fn order(choices: &[Choice], shares: &HashMap<usize, f64>) -> Vec<usize> {
    let fault = |index: usize| (choices[index].cell.at(0), choices[index].cuts_text);
    let mut turns = Vec::from_iter(0..choices.len());
    turns.sort_by_key(|&index| choices[index].place(shares.len()));
    let mut waiting = BTreeMap::<_, Vec<usize>>::new();
    turns.iter().for_each(|&index| waiting.entry(fault(index)).or_default().push(index));

    let (mut of_site, mut of_fault) = (HashMap::<usize, f64>::new(), BTreeMap::<_, usize>::new());
    let take_turn = |turn: usize| {
        let left = waiting.get_mut(&fault(turn))?;
        let claim = |&position: &usize| {
            let site = choices[left[position]].site;
            // A tool has no share, so its calls keep their order.
            let Some(share) = shares.get(&site) else { return (0, 0) };
            let had = of_site.get(&site).copied().unwrap_or_default();
            let load = (had + 0.5) / share.max(LEAST_SHARE);
            (of_fault.get(&(fault(turn), site)).copied().unwrap_or_default(), (1000.0 * load) as u64)
        };
        let chosen = (0..left.len()).min_by_key(claim)?;
        let index = left.remove(chosen);
        *of_site.entry(choices[index].site).or_default() += 1.0;
        *of_fault.entry((fault(turn), choices[index].site)).or_default() += 1;
        Some(index)
    };
    turns.into_iter().filter_map(take_turn).collect()
}

/// Returns roughly the seconds that an agent spends waiting because of a rule.
fn waiting(rule: &FaultRule) -> u64 {
    use FaultKind::{Latency, StreamStall, Timeout, ToolTimeout};
    let is_silent = matches!(rule.kind, Latency | StreamStall | Timeout | ToolTimeout);
    let each = rule
        .wait()
        .or(is_silent.then(|| rule.silence() * if rule.endless { 10 } else { 1 }))
        .unwrap_or_default()
        .as_secs();
    let is_retried = !(rule.kind.changes_content()
        || rule.kind.changes_result()
        || matches!(rule.kind, Latency | StreamStall));
    let attempts = match rule.times() {
        Times::Count(times) => times.into(),
        Times::Always if is_retried => 6,
        Times::Always => 1,
    };
    attempts * (each + u64::from(is_retried))
}

/// Returns the shard of each run, from 0. The longest go first, each to the shard with the least work so far. Runs
/// of one fault are alike however long this agent takes over it, so they come in a row and are spread evenly.
pub(super) fn shards(runs: &[&Profile], count: usize) -> Vec<usize> {
    let weight = |run: usize| 1 + runs[run].faults.iter().map(waiting).sum::<u64>();
    let fault = |run: usize| runs[run].faults.first().map(|rule| (rule.kind, rule.times() == Times::Always));
    let mut order = Vec::from_iter(0..runs.len());
    order.sort_by_cached_key(|&run| (Reverse(weight(run)), fault(run)));
    let (mut loads, mut shards) = (vec![0; count.min(runs.len())], vec![0; runs.len()]);
    for alike in order.chunk_by(|&a, &b| fault(a) == fault(b)) {
        let mut turns = Vec::from_iter(0..loads.len());
        turns.sort_by_key(|&shard| loads[shard]);
        for (&run, &shard) in alike.iter().zip(turns.iter().cycle()) {
            shards[run] = shard;
            loads[shard] += weight(run);
        }
    }
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_turns_go_to_the_call_sites_by_their_cost_and_a_lasting_error_to_each() {
        let shares = HashMap::from([(0, 0.02), (1, 0.18), (2, 0.8)]);
        let cells = LIKELIEST.iter().filter(|(kind, lasting)| !kind.strikes_tools() && *lasting != OneModel);
        let choices = Vec::from_iter(cells.flat_map(|&(kind, lasting)| {
            (0..3).map(move |site| {
                let cell = Cell::new(kind, None, site as u32 + 1, lasting == Always);
                Choice { cell, rank: site, site, cuts_text: false }
            })
        }));
        let quick = Vec::from_iter(order(&choices, &shares).into_iter().take(25).map(|index| choices[index]));
        let [cheap, middle, dear] = [0, 1, 2].map(|site| quick.iter().filter(|it| it.site == site).count());
        assert!(1 < cheap && cheap < middle && middle < dear && dear > 12, "{cheap} {middle} {dear}");
        assert_eq!(quick.iter().filter(|it| it.cell.kind == FaultKind::ServerError).count(), 3);
    }

    #[test]
    fn each_shard_gets_its_share_of_every_fault() {
        let rules = FaultKind::ALL.iter().flat_map(|&kind| {
            (1..=3).flat_map(move |call| {
                [Times::Count(1), Times::Always].map(|times| FaultRule::at_call(kind, call, times))
            })
        });
        let runs = Vec::from_iter(rules.map(|rule| Profile { faults: vec![rule], ..Profile::default() }));
        let shards = shards(&Vec::from_iter(&runs), 2);
        let of_shard = |shard| {
            runs.iter().zip(&shards).filter(move |(_, own)| **own == shard).map(|(run, _)| &run.faults[0])
        };
        let [first, second] = [0, 1].map(|shard| of_shard(shard).map(|rule| 1 + waiting(rule)).sum::<u64>());
        assert!(first.abs_diff(second) * 20 < first, "{first} and {second}");
        for &kind in FaultKind::ALL {
            let lasting =
                of_shard(0).filter(|rule| rule.kind == kind && rule.times() == Times::Always).count();
            assert!((1..=2).contains(&lasting), "{kind}");
        }
    }
}
