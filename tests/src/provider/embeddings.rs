//! OpenAI's embeddings. A vector counts its text's tokens, so texts that share words are close.

use serde_json::{Value, json};

use super::Bill;
use super::conversation::encode;
use crate::{items, text};

const DIMENSIONS: usize = 32;

pub(super) fn answer(body: &Value) -> (Value, Bill) {
    let inputs = Vec::from_iter(items(&body["input"]).iter().map(|input| encode(text(input))));
    let data = inputs.iter().enumerate().map(|(index, tokens)| {
        let mut vector = [0.0; DIMENSIONS];
        tokens.iter().for_each(|&token| vector[token as usize % DIMENSIONS] += 0.125);
        json!({ "object": "embedding", "index": index, "embedding": vector })
    });
    let input_tokens = inputs.iter().map(Vec::len).sum::<usize>() as u64;
    let usage = json!({ "prompt_tokens": input_tokens, "total_tokens": input_tokens });
    let reply =
        json!({ "object": "list", "model": body["model"], "data": Value::from_iter(data), "usage": usage });
    (reply, Bill { requests: 1, input_tokens, ..Bill::default() }.priced(text(&body["model"])))
}
