//! Tells the names of credentials from other names, and their values from ordinary words and code.

use std::collections::HashSet;
use std::sync::LazyLock;

/// Shorter values, such as the dummy key `test`, would match ordinary words.
pub(super) const SHORTEST_SECRET: usize = 8;

/// Returns the names of some services, and how their keys start.
pub(super) fn services() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("prefixes.txt").lines().filter_map(|line| line.split_once(": "))
}

static SERVICES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    services().flat_map(|(names, _)| names.split(", ")).map(str::to_ascii_lowercase).collect()
});

/// Returns whether the name of a variable or header marks it as a credential.
pub fn names_a_credential(name: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "apikey",
        "accesskey",
        "secretkey",
        "privatekey",
        "subscriptionkey",
        "token",
        "tokenbedrock",
        "secret",
        "password",
        "authorization",
        "cookie",
    ];
    let backwards = name.bytes().rev().filter(|byte| !matches!(byte, b'-' | b'_'));
    let backwards = backwards.map(|byte| byte.to_ascii_lowercase());
    ENDINGS.iter().any(|ending| backwards.clone().take(ending.len()).eq(ending.bytes().rev()))
        || backwards.eq("key".bytes().rev())
}

/// Returns whether a value under this name, in a file or a program's output, may be a credential.
pub fn labels_a_credential(name: &str) -> bool {
    const KEYS: [&str; 19] = [
        "access",
        "account",
        "admin",
        "api",
        "app",
        "application",
        "auth",
        "client",
        "consumer",
        "deploy",
        "encryption",
        "license",
        "master",
        "private",
        "secret",
        "service",
        "shared",
        "signing",
        "subscription",
    ];
    const OTHER_TOKENS: [&str; 11] = [
        "cancellation",
        "continuation",
        "cursor",
        "idempotency",
        "next",
        "page",
        "pagination",
        "progress",
        "resume",
        "starting",
        "sync",
    ];
    let words = Vec::from_iter(words(name).map(str::to_ascii_lowercase));
    let Some((last, rest)) = words.split_last() else { return false };
    let before = rest.last().map_or("", String::as_str);
    match last.as_str() {
        "key" if is_variable(name) => !["public", "cache"].contains(&before),
        "key" => KEYS.contains(&before) || SERVICES.contains(before),
        "token" => !OTHER_TOKENS.contains(&before),
        "auth" | "credential" | "credentials" | "passphrase" | "passwd" | "pwd" => true,
        "pass" | "pat" => !rest.is_empty(),
        _ => names_a_credential(name),
    }
}

/// Returns whether a name is written like an environment variable, such as `AZURE_OPENAI_KEY`.
pub(super) fn is_variable(name: &str) -> bool {
    name.contains('_') && !name.contains(|c: char| c.is_ascii_lowercase())
}

/// Splits a name in `snake_case`, `kebab-case`, `dotted.form` or `camelCase` into its words.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['_', '-', '.', '/', ':', ' ']).filter(|piece| !piece.is_empty()).flat_map(|piece| {
        let humps = piece.as_bytes().chunk_by(|a, b| a.is_ascii_uppercase() || !b.is_ascii_uppercase());
        // A piece of camel case starts at an ASCII letter, so no character is split.
        humps.filter_map(|hump| std::str::from_utf8(hump).ok())
    })
}

/// Returns whether a value is one word that people might use for anything, such as `postgres`.
pub(super) fn is_word(value: &str) -> bool {
    let is_all = |text: &str, test: fn(&u8) -> bool| text.as_bytes().iter().all(test);
    let is_capitalised =
        value.starts_with(|c: char| c.is_ascii_alphabetic()) && is_all(&value[1..], u8::is_ascii_lowercase);
    value.len() <= 15 && (is_capitalised || is_all(value, u8::is_ascii_uppercase))
}

/// Returns whether a value is plain words, a name from code such as `settings.s3_key`, or a path.
pub(super) fn is_ordinary(value: &str) -> bool {
    let words = Vec::from_iter(words(value));
    let is_plain = |word: &&str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let most_digits = if words.len() == 1 {
            0
        } else if letters.is_empty() {
            4
        } else {
            2
        };
        is_word(letters) && word.len() - letters.len() <= most_digits
    };
    // Random letters split into many short words, so real words must be longer on average.
    let has_long_words = value.len() >= 4 * words.len();
    (words.iter().all(is_plain) && has_long_words)
        || (value.starts_with(['/', '~', '.'])
            && !value.contains(['+', '='])
            && value.matches('/').count() > 1)
}

/// Returns whether a value is ordinary, or consists of short pieces in one letter case, such as `gpt-4o-mini`.
pub(super) fn is_name(value: &str) -> bool {
    const SHORTEST_RANDOM_PIECE: usize = 12;
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    let has_both_cases = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
    is_ordinary(value)
        || (!has_both_cases && words(value).all(|word| word.len() < SHORTEST_RANDOM_PIECE || is_word(word)))
}

/// Returns whether a variable is named like a credential, such as `GH_PAT` or `API_KEY_2`.
pub(super) fn may_hold_a_credential(variable: &str) -> bool {
    let starts = variable.match_indices('_').map(|(at, _)| &variable[..at]);
    starts.filter(|start| start.contains('_')).chain([variable]).any(labels_a_credential)
}

/// Returns whether a value is what documentation and templates put in the place of a credential.
pub(super) fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_reference = value.starts_with(['$', '%', '*', '<', '{', '['])
        && (value.len() < 3 || is_ordinary(value.trim_matches(|c: char| !c.is_alphanumeric())));
    is_reference
        || value.contains("://")
        || (is_ordinary(value)
            && (is_variable(value)
                || ["your", "example", "xxx", "placeholder"].iter().any(|hint| lower.contains(hint))))
}

/// Returns whether a value is what a recorder writes over one that it hides, such as `**REDACTED**` or `<API_KEY>`.
pub fn is_blanked_out(value: &str) -> bool {
    const MARKS: [&str; 7] =
        ["censored", "filtered", "masked", "omitted", "placeholder", "redacted", "scrubbed"];
    let inner = value.trim_matches(|c: char| !c.is_alphanumeric());
    let is_marked = words(inner).any(|word| MARKS.iter().any(|mark| word.eq_ignore_ascii_case(mark)));
    let is_named = value.starts_with(['<', '[', '{']) || value.starts_with("${");
    let is_plain = is_ordinary(inner) || (is_variable(inner) && words(inner).all(is_word));
    value.chars().all(|c| "xX*#.-".contains(c)) || (is_plain && (is_marked || is_named))
}

#[cfg(test)]
mod tests {
    use super::names_a_credential;

    #[test]
    fn a_name_marks_a_credential_by_its_ending_in_any_spelling() {
        for name in ["key", "_KEY", "X-Api-Key", "OPENAI_API_KEY_", "apiKey", "Set-Cookie", "é_token"] {
            assert!(names_a_credential(name), "{name}");
        }
        for name in ["", "-", "ey", "monkey", "idempotency-key", "max_tokens", "oken", "api.key"] {
            assert!(!names_a_credential(name), "{name}");
        }
    }
}
