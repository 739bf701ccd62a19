//! Requests to endpoints that no dialect knows. They have no price, so they are kept to be compared and replayed.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, Uri};
use spendgate_core::{Answer, Block, BlockKind, Callee, Request};

use crate::{Json, encoding, fields};

/// A longer string with no space in it is data.
const LONGEST_WORD: usize = 1024;

/// Describes a request by its endpoint, with the query and the body as its prompt. Of the data in a body, only the
/// size is kept.
pub fn request(method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Request {
    let mut texts = Vec::from_iter(uri.query().map(|query| fields::unsigned(&format!("?{query}"))));
    let mut found = Found::default();
    // Traces are large, and differ on every run.
    if !is_free(method, uri) {
        let body = encoding::decode(encoding::of(headers).as_deref(), body).unwrap_or(body.into());
        texts.push(match boundary(headers) {
            Some(boundary) => found.form(&body, boundary),
            None => found.describe(&body),
        });
    }
    texts.retain(|text| !text.is_empty());
    let texts = texts.into_iter().map(|text| Block::new(BlockKind::User, text).named(Some(Block::BODY)));
    let data = found.sizes.into_iter().map(|size| Block::new(BlockKind::Media, DATA).with_opaque_bytes(size));
    Request {
        callee: Callee::Endpoint(format!("{method} {}", uri.path())),
        prompt: texts.chain(data).map(Arc::new).collect(),
        other_options: found.files,
        ..Request::default()
    }
}

const DATA: &str = "data";

#[derive(Default)]
struct Found {
    sizes: Vec<usize>,
    /// The ids of the files that the request names, which masks would hide in its text.
    files: BTreeMap<String, String>,
}

/// Returns whether it is known that no provider charges for the request.
pub fn is_free(method: &Method, uri: &Uri) -> bool {
    const ENDINGS: [&str; 7] = [
        "/traces/ingest",
        "/v1/traces",
        "/v1/logs",
        "/v1/metrics",
        "/event_logging/batch",
        "/moderations",
        "/cancel",
    ];
    method.is_safe() || method == Method::DELETE || ENDINGS.iter().any(|ending| uri.path().ends_with(ending))
}

pub(crate) fn boundary(headers: &HeaderMap) -> Option<&str> {
    let (_, rest) = headers.get(CONTENT_TYPE)?.to_str().ok()?.split_once("boundary=")?;
    Some(rest.split(';').next()?.trim_matches('"')).filter(|boundary| !boundary.is_empty())
}

/// Returns the name and the content of each part of a multipart body.
pub(crate) fn form_fields<'a>(body: &'a [u8], boundary: &str) -> Vec<(String, &'a [u8])> {
    let delimiter = format!("--{boundary}");
    let starts = Vec::from_iter(memchr::memmem::find_iter(body, &delimiter));
    let fields = starts.windows(2).filter_map(|ends| {
        let part = &body[ends[0] + delimiter.len()..ends[1]];
        let (head, content) = part.split_at(memchr::memmem::find(part, b"\r\n\r\n")?);
        let head = String::from_utf8_lossy(head);
        let name = head.split_once(" name=\"")?.1.split('"').next()?;
        Some((name.to_owned(), content.trim_ascii()))
    });
    fields.collect()
}

impl Found {
    /// Describes a form by its fields, since its boundary and the names of its files are new on every run.
    fn form(&mut self, body: &[u8], boundary: &str) -> String {
        let fields = form_fields(body, boundary)
            .into_iter()
            .map(|(name, content)| (name, self.describe(content).into()));
        fields::canonical(&Json::Object(fields.collect())).to_text()
    }

    fn describe(&mut self, body: &[u8]) -> String {
        let mut json = match (Json::parse(body), str::from_utf8(body)) {
            (Some(json @ Json::Object(_)), _) => fields::canonical(&json.without(&["metadata", "user"])),
            (Some(json), _) => fields::canonical(&json),
            (None, Ok(text)) => return text.to_owned(),
            (None, Err(_)) => {
                self.sizes.push(body.len());
                return DATA.into();
            }
        };
        json.edit_strings("", &mut |key, text| {
            if text.len() > LONGEST_WORD && !text.contains(' ') {
                self.sizes.push(std::mem::replace(text, DATA.into()).len());
            } else if ["file_id", "file_ids", "_file"].iter().any(|ending| key.ends_with(ending)) {
                self.files.entry(key.to_owned()).or_default().push_str(text);
            }
        });
        json.to_text()
    }
}

/// Turns a response into an answer to store. Text is kept as text, so that credentials can be removed from it.
pub fn answer(status: u16, headers: &HeaderMap, body: &[u8]) -> Answer {
    let decoded = encoding::decode(encoding::of(headers).as_deref(), body);
    let kept = [CONTENT_TYPE].into_iter().chain(decoded.is_none().then_some(CONTENT_ENCODING));
    let kept =
        kept.filter_map(|name| Some((name.to_string(), headers.get(&name)?.to_str().ok()?.to_owned())));
    let body = decoded.as_deref().unwrap_or(body);
    let (text, bytes) = str::from_utf8(body).map_or(("", body), |text| (text, &[]));
    Answer { bytes: bytes.into(), headers: kept.collect(), ..Answer::new(status, Json::from(text).encode()) }
}
