//! Takes the vectors out of a reply, and writes any vectors into one.
//!
//! A vector is handled as the little-endian bytes of its 32-bit floats, which is also what base64 replies hold.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use spendgate_core::{Answer, Record, Usage};

use crate::json::object;
use crate::{Json, ModelCall};

/// How a request wants its vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wanted {
    /// The key of the reply that holds the vectors.
    list: &'static str,
    count: usize,
    base64: bool,
}

const LISTS: [&str; 4] = ["data", "embeddings", "predictions", "embedding"];

impl Wanted {
    pub(crate) fn by(body: &Json) -> Self {
        let (list, count) = match (&body["input"], &body["requests"], &body["instances"]) {
            (Json::Array(inputs), ..) if !matches!(inputs[..], [Json::Number(_), ..]) => {
                ("data", inputs.len())
            }
            (Json::Null, Json::Array(requests), _) => ("embeddings", requests.len()),
            (Json::Null, _, Json::Array(instances)) => ("predictions", instances.len()),
            (Json::Null, ..) => ("embedding", 1),
            _ => ("data", 1),
        };
        Self { list, count, base64: body["encoding_format"] == "base64" }
    }

    /// Returns what stands under `list` in a reply that has no vectors yet.
    fn empty(self, usage: &Usage) -> Json {
        let entry = |index: usize| match self.list {
            "data" => object! { "object": "embedding", "index": index },
            "predictions" => {
                let tokens = (usage.input_tokens + index as u64) / self.count as u64;
                object! { "embeddings": object! { "statistics": object! { "token_count": tokens, "truncated": false } } }
            }
            _ => object! {},
        };
        if self.list == "embedding" { entry(0) } else { Json::Array((0..self.count).map(entry).collect()) }
    }
}

/// Returns where a reply has its vectors, in the order of the inputs.
fn places(document: &mut Json) -> Vec<&mut Json> {
    let Some(list) = LISTS.into_iter().find(|list| !document[*list].is_null()) else { return Vec::new() };
    let entries = match &mut document[list] {
        Json::Array(entries) => &mut entries[..],
        one => std::slice::from_mut(one),
    };
    // Another vendor's bare lists of numbers are left as they are.
    if !entries.iter().all(Json::is_object) {
        return Vec::new();
    }
    entries.sort_by_key(|entry| entry["index"].count());
    let places = entries.iter_mut().map(|entry| match list {
        "data" => &mut entry["embedding"],
        "predictions" => &mut entry["embeddings"]["values"],
        _ => &mut entry["values"],
    });
    places.collect()
}

/// Takes the vectors out of a reply. Returns `None` unless they are all floats, and all of one length.
fn take(document: &mut Json) -> Option<Vec<Vec<u8>>> {
    let bytes = |vector: Json| match vector {
        Json::String(text) => BASE64_STANDARD.decode(text).ok(),
        Json::Array(numbers)
            if numbers.iter().any(|item| matches!(item, Json::Number(number) if number.is_f64())) =>
        {
            let floats = numbers.iter().map(|number| Some((number.f64()? as f32).to_le_bytes()));
            floats.collect::<Option<Vec<_>>>().map(Vec::into_flattened)
        }
        _ => None,
    };
    let vectors =
        places(document).into_iter().map(|place| bytes(place.take())).collect::<Option<Vec<_>>>()?;
    let length = vectors.first()?.len();
    (length > 0 && length % 4 == 0 && vectors.iter().all(|vector| vector.len() == length)).then_some(vectors)
}

/// Returns an answer with its vectors as bytes, beside a document that has null in their places.
pub(crate) fn compact(status: u16, mut document: Json) -> Option<Answer> {
    let bytes = take(&mut document)?.concat().into();
    Some(Answer { bytes, ..Answer::new(status, document.encode()) })
}

/// Returns the vectors of a recorded exchange. They are in its document unless they were compacted.
pub fn stored_vectors(exchange: &Record) -> Vec<Arc<[u8]>> {
    let Some(answer) = &exchange.answer else { return Vec::new() };
    let mut document = Json::parse(&*answer.document).unwrap_or_default();
    match answer.bytes.len().checked_div(places(&mut document).len()) {
        Some(length @ 1..) => answer.bytes.chunks_exact(length).map(Arc::from).collect(),
        _ => take(&mut document).into_iter().flatten().map(Arc::from).collect(),
    }
}

impl ModelCall {
    /// Returns how many vectors the request asks for.
    pub fn inputs(&self) -> usize {
        self.wanted.map_or(0, |wanted| wanted.count)
    }

    /// Returns a reply with these vectors, and otherwise like that of a recorded exchange.
    pub fn embedded(&self, exchange: &Record, vectors: &[Arc<[u8]>], usage: &Usage) -> Option<Json> {
        let wanted = self.wanted.filter(|wanted| wanted.count == vectors.len())?;
        let mut document = Json::parse(&*exchange.answer.as_ref()?.document)?;
        if document[wanted.list].is_null() || places(&mut document).len() != wanted.count {
            document = document.without(&LISTS).with(wanted.list, wanted.empty(usage));
        }
        for (place, vector) in places(&mut document).into_iter().zip(vectors) {
            *place = if wanted.base64 { BASE64_STANDARD.encode(vector).into() } else { floats(vector) };
        }
        if self.dialect.read_usage(&document).is_none_or(|bill| bill.main_usage() != *usage) {
            self.dialect.write_usage(&mut document, usage);
        }
        Some(document)
    }
}

/// Writes a vector as a list of numbers. Each number goes by way of its shortest spelling, so that 0.1 does not
/// come back as 0.10000000149.
fn floats(vector: &[u8]) -> Json {
    let number = |bytes: &[u8; 4]| {
        let shortest = f32::from_le_bytes(*bytes).to_string().parse().ok();
        shortest.and_then(serde_json::Number::from_f64).map_or(Json::Null, Json::Number)
    };
    Json::Array(vector.as_chunks().0.iter().map(number).collect())
}
