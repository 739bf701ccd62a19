//! Removes the credentials from one recording, and labels those that a replay must put back.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::ledger::{Block, Ledger, RecordKind};
use crate::util::placeholder::{self, REDACTED};
use crate::util::{Scrubber, without_logprobs};

pub(super) struct Labeller {
    /// It also knows each labelled value, so that one which is recognised in one place is removed from all.
    pub(super) scrubber: Scrubber,
    /// The label of each value that an answer carried, and that a replay may have to find.
    labels: HashMap<String, String>,
}

impl Labeller {
    pub(super) fn new(ledger: &Ledger, scrubber: &Scrubber) -> Self {
        let scrubber = &mut scrubber.clone();
        let unmetered = ledger.of_kind(RecordKind::Unmetered).filter_map(|record| record.answer.as_ref());
        unmetered.for_each(|answer| scrubber.add_issued_keys(&answer.document));

        let mut seen = HashSet::new();
        let prompts = ledger.records.iter().flat_map(|record| &record.request.prompt);
        let prompts = prompts.filter(|block| seen.insert(block.with_removed()));
        let shown = Vec::from_iter(prompts.flat_map(|block| values_in_block(block, scrubber)));
        let carried = values_in_answers(ledger, &knowing(scrubber, &shown));

        // What an earlier recording has numbered keeps its number.
        let numbers =
            shown.iter().chain(&carried).filter_map(|value| placeholder::label(value)?.parse().ok());
        let mut number = u64::from(numbers.max().unwrap_or(0_u32));
        let scrubber = knowing(scrubber, &carried);
        let passed_on = ledger.records.iter().flat_map(|record| match record.kind {
            RecordKind::Llm => &record.reply.blocks,
            _ => &record.request.prompt,
        });
        let passed_on =
            HashSet::<_>::from_iter(passed_on.flat_map(|block| values_in_block(block, &scrubber)));
        let mut labels = HashMap::new();
        for value in carried.iter().filter(|value| placeholder::label(value).is_none()) {
            if let Some(name) = scrubber.label_of(value) {
                labels.insert(value.clone(), name);
            } else if passed_on.contains(value) && !labels.contains_key(value) {
                number += 1;
                labels.insert(value.clone(), number.to_string());
            }
        }
        Self { scrubber, labels }
    }

    pub(super) fn block(&self, block: &Block) -> Block {
        let clean = block.without(self.scrubber.find(block.text()));
        let (whole, places) = (clean.whole_text(), clean.removed_places().iter().cloned());
        clean.with_text(placeholder::replace(whole, places, |place| self.placeholder(whole, place)))
    }

    pub(super) fn json(&self, json: &str) -> String {
        let events = self.scrubber.scrub_events(json);
        let with = |text: &str, place| self.placeholder(text, place);
        let clean = self.scrubber.replace_in_json(events.as_deref().unwrap_or(json), &with);
        if clean == json { clean } else { without_logprobs(clean) }
    }

    fn placeholder(&self, text: &str, place: Range<usize>) -> String {
        let value = placeholder::value_at(text, place.clone());
        // An earlier recording lacked it, before the project allowed it.
        if self.scrubber.allows(&value) {
            return text[place].to_owned();
        }
        let label = placeholder::label(&value).or(self.labels.get(&value).map(String::as_str));
        label.map_or(REDACTED.to_owned(), placeholder::labelled)
    }
}

fn knowing(scrubber: &Scrubber, values: &[String]) -> Scrubber {
    let mut scrubber = scrubber.clone();
    values.iter().filter(|value| placeholder::label(value).is_none()).for_each(|value| scrubber.add(value));
    scrubber
}

/// Returns the credentials and the labelled placeholders in all that a replay may serve.
fn values_in_answers(ledger: &Ledger, scrubber: &Scrubber) -> Vec<String> {
    let blocks = ledger.records.iter().flat_map(|record| &record.reply.blocks);
    let mut values = Vec::from_iter(blocks.flat_map(|block| values_in_block(block, scrubber)));
    let documents = ledger.records.iter().filter_map(|record| Some(&*record.answer.as_ref()?.document));
    for document in documents.chain(ledger.mcp.exchanges.iter().map(|exchange| exchange.answer.get())) {
        let places = scrubber.find_with_placeholders(document);
        values.extend(places.into_iter().map(|place| placeholder::value_at(document, place)));
    }
    values
}

fn values_in_block(block: &Block, scrubber: &Scrubber) -> Vec<String> {
    let places = scrubber.find_with_placeholders(block.text());
    if places.is_empty() && block.removed_places().is_empty() {
        return Vec::new();
    }
    block.without(places).removed_values().map(|(_, value)| value).collect()
}
