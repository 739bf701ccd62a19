//! What each block of one request cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::facts::Ratios;
use super::{Estimator, Pricing};
use crate::ledger::{Block, BlockKind, Charge, Record, Usage};
use crate::util::Digest;

/// What tokens are spent on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Part {
    ToolDefinition(String),
    System,
    User,
    Attachments,
    History,
    ToolResults(String),
    /// The provider's own framing, and the whole of a prompt that was not seen.
    Input,
    Output,
}

impl Part {
    pub(crate) fn of(block: &Block) -> Self {
        let tool = || block.name().unwrap_or("unknown").to_owned();
        match block.kind() {
            BlockKind::System => Self::System,
            BlockKind::ToolDefinition => Self::ToolDefinition(tool()),
            BlockKind::ToolResult => Self::ToolResults(tool()),
            BlockKind::User => Self::User,
            BlockKind::Media => Self::Attachments,
            _ => Self::History,
        }
    }

    /// The name of its kind, which does not say which tool it belongs to.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::ToolDefinition(_) => "tool definitions",
            Self::System => "system prompt",
            Self::User => "user messages",
            Self::Attachments => "attachments",
            Self::History => "history",
            Self::ToolResults(_) => "tool results",
            Self::Input => "input",
            Self::Output => "output",
        }
    }

    /// Drops the tool's name, so that the same part of different tools compares equal.
    pub(crate) fn without_name(&self) -> Self {
        match self {
            Self::ToolDefinition(_) => Self::ToolDefinition(String::new()),
            Self::ToolResults(_) => Self::ToolResults(String::new()),
            other => other.clone(),
        }
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::ToolDefinition(tool) => format!("tool definition: {tool}"),
            Self::ToolResults(tool) => format!("tool results: {tool}"),
            _ => self.kind().to_owned(),
        }
    }
}

/// Dollars for one token.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rates {
    pub(super) fresh: f64,
    pub(super) read: f64,
    pub(super) write: f64,
}

/// A stretch of a request or its reply. Its first tokens are read from the cache, and the next are written to it.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) part: Part,
    pub(crate) block: Option<Arc<Block>>,
    pub(crate) tokens: u64,
    pub(crate) read: u64,
    pub(crate) write: u64,
    pub(super) rates: Rates,
}

impl Span {
    pub(super) fn fresh(part: Part, tokens: u64, rates: Rates) -> Self {
        Self { part, block: None, tokens, read: 0, write: 0, rates }
    }

    /// Returns a digest that is equal for spans with the same content.
    pub(super) fn identity(&self) -> Option<Digest> {
        let block = self.block.as_ref()?;
        let size = block
            .pixels()
            .map_or(block.opaque_bytes(), |image| u64::from(image.width) * u64::from(image.height));
        Some(if size == 0 { block.digest() } else { block.digest().then(Digest::quick(size.to_le_bytes())) })
    }

    pub(crate) fn dollars(&self) -> f64 {
        self.dollars_of_first(self.tokens)
    }

    pub(super) fn dollars_of_first(&self, tokens: u64) -> f64 {
        let read = self.read.min(tokens);
        let write = self.write.min(tokens - read);
        let Rates { fresh, read: read_rate, write: write_rate } = self.rates;
        read as f64 * read_rate + write as f64 * write_rate + (tokens - read - write) as f64 * fresh
    }
}

/// The framing, each block of the prompt, and the output, which also bears any fee. Their dollars add up to
/// `cost`. A cache serves the start of a prompt, so a block's position decides its rate.
pub(crate) fn spans(record: &Record, cost: f64, estimator: &Estimator, pricing: Pricing<'_>) -> Vec<Span> {
    let usage = record.bill.main_usage();
    let rates = record.bill.charges.first().map(|charge| rates(charge, cost, pricing)).unwrap_or_default();
    let sizes = estimator.split(&record.request, usage.input_tokens);
    let framing = Span::fresh(Part::Input, usage.input_tokens.saturating_sub(sizes.iter().sum()), rates);
    let blocks = record.request.prompt.iter().zip(sizes).map(|(block, tokens)| Span {
        block: Some(block.clone()),
        ..Span::fresh(Part::of(block), tokens, rates)
    });
    let mut spans = Vec::from_iter([framing].into_iter().chain(blocks));
    let (mut read_left, mut write_left) = (usage.cache_read_tokens, usage.cache_write_tokens);
    for span in &mut spans {
        span.read = span.tokens.min(read_left);
        span.write = (span.tokens - span.read).min(write_left);
        (read_left, write_left) = (read_left - span.read, write_left - span.write);
    }
    let rest = cost - spans.iter().map(Span::dollars).sum::<f64>();
    let tokens = usage.output_tokens.max(u64::from(rest.abs() > 1e-9));
    let rates = Rates { fresh: rest / tokens.max(1) as f64, ..Rates::default() };
    spans.push(Span::fresh(Part::Output, tokens, rates));
    spans
}

fn rates(charge: &Charge, cost: f64, pricing: Pricing<'_>) -> Rates {
    if cost == 0.0 {
        return Rates::default();
    }
    let listed = |usage: Usage| {
        let plain = Charge { usage, extras: BTreeMap::new(), quote: None, ..charge.clone() };
        let dollars = pricing.book.cost_of_calls(&plain, 1, pricing.date).map(|cost| cost.dollars());
        dollars.unwrap_or_else(|| Ratios::USUAL.weigh(&usage, 1.0))
    };
    let Usage { input_tokens: all, cache_read_tokens, cache_write_tokens, long_cache_write_tokens, .. } =
        charge.usage;
    // The provider's own figure is a total, which the listed rates only divide.
    let scale = if charge.quote.is_some() { cost / listed(charge.usage).max(1e-12) } else { 1.0 };
    let rate = |read: u64, write: u64, long_write: u64| {
        scale * listed(Usage::new(all, 0).with_cache(read, write, long_write)) / all.max(1) as f64
    };
    let long_share = long_cache_write_tokens as f64 / cache_write_tokens.max(1) as f64;
    Rates {
        fresh: rate(0, 0, 0),
        read: if cache_read_tokens > 0 { rate(all, 0, 0) } else { 0.0 },
        write: if cache_write_tokens > 0 { rate(0, all, (all as f64 * long_share) as u64) } else { 0.0 },
    }
}
