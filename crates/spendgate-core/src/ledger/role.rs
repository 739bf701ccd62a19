//! What a request is for: which agent it sets up, and whether it asks for a summary.

use super::template::SAME_START;
use super::{Block, BlockKind, Request};

/// How many bytes at each end of a text are searched for a mention of summarising.
const GLANCE: usize = 2000;

impl Request {
    /// Whether both requests are set up as the same agent. Losing the system prompt does not change the agent.
    pub(crate) fn has_role_of(&self, other: &Self) -> bool {
        let (own, others) = (self.tool_names(), other.tool_names());
        let systems = self.blocks(BlockKind::System).next().zip(other.blocks(BlockKind::System).next());
        let alike = systems.map(|(a, b)| {
            let (a, b) = (a.text(), b.text());
            a.bytes().zip(b.bytes()).take(SAME_START).all(|(a, b)| a == b)
        });
        alike == Some(true) || (own == others && (alike.is_none() || !own.is_empty()))
    }

    pub(crate) fn tool_names(&self) -> Vec<Option<&str>> {
        let mut names: Vec<_> = self.blocks(BlockKind::ToolDefinition).map(|tool| tool.name()).collect();
        names.sort_unstable();
        names
    }

    /// Its last message, if that is a user's and speaks of summarising.
    pub(crate) fn call_for_summary(&self) -> Option<&Block> {
        self.prompt
            .last()
            .map(AsRef::as_ref)
            .filter(|block| block.kind() == BlockKind::User && speaks_of_summary(block))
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
