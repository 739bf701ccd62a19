//! Tells apart the steps of a program that share a system prompt, by the instructions in their user messages.
//!
//! A user message may be an instruction that the program wrote, or a question that it passes on. Nothing on the wire
//! says which, so this is a guess, and messages stay together unless they show that they are steps.

use std::collections::{BTreeMap, BTreeSet};

/// An instruction is looked for this far into a message.
const MAX_INSTRUCTION_BYTES: usize = 400;
/// A shorter opening is a label, such as `Question:`.
const MIN_INSTRUCTION_WORDS: usize = 3;
/// More openings than this come from the data, and not from the code.
const MAX_INSTRUCTIONS: usize = 12;
/// More messages than this that follow no instruction are users' own words.
const MAX_LONE_STEPS: usize = 4;
/// Among users' own words, an opening must start one message in this many, or it may be shared by chance.
const RAREST_INSTRUCTION: usize = 5;
/// Data of this length is a document, and not the rest of a sentence.
const DOCUMENT_BYTES: usize = 200;
/// Questions whose data starts alike for this long are about one document.
const SAME_DOCUMENT_BYTES: usize = 80;

/// Splits a message into an instruction and the data that follows it, after a colon or on the next line.
pub(super) fn split_instruction(message: &str) -> Option<(&str, &str)> {
    let start = &message[..message.floor_char_boundary(MAX_INSTRUCTION_BYTES)];
    let line = start.lines().next()?.trim_end();
    let instruction = match line.split_once(": ") {
        Some((before_colon, _)) => &line[..=before_colon.len()],
        None if line.ends_with(':') || (line.ends_with('.') && !is_question(message)) => line,
        None => return None,
    };
    let data = message[instruction.len()..].trim();
    let is_instruction =
        !instruction.contains('?') && fixed_words(instruction).len() >= MIN_INSTRUCTION_WORDS;
    (is_instruction && !data.is_empty()).then_some((instruction, data))
}

fn is_question(message: &str) -> bool {
    message.trim_end().ends_with(['?', '？'])
}

/// The words of an instruction, without the names and numbers that a template may have filled in.
fn fixed_words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).enumerate();
    let is_fixed = |(position, word): &(usize, &str)| {
        !word.contains(char::is_numeric) && (*position == 0 || !word.starts_with(char::is_uppercase))
    };
    words.filter(is_fixed).map(|(_, word)| word).collect()
}

struct Message<'a> {
    text: &'a str,
    /// The words of its instruction, or else its first few.
    opening: Vec<&'a str>,
    /// What follows its instruction, if it has one.
    data: Option<&'a str>,
}

impl<'a> Message<'a> {
    fn read(text: &'a str) -> Self {
        let text = text.trim();
        if let Some((instruction, data)) = split_instruction(text) {
            return Self { text, opening: fixed_words(instruction), data: Some(data) };
        }
        let words = fixed_words(&text[..text.floor_char_boundary(MAX_INSTRUCTION_BYTES)]);
        let opening = words[..words.len().min(MIN_INSTRUCTION_WORDS)].to_vec();
        Self { text, opening, data: None }
    }

    /// The part of its data that shows whether the instruction was given something else to work on.
    fn subject(&self) -> Option<&'a str> {
        let data = self.data?;
        Some(if is_question(data) { &data[..data.floor_char_boundary(SAME_DOCUMENT_BYTES)] } else { data })
    }

    fn could_be_a_step(&self) -> bool {
        !is_question(self.text) && (self.data.is_some() || self.text.ends_with('.'))
    }
}

/// The words of a message's instruction, or else its first few.
pub(super) fn opening(text: &str) -> Vec<String> {
    Message::read(text).opening.into_iter().map(str::to_owned).collect()
}

/// Returns the opening words of each message's step. Those that are no step, such as questions, have `None`.
///
/// An instruction that is sent with different data is a step. That also shows that the system prompt is shared, and
/// so do two instructions that each come with a document. A few other commands beside these are then steps too.
pub(super) fn steps<'a>(texts: &[&'a str]) -> Vec<Option<Vec<&'a str>>> {
    let messages = Vec::from_iter(texts.iter().map(|text| Message::read(text)));
    let mut subjects = BTreeMap::<&[&str], BTreeSet<&str>>::new();
    for message in &messages {
        subjects.entry(&message.opening).or_default().extend(message.subject());
    }
    let (mut repeated, lone): (BTreeMap<_, _>, BTreeMap<_, _>) =
        subjects.into_iter().partition(|(_, subjects)| subjects.len() > 1);

    let has_few_others = lone.len() <= MAX_LONE_STEPS;
    if !has_few_others {
        let distinct = BTreeSet::from_iter(texts).len();
        repeated.retain(|_, subjects| subjects.len() * RAREST_INSTRUCTION >= distinct);
    }
    if repeated.len() > MAX_INSTRUCTIONS {
        return vec![None; texts.len()];
    }
    // Lone openings that differ in a word or two are one template, which the first of them stands for.
    let template = |opening: &[&str]| lone.keys().copied().find(|other| is_alike(opening, other));
    let has_several_documents = || {
        let with_documents =
            lone.iter().filter(|(_, subjects)| subjects.iter().any(|data| data.len() >= DOCUMENT_BYTES));
        BTreeSet::from_iter(with_documents.map(|(opening, _)| template(opening))).len() > 1
    };
    let has_lone_steps = has_few_others && (!repeated.is_empty() || has_several_documents());
    let step = |message: &Message<'a>| {
        if repeated.contains_key(&*message.opening) {
            Some(message.opening.clone())
        } else if has_lone_steps && message.could_be_a_step() {
            template(&message.opening).map(<[_]>::to_vec)
        } else {
            None
        }
    };
    messages.iter().map(step).collect()
}

/// Returns whether two openings start with the same word, and share over half of their words.
fn is_alike(a: &[&str], b: &[&str]) -> bool {
    let shared = a.iter().filter(|word| b.contains(word)).count();
    a.first() == b.first() && 2 * shared > a.len().max(b.len())
}
