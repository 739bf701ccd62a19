//! Makes requests match a recording from which credentials were removed, though the requests still have theirs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{Recording, gaps};
use crate::ledger::{Block, Ledger};
use crate::util::placeholder::REDACTED;
use crate::util::{Digest, Scrubber, text};

/// Takes out of each request and reply what was taken out of the recording, so that the two still match.
#[derive(Debug)]
pub struct Redaction {
    /// The cleaned form of each block, or `None` for a block that stays as it is.
    seen: HashMap<Digest, Option<Block>>,
    /// The recorded blocks that lack a value.
    with_gaps: Vec<Block>,
}

impl Redaction {
    /// Prepares to match requests with a recording. Returns `None` if nothing was taken out of it.
    pub fn of(recording: &Recording) -> Option<Self> {
        let blocks = distinct_blocks(recording.ledger());
        let mut with_gaps = Vec::from_iter(
            blocks.iter().filter(|block| block.text().contains(REDACTED)).map(|&block| block.clone()),
        );
        with_gaps.sort_by(|a, b| a.text().cmp(b.text()));
        (!with_gaps.is_empty())
            .then(|| Self { seen: blocks.iter().map(|block| (block.digest(), None)).collect(), with_gaps })
    }

    pub fn apply(&mut self, blocks: &mut [Arc<Block>], scrubber: &Scrubber) {
        for block in blocks {
            if !self.seen.contains_key(&block.digest()) {
                let clean = self.clean(block, scrubber);
                self.seen.insert(block.digest(), (!clean.removed_places().is_empty()).then_some(clean));
            }
            if let Some(clean) = &self.seen[&block.digest()] {
                *block = Arc::new(block.with_text_of(clean));
            }
        }
    }

    /// Returns the block as the recording would hold it. The recording's run may have known a value that this one
    /// cannot tell from other text, such as a dummy.
    fn clean(&self, block: &Block, scrubber: &Scrubber) -> Block {
        let block = block.without(scrubber.find_with_placeholders(block.text()));
        if self.seen.contains_key(&block.digest()) {
            return block;
        }
        let alike =
            || self.with_gaps.iter().filter(|old| (old.kind(), old.name()) == (block.kind(), block.name()));
        let in_unchanged = alike().find_map(|old| gaps::fillings(block.text(), old.text()));
        block.without(in_unchanged.unwrap_or_else(|| {
            let earlier = alike().filter(|old| old.id() == block.id());
            let found = earlier.flat_map(|old| {
                old.removed_values().filter_map(|(gap, _)| gaps::filling(block.text(), old.text(), gap))
            });
            found.collect()
        }))
    }
}

fn distinct_blocks(ledger: &Ledger) -> HashSet<&Block> {
    ledger
        .records
        .iter()
        .flat_map(|record| record.request.prompt.iter().chain(&record.reply.blocks))
        .map(AsRef::as_ref)
        .collect()
}

/// Says how many values a recording of this run lacks, and where.
pub fn redaction_note(ledger: &Ledger, scrubber: &Scrubber) -> Option<String> {
    let mut places = BTreeMap::<String, usize>::new();
    for block in distinct_blocks(ledger) {
        if let found @ 1.. = scrubber.find(block.whole_text()).len() {
            *places.entry(block.label()).or_default() += found;
        }
    }
    let each = Vec::from_iter(places.iter().map(|(place, count)| format!("{count} in {place}")));
    (!places.is_empty()).then(|| {
        format!(
            "Removed {} that looked like credentials: {}. To keep one, add it to `allow` under [secrets] in spendgate.toml.",
            text::count(places.values().sum::<usize>(), "value"),
            each.join(", ")
        )
    })
}
