//! Removes credentials that an answer holds in pieces, where no rule would recognise them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::Scrubber;
use super::placeholder::{self, REDACTED};

impl Scrubber {
    /// Takes a stored document that is the text of a stream of events, and removes the values that are split over
    /// several events. Returns `None` if there are none.
    pub(crate) fn scrub_events(&self, document: &str) -> Option<String> {
        static PIECE: LazyLock<Regex> = LazyLock::new(|| {
            let keys = "text|content|delta|value|arguments|partial_json|completion|response|token";
            Regex::new(&format!(r#""({keys})": ?"((?:[^"\\]|\\.)*)""#)).expect("the pattern is valid")
        });
        if !["\"data:", "\"event:", "\"id:", "\":"].iter().any(|start| document.starts_with(start)) {
            return None;
        }
        let stream: String = serde_json::from_str(document).ok()?;
        let mut by_key = BTreeMap::<&str, Vec<Range<usize>>>::new();
        for found in PIECE.captures_iter(&stream) {
            by_key.entry(found.get(1)?.as_str()).or_default().push(found.get(2)?.range());
        }
        let mut cuts = BTreeMap::new();
        for pieces in by_key.values() {
            let joined = String::from_iter(pieces.iter().map(|piece| &stream[piece.clone()]));
            for value in self.find(&joined) {
                let parts = parts_of(&value, pieces);
                if parts.len() > 1 {
                    let fillings = [REDACTED].into_iter().chain(std::iter::repeat(""));
                    cuts.extend(
                        parts.into_iter().zip(fillings).map(|(part, with)| (part.start, (part, with))),
                    );
                }
            }
        }
        let places = cuts.values().map(|(part, _)| part.clone());
        (!cuts.is_empty()).then(|| {
            Value::from(placeholder::replace(&stream, places, |part| cuts[&part.start].1)).to_string()
        })
    }

    /// Overwrites the credentials in a body that is not text. Its length stays, since its format may depend on that.
    pub(crate) fn scrub_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        const SHORTEST_TEXT: usize = 16;
        let (mut clean, mut start) = (bytes.to_vec(), 0);
        for chunk in bytes.utf8_chunks() {
            if chunk.valid().len() >= SHORTEST_TEXT {
                self.find(chunk.valid()).into_iter().for_each(|place| clean[start..][place].fill(b'*'));
            }
            start += chunk.valid().len() + chunk.invalid().len();
        }
        clean
    }
}

/// Returns the ranges of the stream that a range of its joined pieces comes from.
fn parts_of(value: &Range<usize>, pieces: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut offset = 0;
    let part = |piece: &Range<usize>| {
        let start = offset;
        offset += piece.len();
        let (from, to) = (value.start.max(start), value.end.min(offset));
        (from < to).then(|| piece.start + from - start..piece.start + to - start)
    };
    pieces.iter().filter_map(part).collect()
}

/// Empties a document's lists of tokens, which spell out the text of its reply once more.
pub(crate) fn without_logprobs(document: String) -> String {
    fn empty(value: &mut Value, is_within: bool) {
        match value {
            Value::Array(items) if is_within => items.clear(),
            Value::Array(items) => items.iter_mut().for_each(|item| empty(item, false)),
            Value::Object(fields) => fields
                .iter_mut()
                .for_each(|(name, field)| empty(field, is_within || name.starts_with("logprobs"))),
            _ => {}
        }
    }
    let has_tokens = ["\"logprob\"", "\"logProbability\""].iter().any(|key| document.contains(key));
    let Some(mut value) = has_tokens.then(|| document.parse().ok()).flatten() else { return document };
    empty(&mut value, false);
    value.to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_is_split_over_events_is_removed() {
        let stream = |pieces: [&str; 4]| {
            let events = pieces.map(|text| format!("data: {}\n\n", json!({ "id": "c1", "text": text })));
            Value::from(events.concat()).to_string()
        };
        let scrubbed =
            Scrubber::default().scrub_events(&stream(["Use gl", "pat-Dummy07Qw", "ErTyUiOpAs now", "\n"]));
        assert_eq!(scrubbed, Some(stream(["Use [redacted]", "", " now", "\n"])));
        assert_eq!(Scrubber::default().scrub_events(&stream(["a", "b", "c", "d"])), None);
    }

    #[test]
    fn tokens_go_and_the_rest_stays() {
        let reply =
            |tokens| json!({ "choices": [{ "logprobs": { "content": tokens }, "calls": [1] }] }).to_string();
        assert_eq!(without_logprobs(reply(json!([{ "token": "gl", "logprob": 0 }]))), reply(json!([])));
    }
}
