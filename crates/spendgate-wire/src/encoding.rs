//! Decodes a copy of a compressed body. What is forwarded is never touched.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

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

/// Returns a reader that decodes as it is read, with no cap. The result is `None` for an unknown coding.
pub fn decoder<'a>(coding: &str, mut source: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    let start = source.fill_buf().ok()?;
    Some(match coding {
        "identity" => Box::new(source),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(source)),
        "deflate" if has_zlib_header(start) => Box::new(ZlibDecoder::new(source)),
        "deflate" => Box::new(DeflateDecoder::new(source)),
        "br" if !has_large_window(start) => {
            Box::new(brotli_decompressor::Decompressor::new(source, 16 << 10))
        }
        "zstd" => Box::new(ZstdFrames { source, frame: FrameDecoder::new() }),
        _ => return None,
    })
}

fn undo(coding: &str, body: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let outcome = decoder(coding, body)?.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut decoded);
    (decoded.len() <= MAX_BODY_BYTES && (outcome.is_ok() || !decoded.is_empty())).then_some(decoded)
}

/// Reads all the frames of a zstd stream. The library's own reader stops after one frame.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { source, frame } = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut *source, one).map_err(io::Error::other)?;
            } else if source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match frame.reset(&mut *source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length,
                        ..
                    })) => drop(io::copy(&mut source.by_ref().take(length.into()), &mut io::sink())?),
                    opened => opened.map_err(io::Error::other)?,
                }
            }
        }
        frame.read(buffer)
    }
}

/// Returns whether a Brotli body asks for a large window, an extension that HTTP does not allow. The decoder would
/// fill a window of up to 1 GiB before it gave a byte.
fn has_large_window(body: &[u8]) -> bool {
    body.first().is_some_and(|first| first & 0x7f == 0x11)
}

/// Returns whether a body starts with a zlib header. Servers send `deflate` both with and without one.
fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk().is_some_and(|&header| header[0] & 0x0f == 8 && u16::from_be_bytes(header) % 31 == 0)
}
