//! Finds the dimensions of an image in a request, from the start of its data.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use spendgate_core::Pixels;

use crate::Json;

/// How many bytes of an image are searched, in turn. Most formats have their dimensions at the start, and a JPEG
/// has them after its thumbnail and its colour profile.
const SEARCHED: [usize; 2] = [512, 256 << 10];

/// Returns an image's dimensions, or `None` for an attachment that is not an image or is sent by reference.
pub(crate) fn pixels(part: &Json, low_detail: bool) -> Option<Pixels> {
    let text = longest_string(part);
    let data = text.strip_prefix("data:").and_then(|url| url.split_once(',')).map_or(text, |(_, data)| data);
    let (width, height) = SEARCHED.into_iter().find_map(|most| {
        let start = &data.as_bytes()[..data.len().min(most) / 4 * 4];
        // Google's Python SDK writes the URL-safe alphabet.
        let bytes = BASE64_STANDARD.decode(start).or_else(|_| BASE64_URL_SAFE.decode(start)).ok()?;
        dimensions(&bytes)
    })?;
    Some(Pixels { width: width.try_into().ok()?, height: height.try_into().ok()?, low_detail })
}

#[cfg(feature = "images")]
fn dimensions(start: &[u8]) -> Option<(usize, usize)> {
    imagesize::blob_size(start).ok().map(|size| (size.width, size.height))
}

#[cfg(not(feature = "images"))]
fn dimensions(_start: &[u8]) -> Option<(usize, usize)> {
    None
}

fn longest_string(value: &Json) -> &str {
    let inner = value.fields().iter().map(|(_, value)| longest_string(value));
    inner.max_by_key(|text| text.len()).unwrap_or(value.text())
}
