//! Adds earlier turns to a request.

use http::HeaderMap;

use crate::json::object;
use crate::{Json, ModelCall, encoding};

impl ModelCall {
    /// Returns the body, uncompressed, with a question and its answer before its messages.
    /// Returns `None` for an embedding.
    pub fn with_earlier_turns(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        turns: &[String; 2],
    ) -> Option<Vec<u8>> {
        let mut body = Json::parse(encoding::decode(encoding::of(headers).as_deref(), body)?)?;
        self.dialect.composer()?.add_earlier_turns(&mut body, turns);
        Some(body.to_string().into_bytes())
    }
}

/// Puts the turns after the instructions in a list of messages that have a role and a content.
pub(crate) fn add_messages(list: &mut Json, [question, answer]: &[String; 2]) {
    let message = |role: &str, text: &str| object! { "role": role, "content": text };
    if let Some(text) = list.str() {
        *list = vec![message("user", text)].into();
    }
    let list = list.items_mut();
    let at = list.iter().take_while(|entry| matches!(entry["role"].text(), "system" | "developer")).count();
    list.splice(at..at, [message("user", question), message("assistant", answer)]);
}
