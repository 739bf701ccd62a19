//! Cuts text where tokenizers do before they look anything up. No token spans two pieces.

/// Numbers are cut into groups of this many digits.
const DIGITS_IN_GROUP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PieceKind {
    /// Letters, with the space or symbol before them.
    Word,
    Number,
    Symbols,
    Space,
}

/// Returns the kind and length in bytes of the first piece of `text`.
pub(super) fn first_piece(text: &str) -> Option<(PieceKind, usize)> {
    let mut characters = text.chars();
    let first = characters.next()?;
    let lead = first.len_utf8();
    Some(match (class(first), characters.next().map(class)) {
        (Class::Capital | Class::Letter, _) => (PieceKind::Word, word_end(text, 0)),
        (Class::Digit, _) => {
            (PieceKind::Number, text.bytes().take(DIGITS_IN_GROUP).take_while(u8::is_ascii_digit).count())
        }
        (Class::Space | Class::Symbol, Some(Class::Capital | Class::Letter)) => {
            (PieceKind::Word, word_end(text, lead))
        }
        (Class::Symbol, _) => (PieceKind::Symbols, symbols_end(text, lead)),
        (_, Some(Class::Symbol)) if first == ' ' => (PieceKind::Symbols, symbols_end(text, lead)),
        _ => (PieceKind::Space, space_end(text)),
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Capital,
    Letter,
    Digit,
    Symbol,
    Space,
    LineBreak,
}

fn class(character: char) -> Class {
    match character {
        'a'..='z' => Class::Letter,
        'A'..='Z' => Class::Capital,
        '0'..='9' => Class::Digit,
        '\n' | '\r' => Class::LineBreak,
        ' ' | '\t' | '\u{a0}' | '\u{3000}' => Class::Space,
        // Whole ranges, because Unicode's tables change with the compiler and a count must not.
        '\u{c0}'..='\u{1fff}' | '\u{3040}'..='\u{d7ff}' | '\u{20000}'..='\u{3ffff}' => Class::Letter,
        _ => Class::Symbol,
    }
}

fn run_end(text: &str, start: usize, within: impl Fn(Class) -> bool) -> usize {
    text[start..].find(|character| !within(class(character))).map_or(text.len(), |length| start + length)
}

/// Returns where the word at `start` ends. A capital after a small letter starts a new word, as in `camelCase`.
fn word_end(text: &str, start: usize) -> usize {
    run_end(text, run_end(text, start, |class| class == Class::Capital), |class| class == Class::Letter)
}

fn symbols_end(text: &str, start: usize) -> usize {
    run_end(text, run_end(text, start, |class| class == Class::Symbol), |class| class == Class::LineBreak)
}

/// Returns where the leading whitespace ends, which is after its last line break. Without one, the last space is
/// left to lead the next piece.
fn space_end(text: &str) -> usize {
    let run = &text[..run_end(text, 0, |class| matches!(class, Class::Space | Class::LineBreak))];
    match (run.rfind(['\n', '\r']), run.char_indices().next_back()) {
        (Some(line_break), _) => line_break + 1,
        (None, Some((last, _))) if last > 0 && run.len() < text.len() => last,
        _ => run.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(mut text: &str) -> Vec<&str> {
        let mut pieces = Vec::new();
        while let Some((_, length)) = first_piece(text) {
            pieces.push(&text[..length]);
            text = &text[length..];
        }
        pieces
    }

    #[test]
    fn cuts_words_numbers_symbols_and_indentation() {
        assert_eq!(pieces("getHTTPCode 12345"), ["get", "HTTPCode", " ", "123", "45"]);
        assert_eq!(
            pieces("if (a.b) {\n    c\n}"),
            ["if", " (", "a", ".b", ")", " {\n", "   ", " c", "\n", "}"]
        );
        assert_eq!(pieces(r#"{"id":7}"#), ["{\"", "id", "\":", "7", "}"]);
    }

    #[test]
    fn cuts_between_characters_of_any_width() {
        assert_eq!(
            pieces("你好，世界。\u{3000}\u{3000}é🙂  "),
            ["你好", "，世界", "。", "\u{3000}", "\u{3000}é", "🙂", "  "]
        );
    }
}
