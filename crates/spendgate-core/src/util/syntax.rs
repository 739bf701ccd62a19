//! What all the files share: errors that point at a line, and values as people type them.

use std::fmt;
use std::time::Duration;

use serde::de::{self, DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::util::text::{excerpt, likeness, nearest, printable};

/// What is wrong with a file. The caller knows which file, and adds its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    /// The line's number, from 1, and its text.
    pub line: Option<(usize, String)>,
    pub message: String,
}

impl FileError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    /// Names the true cause, where it is something that git left in the file's `text`.
    pub fn or_left_by_git(self, text: &str) -> Self {
        if is_lfs_pointer(text.as_bytes()) {
            return Self::new(
                "this is a Git LFS pointer, and not the file itself; install Git LFS, and run `git lfs pull`",
            );
        }
        match (1..).zip(text.lines()).find(|(_, line)| line.starts_with("<<<<<<< ")) {
            Some((number, line)) => Self {
                line: Some((number, line.to_owned())),
                message:
                    "this is a merge conflict; resolve it. For a baseline and its recording, take the same \
                          side of both, and then refresh"
                        .into(),
            },
            None => self,
        }
    }

    /// Returns the full message, as `file:line: what`, with the line below it.
    pub fn in_file(&self, file: &str) -> String {
        let message = printable(&self.message);
        match &self.line {
            Some((number, text)) if text.is_empty() => format!("{file}:{number}: {message}"),
            Some((number, text)) => {
                format!("{file}:{number}: {message}\n  line {number} | {}", printable(&excerpt(text, 120)))
            }
            None => format!("{file}: {message}"),
        }
    }
}

pub fn is_lfs_pointer(file: &[u8]) -> bool {
    file.starts_with(b"version https://git-lfs.github.com/spec/")
}

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, FileError> {
    toml::from_str(text).map_err(|error| {
        let line = error.span().filter(|span| *span != (0..0)).map(|span| {
            let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            (number + 1, text.lines().nth(number).unwrap_or_default().trim().to_owned())
        });
        FileError { line, message: with_suggestion(error.message()) }
    })
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`" to name the nearest valid word.
fn with_suggestion(message: &str) -> String {
    /// A word that is less like any valid one is no slip of the pen. It may stand in the wrong table.
    const LEAST_LIKENESS: f64 = 0.4;
    let what = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "name",
        _ => return message.to_owned(),
    };
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let Some((typed, valid)) = quoted.split_first() else { return message.to_owned() };
    match nearest(typed, valid.iter().copied()) {
        Some(best) if likeness(typed, best) >= LEAST_LIKENESS => {
            format!("unknown {what} `{typed}`; did you mean `{best}`? (valid: {})", valid.join(", "))
        }
        Some(_) => format!("unknown {what} `{typed}` (valid: {})", valid.join(", ")),
        None => message.to_owned(),
    }
}

/// Refuses a machine-written file from a later release.
pub(crate) fn check_format(found: u32, supported: u32) -> Result<(), FileError> {
    if found > supported {
        return Err(FileError::new(format!(
            "this file has format {found}, and this spendgate reads up to format {supported}; upgrade spendgate"
        )));
    }
    Ok(())
}

/// A string or a number, as text.
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(inline, with = "super::written::Amount")
)]
pub(crate) struct Scalar(pub(crate) String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Scalar;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number or a string")
            }
            fn visit_str<E>(self, text: &str) -> Result<Scalar, E> {
                Ok(Scalar(text.trim().to_owned()))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Scalar, E> {
                Ok(Scalar(number.to_string()))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Scalar, E> {
                Ok(Scalar(number.to_string()))
            }
            fn visit_f64<E>(self, number: f64) -> Result<Scalar, E> {
                Ok(Scalar(number.to_string()))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// Reads a kebab-case keyword in any letter case, and with `_` for `-`.
pub(crate) fn keyword<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let word = String::deserialize(deserializer)?.trim().to_lowercase().replace(['_', ' '], "-");
    T::deserialize(word.into_deserializer())
}

/// Reads `90s`, `2m`, `1.5 hours` and the like, up to a year.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let parsed = text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok();
    parsed.and_then(|signed| Duration::try_from(signed).ok()).filter(|&length| length <= YEAR).ok_or_else(
        || {
            format!(
                "`{text}` is not a length of time; write it with a unit, like \"500ms\", \"30s\" or \"2m\""
            )
        },
    )
}

/// Reads a value, or a list of them.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    values
        .into_iter()
        .map(|value| T::deserialize(value).map_err(|error| de::Error::custom(error.message())))
        .collect()
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&Scalar::deserialize(deserializer)?.0).map(Some).map_err(de::Error::custom)
}

/// Reads a count of one or more, also when it is written as `"3"` or `3.0`.
pub(crate) fn whole_number<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Scalar::deserialize(deserializer)?.0;
    let count = text.replace('_', "").parse::<u64>().ok().filter(|&count| count > 0);
    match count.and_then(|count| T::try_from(count).ok()) {
        Some(count) => Ok(Some(count)),
        None => Err(de::Error::custom(format!("`{text}` is not a count; write a whole number of 1 or more"))),
    }
}

/// Reads `true` or `false`, also in quotes.
pub(crate) fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    let word = Scalar::deserialize(&written).map_or_else(|_| written.to_string(), |word| word.0);
    let wrong = |_| de::Error::custom(format!("`{word}` is neither true nor false; write one of them"));
    word.to_lowercase().parse().map(Some).map_err(wrong)
}

/// Returns whether a value is its type's default, so that a stored file can leave it out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
