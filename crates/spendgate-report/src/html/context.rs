//! The context of each turn, stacked by its parts.

use askama::Template;
use spendgate_core::report::{ContextParts, Entry};
use spendgate_core::util::text::thousands;

use super::{line, percent};

/// In a longer run, one column stands for several turns: the largest of them.
const MAX_COLUMNS: usize = 100;
const MAX_LABELS: usize = 10;
/// The parts of a column from the bottom up, in the order of a prompt.
const PARTS: [&str; 4] = ["tool definitions", "system prompt", "history", "tool results"];

#[derive(Template)]
#[template(path = "context.html", whitespace = "minimize")]
pub(super) struct ContextChart {
    columns: Vec<Column>,
    /// The tokens at the top of the axis.
    top: u64,
    turns_per_column: usize,
}

struct Column {
    label: Option<u32>,
    tooltip: String,
    heights: [String; 4],
}

impl ContextChart {
    /// Charts a ledger's turns, or returns `None` if no prompt was seen.
    pub(super) fn of(ledger: &[Entry]) -> Option<Self> {
        let mut turns: Vec<_> =
            ledger.iter().filter_map(|entry| Some((entry, sizes(entry.context?)))).collect();
        turns.sort_by_key(|&(entry, _)| (&entry.case, entry.call, entry.attempt));
        let top = round_up(turns.iter().map(|(_, sizes)| total(sizes)).max()?);
        let turns_per_column = turns.len().div_ceil(MAX_COLUMNS);
        let label_every = turns.len().div_ceil(turns_per_column).div_ceil(MAX_LABELS);
        let largest = turns
            .chunks(turns_per_column)
            .filter_map(|turns| turns.iter().max_by_key(|(_, sizes)| total(sizes)));
        let columns = largest.enumerate().map(|(at, (entry, sizes))| Column {
            // Each case numbers its own calls.
            label: (at.is_multiple_of(label_every) && entry.case.is_none()).then_some(entry.call),
            tooltip: tooltip(entry, sizes),
            heights: sizes.map(|size| percent(size as f64, top as f64)),
        });
        Some(Self { columns: columns.collect(), top, turns_per_column })
    }
}

fn sizes(parts: ContextParts) -> [u64; 4] {
    [parts.tool_definitions, parts.system, parts.history, parts.tool_results]
}

fn total(sizes: &[u64; 4]) -> u64 {
    sizes.iter().copied().fold(0, u64::saturating_add)
}

/// Returns a round number at or just above `tokens`, whose half is round too.
fn round_up(tokens: u64) -> u64 {
    let step = 10_u64.pow((tokens / 2).max(10).ilog10());
    tokens.max(1).div_ceil(step).saturating_mul(step)
}

fn tooltip(entry: &Entry, sizes: &[u64; 4]) -> String {
    let parts: Vec<_> =
        PARTS.iter().zip(sizes).map(|(name, size)| format!("{name} {}", thousands(*size))).collect();
    format!(
        "Call {} of {}, {} tokens: {}",
        entry.call,
        entry.case.as_ref().unwrap_or(&entry.agent),
        thousands(total(sizes)),
        parts.join(", ")
    )
}
