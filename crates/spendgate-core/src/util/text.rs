//! Small helpers for text that people read or write.

use std::collections::BTreeSet;

/// Returns whether `text` fits `pattern`, in which `*` stands for anything. Letter case is ignored.
pub fn glob(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.to_lowercase(), text.to_lowercase());
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
    })
}

/// Returns the words near the start of a text, in lower case. Numbers and ids do not count as words.
pub(crate) fn words(text: &str) -> BTreeSet<String> {
    let pieces = text[..text.floor_char_boundary(4000)].split(|c: char| !c.is_alphanumeric());
    pieces
        .filter(|piece| !piece.is_empty() && !piece.contains(char::is_numeric))
        .map(str::to_lowercase)
        .collect()
}

/// Returns the share of two texts' words that are in both, from 0 to 1.
pub(crate) fn overlap(a: &BTreeSet<String>, b: &BTreeSet<String>) -> f64 {
    a.intersection(b).count() as f64 / a.union(b).count().max(1) as f64
}

/// Returns whether `new` says what `usual` does, apart from numbers and from what it echoes of `asked`.
pub(crate) fn reads_alike(new: &str, usual: &str, asked: &str) -> bool {
    let asked = asked.to_lowercase();
    let own = |text| BTreeSet::from_iter(words(text).into_iter().filter(|word| !asked.contains(word)));
    let (new, usual) = (own(new), own(usual));
    let shared = new.intersection(&usual).count();
    new.len() - shared <= usize::from(shared >= 6) && 2 * shared >= usual.len()
}

/// Makes untrusted text safe for one line of a terminal or a CI log.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    // CI runners obey these markers wherever they stand in a line.
    if safe.contains("##") { safe.replace("##[", "## [").replace("##vso[", "## vso[") } else { safe }
}

/// Returns at most `limit` characters of `text`.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Turns untrusted text into one printable line, cut to about `most_bytes`.
pub fn one_line(text: &str, most_bytes: usize) -> String {
    let mut line = printable(text);
    if line.len() > most_bytes {
        line.truncate(line.floor_char_boundary(most_bytes));
        line.push('…');
    }
    line
}

/// Returns the length in bytes of the longest start that two texts share.
pub fn shared_start(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// Returns two lines of a diff, which show the texts around the place where they first differ.
pub fn first_difference(old: &str, new: &str) -> Vec<String> {
    let shared = &old[..shared_start(old, new)];
    // Starting at a word keeps a credential whole, so that it can still be recognised and removed.
    let start = shared[..shared.floor_char_boundary(shared.len().saturating_sub(30))]
        .rfind([' ', '\n'])
        .map_or(0, |offset| offset + 1);
    let start =
        if shared.len() - start > 300 { shared.floor_char_boundary(shared.len() - 30) } else { start };
    let line = |sign: char, text: &str| {
        let end = text.ceil_char_boundary(shared.len() + 50);
        let end = text[end..].find([' ', '\n']).map_or(text.len(), |offset| end + offset);
        let dots = |cut: bool| if cut { "…" } else { "" };
        format!("{sign} {}{}{}", dots(start > 0), excerpt(&text[start..end], 600), dots(end < text.len()))
    };
    vec![line('-', old), line('+', new)]
}

/// Formats `1234567` as `1,234,567`.
pub fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Formats dollars with enough decimals to show a small amount.
pub fn dollars(amount: f64) -> String {
    match amount.abs() {
        size if size >= 1000.0 => format!("${}", thousands(size.round() as u64)),
        size if size >= 1.0 => format!("${size:.2}"),
        size if size >= 0.001 || size == 0.0 => format!("${size:.4}"),
        size => format!("${size:.6}"),
    }
}

/// Formats dollars with a sign, as in `+$0.0060` or `-$0.0060`. An amount that shows as zero has a plus.
pub fn signed_dollars(amount: f64) -> String {
    format!("{}{}", if amount <= -5e-7 { '-' } else { '+' }, dollars(amount))
}

/// Formats `0.5` as `+50%`, with a decimal where the change is small.
pub fn percent_change(share: f64) -> String {
    let percent = format!("{:+.*}", usize::from(share.abs() < 0.2), share * 100.0);
    format!("{}%", percent.trim_end_matches(".0"))
}

/// Formats a number with its noun, as in `1 call`, `2 calls` or `2 retries`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match (number.try_into().unwrap_or(u64::MAX), noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (number, Some(stem)) => format!("{} {stem}ies", thousands(number)),
        (number, None) => format!("{} {noun}s", thousands(number)),
    }
}

/// Formats words as a sentence, with a capital and a full stop.
pub(crate) fn sentence(words: &str) -> String {
    let (first, rest) = words.split_at(words.ceil_char_boundary(1));
    format!("{}{rest}.", first.to_uppercase())
}

/// Lists the first `most` names and counts the rest, as in `a, b and 3 more`.
pub(crate) fn listed(names: &[&str], most: usize) -> String {
    let more = names.len().saturating_sub(most);
    names[..names.len() - more].join(", ")
        + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// Returns the valid name that a mistyped one is most likely meant to be.
pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    valid.into_iter().max_by(|a, b| likeness(typed, a).total_cmp(&likeness(typed, b)))
}

/// Is 0 for words with nothing in common, and 1 or more for the same word.
pub(crate) fn likeness(typed: &str, name: &str) -> f64 {
    let typed = typed.to_lowercase();
    let part_of = if name.contains(&typed) || typed.contains(name) { 0.3 } else { 0.0 };
    strsim::normalized_damerau_levenshtein(&typed, name) + part_of
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_names() {
        assert!(glob("gpt-4o", "GPT-4o") && glob("gpt-*", "gpt-4o") && glob("*-*o", "gpt-4o"));
        assert!(!glob("gpt-4o", "gpt-4o-mini") && !glob("a*a", "a") && !glob("*x*", "gpt"));
    }

    #[test]
    fn outside_text_cannot_drive_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n::error::é"), "a\\u{1b}[2J\\n::error::é");
    }
}
