//! The things that providers charge tokens for, and a number for each.

use std::array;
use std::ops::{Add, Index, IndexMut, Sub};

/// Something that a provider charges tokens for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item {
    Request,
    /// A token of text. The next three are surcharges on it; see `TextSize`.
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
    /// been used, or a reply's schema on Gemini.
    DeferredText,
    Call,
    /// A reply with more than one call.
    CallBatch,
    Result,
    /// A token of the tool's name, which some providers repeat before its result.
    ResultName,
    /// A token of reasoning since the last user message.
    Reasoning,
    /// A token of reasoning from before the last user message, which most providers drop.
    EarlierReasoning,
    /// A token of an encrypted result from a tool that the provider runs.
    SealedResult,
    /// A token of an image, by the provider's rule for its dimensions.
    Image,
    /// A token of JSON syntax in the schema of the reply.
    ReplySyntax,
    /// The instructions that a provider adds to the schema of a reply.
    ReplyPreamble,
    /// Any other attachment.
    Media,
}

pub(super) const ITEMS: usize = Item::Media as usize + 1;

/// A number for each [`Item`]: how many there are, or how many tokens one costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally(pub(super) [f64; ITEMS]);

impl Tally {
    pub(super) fn with(mut self, item: Item, amount: f64) -> Self {
        self[item] = amount;
        self
    }

    /// Returns the tokens of these amounts, at these rates.
    pub(super) fn tokens_at(&self, rates: &Self) -> f64 {
        self.0.iter().zip(&rates.0).map(|(amount, rate)| amount * rate).sum()
    }

    /// Returns the part whose content cannot be read, and whose size is therefore a guess.
    pub(super) fn unseen(&self) -> Self {
        [
            Item::BuiltInTool,
            Item::Reasoning,
            Item::EarlierReasoning,
            Item::SealedResult,
            Item::Image,
            Item::Media,
        ]
        .into_iter()
        .fold(Self::default(), |unseen, item| unseen.with(item, self[item]))
    }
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
