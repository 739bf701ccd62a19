//! `[workflow]` in a scenario: what a run must do, and must not.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[cfg(feature = "schemars")]
use crate::util::written;
use crate::util::{Scalar, switch};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Workflow {
    pub(crate) called: Vec<CallPattern>,
    pub(crate) never_called: Vec<CallPattern>,
    /// In each list, a call may only come after one that fits the pattern before it.
    pub(crate) order: Vec<Vec<CallPattern>>,
    pub(crate) subagents: Option<Count>,
    #[serde(deserialize_with = "paths")]
    pub files_exist: Vec<PathBuf>,
    #[serde(deserialize_with = "paths")]
    pub files_unchanged: Vec<PathBuf>,
}

impl Workflow {
    pub(super) fn and(self, defaults: Self) -> Self {
        Self {
            called: [self.called, defaults.called].concat(),
            never_called: [self.never_called, defaults.never_called].concat(),
            order: [self.order, defaults.order].concat(),
            subagents: self.subagents.or(defaults.subagents),
            files_exist: [self.files_exist, defaults.files_exist].concat(),
            files_unchanged: [self.files_unchanged, defaults.files_unchanged].concat(),
        }
    }

    /// Whether it asks for anything to be done, which a part of the run may leave undone.
    pub fn requires_anything(&self) -> bool {
        !(self.called.is_empty()
            && self.order.is_empty()
            && self.subagents.is_none()
            && self.files_exist.is_empty())
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &CallPattern> {
        self.called.iter().chain(&self.never_called).chain(self.order.iter().flatten())
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        if let Some(pattern) = self.patterns().skip(self.called.len()).find(|pattern| pattern.times.is_some())
        {
            return Err(format!("{pattern} has `times`, which applies only in `called`; move it there"));
        }
        if self.order.iter().any(|calls| calls.len() < 2) {
            return Err("each list in `order` needs two calls or more, like [[\"test\", \"deploy\"]]".into());
        }
        Ok(())
    }
}

/// A pattern that selects tool calls.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(with = "written::Either<String, WrittenPattern>")
)]
pub(crate) struct CallPattern {
    pub(crate) target: Target,
    /// A table of patterns for some of the arguments, or one pattern for all of their text.
    pub(crate) with: Option<Value>,
    /// Whether the result must be a success, or an error.
    pub(crate) ok: Option<bool>,
    pub(crate) times: Option<Count>,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Tool(String),
    Skill(String),
}

impl fmt::Display for CallPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Tool(name) => write!(f, "tool {name}")?,
            Target::Skill(name) => write!(f, "skill {name}")?,
        }
        if let Some(with) = &self.with {
            write!(f, " with {with}")?;
        }
        self.ok.map_or(Ok(()), |ok| f.write_str(if ok { " (successful)" } else { " (failing)" }))
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline))]
struct WrittenPattern {
    tool: Option<String>,
    skill: Option<String>,
    /// Patterns for the arguments.
    #[cfg_attr(feature = "schemars", schemars(with = "Option<written::TableOrText>"))]
    with: Option<Value>,
    /// Whether the result must be a success, or an error.
    #[serde(deserialize_with = "switch")]
    ok: Option<bool>,
    times: Option<Count>,
}

impl WrittenPattern {
    fn read(self) -> Result<CallPattern, &'static str> {
        let name = |written: Option<String>| {
            written.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
        };
        let target = match (name(self.tool), name(self.skill)) {
            (Some(tool), None) => Target::Tool(tool),
            (None, Some(skill)) => Target::Skill(skill),
            _ => return Err("a call needs the name of either a `tool` or a `skill`"),
        };
        if self.with.as_ref().is_some_and(|with| !with.is_object() && !with.is_string()) {
            return Err("`with` takes a table like { path = \"src/*\" }, or one pattern like \"*rm -rf*\"");
        }
        Ok(CallPattern { target, with: self.with, ok: self.ok, times: self.times })
    }
}

impl<'de> Deserialize<'de> for CallPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = CallPattern;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a tool's name, or a table like { tool = \"refund\", times = 1 }")
            }
            fn visit_str<E: de::Error>(self, name: &str) -> Result<CallPattern, E> {
                WrittenPattern { tool: Some(name.into()), ..Default::default() }.read().map_err(E::custom)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<CallPattern, A::Error> {
                let written = WrittenPattern::deserialize(de::value::MapAccessDeserializer::new(map))?;
                written.read().map_err(de::Error::custom)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// An inclusive range for a number of calls or sub-agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Count {
    pub(crate) min: usize,
    pub(crate) max: usize,
}

#[cfg(feature = "schemars")]
impl schemars::JsonSchema for Count {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Count".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let number = generator.subschema_for::<written::Amount>();
        schemars::json_schema!({ "anyOf": [
            number,
            { "type": "object", "additionalProperties": false, "properties": { "min": number, "max": number } },
        ] })
    }
}

impl Count {
    pub(crate) const SOME: Self = Self { min: 1, max: usize::MAX };
    pub(crate) const NONE: Self = Self { min: 0, max: 0 };

    fn read(written: &Value) -> Option<Self> {
        let number = |value: &Value| Scalar::deserialize(value).ok()?.0.replace('_', "").parse().ok();
        let Some(ends) = written.as_object() else {
            return number(written).map(|exactly| Self { min: exactly, max: exactly });
        };
        let end = |key, otherwise| ends.get(key).map_or(Some(otherwise), number);
        let count = Self { min: end("min", 0)?, max: end("max", usize::MAX)? };
        let has_only_ends = !ends.is_empty() && ends.keys().all(|key| key == "min" || key == "max");
        (has_only_ends && count.min <= count.max).then_some(count)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.min, self.max) {
            (0, 0) => f.write_str("none"),
            (min, max) if min == max => write!(f, "exactly {min}"),
            (min, usize::MAX) => write!(f, "at least {min}"),
            (0, max) => write!(f, "at most {max}"),
            (min, max) => write!(f, "{min} to {max}"),
        }
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        Self::read(&written).ok_or_else(|| {
            de::Error::custom(format!(
                "`{written}` is not a count; write a whole number, or a range like {{ min = 1, max = 3 }}"
            ))
        })
    }
}

fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    let read = |written: &String| {
        let parts = Path::new(written.trim()).components().filter(|part| *part != Component::CurDir);
        let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
        if written.contains('*') {
            Err(format!("`{written}` is a pattern; name a file or a folder"))
        } else if !is_inside || parts.clone().next().is_none() {
            Err(format!("`{written}` is not inside the run's folder; write a path like \"out/report.md\""))
        } else {
            Ok(parts.collect())
        }
    };
    let written = Vec::<String>::deserialize(deserializer)?;
    written.iter().map(read).collect::<Result<_, _>>().map_err(de::Error::custom)
}
