//! Most of a stream is events that differ only in one piece of text. Comparing their bytes is many times
//! cheaper than parsing them, so such a run is folded as one event with the pieces joined.

use std::ops::Range;

use crate::Json;

/// Keys whose values may change within a run, because a fold ignores them or keeps only the latest.
const CHANGING: [&str; 10] = [
    "obfuscation",
    "p",
    "created",
    "sequence_number",
    "completion_tokens",
    "total_tokens",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "totalTokenCount",
    "tokenCount",
];

pub(super) struct Run {
    /// The event that began the run. It has been folded already.
    pattern: Vec<u8>,
    gaps: Vec<(Range<usize>, Gap)>,
    latest: Vec<u8>,
    latest_piece: Range<usize>,
    /// The pieces since the pattern, still escaped.
    joined: Vec<u8>,
}

/// A place in the pattern where events may differ.
#[derive(Clone, Copy, PartialEq)]
enum Gap {
    Piece,
    String,
    Number,
}

impl Run {
    /// Starts a run with `event`, which must be valid JSON. Returns `None` unless it has exactly one string under
    /// `piece_key`.
    pub(super) fn after(event: &[u8], piece_key: &str) -> Option<Self> {
        let (mut gaps, mut at) = (Vec::new(), 0);
        while let Some(quote) = memchr::memchr(b'"', &event[at..]) {
            let start = at + quote;
            at = start + string_length(&event[start..])?.0;
            let key = &event[start + 1..at - 1];
            let is_piece = key == piece_key.as_bytes();
            if (is_piece || CHANGING.iter().any(|name| name.as_bytes() == key))
                && let Some(value) = event[at..].trim_ascii_start().strip_prefix(b":")
            {
                let value = value.trim_ascii_start();
                let gap = match value.first() {
                    Some(b'"') if is_piece => Gap::Piece,
                    Some(b'"') => Gap::String,
                    Some(b'0'..=b'9') => Gap::Number,
                    _ => continue,
                };
                let start = event.len() - value.len();
                at = start + gap.length_in(value)?;
                gaps.push((start..at, gap));
            }
        }
        (gaps.iter().filter(|(_, gap)| *gap == Gap::Piece).count() == 1).then(|| Self {
            pattern: event.to_vec(),
            gaps,
            latest: Vec::new(),
            latest_piece: 0..0,
            joined: Vec::new(),
        })
    }

    /// Takes the event into the run, if it fits the pattern.
    pub(super) fn absorb(&mut self, event: &[u8]) -> bool {
        let Some(piece) = self.piece_of(event) else { return false };
        self.joined.extend_from_slice(&event[piece.clone()]);
        event.clone_into(&mut self.latest);
        self.latest_piece = piece;
        true
    }

    /// Returns the one event that stands for all those absorbed.
    pub(super) fn into_event(self) -> Option<Json> {
        let Range { start, end } = self.latest_piece;
        (end > 0).then(|| Json::parse([&self.latest[..start], &self.joined, &self.latest[end..]].concat()))?
    }

    fn piece_of(&self, event: &[u8]) -> Option<Range<usize>> {
        let (mut rest, mut matched, mut piece) = (event, 0, 0..0);
        for (range, gap) in &self.gaps {
            rest = rest.strip_prefix(&self.pattern[matched..range.start])?;
            let (start, length) = (event.len() - rest.len(), gap.length_in(rest)?);
            if *gap == Gap::Piece {
                piece = start + 1..start + length - 1;
            }
            (rest, matched) = (&rest[length..], range.end);
        }
        (*rest == self.pattern[matched..]).then_some(piece)
    }
}

impl Gap {
    /// Returns the length of the valid value of this kind at the start of `bytes`.
    fn length_in(self, bytes: &[u8]) -> Option<usize> {
        if self == Self::Number {
            let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
            return (digits == 1 || ((2..16).contains(&digits) && bytes[0] != b'0')).then_some(digits);
        }
        let (length, is_plain) = string_length(bytes)?;
        (is_plain || serde_json::from_slice::<String>(&bytes[..length]).is_ok()).then_some(length)
    }
}

/// Returns the length of the string at the start of `bytes` with its quotes, and whether it is all printable ASCII.
fn string_length(bytes: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut is_plain) = (1, true);
    bytes.first().filter(|&&quote| quote == b'"')?;
    loop {
        match *bytes.get(at)? {
            b'"' => return Some((at + 1, is_plain)),
            b'\\' => (at, is_plain) = (at + 2, false),
            b' '..=b'~' => at += 1,
            _ => (at, is_plain) = (at + 1, false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run() -> Run {
        Run::after(br#"{"created": 9,"delta":{"text":"a"},"n":1}"#, "text").unwrap()
    }

    #[test]
    fn a_run_is_its_last_event_with_the_pieces_joined() {
        let mut run = run();
        assert!(run.absorb(br#"{"created": 9,"delta":{"text":"b\"\\"},"n":1}"#));
        assert!(run.absorb(r#"{"created": 10,"delta":{"text":"é"},"n":1}"#.as_bytes()));
        assert_eq!(run.into_event(), Json::parse(r#"{"created":10,"delta":{"text":"b\"\\é"},"n":1}"#));
    }

    #[test]
    fn an_event_that_differs_elsewhere_or_is_not_json_is_left_out() {
        let others: [&[u8]; 6] = [
            br#"{"created": 9,"delta":{"text":"b"},"n":2}"#,
            br#"{"created": 9,"delta":{"text":"b","more":"c"},"n":1}"#,
            br#"{"created": 09,"delta":{"text":"b"},"n":1}"#,
            br#"{"created": 9,"delta":{"text":"\x"},"n":1}"#,
            b"{\"created\": 9,\"delta\":{\"text\":\"\xff\"},\"n\":1}",
            br#"{"created": 9,"delta":{"text":"b\"#,
        ];
        let mut run = run();
        others.iter().for_each(|event| assert!(!run.absorb(event), "{}", event.escape_ascii()));
        assert_eq!(run.into_event(), None);
    }

    #[test]
    fn an_event_with_two_candidate_pieces_begins_no_run() {
        assert!(Run::after(br#"{"text":"a","also":{"text":"a"}}"#, "text").is_none());
    }
}
