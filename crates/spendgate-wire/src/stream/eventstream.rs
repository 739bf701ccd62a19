//! AWS's binary event stream. Each message becomes one JSON event.

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use bytes::{Bytes, BytesMut};

use super::{Corrupt, Framing};
use crate::Json;
use crate::json::object;

#[derive(Default)]
pub(super) struct Framer {
    pending: BytesMut,
}

impl Framing for Framer {
    fn push(&mut self, chunk: &[u8], event: &mut dyn FnMut(&[u8])) -> Result<(), Corrupt> {
        self.pending.extend_from_slice(chunk);
        while let Some(length) = self.pending.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize)
            && length <= self.pending.len()
        {
            event(&event_of(self.pending.split_to(length)).ok_or(Corrupt)?);
        }
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.pending.len()
    }
}

/// Turns a message into a JSON event. A `chunk` holds the model's own event. Any other payload goes under its type,
/// and an exception under `error`.
fn event_of(frame: BytesMut) -> Option<Vec<u8>> {
    let message = read_message_from(frame.freeze()).ok()?;
    let header = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let payload = message.payload();
    match header(":event-type") {
        Some("chunk") => base64::prelude::BASE64_STANDARD.decode(Json::parse(payload)?["bytes"].text()).ok(),
        Some(kind) => Some([b"{\"", kind.as_bytes(), b"\":", payload, b"}"].concat()),
        None => {
            let said = Json::parse(payload).unwrap_or(object! { "message": header(":error-message") });
            let error = said.with("type", header(":exception-type").or(header(":error-code")));
            Some(object! { "error": error }.to_string().into_bytes())
        }
    }
}

pub(crate) const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";

/// Encodes one message. A `kind` that ends in `Exception` makes it an error.
pub(crate) fn frame(kind: &str, payload: &str) -> Bytes {
    let class = if kind.ends_with("Exception") { "exception" } else { "event" };
    let headers = [
        (format!(":{class}-type"), kind),
        (":content-type".into(), "application/json"),
        (":message-type".into(), class),
    ];
    let headers =
        headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.to_owned().into())));
    let mut frame = Vec::new();
    // Writing fails only past 4 GiB, and a reader then finds a torn stream.
    let _ = write_message_to(&Message::new_from_parts(headers.into(), payload.to_owned()), &mut frame);
    frame.into()
}
