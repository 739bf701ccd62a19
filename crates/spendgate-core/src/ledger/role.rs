//! What a request is for: which agent it sets up, and whether it asks for a summary.

use super::{Block, BlockKind, Request};
use crate::util::text;

/// How much of a text's start, or end, is read.
const GLANCE: usize = 2000;

/// Two system prompts that start alike for this long are one.
const SAME_START: usize = 80;
/// So are two that share this much of their words.
const SAME_WORDS: f64 = 0.75;

impl Request {
    /// Whether both are set up as the same agent. One that has lost its system prompt still is.
    pub(crate) fn has_role_of(&self, other: &Self) -> bool {
        let (own, others) = (self.tool_names(), other.tool_names());
        let systems = self.blocks(BlockKind::System).next().zip(other.blocks(BlockKind::System).next());
        let alike = systems.map(|(a, b)| {
            let (a, b) = (a.text(), b.text());
            a.bytes().zip(b.bytes()).take(SAME_START).all(|(a, b)| a == b)
        });
        alike == Some(true) || (own == others && (alike.is_none() || !own.is_empty()))
    }

    /// Whether both come from one call site: they share a model, tools and a system prompt, or its template.
    pub fn has_site_of(&self, other: &Self) -> bool {
        let system =
            |request: &Self| String::from_iter(request.blocks(BlockKind::System).map(|it| it.text()));
        let is_same_template = |a: &str, b: &str| {
            a == b || text::shared_start(a, b) >= SAME_START || text::share_of_words(a, b) >= SAME_WORDS
        };
        (self.target(), self.stream, self.tool_names()) == (other.target(), other.stream, other.tool_names())
            && is_same_template(&system(self), &system(other))
    }

    pub(crate) fn tool_names(&self) -> Vec<Option<&str>> {
        let mut names: Vec<_> = self.blocks(BlockKind::ToolDefinition).map(|it| it.name()).collect();
        names.sort_unstable();
        names
    }

    /// Its last message, if that is a user's and speaks of summarising.
    pub(crate) fn call_for_summary(&self) -> Option<&Block> {
        self.prompt
            .last()
            .map(AsRef::as_ref)
            .filter(|it| it.kind() == BlockKind::User && speaks_of_summary(it))
    }
}

pub(crate) fn speaks_of_summary(block: &Block) -> bool {
    let text = block.text();
    let ends = [
        &text[..text.floor_char_boundary(GLANCE)],
        &text[text.floor_char_boundary(text.len().saturating_sub(GLANCE))..],
    ];
    let says = |end: &String| ["summar", "compact", "condens"].iter().any(|word| end.contains(word));
    ends.map(str::to_lowercase).iter().any(says)
}
