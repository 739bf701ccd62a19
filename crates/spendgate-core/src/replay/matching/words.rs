//! The words of some blocks, as a set that is quick to compare.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use crate::ledger::Block;
use crate::replay::Masker;

/// Words and pairs of words, as sorted hashes that never leave the process. A Chinese character counts as a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Words(Arc<[u64]>);

pub(super) fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(super) fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).flat_map(|word| word.split_inclusive(|c| c >= '\u{2e80}'))
}

impl Words {
    pub(super) fn of<'a>(blocks: impl Iterator<Item = &'a Arc<Block>>, masker: &Masker) -> Self {
        let mut found = Vec::new();
        for block in blocks {
            let text = masker.text(block).to_lowercase();

            let mut previous = 0;
            for word in split(&text).map(hash) {
                found.extend([word, hash((previous, word))]);
                previous = word;
            }
        }
        found.sort_unstable();
        found.dedup();
        Self(found.into())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied()
    }

    pub(super) fn contains(&self, word: u64) -> bool {
        self.0.binary_search(&word).is_ok()
    }

    pub(super) fn difference(&self, other: &Self) -> impl Iterator<Item = u64> {
        let mut rest = &other.0[..];
        self.iter().filter(move |word| {
            rest = &rest[rest.iter().take_while(|other_word| *other_word < word).count()..];
            rest.first() != Some(word)
        })
    }

    /// Scores the overlap from 0 to 1, or returns `None` if both are empty. A text that contains the other
    /// scores at least a half.
    pub(super) fn overlap(&self, other: &Self) -> Option<f64> {
        let (smaller, larger) = (self.len().min(other.len()) as f64, self.len().max(other.len()) as f64);
        let shared = (self.len() - self.difference(other).count()) as f64;
        (larger > 0.0).then(|| (shared / smaller.max(1.0) + shared / larger) / 2.0)
    }
}
