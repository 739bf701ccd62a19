//! Decodes a copy of a compressed body. What is forwarded is never touched.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use http::HeaderMap;

use crate::MAX_BODY_BYTES;

/// A body with more codings than this is not decoded, since no real server sends one.
const MAX_CODINGS: usize = 2;

pub fn of(headers: &HeaderMap) -> Option<String> {
    let name = headers.get(http::header::CONTENT_ENCODING)?.to_str().ok()?.trim().to_ascii_lowercase();
    (!name.is_empty() && name != "identity").then_some(name)
}

/// Decodes as much of a body as it can, so that a cut body still gives its start. Returns `None` for an unknown
/// encoding, or past the cap.
pub fn decode<'a>(encoding: Option<&str>, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let mut body = Cow::Borrowed(body);
    for (done, coding) in encoding.into_iter().flat_map(|codings| codings.rsplit(',')).enumerate() {
        body = (done < MAX_CODINGS).then(|| undo(coding.trim(), &body))??.into();
    }
    Some(body)
}

/// Returns the coding that bytes show by how they start. Only gzip and zstd do.
pub fn shown_by(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x1f, 0x8b, ..] => Some("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some("zstd"),
        _ => None,
    }
}

/// Returns a reader that decodes as it is read, with no cap. The result is `None` for an unknown coding, which without
/// the feature `compression` is any.
pub fn decoder<'a>(coding: &str, source: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    match coding {
        "identity" => Some(Box::new(source)),
        #[cfg(feature = "compression")]
        _ => crate::decompress::decoder(coding, source),
        #[cfg(not(feature = "compression"))]
        _ => None,
    }
}

fn undo(coding: &str, body: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let outcome = decoder(coding, body)?.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut decoded);
    (decoded.len() <= MAX_BODY_BYTES && (outcome.is_ok() || !decoded.is_empty())).then_some(decoded)
}
