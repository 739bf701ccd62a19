//! Finds one text within another, also where it has been escaped, reformatted or cut short.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use crate::ledger::{Block, BlockKind, FaultKind, Ledger, Request};
use crate::util::Digest;

/// A phrase is this many words in a row. Fewer would turn up by chance.
const PHRASE: usize = 4;
/// A message is known by this many phrases from its start, since whoever passes it on may cut its end.
const OPENING: usize = 48;
/// An agent may pass on any part of a reply, so this many of its phrases are enough.
const QUOTE: usize = 8;

/// Undoes the escapes that JSON puts in a string.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let code = piece.strip_prefix('u').and_then(|rest| u32::from_str_radix(rest.get(..4)?, 16).ok());
        let (letter, rest) = match code {
            Some(code) => (char::from_u32(code).unwrap_or(' '), &piece[5..]),
            None => (' ', piece.strip_prefix(['n', 'r', 't']).unwrap_or(piece)),
        };
        plain.push(letter);
        plain += rest;
    }
    plain
}

/// A hash of each word of a text. A Chinese character counts as a word.
pub(crate) fn words(text: &str) -> Vec<u64> {
    let plain = unescaped(text).to_lowercase();
    let runs = plain.split(|letter: char| !letter.is_alphanumeric());
    let words = runs.flat_map(|run| run.split_inclusive(|letter| letter >= '\u{2e80}'));
    words.map(|word| FixedState::default().hash_one(word)).collect()
}

fn phrases(text: &str) -> Vec<u64> {
    let mut seen = HashSet::default();
    let words = words(text);
    let all = words.windows(PHRASE).map(|phrase| FixedState::default().hash_one(phrase));
    all.filter(|phrase| seen.insert(*phrase)).collect()
}

/// Whether `text` has a phrase of `source`, or is too short to have one and is a part of it.
pub(crate) fn draws_on(text: &str, source: &str) -> bool {
    let (own, others) = (words(text), words(source));
    let length = own.len().min(PHRASE);
    length > 0 && {
        let known = HashSet::from_iter(others.windows(length));
        own.windows(length).any(|phrase| known.contains(phrase))
    }
}

/// Texts that are looked for in prompts, each under a number. Every distinct block is read once.
#[derive(Default)]
pub(crate) struct Finder {
    by_digest: HashMap<Digest, Vec<usize>>,
    by_phrase: HashMap<u64, Vec<usize>>,
    /// How many of each text's phrases a block must have.
    needed: HashMap<usize, usize>,
    found: HashMap<Digest, Vec<usize>>,
}

impl Finder {
    /// Looks for these messages, each under its position.
    pub(crate) fn of_messages<'b>(messages: impl Iterator<Item = &'b Block>) -> Self {
        let mut finder = Self::default();
        for (number, message) in messages.enumerate() {
            let mut opening = phrases(message.text());
            opening.truncate(OPENING);
            finder.by_digest.entry(message.digest()).or_default().push(number);
            finder.add(number, &opening, OPENING);
        }
        finder
    }

    fn add(&mut self, number: usize, phrases: &[u64], enough: usize) {
        self.needed.insert(number, phrases.len().div_ceil(2).min(enough));
        phrases.iter().for_each(|&phrase| self.by_phrase.entry(phrase).or_default().push(number));
    }

    fn in_text(&self, text: &str) -> Vec<usize> {
        let mut counts = HashMap::<usize, usize>::default();
        for number in phrases(text).iter().filter_map(|phrase| self.by_phrase.get(phrase)).flatten() {
            *counts.entry(*number).or_default() += 1;
        }
        counts.into_iter().filter(|(number, count)| *count >= self.needed[number]).map(|(it, _)| it).collect()
    }

    /// The numbers of the texts that a request carries.
    pub(crate) fn in_request(&mut self, request: &Request) -> BTreeSet<usize> {
        let mut all = BTreeSet::new();
        for block in request.prompt.iter().filter(|block| block.kind() != BlockKind::ToolDefinition) {
            if !self.found.contains_key(&block.digest()) {
                self.found.insert(block.digest(), self.in_text(block.text()));
            }
            all.extend(&self.found[&block.digest()]);
            all.extend(self.by_digest.get(&block.digest()).into_iter().flatten());
        }
        all
    }
}

impl Ledger {
    /// For each record, the earlier ones whose reply its request continues or quotes.
    pub fn quoted_replies(&self) -> Vec<BTreeSet<usize>> {
        let (mut finder, mut read, mut said) = (Finder::default(), HashSet::default(), HashSet::default());
        for (index, record) in self.records.iter().enumerate().filter(|(_, record)| record.is_chat()) {
            for block in record.request.prompt.iter().filter(|block| read.insert(block.digest())) {
                said.extend(phrases(block.text()));
            }
            // Nothing tells the agent that a reply is garbled.
            if record.is_good() || record.fault == Some(FaultKind::GarbledText) {
                // What the model only repeats may reach a later prompt by another way.
                let mut own = phrases(&record.reply.text());
                own.retain(|phrase| !said.contains(phrase));
                finder.add(index, &own, QUOTE);
            }
        }
        let quoted = self.records.iter().enumerate().map(|(index, record)| {
            let found = if record.is_chat() { finder.in_request(&record.request) } else { BTreeSet::new() };
            found.into_iter().filter(|&author| author < index).chain(record.parent).collect()
        });
        quoted.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Ending;
    use crate::ledger::Usage;
    use crate::testing::{Agent, block, request};

    #[test]
    fn a_message_is_found_however_it_is_passed_on() {
        let messages =
            ["user: Empty locker 4417.\nThen return the café's deposit.", "user: 请把押金退还给顾客"];
        let messages = messages.map(block);
        for (prompt, expected) in [
            (r#"[{"content": "Empty locker 4417.\nThen return the caf\u00e9's deposit."}]"#, &[0][..]),
            ("USER: empty locker 4417; then return the", &[0]),
            (r"\u8bf7\u628a\u62bc\u91d1\u9000\u8fd8\u7ed9\u987e\u5ba2", &[1]),
            ("Empty the locker, and return a deposit.", &[]),
            (r"C:\users\u", &[]),
        ] {
            let mut finder = Finder::of_messages(messages.iter().map(AsRef::as_ref));
            let found = finder.in_request(&request(&[&format!("user: {prompt}")]));
            assert_eq!(Vec::from_iter(found), expected, "{prompt}");
        }
    }

    #[test]
    fn a_reply_is_quoted_by_its_own_words_and_not_by_those_that_it_repeats() {
        const TASK: &str = "user: Plan a week of walks in the hills.";
        let mut agent = Agent::live();
        for (prompt, reply) in [
            (TASK, "assistant: <plan>Start on the north ridge and end by the lake.</plan>"),
            ("user: Say it again: a week of walks in the hills", "assistant: a week of walks in the hills"),
            (
                "user: Check a week of walks in the hills: Start on the north ridge and end by the lake",
                "assistant: Fine.",
            ),
        ] {
            agent.ask(request(&[prompt]), reply, Usage::default());
        }
        assert_eq!(agent.end(Ending::Completed).ledger.quoted_replies(), [[].into(), [].into(), [0].into()]);
    }
}
