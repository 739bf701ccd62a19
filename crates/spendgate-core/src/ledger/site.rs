//! Call sites: the requests that share a model, tools, an output schema and instructions, or their template.

use serde_json::Value;

use super::step::split_instruction;
use super::template::{Template, shape};
use super::{Block, BlockKind, Ledger, MAIN_AGENT, Record, RecordKind, Request, SiteFinder, UNNAMED_AGENT};
use crate::util::{Digest, Scrubber, text};

const OPENING_WORDS: usize = 7;
/// How many of a ledger's first requests are searched for other steps, to name one site.
const NAMING_SAMPLE: usize = 256;
const MAX_FIELDS_IN_A_NAME: usize = 3;

/// The first words of a text, in quotes.
fn quote_opening(text: &str, scrubber: &Scrubber) -> String {
    let start = scrubber.scrub(&text[..text.floor_char_boundary(4000)]);
    let words = Vec::from_iter(start.split_whitespace().take(OPENING_WORDS + 1));
    let opening = if words.len() > OPENING_WORDS {
        format!("{}…", words[..OPENING_WORDS].join(" ").trim_end_matches(['.', ',', ':']))
    } else {
        words.join(" ")
    };
    format!("“{}”", text::excerpt(&opening, 60))
}

impl Request {
    /// The definition that its reply must follow. A sole tool counts, since clients use one to get structured output.
    pub(super) fn output_definition(&self) -> Option<&Block> {
        let definitions = Vec::from_iter(self.blocks(BlockKind::ToolDefinition).map(AsRef::as_ref));
        match definitions[..] {
            [sole] => Some(sole),
            _ => definitions.into_iter().find(|block: &&Block| block.name() == Some(Self::OUTPUT_SCHEMA)),
        }
    }

    pub(super) fn output_schema(&self) -> Value {
        self.output_definition().and_then(|block| block.text().parse().ok()).unwrap_or_default()
    }

    /// The text of the user messages that it adds to the conversation.
    pub(crate) fn task(&self) -> String {
        let messages = self.newest_turn().filter(|block| block.kind() == BlockKind::User);
        Vec::from_iter(messages.map(|block| block.text())).join("\n")
    }

    /// Returns whether both may come from one call site, and are streamed alike.
    ///
    /// Two requests cannot show whether their user messages hold different instructions. `Ledger::sites` can.
    pub fn has_site_of(&self, other: &Self) -> bool {
        (self.target(), self.stream) == (other.target(), other.stream) && self.has_setup_of(other)
    }

    /// Returns whether both have the same tools, output schema and system prompt, or its template.
    fn has_setup_of(&self, other: &Self) -> bool {
        let has_same_output = || {
            self.output_definition().map(Block::digest) == other.output_definition().map(Block::digest)
                || shape(&self.output_schema()) == shape(&other.output_schema())
        };
        self.tool_names() == other.tool_names()
            && Template::of(self).is_same(&Template::of(other))
            && has_same_output()
    }

    /// What to call its call site or its tool, as far as one request shows that.
    pub fn name_of_target(&self, scrubber: &Scrubber) -> String {
        let mut messages = self.blocks(BlockKind::System).chain(self.blocks(BlockKind::User));
        let target = scrubber.scrub(self.target());
        match messages.find(|block| !block.is_header()) {
            _ if self.tool().is_some() => format!("tool {target}"),
            Some(block) if !self.embeds => format!("{} ({target})", quote_opening(block.text(), scrubber)),
            _ => target,
        }
    }

    /// Identifies its model and the names of its tools.
    pub(crate) fn equipment(&self) -> Digest {
        let names = self.tool_names().into_iter().flatten();
        names.map(Digest::quick).fold(Digest::quick(&self.model), Digest::then)
    }

    /// Identifies its blocks of some kinds, in order.
    pub(crate) fn digest_of(&self, is_counted: impl Fn(BlockKind) -> bool) -> Digest {
        let blocks = self.prompt.iter().filter(|block| is_counted(block.kind()));
        blocks.map(|block| block.digest()).fold(Digest::default(), Digest::then)
    }
}

impl Ledger {
    /// The indexes of each call site's requests, in call order.
    pub fn sites(&self) -> Vec<Vec<usize>> {
        self.sites_and_finder().0
    }

    /// The same, and what tells the site of another run's request by its position among these.
    pub(crate) fn sites_and_finder(&self) -> (Vec<Vec<usize>>, SiteFinder) {
        let mut order = self.call_order();
        order.retain(|&index| self.records[index].kind == RecordKind::Llm);
        SiteFinder::learn(self, &order)
    }

    /// What to call the place that these requests come from: their case, their agent, or their opening words.
    pub(crate) fn name_of_site(&self, records: &[&Record], scrubber: &Scrubber) -> String {
        let Some(first) = records.first() else { return String::new() };
        if let Some(case) = &first.case
            && records.iter().all(|record| record.case == first.case)
        {
            return scrubber.scrub(case);
        }
        let is_named = first.agent != MAIN_AGENT && !first.agent.starts_with(UNNAMED_AGENT);
        if is_named && records.iter().all(|record| record.agent == first.agent) {
            let agent = self.agents.iter().find(|agent| agent.id == first.agent);
            let name = agent.and_then(|agent| agent.name.as_ref()).unwrap_or(&first.agent);
            return format!("agent {}", scrubber.scrub(name));
        }
        let request = &first.request;
        let mut messages = request.blocks(BlockKind::System).chain(request.blocks(BlockKind::User));
        match messages.find(|block| !block.is_header()) {
            Some(block) if !request.embeds => {
                let step =
                    if self.is_shared_by_steps(request) { request.name_of_step(scrubber) } else { None };
                step.unwrap_or_else(|| quote_opening(block.text(), scrubber))
            }
            _ => scrubber.scrub(&request.model),
        }
    }

    /// Returns whether several call sites have this request's model, tools and system prompt.
    fn is_shared_by_steps(&self, request: &Request) -> bool {
        let system = |request: &Request| request.digest_of(|kind| kind == BlockKind::System);
        let (own_system, equipment) = (system(request), request.equipment());
        let is_alike = |index: &usize| {
            let other = &self.records[*index];
            other.kind == RecordKind::Llm
                && system(&other.request) == own_system
                && other.request.equipment() == equipment
        };
        let sample = 0..self.records.len().min(NAMING_SAMPLE);
        SiteFinder::learn(self, &Vec::from_iter(sample.filter(is_alike))).0.len() > 1
    }
}

impl Request {
    /// What sets it apart from other steps with its system prompt: its instruction, and the fields that it asks for.
    pub(crate) fn name_of_step(&self, scrubber: &Scrubber) -> Option<String> {
        let task = scrubber.scrub(self.task().trim());
        if task.is_empty() {
            return None;
        }
        let instruction = split_instruction(&task).map_or(&*task, |(instruction, _)| instruction);
        let opening = quote_opening(instruction.trim_end_matches(':'), scrubber);
        let schema = self.output_schema();
        // Dialects put the schema itself under different keys.
        let fields = ["", "/schema", "/input_schema", "/parameters", "/function/parameters"]
            .iter()
            .find_map(|place| schema.pointer(place)?["properties"].as_object());
        let fields =
            Vec::from_iter(fields.into_iter().flatten().take(MAX_FIELDS_IN_A_NAME).map(|(name, _)| &**name));
        if fields.is_empty() {
            return Some(opening);
        }
        Some(format!("{opening} → {}", scrubber.scrub(&fields.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::budget::Ending;
    use crate::ledger::Usage;
    use crate::testing::{Agent, request};

    const SYSTEM: &str = "system: You work for a travel agency. Be exact.";

    fn ask(message: &str) -> Request {
        request(&[SYSTEM, &format!("user: {message}")])
    }

    /// The size of each call site, in the order of their first calls.
    fn sizes(requests: impl IntoIterator<Item = Request>) -> Vec<usize> {
        let mut agent = Agent::live();
        for (number, request) in requests.into_iter().enumerate() {
            agent.ask(request, &format!("assistant: Reply {number}."), Usage::default());
        }
        agent.end(Ending::Completed).ledger.sites().iter().map(Vec::len).collect()
    }

    /// In the messages, `DOC` stands for a document that is new each time, and `POLICY` for one that is not.
    fn sizes_of_messages(messages: &[&str]) -> Vec<usize> {
        sizes(messages.iter().enumerate().map(|(number, message)| {
            let document = format!("Hotel {number} has a view of the sea. ").repeat(10);
            ask(&message.replace("DOC", &document).replace("POLICY", &"We refund in a week. ".repeat(20)))
        }))
    }

    #[test]
    fn different_instructions_are_different_sites() {
        let rows: [(&[&str], &[usize]); 5] = [
            (
                &["List the towns.", "Extract the prices: DOC", "Extract the prices: DOC", "Write a letter."],
                &[1, 2, 1],
            ),
            (
                &[
                    "Classify this ticket: late",
                    "Draft a reply to: late",
                    "Classify this ticket: lost",
                    "Draft a reply to: lost",
                ],
                &[2, 2],
            ),
            (&["Summarise the text below.\n\nDOC", "Find the errors in it:\nDOC"], &[1, 1]),
            (&["Where is Oslo?", "Rate this answer: DOC", "Is it cold?", "Rate this answer: DOC"], &[2, 2]),
            (
                &[
                    "Plan a trip to Oslo.",
                    "Check the plan: DOC",
                    "Plan a trip to Rome.",
                    "Check the plan: DOC",
                ],
                &[2, 2],
            ),
        ];
        for (messages, expected) in rows {
            assert_eq!(sizes_of_messages(messages), expected, "{messages:?}");
        }
    }

    #[test]
    fn different_questions_and_filled_in_templates_are_one_site() {
        let rows: [&[&str]; 9] = [
            &["Write a review of this hotel: DOC", "Write a review of this hostel: DOC"],
            &["Where is my order?", "Cancel my trip.", "Tell me about apples", "Write me a poem."],
            &["Where is order A1?", "Where is order B2?", "How do I pay?", "How do I cancel?"],
            &["I got this error: DOC", "Cancel my trip.", "Is it cold in Oslo?"],
            &[
                "Translate this to French: DOC",
                "Translate this to German: DOC",
                "Translate this to French: DOC",
            ],
            &["Order 1: it is late.", "Order 2: it broke.", "Subject: a refund.", "Subject: my bill."],
            &[
                "Rules for late returns: POLICY\nCan I?",
                "Rules for late returns: POLICY\nWhen?",
                "Rules for lost bags: DOC\nHow?",
            ],
            &[
                "Bags are insured.\nDOC\nAre mine?",
                "Bags are insured.\nDOC\nFor how much?",
                "Pets fly free.\nDOC\nDo cats?",
            ],
            &[
                "I have a problem: no seat.",
                "I have a problem: no meal.",
                "Book it.",
                "Stop it.",
                "Call me.",
                "Go on.",
                "Pay now.",
                "Add a bag.",
                "Move it.",
                "Thank you.",
                "Help me.",
            ],
        ];
        for messages in rows {
            assert_eq!(sizes_of_messages(messages), [messages.len()], "{messages:?}");
        }
    }

    #[test]
    fn a_conversation_stays_at_the_site_of_its_first_request() {
        let first = "user: Extract the prices: ten and twelve.";
        let second = request(&[SYSTEM, first, "assistant: Reply 0.", "user: Now sort them."]);
        assert_eq!(sizes([request(&[SYSTEM, first]), second, ask("Extract the prices: nine.")]), [3]);
    }

    #[test]
    fn output_schemas_differ_by_their_fields_and_not_by_their_choices() {
        for name in [Request::OUTPUT_SCHEMA, "json"] {
            let asking_for = |field: &str, choice: &str| {
                let schema = json!({ "properties": { field: { "type": "string", "enum": [choice], "description": choice } } });
                let mut request = ask("Where is Oslo?");
                request.prompt.insert(
                    0,
                    Arc::new(Block::new(BlockKind::ToolDefinition, schema.to_string()).named(Some(name))),
                );
                request
            };
            let requests =
                [asking_for("town", "Oslo"), asking_for("town", "Rome"), asking_for("price", "Oslo")];
            assert!(requests[0].has_site_of(&requests[1]) && !requests[0].has_site_of(&requests[2]));
            assert_eq!(sizes(requests), [2, 1]);
        }
    }
}
