//! Counts once what several workers each do, such as a shared fixture.

use std::collections::HashMap;

use super::matching::masked_digest;
use super::{Mask, Masker};
use crate::ledger::{Fit, Ledger, Offsets};

/// Joins ledgers, keeping each conversation as often as any one of them has it.
pub fn counted_once(ledgers: impl IntoIterator<Item = Ledger>, masks: &[Mask]) -> Ledger {
    let (mut masker, mut most) = (Masker::new(masks.to_vec()), HashMap::new());
    let mut ledgers = ledgers.into_iter().filter(|ledger| !ledger.records.is_empty()).peekable();
    let first = ledgers.next().unwrap_or_default();
    if ledgers.peek().is_none() {
        return first;
    }
    let mut joined = Ledger::default();
    for ledger in [first].into_iter().chain(ledgers) {
        let (roots, mut own) = (ledger.roots(), HashMap::new());
        let mut is_new = Vec::new();
        for (index, record) in ledger.records.iter().enumerate() {
            is_new.push(is_new.get(roots[index]).copied().unwrap_or_else(|| {
                let key = masked_digest(&record.request, &mut masker);
                let times = *own.entry(key).and_modify(|times| *times += 1).or_insert(1);
                times > most.get(&key).copied().unwrap_or(0)
            }));
        }
        own.into_iter().for_each(|(key, times)| {
            _ = most
                .entry(key)
                .and_modify(|highest: &mut u32| *highest = times.max(*highest))
                .or_insert(times)
        });
        // A recording numbers the calls of all workers alike.
        let is_numbered = ledger.records.iter().any(|record| record.fit != Fit::Unrecorded);
        let calls = if is_numbered { HashMap::new() } else { joined.last_calls() };
        joined.append(&ledger.keeping(|index| is_new[index]), &Offsets { exchanges: 0, calls });
    }
    joined
}
