//! Keeps credentials out of everything that is stored or shown.

mod labels;
mod pieces;
pub(crate) mod placeholder;
mod rules;
mod variables;
mod words;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use regex::Regex;
use serde::{Deserialize, Deserializer, de};

pub(crate) use self::pieces::without_logprobs;
use self::placeholder::REDACTED;
pub use self::variables::DUMMY_KEY;
use self::words::{SHORTEST_SECRET, is_name, is_ordinary, is_variable, is_word, may_hold_a_credential};
pub use self::words::{is_blanked_out, labels_a_credential, names_a_credential};

/// The `[secrets]` table of `spendgate.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SecretRules {
    /// Text that matches one of these patterns is removed too. If a pattern has a group, only the group is removed.
    patterns: Vec<Pattern>,
    /// A value that matches one of these patterns is kept.
    allow: Vec<Pattern>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline, with = "String"))]
struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pattern = String::deserialize(deserializer)?;
        let why = match Regex::new(&pattern) {
            Ok(regex) if !regex.is_match("") => return Ok(Self(regex)),
            Ok(_) => "it matches any text".into(),
            Err(error) => error.to_string().lines().last().unwrap_or_default().replace("error: ", ""),
        };
        Err(de::Error::custom(format!(
            "the regular expression `{pattern}` cannot be used ({why}); correct it"
        )))
    }
}

/// Removes text that looks like a credential, and the credentials that a run was seen to use.
#[derive(Clone, Default)]
pub struct Scrubber {
    known: Arc<BTreeSet<String>>,
    /// The names and values of the variables that the agent can read.
    variables: Arc<Vec<(String, String)>>,
    rules: SecretRules,
}

impl std::fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scrubber").finish_non_exhaustive()
    }
}

impl Scrubber {
    pub fn with_rules(self, rules: &SecretRules) -> Self {
        Self { rules: rules.clone(), ..self }
    }

    pub fn add(&mut self, secret: &str) {
        // A reply's document holds a call's arguments in a string, and those may hold a JSON file.
        const MAX_DEPTH: usize = 3;
        if secret.len() >= SHORTEST_SECRET && !self.known.contains(secret) {
            // Python writes JSON in ASCII.
            let in_ascii = String::from_iter(placeholder::escaped(secret).encode_utf16().map(|unit| {
                u8::try_from(unit)
                    .ok()
                    .filter(u8::is_ascii)
                    .map_or(format!("\\u{unit:04x}"), |byte| char::from(byte).into())
            }));
            for first in [secret.to_owned(), in_ascii] {
                let spellings = std::iter::successors(Some(first), |text| Some(placeholder::escaped(text)));
                Arc::make_mut(&mut self.known).extend(spellings.take(MAX_DEPTH + 1));
            }
        }
    }

    /// Adds the value of a variable or header whose name marks it as a credential.
    pub fn add_if_credential(&mut self, name: &str, value: &str) {
        if is_variable(name) {
            if names_a_credential(name)
                || (may_hold_a_credential(name) && !is_name(value) && !value.contains("://"))
            {
                self.add(value);
                self.add(value.rsplit(' ').next().unwrap_or(value));
            }
        // Each request has a signature of its own, which is of no use for another.
        } else if names_a_credential(name) && !value.starts_with("AWS4-") {
            value.rsplit(' ').take(1).filter(|key| !is_blanked_out(key)).for_each(|key| self.add(key));
        }
    }

    /// Returns the ranges of the text that hold credentials, in order and with no overlap.
    pub(crate) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = rules::find(text);
        found.extend(labels::find(text, |value| self.known.contains(value)));
        for secret in self.known.iter().filter(|secret| !is_word(secret)) {
            let places = text.match_indices(secret).map(|(at, _)| at..at + secret.len());
            found.extend(places.filter(|place| !is_ordinary(secret) || is_a_value(text, place)));
        }
        for Pattern(pattern) in &self.rules.patterns {
            found.extend(
                pattern
                    .captures_iter(text)
                    .filter_map(|captures| Some(captures.get(1).or(captures.get(0))?.range())),
            );
        }
        found.retain(|place| !self.allows(&text[place.clone()]));
        for (own, _) in placeholder::labels(text) {
            found.retain(|place| place.start < own.start || place.end > own.end);
        }
        placeholder::merged(found)
    }

    pub(crate) fn allows(&self, value: &str) -> bool {
        self.rules.allow.iter().any(|allowed| allowed.0.is_match(value))
    }

    /// Returns the ranges that hold credentials or labelled placeholders.
    pub(crate) fn find_with_placeholders(&self, text: &str) -> Vec<Range<usize>> {
        let own = placeholder::labels(text).map(|(place, _)| place);
        placeholder::merged(self.find(text).into_iter().chain(own).collect())
    }

    pub fn scrub(&self, text: &str) -> String {
        placeholder::replace(text, self.find(text), |_| REDACTED)
    }

    /// Removes credentials from the value of a request's option. Its path may be all that marks it as one.
    pub(crate) fn scrub_option(&self, path: &str, value: &str) -> String {
        let is_credential = if path.rsplit('.').next().is_some_and(labels_a_credential) {
            value.len() >= SHORTEST_SECRET && value.parse::<f64>().is_err()
        } else {
            let may_be =
                path.split('.').any(labels_a_credential) || path.to_ascii_lowercase().ends_with("key");
            may_be && !is_name(value)
        };
        if is_credential && !self.allows(value) { REDACTED.to_owned() } else { self.scrub(value) }
    }

    /// Adds the keys in the reply of a provider's endpoint that may have issued them. They have plainer names there.
    pub(crate) fn add_issued_keys(&mut self, document: &str) {
        rules::issued_keys(document).for_each(|key| self.add(key));
    }

    /// Removes credentials from a JSON document. Only what is in a string is changed, so that the document stays
    /// JSON whatever a project's patterns match.
    pub fn scrub_json(&self, json: &str) -> String {
        self.replace_in_json(json, &|_, _| REDACTED.to_owned())
    }

    /// Does the same, with what `with` returns for a range of a text in place of each credential.
    pub(crate) fn replace_in_json(&self, json: &str, with: &dyn Fn(&str, Range<usize>) -> String) -> String {
        let scrub = |text: &str| placeholder::replace(text, self.find(text), |place| with(text, place));
        let clean = scrub(json);
        if clean == json || serde_json::from_str::<de::IgnoredAny>(&clean).is_ok() {
            return clean;
        }
        fn scrub_strings(scrub: &dyn Fn(&str) -> String, value: &mut serde_json::Value) {
            match value {
                serde_json::Value::String(text) => *text = scrub(text),
                serde_json::Value::Array(items) => {
                    items.iter_mut().for_each(|item| scrub_strings(scrub, item))
                }
                serde_json::Value::Object(fields) => {
                    fields.values_mut().for_each(|field| scrub_strings(scrub, field))
                }
                _ => {}
            }
        }
        let Ok(mut value) = serde_json::from_str(json) else { return clean };
        scrub_strings(&scrub, &mut value);
        value.to_string()
    }
}

/// Returns whether the text at `place` stands by itself, and not within a longer name or as a key of JSON.
fn is_a_value(text: &str, place: &Range<usize>) -> bool {
    let continues = |c: char| c.is_alphanumeric() || c == '_';
    let (before, after) = (&text[..place.start], &text[place.end..]);
    let starts_here =
        !before.ends_with(continues) || ["\\n", "\\t"].iter().any(|escape| before.ends_with(escape));
    starts_here && !after.starts_with(continues) && !after.trim_start_matches('\\').starts_with("\":")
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
    fn a_value_goes_from_each_syntax_plain_and_in_json() {
        const VALUE: &str = "Dummy07QwErTyUiOpAsDfGhJkL";
        let forms = "SERVICE_API_KEY=§|export GH_PAT='§'|password: §|  dbPassword: \"§\"|aws_secret_access_key = §|\
                     redis://:§@db/0|Authorization: Basic §|curl -H 'x-api-key: §'|{\"token\": \"§\"}|glpat-§|SG.§|\
                     DB_PASSWORD=\"Xy7kP2mQ9&§\"|DB_PASSWORD=ab&§|SECRET_KEY = 'a7(§'|SECRET_KEY_BASE=§|API_KEY_2=§|\
                     password:\t§|mysql --password §|curl -u admin:§|https://§@git.test|Cookie: sessionid=§|API key: §|\
                     environ[\"API_KEY\"] = \"§\"|api_key: str = \"§\"|openai_key = `§`|client-key-data: §|\
                     - name: DB_PASSWORD\n  value: §|define('DB_PASSWORD', '§')|the secret password=§|\
                     \x1b[32mghp_§\x1b[0m|\x1b[1mtoken\x1b[0m=\x1b[0;32m§|Authorization: §|\
                     {\"client_secret\": {\"expires_at\": 1, \"value\": \"§\"}}|{\"authentication\":{\"key\":\"§\"}}|ek_§|\
                     Server=db;Pwd=§;|AccountKey=§==|<password>§</password>|:secret => '§'|--password=§|\
                     -----BEGIN EC ¶-----\n§\n-----END EC ¶-----|-----BEGIN ¶-----\r\n§\r\n|\
                     1→-----BEGIN ¶-----\n2→§\n3→-----END ¶-----";
        for form in forms.split('|') {
            let text = format!(
                "It has:\n{}\n",
                form.replace('§', VALUE).replace('¶', &["PRIVATE", "KEY"].join(" "))
            );
            let json = Scrubber::default().scrub(&serde_json::Value::from(&*text).to_string());
            for clean in [Scrubber::default().scrub(&text), serde_json::from_str(&json).unwrap()] {
                assert!(clean.starts_with("It has:\n") && !clean.contains("QwErTy"), "{clean}");
            }
        }
    }

    #[test]
    fn words_names_and_code_are_spared() {
        let mut scrubber = Scrubber::default();
        for (name, value) in [
            ("POSTGRES_PASSWORD", "postgres"),
            ("DB_PASSWORD", "shop_orders"),
            ("SORT_KEY", "created_at"),
            ("MODEL_KEY", "gpt-4o-mini"),
        ] {
            scrubber.add_if_credential(name, value);
        }
        let spared = "query_postgres|postgres|list_shop_orders|{\"shop_orders\": 1}|created_at|api_key=settings.s3_api_key|\
                      password: required|\"password\": \"password\"|token = os.environ|api_key=\"YOUR_API_KEY\"|\
                      secret: ${DB_SECRET}|\"nextPageToken\": \"CiAKGjBpNDd2Nmp2\"|\"key\": \"PROJ-12345678\"|\
                      \"max_token\":100000000|a bearer instrument|postgres://postgres:postgres@db|hf_hub_download_timeout|\
                      gpt-4o-mini|hf_llama3_8b_q4km_config.json|sk-learn-classifier-demo|ASIA-PACIFIC-WH-000123456|\
                      \"StartingToken\": \"CiAKGjBpNDd2Nmp2\"|the password requirements|API_KEY_HEADER=x-api-key|\
                      PWD=/home/me/shop2024x|\"signature\": \"EqQBCkYIBBgCKkDf3x\"|-----BEGIN CERTIFICATE-----\nMIIBszCCAVmgAwIBAgIUQ2VydA";
        spared.split('|').for_each(|text| assert_eq!(scrubber.scrub(text), text));
        assert_eq!(
            scrubber.scrub("POSTGRES_PASSWORD=postgres, shop_orders, APP_PASSWORD=SuperSecret1"),
            "POSTGRES_PASSWORD=[redacted], [redacted], APP_PASSWORD=[redacted]"
        );
    }

    #[test]
    fn what_a_recorder_wrote_over_a_header_is_no_credential() {
        let is_removed = |value: &str| {
            let mut scrubber = Scrubber::default();
            scrubber.add_if_credential("authorization", &format!("Bearer {value}"));
            !scrubber.scrub(&format!("Say {value} now.")).contains(value)
        };
        for value in ["**REDACTED**", "[FILTERED]", "<API_KEY>", "xxxxxxxxxx", "********", "REDACTED_KEY"] {
            assert!(!is_removed(value), "{value}");
        }
        for value in ["plain-secret", "<Dummy07QwErTyUiOp>", "masked-07QwErTyUiOpAs"] {
            assert!(is_removed(value), "{value}");
        }
    }

    #[test]
    fn a_projects_pattern_cannot_break_a_document() {
        let rules = toml::from_str(r"patterns = ['\d{9}']").unwrap();
        let clean = Scrubber::default()
            .with_rules(&rules)
            .scrub_json(r#"{"created":123456789,"text":"id 987654321"}"#);
        assert_eq!(clean, r#"{"created":123456789,"text":"id [redacted]"}"#);
    }
}
