//! Finds credentials by how they start, by the name that they stand under, and by the syntax around them.
//!
//! The text may be JSON, with quotes and line ends escaped any number of times. No find splits an escape.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Match, Regex};

use super::words::{is_ordinary, is_placeholder, is_word, labels_a_credential};

fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the rules are valid")
}

static PREFIXED: LazyLock<Regex> = LazyLock::new(|| {
    let services = include_str!("prefixes.txt").lines().filter_map(|line| line.split_once(": "));
    let prefixes = Vec::from_iter(services.flat_map(|(_, prefixes)| prefixes.split(' ')).map(regex::escape));
    compiled(&format!(
        r"(?:\\[nrt]|\b)(({})[\w+/=-]{{16,}}(?:\.[\w+/=-]{{8,}})*|(eyJ)[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]+)",
        prefixes.join("|")
    ))
});
/// The end of a name, the quote of its value, and the value.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let names = "key|token|secret|password|passwd|passphrase|pass|pwd|pat|auth|credentials?|sig|signature";
    compiled(&format!(r#"((?i){names})\\*["']? *(?::=|=>|[:=>]) *\\*(["']?)([\w.~+/=%!@#$^*:|?-]{{8,}})"#))
});
static IN_A_HEADER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?i)(?:\bbearer|authorization\\*["']? *[:=] *\\*["']?(?:basic|token|apikey)) +([\w.~+/=%-]{8,})"#,
    )
});
static IN_AN_ADDRESS: LazyLock<Regex> = LazyLock::new(|| compiled(r"://([\w.%+-]*):([\w.~+=%!$*^-]+)@"));

/// `is_known` says that a value is a credential of this run, however ordinary it looks.
pub(super) fn find(text: &str, is_known: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    let prefixed = PREFIXED.captures_iter(text).filter_map(|found| {
        let (key, prefix) = (found.get(1)?, found.get(2).or(found.get(3))?);
        // Dummy keys, which a replay hands out, are words.
        let is_key = prefix.as_str() == "sk-" || !is_ordinary(&key.as_str()[prefix.len()..]);
        (is_key && !is_within_base64(&text[..key.start()])).then(|| key.range())
    });
    let labelled = LABELLED.captures_iter(text).filter_map(|found| {
        let value = found.get(3)?;
        let is_secret = is_secret_under(&text[..found.get(1)?.end()], value, !found[2].is_empty(), &is_known);
        is_secret.then(|| value.range())
    });
    let in_headers = IN_A_HEADER.captures_iter(text).filter_map(|found| found.get(1));
    let in_headers =
        in_headers.filter(|it| !is_word(it.as_str().trim_end_matches('.')) && !is_placeholder(it.as_str()));
    let in_addresses = IN_AN_ADDRESS.captures_iter(text).filter_map(|found| {
        found.get(2).filter(|it| *it.as_str() != found[1] && !is_placeholder(it.as_str()))
    });
    prefixed
        .chain(labelled)
        .chain(in_headers.chain(in_addresses).map(|it| it.range()))
        .chain(private_keys(text))
        .collect()
}

/// `before` ends with the value's name.
fn is_secret_under(before: &str, value: Match<'_>, is_quoted: bool, is_known: impl Fn(&str) -> bool) -> bool {
    const LONGEST_NAME: usize = 64;
    let is_of_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let length = before.bytes().rev().take(LONGEST_NAME).take_while(is_of_a_name).count();
    let (before, name) = before.split_at(before.len() - length);
    // The letter of an escaped line end is no part of the name.
    let name = if before.ends_with('\\') && name.starts_with(['n', 'r', 't']) && length > 5 {
        &name[1..]
    } else {
        name
    };
    let (value, lower) = (value.as_str(), name.to_ascii_lowercase());
    let is_in_query = before.ends_with(['?', '&'])
        && ["key", "sig", "x-amz-signature", "x-goog-signature"].contains(&&*lower);
    if !(is_in_query || labels_a_credential(name)) || is_placeholder(value) {
        return false;
    }
    // Data has tokens of many kinds. What is quoted under a plainer name is a credential even if it is words.
    let is_vague = ["token", "auth", "credential", "credentials", "pwd"].contains(&&*lower);
    match is_quoted && !is_vague {
        _ if is_known(value) => true,
        true => !is_word(value),
        // A bare number may be JSON's own.
        false => {
            !is_ordinary(value)
                && value.parse::<f64>().is_err()
                && (!is_vague || value.len() >= 12 || is_in_query)
        }
    }
}

/// A signature or an image holds every short prefix sooner or later.
fn is_within_base64(before: &str) -> bool {
    const RUN: usize = 48;
    let run =
        before.bytes().rev().take(RUN).take_while(|it| it.is_ascii_alphanumeric() || b"+/_-".contains(it));
    run.count() == RUN && before.ends_with(['+', '/', '-']) && !is_ordinary(&before[before.len() - RUN..])
}

/// The body of each PEM block, also of one that was cut short or printed with line numbers.
fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    const MOST_BYTES: usize = 16 << 10;
    text.match_indices("-----BEGIN ").filter_map(|(at, opening)| {
        let rest = &text[at + opening.len()..];
        let (kind, rest) = rest[..rest.floor_char_boundary(MOST_BYTES)].split_once("-----")?;
        let rest = rest.split('"').next().filter(|_| kind.contains("PRIVATE KEY"))?;
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let is_of_a_body = |c: char| is_base64(c) || c.is_ascii_whitespace() || c == '\\';
        let end = rest.find("-----END ").or_else(|| rest.find(|c| !is_of_a_body(c))).unwrap_or(rest.len());
        let (start, body) =
            (at + opening.len() + kind.len() + "-----".len(), rest[..end].trim_end_matches('\\'));
        body.split(|c| !is_base64(c)).any(|run| run.len() >= 24).then(|| start..start + body.len())
    })
}
