//! Requests to endpoints that no dialect knows. They have no price, so they are kept to be compared and replayed.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, Uri};
use spendgate_core::{Answer, Block, BlockKind, Callee, Digest, Request};

use crate::{Json, encoding, fields};

/// A longer string with no space in it is data, and only its hash is kept.
const LONGEST_WORD: usize = 1024;

/// The endpoint, with the query and the body as its prompt.
pub fn request(method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Request {
    let mut texts = Vec::from_iter(uri.query().map(|query| fields::unsigned(&format!("?{query}"))));
    // Traces are large, and differ on every run.
    if !is_free(method, uri) {
        let body = encoding::decode(encoding::of(headers).as_deref(), body).unwrap_or(body.into());
        texts.push(boundary(headers).map_or_else(|| describe(&body), |boundary| form(&body, boundary)));
    }
    let blocks = texts.into_iter().filter(|text| !text.is_empty());
    Request {
        callee: Callee::Endpoint(format!("{method} {}", uri.path())),
        prompt: blocks.map(|text| Arc::new(Block::new(BlockKind::User, text))).collect(),
        ..Request::default()
    }
}

/// Whether it is known that no provider charges for the request.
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

fn boundary(headers: &HeaderMap) -> Option<&str> {
    let (_, rest) = headers.get(CONTENT_TYPE)?.to_str().ok()?.split_once("boundary=")?;
    Some(rest.split(';').next()?.trim_matches('"')).filter(|boundary| !boundary.is_empty())
}

/// A form by its fields, since its boundary and the names of its files are new on every run.
fn form(body: &[u8], boundary: &str) -> String {
    let delimiter = format!("--{boundary}");
    let starts = Vec::from_iter(memchr::memmem::find_iter(body, &delimiter));
    let fields = starts.windows(2).filter_map(|ends| {
        let part = &body[ends[0] + delimiter.len()..ends[1]];
        let (head, content) = part.split_at(memchr::memmem::find(part, b"\r\n\r\n")?);
        let head = String::from_utf8_lossy(head);
        let name = head.split_once(" name=\"")?.1.split('"').next()?;
        Some((name.to_owned(), describe(content.trim_ascii()).into()))
    });
    fields::canonical(&Json::Object(fields.collect())).to_text()
}

fn describe(body: &[u8]) -> String {
    let hashed = |data: &[u8]| format!("{} bytes ({})", data.len(), Digest::of([data]));
    match (Json::parse(body), str::from_utf8(body)) {
        (Some(json), _) => {
            let mut json = fields::canonical(&json);
            json.edit_strings("", &mut |_, text| {
                if text.len() > LONGEST_WORD && !text.contains(' ') {
                    *text = hashed(text.as_bytes());
                }
            });
            json.to_text()
        }
        (None, Ok(text)) => text.to_owned(),
        (None, Err(_)) => hashed(body),
    }
}

/// Text is kept as text, so that credentials can be removed from it.
pub fn answer(status: u16, headers: &HeaderMap, body: &[u8]) -> Answer {
    let decoded = encoding::decode(encoding::of(headers).as_deref(), body);
    let kept = [CONTENT_TYPE].into_iter().chain(decoded.is_none().then_some(CONTENT_ENCODING));
    let kept =
        kept.filter_map(|name| Some((name.to_string(), headers.get(&name)?.to_str().ok()?.to_owned())));
    let body = decoded.as_deref().unwrap_or(body);
    let (text, bytes) = str::from_utf8(body).map_or(("", body), |text| (text, &[]));
    Answer { bytes: bytes.into(), headers: kept.collect(), ..Answer::new(status, Json::from(text).encode()) }
}
