//! Reads from a tool result's wording how the call went. OpenAI's dialects have no mark for an error, so the words
//! must do.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Only this many bytes at the start of a result are read for how the call went.
const OPENING_BYTES: usize = 400;
/// JSON that is longer than this is taken to be data, and not an error.
const LONGEST_JSON_ERROR: usize = 16 * 1024;

const ERROR_OPENINGS: &[&str] = &[
    "error",
    "exception",
    "traceback",
    "failed",
    "failure",
    "invalid",
    "an error",
    "tool error",
    "tool call failed",
    "tool execution failed",
    "unknown tool",
    "could not",
    "cannot",
    "unable to",
    "<tool_use_error",
];

/// After a word such as "error", these words make it the subject of a good result: "Error rates are down".
const SUBJECTS: &[&str] = &["rate", "count", "log", "budget", "report", "summary", "handling"];
const SKIPPED: &[&str] =
    &["already", "duplicate", "skipped", "not run", "not repeated", "cached", "replayed"];

const TROUBLE: &[&str] = &[
    "error",
    "fail",
    "exception",
    "invalid",
    "malformed",
    "missing",
    "required",
    "parse",
    "unavailable",
    "denied",
    "declined",
    "refused",
    "rejected",
    "timed out",
    "try again",
    "too many",
    "gateway",
    "http 4",
    "http 5",
];

fn opening(text: &str) -> String {
    let text = text.trim_start();
    text[..text.floor_char_boundary(OPENING_BYTES)].to_ascii_lowercase()
}

pub(crate) fn reads_as_error(text: &str) -> bool {
    let opening = opening(text);
    if !opening.starts_with('{') {
        let opens_with = |words: &&str| {
            opening.strip_prefix(words).is_some_and(|rest| match rest.strip_prefix(' ') {
                Some(more) => {
                    let next = more.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
                    !(matches!(*words, "error" | "exception" | "failure")
                        && SUBJECTS.contains(&next.trim_end_matches('s')))
                }
                None => rest.is_empty() || rest.starts_with([':', '>', '\n']),
            })
        };
        let names_exception =
            opening.split_once(':').is_some_and(|(word, _)| !word.contains(' ') && word.ends_with("error"));
        return names_exception || ERROR_OPENINGS.iter().any(opens_with);
    }
    let may_say_so = text.len() <= LONGEST_JSON_ERROR
        && ["error", "fail", "false"].iter().any(|word| opening.contains(word));
    let Some(Ok(json)) = may_say_so.then(|| serde_json::from_str::<Value>(text)) else { return false };
    let is_set = |key| match &json[key] {
        Value::Null | Value::Bool(false) => false,
        other => *other != "" && *other != 0,
    };
    ["error", "isError", "is_error"].into_iter().any(is_set)
        || ["ok", "success"].into_iter().any(|key| json[key] == false)
        || matches!(json["status"].as_str(), Some("error" | "failed" | "failure"))
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    mentions_unless(text, phrases, |value| value.starts_with("false"))
}

/// Returns whether a text's opening has one of the phrases. `is_other` gets what follows a phrase, as the value of
/// a field of that name, and can rule the match out.
fn mentions_unless(text: &str, phrases: &[&str], is_other: fn(&str) -> bool) -> bool {
    let opening = opening(text);
    let counts = |rest: &str| {
        let value = rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
        !is_other(value.trim_start_matches(['"', '\'', ':', '=', ' ']))
    };
    // `contains` is several times faster than `split`, and nearly always says no.
    phrases.iter().any(|phrase| opening.contains(phrase) && opening.split(phrase).skip(1).any(counts))
}

/// Returns whether an error leaves open that the call took effect.
pub(crate) fn reads_as_timeout(text: &str) -> bool {
    mentions(text, &["timed out", "timeout", "deadline"])
}

/// Returns whether a result has words for a call that was not carried out again. They may be about something else.
pub(crate) fn hints_at_skipping(text: &str) -> bool {
    mentions(text, SKIPPED)
}

/// Returns whether a result has words of trouble anywhere, which is weaker evidence than reading as an error.
pub(crate) fn hints_at_trouble(text: &str) -> bool {
    let is_unset = |value: &str| {
        let mut rests =
            ["false", "null", "none", "0", "[]", ","].iter().filter_map(|unset| value.strip_prefix(unset));
        rests.any(|rest| !rest.starts_with(char::is_numeric))
    };
    reads_as_error(text) || mentions_unless(text, TROUBLE, is_unset)
}

pub(crate) fn reads_as_nothing_found(text: &str) -> bool {
    let is_empty_json = |value: Value| match value {
        Value::Object(fields) => fields.values().any(|field| field.as_array().is_some_and(Vec::is_empty)),
        value => value.as_array().is_some_and(Vec::is_empty),
    };
    let phrases = ["no result", "no match", "no hit", "not found", "nothing found", "found nothing"];
    text.len() <= OPENING_BYTES
        && (text.trim().is_empty()
            || mentions(text, &phrases)
            || serde_json::from_str(text).is_ok_and(is_empty_json))
}

/// Removes from a result what differs each time, though nothing has changed. Dates, ids and other numbers are kept,
/// since they may be all that is new in it.
pub(crate) fn without_clocks(text: &str) -> Cow<'_, str> {
    static CLOCKS: LazyLock<Regex> = LazyLock::new(|| {
        let patterns = [
            r"\d\d:\d\d:\d\d(?:[.,]\d+)?",
            r"\b(?:\d+\.\d+ ?(?:s|secs?|seconds)|\d+(?:\.\d+)? ?ms)\b",
            r#"\b(?:duration|elapsed|latency|took|timestamp)[a-z_]*["']?[:=] ?\d+(?:\.\d+)?"#,
            r#"(?i:(?:request|trace|correlation)[-_ ]?id)["']?[:= ] ?["']?[\w-]+"#,
            r"\bChunk ID: \w+",
        ];
        Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("the patterns are valid")
    });
    if text.bytes().any(|byte| byte.is_ascii_digit()) { CLOCKS.replace_all(text, "") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_from_results_that_speak_of_errors() {
        for error in
            ["Error: no such order", "KeyError: 'id'", r#"{"error": {"code": 5}}"#, r#"{"ok": false}"#]
        {
            assert!(reads_as_error(error), "{error}");
        }
        for result in [
            "errors.rs",
            "0 errors",
            "Error rates are down",
            r#"{"error": null}"#,
            r#"{"error": "", "gift": false}"#,
            "",
        ] {
            assert!(!reads_as_error(result), "{result}");
        }
    }

    #[test]
    fn a_flag_that_is_false_says_nothing() {
        assert!(hints_at_skipping(r#"{"already_done": true}"#) && hints_at_skipping("Already refunded."));
        assert!(!hints_at_skipping(r#"{"already_done": false}"#));
        assert!(hints_at_trouble("HTTP 503") && !hints_at_trouble(r#"{"error": null, "failed": 0}"#));
    }

    #[test]
    fn clocks_are_hidden_and_progress_is_kept() {
        assert_eq!(
            without_clocks("1 failed in 0.32s at 10:00:01"),
            without_clocks("1 failed in 1.5s at 10:00:09")
        );
        for progress in
            ["12345678 bytes", "2026-03-01", "ETA 30s", "item 550e8400-e29b-41d4-a716-446655440000"]
        {
            assert_eq!(without_clocks(progress), progress);
        }
    }
}
