//! Finds credentials by the name that they stand under, as in `API_KEY=…` or `--password …`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::rules::{COLOUR, compiled};
use super::words::{
    SHORTEST_SECRET, is_name, is_ordinary, is_placeholder, is_variable, is_word, labels_a_credential,
    names_a_credential,
};

/// Matches the end of a credential's name.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        "(?i)key(?:-data)?|token|secret|pass(?:word|wd|phrase)?|pwd|pat|auth(?:orization)?|cookie|credentials?|sig(?:nature)?",
    )
});
/// Matches what leads from a name to its value: a suffix such as `_PROD`, a sign, and a quote.
static LEAD: LazyLock<Regex> = LazyLock::new(|| {
    let (gap, quote) = (format!(r"(?:[ \t]|\\+t|{COLOUR})"), r#"\\*["'`]"#);
    let value_field = format!(r"(?:[\s,]|\\+[nr])+(?:{quote})?value(?:{quote})?");
    let sign = format!(r"(?:: *str|{value_field})?{gap}*(:=|=>|[:=>])(?:\*\* )?");
    compiled(&format!(r"^((?:_[A-Z0-9]+){{0,3}})(?:{quote}\]?)?(?:{sign}|,|{gap}){gap}*({quote})?"))
});

/// Returns the ranges of the values that stand under a credential's name. `is_known` says that a value is a
/// credential of this run, however ordinary it looks.
pub(super) fn find(text: &str, is_known: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    // A value may hold another name. Only its end is searched again, which keeps the time linear.
    const SEARCHED_AGAIN: usize = 256;
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(ending) = NAME.find_at(text, from) {
        from = ending.end();
        let Some(label) = Label::at_end_of(&text[..from]) else { continue };
        let Some(lead) = LEAD.captures(&text[from..]) else { continue };
        let start = from + lead[0].len();
        let value = label.value(&text[start..], lead.get(3).is_some());
        if label.makes_secret(value, &lead, &is_known) {
            found.push(start..start + value.len());
        }
        if value.len() > SEARCHED_AGAIN && !NAME.is_match(&lead[1]) {
            from = start + value.len() - SEARCHED_AGAIN;
        }
    }
    found
}

struct Label<'a> {
    name: &'a str,
    is_in_query: bool,
    /// The name is one like `token`, which data uses for many things, so its value must also look like a credential.
    is_vague: bool,
}

impl<'a> Label<'a> {
    fn at_end_of(text: &'a str) -> Option<Self> {
        let (before, name) = last_name(text);
        let lower = name.to_ascii_lowercase();
        let is_in_query = before.ends_with(['?', '&']);
        let is_label = match &*lower {
            "key" | "sig" | "x-amz-signature" | "x-goog-signature" if is_in_query => true,
            // A bare "key" counts together with the word before it, as in "API key".
            "key" => before
                .strip_suffix(' ')
                .is_some_and(|earlier| labels_a_credential(&format!("{} key", last_name(earlier).1))),
            _ => labels_a_credential(lower.strip_suffix("-data").unwrap_or(name)),
        };
        let is_vague = ["token", "auth", "credential", "credentials", "pwd", "cookie"].contains(&&*lower);
        is_label.then_some(Self { name, is_in_query, is_vague })
    }

    /// Returns the value that `text` starts with: all that is within quotes, or else all up to the punctuation of
    /// code or of a query.
    fn value<'t>(&self, text: &'t str, is_quoted: bool) -> &'t str {
        const QUOTES: [char; 3] = ['"', '\'', '`'];
        let ends_any = |c: char| !c.is_ascii_graphic() || QUOTES.contains(&c) || "\\<".contains(c);
        if is_quoted && !self.is_vague {
            let (value, rest) = text.split_at(text.find(ends_any).unwrap_or(text.len()));
            if rest.trim_start_matches('\\').starts_with(QUOTES) {
                return value;
            }
        }
        let is_parameter =
            |text: &str| text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_').starts_with('=');
        let end = text.char_indices().find(|&(at, c)| {
            ends_any(c)
                || ",;()[]{}>".contains(c)
                || (c == '&' && (self.is_in_query || is_parameter(&text[at + 1..])))
        });
        // A full stop, or the end of bold text, would make one value look like two.
        end.map_or(text, |(at, _)| &text[..at]).trim_end_matches(['.', '*'])
    }

    fn makes_secret(&self, value: &str, lead: &Captures<'_>, is_known: impl Fn(&str) -> bool) -> bool {
        let (has_suffix, sign, is_quoted) = (!lead[1].is_empty(), lead.get(2), lead.get(3).is_some());
        if value.len() < SHORTEST_SECRET || is_placeholder(value) {
            return false;
        }
        // Prose and lists put any word after a name.
        if has_suffix || sign.is_none() {
            let has_digit = value.contains(|c: char| c.is_ascii_digit());
            let is_plain =
                value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-+/=.".contains(&byte));
            return !self.is_vague
                && has_digit
                && is_plain
                && !is_name(value)
                && value.parse::<f64>().is_err();
        }
        // In `DB_PASSWORD=SuperSecret1`, as between quotes, words are not the name of something else.
        let is_of_env_file = is_variable(self.name)
            && names_a_credential(self.name)
            && &lead[0] == "="
            && !value.contains(['.', '_', '/']);
        if is_known(value) {
            true
        } else if (is_quoted && !self.is_vague) || is_of_env_file {
            !is_word(value)
        } else {
            // A bare number may be a JSON number, which must stay.
            !is_ordinary(value)
                && value.parse::<f64>().is_err()
                && (!self.is_vague || value.len() >= 12 || self.is_in_query)
        }
    }
}

/// Splits off the name that a text ends with.
fn last_name(text: &str) -> (&str, &str) {
    const LONGEST_NAME: usize = 64;
    let is_of_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let length = text.bytes().rev().take(LONGEST_NAME).take_while(is_of_a_name).count();
    let (before, name) = text.split_at(text.len() - length);
    // The letter of an escaped line end is no part of the name, nor is the end of a colour code.
    let escape = match name.find(|c: char| !c.is_ascii_digit()) {
        Some(0) if before.ends_with('\\') && name.starts_with(['n', 'r', 't']) && length > 5 => 1,
        Some(at @ 1..) if before.ends_with(['[', ';']) && name[at..].starts_with('m') => at + 1,
        _ => 0,
    };
    (before, &name[escape..])
}
