//! Accounts for every key of a request: it is priced, it is free, or it is an option that must not change.
//!
//! Each dialect has a table of shapes. A key that no table names is an option too, so the tables only ever make
//! the gate more lenient, and a provider's newest key is never overlooked.

pub(crate) mod anthropic;
pub(crate) mod bedrock;
pub(crate) mod gemini;
pub(crate) mod headers;
pub(crate) mod interactions;
pub(crate) mod ollama;
pub(crate) mod openai;
mod parts;
pub(crate) mod query;
mod values;
pub(crate) mod vercel;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use http::HeaderMap;

pub(crate) use self::values::{canonical, unsigned};
use crate::Json;

/// The keys of one kind of object. Each list holds names with spaces between them. A name may start or end in `*`.
pub(crate) struct Shape {
    /// The values of `type` that this shape is for, where `-` stands for no type. An empty list means any type.
    types: &'static str,
    /// These keys are read into the prompt or into a named setting, with all that they hold.
    read: &'static str,
    free: &'static str,
    /// These keys are known to change the bill in a way that a replay cannot price. `*` makes the whole object such
    /// an option.
    costly: &'static str,
    /// These keys name an attachment that the provider fetches, unless they hold its data.
    references: &'static str,
    /// Each `key=value` is a default, or a value that is read. Other values of the key are options.
    defaults: &'static str,
    /// The shapes of the objects under some keys. Any other value there goes by the lists above.
    inner: &'static [(&'static str, &'static [&'static Shape])],
    /// An empty object here switches something on.
    switches: bool,
    /// From here down, `snake_case` is another spelling of `camelCase`.
    any_case: bool,
}

const NO_KEYS: Shape = Shape {
    types: "",
    read: "",
    free: "",
    costly: "",
    references: "",
    defaults: "",
    inner: &[],
    switches: false,
    any_case: false,
};

impl Shape {
    /// Returns whether a key holds objects of this same shape, as a batch does. A request in a batch has the
    /// options that it would have by itself.
    fn holds_itself_under(&self, key: &str) -> bool {
        self.inner.iter().any(|(keys, shapes)| std::ptr::eq(shapes[0], self) && has(keys, key))
    }
}

/// Returns the shape of an object that is an option as a whole, such as a tool of the provider's own.
const fn option(types: &'static str) -> Shape {
    let free = "id eager_input_streaming";
    Shape {
        types,
        free,
        costly: "*",
        defaults: "search_context_size=medium",
        inner: &[parts::MARKS],
        switches: true,
        ..NO_KEYS
    }
}

fn has(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| fits(listed, name))
}

fn fits(listed: &str, name: &str) -> bool {
    match listed.as_bytes() {
        [b'*', end @ ..] => name.as_bytes().ends_with(end),
        [start @ .., b'*'] => name.as_bytes().starts_with(start),
        _ => listed == name,
    }
}

/// The options of one request.
#[derive(Default)]
pub(crate) struct Options {
    /// The values of each path, in order.
    found: BTreeMap<String, Vec<String>>,
    /// The paths that no table names.
    pub(crate) unclassed: BTreeSet<String>,
}

impl Options {
    pub(crate) fn of(shape: &'static Shape, headers: &HeaderMap, body: &Json) -> Self {
        let mut walk = Walk { options: Self::default(), path: Vec::new(), any_case: shape.any_case };
        walk.fields(shape, body);
        for (name, value) in headers::options(headers, body) {
            walk.options.note(name, value);
        }
        walk.options
    }

    fn note(&mut self, path: String, value: String) {
        self.found.entry(path).or_default().push(value);
    }

    /// Returns each option's value as text. Without `counts`, a value that is there several times is the same as
    /// one that is there once.
    pub(crate) fn into_values(self, counts: bool) -> BTreeMap<String, String> {
        let shown = |run: &[String]| match run.len() {
            times @ 2.. if counts => format!("{} ({times} times)", run[0]),
            _ => run[0].clone(),
        };
        let joined = |(path, mut all): (String, Vec<String>)| {
            // In a conversation, a later value overrides an earlier one.
            if !counts || path.starts_with("tools.") {
                all.sort();
            }
            (path, values::short(Vec::from_iter(all.chunk_by(String::eq).map(shown)).join(", ")))
        };
        self.found.into_iter().map(joined).collect()
    }
}

struct Walk<'a> {
    options: Options,
    path: Vec<Cow<'a, str>>,
    any_case: bool,
}

impl<'a> Walk<'a> {
    /// Below this depth, what an option holds is one value.
    const DEEPEST: usize = 8;

    fn fields(&mut self, shape: &Shape, object: &'a Json) {
        for (key, value) in object.fields() {
            if key != "type" || shape.types.is_empty() {
                let (key, depth) = (self.spelled(key), self.path.len());
                if !(depth == 0 && shape.holds_itself_under(&key)) {
                    self.path.push(key.clone());
                }
                self.field(shape, &key, value);
                self.path.truncate(depth);
            }
        }
    }

    fn field(&mut self, shape: &Shape, key: &str, value: &'a Json) {
        if let Json::Object(_) | Json::Array(_) = value
            && let Some((_, shapes)) = shape.inner.iter().find(|(keys, _)| has(keys, key))
        {
            match value {
                Json::Array(items) => items.iter().for_each(|item| self.field(shape, key, item)),
                _ => self.object(shapes, value),
            }
        } else if has(shape.read, key) || has(shape.free, key) || is_default(shape, key, value) {
        } else if has(shape.references, key)
            && let Some(address) = value.str()
        {
            if !address.starts_with("data:") {
                self.note(values::unsigned(address), true);
            }
        } else {
            self.option(key, value, shape.switches, has(shape.costly, key));
        }
    }

    fn object(&mut self, shapes: &[&Shape], object: &'a Json) {
        static UNKNOWN: Shape = Shape { costly: "", ..option("*") };
        let kind = object["type"].str();
        let known =
            shapes.iter().find(|shape| shape.types.is_empty() || has(shape.types, kind.unwrap_or("-")));
        match known {
            Some(shape) if shape.costly != "*" => self.fields(shape, object),
            _ if object.fields().is_empty() => {}
            _ => {
                self.path.push(kind.unwrap_or("untyped").into());
                self.note("set".into(), known.is_some());
                self.fields(known.unwrap_or(&&UNKNOWN), object);
                self.path.pop();
            }
        }
    }

    fn option(&mut self, key: &str, value: &'a Json, switches: bool, is_classed: bool) {
        match value {
            Json::Null => {}
            Json::Array(items) if items.is_empty() => {}
            Json::Object(fields) if fields.iter().all(|(_, value)| value.is_null()) => {
                if switches {
                    self.note("set".into(), is_classed);
                }
            }
            _ if values::is_secret(key, value) => self.note("set".into(), is_classed),
            Json::Object(fields) if self.path.len() < Self::DEEPEST => {
                for (key, value) in fields.iter() {
                    let key = self.spelled(key);
                    self.path.push(key.clone());
                    self.option(&key, value, switches, is_classed);
                    self.path.pop();
                }
            }
            _ => self.note(values::short(values::as_set(value).to_text()), is_classed),
        }
    }

    fn note(&mut self, value: String, is_classed: bool) {
        let path = Vec::from_iter(self.path.iter().map(|key| values::short_key(key))).join(".");
        if !is_classed {
            self.options.unclassed.insert(path.clone());
        }
        self.options.note(path, value);
    }

    fn spelled(&self, key: &'a str) -> Cow<'a, str> {
        if !self.any_case || !key.contains('_') {
            return key.into();
        }
        let mut words = key.split('_');
        let mut camel_case = words.next().unwrap_or_default().to_owned();
        for mut letters in words.map(str::chars) {
            camel_case
                .extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
        }
        camel_case.into()
    }
}

fn is_default(shape: &Shape, key: &str, value: &Json) -> bool {
    let mut defaults = shape.defaults.split_ascii_whitespace().filter_map(|pair| pair.split_once('='));
    defaults.any(|(name, default)| name == key && default.eq_ignore_ascii_case(&canonical(value).to_text()))
}
