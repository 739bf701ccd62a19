//! Turns the parts of Gemini's contents into blocks.

use spendgate_core::{Block, BlockKind, Digest};

use super::{field, one_or_many};
use crate::Json;
use crate::dialect::prompt::{Prompt, kind_of_role};
use crate::json::object;

/// Adds the parts of `contents` to a prompt. Without a `kind`, each content's role gives it.
pub(super) fn read(prompt: &mut Prompt, contents: &[Json], kind: Option<BlockKind>) {
    let mut parts = Parts { prompt, open_text: None };
    for content in contents {
        let kind = kind.unwrap_or_else(|| kind_of_role(&content["role"]));
        parts.text(kind, content.text());
        one_or_many(&content["parts"]).iter().for_each(|part| parts.read(kind, part));
    }
    parts.close_text();
}

struct Parts<'a> {
    prompt: &'a mut Prompt,
    /// The text that is still being joined. Google's SDKs keep each chunk of a streamed reply apart in the history.
    /// Joined, they are the reply again.
    open_text: Option<(BlockKind, String)>,
}

impl Parts<'_> {
    fn read(&mut self, kind: BlockKind, part: &Json) {
        match part["text"].str() {
            Some(text) if part["thought"].is_true() => self.text(BlockKind::Reasoning, text),
            Some(text) => self.text(kind, text),
            None => {
                self.close_text();
                read_other(self.prompt, part);
            }
        }
        if let Some(signature) = field(part, "thoughtSignature").present() {
            self.close_text();
            self.prompt.held_reasoning(&signature_id(signature.text()), "", signature);
        }
    }

    fn text(&mut self, kind: BlockKind, text: &str) {
        match &mut self.open_text {
            _ if text.is_empty() => {}
            Some((open, so_far)) if *open == kind && kind.is_reply() => so_far.push_str(text),
            _ => {
                self.close_text();
                self.open_text = Some((kind, text.to_owned()));
            }
        }
    }

    fn close_text(&mut self) {
        if let Some((kind, text)) = self.open_text.take() {
            self.prompt.push(Block::new(kind, text));
        }
    }
}

/// Returns an id for a signature that is the same in both alphabets of base64, since Google's Python SDK sends it
/// back in the URL-safe one.
fn signature_id(signature: &str) -> String {
    Digest::of(signature.trim_end_matches('=').split(['+', '/', '-', '_'])).to_string()
}

fn read_other(prompt: &mut Prompt, part: &Json) {
    if let Some(call) = field(part, "functionCall").present() {
        prompt.tool_call(&call["id"], &call["name"], call["args"].or(&object! {}));
    } else if let Some(result) = field(part, "functionResponse").present() {
        let response = &result["response"];
        let block = Block::new(BlockKind::ToolResult, response.to_text()).named(result["name"].str());
        prompt.push(
            block
                .with_id(result["id"].str())
                .failed(!matches!(response["error"], Json::Null | Json::Bool(false))),
        );
        result["parts"].items().iter().for_each(|attachment| prompt.media(attachment));
    } else if let Some(media) = field(part, "inlineData").or(field(part, "fileData")).present() {
        prompt.media(media);
    } else if let Some((name, item)) = part.fields().iter().find(|(_, value)| value.is_object()) {
        prompt.server_item(&item.clone().with("type", name.as_str()));
    }
}
