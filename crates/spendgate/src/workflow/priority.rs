//! Which runs of a chaos job come first, and which shard makes each.

use std::cmp::Reverse;

use spendgate_core::chaos::{FaultRule, Profile, Times};
use spendgate_core::ledger::{FaultKind, Variant};
use spendgate_core::report::Cell;

const ONCE: bool = false;
const ALWAYS: bool = true;

/// The cells that most often find a bug, with those that find a wrong effect or a wrong success first.
const LIKELIEST: [(FaultKind, bool); 25] = [
    (FaultKind::MalformedToolArgs, ONCE),
    (FaultKind::StreamEarlyEnd, ONCE),
    (FaultKind::ServerError, ALWAYS),
    (FaultKind::ToolTimeout, ONCE),
    (FaultKind::TruncatedReply, ONCE),
    (FaultKind::MalformedJson, ONCE),
    (FaultKind::EmptyReply, ALWAYS),
    (FaultKind::MalformedToolArgs, ALWAYS),
    (FaultKind::RateLimit, ONCE),
    (FaultKind::Refusal, ONCE),
    (FaultKind::AuthError, ALWAYS),
    (FaultKind::ToolError, ALWAYS),
    (FaultKind::ToolMalformedJson, ONCE),
    (FaultKind::ToolRateLimit, ONCE),
    (FaultKind::Timeout, ONCE),
    (FaultKind::RepeatToolCall, ONCE),
    (FaultKind::StreamCut, ONCE),
    (FaultKind::ContextOverflow, ALWAYS),
    (FaultKind::UnknownTool, ALWAYS),
    (FaultKind::RateLimit, ALWAYS),
    (FaultKind::StreamError, ONCE),
    (FaultKind::ToolOversized, ONCE),
    (FaultKind::ToolCrash, ONCE),
    (FaultKind::EmptyReply, ONCE),
    (FaultKind::Kill, ONCE),
];

/// A fault at its next best call comes this many places later.
const NEXT_CALL: usize = 14;

/// Returns a cell's place in a sweep. `rank` is that of its call, among those of its fault.
pub(super) fn place(cell: Cell, rank: usize) -> usize {
    let listed = LIKELIEST.iter().position(|entry| *entry == (cell.kind, cell.persistent));
    let listed = if cell.variant == Some(Variant::BeforeEffect) { None } else { listed };
    listed.unwrap_or(LIKELIEST.len() + NEXT_CALL) + rank * NEXT_CALL
}

/// Returns roughly the seconds that an agent spends waiting because of a rule.
fn waiting(rule: &FaultRule) -> u64 {
    use FaultKind::{Latency, StreamStall, Timeout, ToolTimeout};
    let is_silent = matches!(rule.kind, Latency | StreamStall | Timeout | ToolTimeout);
    let each = rule.wait().or(is_silent.then(|| rule.silence())).unwrap_or_default().as_secs();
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
