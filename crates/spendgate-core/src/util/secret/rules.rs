//! Finds credentials by how they start, and by the syntax around them.
//!
//! The text may be JSON, with quotes and line ends escaped any number of times. No match splits an escape.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::words::{is_name, is_ordinary, is_placeholder, is_word, services};

/// Matches a terminal's colour code, plain or escaped.
pub(super) const COLOUR: &str = r"(?:\x1b|\\+(?:u001[bB]|x1b|033))\[[\d;]*m";

pub(super) fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the rules are valid")
}

static PREFIXED: LazyLock<Regex> = LazyLock::new(|| {
    let prefixes =
        Vec::from_iter(services().flat_map(|(_, prefixes)| prefixes.split(' ')).map(regex::escape));
    compiled(&format!(
        r"(?:\\[nrt]|{COLOUR}|\b)(({})[\w+/=-]{{16,}}(?:\.[\w+/=-]{{8,}})*|(eyJ)[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]+)",
        prefixes.join("|")
    ))
});
static IN_A_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?i)(?:bearer|authorization\\*["']? *[:=] *\\*["']?(?:basic|token|apikey)) +([\w.~+/=%-]{8,})"#,
    )
});
/// Matches a user and a password, in an address or after curl's `-u`.
static WITH_A_USER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"://([\w.%+-]*):([\w.~+=%!$*^#&-]+)@| (?:-u|--user) +\\*["']?([\w.%+@-]+):([\w.~+=%!*^#&-]{8,})"#,
    )
});
/// Matches the value in an object that stands under a credential's name, as in `"client_secret": {"value": …}`.
static IN_AN_OBJECT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i-u:secret|api_?key|access_?token|auth(?:entication|orization)?|credentials?)\\*": *\{[^{}]*?"(?:key|value)\\*": *\\*"((?-u:[\w.~+/=-]){8,})"#;
    Regex::new(pattern).expect("the rule is valid")
});
static AS_A_USER: LazyLock<Regex> = LazyLock::new(|| compiled(r"://([\w-]{20,})@"));

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let prefixed = PREFIXED.captures_iter(text).filter_map(|found| {
        let (key, prefix) = (found.get(1)?, found.get(2).or(found.get(3))?);
        let is_key = !is_name(&key.as_str()[prefix.len()..]);
        (is_key && !is_within_base64(&text[..key.start()])).then(|| key.range())
    });
    let in_headers = IN_A_HEADER.captures_iter(text).filter_map(|found| found.get(1));
    let in_headers = in_headers
        .filter(|token| !is_word(token.as_str().trim_end_matches('.')) && !is_placeholder(token.as_str()));
    let passwords = WITH_A_USER.captures_iter(text).filter_map(|found| {
        let (user, password) = (found.get(1).or(found.get(3))?, found.get(2).or(found.get(4))?);
        (password.as_str() != user.as_str() && !is_placeholder(password.as_str())).then_some(password)
    });
    let users =
        AS_A_USER.captures_iter(text).filter_map(|found| found.get(1).filter(|user| !is_name(user.as_str())));
    let in_objects = IN_AN_OBJECT
        .captures_iter(text)
        .filter_map(|found| found.get(1).filter(|value| !is_name(value.as_str())));
    prefixed
        .chain(in_headers.chain(in_objects).chain(passwords).chain(users).map(|secret| secret.range()))
        .chain(private_keys(text))
        .collect()
}

/// Returns the random-looking strings of a JSON document that stand under a name such as `key`.
pub(super) fn issued_keys(document: &str) -> impl Iterator<Item = &str> {
    static UNDER_KEY: LazyLock<Regex> =
        LazyLock::new(|| compiled(r#"[kK]ey\\*": *\\*"([\w.+/=-]{16,})\\*""#));
    let values = UNDER_KEY.captures_iter(document).filter_map(|found| Some(found.get(1)?.as_str()));
    values.filter(|value| !is_name(value))
}

/// Returns whether `before` ends in a run of base64. A signature or an image holds every short prefix sooner or later.
fn is_within_base64(before: &str) -> bool {
    const RUN: usize = 48;
    let run = before
        .bytes()
        .rev()
        .take(RUN)
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"+/_-".contains(byte));
    run.count() == RUN && before.ends_with(['+', '/', '-']) && !is_ordinary(&before[before.len() - RUN..])
}

/// Finds the body of each PEM block, also of one that was cut short or printed with line numbers.
fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    const MAX_BYTES: usize = 16 << 10;
    text.match_indices("-----BEGIN ").filter_map(|(at, opening)| {
        let rest = &text[at + opening.len()..];
        let (kind, rest) = rest[..rest.floor_char_boundary(MAX_BYTES)].split_once("-----")?;
        if !kind.contains("PRIVATE KEY") {
            return None;
        }
        let rest = rest.split('"').next()?;
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let is_of_a_body = |c: char| is_base64(c) || c.is_ascii_whitespace() || c == '\\';
        let end = rest.find("-----END ").or_else(|| rest.find(|c| !is_of_a_body(c))).unwrap_or(rest.len());
        let (start, body) =
            (at + opening.len() + kind.len() + "-----".len(), rest[..end].trim_end_matches('\\'));
        body.split(|c| !is_base64(c)).any(|run| run.len() >= 24).then(|| start..start + body.len())
    })
}
