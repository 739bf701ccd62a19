use crate::dialect::{Fold, OPEN_ENTRIES, Slots};
use crate::json::object;
use crate::{Json, Progress};

#[derive(Default)]
pub(super) struct ResponsesFold {
    response: Json,
    /// The output items so far. They are needed for a stream that is cut, and for providers whose last event leaves
    /// the output out.
    items: Slots,
    progress: Progress,
}

impl Fold for ResponsesFold {
    fn event(&mut self, mut event: Json) {
        let (kind, index) = (event["type"].take(), event["output_index"].count());
        let delta = event["delta"].text();
        match kind.text().trim_start_matches("response.") {
            "output_text.delta" => {
                let part = last_part(&mut self.items.entry(index).or_default()["content"], "output_text");
                part["text"].append(delta);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                last_part(&mut self.items.entry(index).or_default()["summary"], "summary_text")["text"]
                    .append(delta);
            }
            "function_call_arguments.delta" => {
                self.items.entry(index).or_default()["arguments"].append(delta)
            }
            "custom_tool_call_input.delta" => self.items.entry(index).or_default()["input"].append(delta),
            "output_item.added" | "output_item.done" => {
                // Some servers number no items, so only the id tells a new one from the last.
                let known = || {
                    let mut open = self.items.iter().rev().take(OPEN_ENTRIES);
                    open.find(|(_, item)| item["id"] == event["item"]["id"]).map(|(at, _)| *at)
                };
                let index = event["output_index"].u64().or_else(known).unwrap_or(self.items.len() as u64);
                *self.items.entry(index).or_default() = event["item"].take();
            }
            "created" | "in_progress" | "queued" => self.response = event["response"].take(),
            "completed" | "incomplete" | "failed" | "done" => {
                self.response = event["response"].take();
                self.progress = Progress::Ended;
            }
            "error" => self.response["error"] = event["error"].or(&event).clone(),
            _ if event["error"].is_object() => self.response["error"] = event["error"].take(),
            _ => {}
        }
    }

    fn piece_key(&self, event: &Json) -> Option<&'static str> {
        event["type"].text().ends_with(".delta").then_some("delta")
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn document(&self) -> Json {
        if !self.response["output"].items().is_empty() {
            return self.response.clone();
        }
        self.response.clone().with("output", self.items.values().cloned().collect::<Vec<_>>())
    }
}

fn last_part<'a>(parts: &'a mut Json, kind: &str) -> &'a mut Json {
    let parts = parts.items_mut();
    if parts.is_empty() {
        parts.push(object! { "type": kind, "text": "", "annotations": Vec::new() });
    }
    let last = parts.len() - 1;
    &mut parts[last]
}
