use crate::dialect::Fold;
use crate::json::object;
use crate::{Json, Progress};

/// Folds Ollama's stream. Each line is a whole reply: its text and calls add to those before, and the rest replaces
/// what was there.
#[derive(Default)]
pub(super) struct OllamaFold(Json);

impl Fold for OllamaFold {
    fn event(&mut self, mut line: Json) {
        if let message @ Json::Object(_) = line["message"].take() {
            add(&mut self.0["message"], message);
        }
        add(&mut self.0, line);
    }

    fn progress(&self) -> Progress {
        if self.0["done"].is_true() { Progress::Ended } else { Progress::Open }
    }

    fn document(&self) -> Json {
        self.0.present().cloned().unwrap_or(object! {})
    }
}

fn add(whole: &mut Json, piece: Json) {
    for (key, mut value) in piece.into_fields() {
        match key.as_str() {
            _ if value.is_null() => {}
            "content" | "thinking" | "response" => whole[&*key].append(value.text()),
            "tool_calls" | "logprobs" => whole[&*key].items_mut().append(value.items_mut()),
            _ => whole[&*key] = value,
        }
    }
}
