use crate::dialect::{Fold, Slots};
use crate::json::object;
use crate::{Json, Progress};

/// Where a call's arguments are gathered as text, until they are whole.
const PIECES: &str = "pieces of arguments";

#[derive(Default)]
pub(super) struct InteractionFold {
    head: Json,
    steps: Slots,
    progress: Progress,
}

impl Fold for InteractionFold {
    fn event(&mut self, mut event: Json) {
        let index = event["index"].count();
        match event["event_type"].take().text() {
            // Its status would say that the work goes on in the background, where the stream may only have been cut.
            "interaction.created" => self.head.update(event["interaction"].without(&["status"])),
            "interaction.completed" => {
                self.head.update(event["interaction"].take());
                self.progress = Progress::ContentDone;
            }
            "step.start" => drop(self.steps.insert(index, event["step"].take())),
            "step.delta" => add_piece(self.steps.entry(index).or_default(), event["delta"].take()),
            "error" => self.head["error"] = event["error"].take(),
            _ => {}
        }
    }

    fn end_marker(&mut self) {
        if self.progress == Progress::ContentDone {
            self.progress = Progress::Ended;
        }
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn document(&self) -> Json {
        let whole = |step: &Json| match step[PIECES].str() {
            Some(text) => step.without(&[PIECES]).with("arguments", Json::parse(text).unwrap_or(text.into())),
            None => step.clone(),
        };
        let mut document = object! {};
        document.update(self.head.clone());
        if document["steps"].items().is_empty() {
            document["steps"] = Vec::from_iter(self.steps.values().map(whole)).into();
        }
        document
    }
}

fn add_piece(step: &mut Json, mut piece: Json) {
    match piece["type"].text() {
        "arguments_delta" => {
            step[PIECES].append(piece["arguments"].text());
            step.update(piece.without(&["type", "arguments"]));
        }
        "thought_summary" => add_content(step["summary"].items_mut(), piece["content"].take()),
        "text" | "image" | "audio" | "video" | "document" => add_content(step["content"].items_mut(), piece),
        _ if step["type"] == "model_output" => {
            if let Some(last) = step["content"].items_mut().last_mut() {
                last["annotations"].items_mut().append(piece["annotations"].items_mut());
            }
        }
        _ => step.update(piece.without(&["type"])),
    }
}

fn add_content(contents: &mut Vec<Json>, piece: Json) {
    match contents.last_mut() {
        Some(last) if last["type"] == "text" && piece["type"] == "text" => {
            last["text"].append(piece["text"].text())
        }
        _ => contents.push(piece),
    }
}
