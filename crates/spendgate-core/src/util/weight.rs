//! The memory that JSON would take once parsed. Dense JSON takes dozens of times its size, and compresses to
//! almost nothing, so a limit on bytes alone does not bound it.

/// Room for the numbers of the largest reply of embeddings.
pub const MAX: usize = 192 << 20;

const VALUE: usize = 32;
const KEY: usize = 56;
/// A list or an object starts with room for four items.
const LIST: usize = 144;
const OBJECT: usize = 240;

/// Estimates how many bytes the parsed tree takes, apart from the text of its strings. The JSON is not validated.
pub fn of(json: &[u8]) -> usize {
    let (mut weight, mut bytes) = (0usize, json.iter());
    while let Some(byte) = bytes.next() {
        weight = weight.saturating_add(match byte {
            b',' => VALUE,
            b':' => KEY,
            b'[' => LIST,
            b'{' => OBJECT,
            b'"' => {
                while bytes.find(|&&byte| byte == b'"' || byte == b'\\') == Some(&b'\\') {
                    bytes.next();
                }
                VALUE
            }
            _ => 0,
        });
    }
    weight
}

/// Returns whether the JSON takes little enough memory to be parsed. A short text passes without being scanned.
pub fn fits(json: &[u8]) -> bool {
    json.len() <= MAX / OBJECT || of(json) <= MAX
}
