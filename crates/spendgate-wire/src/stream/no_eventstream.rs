//! Without the feature `bedrock`, AWS's binary event stream is not read, so its bill is unknown, and is not written.

use bytes::Bytes;

pub(crate) const CONTENT_TYPE: &str = "text/plain";

/// Says why the stream cannot be played back, in place of a message.
pub(crate) fn frame(_kind: &str, _payload: &str) -> Bytes {
    Bytes::from_static(b"spendgate: turn on the cargo feature `bedrock` to play this stream back\n")
}
