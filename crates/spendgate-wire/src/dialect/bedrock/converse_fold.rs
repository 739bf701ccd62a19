use crate::dialect::{Fold, Slots};
use crate::json::object;
use crate::{Json, Progress};

#[derive(Default)]
pub(super) struct ConverseFold {
    head: Json,
    blocks: Slots,
    progress: Progress,
}

impl Fold for ConverseFold {
    fn event(&mut self, event: Json) {
        for (kind, mut payload) in event.into_fields() {
            let index = payload["contentBlockIndex"].count();
            match kind.as_str() {
                "contentBlockStart" => self.blocks.entry(index).or_default().update(payload["start"].take()),
                "contentBlockDelta" => add_delta(self.blocks.entry(index).or_default(), &payload["delta"]),
                "contentBlockStop" => {
                    if let Some(block) = self.blocks.get_mut(&index).filter(|block| lacks_arguments(block)) {
                        block["toolUse"]["input"] = object! {};
                    }
                }
                "messageStop" | "metadata" => {
                    // The field `p` is only padding.
                    self.head.update(payload.without(&["p"]));
                    let reached = if kind == "metadata" { Progress::Ended } else { Progress::ContentDone };
                    self.progress = self.progress.max(reached);
                }
                "error" => self.head["error"] = payload,
                _ => {}
            }
        }
    }

    fn piece_key(&self, event: &Json) -> Option<&'static str> {
        match event["contentBlockDelta"]["delta"].fields() {
            [(kind, _)] if kind == "text" => Some("text"),
            [(kind, _)] if kind == "toolUse" => Some("input"),
            _ => None,
        }
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn document(&self) -> Json {
        let mut content: Vec<Json> = self.blocks.values().cloned().collect();
        for block in &mut content {
            if let Some(arguments) = block["toolUse"]["input"].str().and_then(Json::parse) {
                block["toolUse"]["input"] = arguments;
            }
        }
        let message = object! { "role": "assistant", "content": content };
        self.head.clone().with("output", object! { "message": message })
    }
}

fn lacks_arguments(block: &Json) -> bool {
    block["toolUse"].is_object() && block["toolUse"]["input"].text().is_empty()
}

fn add_delta(block: &mut Json, delta: &Json) {
    if let Some(text) = delta["text"].str() {
        block["text"].append(text);
    }
    if let Some(arguments) = delta["toolUse"]["input"].str() {
        block["toolUse"]["input"].append(arguments);
    }
    for (key, piece) in delta["reasoningContent"].fields() {
        match key.as_str() {
            "text" | "signature" => block["reasoningContent"]["reasoningText"][key].append(piece.text()),
            "redactedContent" => block["reasoningContent"][key].append(piece.text()),
            _ => {}
        }
    }
}
