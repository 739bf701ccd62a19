//! JSON objects that arrive one at a time: in an array, as Gemini streams without `alt=sse`, or on lines of their own.

use super::{Corrupt, Framing};

#[derive(Default)]
pub(super) struct Framer {
    element: Vec<u8>,
    /// How many of the element's braces are open.
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Framing for Framer {
    fn push(&mut self, chunk: &[u8], event: &mut dyn FnMut(&[u8])) -> Result<(), Corrupt> {
        let mut start = 0;
        for (at, &byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'[' | b',' | b']' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => start = at + 1,
                _ if self.depth == 0 => return Err(Corrupt),
                b'}' if self.depth == 1 => {
                    self.element.extend_from_slice(&chunk[start..=at]);
                    event(&self.element);
                    self.element.clear();
                    (self.depth, start) = (0, at + 1);
                }
                b'}' => self.depth -= 1,
                _ => {}
            }
        }
        self.element.extend_from_slice(&chunk[start..]);
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.element.len()
    }
}
