//! A limit on one metric: relative to the baseline, absolute, or both.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};

use crate::cost::Metric;
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{Scalar, parse_duration};

pub type Limits = BTreeMap<Metric, Limit>;

/// `"+N%"` over the baseline, an absolute number, or `"off"`. If no field is set, the metric is not limited.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(with = "written::Either<written::Amount, Parts>")
)]
pub struct Limit {
    /// The share by which the metric may pass its baseline: 0.1 for `"+10%"`.
    pub growth: Option<f64>,
    pub max: Option<f64>,
    /// A floor. Only the completion rate takes one, since there more is better.
    pub min: Option<f64>,
}

impl Limit {
    pub fn growth(share: f64) -> Self {
        Self { growth: Some(share), ..Self::default() }
    }

    pub fn max(value: f64) -> Self {
        Self { max: Some(value), ..Self::default() }
    }

    fn parse(text: &str) -> Result<Self, String> {
        match text {
            off if off.eq_ignore_ascii_case("off") => Ok(Self::default()),
            relative if relative.ends_with('%') => percent(relative).map(Self::growth),
            signed if signed.starts_with('+') => Err(format!(
                "`{text}` could be relative or absolute; write \"{text}%\" for growth, or a plain number"
            )),
            absolute => amount(absolute).map(Self::max),
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().replace('_', "").parse().ok().filter(|value: &f64| value.is_finite())
}

fn percent(text: &str) -> Result<f64, String> {
    let share = text.strip_suffix('%').and_then(number).filter(|&percent| percent >= -100.0);
    share
        .map(|percent| percent / 100.0)
        .ok_or_else(|| format!("`{text}` is not a percentage; write it like \"+10%\""))
}

/// Parses a number, an amount of dollars, or a duration, which it returns in seconds.
fn amount(text: &str) -> Result<f64, String> {
    let value = number(text.trim_start_matches('$')).filter(|&value| value >= 0.0);
    value.or_else(|| parse_duration(text).ok().map(|time| time.as_secs_f64())).ok_or_else(|| {
        format!("`{text}` is not a limit; write \"+10%\", a number of zero or more such as 5000 or 0.50, or \"off\"")
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
struct Parts {
    growth: Option<Scalar>,
    max: Option<Scalar>,
    min: Option<Scalar>,
}

impl Parts {
    fn read(self) -> Result<Limit, String> {
        let floor = |text: &str| if text.ends_with('%') { percent(text) } else { amount(text) };
        let limit = Limit {
            growth: self.growth.map(|text| percent(&text.0)).transpose()?,
            max: self.max.map(|text| amount(&text.0)).transpose()?,
            min: self.min.map(|text| floor(&text.0)).transpose()?,
        };
        if limit == Limit::default() {
            return Err("this limit is empty; give it `growth` or `max`, or write \"off\"".into());
        }
        Ok(limit)
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Limit;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a limit such as \"+10%\", 5000 or { growth = \"10%\", max = 5000 }")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Limit, E> {
                Limit::parse(text.trim()).map_err(E::custom)
            }
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Limit, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Limit, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Limit, A::Error> {
                Parts::deserialize(de::value::MapAccessDeserializer::new(map))?
                    .read()
                    .map_err(de::Error::custom)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
