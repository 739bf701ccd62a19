//! `repeated-request`: a request that had been answered already.

use std::collections::HashSet;
use std::rc::Rc;

use super::forecast::Group;
use super::{Proposal, SavingKind};
use crate::util::text;

pub(super) fn ask_once(group: &Group<'_>) -> Vec<Proposal> {
    let records = group.records();
    let mut seen = HashSet::new();
    // Only repeats within one case count: two tests that send the same request are not the agent's waste.
    let is_repeat = |&index: &usize| {
        let (record, request) = (&records[index], &records[index].request);
        let asked = (&record.case, request.digest(), request.output_cap, &request.service_tier);
        record.is_good() && group.has_prompts() && !seen.insert(asked)
    };
    let repeats = Vec::from_iter((0..records.len()).filter(is_repeat));
    let Some(&first) = repeats.first() else { return Vec::new() };
    let place = match &records[first].case {
        Some(case) => format!("in {case}"),
        None => format!("at {}", records[first].label()),
    };
    let message = format!(
        "{} of {} had been answered already, the first of them {place}",
        text::thousands(repeats.len() as u64),
        text::count(records.len(), "request"),
    );
    let fix = "Keep the first reply and use it again, unless several samples are wanted.";
    let edit = Rc::new(move |records: &mut [crate::ledger::Record]| {
        repeats.iter().for_each(|&index| records[index].bill.charges.clear());
    });
    vec![Proposal::new(SavingKind::RepeatedRequest, message, fix, edit).risky()]
}
