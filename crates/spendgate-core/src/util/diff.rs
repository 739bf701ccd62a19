//! Differences between two texts, as lines that a reviewer can read.

use similar::{Algorithm, ChangeTag, DiffOp};

use super::text;

/// A longer line is compared sentence by sentence, or field by field.
const LONGEST_LINE: usize = 160;
/// Past this many differing pieces, a diff would take quadratic time, and shows the stretch as replaced.
const MAX_PIECES: usize = 4000;

const GAP: &str = "  …";

/// Returns a text's lines, with the long ones cut into sentences or JSON fields. Together the pieces are the whole
/// text.
pub(crate) fn pieces(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    for line in text.split_inclusive('\n') {
        let searched = if line.len() > LONGEST_LINE { line } else { "" };
        let pairs = searched.as_bytes().windows(2).enumerate();
        let ends = pairs.filter_map(|(at, pair)| match pair {
            b". " | b"? " | b"! " | b"\\n" => Some(at + 2),
            b",\"" => Some(at + 1),
            _ => None,
        });
        let mut start = 0;
        for end in ends.chain([line.len()]) {
            pieces.extend(line.get(start..end).filter(|piece| !piece.is_empty()));
            start = end;
        }
    }
    pieces
}

/// Returns the change from one list to another, with `context` items around it. The diff is empty if nothing changed.
pub(crate) fn of_lists(old: &[impl AsRef<str>], new: &[impl AsRef<str>], context: usize) -> Vec<String> {
    let old = Vec::from_iter(old.iter().map(|item| item.as_ref().trim_end()));
    let new = Vec::from_iter(new.iter().map(|item| item.as_ref().trim_end()));
    let mut lines = Vec::new();
    for group in similar::group_diff_ops(operations(&old, &new), context) {
        lines.extend((!lines.is_empty()).then(|| GAP.to_owned()));
        let changes = group.iter().flat_map(|change| change.iter_changes(&old, &new));
        let shown = changes.filter(|change| change.tag() != ChangeTag::Equal || !change.value().is_empty());
        lines.extend(shown.map(|change| format!("{} {}", change.tag(), change.value())));
    }
    lines
}

pub(crate) fn of_texts(old: &str, new: &str, context: usize) -> Vec<String> {
    let mut lines = of_lists(&pieces(old), &pieces(new), context);
    // Lines are cut short for display, which would hide an edit late in a long one.
    for at in 1..lines.len() {
        let (Some(old), Some(new)) = (lines[at - 1].strip_prefix("- "), lines[at].strip_prefix("+ ")) else {
            continue;
        };
        if text::shared_start(old, new) > LONGEST_LINE / 2 && new.len().max(old.len()) > LONGEST_LINE {
            let around = text::first_difference(old, new);
            lines.splice(at - 1..=at, around);
        }
    }
    lines
}

/// Returns the changed lines of the edits that add most, the largest first. A new path or date adds next to nothing.
pub(crate) fn growing(old: &str, new: &str) -> Vec<String> {
    let lines = of_texts(old, new, 0);
    let growth = |edit: &[String]| -> i64 {
        edit.iter().map(|line| line.len() as i64 * if line.starts_with('+') { 1 } else { -1 }).sum()
    };
    let mut edits = Vec::from_iter(lines.split(|line| line == GAP));
    edits.sort_by_key(|edit| -growth(edit));
    let most = edits.first().map_or(0, |edit| growth(edit));
    edits.into_iter().filter(|edit| most <= 0 || 10 * growth(edit) >= most).flatten().cloned().collect()
}

fn operations(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let (old_len, new_len) = (old.len() - start - end, new.len() - start - end);
    if old_len + new_len <= MAX_PIECES {
        return similar::capture_diff_slices(Algorithm::Myers, old, new);
    }
    vec![DiffOp::Replace { old_index: start, old_len, new_index: start, new_len }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_shows_only_the_sentence_that_changed() {
        let rules = "Be brief. ".repeat(30);
        let lines = of_texts(&format!("{rules}Say no. {rules}"), &format!("{rules}Say yes. {rules}"), 0);
        assert_eq!(lines, ["- Say no.", "+ Say yes."]);
    }

    #[test]
    fn a_long_line_with_no_sentences_is_shown_where_it_changed() {
        for rules in ["be brief ".repeat(40), "请简短回答。".repeat(40)] {
            let lines = of_texts(&format!("{rules}no"), &format!("{rules}yes"), 0);
            assert!(
                lines[0].starts_with("- …") && lines[1].ends_with("yes") && lines[1].len() < 60,
                "{lines:?}"
            );
        }
    }

    #[test]
    fn the_edit_that_adds_most_comes_first_and_noise_is_left_out() {
        let new = "In /tmp/run-22\nOne.\nBe kind.\nTwo.\nExplain each step that you take.\n";
        let lines = growing("In /tmp/run-1\nOne.\nTwo.\n", new);
        assert_eq!(lines, ["+ Explain each step that you take.", "+ Be kind."]);
    }

    #[test]
    fn pieces_make_up_the_text() {
        for text in ["", "a\r\n\r\nb", &"é. {\"a\":1,\"b\":\"x\\n\"}. ".repeat(20)] {
            assert_eq!(pieces(text).concat(), text);
        }
    }

    #[test]
    fn a_huge_rewrite_is_shown_as_replaced() {
        let numbered = |word: &str| String::from_iter((0..MAX_PIECES).map(|n| format!("{word} {n}\n")));
        assert_eq!(of_texts(&numbered("old"), &numbered("new"), 1).len(), 2 * MAX_PIECES);
    }
}
