//! Narrows many recorded calls to the few that a request may be, so that it is not compared with each.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};

use super::similarity::{self, Choice, Features};

/// Up to this many calls are all compared with a request.
const FEW: usize = 32;
const SHORTLIST: usize = 8;
/// How many calls are counted before the first look at who leads. It doubles at each further look.
const FIRST_ROUND: usize = 256;
/// A request that is like no call, or like very many, is given up on after this many counts for each call.
const MAX_PASSES: usize = 16;

/// The recorded calls at one place.
#[derive(Debug)]
pub(super) struct Candidates {
    calls: Vec<(usize, Features)>,
    /// The positions in `calls` that have a word, in order.
    holders: HashMap<u64, Vec<u32>>,
    /// The positions of the shortest calls, which may have no word of their own to be found by.
    shortest: Vec<usize>,
}

impl Candidates {
    pub(super) fn new(calls: Vec<(usize, Features)>) -> Self {
        let mut holders = HashMap::<u64, Vec<u32>>::new();
        if calls.len() > FEW {
            for (position, (_, features)) in calls.iter().enumerate() {
                features.words().for_each(|word| holders.entry(word).or_default().push(position as u32));
            }
            // A word that every call has cannot tell them apart.
            holders.retain(|_, positions| positions.len() < calls.len());
        }
        let mut shortest = Vec::from_iter(0..calls.len());
        shortest.sort_by_key(|&at| calls[at].1.len());
        shortest.truncate(2);
        Self { calls, holders, shortest }
    }

    pub(super) fn choose(&self, new: &Features) -> Choice {
        similarity::choose(new, self.nearest(new))
    }

    /// The calls that are worth comparing with a request.
    pub(super) fn nearest(&self, new: &Features) -> impl Iterator<Item = (usize, &Features)> + use<'_> {
        let positions =
            if self.calls.len() > FEW { self.shortlist(new) } else { (0..self.calls.len()).collect() };
        positions.into_iter().map(|position| self.at(position))
    }

    /// The call at this position among those that were given.
    pub(super) fn at(&self, position: usize) -> (usize, &Features) {
        let (call, features) = &self.calls[position];
        (*call, features)
    }

    /// Counts the request's words from the rarest on, until few calls can still have as many as the leader.
    fn shortlist(&self, new: &Features) -> BTreeSet<usize> {
        let mut words = Vec::from_iter(new.words().filter_map(|word| self.holders.get(&word)));
        words.sort_by_key(|holders| holders.len());
        let mut hits = HashMap::<u32, usize>::with_capacity(2 * FIRST_ROUND);
        let mut counted = 0;
        let mut next_look = FIRST_ROUND;
        for (done, holders) in (1..).zip(&words) {
            holders.iter().for_each(|&call| *hits.entry(call).or_default() += 1);
            counted += holders.len();
            // A common word takes long to count, so check for a clear leader before counting it.
            let with_next = counted + words.get(done).map_or(0, |next| next.len());
            if with_next < next_look {
                continue;
            }
            next_look = 2 * with_next;
            let Some((leader, _)) = hits.iter().max_by_key(|(call, hits)| (**hits, Reverse(**call))) else {
                break;
            };
            let lacking = words.iter().filter(|holders| holders.binary_search(leader).is_err()).count();
            let rivals = hits.values().filter(|&&hits| done - hits <= lacking).count();
            if (done > lacking && rivals <= SHORTLIST) || counted > MAX_PASSES * self.calls.len() {
                break;
            }
        }
        let rank =
            |(call, hits): (u32, usize)| (Reverse(hits), self.calls[call as usize].1.len(), call as usize);
        let mut ranked = Vec::from_iter(hits.into_iter().map(rank));
        if ranked.len() > SHORTLIST {
            ranked.select_nth_unstable(SHORTLIST);
        }
        ranked.iter().take(SHORTLIST).map(|&(_, _, call)| call).chain(self.shortest.iter().copied()).collect()
    }
}
