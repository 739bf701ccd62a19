//! Tells apart recorded calls that differ only in what the masks hide, such as a date or an id.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use crate::ledger::Request;
use crate::replay::Masker;
use crate::util::Digest;

/// A value that more calls than this hold does not help to tell them apart.
const MAX_HOLDERS: usize = 64;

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

    /// Puts first the duplicates that share most with a request. Those that share as much keep their order.
    pub(super) fn rank(&self, duplicates: &mut [usize], new: &Request, masker: &mut Masker) {
        let mut shared: HashMap<usize, usize> = HashMap::new();
        let holders = values(new, masker).into_iter().filter_map(|value| self.0.get(&value));
        holders
            .filter(|calls| calls.len() <= MAX_HOLDERS)
            .flatten()
            .for_each(|&call| *shared.entry(call).or_default() += 1);
        // Duplicates come in order, and there may be thousands, of which few share anything.
        let mut ranked =
            Vec::from_iter(shared.into_iter().filter(|(call, _)| duplicates.binary_search(call).is_ok()));
        ranked.sort_unstable_by_key(|&(call, count)| (count, Reverse(call)));
        for (call, _) in ranked {
            let at = duplicates.iter().position(|&duplicate| duplicate == call).expect("it is one of them");
            duplicates[..=at].rotate_right(1);
        }
    }
}
