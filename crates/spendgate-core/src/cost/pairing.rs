//! Finds each request's counterpart in another run, and each block's in another prompt.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use crate::ledger::{BlockKind, Record};
use crate::util::Digest;

/// Positions in two lists. One that has no counterpart stands beside `None`.
pub(crate) type Pair = (Option<usize>, Option<usize>);

/// Pairs items of two lists in rounds, each by a looser key. Items with one key pair up in order.
pub(crate) struct Pairing {
    is_taken: Vec<bool>,
    partners: Vec<Option<usize>>,
}

impl Pairing {
    pub(crate) fn new(old: usize, new: usize) -> Self {
        Self { is_taken: vec![false; old], partners: vec![None; new] }
    }

    /// Pairs the items that are still unpaired and have equal keys. Items with no key are skipped.
    pub(crate) fn by<'a, T, K: Hash + Eq>(
        mut self,
        (old, new): (&'a [T], &'a [T]),
        key: impl Fn(&'a T) -> Option<K>,
    ) -> Self {
        let mut waiting = HashMap::<K, VecDeque<usize>>::new();
        for (index, item) in old.iter().enumerate().filter(|(index, _)| !self.is_taken[*index]) {
            if let Some(key) = key(item) {
                waiting.entry(key).or_default().push_back(index);
            }
        }
        for (partner, item) in self.partners.iter_mut().zip(new).filter(|(partner, _)| partner.is_none()) {
            *partner = key(item).and_then(|key| waiting.get_mut(&key)?.pop_front());
            if let Some(index) = *partner {
                self.is_taken[index] = true;
            }
        }
        self
    }

    /// Returns the pairs in the order of the new list, followed by the items that only the old list has.
    pub(crate) fn pairs(self) -> Vec<Pair> {
        let gone = self.is_taken.iter().enumerate().filter(|(_, is_taken)| !**is_taken);
        let present = self.partners.into_iter().enumerate().map(|(index, partner)| (partner, Some(index)));
        present.chain(gone.map(|(index, _)| (Some(index), None))).collect()
    }
}

/// What may tie a request to its counterpart.
#[derive(Clone, Copy)]
enum Trait {
    Model,
    ModelAndTools,
    Setup,
    Messages,
    /// Its first message.
    Opening,
    /// How many of the model's replies it follows.
    Turn,
    Reply,
}

/// The traits that each round compares, from the strictest to the loosest. A replay serves the same replies,
/// and a live run at least asks the same questions.
const ROUNDS: [&[Trait]; 13] = {
    use Trait::{Messages, Model, ModelAndTools, Opening, Reply, Setup, Turn};
    [
        &[Model, Setup, Messages],
        &[Setup, Messages],
        &[Reply, Messages, ModelAndTools],
        &[Reply, Setup, Turn],
        &[Reply, Messages],
        &[Reply, Turn],
        &[Setup, Opening, Turn],
        // Its history has been cut, or has gained an example.
        &[Reply, ModelAndTools],
        &[ModelAndTools, Opening, Turn],
        &[Setup, Turn],
        &[Opening, Turn],
        &[ModelAndTools, Turn],
        &[Model, Setup],
    ]
};

fn traits(record: &Record) -> [Digest; 7] {
    let request = &record.request;
    let is_reply = Vec::from_iter(request.prompt.iter().map(|block| block.kind().is_reply()));
    let turn = is_reply.chunk_by(|a, b| a == b).filter(|run| run[0]).count();
    [
        Digest::quick(&request.model),
        request.equipment(),
        request.digest_of(BlockKind::is_setup),
        request.digest_of(|kind| !kind.is_setup()),
        request.blocks(BlockKind::User).next().map(|block| block.digest()).unwrap_or_default(),
        Digest::quick(turn.to_le_bytes()),
        record.reply.blocks.iter().map(|block| block.digest()).fold(Digest::default(), Digest::then),
    ]
}

pub(crate) fn pair_requests(old: &[&Record], new: &[&Record]) -> Vec<Pair> {
    let [old, new] = [old, new].map(|records| Vec::from_iter(records.iter().map(|record| traits(record))));
    let round = |pairing: Pairing, round: &&[Trait]| {
        pairing.by((&old, &new), |own| {
            Some(round.iter().map(|&which| own[which as usize]).fold(Digest::default(), Digest::then))
        })
    };
    ROUNDS.iter().fold(Pairing::new(old.len(), new.len()), round).pairs()
}
