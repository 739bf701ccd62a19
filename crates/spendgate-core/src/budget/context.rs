//! A scenario's `[context]` and `[stress]` tables.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::util::Scalar;
#[cfg(feature = "schemars")]
use crate::util::written;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ContextRules {
    /// Texts that a conversation must keep once it has them.
    #[serde(deserialize_with = "pinned")]
    pub pinned: Vec<String>,
    /// The most compactions in one conversation.
    #[serde(deserialize_with = "count")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Amount>"))]
    pub max_compactions: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct StressSettings {
    /// The sizes of history to try. If it is empty, the default sizes are used.
    pub sizes: Vec<Tokens>,
    /// A smaller context window to enforce.
    pub window: Option<Tokens>,
}

impl ContextRules {
    pub(super) fn or(self, defaults: Self) -> Self {
        let pinned = [self.pinned, defaults.pinned].concat();
        Self { pinned, max_compactions: self.max_compactions.or(defaults.max_compactions) }
    }
}

impl StressSettings {
    pub fn or(self, defaults: Self) -> Self {
        let sizes = if self.sizes.is_empty() { defaults.sizes } else { self.sizes };
        Self { sizes, window: self.window.or(defaults.window) }
    }
}

fn pinned<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let texts = Vec::<String>::deserialize(deserializer)?;
    if texts.iter().any(|text| text.trim().is_empty()) {
        return Err(de::Error::custom(
            "a pinned text is empty, and every request has that; write one, or remove it",
        ));
    }
    Ok(texts)
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = Scalar::deserialize(deserializer)?.0;
    let wrong = |_| de::Error::custom(format!("`{text}` is not a count; write a whole number, like 3"));
    text.parse().map(Some).map_err(wrong)
}

/// A size, as in `5000`, `5_000`, `5k` or `0.2M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(with = "written::Amount"))]
pub struct Tokens(pub u64);

impl Tokens {
    /// A smaller size is rejected as a likely typo, such as `5` for `5k`.
    const MIN: f64 = 100.0;
    pub(crate) const MAX: u64 = 4_000_000;
}

impl FromStr for Tokens {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.to_lowercase().replace(['_', ' '], "");
        let (number, unit) = match (plain.strip_suffix('k'), plain.strip_suffix('m')) {
            (Some(number), _) => (number, 1e3),
            (_, Some(number)) => (number, 1e6),
            _ => (&*plain, 1.0),
        };
        let tokens = number.parse::<f64>().ok().map(|number| number * unit);
        let tokens = tokens.filter(|tokens| (Self::MIN..=Self::MAX as f64).contains(tokens));
        tokens.map(|tokens| Self(tokens.round() as u64)).ok_or_else(|| {
            format!("`{text}` is not a number of tokens from 100 to 4M; write it like 5000 or \"5k\"")
        })
    }
}

impl<'de> Deserialize<'de> for Tokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}
