//! JSON that keeps its key order.
//!
//! Order matters here: prompt caches see it, and agents echo it. `serde_json` keeps it only under a cargo
//! feature, which would change the behaviour of every program that depends on us.

use std::fmt;
use std::ops::{Index, IndexMut};

use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use spendgate_core::util::weight;

use crate::object::Object;

/// A JSON value. Reading is lenient: a missing key, or a value of another type, reads as null.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(serde_json::Number),
    String(String),
    Array(Vec<Json>),
    Object(Object),
}

/// Builds an object: `object! { "role": "user", "content": text }`.
macro_rules! object {
    ($($key:literal : $value:expr),* $(,)?) => {
        $crate::Json::Object(vec![$(($key.to_owned(), $crate::Json::from($value))),*].into())
    };
}
pub(crate) use object;

impl Json {
    /// Parses JSON. Returns `None` if the bytes are not JSON, nest more than 127 deep, or would take too much memory.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Option<Self> {
        let text = std::str::from_utf8(bytes.as_ref()).ok()?;
        weight::fits(text.as_bytes()).then(|| Self::parse_any_size(text).ok())?
    }

    /// Parses JSON with no limit on memory, for a caller that has a limit of its own.
    pub fn parse_any_size(text: &str) -> serde_json::Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        serde_json::from_str(text)
            .or_else(|error| serde_json::from_str(&without_lone_surrogates(text).ok_or(error)?))
    }

    /// Encodes the value as compact JSON.
    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }

    /// Encodes an object as compact JSON, without some keys.
    pub(crate) fn encode_without(&self, keys: &[&str]) -> String {
        let kept = self.fields().iter().filter(|(key, _)| !keys.contains(&key.as_str()));
        let mut encoder = serde_json::Serializer::new(Vec::new());
        encoder.collect_map(kept.map(|(key, value)| (key, value))).expect("every key is a string");
        String::from_utf8(encoder.into_inner()).expect("JSON is UTF-8")
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    /// Returns this value, or `None` if it is null.
    pub fn present(&self) -> Option<&Self> {
        (!self.is_null()).then_some(self)
    }

    /// Returns this value, or `other` if it is null.
    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        self.present().unwrap_or(other)
    }

    pub fn str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// Returns the string, or an empty one.
    pub fn text(&self) -> &str {
        self.str().unwrap_or_default()
    }

    /// Returns a string as it is, and anything else but null as JSON.
    pub fn to_text(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::String(text) => text.clone(),
            other => other.encode(),
        }
    }

    pub fn f64(&self) -> Option<f64> {
        match self {
            Self::Number(number) => number.as_f64(),
            Self::String(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// Reads the value as a count, up to a cap. No real count is near the cap, which keeps sums of counts from
    /// overflowing.
    pub fn u64(&self) -> Option<u64> {
        self.f64().filter(|&number| number >= 0.0).map(|number| number.min(1e15) as u64)
    }

    /// Returns the count, or zero.
    pub fn count(&self) -> u64 {
        self.u64().unwrap_or_default()
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Object(fields) = self { fields } else { &[] }
    }

    /// Returns the items, after making this an array if it is not one.
    pub fn items_mut(&mut self) -> &mut Vec<Self> {
        if !matches!(self, Self::Array(_)) {
            *self = Self::Array(Vec::new());
        }
        let Self::Array(items) = self else { unreachable!("made an array above") };
        items
    }

    pub fn into_fields(self) -> Vec<(String, Self)> {
        if let Self::Object(fields) = self { fields.into_fields() } else { Vec::new() }
    }

    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    /// Returns a copy of an object without some keys.
    pub fn without(&self, keys: &[&str]) -> Self {
        Self::Object(self.fields().iter().filter(|(key, _)| !keys.contains(&key.as_str())).cloned().collect())
    }

    pub fn with(mut self, key: &str, value: impl Into<Self>) -> Self {
        self[key] = value.into();
        self
    }

    /// Copies over each field of `newer` that is not null.
    pub fn update(&mut self, newer: Self) {
        for (key, value) in newer.into_fields().into_iter().filter(|(_, value)| !value.is_null()) {
            self[&key] = value;
        }
    }

    /// Appends to a string. Any other value is replaced by `more`.
    pub fn append(&mut self, more: &str) {
        match self {
            Self::String(text) => text.push_str(more),
            other => *other = more.into(),
        }
    }

    /// Calls `edit` on every string value, with the key that it stands under.
    pub fn edit_strings(&mut self, key: &str, edit: &mut impl FnMut(&str, &mut String)) {
        match self {
            Self::String(text) => edit(key, text),
            Self::Array(items) => items.iter_mut().for_each(|item| item.edit_strings(key, edit)),
            Self::Object(fields) => fields.iter_mut().for_each(|(key, value)| value.edit_strings(key, edit)),
            _ => {}
        }
    }
}

/// Replaces each half of a surrogate pair that stands alone, or returns `None` if there is none. Python and
/// JavaScript write one where a string was cut inside an emoji.
pub fn without_lone_surrogates(text: &str) -> Option<String> {
    let unit_at = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut at) = (None, 0);
    while let Some(found) = text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit_at(at) {
            Some(0xd800..0xdc00) if matches!(unit_at(at + 6), Some(0xdc00..0xe000)) => 12,
            Some(0xd800..0xe000) => {
                mended.get_or_insert_with(|| text.to_owned()).replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

impl Index<&str> for Json {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        static NULL: Json = Json::Null;
        if let Self::Object(fields) = self { fields.value(key).unwrap_or(&NULL) } else { &NULL }
    }
}

impl IndexMut<&str> for Json {
    fn index_mut(&mut self, key: &str) -> &mut Self {
        if !self.is_object() {
            *self = Self::Object(Object::default());
        }
        let Self::Object(fields) = self else { unreachable!("made an object above") };
        fields.value_mut(key)
    }
}

impl PartialEq<str> for Json {
    fn eq(&self, other: &str) -> bool {
        self.str() == Some(other)
    }
}

impl PartialEq<&str> for Json {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

macro_rules! conversions {
    ($($from:ty => $make:expr),* $(,)?) => {
        $(impl From<$from> for Json {
            fn from(value: $from) -> Self {
                $make(value)
            }
        })*
    };
}

conversions! {
    bool => Json::Bool,
    String => Json::String,
    &str => |text: &str| Json::String(text.to_owned()),
    u64 => |number: u64| Json::Number(number.into()),
    usize => |number: usize| Json::Number(number.into()),
    i32 => |number: i32| Json::Number(number.into()),
    Vec<Json> => Json::Array,
    &Json => Json::clone,
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encode())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => flag.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, value))),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }
    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }
    fn visit_bool<E>(self, flag: bool) -> Result<Json, E> {
        Ok(flag.into())
    }
    fn visit_u64<E>(self, number: u64) -> Result<Json, E> {
        Ok(number.into())
    }
    fn visit_i64<E>(self, number: i64) -> Result<Json, E> {
        Ok(Json::Number(number.into()))
    }
    fn visit_f64<E>(self, number: f64) -> Result<Json, E> {
        Ok(serde_json::Number::from_f64(number).map_or(Json::Null, Json::Number))
    }
    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }
    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Json, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Json::Array)
    }
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Json::Object)
    }
}
