//! Finds what a new text has in the places where a recorded one lacks a value.

use std::ops::Range;

use crate::ledger::Block;
use crate::util::placeholder::REDACTED;

/// If a text is the recorded one with a short word in each gap, returns the ranges of those words.
pub(super) fn fillings(text: &str, recorded: &str) -> Option<Vec<Range<usize>>> {
    let mut pieces = recorded.split(REDACTED).peekable();
    let mut rest = text.strip_prefix(pieces.next()?)?;
    let mut words = Vec::new();
    while let Some(piece) = pieces.next() {
        let (start, length) = (text.len() - rest.len(), word_before(rest, piece, pieces.peek().is_none())?);
        if &rest[..length] != REDACTED {
            words.push(start..start + length);
        }
        rest = &rest[length + piece.len()..];
    }
    Some(words)
}

/// Returns the range of the short word that a changed text has in place of the gap at offset `gap`. The words on both
/// sides of it must be the recorded ones.
pub(super) fn filling(text: &str, recorded: &str, gap: usize) -> Option<Range<usize>> {
    let start = locate(text, recorded, gap)?;
    if text[start..].starts_with(REDACTED) && end_alike(text, start, recorded, gap) {
        return None;
    }
    let after = &recorded[gap + REDACTED.len()..];
    let rest = after.trim_start_matches(|c| !is_of_a_word(c)).trim_start_matches(is_of_a_word);
    let length = word_before(&text[start..], &after[..after.len() - rest.len()], after.is_empty())?;
    (&text[start..start + length] != REDACTED).then_some(start..start + length)
}

/// Returns the offset in `text` that corresponds to offset `gap` in `recorded`. The words before it must single out
/// one place in each, so that no value is taken for another.
pub(super) fn locate(text: &str, recorded: &str, gap: usize) -> Option<usize> {
    const MAX_WORDS: usize = 8;
    let before = &recorded[..gap];
    if text.starts_with(before) {
        return Some(gap);
    }
    let starts_a_word = |text: &str, at: usize| !text[..at].ends_with(is_of_a_word);
    let starts =
        before.rmatch_indices(is_of_a_word).map(|(at, _)| at).filter(|&at| starts_a_word(before, at));
    starts.take(MAX_WORDS).find_map(|start| {
        let words = &before[start..];
        let only_place = |text: &str| {
            let mut places = text.match_indices(words).filter(|&(at, _)| starts_a_word(text, at));
            let (first, _) = places.next()?;
            places.next().is_none().then_some(first + words.len())
        };
        only_place(recorded).and_then(|_| only_place(text))
    })
}

/// Returns whether the gaps at these offsets end alike. If not, the text may still have the rest of its value.
pub(super) fn end_alike(text: &str, offset: usize, recorded: &str, gap: usize) -> bool {
    let next = |text: &str, at: usize| text[at + REDACTED.len()..].chars().next();
    let found = next(text, offset);
    found == next(recorded, gap) || found.is_none_or(|c| c.is_whitespace() || "\\\"',".contains(c))
}

/// Returns the length of the short word that `text` starts with, if `next` follows it.
fn word_before(text: &str, next: &str, must_end: bool) -> Option<usize> {
    let word = text.char_indices().take_while(|&(at, c)| at + 1 < Block::REDACTED_STEP && !c.is_whitespace());
    let fits = |rest: &str| if must_end { rest == next } else { rest.starts_with(next) };
    let placeholder = text.starts_with(REDACTED).then_some(REDACTED.len());
    placeholder.into_iter().chain(word.map(|(at, c)| at + c.len_utf8())).find(|&length| fits(&text[length..]))
}

fn is_of_a_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_word_fills_a_gap() {
        let long = format!("as {} now", "x".repeat(Block::REDACTED_STEP));
        for (text, recorded, words) in [
            ("as é1b2 now", "as [redacted] now", Some("é1b2")),
            ("a1 and [redacted]", "[redacted] and [redacted]", Some("a1")),
            ("as a.b.", "as [redacted].", Some("a.b")),
            ("as two words now", "as [redacted] now", None),
            ("as  now", "as [redacted] now", None),
            ("as a1 now, and more", "as [redacted] now", None),
            (&long, "as [redacted] now", None),
        ] {
            let found = fillings(text, recorded);
            let found = found.map(|places| String::from_iter(places.into_iter().map(|place| &text[place])));
            assert_eq!(found.as_deref(), words, "{text}");
        }
    }

    #[test]
    fn a_gap_is_found_in_a_changed_text_only_where_that_is_sure() {
        for (text, recorded, word) in [
            ("B=2\nKEY=k1\nC=3", "A=1\nKEY=[redacted]\nC=4", Some("k1")),
            ("10:01 use k.1. Then go", "09:00 use [redacted]. Then go", Some("k.1")),
            ("[dev]\npw=d\n[prod]\npw=p", "[prod]\npw=[redacted]", Some("p")),
            ("[dev]\npw=d\nend", "[prod]\npw=[redacted]\nend [dev]\npw=x", None),
            ("x KEY=[redacted];rest\nB", "y KEY=[redacted]\nB", Some("[redacted];rest")),
            ("x OLD_KEY=k1", "y KEY=[redacted]", None),
            ("x KEY=k1 KEY=k2", "y KEY=[redacted]", None),
            ("Now it is not set\nBye", "It is [redacted]\nBye", None),
        ] {
            let found = filling(text, recorded, recorded.find(REDACTED).unwrap());
            assert_eq!(found.map(|place| &text[place]), word, "{text}");
        }
    }

    #[test]
    fn a_value_that_is_already_removed_keeps_the_text_after_it() {
        let recorded = "The key is [redacted]";
        assert_eq!(filling(r#"{"note":"Your key is [redacted]"}"#, recorded, 11), None);
        assert_eq!(filling("Your key is dummy", recorded, 11), Some(12..17));
    }
}
