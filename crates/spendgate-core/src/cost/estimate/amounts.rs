//! Describes a prompt as amounts of the things that providers charge tokens for.

use std::collections::HashSet;
use std::ops::Add;

use super::family::Family;
use super::tally::{Item, Tally};
use super::thoughts::{self, SEALED_BYTES_PER_TOKEN, Thoughts};
use crate::cost::Table;
use crate::ledger::{Block, BlockKind, Request};
use crate::util::TextSize;

/// Random text, such as a key in hexadecimal or base64, has about this many bytes for each token.
const RANDOM_BYTES_PER_TOKEN: f64 = 1.5;
/// A page of a document, or some seconds of sound, costs about as much as an image.
const BYTES_PER_PAGE: f64 = 100_000.0;

impl Tally {
    /// Tallies the whole prompt.
    pub(super) fn of(request: &Request, thoughts: &Thoughts) -> Self {
        Self::of_blocks(request, thoughts).fold(Self::of_framing(request), Add::add)
    }

    /// Tallies the parts of a prompt that belong to no one block.
    pub(super) fn of_framing(request: &Request) -> Self {
        let has_tools = request.blocks(BlockKind::ToolDefinition).any(|definition| is_tool(definition));
        let runs = request.prompt.chunk_by(|a, b| a.kind() == b.kind());
        let batches = runs.filter(|run| run.len() > 1 && run[0].kind() == BlockKind::ToolCall).count();
        Self::default()
            .with(Item::Request, 1.0)
            .with(Item::ToolPreamble, f64::from(has_tools))
            .with(Item::CallBatch, batches as f64)
    }

    /// Tallies each block of the prompt.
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
            BlockKind::ToolDefinition
                if matches!(family, Some(Family::Gemini2 | Family::Gemini3)) && !is_tool(block) =>
            {
                Self::default().with(Item::DeferredText, block.size().tokens as f64)
            }
            BlockKind::ToolDefinition if block.size().is_deferred && !used.contains(&block.name()) => {
                Self::default().with(Item::DeferredText, block.size().tokens as f64)
            }
            _ => match image_tokens(&request.model, block) {
                Some(tokens) => Self::default().with(Item::Image, tokens),
                None => Self::of_block(block),
            },
        })
    }

    /// Tallies a block as a model writes it. Its role is part of the prompt.
    pub(super) fn of_written(block: &Block, family: Option<Family>) -> Self {
        match block.kind() {
            BlockKind::Reasoning => Self::default().with(Item::Text, thoughts::guess(block, family)),
            BlockKind::ToolCall | BlockKind::Media => Self::of_block(block),
            _ => Self::of_text(block.text_size()),
        }
    }

    fn of_block(block: &Block) -> Self {
        let size = block.text_size();
        let text = Self::of_text(size)
            + Self::default().with(Item::Text, block.redacted_bytes() as f64 / RANDOM_BYTES_PER_TOKEN);
        match block.kind() {
            BlockKind::System | BlockKind::User | BlockKind::Assistant => text.with(Item::Message, 1.0),
            BlockKind::ToolDefinition if !is_tool(block) => text
                .with(Item::ReplyPreamble, 1.0)
                .with(Item::Text, size.tokens.saturating_sub(size.syntax) as f64)
                .with(Item::Symbol, size.symbols.saturating_sub(size.syntax) as f64)
                .with(Item::ReplySyntax, size.syntax as f64),
            BlockKind::ToolDefinition => text
                .with(Item::Definition, 1.0)
                .with(Item::BuiltInTool, f64::from(size.is_built_in()))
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
}

/// Returns the tokens of an image. The result is `None` unless the block is an image of known dimensions, and the
/// model's rule is known.
pub(crate) fn image_tokens(model: &str, block: &Block) -> Option<f64> {
    let pixels = block.pixels()?;
    Some(Table::built_in().fact_of_family(model, |facts| facts.image)?.tokens(pixels))
}

/// Returns whether a definition is that of a tool. The schema of a reply is a definition too, under a name with a
/// space, which no tool can have.
fn is_tool(definition: &Block) -> bool {
    !definition.name().unwrap_or_default().contains(' ')
}

fn name_size(block: &Block) -> TextSize {
    TextSize::of(block.name().unwrap_or_default())
}

/// Returns how many pages an attachment counts as. Providers scale an image down, so its bytes say little. Other
/// media cost more the longer they are.
fn pages(media: &Block) -> f64 {
    let has_length =
        ["document", "file", "pdf", "audio", "video"].iter().any(|word| media.text().contains(word));
    if has_length { (media.opaque_bytes() as f64 / BYTES_PER_PAGE).max(1.0) } else { 1.0 }
}
