//! What is known of how each family of models counts a prompt, before any count has been seen.

use super::tally::{ITEMS, Item, Tally};

/// Claude's tokenizer changed with this version, to one that gives about 30% more tokens.
const DENSE_CLAUDE_VERSION: (u32, u32) = (4, 7);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// A few tokens around each message, and tools as their JSON.
    Plain,
    /// Tools in a notation that is shorter than their JSON.
    OpenAi,
    /// From GPT-5 on, a call has a longer header.
    Gpt5,
    /// Long instructions on tools, and calls in a wordy notation.
    Claude,
    DenseClaude,
    /// A chat template, as open models have. They vary widely.
    Template,
    /// Hardly any framing around a message, and a token for each digit.
    Gemini2,
    /// From Gemini 3 on, a definition and an image cost more, and a call a little less.
    Gemini3,
}

/// The tokens that one of each item is expected to cost, and the standard deviation of that.
pub(super) struct Prior {
    pub(super) rates: Tally,
    pub(super) spreads: Tally,
}

/// Each item's rate and spread for `Plain`, `OpenAi`, `Claude`, `Template` and `Gemini2`.
#[rustfmt::skip]
const PRIORS: [(Item, [(f64, f64); 5]); ITEMS] = [
    (Item::Request,          [(3.0, 3.0),     (3.0, 2.0),     (4.0, 4.0),      (5.0, 30.0),    (0.0, 1.0)]),
    (Item::Text,             [(1.0, 0.1),     (1.0, 0.03),    (1.04, 0.08),    (1.0, 0.08),    (1.0, 0.04)]),
    (Item::Symbol,           [(0.0, 0.05),    (0.0, 0.03),    (0.15, 0.15),    (0.05, 0.1),    (0.0, 0.1)]),
    (Item::DigitSurplus,     [(0.0, 0.2),     (0.0, 0.02),    (0.0, 0.1),      (0.5, 0.5),     (1.0, 0.1)]),
    (Item::ScriptSurplus,    [(1.0, 0.7),     (1.0, 0.7),     (1.0, 0.7),      (1.0, 0.7),     (0.0, 0.5)]),
    (Item::Message,          [(4.0, 1.0),     (4.0, 0.5),     (3.0, 1.0),      (4.0, 2.0),     (1.0, 0.5)]),
    (Item::ToolPreamble,     [(0.0, 5.0),     (15.0, 7.0),    (490.0, 120.0),  (150.0, 200.0), (0.0, 5.0)]),
    (Item::Definition,       [(0.0, 3.0),     (0.0, 3.0),     (13.0, 10.0),    (10.0, 10.0),   (7.0, 5.0)]),
    (Item::SchemaSyntax,     [(0.9, 0.1),     (0.25, 0.1),    (1.7, 0.3),      (1.2, 0.4),     (0.7, 0.25)]),
    (Item::BuiltInTool,      [(300.0, 800.0), (300.0, 800.0), (300.0, 800.0),  (300.0, 800.0), (300.0, 800.0)]),
    (Item::DeferredText,     [(0.0, 0.5),     (0.0, 0.5),     (0.0, 0.5),      (0.0, 0.5),     (0.0, 0.5)]),
    (Item::Call,             [(4.0, 2.0),     (7.0, 0.7),     (47.0, 8.0),     (14.0, 10.0),   (8.0, 2.0)]),
    (Item::CallBatch,        [(0.0, 1.0),     (17.0, 12.0),   (3.0, 15.0),     (0.0, 8.0),     (0.0, 1.0)]),
    (Item::Result,           [(4.0, 2.0),     (5.2, 0.7),     (14.0, 4.0),     (8.0, 6.0),     (7.0, 2.0)]),
    (Item::ResultName,       [(0.0, 0.1),     (1.0, 0.1),     (0.0, 0.1),      (0.0, 0.5),     (1.0, 0.1)]),
    (Item::Reasoning,        [(1.0, 0.5),     (1.0, 0.5),     (1.1, 0.5),      (1.0, 0.5),     (1.0, 0.5)]),
    (Item::EarlierReasoning, [(0.0, 0.5),     (0.0, 0.5),     (0.0, 0.5),      (0.0, 0.5),     (0.0, 0.5)]),
    (Item::SealedResult,     [(1.0, 0.5),     (1.0, 0.5),     (1.0, 0.5),      (1.0, 0.5),     (1.0, 0.5)]),
    (Item::Image,            [(1.0, 0.1),     (1.0, 0.1),     (1.0, 0.1),      (1.0, 0.1),     (1.0, 0.1)]),
    (Item::ReplySyntax,      [(0.9, 0.1),     (0.55, 0.2),    (1.7, 0.3),      (1.2, 0.4),     (0.7, 0.25)]),
    (Item::ReplyPreamble,    [(0.0, 3.0),     (8.0, 6.0),     (106.0, 20.0),   (10.0, 10.0),   (7.0, 5.0)]),
    (Item::Media,            [(800.0, 1e3),   (800.0, 1e3),   (1500.0, 1e3),   (800.0, 1e3),   (258.0, 1e3)]),
];

impl Family {
    pub(super) const ALL: [Self; 8] = [
        Self::Plain,
        Self::OpenAi,
        Self::Gpt5,
        Self::Claude,
        Self::DenseClaude,
        Self::Template,
        Self::Gemini2,
        Self::Gemini3,
    ];

    /// Returns the family that a model's name suggests. Gateways and deployments rename models, so it is only a hint.
    pub(super) fn named_by(model: &str) -> Option<Self> {
        let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
        if let Some((_, rest)) = name.split_once("claude") {
            return Some(if version(rest) >= DENSE_CLAUDE_VERSION {
                Self::DenseClaude
            } else {
                Self::Claude
            });
        }
        if let Some((_, rest)) = name.split_once("gemini") {
            // A name with no version, such as `gemini-flash-latest`, is of a recent model.
            return Some(if matches!(version(rest).0, 1 | 2) { Self::Gemini2 } else { Self::Gemini3 });
        }
        match name.split_once("gpt-") {
            Some((_, rest)) if rest.starts_with("oss") => None,
            // Azure spells 3.5 as 35.
            Some((_, rest)) if leading_number(rest).is_some_and(|version| (5..35).contains(&version)) => {
                Some(Self::Gpt5)
            }
            Some(_) => Some(Self::OpenAi),
            None => matches!(name.as_bytes(), [b'o', b'1'..=b'9', ..]).then_some(Self::OpenAi),
        }
    }

    /// Returns the log odds against a model being of this family, given the one that its name suggests.
    pub(super) fn doubt(self, named: Option<Self>) -> f64 {
        match self {
            _ if named == Some(self) => 0.0,
            Self::Plain | Self::Template => 2.0,
            Self::OpenAi | Self::Gpt5 | Self::Claude => 3.0,
            Self::DenseClaude | Self::Gemini2 | Self::Gemini3 => 4.0,
        }
    }

    pub(super) fn prior(self) -> Prior {
        let column = match self {
            Self::Plain => 0,
            Self::OpenAi | Self::Gpt5 => 1,
            Self::Claude | Self::DenseClaude => 2,
            Self::Template => 3,
            Self::Gemini2 | Self::Gemini3 => 4,
        };
        let (mut rates, mut spreads) = (Tally::default(), Tally::default());
        for (item, columns) in PRIORS {
            (rates[item], spreads[item]) = columns[column];
        }
        if self == Self::Gpt5 {
            for item in [Item::Call, Item::Result] {
                (rates[item], spreads[item]) = (rates[item] + 4.0, 2.0);
            }
            (rates[Item::CallBatch], spreads[Item::ToolPreamble]) = (0.0, 30.0);
        }
        if self == Self::DenseClaude {
            for item in [Item::Text, Item::SchemaSyntax, Item::ReplySyntax, Item::Reasoning] {
                rates[item] *= 1.3;
                spreads[item] *= 1.3;
            }
        }
        if self == Self::Gemini3 {
            (rates[Item::Definition], rates[Item::Media]) = (14.0, 1120.0);
            (rates[Item::Call], rates[Item::Result]) = (7.0, 6.0);
        }
        Prior { rates, spreads }
    }
}

fn leading_number(name: &str) -> Option<u32> {
    name.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Returns the first two numbers in a name, other than a date.
fn version(name: &str) -> (u32, u32) {
    let short = name.split(['-', '.', '@']).filter(|part| part.len() <= 2);
    let mut numbers = short.filter_map(|part| part.parse().ok());
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_suggest_families() {
        for (model, family) in [
            ("gpt-4o", Some(Family::OpenAi)),
            ("gpt-4o-mini-2024-07-18", Some(Family::OpenAi)),
            ("gpt-5-2025-08-07", Some(Family::Gpt5)),
            ("gpt-35-turbo", Some(Family::OpenAi)),
            ("gpt-5.4-mini", Some(Family::Gpt5)),
            ("openai/o4-mini", Some(Family::OpenAi)),
            ("claude-3-5-sonnet-20240620", Some(Family::Claude)),
            ("claude-sonnet-4-20250514", Some(Family::Claude)),
            ("us.anthropic.claude-haiku-4-5-20251001-v1:0", Some(Family::Claude)),
            ("anthropic/claude-opus-4.7", Some(Family::DenseClaude)),
            ("claude-sonnet-5", Some(Family::DenseClaude)),
            ("openai/gpt-oss-120b", None),
            ("gemini-2.5-flash", Some(Family::Gemini2)),
            ("google/gemini-3.1-pro-preview", Some(Family::Gemini3)),
            ("gemini-flash-latest", Some(Family::Gemini3)),
            ("olmo-2", None),
            ("", None),
        ] {
            assert_eq!(Family::named_by(model), family, "{model}");
        }
    }

    #[test]
    fn every_item_has_a_prior() {
        assert!(PRIORS.iter().map(|(item, _)| *item as usize).eq(0..ITEMS));
    }
}
