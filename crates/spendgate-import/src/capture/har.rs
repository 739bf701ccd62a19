//! HAR files, as browsers, mitmproxy and Polly.js write them.

use std::time::Duration;

use spendgate_wire::{Json, encoding};

use super::body::{Message, from_base64, from_hex};
use super::{CapturedCall, Entries, Entry, status};

/// Returns the entries of a HAR file, or `None` if the document is not one.
pub(super) fn entries(document: &Json) -> Option<Entries<'_>> {
    let entries = document["log"]["entries"].present()?.items();
    Some(Box::new((1..).zip(entries).map(|(number, entry)| exchange(number, entry))))
}

fn exchange(number: usize, entry: &Json) -> Entry {
    let (request, response) = (&entry["request"], &entry["response"]);
    let sent = message(&request["headers"], &request["postData"]);
    let millis = entry["time"].f64().unwrap_or_default();
    Ok(CapturedCall {
        status: status(&response["status"]),
        response: message(&response["headers"], &response["content"]),
        at: entry["startedDateTime"].text().parse().ok(),
        took: Duration::try_from_secs_f64(millis / 1000.0).unwrap_or_default(),
        ..CapturedCall::new(number, &request["method"], &request["url"], sent)?
    })
}

fn message(headers: &Json, content: &Json) -> Message {
    let headers = headers.items().iter().map(|header| (header["name"].text(), header["value"].text().into()));
    let message = Message::new(headers, Vec::new());
    let text = content["text"].text();
    let is_compressed = encoding::of(&message.headers).is_some();
    let body = match content["encoding"].text() {
        "base64" => decode(text, from_base64),
        // Polly.js wrote hex before version 6, and marked it only where the body was not compressed.
        kind if kind == "hex" || content["_isBinary"].is_true() => decode(text, from_hex),
        _ if is_compressed && text.starts_with("[\"") => {
            decode(text, from_hex).or_else(|| decode(text, from_base64)).or_else(|| Some(text.into()))
        }
        _ => Some(text.into()),
    };
    Message { body: body.unwrap_or_default(), ..message }
}

/// Decodes a body. Polly.js stores a compressed body as a JSON list of its chunks, each encoded by itself.
fn decode(text: &str, chunk: fn(&str) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    if !text.starts_with('[') {
        return chunk(text);
    }
    let chunks: Option<Vec<_>> =
        Json::parse(text)?.items().iter().map(|encoded| chunk(encoded.str()?)).collect();
    Some(chunks?.concat())
}
