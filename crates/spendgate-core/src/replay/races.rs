//! Finds requests that race for a cache entry. An entry can be read only once the reply that writes it has begun,
//! so requests that start together all pay to write it.
//!
//! A replay answers too soon for requests to meet. Where the recorded agent waited for each reply, the first one
//! is therefore held back for a moment, to see whether the agent still waits.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::cost::cache::prefix_digests;
use crate::ledger::{Ledger, Record, RecordKind, Request};
use crate::util::Digest;

/// How long a replay holds a reply back.
pub const HOLD: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Races {
    /// The record that is writing each entry. `None` once the entry can be read.
    writers: HashMap<Digest, Option<usize>>,
    /// The recorded exchanges that are worth holding back.
    watched: Option<HashSet<usize>>,
}

/// The entries that a request marks beyond its first `known` blocks.
fn entries(request: &Request, known: usize) -> Vec<Digest> {
    let points = request.breakpoints();
    let longest = points.iter().map(|point| point.blocks + 1).max().unwrap_or_default();
    let is_marked = |blocks: &usize| *blocks > known && points.iter().any(|point| point.blocks == *blocks);
    let starts = (0..longest).zip(std::iter::once_with(|| prefix_digests(request)).flatten());
    starts.filter(|(blocks, _)| is_marked(blocks)).map(|(_, digest)| digest).collect()
}

fn new_entries(records: &[Record], index: usize) -> Vec<Digest> {
    let record = &records[index];
    entries(&record.request, record.parent.map_or(0, |parent| records[parent].request.prompt.len()))
}

impl Races {
    /// Notes a request that is about to be answered. Says whether it writes an entry.
    pub(super) fn enter(&mut self, records: &mut [Record], index: usize) -> bool {
        let mut writes = false;
        for entry in new_entries(records, index) {
            match self.writers.get(&entry) {
                Some(&Some(writer)) => {
                    (records[writer].raced, records[index].raced, writes) = (true, true, true)
                }
                Some(None) => {}
                None => {
                    self.writers.insert(entry, Some(index));
                    writes = true;
                }
            }
        }
        writes
    }

    /// Its reply has begun.
    pub(super) fn leave(&mut self, records: &[Record], index: usize) {
        self.writers.extend(new_entries(records, index).into_iter().map(|entry| (entry, None)));
    }

    /// Whether the exchange was sent alone, and wrote an entry that another conversation has too.
    pub(super) fn is_watched(&mut self, recorded: &[Record], exchange: usize) -> bool {
        let watched = || {
            let mut owners: HashMap<Digest, Vec<usize>> = HashMap::new();
            for index in 0..recorded.len() {
                new_entries(recorded, index)
                    .into_iter()
                    .for_each(|entry| owners.entry(entry).or_default().push(index));
            }
            // Any other work between racing requests ends sooner in a replay, and would bring them together.
            let is_timed = |owners: &Vec<usize>| {
                let mut between = owners[0]..owners[owners.len() - 1];
                let is_other =
                    |index: usize| recorded[index].parent.is_none() && owners.binary_search(&index).is_err();
                recorded[owners[0]].was_alone && !(recorded[owners[0]].raced && between.any(is_other))
            };
            let shared = owners.into_values().filter(|owners| owners.len() > 1 && is_timed(owners));
            shared.flatten().collect()
        };
        self.watched.get_or_insert_with(watched).contains(&exchange)
    }
}

/// The requests with breakpoints that took well over a hold, with no other in flight meanwhile but rivals.
pub(super) fn sent_alone(run: &Ledger) -> HashSet<usize> {
    let requests =
        Vec::from_iter(run.records.iter().enumerate().filter(|(_, it)| it.kind == RecordKind::Llm));
    let (mut alone, mut busy_until) = (HashSet::new(), Duration::ZERO);
    for (position, &(index, record)) in requests.iter().enumerate() {
        let is_clear = record.started >= busy_until
            && requests.get(position + 1).is_none_or(|(_, next)| next.started + HOLD / 10 >= record.ended);
        if (is_clear || record.raced)
            && record.ended >= record.started + 2 * HOLD
            && !record.request.breakpoints().is_empty()
        {
            alone.insert(index);
        }
        // An agent may send its next request just before the end of a stream.
        busy_until = busy_until.max(record.ended.saturating_sub(HOLD / 10));
    }
    alone
}
