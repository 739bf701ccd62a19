//! Dollars as integers, so that sums are exact in any order.

#![warn(missing_docs)]

use crate::util::Scalar;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const PICOS_PER_DOLLAR: u128 = 1_000_000_000_000;

/// An amount of US dollars, held in picodollars. Stored as a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(inline, description = "US dollars.", with = "crate::util::written::Amount")
)]
pub struct Usd(u128);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// Rounds to the nearest picodollar. `None` for a negative or non-finite amount.
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        (dollars.is_finite() && dollars >= 0.0).then(|| Self((dollars * 1e12).round() as u128))
    }

    /// The amount in dollars, as near as a float can hold it.
    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e12
    }

    pub(crate) fn from_picos(picos: u128) -> Self {
        Self(picos)
    }

    pub(crate) fn picos(self) -> u128 {
        self.0
    }

    pub(crate) fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u128)
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::ops::Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::iter::Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, |sum, amount| sum + amount)
    }
}

/// The exact amount, with no currency sign and no trailing zeros.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = format!("{}.{:012}", self.0 / PICOS_PER_DOLLAR, self.0 % PICOS_PER_DOLLAR);
        f.write_str(exact.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl std::str::FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = text.trim().trim_start_matches('$');
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        let exact = (!amount.is_empty() && fraction.len() <= 12)
            .then(|| format!("{whole}{fraction:0<12}").parse().ok().map(Self))
            .flatten();
        exact
            .or_else(|| amount.parse().ok().and_then(Self::from_dollars))
            .ok_or_else(|| format!("`{text}` is not an amount of dollars; write it like 0.50"))
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_survive_being_written_and_read() {
        for text in ["0", "0.0138", "10", "123456.000000000001"] {
            assert_eq!(text.parse::<Usd>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_spellings_are_the_same_amount() {
        for text in ["$0.50", ".5", "5e-1", " 0.5000000000000 "] {
            assert_eq!(text.parse::<Usd>().unwrap().to_string(), "0.5");
        }
        for text in ["", "-1", "0,50", "NaN", "inf"] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }
}
