//! The codings that a body may be compressed with.

use std::io::{self, BufRead, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Returns a reader that decodes as it is read, with no cap. The result is `None` for an unknown coding.
pub(crate) fn decoder<'a>(coding: &str, mut source: impl BufRead + 'a) -> Option<Box<dyn Read + 'a>> {
    let start = source.fill_buf().ok()?;
    Some(match coding {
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
