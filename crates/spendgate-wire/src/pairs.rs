//! Providers refuse a history in which a tool call has no result, or a result has no call.

use spendgate_core::{Block, BlockKind, HeldHistory, Request};

/// Where a dialect wants the result of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// The results follow their calls, with no other message before the last of them.
    AtOnce,
    /// They begin the next turn.
    FirstInNextTurn,
    /// They are in the next turn.
    InNextTurn,
    /// The next turn has as many of them as there were calls, whatever their ids.
    CountedInNextTurn,
    Anywhere,
}

/// A tool call or a result that lacks the other, with its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unpaired {
    Call(String),
    Result(String),
}

impl Unpaired {
    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

impl Pairing {
    pub(crate) fn first_unpaired(self, request: &Request) -> Option<Unpaired> {
        if self.hides_history(request) {
            return None;
        }
        let counts = self == Self::CountedInNextTurn;
        let id = |block: &Block| block.id().or(block.name()).unwrap_or_default().to_owned();
        let (mut open, mut has_result, mut is_next_turn) = (Vec::<&Block>::new(), false, false);
        for block in &request.prompt {
            let kind = block.kind();
            let is_message = matches!(kind, BlockKind::User | BlockKind::System);
            let is_too_late = match self {
                Self::Anywhere => false,
                Self::AtOnce if is_message => true,
                Self::FirstInNextTurn if is_message => !has_result,
                _ => kind.is_reply() && is_next_turn,
            };
            if is_too_late && !open.is_empty() {
                break;
            }
            is_next_turn = !kind.is_reply();
            has_result = kind == BlockKind::ToolResult || (has_result && is_next_turn);
            match kind {
                // The older form of a function call has no id, and is not checked.
                _ if block.id().is_none() && !counts => {}
                BlockKind::ToolCall => open.push(block),
                BlockKind::ToolResult => match open.iter().position(|call| counts || call.id() == block.id())
                {
                    Some(position) => drop(open.remove(position)),
                    None => return Some(Unpaired::Result(id(block))),
                },
                _ => {}
            }
        }
        open.first().map(|call| Unpaired::Call(id(call)))
    }

    /// Returns whether the other half of a pair may be with the provider, or in an item that is only referred to.
    fn hides_history(self, request: &Request) -> bool {
        let is_unread = |block: &std::sync::Arc<Block>| {
            block.name().is_some_and(|name| name == "item_reference" || name.ends_with("_output"))
        };
        matches!(request.held_history, Some(HeldHistory::Conversation(_)))
            || request.has_unseen_history()
            || request.blocks(BlockKind::ServerTool).any(is_unread)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// A digit is a result, the letter at that place of the alphabet is its call, `_` is a user and `.` the model.
    fn request(history: &str) -> Request {
        let block = |sign: char| match sign {
            '_' => Block::new(BlockKind::User, "Hello."),
            '.' => Block::new(BlockKind::Assistant, "Hello."),
            '1'..='9' => Block::new(BlockKind::ToolResult, "").with_id(Some(&sign.to_string())),
            _ => Block::new(BlockKind::ToolCall, "").with_id(Some(&(sign as u8 - b'a' + 1).to_string())),
        };
        Request { prompt: history.chars().map(block).map(Arc::new).collect(), ..Request::default() }
    }

    #[test]
    fn each_dialect_finds_what_its_provider_would() {
        use Pairing::*;
        for (history, expected) in [
            ("_.ab21_.a1", "     "),
            ("_a.1", "     "),
            ("_1", "rrrrr"),
            ("_a11", "rrrrr"),
            ("_a", "ccccc"),
            ("_ab1.", "ccccc"),
            ("_a2", "rrr r"),
            ("_a_1", "cc   "),
            ("_ab1_2", "c    "),
            ("_a_.1", "cccc "),
        ] {
            let found =
                [AtOnce, FirstInNextTurn, InNextTurn, CountedInNextTurn, Anywhere].map(
                    |pairing| match pairing.first_unpaired(&request(history)) {
                        Some(Unpaired::Call(_)) => 'c',
                        Some(Unpaired::Result(_)) => 'r',
                        None => ' ',
                    },
                );
            assert_eq!(String::from_iter(found), expected, "{history}");
        }
    }
}
