use crate::dialect::{Fold, OPEN_ENTRIES};
use crate::json::object;
use crate::{Json, Progress};

/// Folds the gateway's stream, in which each part has a start, pieces and an end under one id.
#[derive(Default)]
pub(super) struct GatewayFold {
    head: Json,
    /// Each part with its id.
    parts: Vec<(Json, Json)>,
}

impl GatewayFold {
    /// The part of this type and id, which is begun if there is none.
    fn part(&mut self, kind: &str, id: &Json) -> &mut Json {
        let is_it = |(known, part): &(Json, Json)| known == id && part["type"] == kind;
        match self.parts.iter().rev().take(OPEN_ENTRIES).position(is_it) {
            Some(from_the_end) => {
                let index = self.parts.len() - 1 - from_the_end;
                &mut self.parts[index].1
            }
            None => self.begin(kind, id),
        }
    }

    fn begin(&mut self, kind: &str, id: &Json) -> &mut Json {
        let part = match kind {
            "tool-call" => object! { "type": kind, "toolCallId": id, "input": "" },
            _ => object! { "type": kind, "text": "" },
        };
        &mut self.parts.push_mut((id.clone(), part)).1
    }
}

impl Fold for GatewayFold {
    fn event(&mut self, event: Json) {
        let (kind, id, rest) =
            (event["type"].text(), &event["id"], || event.without(&["type", "id", "delta"]));
        match kind.rsplit_once('-') {
            Some((kind @ ("text" | "reasoning" | "tool-input"), stage @ ("start" | "delta" | "end"))) => {
                let (kind, key) = if kind == "tool-input" { ("tool-call", "input") } else { (kind, "text") };
                // An id may be used again once its part has ended.
                let part = if stage == "start" { self.begin(kind, id) } else { self.part(kind, id) };
                part[key].append(event["delta"].text());
                part.update(rest());
            }
            _ => match kind {
                "tool-call" => *self.part(kind, &event["toolCallId"]) = event.clone(),
                "response-metadata" => self.head["response"].update(event.without(&["type"])),
                "stream-start" | "finish" | "error" => self.head.update(rest()),
                "raw" | "ping" => {}
                _ => self.parts.push((Json::Null, event.clone())),
            },
        }
    }

    fn piece_key(&self, event: &Json) -> Option<&'static str> {
        event["type"].text().ends_with("-delta").then_some("delta")
    }

    fn progress(&self) -> Progress {
        if self.head["finishReason"].is_null() { Progress::Open } else { Progress::Ended }
    }

    fn document(&self) -> Json {
        let mut document =
            object! { "content": Vec::from_iter(self.parts.iter().map(|(_, part)| part.clone())) };
        document.update(self.head.clone());
        document
    }
}
