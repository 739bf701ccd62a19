//! Tool calls, tool results and reply text. A long text is kept as its hash and its size.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use serde_json::value::RawValue;
use spendgate_core::{Block, BlockKind};
use spendgate_wire::Json;
use twox_hash::XxHash3_128;

use crate::Detail;

/// A text up to this long is kept, so that a finding can quote it.
const SHORT_BYTES: usize = 160;

#[derive(Debug)]
pub(super) struct Piece {
    pub(super) kind: BlockKind,
    is_error: bool,
    /// Ties a tool call to its result.
    pub(super) id: Box<str>,
    /// The tool, for a call.
    pub(super) name: Box<str>,
    text: Text,
}

#[derive(Clone, Debug)]
pub(super) enum Text {
    Whole(Box<str>),
    Hashed { hash: [u8; 16], bytes: u32 },
}

impl Text {
    /// Keeps a tool's result, whole or as a hash. `steady` is the result without what differs between two runs of
    /// one call, and `bytes` its full size.
    pub(super) fn of_result(steady: &[u8], bytes: usize) -> Self {
        if bytes > SHORT_BYTES { hashed(hash(steady), bytes) } else { whole(steady) }
    }
}

impl Default for Text {
    fn default() -> Self {
        whole(b"")
    }
}

/// Reads a tool's result as [`flatten`] does. Results are most of a transcript, so each is hashed where the parser
/// has it, and is neither scanned again nor copied.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ResultVisitor)
    }
}

struct ResultVisitor;

macro_rules! as_written {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Text, E> {
            self.visit_str(&serde_json::Value::from(value).to_string())
        }
    )*};
}

impl<'de> de::Visitor<'de> for ResultVisitor {
    type Value = Text;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a tool's result")
    }

    fn visit_str<E>(self, text: &str) -> Result<Text, E> {
        Ok(Text::of_result(text.as_bytes(), text.len()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, parts: A) -> Result<Text, A::Error> {
        let text = joined(Vec::deserialize(de::value::SeqAccessDeserializer::new(parts))?);
        Ok(Text::of_result(&text, text.len()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Text, A::Error> {
        self.visit_str(&Json::deserialize(de::value::MapAccessDeserializer::new(fields))?.to_text())
    }

    as_written!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
}

impl Piece {
    pub(super) fn reply_text(text: &[u8]) -> Self {
        Self {
            kind: BlockKind::Assistant,
            is_error: false,
            id: "".into(),
            name: "".into(),
            text: whole(text),
        }
    }

    pub(super) fn call(id: &str, name: &str, arguments: &[u8], detail: Detail) -> Self {
        let text = match detail {
            Detail::Figures if arguments.len() > SHORT_BYTES => {
                hashed(hash_arguments(arguments), arguments.len())
            }
            _ => whole(arguments),
        };
        Self { kind: BlockKind::ToolCall, is_error: false, id: id.into(), name: name.into(), text }
    }

    pub(super) fn result(id: &str, text: Text, is_error: bool) -> Self {
        Self { kind: BlockKind::ToolResult, is_error, id: id.into(), name: "".into(), text }
    }

    pub(super) fn calls_one_of(&self, tools: &[&str]) -> bool {
        self.kind == BlockKind::ToolCall && tools.contains(&&*self.name)
    }

    pub(super) fn into_block(self, name: Option<&str>) -> Block {
        let block = match self.text {
            Text::Whole(text) => Block::new(self.kind, text),
            Text::Hashed { hash, bytes } => Block::abridged(self.kind, u128::from_be_bytes(hash), bytes),
        };
        let own_name = Some(&*self.name).filter(|name| !name.is_empty());
        block.named(own_name.or(name)).with_id(Some(&self.id)).failed(self.is_error)
    }
}

pub(super) fn hash(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

fn whole(text: &[u8]) -> Text {
    Text::Whole(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text).into(), Box::from))
}

fn hashed(hash: u128, bytes: usize) -> Text {
    Text::Hashed { hash: hash.to_be_bytes(), bytes: bytes.try_into().unwrap_or(u32::MAX) }
}

/// Hashes a call's arguments, whatever their order and the spacing between them.
fn hash_arguments(arguments: &[u8]) -> u128 {
    let fields = str::from_utf8(arguments).ok().and_then(|text| serde_json::from_str(text).ok());
    let Some::<BTreeMap<&str, &RawValue>>(fields) = fields else { return hash(arguments) };
    let parts = fields.iter().flat_map(|(name, value)| [hash(name.as_bytes()), hash(value.get().as_bytes())]);
    parts.fold(0, |so_far: u128, part| hash([so_far.to_be_bytes(), part.to_be_bytes()].as_flattened()))
}

/// A string, or a list of `T`. The string may hold half a surrogate pair, which agents write when they shorten
/// a text.
#[derive(Debug)]
pub(super) enum Content<'a, T> {
    Text(Cow<'a, [u8]>),
    Parts(Vec<T>),
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Content<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Content<'de, T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_borrowed_bytes<E>(self, text: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Content::Text(text.into()))
            }

            fn visit_bytes<E>(self, text: &[u8]) -> Result<Self::Value, E> {
                Ok(Content::Text(text.to_vec().into()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(seq)).map(Content::Parts)
            }
        }
        deserializer.deserialize_bytes(Visitor(std::marker::PhantomData))
    }
}

/// Returns what a model would read in a value: a string, the texts of a list of parts, or else its JSON.
pub(super) fn flatten(value: Option<&RawValue>) -> Cow<'_, [u8]> {
    let json = value.map_or("", RawValue::get);
    match serde_json::from_str::<Content<'_, &RawValue>>(json) {
        Ok(Content::Text(text)) => text,
        Ok(Content::Parts(parts)) => joined(parts),
        Err(_) => json.as_bytes().into(),
    }
}

/// Joins the texts of parts. A part with no text, such as an image, stands as its hash, since its size says little
/// about its tokens.
fn joined(parts: Vec<&RawValue>) -> Cow<'_, [u8]> {
    #[derive(Deserialize)]
    struct Part<'a> {
        #[serde(borrow)]
        text: Option<Content<'a, ()>>,
    }
    let texts = parts.into_iter().map(|part| match serde_json::from_str(part.get()) {
        Ok(Part { text: Some(Content::Text(text)) }) => text,
        _ => format!("[{:032x}]", hash(part.get().as_bytes())).into_bytes().into(),
    });
    let all = texts.reduce(|mut all, text| {
        all.to_mut().push(b'\n');
        all.to_mut().extend_from_slice(&text);
        all
    });
    all.unwrap_or_default()
}
