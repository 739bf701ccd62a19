//! The value of an option, in one spelling and fit to be stored.

use std::borrow::Cow;

use spendgate_core::Digest;
use spendgate_core::util::names_a_credential;

use crate::Json;

const MAX_BYTES: usize = 300;

/// Returns a value with its keys sorted, and with no null, `.0` or credential in it.
pub(crate) fn canonical(value: &Json) -> Json {
    match value {
        Json::Number(number) => match number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0)
        {
            Some(whole) if whole.abs() < 1e15 => Json::Number((whole as i64).into()),
            _ => value.clone(),
        },
        Json::Array(items) => Json::Array(items.iter().map(canonical).collect()),
        Json::Object(fields) => {
            let given = fields.iter().filter(|(_, value)| !value.is_null());
            let shown =
                |key: &str, value| if is_secret(key, value) { "set".into() } else { canonical(value) };
            let mut fields = Vec::from_iter(given.map(|(key, value)| (key.clone(), shown(key, value))));
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            Json::Object(fields.into())
        }
        _ => value.clone(),
    }
}

/// Returns a value in one spelling. A list of words, such as stop sequences or domains, has no order, and a list of
/// one is that word.
pub(super) fn as_set(value: &Json) -> Json {
    let mut words = value.items().to_vec();
    if words.is_empty() || words.iter().any(|word| word.str().is_none()) {
        return canonical(value);
    }
    words.sort_by(|a, b| a.text().cmp(b.text()));
    if words.len() == 1 { words.remove(0) } else { words.into() }
}

/// Returns whether a field holds a credential. `key` alone is an ordinary word in a body, as in a search filter.
pub(super) fn is_secret(key: &str, value: &Json) -> bool {
    key == "headers" || (key != "key" && value.str().is_some() && names_a_credential(key))
}

pub(super) fn short(text: String) -> String {
    if text.len() > MAX_BYTES { format!("{} bytes ({})", text.len(), Digest::of([&text])) } else { text }
}

pub(super) fn short_key(key: &str) -> Cow<'_, str> {
    if key.len() > 64 { Digest::of([key]).to_string().into() } else { key.into() }
}

/// Returns an address without the signature that makes it new on every run.
pub(crate) fn unsigned(address: &str) -> String {
    const SIGNING: &str = "x-amz-* x-goog-* awsaccesskeyid googleaccessid key-pair-id policy expires signature \
                           sig se st sp spr sr sv skoid sktid skt ske sks skv";
    let Some((place, query)) = address.split_once('?') else { return address.to_owned() };
    let name = |pair: &str| pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
    let is_signed = query.split('&').any(|pair| super::has("*signature sig", &name(pair)));
    // In the query of an API itself, `key` is the caller's.
    let is_secret = |name: &str| names_a_credential(name) && (name != "key" || place.is_empty());
    let is_kept = |pair: &&str| !(is_secret(&name(pair)) || (is_signed && super::has(SIGNING, &name(pair))));
    let kept = Vec::from_iter(query.split('&').filter(is_kept)).join("&");
    if kept.is_empty() { place.to_owned() } else { format!("{place}?{kept}") }
}
