//! What stands in the place of a removed value, and how a value is spelled in the text around it.
//!
//! A value that an answer carried has a label, as in `[redacted:STRIPE_API_KEY]` or `[redacted:1]`, by which a replay
//! finds it again. No label is derived from its value, so none helps to guess a password.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;

use super::rules::compiled;

pub const REDACTED: &str = "[redacted]";
/// The label of a value of which a recording does not say which one it was.
pub(crate) const UNKNOWN_LABEL: &str = "?";

static LABELLED: LazyLock<Regex> = LazyLock::new(|| compiled(r"\[redacted:([\w.?]+)\]"));

pub(crate) fn labelled(label: &str) -> String {
    format!("[redacted:{label}]")
}

/// Returns the range and the label of each placeholder that has a label.
pub(crate) fn labels(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    // Most runs have none, and need not compile the pattern.
    let found = text.contains("[redacted:").then(|| LABELLED.captures_iter(text));
    found.into_iter().flatten().filter_map(|found| Some((found.get(0)?.range(), found.get(1)?.as_str())))
}

/// Returns whether a text has a placeholder, with a label or without.
pub(crate) fn is_in(text: &str) -> bool {
    text.contains(REDACTED) || labels(text).next().is_some()
}

/// Returns the label of a text that is one placeholder and nothing else.
pub(crate) fn label(text: &str) -> Option<&str> {
    labels(text).next().filter(|(place, _)| place.len() == text.len()).map(|(_, label)| label)
}

/// Sorts ranges, and joins those that overlap.
pub(crate) fn merged(mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_by_key(|place| place.start);
    places.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    places
}

/// Replaces each of `places`, which must be in order and must not overlap.
pub(crate) fn replace<T: AsRef<str>>(
    text: &str,
    places: impl IntoIterator<Item = Range<usize>>,
    mut with: impl FnMut(Range<usize>) -> T,
) -> String {
    let (mut replaced, mut copied) = (String::with_capacity(text.len()), 0);
    for place in places {
        replaced += &text[copied..place.start];
        copied = place.end;
        replaced += with(place).as_ref();
    }
    replaced + &text[copied..]
}

/// Returns the value at `place`, without the escapes of the JSON strings that it stands in.
pub(crate) fn value_at(text: &str, place: Range<usize>) -> String {
    let value = text[place.clone()].to_owned();
    let depth = if value.contains('\\') { depth_at(text, place.start) } else { 0 };
    (0..depth).fold(value, |value, _| unescaped(&value).unwrap_or(value))
}

/// Returns a value as it must be written at `offset`, where it may stand in JSON strings.
pub(crate) fn spelled_at(text: &str, offset: usize, value: &str) -> String {
    let depth = if escaped(value) == value { 0 } else { depth_at(text, offset) };
    (0..depth).fold(value.to_owned(), |value, _| escaped(&value))
}

pub(super) fn escaped(value: &str) -> String {
    let quoted = serde_json::Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn unescaped(spelled: &str) -> Option<String> {
    serde_json::from_str(&format!("\"{spelled}\"")).ok()
}

/// Returns how many JSON strings enclose `offset`. A reply holds a call's arguments as JSON in a string, and those
/// may hold a JSON file in turn.
fn depth_at(text: &str, offset: usize) -> usize {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is valid"));
    let inner = || {
        serde_json::from_str::<IgnoredAny>(text).ok()?;
        let string = STRING.find_iter(text).find(|string| string.end() > offset)?;
        let before = unescaped(text.get(string.start() + 1..offset)?)?;
        Some((serde_json::from_str::<String>(string.as_str()).ok()?, before.len()))
    };
    inner().map_or(0, |(text, offset)| 1 + depth_at(&text, offset))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_spelled_for_the_strings_around_it() {
        const VALUE: &str = "a\"b\\c\nd";
        let wrappers: [fn(&str) -> String; 4] = [
            |text| format!("say \"{text}\""),
            |text| json!({ "a\"": "é\n", "text": text }).to_string(),
            |text| json!([json!({ "text": format!("KEY={text}") }).to_string()]).to_string(),
            |text| json!(json!([json!({ "key": text }).to_string()]).to_string()).to_string(),
        ];
        for wrap in wrappers {
            let text = wrap(&labelled("1"));
            let (place, _) = labels(&text).next().unwrap();
            let spelled = spelled_at(&text, place.start, VALUE);
            assert_eq!(replace(&text, [place.clone()], |_| &spelled), wrap(VALUE));
            assert_eq!(value_at(&wrap(VALUE), place.start..place.start + spelled.len()), VALUE);
        }
    }
}
