//! The whole report, for programs.

use spendgate_core::report::{Report, abridged};
use spendgate_core::util::text::printable;

pub(crate) fn render(report: &Report) -> String {
    let json = serde_json::to_string_pretty(&abridged(report)).expect("a report has only text for keys");
    safe_to_print(&json) + "\n"
}

/// Escapes what JSON allows in a string but a terminal or a CI runner obeys. It parses to the same value.
fn safe_to_print(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c <= '~' || printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            safe.push(c);
        } else {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    safe.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b")
}
