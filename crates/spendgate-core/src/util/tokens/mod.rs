//! Measures a text once, in the units on which tokenizers differ.

mod pieces;
mod vocabulary;

use self::pieces::{PieceKind, first_piece};
use self::vocabulary::Vocabulary;

/// The tokens of a pair such as `"type":"function",`.
const TOKENS_PER_WRAPPER: u64 = 4;

/// Typical of a mix of code, JSON and prose.
const BYTES_PER_TOKEN: u64 = 4;

/// The size of a text before calibration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TextSize {
    pub(crate) tokens: u64,
    /// The tokens that are not words.
    pub(crate) symbols: u64,
    /// The extra tokens of a tokenizer that takes digits one at a time.
    pub(crate) digit_surplus: u64,
    /// The extra tokens of a tokenizer that knows little beyond ASCII.
    pub(crate) script_surplus: u64,
    /// In a JSON object, the tokens of punctuation and schema keywords.
    pub(crate) syntax: u64,
    /// The part of `syntax` that would only wrap a tool's definition for the wire.
    pub(crate) wrapping: u64,
    has_type: bool,
    has_own_interface: bool,
    /// The text is a tool definition that is kept out of the prompt until the model asks for it.
    pub(crate) is_deferred: bool,
}

impl TextSize {
    pub(crate) fn of(text: &str) -> Self {
        let is_object = text.starts_with('{');
        let (mut size, mut rest) = (Self::default(), text);
        while let Some((kind, length)) = first_piece(rest) {
            let piece;
            (piece, rest) = rest.split_at(length);
            let tokens = Vocabulary::Full.count(piece);
            size.tokens += tokens;
            if kind != PieceKind::Word {
                size.symbols += tokens;
            }
            if kind == PieceKind::Number {
                size.digit_surplus += (length as u64).saturating_sub(tokens);
            }
            if !piece.is_ascii() {
                size.script_surplus += Vocabulary::Narrow.count(piece).saturating_sub(tokens);
            }
            match kind {
                PieceKind::Symbols if is_object && piece.contains(['"', '{', '}']) => size.syntax += tokens,
                PieceKind::Word if is_object && rest.starts_with('"') => {
                    size.note_quoted(&text[..text.len() - rest.len() - length], piece, rest)
                }
                _ => {}
            }
        }
        size.wrapping = size.wrapping.min(size.syntax);
        size
    }

    /// Estimates the size of a text of which only the length is known.
    pub(crate) fn of_unread(bytes: u64) -> Self {
        Self { tokens: bytes / BYTES_PER_TOKEN, ..Self::default() }
    }

    /// Returns whether the text is a definition that only names one of the provider's tools. The provider adds the
    /// description.
    pub(crate) fn is_built_in(self) -> bool {
        self.has_type && !self.has_own_interface
    }

    fn note_quoted(&mut self, before: &str, word: &str, rest: &str) {
        self.has_type |= word == "type";
        self.has_own_interface |=
            matches!(word, "function" | "description" | "parameters" | "_schema" | "properties");
        self.is_deferred |= word == "_loading" && before.ends_with("\"defer") && rest.starts_with("\":true");
        match word {
            "function" | "strict" => {
                self.syntax += 1;
                self.wrapping += TOKENS_PER_WRAPPER;
            }
            "name" | "description" | "parameters" | "_schema" | "type" | "object" | "properties"
            | "required" | "title" | "items" | "enum" => self.syntax += 1,
            // This is the end of `additionalProperties`. It is counted for the start of that keyword and for its
            // value too.
            "Properties" => self.syntax += 3,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_english_has_no_surplus() {
        let expected = TextSize { tokens: 7, symbols: 1, ..TextSize::default() };
        assert_eq!(TextSize::of("The parcel left the warehouse today."), expected);
        assert_eq!(TextSize::of(""), TextSize::default());
    }

    #[test]
    fn digits_are_counted_in_groups_and_singly() {
        let size = TextSize::of("1234567");
        assert_eq!((size.tokens, size.digit_surplus), (3, 4));
    }

    #[test]
    fn a_longer_description_adds_no_syntax() {
        let tool =
            |description: &str| TextSize::of(&format!(r#"{{"name":"f","description":"{description}"}}"#));
        let (short, long) = (tool("Look up"), tool("Look up the name, type and description of an item"));
        assert_eq!(short.syntax, long.syntax);
        assert!(short.syntax > 0 && short.tokens < long.tokens);
    }

    #[test]
    fn one_endless_piece_is_counted_in_proportion() {
        for unit in ["a", " ", "\n", "-", "7", "qzx", "語", "🙂", "\0"] {
            let tokens = |repeats| TextSize::of(&unit.repeat(repeats)).tokens as f64;
            let growth = tokens(40_000) / tokens(10_000);
            assert!((3.8..4.2).contains(&growth), "{unit:?} grew {growth} times");
        }
    }
}
