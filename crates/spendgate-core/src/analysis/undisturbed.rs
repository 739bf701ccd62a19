//! Sets a run under faults beside an undisturbed run of the same code. Once a fault has passed, a sound agent is back
//! where it would have been.

use std::collections::HashMap;

use crate::ledger::{FaultKind, Fit, Ledger, Record, RecordKind};
use crate::util::Digest;

pub(crate) struct Undisturbed<'a> {
    pub(crate) ledger: &'a Ledger,
    /// What its command printed. It is empty if that is not known.
    pub(crate) output: &'a str,
    disturbed: &'a Ledger,
    /// For each record of the disturbed run, the one that stands in its place.
    counterparts: Vec<Option<usize>>,
}

fn last_message(record: &Record) -> Option<Digest> {
    record.request.prompt.last().map(|block| block.digest())
}

impl<'a> Undisturbed<'a> {
    pub(crate) fn new(ledger: &'a Ledger, output: &'a str, disturbed: &'a Ledger) -> Self {
        let (mut by_call, mut by_content, mut by_ending) = (HashMap::new(), HashMap::new(), HashMap::new());
        for (index, record) in ledger.records.iter().enumerate() {
            by_call.entry((record.kind, record.call)).or_insert(index);
            by_content.entry(record.request.digest()).or_insert(index);
            by_ending.entry(last_message(record)).or_insert_with(Vec::new).push(index);
        }
        let find = |record: &Record| {
            let at_its_call = by_call.get(&(record.kind, record.call)).copied();
            // A recording numbers the calls of both runs. Without one, they are numbered as they arrive.
            if record.fit.exchange().is_some() && at_its_call.is_some() {
                return at_its_call;
            }
            let has_its_role = |index: &usize| {
                let other = &ledger.records[*index];
                record.is_chat() && other.is_chat() && other.request.has_role_of(&record.request)
            };
            let ending_alike = by_ending.get(&last_message(record)).into_iter().flatten().copied();
            let distance = |index: &usize| ledger.records[*index].call.abs_diff(record.call);
            (by_content.get(&record.request.digest()).copied())
                .or_else(|| ending_alike.filter(has_its_role).min_by_key(distance))
                .or_else(|| at_its_call.filter(|index| record.fit == Fit::Unrecorded && has_its_role(index)))
        };
        let mut of_call = HashMap::new();
        let counterparts = disturbed
            .records
            .iter()
            .map(|record| *of_call.entry((record.kind, record.call)).or_insert_with(|| find(record)));
        Self { ledger, output, disturbed, counterparts: counterparts.collect() }
    }

    /// The index of the record that stands in the place of one of the disturbed run's.
    pub(crate) fn position_of(&self, index: usize) -> Option<usize> {
        self.counterparts[index]
    }

    pub(crate) fn counterpart(&self, index: usize) -> Option<&'a Record> {
        self.position_of(index).map(|position| &self.ledger.records[position])
    }

    /// Its attempts at the call that stands in the place of a record's.
    pub(crate) fn attempts_like(&self, index: usize) -> impl Iterator<Item = &'a Record> + use<'a> {
        let call = self.counterpart(index).map(|record| (record.kind, record.call));
        self.ledger.records.iter().filter(move |record| Some((record.kind, record.call)) == call)
    }

    /// The disturbed run's requests for a reply that came after its first fault, each with its index.
    pub(crate) fn after_the_fault(&self) -> impl Iterator<Item = (usize, &'a Record)> + Clone + use<'a> {
        let records = self.disturbed.records.iter().enumerate();
        records
            .skip_while(|(_, record)| record.fault.is_none())
            .skip(1)
            .filter(|(_, record)| record.is_chat())
    }

    /// Whether a fault gave the agent a good reason to shorten its history, or took its memory.
    pub(crate) fn calls_for_less_history(&self) -> bool {
        use FaultKind::{ContextOverflow, Kill, ToolOversized};
        self.disturbed
            .records
            .iter()
            .any(|it| matches!(it.fault, Some(ContextOverflow | Kill | ToolOversized)))
    }

    /// Whether the faults only kept replies from the agent, and each of those came in the end. Nothing that the
    /// agent sends need then differ.
    pub(crate) fn left_no_mark(&self) -> bool {
        let records = || self.disturbed.records.iter().enumerate();
        let came_in_the_end = |struck: usize| {
            let own = self.position_of(struck);
            own.is_some() && records().any(|(index, it)| it.is_good() && self.position_of(index) == own)
        };
        !self.calls_for_less_history()
            && records().all(|(index, record)| {
                record.fault.is_none_or(|fault| {
                    record.kind == RecordKind::Llm && !fault.changes_content() && came_in_the_end(index)
                })
            })
    }
}
