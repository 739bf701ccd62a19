use super::is_blocked;
use crate::dialect::{Fold, Slots};
use crate::json::object;
use crate::{Json, Progress};

/// Folds a Gemini stream. Each chunk is a whole response: its parts add to those before, and the rest replaces what
/// was there.
#[derive(Default)]
pub(super) struct GeminiFold {
    head: Json,
    candidates: Slots,
}

impl Fold for GeminiFold {
    fn event(&mut self, mut chunk: Json) {
        for mut piece in std::mem::take(chunk["candidates"].items_mut()) {
            let candidate = self.candidates.entry(piece["index"].count()).or_default();
            let mut content = piece["content"].take();
            for part in std::mem::take(content["parts"].items_mut()) {
                add_part(candidate["content"]["parts"].items_mut(), part);
            }
            candidate["content"]["role"] = "model".into();
            candidate.update(piece);
        }
        chunk["candidates"].take();
        self.head["usageMetadata"].update(chunk["usageMetadata"].take());
        self.head.update(chunk);
    }

    fn piece_key(&self, chunk: &Json) -> Option<&'static str> {
        let [candidate] = chunk["candidates"].items() else { return None };
        matches!(candidate["content"]["parts"].items(), [part] if is_bare_text(part)).then_some("text")
    }

    /// Never returns `Ended`, since Gemini's streams have no end marker.
    fn progress(&self) -> Progress {
        let finished = self.candidates.values().all(|candidate| !candidate["finishReason"].is_null());
        if is_blocked(&self.head) || (finished && !self.candidates.is_empty()) {
            Progress::ContentDone
        } else {
            Progress::Open
        }
    }

    fn document(&self) -> Json {
        let mut document = object! {};
        if !self.candidates.is_empty() {
            document["candidates"] = self.candidates.values().cloned().collect::<Vec<_>>().into();
        }
        document.update(self.head.clone());
        document
    }
}

fn is_bare_text(part: &Json) -> bool {
    part["text"].str().is_some() && part.fields().iter().all(|(key, _)| key == "text" || key == "thought")
}

fn add_part(parts: &mut Vec<Json>, mut part: Json) {
    let is_text = part["text"].str().is_some();
    let continues_call = part["functionCall"].is_object() && part["functionCall"]["name"].is_null();
    match parts.last_mut() {
        _ if is_bare_text(&part) && part["text"] == "" => {}
        Some(last)
            if is_text && is_bare_text(last) && last["thought"].is_true() == part["thought"].is_true() =>
        {
            last["text"].append(part["text"].take().text());
            last.update(part);
        }
        Some(last) if continues_call && last["functionCall"].is_object() => {
            add_arguments(&mut last["functionCall"], &part["functionCall"]);
        }
        _ => {
            if part["functionCall"]["willContinue"].is_true()
                || !part["functionCall"]["partialArgs"].is_null()
            {
                let opening = part["functionCall"].take();
                part["functionCall"] = opening.without(&["willContinue", "partialArgs"]);
                add_arguments(&mut part["functionCall"], &opening);
            }
            parts.push(part);
        }
    }
}

/// Vertex can stream a call's arguments, as values at paths such as `$.stops[0].city`.
fn add_arguments(call: &mut Json, piece: &Json) {
    const DEEPEST: usize = 64;
    for argument in piece["partialArgs"].items() {
        let steps = argument["jsonPath"].text().split(['.', '[']).skip(1).take(DEEPEST);
        let place =
            steps.fold(&mut call["args"], |place, step| match step.strip_suffix(']').map(str::parse) {
                Some(Ok(index)) => {
                    let items = place.items_mut();
                    let index = items.len().min(index);
                    items.resize(items.len().max(index + 1), Json::Null);
                    &mut items[index]
                }
                _ => &mut place[step.trim_matches([']', '\'', '"'])],
            });
        match argument["stringValue"].str() {
            Some(more) => place.append(more),
            None => *place = argument["numberValue"].or(&argument["boolValue"]).clone(),
        }
    }
}
