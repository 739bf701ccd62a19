//! The simulated project: an agent's call sites, the tests that use them, and the limits that they are held to.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use crate::model::{Model, Style, TOPICS};
use crate::text::{Question, word};

pub(crate) type Random = ChaCha8Rng;

pub(crate) fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("there is a choice")
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Project {
    pub(crate) runner: Runner,
    pub(crate) sites: Vec<Site>,
    pub(crate) tests: Vec<Test>,
    /// The words of each document that a search can find.
    pub(crate) documents: [usize; TOPICS],
    /// It is part of every test's name, and changes when the suite is moved.
    pub(crate) folder: usize,
    pub(crate) on_error: OnError,
    pub(crate) traits: Vec<Trait>,
    pub(crate) limits: Limits,
}

/// How the tests make themselves known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    /// A plugin like pytest's says which tests there are, and when and how each ends.
    Plugin {
        workers: usize,
    },
    /// Each request names its case in a header.
    Headers,
    NoCases,
}

/// What the agent does when a request is not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnError {
    Raise,
    /// It tries three times, and then goes on without the answer.
    Retry,
    /// It goes on without the answer.
    FallBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trait {
    /// Every test that calls the model starts with the same request.
    OpensAlike,
    /// A test fails if it gets the answer to another question.
    ChecksAnswers,
    /// An error closes a connection that the tests share, so the next test fails before it makes a call.
    SharesConnection,
    StopsAtFirstFailure,
    /// The tools run behind the tool layer.
    MetersTools,
    /// The model repeats a key from the environment, which is another one in each command.
    RepeatsSecret,
    /// The model takes much longer over some questions.
    HasSlowReplies,
    /// The client states its timeout in a header.
    StatesTimeout,
    /// The tool gets its pages from a search service, which needs a key.
    FetchesPages,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Site {
    pub(crate) kind: SiteKind,
    pub(crate) model: Model,
    /// Sites with the same role and as many words have the same system prompt.
    pub(crate) role: usize,
    pub(crate) words: usize,
    pub(crate) style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SiteKind {
    Chat,
    /// A chat with an output schema of its own.
    Structured,
    /// A chat with a system prompt that is long enough to be cached.
    Cacheable {
        is_marked: bool,
    },
    /// A loop over one tool, which may ask the model to digest the page that it has found.
    Tool {
        version: usize,
        result_words: usize,
        digests: bool,
    },
    /// A chat that quotes the document whose vector is nearest to the question's.
    Search,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Test {
    pub(crate) module: usize,
    /// `None` for a row, which is named by its position among the rows of its module.
    pub(crate) name: Option<usize>,
    pub(crate) calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Call {
    /// It is taken modulo the number of sites.
    pub(crate) site: usize,
    pub(crate) question: Question,
    /// The words that follow the question.
    pub(crate) notes: usize,
}

/// The absolute limits are multiples of what the project costs at its start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub(crate) growth_percent: u32,
    pub(crate) total: Option<f64>,
    /// A multiple of the dearest case.
    pub(crate) each_case: Option<f64>,
    /// The scenario lets a replay pass a changed prompt that it can price.
    pub(crate) prices_changed_prompts: bool,
}

/// Hands out names and questions, each of them once.
pub(crate) struct Supply {
    questions: Vec<Question>,
    names: usize,
}

impl Supply {
    pub(crate) fn new() -> Self {
        Self { questions: (0..Question::COUNT).map(Question).collect(), names: 0 }
    }

    pub(crate) fn name(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    /// The questions come from a small corner of the grid, so that many share an item or a template.
    pub(crate) fn call(&mut self, random: &mut Random) -> Call {
        let question = self.questions.remove(random.random_range(0..self.questions.len().min(10)));
        Call { site: random.random_range(0..6), question, notes: pick(random, &[0, 0, 0, 10, 40]) }
    }

    pub(crate) fn test(&mut self, random: &mut Random, rows: f64) -> Test {
        let calls = pick(random, &[0, 1, 1, 1, 1, 2]);
        Test {
            module: random.random_range(0..2),
            name: (!random.random_bool(rows)).then(|| self.name()),
            calls: (0..calls).map(|_| self.call(random)).collect(),
        }
    }
}

impl Site {
    fn generate(random: &mut Random, role: usize) -> Self {
        let kind = match random.random_range(0..10) {
            0..4 => SiteKind::Chat,
            4..6 => SiteKind::Cacheable { is_marked: random.random_bool(0.6) },
            6..8 => SiteKind::Tool {
                version: 0,
                result_words: pick(random, &[10, 60]),
                digests: random.random_bool(0.4),
            },
            8 => SiteKind::Search,
            _ => SiteKind::Structured,
        };
        if let SiteKind::Cacheable { .. } = kind {
            return Self { kind, model: Model::Caching, role, words: 1100, style: Style::Plain };
        }
        let model = pick(random, &[Model::Small, Model::Small, Model::Large, Model::Reasoning]);
        Self { kind, model, role, words: pick(random, &[10, 40, 80]), style: Style::Plain }
    }
}

impl Project {
    pub(crate) fn generate(random: &mut Random, supply: &mut Supply) -> Self {
        let runner = match random.random_range(0..10) {
            0..4 => Runner::Plugin { workers: 1 },
            4..6 => Runner::Plugin { workers: 2 },
            6..8 => Runner::Headers,
            _ => Runner::NoCases,
        };
        let mut sites =
            Vec::from_iter((0..pick(random, &[1, 2, 2])).map(|role| Site::generate(random, role)));
        if sites[0].kind == SiteKind::Structured {
            sites.push(sites[0].clone());
        }
        let rows = pick(random, &[0.0, 0.0, 0.7, 1.0]);
        let mut tests = Vec::from_iter((0..random.random_range(2..=4)).map(|_| supply.test(random, rows)));
        if tests.iter().all(|test| test.calls.is_empty()) {
            tests[0].calls.push(supply.call(random));
        }
        let odds = [
            (Trait::OpensAlike, 0.08),
            (Trait::ChecksAnswers, 0.5),
            (Trait::SharesConnection, 0.15),
            (Trait::StopsAtFirstFailure, 0.2),
            (Trait::MetersTools, 0.5),
        ];
        Self {
            runner,
            sites,
            tests,
            documents: [20, 40, 80],
            folder: 0,
            on_error: pick(random, &[OnError::Raise, OnError::Raise, OnError::Retry, OnError::FallBack]),
            traits: odds
                .into_iter()
                .filter(|(_, odds)| random.random_bool(*odds))
                .map(|(name, _)| name)
                .collect(),
            limits: Limits {
                growth_percent: pick(random, &[10, 10, 10, 50, 1000]),
                total: pick(random, &[None, None, None, Some(1.15), Some(2.5)]),
                each_case: pick(random, &[None, None, None, None, Some(1.1), Some(2.0)]),
                prices_changed_prompts: random.random_bool(0.5),
            },
        }
    }

    pub(crate) fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub(crate) fn makes_calls(&self) -> bool {
        self.tests.iter().any(|test| !test.calls.is_empty())
    }

    pub(crate) fn site_of(&self, call: &Call) -> &Site {
        &self.sites[call.site % self.sites.len()]
    }

    pub(crate) fn searches(&self, test: &Test) -> bool {
        test.calls.iter().any(|call| self.site_of(call).kind == SiteKind::Search)
    }

    /// How many output schemas its tests use.
    pub(crate) fn schemas(&self) -> usize {
        let calls = self.tests.iter().flat_map(|test| &test.calls);
        let structured = calls.filter(|call| self.site_of(call).kind == SiteKind::Structured);
        BTreeSet::from_iter(structured.map(|call| call.site % self.sites.len())).len()
    }

    pub(crate) fn module_path(&self, module: usize) -> String {
        format!("tests{}/test_part{module}.py", self.folder)
    }

    pub(crate) fn test_name(&self, index: usize) -> String {
        let Test { module, name, .. } = self.tests[index];
        let path = self.module_path(module);
        let is_row_beside = |other: &&Test| other.module == module && other.name.is_none();
        match name {
            Some(name) => format!("{path}::test_{}", word(name)),
            None => {
                format!("{path}::test_row[row{}]", self.tests[..index].iter().filter(is_row_beside).count())
            }
        }
    }

    /// The name of the case that embeds the documents.
    pub(crate) fn index_name(&self) -> &'static str {
        if self.runner == Runner::Headers { "index" } else { "(fixture index)" }
    }
}
