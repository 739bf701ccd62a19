//! Plays a suite of tests as a session would, live or from what is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::budget::{CaseRun, Ending, Outcome, Purpose, Run, Scenario, Settings};
use crate::cost::PriceBook;
use crate::judge::{Changes, Judge};
use crate::ledger::{Basis, Bill, Charge, Failure, FailureKind, Fit, Offsets, Reply, Source, Usage};
use crate::replay::{Arrival, CaseMatch, CaseMatcher, LedgerBuilder, Recording};
use crate::report::RunReport;
use crate::stored::Suite;
use crate::testing::{MODEL, block, request};

/// The tokens of each question, and of each reply.
const QUESTION: u64 = 100;
const REPLY: u64 = 50;

#[derive(Clone)]
struct Test<'a> {
    name: &'a str,
    questions: Vec<&'a str>,
    flags: Vec<&'a str>,
}

/// Reads tests such as `a: apples pears, b: plums +fails`. Each word is a turn of the test's conversation.
///
/// | Flag | The test |
/// |---|---|
/// | `+long` | Has a longer system prompt, which adds 300 tokens to each request |
/// | `+retries` | Sends a refused request twice more |
/// | `+down` | Gets the provider's error, and goes on without an answer |
/// | `+fails`, `+dies`, `+skipped` | Ends so, after its questions. A test that dies takes the command with it |
fn parse(suite: &str) -> Vec<Test<'_>> {
    let tests = suite.split(", ").map(|test| {
        let (name, words) = test.split_once(':').expect("a test starts with its name");
        let (flags, questions) = words.split_whitespace().partition(|word| word.starts_with('+'));
        Test { name, questions, flags }
    });
    tests.collect()
}

impl Test<'_> {
    fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// The prompt of a turn, and its tokens.
    fn arrival(&self, turn: usize, sequence: u64) -> (Arrival, u64) {
        let (rules, extra) =
            if self.is("+long") { (" Be kind.".repeat(100), 300) } else { (String::new(), 0) };
        let mut blocks = vec![format!("system: You keep a shop.{rules}")];
        for question in &self.questions[..=turn] {
            blocks.extend([format!("user: {question}"), format!("assistant: We have {question}.")]);
        }
        blocks.pop();
        let request = request(&Vec::from_iter(blocks.iter().map(String::as_str)));
        (
            Arrival { request, sequence, ..Arrival::default() },
            extra + QUESTION + turn as u64 * (QUESTION + REPLY),
        )
    }

    /// Holds its conversation, until a request gets no reply.
    fn run(&self, recording: Option<Arc<Recording>>, needs_own_questions: bool, first_sequence: u64) -> Run {
        let source = if recording.is_some() { Source::Replay } else { Source::Live };
        let mut builder = LedgerBuilder::new(recording.clone(), Vec::new());
        if needs_own_questions {
            builder.require_own_questions();
        }
        let (mut turn, mut retries) = (0, if self.is("+retries") { 2 } else { 0 });
        while turn < self.questions.len() {
            let (arrival, input) = self.arrival(turn, first_sequence + builder.ledger().records.len() as u64);
            let index = builder.open(arrival);
            let charge = Charge { model: MODEL.into(), usage: Usage::new(input, REPLY), ..Charge::default() };
            let bill = Bill::new(Basis::Reported, charge);
            let is_refused = matches!(builder.record(index).fit, Fit::Nowhere { .. });
            builder.record_mut(index).source = if is_refused { Source::Synthetic } else { source };
            if !is_refused && !self.is("+down") {
                let blocks = vec![block(&format!("assistant: We have {}.", self.questions[turn]))];
                builder.deliver(index, Reply { blocks, ..Reply::default() }, None, Duration::ZERO);
                builder.bill(index, bill, None);
                turn += 1;
                continue;
            }
            let (kind, bill) = if is_refused {
                (FailureKind::Refused, bill)
            } else {
                (FailureKind::Overloaded, Bill::default())
            };
            builder.deliver(index, Reply::default(), Some(Failure::new(kind, "no reply")), Duration::ZERO);
            builder.bill(index, bill, None);
            if retries == 0 {
                break;
            }
            retries -= 1;
        }
        Run { ledger: builder.ledger().clone(), source, recording, ..Run::default() }
    }
}

/// A project at a dollar for a thousand tokens.
pub(super) struct Project {
    scenario: Scenario,
    book: PriceBook,
    pub(super) stored: Suite,
    /// What the base branch has stored, where a gate is held to that.
    earlier: Option<Suite>,
}

impl Project {
    pub(super) fn recorded(suite: &str, scenario: &str) -> Self {
        let settings =
            Settings::parse(&format!("[prices.{MODEL}]\ninput_mtok = 1000\noutput_mtok = 1000")).unwrap();
        let mut project = Self {
            scenario: Scenario::parse(scenario, &Scenario::default()).unwrap(),
            book: PriceBook::new(&settings.prices),
            stored: Suite::default(),
            earlier: None,
        };
        project.scenario.command =
            Scenario::parse("command = ['pytest']", &Scenario::default()).unwrap().command;
        project.refresh(suite, Source::Live);
        project
    }

    /// Holds later gates to what is stored now.
    pub(super) fn branch(&mut self) {
        self.earlier = Some(self.stored.clone());
    }

    pub(super) fn gate(&self, suite: &str) -> RunReport {
        let run = self.run(suite, Source::Replay);
        self.judge(Purpose::Gate).against(self.earlier.as_ref()).judge_one(&run)
    }

    pub(super) fn refresh(&mut self, suite: &str, source: Source) -> Changes {
        let (_, changes) = self.judge(Purpose::Refresh).refresh(&[self.run(suite, source)], false);
        self.stored = self.stored.with(&changes);
        changes
    }

    fn judge(&self, purpose: Purpose) -> Judge<'_> {
        Judge::new("s", &self.scenario, &self.book, Timestamp::UNIX_EPOCH, purpose).with_stored(&self.stored)
    }

    fn run(&self, suite: &str, source: Source) -> Run {
        let tests = parse(suite);
        let run = self.play(&tests, source, &BTreeMap::new());
        match self.judge(Purpose::Gate).corrected_pairs(&run) {
            Some(pairs) => self.play(&tests, source, &pairs),
            None => run,
        }
    }

    fn play(&self, tests: &[Test<'_>], source: Source, pairs: &BTreeMap<String, Option<CaseMatch>>) -> Run {
        let cases = self.stored.cases.iter();
        let recordings =
            BTreeMap::from_iter(cases.map(|(name, case)| (name.clone(), case.recording.clone())));
        let mut matcher = CaseMatcher::new(&recordings, &[]);
        let mut whole = Run { source, ending: Ending::Completed, ..Run::default() };
        let collected = |test: &Test<'_>| {
            (test.name.to_owned(), if test.is("+skipped") { Outcome::Skipped } else { Outcome::Unfinished })
        };
        whole.told.outcomes = tests.iter().map(collected).collect();

        for test in tests {
            let (mut was_refused, mut is_excused) = (false, false);
            if !test.questions.is_empty() {
                let exists = |name: &str| whole.told.outcomes.contains_key(name);
                let matched = match pairs.get(test.name) {
                    _ if source == Source::Live => None,
                    Some(known) => known.clone(),
                    None => matcher.recognise(test.name, &test.arrival(0, 0).0.request, &exists),
                };
                let is_unsure = matched.as_ref().is_none_or(|found| found.needs_own_questions);
                let stored = matched.map(|found| found.stored);
                let recording =
                    stored.as_ref().map_or(Arc::new(Recording::empty()), |name| recordings[name].clone());
                let recording = (source == Source::Replay).then_some(recording);
                let run = test.run(recording, is_unsure, whole.ledger.records.len() as u64);
                (was_refused, is_excused) = (run.was_refused(), run.was_refused() && is_unsure);
                whole.ledger.append(&run.ledger, &Offsets::default());
                whole.parts.insert(test.name.to_owned(), CaseRun { stored, run: Box::new(run) });
            }
            if test.is("+dies") {
                whole.ending = Ending::Failed("it was killed".into());
                break;
            }
            let has_failed = test.is("+fails") || was_refused;
            if has_failed && !is_excused {
                whole.ending = Ending::Failed("it exited with 1".into());
            }
            if has_failed && whole.was_refused() {
                whole.told.failed_after_a_refusal.insert(test.name.to_owned());
            }
            let unless_failed = if test.is("+skipped") { Outcome::Skipped } else { Outcome::Passed };
            let outcome = if has_failed { Outcome::Failed(String::new()) } else { unless_failed };
            whole.told.outcomes.insert(test.name.to_owned(), outcome);
        }
        whole
    }
}
