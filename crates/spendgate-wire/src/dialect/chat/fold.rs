use crate::dialect::{Fold, OPEN_ENTRIES, Slots};
use crate::json::object;
use crate::{Json, Progress};

/// The fields whose strings arrive in pieces. Any other field is replaced by its latest value.
const PIECEWISE: [&str; 8] =
    ["content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "text", "summary"];

#[derive(Default)]
pub(super) struct ChatFold {
    head: Json,
    choices: Slots,
    ended: bool,
}

impl Fold for ChatFold {
    fn event(&mut self, chunk: Json) {
        for (key, mut value) in chunk.into_fields() {
            match key.as_str() {
                "choices" => {
                    std::mem::take(value.items_mut()).into_iter().for_each(|choice| self.choice(choice))
                }
                "x_groq" => self
                    .head
                    .update(object! { "usage": value["usage"].take(), "error": value["error"].take() }),
                "obfuscation" | "object" => {}
                // Azure opens with a chunk whose id and model are empty.
                _ if value.is_null() || value == "" => {}
                _ => self.head[&key] = value,
            }
        }
    }

    fn piece_key(&self, chunk: &Json) -> Option<&'static str> {
        let [choice] = chunk["choices"].items() else { return None };
        let delta = &choice["delta"];
        let (holder, is_alone) = match delta["tool_calls"].items() {
            [] => (delta, true),
            [call] => (&call["function"], growing(delta).count() == 1 && !call["index"].is_null()),
            _ => return None,
        };
        let mut keys = growing(holder);
        let key = keys.next()?;
        if !is_alone || keys.next().is_some() || !choice["logprobs"].is_null() {
            return None;
        }
        PIECEWISE.into_iter().find(|known| *known == key && holder[key].str().is_some())
    }

    fn end_marker(&mut self) {
        self.ended = true;
    }

    fn progress(&self) -> Progress {
        let finished = |choice: &Json| !choice["finish_reason"].text().is_empty();
        if self.ended {
            Progress::Ended
        } else if !self.choices.is_empty() && self.choices.values().all(finished) {
            Progress::ContentDone
        } else {
            Progress::Open
        }
    }

    fn document(&self) -> Json {
        let mut choices: Vec<Json> = self.choices.values().cloned().collect();
        for choice in choices.iter_mut().filter(|choice| !choice["message"]["tool_calls"].is_null()) {
            for call in choice["message"]["tool_calls"].items_mut() {
                *call = call.without(&["index"]);
            }
        }
        self.head.clone().with("object", "chat.completion").with("choices", choices)
    }
}

impl ChatFold {
    fn choice(&mut self, mut piece: Json) {
        let index = piece["index"].take().count();
        let choice = self.choices.entry(index).or_default();
        if choice.is_null() {
            let message = object! { "role": "assistant", "content": Json::Null };
            *choice = object! { "index": index, "message": message, "finish_reason": Json::Null };
        }
        merge(&mut choice["message"], piece["delta"].take());
        // Perplexity repeats the message so far beside each delta.
        piece["message"].take();
        merge(choice, piece);
    }
}

/// Returns the keys of a delta that would add something each time that it was merged.
fn growing(delta: &Json) -> impl Iterator<Item = &str> {
    let grows = |(key, value): &&(String, Json)| match value {
        Json::String(text) => !text.is_empty() && PIECEWISE.contains(&key.as_str()),
        other => !other.items().is_empty() || !other.fields().is_empty(),
    };
    delta.fields().iter().filter(grows).map(|(key, _)| key.as_str())
}

fn merge(whole: &mut Json, piece: Json) {
    for (key, value) in piece.into_fields() {
        match value {
            Json::Null => {}
            Json::String(more) if PIECEWISE.contains(&key.as_str()) => match &mut whole[&key] {
                Json::Array(parts) => merge_entry(parts, object! { "type": "text", "text": more }),
                text => text.append(&more),
            },
            Json::String(empty) if empty.is_empty() => {}
            Json::Object(_) => merge(&mut whole[&key], value),
            Json::Array(entries) if entries.is_empty() => {}
            Json::Array(entries) => {
                // Mistral switches between a string and typed parts within one reply.
                if let Some(text) = whole[&key].str().filter(|text| !text.is_empty()) {
                    whole[&key] = vec![object! { "type": "text", "text": text }].into();
                }
                entries.into_iter().for_each(|entry| merge_entry(whole[&key].items_mut(), entry))
            }
            value => whole[&key] = value,
        }
    }
}

/// Adds to the entry that a piece continues: the one with its index, or with no index the last of its type.
fn merge_entry(entries: &mut Vec<Json>, piece: Json) {
    let agree = |entry: &Json, key: &str| {
        entry[key].text().is_empty() || piece[key].text().is_empty() || entry[key] == piece[key]
    };
    let continued = match piece["index"].present() {
        Some(index) => (0..entries.len()).rev().take(OPEN_ENTRIES).find(|&at| entries[at]["index"] == *index),
        None if piece["function"].is_object() || !piece["text"].or(&piece["thinking"]).is_null() => {
            entries.len().checked_sub(1)
        }
        None => None,
    };
    match continued.filter(|&at| agree(&entries[at], "id") && agree(&entries[at], "type")) {
        Some(at) => merge(&mut entries[at], piece),
        None => entries.push(piece),
    }
}
