//! Makes requests match a recording from which credentials were removed, though the requests still have theirs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Recording;
use crate::ledger::{Block, BlockKind, Ledger, Request};
use crate::util::{Digest, REDACTED, Scrubber, text};

/// Takes out of each request what was taken out of the recording, so that the two still match.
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

    pub fn apply(&mut self, request: &mut Request, scrubber: &Scrubber) {
        // A request is placed by the replies in it, so those must stay as they were served.
        let is_reply =
            |kind| matches!(kind, BlockKind::Assistant | BlockKind::Reasoning | BlockKind::ToolCall);
        for block in request.prompt.iter_mut().filter(|block| !is_reply(block.kind())) {
            if !self.seen.contains_key(&block.digest()) {
                let clean = self.clean(block, scrubber);
                self.seen.insert(block.digest(), clean);
            }
            if let Some(clean) = &self.seen[&block.digest()] {
                *block = Arc::new(block.with_text(clean.text()).with_redacted_bytes(clean.redacted_bytes()));
            }
        }
    }

    /// Returns the block as the recording would hold it, if that differs. The recording's run may have known a
    /// value from its environment that this one cannot tell from other text.
    fn clean(&self, block: &Block, scrubber: &Scrubber) -> Option<Block> {
        let clean = block.redacted(scrubber);
        let block = clean.as_ref().unwrap_or(block);
        if self.seen.contains_key(&block.digest()) {
            return clean;
        }
        let recorded = self
            .with_gaps
            .iter()
            .find(|recorded| recorded.kind() == block.kind() && fills_gaps(block.text(), recorded.text()));
        recorded.map(|recorded| block.with_text(recorded.text())).or(clean)
    }
}

/// Returns whether a text is the recorded one, with a short word in the place of each removed value.
fn fills_gaps(text: &str, recorded: &str) -> bool {
    let mut pieces = recorded.split(REDACTED).peekable();
    let Some(mut rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    while let Some(piece) = pieces.next() {
        let is_last = pieces.peek().is_none();
        let word =
            rest.char_indices().take_while(|&(at, c)| at + 1 < Block::REDACTED_STEP && !c.is_whitespace());
        let mut after = word.filter_map(|(at, c)| rest[at + c.len_utf8()..].strip_prefix(piece));
        let Some(after) = after.find(|after| !is_last || after.is_empty()) else { return false };
        rest = after;
    }
    true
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_word_fills_a_gap() {
        let long = format!("as {} now", "x".repeat(Block::REDACTED_STEP));
        for (text, recorded, fills) in [
            ("as é1b2 now", "as [redacted] now", true),
            ("a1 and [redacted]", "[redacted] and [redacted]", true),
            ("as a.b.", "as [redacted].", true),
            ("as two words now", "as [redacted] now", false),
            ("as  now", "as [redacted] now", false),
            ("as a1 now, and more", "as [redacted] now", false),
            (&long, "as [redacted] now", false),
        ] {
            assert_eq!(fills_gaps(text, recorded), fills, "{text}");
        }
    }
}
