//! Makes one ledger of several, and a smaller one of one.

use std::collections::{HashMap, HashSet};

use super::{Fit, Injection, Ledger, Record, RecordKind};

/// What the numbers of one ledger are moved by, as it is put after others.
#[derive(Clone, Debug, Default)]
pub struct Offsets {
    /// How many exchanges the recordings of those others have.
    pub exchanges: usize,
    /// The last call of each kind. Left empty, calls keep their numbers.
    pub calls: HashMap<RecordKind, u32>,
}

impl Ledger {
    pub fn append(&mut self, other: &Self, offsets: &Offsets) {
        let start = self.records.len();
        let moved = |record: &Record| Record {
            parent: record.parent.map(|parent| parent + start),
            call: record.call + offsets.calls.get(&record.kind).unwrap_or(&0),
            fit: match record.fit {
                Fit::Same(exchange) => Fit::Same(exchange + offsets.exchanges),
                Fit::Drifted(exchange) => Fit::Drifted(exchange + offsets.exchanges),
                ref other => other.clone(),
            },
            ..record.clone()
        };
        self.records.extend(other.records.iter().map(moved));
        self.injections.extend(
            other
                .injections
                .iter()
                .map(|injection| Injection { record: injection.record + start, ..*injection }),
        );
        let known = HashSet::<_>::from_iter(self.agents.iter().map(|agent| &agent.id));
        let new = Vec::from_iter(other.agents.iter().filter(|agent| !known.contains(&agent.id)).cloned());
        self.agents.extend(new);
        self.breaker = self.breaker.take().or(other.breaker.clone());
    }

    /// Appends a case's ledger, and moves the offsets on past its calls.
    pub(crate) fn append_case(&mut self, case: &str, other: &Self, offsets: &mut Offsets) {
        let (start, case) = (self.records.len(), Some(case.into()));
        self.append(other, offsets);
        self.records[start..].iter_mut().for_each(|record| record.case.clone_from(&case));
        other
            .last_calls()
            .into_iter()
            .for_each(|(kind, last)| *offsets.calls.entry(kind).or_default() += last);
    }

    /// The offsets that keep the calls of a ledger apart from those of this one.
    pub fn last_calls(&self) -> HashMap<RecordKind, u32> {
        let mut last = HashMap::new();
        for record in &self.records {
            last.entry(record.kind)
                .and_modify(|call: &mut u32| *call = record.call.max(*call))
                .or_insert(record.call);
        }
        last
    }

    /// For each record, the index of the first one of its conversation.
    pub fn roots(&self) -> Vec<usize> {
        let mut roots = Vec::with_capacity(self.records.len());
        for (index, record) in self.records.iter().enumerate() {
            roots.push(record.parent.and_then(|parent| roots.get(parent).copied()).unwrap_or(index));
        }
        roots
    }

    /// A copy with only some records. One whose parent is left out becomes the start of a conversation.
    pub fn keeping(&self, mut is_kept: impl FnMut(usize) -> bool) -> Self {
        let kept = Vec::from_iter((0..self.records.len()).filter(|&index| is_kept(index)));
        let moved = |index: usize| kept.binary_search(&index).ok();
        let record = |&index: &usize| Record {
            parent: self.records[index].parent.and_then(moved),
            ..self.records[index].clone()
        };
        let injections =
            self.injections.iter().filter_map(|it| Some(Injection { record: moved(it.record)?, ..*it }));
        Self { records: kept.iter().map(record).collect(), injections: injections.collect(), ..self.clone() }
    }
}
