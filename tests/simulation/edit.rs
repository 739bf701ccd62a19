//! What a pull request changes. Every index is taken modulo its list, so an edit fits any project that is shrunk.

use rand::RngExt;

use crate::model::{Model, TOPICS};
use crate::project::{Call, Project, Random, SiteKind, Supply, Test, pick};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Edit {
    /// Adds words to a system prompt, or takes them away.
    SystemPrompt {
        site: usize,
        words: isize,
    },
    /// The same for the notes after a test's first question.
    Notes {
        test: usize,
        words: isize,
    },
    Document {
        topic: usize,
        words: usize,
    },
    Model {
        site: usize,
        model: Model,
    },
    ToggleCacheMark,
    RenameTool,
    ToolResult {
        words: usize,
    },
    Rename {
        test: usize,
        name: usize,
    },
    MoveSuite,
    Insert {
        at: usize,
        test: Test,
    },
    Remove {
        test: usize,
    },
    GainCall {
        test: usize,
        call: Call,
    },
    LoseCall {
        test: usize,
    },
}

impl Edit {
    /// One change, which may take several edits.
    pub(crate) fn generate(random: &mut Random, supply: &mut Supply, project: &Project) -> Vec<Self> {
        let (site, test) = (random.random_range(0..6), random.random_range(0..12));
        let rows = if project.tests.iter().any(|test| test.name.is_none()) { 0.8 } else { 0.0 };
        let words = pick(random, &[-8, 2, 30, 30, 200]);
        let edit = match random.random_range(0..20) {
            0..2 => Self::SystemPrompt { site, words },
            2..4 => Self::Notes { test, words },
            4 => Self::Model { site, model: pick(random, &[Model::Small, Model::Large, Model::Reasoning]) },
            5..9 => match project.sites[site % project.sites.len()].kind {
                SiteKind::Cacheable { .. } => Self::ToggleCacheMark,
                SiteKind::Tool { .. } if random.random_bool(0.5) => Self::RenameTool,
                SiteKind::Tool { .. } => Self::ToolResult { words: pick(random, &[5, 65, 150]) },
                SiteKind::Search => Self::Document { topic: test, words: pick(random, &[10, 45, 300]) },
                SiteKind::Chat | SiteKind::Structured => Self::SystemPrompt { site, words },
            },
            9 => Self::Rename { test, name: supply.name() },
            10 => return vec![Self::Rename { test, name: supply.name() }, Self::Notes { test, words }],
            11 => Self::MoveSuite,
            12..15 => Self::Insert { at: pick(random, &[0, test]), test: supply.test(random, rows) },
            15 => {
                let mut new = supply.test(random, rows);
                new.calls.iter_mut().for_each(|call| call.notes = pick(random, &[0, 0, 400]));
                return vec![Self::Remove { test }, Self::Insert { at: pick(random, &[0, test]), test: new }];
            }
            16 => Self::Remove { test },
            17..19 => {
                let silent = project.tests.iter().position(|test| test.calls.is_empty());
                Self::GainCall { test: silent.unwrap_or(test), call: supply.call(random) }
            }
            _ => Self::LoseCall { test },
        };
        vec![edit]
    }

    /// An edit that would leave the project without a call is left out.
    pub(crate) fn apply(&self, project: &mut Project) {
        let mut edited = project.clone();
        self.change(&mut edited);
        if edited.makes_calls() {
            *project = edited;
        }
    }

    fn change(&self, project: &mut Project) {
        let Project { sites, tests, .. } = project;
        let (site_count, test_count) = (sites.len(), tests.len());
        match *self {
            Self::SystemPrompt { site, words } => {
                let site = &mut sites[site % site_count];
                site.words = site.words.saturating_add_signed(words);
            }
            Self::Notes { test, words } => {
                if let Some(call) = tests[test % test_count].calls.first_mut() {
                    call.notes = call.notes.saturating_add_signed(words);
                }
            }
            Self::Document { topic, words } => project.documents[topic % TOPICS] = words,
            Self::Model { site, model } => {
                let site = &mut sites[site % site_count];
                if site.model != Model::Caching {
                    site.model = model;
                }
            }
            Self::ToggleCacheMark | Self::RenameTool | Self::ToolResult { .. } => {
                for site in sites {
                    match (self, &mut site.kind) {
                        (Self::ToggleCacheMark, SiteKind::Cacheable { is_marked }) => {
                            *is_marked = !*is_marked
                        }
                        (Self::RenameTool, SiteKind::Tool { version, .. }) => *version += 1,
                        (Self::ToolResult { words }, SiteKind::Tool { result_words, .. }) => {
                            *result_words = *words;
                        }
                        _ => {}
                    }
                }
            }
            Self::Rename { test, name } => tests[test % test_count].name = Some(name),
            Self::MoveSuite => project.folder += 1,
            Self::Insert { at, ref test } => tests.insert(at % (test_count + 1), test.clone()),
            Self::Remove { test } => drop(tests.remove(test % test_count)),
            Self::GainCall { test, call } => tests[test % test_count].calls.push(call),
            Self::LoseCall { test } => drop(tests[test % test_count].calls.pop()),
        }
    }
}
