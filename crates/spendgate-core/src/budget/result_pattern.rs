//! `failed_if` and `skipped_if`: what a tool's result says, in the scenario's own words.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de};

/// A pattern with one of these is a regular expression.
const REGEX_SIGNS: [&str; 7] = ["^", "|", "\\", ".*", ".+", "(?", "[0-9]"];

/// Text that is anywhere in a result, a whole result with `*` for anything, or a regular expression.
#[derive(Clone, Debug)]
pub(super) struct ResultPattern(Regex);

impl ResultPattern {
    fn parse(written: &str) -> Result<Self, String> {
        let source = match written.trim() {
            "" => {
                return Err("a pattern is empty, and would fit every result; write one, or remove it".into());
            }
            pattern if pattern.ends_with('$') || REGEX_SIGNS.iter().any(|sign| pattern.contains(sign)) => {
                pattern.to_owned()
            }
            pattern if pattern.contains('*') => {
                format!("(?s)^{}$", regex::escape(pattern).replace(r"\*", ".*"))
            }
            pattern => regex::escape(pattern),
        };
        RegexBuilder::new(&source).case_insensitive(true).build().map(Self).map_err(|error| {
            let why = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            format!("the pattern `{written}` is not a regular expression ({why}); correct it")
        })
    }

    /// Whether any pattern matches the result, or `None` if there are no patterns.
    pub(super) fn any(patterns: &[Self], result: &str) -> Option<bool> {
        (!patterns.is_empty()).then(|| patterns.iter().any(|pattern| pattern.0.is_match(result.trim())))
    }
}

impl<'de> Deserialize<'de> for ResultPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_text_a_wildcard_or_a_regular_expression() {
        for (pattern, fits, other) in [
            ("already refunded", "It was Already refunded.", "Refunded"),
            ("HTTP 5*", "HTTP 503\nbusy", "HTTP 200"),
            ("Error*", "error: no", "No errors"),
            (r"^HTTP [45]\d\d", "HTTP 429", "Saw HTTP 429"),
            ("declined|expired", "card expired", "paid"),
            (r#"{"ok": false"#, r#"{"ok": false}"#, r#"{"ok": true}"#),
            ("refunded $0 (none)", "Refunded $0 (none)", "Refunded $5"),
        ] {
            let patterns = [ResultPattern::parse(pattern).unwrap()];
            let found = [fits, other].map(|result| ResultPattern::any(&patterns, result));
            assert_eq!(found, [Some(true), Some(false)], "{pattern}");
        }
        assert!(ResultPattern::parse(" ").is_err() && ResultPattern::parse("^(a").is_err());
    }
}
