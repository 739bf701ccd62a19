//! Tells apart recorded calls that differ only in what the masks hide, such as a date or an id.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::ledger::Request;
use crate::replay::Masker;
use crate::util::Digest;

/// A value that more calls than this have says nothing of which is meant.
const MOST_HOLDERS: usize = 64;

/// The recorded calls that hold each hidden value.
#[derive(Debug, Default)]
pub(super) struct HiddenValues(HashMap<Digest, Vec<usize>>);

fn values(request: &Request, masker: &mut Masker) -> BTreeSet<Digest> {
    request.prompt.iter().flat_map(|block| masker.hidden(block).to_vec()).collect()
}

impl HiddenValues {
    pub(super) fn of<'a>(calls: impl Iterator<Item = (usize, &'a Request)>, masker: &mut Masker) -> Self {
        let mut holders = Self::default();
        for (call, request) in calls {
            values(request, masker)
                .into_iter()
                .for_each(|value| holders.0.entry(value).or_default().push(call));
        }
        holders
    }

    /// Puts first the twins that share most with a request. Those that share as much keep their order.
    pub(super) fn rank(&self, twins: &mut [usize], new: &Request, masker: &mut Masker) {
        let mut shared: HashMap<usize, usize> = HashMap::new();
        let holders = values(new, masker).into_iter().filter_map(|value| self.0.get(&value));
        holders
            .filter(|calls| calls.len() <= MOST_HOLDERS)
            .flatten()
            .for_each(|&call| *shared.entry(call).or_default() += 1);
        // Twins come in order, and there may be thousands, of which few share anything.
        let found =
            shared.into_iter().filter_map(|(call, count)| Some((twins.binary_search(&call).ok()?, count)));
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        let mut first = Vec::from_iter(found.iter().map(|&(at, count)| (Reverse(count), twins[at])));
        for (placed, &(at, _)) in found.iter().enumerate() {
            twins[placed..=at].rotate_right(1);
        }
        first.sort_unstable();
        twins.iter_mut().zip(first).for_each(|(twin, (_, call))| *twin = call);
    }
}
