//! Describes a prompt as amounts of the things that providers charge tokens for.

use std::array;
use std::collections::HashSet;
use std::ops::{Add, Index, IndexMut, Sub};

use super::family::Family;
use super::thoughts::{self, SEALED_BYTES_PER_TOKEN, Thoughts};
use crate::ledger::{Block, BlockKind, Request};
use crate::util::TextSize;

/// A page of a document, or some seconds of sound, costs about as much as an image.
const BYTES_PER_PAGE: f64 = 100_000.0;

/// Something that a provider charges tokens for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item {
    Request,
    /// A token of text. The next three are surcharges on it; see [`TextSize`].
    Text,
    Symbol,
    DigitSurplus,
    ScriptSurplus,
    Message,
    /// The instructions that a provider adds when there are any tools.
    ToolPreamble,
    Definition,
    /// A token of JSON syntax in a definition, which providers rewrite in their own notation.
    SchemaSyntax,
    /// A tool of the provider's own, whose description the request does not show.
    BuiltInTool,
    /// A token of a definition that is kept out of the prompt: a tool that is loaded on demand and has not
    /// been used, or a reply's schema on Gemini 2.
    DeferredText,
    Call,
    /// A reply with more than one call.
    CallBatch,
    Result,
    /// A token of the tool's name, which some providers repeat before its result.
    ResultName,
    /// A token of reasoning since the last user message.
    Reasoning,
    /// A token of reasoning from before it, which most providers drop.
    EarlierReasoning,
    /// A token of an encrypted result from a tool that the provider runs.
    SealedResult,
    Media,
}

pub(super) const ITEMS: usize = Item::Media as usize + 1;

/// A number for each [`Item`]: how many there are, or how many tokens one costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally(pub(super) [f64; ITEMS]);

impl Tally {
    /// The whole prompt.
    pub(super) fn of(request: &Request, thoughts: &Thoughts) -> Self {
        Self::of_blocks(request, thoughts).fold(Self::of_framing(request), Add::add)
    }

    /// What belongs to no one block.
    pub(super) fn of_framing(request: &Request) -> Self {
        let has_tools = request.blocks(BlockKind::ToolDefinition).any(|definition| is_tool(definition));
        let runs = request.prompt.chunk_by(|a, b| a.kind() == b.kind());
        let batches = runs.filter(|run| run.len() > 1 && run[0].kind() == BlockKind::ToolCall).count();
        Self::default()
            .with(Item::Request, 1.0)
            .with(Item::ToolPreamble, f64::from(has_tools))
            .with(Item::CallBatch, batches as f64)
    }

    /// Each block of the prompt.
    pub(super) fn of_blocks(request: &Request, thoughts: &Thoughts) -> impl Iterator<Item = Self> {
        let family = Family::named_by(&request.model);
        let turn_start = request.prompt.iter().rposition(|block| block.kind() == BlockKind::User);
        let defers = request.blocks(BlockKind::ToolDefinition).any(|tool| tool.size().is_deferred);
        let calls = request.blocks(BlockKind::ToolCall).take_while(|_| defers);
        let used: HashSet<_> = calls.map(|call| call.name()).collect();
        request.prompt.iter().enumerate().map(move |(index, block)| match block.kind() {
            BlockKind::Reasoning => {
                let item = if Some(index) < turn_start { Item::EarlierReasoning } else { Item::Reasoning };
                Self::default().with(item, thoughts.tokens(block, family))
            }
            BlockKind::ToolDefinition if family == Some(Family::Gemini2) && !is_tool(block) => {
                Self::default().with(Item::DeferredText, block.size().tokens as f64)
            }
            BlockKind::ToolDefinition if block.size().is_deferred && !used.contains(&block.name()) => {
                Self::default().with(Item::DeferredText, block.size().tokens as f64)
            }
            _ => Self::of_block(block),
        })
    }

    /// A block as a model writes it. Its role is part of the prompt.
    pub(super) fn of_written(block: &Block, family: Option<Family>) -> Self {
        match block.kind() {
            BlockKind::Reasoning => Self::default().with(Item::Text, thoughts::guess(block, family)),
            BlockKind::ToolCall | BlockKind::Media => Self::of_block(block),
            _ => Self::of_text(text_size(block)),
        }
    }

    fn of_block(block: &Block) -> Self {
        let size = text_size(block);
        let text = Self::of_text(size);
        match block.kind() {
            BlockKind::System | BlockKind::User | BlockKind::Assistant => text.with(Item::Message, 1.0),
            BlockKind::ToolDefinition => text
                .with(Item::Definition, 1.0)
                .with(Item::BuiltInTool, f64::from(size.is_built_in() && is_tool(block)))
                .with(Item::Text, size.tokens.saturating_sub(size.syntax) as f64)
                .with(Item::Symbol, size.symbols.saturating_sub(size.syntax) as f64)
                .with(Item::SchemaSyntax, (size.syntax - size.wrapping) as f64),
            BlockKind::ToolCall => text.with(Item::Call, 1.0) + Self::of_text(name_size(block)),
            BlockKind::ToolResult => {
                text.with(Item::Result, 1.0).with(Item::ResultName, name_size(block).tokens as f64)
            }
            BlockKind::ServerTool => text
                .with(Item::Message, 1.0)
                .with(Item::SealedResult, block.opaque_bytes() as f64 / SEALED_BYTES_PER_TOKEN),
            BlockKind::Reasoning => Self::default().with(Item::Reasoning, thoughts::guess(block, None)),
            BlockKind::Media => Self::default().with(Item::Media, pages(block)),
        }
    }

    fn of_text(size: TextSize) -> Self {
        Self::default()
            .with(Item::Text, size.tokens as f64)
            .with(Item::Symbol, size.symbols as f64)
            .with(Item::DigitSurplus, size.digit_surplus as f64)
            .with(Item::ScriptSurplus, size.script_surplus as f64)
    }

    fn with(mut self, item: Item, amount: f64) -> Self {
        self[item] = amount;
        self
    }

    /// The tokens of these amounts, at these rates.
    pub(super) fn tokens_at(&self, rates: &Self) -> f64 {
        self.0.iter().zip(&rates.0).map(|(amount, rate)| amount * rate).sum()
    }

    /// The part whose content cannot be read, and whose size is therefore a guess.
    pub(super) fn unseen(&self) -> Self {
        [Item::BuiltInTool, Item::Reasoning, Item::EarlierReasoning, Item::SealedResult, Item::Media]
            .into_iter()
            .fold(Self::default(), |unseen, item| unseen.with(item, self[item]))
    }
}

/// The schema of a reply is a definition too, under a name with a space, which no tool can have.
fn is_tool(definition: &Block) -> bool {
    !definition.name().unwrap_or_default().contains(' ')
}

pub(super) fn text_size(block: &Block) -> TextSize {
    if block.is_abridged() { TextSize::of_unread(block.text_bytes()) } else { block.size() }
}

fn name_size(block: &Block) -> TextSize {
    TextSize::of(block.name().unwrap_or_default())
}

/// Providers scale an image down, so its bytes say little. Other media cost more the longer they are.
fn pages(media: &Block) -> f64 {
    let has_length =
        ["document", "file", "pdf", "audio", "video"].iter().any(|word| media.text().contains(word));
    if has_length { (media.opaque_bytes() as f64 / BYTES_PER_PAGE).max(1.0) } else { 1.0 }
}

impl Index<Item> for Tally {
    type Output = f64;

    fn index(&self, item: Item) -> &f64 {
        &self.0[item as usize]
    }
}

impl IndexMut<Item> for Tally {
    fn index_mut(&mut self, item: Item) -> &mut f64 {
        &mut self.0[item as usize]
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] - other.0[index]))
    }
}
