//! Keeps credentials, and the path of the machine that recorded, out of everything that is stored or shown.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

const REDACTED: &str = "[redacted]";

/// Stands for the working folder in a recording.
pub const WORKING_FOLDER: &str = "{{working folder}}";

/// Shorter values, such as the dummy key `test`, would match ordinary words.
const SHORTEST_SECRET: usize = 8;

pub(crate) const KEY_SHAPES: &str = r"(?:sk-[\w-]{16,}|(?:gsk|hf|gh[pousr]|github_pat|sk_live|sk_test)_\w{20,}|xai-\w{20,}|xox[abp]-[\w-]{16,}|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)";

/// Group 1 is a label that says that a secret follows.
const LABELLED: &str = r#"((?i)Bearer +|[?&](?:key|api[_-]?key|token|access_token|sig|x-amz-(?:signature|credential|security-token))=|(?:api[_-]?key|authorization_token|access_token|refresh_token|secret_access_key|client_secret|password)\\*["']? ?[:=] ?\\*["'])[\w.~+/=%-]{8,}"#;

static PATTERNS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"(?-u){LABELLED}|(://[\w.%-]+:)[\w.~+=%!-]+(@)|(\\[nrt]|\b){KEY_SHAPES}"))
        .expect("the secret patterns are valid")
});

/// Removes text that looks like a credential, and the credentials that a run was seen to use.
#[derive(Clone, Default)]
pub struct Scrubber {
    known: BTreeSet<String>,
}

impl std::fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scrubber").finish_non_exhaustive()
    }
}

impl Scrubber {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET && !self.known.contains(secret) {
            self.known.insert(secret.to_owned());
        }
    }

    /// Adds the value of a variable or header whose name marks it as a credential.
    pub fn add_if_credential(&mut self, name: &str, value: &str) {
        if names_a_credential(name) {
            self.add(value.rsplit(' ').next().unwrap_or(value));
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        // Backwards, so that a secret goes before a shorter one that it starts with.
        let text =
            self.known.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED));
        PATTERNS.replace_all(&text, format!("${{1}}${{2}}${{4}}{REDACTED}${{3}}")).into_owned()
    }
}

/// Whether the name of a variable or header marks it as a credential.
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
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    name == "key" || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Replaces a folder's path where it stands whole, and not as a piece of a longer name.
pub fn replace_folder(text: &str, folder: &str, with: &str) -> String {
    let continues = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    let mut replaced = String::with_capacity(text.len());
    let mut copied = 0;
    for (offset, _) in text.match_indices(folder).filter(|_| folder.len() > 1) {
        let (before, after) = (&text[..offset], &text[offset + folder.len()..]);
        let starts_here = !before.ends_with(continues) || before.ends_with("\\n");
        if starts_here && !after.starts_with(continues) {
            replaced.extend([&text[copied..offset], with]);
            copied = offset + folder.len();
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_by_value_by_shape_and_by_label() {
        let mut scrubber = Scrubber::default();
        scrubber.add_if_credential("Authorization", "Bearer plain-secret");
        scrubber.add_if_credential("PATH", "/usr/local/bin");
        let text = r#"plain-secret \nsk-abcdefghijklmnop1234 /x?key=abcd1234&a=1 {\"api_key\": \"hunter2hunter2\"} db://me:pw@host /usr/local/bin"#;
        let clean = r#"[redacted] \n[redacted] /x?key=[redacted]&a=1 {\"api_key\": \"[redacted]\"} db://me:[redacted]@host /usr/local/bin"#;
        assert_eq!(scrubber.scrub(text), clean);
    }

    #[test]
    fn a_folder_is_replaced_only_where_it_stands_whole() {
        assert_eq!(replace_folder("/app/x /apple /srv/app '/app'", "/app", "@"), "@/x /apple /srv/app '@'");
    }
}
