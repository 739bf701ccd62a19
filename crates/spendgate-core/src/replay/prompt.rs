//! Whether a request tells the model something that an earlier one did not.
//!
//! What counts is the system and user text, the examples, the tools' definitions, the output schema and the model.
//! White space, masked and varying text, cache marks and the order of tools do not. Tool results and the model's own
//! replies are data, which a replay prices.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::varying::{VaryingText, words};
use super::{Mask, Masker};
use crate::cost::plain_name;
use crate::ledger::{Block, BlockKind, Fit, Record, Request};
use crate::util::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PromptPart {
    Model,
    System,
    Tools,
    OutputSchema,
    Messages,
}

impl PromptPart {
    const OF_TEXT: [Self; 4] = [Self::System, Self::Tools, Self::OutputSchema, Self::Messages];

    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::System => "system prompt",
            Self::Tools => "tools",
            Self::OutputSchema => "output schema",
            Self::Messages => "messages",
        }
    }

    /// Where a conversation begins with replies in it, the agent wrote those as examples.
    fn blocks(self, record: &Record) -> Vec<&Block> {
        let is_schema = |block: &Block| block.name() == Some(Request::OUTPUT_SCHEMA);
        let belongs = |block: &&Block| match block.kind() {
            BlockKind::System => self == Self::System,
            BlockKind::ToolDefinition => {
                self == if is_schema(block) { Self::OutputSchema } else { Self::Tools }
            }
            BlockKind::User => self == Self::Messages,
            BlockKind::Assistant => self == Self::Messages && record.parent.is_none(),
            _ => false,
        };
        let mut blocks = Vec::from_iter(record.request.prompt.iter().map(AsRef::as_ref).filter(belongs));
        if self == Self::Tools {
            blocks.sort_by_key(|block| block.name());
        }
        blocks
    }
}

pub(crate) struct PromptReader<'a> {
    masker: Masker,
    varying: &'a VaryingText,
    /// The words that count in each block, and their digest.
    known: HashMap<Digest, (Arc<[Digest]>, Digest)>,
}

impl<'a> PromptReader<'a> {
    pub(crate) fn new(masks: &[Mask], varying: &'a VaryingText) -> Self {
        Self { masker: Masker::new(masks.to_vec()), varying, known: HashMap::new() }
    }

    fn read(&mut self, block: &Block) -> (Arc<[Digest]>, Digest) {
        let read = || {
            let name = block.name().filter(|_| block.kind() == BlockKind::ToolDefinition).map(Digest::quick);
            let steady = self.varying.remove_from(words(&self.masker.text(block)));
            let all = Arc::<[Digest]>::from_iter(name.into_iter().chain(steady));
            let digest = all.iter().copied().fold(Digest::default(), Digest::then);
            (all, digest)
        };
        self.known.entry(block.digest()).or_insert_with(read).clone()
    }

    /// The words of a part, however they are divided into blocks.
    fn words_of(&mut self, part: PromptPart, record: &Record) -> Vec<Digest> {
        let mut words = Vec::new();
        part.blocks(record).into_iter().for_each(|block| words.extend(self.read(block).0.iter()));
        if self.varying.order {
            words.sort_unstable();
        }
        words
    }

    /// The first part in which `new` tells the model something other than `old` did.
    pub(crate) fn difference(&mut self, old: &Record, new: &Record) -> Option<PromptPart> {
        let answered = old.bill.charges.first().map(|charge| &charge.model);
        let mut known_names = answered.into_iter().chain([&old.request.model]);
        if known_names.all(|name| plain_name(name) != plain_name(&new.request.model)) {
            return Some(PromptPart::Model);
        }
        PromptPart::OF_TEXT.into_iter().find(|&part| {
            let [before, after] = [old, new].map(|record| {
                Vec::from_iter(part.blocks(record).into_iter().map(|block| self.read(block).1))
            });
            before != after && self.words_of(part, old) != self.words_of(part, new)
        })
    }

    /// It is the same for requests that tell the model the same.
    pub(crate) fn digest(&mut self, record: &Record) -> Digest {
        let model = Digest::quick(&*plain_name(&record.request.model));
        let parts = PromptPart::OF_TEXT
            .map(|part| self.words_of(part, record).into_iter().fold(Digest::default(), Digest::then));
        parts.into_iter().fold(model, Digest::then)
    }

    /// The same with the data that a request sends besides, such as tool results, after masks.
    pub(crate) fn digest_with_data(&mut self, record: &Record) -> Digest {
        let told = self.digest(record);
        let data =
            record.request.prompt.iter().filter(|it| !it.kind().is_setup() && it.kind() != BlockKind::User);
        data.map(|block| self.masker.digest(block)).fold(told, Digest::then)
    }
}

/// Learns what differs between requests that the same code has sent twice.
pub(crate) fn learn_varying<'a>(
    pairs: impl Iterator<Item = (&'a Record, &'a Record)>,
    masks: &[Mask],
    known: &VaryingText,
) -> VaryingText {
    let (masker, mut varying) = (Masker::new(masks.to_vec()), known.clone());
    let mut seen = HashSet::new();
    for (old, new) in pairs {
        let mut attachments = old.request.blocks(BlockKind::Media).zip(new.request.blocks(BlockKind::Media));
        varying.attachments |= attachments.any(|(old, new)| old.has_other_data_than(new));
        if matches!(new.fit, Fit::Same(_)) {
            continue;
        }
        for part in PromptPart::OF_TEXT {
            let mut blocks = Vec::from_iter(part.blocks(old).into_iter().zip(part.blocks(new)));
            blocks.retain(|(old, new)| {
                old.digest() != new.digest() && seen.insert((old.digest(), new.digest()))
            });
            varying.learn(
                blocks
                    .into_iter()
                    .map(|(old, new)| [old, new].map(|block| words(&masker.text(block))))
                    .collect(),
            );
        }
    }
    varying
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;

    fn record(blocks: &[&str]) -> Record {
        Record { request: Arc::new(request(blocks)), ..Record::default() }
    }

    #[test]
    fn only_what_the_model_is_told_counts() {
        let tools = ["tool a: {\"finds\":1}", "tool b: {\"sends\":2}"];
        let old = record(&[
            tools[0],
            tools[1],
            "system: Be brief. It is 2026-03-01T10:00:00Z.",
            "user: Hi",
            "result a: one",
        ]);
        let system = "system: Be brief. It is 2026-03-01T10:00:00Z.";
        for (blocks, expected) in [
            (
                &[
                    tools[1],
                    tools[0],
                    "system: Be\n  brief.",
                    "system: It is 2027-01-09T08:30:00Z.",
                    "user: Hi ",
                    "result a: two",
                ][..],
                None,
            ),
            (
                &[tools[0], tools[1], "system: It is 2026-03-01T10:00:00Z.", "user: Hi"],
                Some(PromptPart::System),
            ),
            (&[tools[0], system, "user: Hi"], Some(PromptPart::Tools)),
            (&[tools[0], tools[1], system, "user: Hi!"], Some(PromptPart::Messages)),
            (&[tools[0], tools[1], system, "assistant: Like this.", "user: Hi"], Some(PromptPart::Messages)),
        ] {
            assert_eq!(
                PromptReader::new(&[], &VaryingText::default()).difference(&old, &record(blocks)),
                expected,
                "{blocks:?}"
            );
        }
    }

    #[test]
    fn text_that_varied_between_two_runs_may_vary_again_and_no_other_may() {
        let greeting =
            |name: &str, rest: &str| record(&[&format!("system: You speak to {name} today. {rest}")]);
        let [first, second] = [greeting("Ana", "Be brief."), greeting("Bo", "Be brief.")];
        let varying = learn_varying([(&first, &second)].into_iter(), &[], &VaryingText::default());
        for (new, is_changed) in [
            (greeting("Jean-Luc", "Be brief."), false),
            (greeting("Cy", "Be long."), true),
            (greeting("Cy, and you write at great length", "Be brief."), true),
        ] {
            assert_eq!(
                PromptReader::new(&[], &varying).difference(&first, &new).is_some(),
                is_changed,
                "{:?}",
                new.request.prompt
            );
        }
    }

    #[test]
    fn examples_that_were_shuffled_may_come_in_any_order() {
        let examples = |order: [&str; 3]| record(&[&format!("user: {}", order.join("\n"))]);
        let [first, second] =
            [examples(["red fox", "grey owl", "old cat"]), examples(["grey owl", "red fox", "old cat"])];
        let varying = learn_varying([(&first, &second)].into_iter(), &[], &VaryingText::default());
        let mut reader = PromptReader::new(&[], &varying);
        assert_eq!(reader.difference(&first, &examples(["old cat", "grey owl", "red fox"])), None);
        assert!(reader.difference(&first, &examples(["old cat", "grey owl", "big dog"])).is_some());
    }
}
