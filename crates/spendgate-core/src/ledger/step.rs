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
fn fixed_words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).enumerate();
    let is_fixed = |(position, word): &(usize, &str)| {
        !word.contains(char::is_numeric) && (*position == 0 || !word.starts_with(char::is_uppercase))
    };
    words.filter(is_fixed).map(|(_, word)| word.to_owned()).collect()
}

struct Message<'a> {
    text: &'a str,
    /// The words of its instruction, or else its first few.
    opening: Step,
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

/// The opening words of a step.
pub(super) type Step = Vec<String>;

/// The steps that some messages show.
#[derive(Debug, Default)]
pub(super) struct Steps {
    /// The instructions that were sent with different data.
    repeated: BTreeSet<Step>,
    /// The other openings, if they are steps too.
    lone: Vec<Step>,
}

impl Steps {
    /// An instruction that is sent with different data is a step. That also shows that the system prompt is shared, and
    /// so do two instructions that each come with a document. A few other commands beside these are then steps too.
    pub(super) fn shown_by(texts: &[&str]) -> Self {
        let messages = Vec::from_iter(texts.iter().map(|text| Message::read(text)));
        let mut subjects = BTreeMap::<&Step, BTreeSet<&str>>::new();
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
            return Self::default();
        }
        let mut steps = Self { repeated: repeated.into_keys().cloned().collect(), lone: Vec::new() };
        if has_few_others {
            steps.lone = lone.keys().copied().cloned().collect();
            let with_documents =
                lone.iter().filter(|(_, subjects)| subjects.iter().any(|data| data.len() >= DOCUMENT_BYTES));
            let templates = BTreeSet::from_iter(with_documents.map(|(opening, _)| steps.template(opening)));
            if steps.repeated.is_empty() && templates.len() <= 1 {
                steps.lone.clear();
            }
        }
        steps
    }

    /// Lone openings that differ in a word or two are one template, which the first of them stands for.
    fn template(&self, opening: &Step) -> Option<&Step> {
        self.lone.iter().find(|other| is_alike(opening, other))
    }

    /// Returns the step of a message. One that is no step, such as a question, has `None`.
    pub(super) fn of(&self, text: &str) -> Option<&Step> {
        if self.repeated.is_empty() && self.lone.is_empty() {
            return None;
        }
        let message = Message::read(text);
        let lone = || self.template(&message.opening).filter(|_| message.could_be_a_step());
        self.repeated.get(&message.opening).or_else(lone)
    }
}

/// Returns whether two openings start with the same word, and share over half of their words.
fn is_alike(a: &[String], b: &[String]) -> bool {
    let shared = a.iter().filter(|word| b.contains(word)).count();
    a.first() == b.first() && 2 * shared > a.len().max(b.len())
}
