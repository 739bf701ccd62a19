//! A recording has no credentials, and the requests that it is to answer have theirs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Recording;
use crate::ledger::{Block, BlockKind, Ledger, Request};
use crate::util::{Digest, REDACTED, Scrubber, text};

/// Takes out of each request what was taken out of the recording, so that the two still match.
#[derive(Debug)]
pub struct Redaction {
    /// `None` for a text that stays as it is.
    seen: HashMap<Digest, Option<String>>,
}

impl Redaction {
    /// `None` if nothing was taken out.
    pub fn of(recording: &Recording) -> Option<Self> {
        let blocks = distinct_blocks(recording.ledger());
        let seen = || Self { seen: blocks.iter().map(|block| (block.digest(), None)).collect() };
        blocks.iter().any(|block| block.text().contains(REDACTED)).then(seen)
    }

    pub fn apply(&mut self, request: &mut Request, scrubber: &Scrubber) {
        // A request is placed by the replies in it, so those must stay as they were served.
        let is_reply =
            |kind| matches!(kind, BlockKind::Assistant | BlockKind::Reasoning | BlockKind::ToolCall);
        for block in request.prompt.iter_mut().filter(|block| !is_reply(block.kind())) {
            let clean = || Some(scrubber.scrub(block.text())).filter(|clean| clean != block.text());
            if let Some(clean) = self.seen.entry(block.digest()).or_insert_with(clean) {
                *block = Arc::new(block.with_text(clean.clone()));
            }
        }
    }
}

fn distinct_blocks(ledger: &Ledger) -> HashSet<&Block> {
    ledger
        .records
        .iter()
        .flat_map(|it| it.request.prompt.iter().chain(&it.reply.blocks))
        .map(AsRef::as_ref)
        .collect()
}

/// Says how many values a recording of this run lacks, and where.
pub fn redaction_note(ledger: &Ledger, scrubber: &Scrubber) -> Option<String> {
    let mut places = BTreeMap::<String, usize>::new();
    for block in distinct_blocks(ledger) {
        if let found @ 1.. = scrubber.find(block.text()).len() {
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
