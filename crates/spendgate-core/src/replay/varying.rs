//! Text that differs between runs of the same code, such as a random name. It is no change of prompt.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffTag};

use crate::util::{Digest, is_default};

/// How many words on each side mark where a varying stretch lies.
const ANCHOR: usize = 4;
/// A longer difference is taken as one stretch, which keeps the time linear.
const MAX_COMPARED: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VaryingText {
    /// For the hash of the words before a stretch, that of the words after it and the most words that it may have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    stretches: BTreeMap<u32, BTreeMap<u32, usize>>,
    /// The same words come in another order.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) order: bool,
    /// An attachment has other data on every run, such as a document with the time of its making.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attachments: bool,
    /// A request to another host has another id on every run.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) host_ids: bool,
}

/// The words and the marks of a text. A Chinese character counts as a word.
pub(super) fn words(text: &str) -> Vec<Digest> {
    let stands_alone = |letter: char| !letter.is_alphanumeric() || letter >= '\u{2e80}';
    let pieces = text.split_whitespace().flat_map(|run| run.split_inclusive(stands_alone));
    let split = pieces.flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.rfind(stands_alone).unwrap_or(piece.len()));
        [word, mark]
    });
    split.filter(|word| !word.is_empty()).map(Digest::quick).collect()
}

fn anchor(words: &[Digest]) -> u32 {
    let [a, b, c, d, ..] = words.iter().copied().fold(Digest::default(), Digest::then).bytes();
    u32::from_le_bytes([a, b, c, d])
}

/// The anchor that ends at a position. Near the start of a text it has fewer words.
fn before(words: &[Digest], position: usize) -> u32 {
    anchor(&words[position.saturating_sub(ANCHOR)..position])
}

fn after(words: &[Digest], position: usize) -> u32 {
    anchor(&words[position..words.len().min(position + ANCHOR)])
}

impl VaryingText {
    pub(super) fn remove_from(&self, words: Vec<Digest>) -> Vec<Digest> {
        if self.stretches.is_empty() {
            return words;
        }
        let (mut steady, mut position) = (Vec::new(), 0);
        while position < words.len() {
            let mut ends = self.stretches.get(&before(&words, position)).into_iter().flatten();
            let end = ends.find_map(|(&closing, &most)| {
                (position..=words.len().min(position + most)).find(|&end| after(&words, end) == closing)
            });
            position = end.unwrap_or(position);
            steady.extend(words.get(position));
            position += 1;
        }
        steady
    }

    /// Learns from the blocks of one part of a prompt, each as it was in two runs.
    pub(super) fn learn(&mut self, blocks: Vec<[Vec<Digest>; 2]>) {
        let [old, new] = [0, 1].map(|run| {
            let mut words = Vec::from_iter(blocks.iter().flat_map(|pair| pair[run].iter().copied()));
            words.sort_unstable();
            words
        });
        if old == new {
            self.order |= blocks.iter().any(|[old, new]| old != new);
        } else {
            blocks.iter().for_each(|[old, new]| self.learn_stretches(old, new));
        }
    }

    fn learn_stretches(&mut self, old: &[Digest], new: &[Digest]) {
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let end =
            old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (old_middle, new_middle) = (&old[start..old.len() - end], &new[start..new.len() - end]);
        let mut stretches: Vec<[std::ops::Range<usize>; 2]> = Vec::new();
        if old_middle.len().max(new_middle.len()) > MAX_COMPARED {
            stretches.push([0..old_middle.len(), 0..new_middle.len()]);
        } else {
            let changes = similar::capture_diff_slices(Algorithm::Myers, old_middle, new_middle);
            for change in changes.iter().filter(|change| change.tag() != DiffTag::Equal) {
                let (was, is) = (change.old_range(), change.new_range());
                match stretches.last_mut() {
                    // Too few words lie between them to be an anchor.
                    Some([last_was, last_is]) if was.start < last_was.end + ANCHOR => {
                        (last_was.end, last_is.end) = (was.end, is.end)
                    }
                    _ => stretches.push([was, is]),
                }
            }
        }
        for [was, is] in stretches {
            let closings = self.stretches.entry(before(old, start + was.start)).or_default();
            let most = closings.entry(after(old, start + was.end)).or_default();
            *most = (*most).max(was.len().max(is.len()) * 3 / 2 + 2);
        }
    }
}
