//! `chaos-profiles/NAME.toml`: which faults strike, and when.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::ledger::{FaultKind, Variant};
#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{FileError, Scalar, duration, from_toml, is_default, keyword, whole_number};

/// The largest result that a fault makes.
const MAX_BYTES: usize = 16 << 20;
/// An agent that waits longer than this in an endless silence is taken to have no timeout.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    #[serde(deserialize_with = "keyword")]
    pub expect: Expect,
    pub quota: Option<Quota>,
    #[serde(rename = "fault")]
    pub faults: Vec<FaultRule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Expect {
    /// The agent must finish its task in spite of the faults.
    Complete,
    /// Giving up with a non-zero exit is fine; a wrong success is not.
    #[default]
    Either,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Quota {
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub requests_per_minute: Option<u64>,
    #[serde(deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub tokens_per_minute: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct FaultRule {
    #[serde(deserialize_with = "keyword")]
    pub kind: FaultKind,
    /// Which call, from 1. Every call by default.
    #[serde(default, deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub call: Option<u32>,
    /// How many attempts in a row, or `"always"`.
    pub times: Option<Times>,
    /// From 0 to 1, or like `"25%"`.
    pub probability: Option<Probability>,
    /// The window in which the rule strikes, from the run's first request.
    #[serde(default, deserialize_with = "duration", serialize_with = "write_duration")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Time>"))]
    pub from: Option<Duration>,
    #[serde(default, deserialize_with = "duration", serialize_with = "write_duration")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Time>"))]
    pub until: Option<Duration>,
    pub model: Option<String>,
    pub upstream: Option<String>,
    pub agent: Option<String>,
    pub tool: Option<String>,
    /// In a suite, the case that it strikes.
    pub case: Option<String>,
    #[serde(default, deserialize_with = "duration", serialize_with = "write_duration")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Time>"))]
    pub retry_after: Option<Duration>,
    /// How long a silence lasts. 2s by default.
    #[serde(default, deserialize_with = "duration", serialize_with = "write_duration")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Time>"))]
    pub duration: Option<Duration>,
    /// A `timeout` or a `stream-stall` lasts until the agent gives up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub endless: bool,
    #[serde(default, deserialize_with = "keyword", skip_serializing_if = "is_default")]
    pub at: Position,
    /// The most requests that the agent may send into this fault, which tests its own circuit breaker.
    #[serde(default, deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub max_requests: Option<usize>,
    #[serde(default, deserialize_with = "some_keyword")]
    pub variant: Option<Variant>,
    /// The size of an oversized result.
    #[serde(default, deserialize_with = "whole_number")]
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::Count>"))]
    pub bytes: Option<usize>,
}

fn some_keyword<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Variant>, D::Error> {
    keyword(deserializer).map(Some)
}

/// Where in a stream's content a fault strikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Position {
    Start,
    #[default]
    Middle,
    End,
}

fn write_duration<S: Serializer>(length: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    length.map(|length| format!("{}ms", length.as_millis())).serialize(serializer)
}

impl FaultRule {
    /// Makes a rule for one call, with every other setting at its default.
    pub fn at_call(kind: FaultKind, call: u32, times: Times) -> Self {
        Self {
            kind,
            call: Some(call),
            times: Some(times),
            probability: None,
            from: None,
            until: None,
            model: None,
            upstream: None,
            agent: None,
            tool: None,
            case: None,
            retry_after: None,
            duration: None,
            endless: false,
            at: Position::Middle,
            max_requests: None,
            variant: None,
            bytes: None,
        }
    }

    /// Returns how many attempts in a row the rule strikes. By default, a rule with `until` is an outage, which
    /// lasts however often the agent tries.
    pub fn times(&self) -> Times {
        self.times.unwrap_or(if self.until.is_some() { Times::Always } else { Times::Count(1) })
    }

    /// Returns how long a silence lasts.
    pub fn silence(&self) -> Duration {
        self.duration.unwrap_or(Duration::from_secs(2))
    }

    /// Returns how long a silence lasts for a client that states this timeout. One that states a long timeout is
    /// taken at its word, so that nobody has to wait for it. A layer hides the silence from the client that it wraps,
    /// so in process the silence ends where that client's own timeout would have ended it at the latest.
    pub fn silence_for(&self, stated: Option<Duration>, is_in_process: bool) -> Duration {
        const WORTH_WAITING: Duration = Duration::from_secs(10);
        const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
        match stated {
            None if self.endless && is_in_process => LONGEST_TIMEOUT + Duration::from_secs(1),
            None if self.endless => FOR_EVER,
            Some(stated) if self.endless && stated <= WORTH_WAITING => 2 * stated + self.silence(),
            _ => self.silence(),
        }
    }

    /// Returns the wait that the agent is asked for. A rate limit always names one.
    pub fn wait(&self) -> Option<Duration> {
        let is_rate_limit = matches!(self.kind, FaultKind::RateLimit | FaultKind::ToolRateLimit);
        self.retry_after.or(is_rate_limit.then_some(Duration::from_secs(1)))
    }

    /// Describes in words when the rule strikes.
    pub(crate) fn plan(&self) -> String {
        let times = match self.times() {
            Times::Always => "always".into(),
            Times::Count(1) => "once".into(),
            Times::Count(times) => format!("{times} times"),
        };
        let calls = match (self.call, self.probability) {
            (Some(call), _) => format!("call {call}"),
            (None, Some(chance)) => format!("{:.0}% of calls", chance.0 * 100.0),
            (None, None) => "every call".into(),
        };
        let narrowed =
            [&self.model, &self.upstream, &self.tool].into_iter().flatten().map(|name| format!(" to {name}"));
        let agent = self.agent.iter().map(|agent| format!(" by {agent}"));
        let case = self.case.iter().map(|case| format!(" in {case}"));
        let from = self.from.map(|from| format!(" from {from:?}"));
        let until = self.until.map(|until| format!(" until {until:?}"));
        let variant = self.variant.map(|variant| format!(" ({variant})"));
        let rest: String =
            narrowed.chain(agent).chain(case).chain(from).chain(until).chain(variant).collect();
        format!("{times} at {calls}{rest}")
    }

    fn validate(&self) -> Result<(), String> {
        let misplaced = if self.kind.strikes_tools() {
            self.model.as_ref().or(self.upstream.as_ref()).map(|_| "`model` or `upstream`")
        } else {
            self.tool.as_ref().map(|_| "`tool`")
        };
        if let Some(keys) = misplaced {
            return Err(format!("a `{}` fault cannot be narrowed by {keys}; remove it", self.kind));
        }
        if let Some(variant) = self.variant.filter(|variant| !self.kind.variants().contains(variant)) {
            let valid: Vec<_> = self.kind.variants().iter().map(Variant::to_string).collect();
            let next = if valid.is_empty() {
                "remove it".into()
            } else {
                format!("use one of {}", valid.join(", "))
            };
            return Err(format!("a `{}` fault has no variant `{variant}`; {next}", self.kind));
        }
        match self.bytes {
            Some(_) if self.kind != FaultKind::ToolOversized => {
                return Err(format!(
                    "only `tool-oversized` takes `bytes`; remove it from the `{}` fault",
                    self.kind
                ));
            }
            Some(bytes) if bytes > MAX_BYTES => {
                return Err(format!("`bytes` is {bytes}; write at most {MAX_BYTES}"));
            }
            _ => {}
        }
        if self.endless && !matches!(self.kind, FaultKind::Timeout | FaultKind::StreamStall) {
            return Err(format!(
                "only `timeout` and `stream-stall` take `endless`; remove it from the `{}` fault",
                self.kind
            ));
        }
        if self.until.is_some_and(|until| until <= self.from.unwrap_or_default()) {
            return Err(format!(
                "the window of a `{}` fault is empty; make `until` later than its start",
                self.kind
            ));
        }
        Ok(())
    }
}

impl Profile {
    pub fn parse(name: &str, text: &str) -> Result<Self, FileError> {
        let profile = Self { name: name.to_owned(), ..from_toml(text)? };
        if profile.faults.is_empty() && profile.quota.unwrap_or_default() == Quota::default() {
            return Err(FileError::new("this profile has no faults; add a [[fault]] with a `kind`"));
        }
        profile.faults.iter().try_for_each(FaultRule::validate).map_err(FileError::new)?;
        Ok(profile)
    }

    pub fn to_text(&self) -> String {
        toml::to_string(self).expect("a profile holds only what TOML can")
    }
}

/// How many attempts in a row a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(with = "written::Count"))]
pub enum Times {
    Count(u32),
    Always,
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => count.serialize(serializer),
            Self::Always => "always".serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Scalar::deserialize(deserializer)?.0;
        match text.parse() {
            Ok(count @ 1..) => Ok(Self::Count(count)),
            _ if text.eq_ignore_ascii_case("always") => Ok(Self::Always),
            _ => Err(de::Error::custom(format!("`{text}` is not a count; write 1 or more, or \"always\""))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(with = "written::Amount"))]
pub struct Probability(pub f64);

impl<'de> Deserialize<'de> for Probability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Scalar::deserialize(deserializer)?.0;
        let chance = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
            None => text.parse(),
        };
        chance.ok().filter(|chance| (0.0..=1.0).contains(chance)).map(Self).ok_or_else(|| {
            de::Error::custom(format!("`{text}` is not a probability; write 0 to 1, like 0.25, or \"25%\""))
        })
    }
}
