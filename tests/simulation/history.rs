//! A project and all that happens to it, made from a seed.

use std::fmt;

use rand::{RngExt, SeedableRng};

use crate::edit::Edit;
use crate::project::{Project, Random, Runner, SiteKind, Supply, Trait, pick};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct History {
    pub(crate) project: Project,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Edit(Edit),
    /// The stored files become those of the main branch.
    Merge,
    Gate {
        against_main: bool,
        accident: Option<Accident>,
    },
    /// A gate, then the command that it advises, and then a gate again.
    FollowAdvice {
        against_main: bool,
    },
    Refresh(Refresh),
    /// Both read the stored files before either writes.
    TwoRefreshes(Refresh, Refresh),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Refresh {
    pub(crate) mode: Mode,
    pub(crate) accident: Option<Accident>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Free,
    Live,
    OnlyStale,
}

/// What goes wrong during one command. A test's index is taken modulo the number of tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Accident {
    SkippedTest(usize),
    /// The module of this test skips itself as it is imported.
    SkippedModule(usize),
    FailingTest {
        test: usize,
        after_calls: usize,
    },
    DeadWorker {
        test: usize,
        after_calls: usize,
    },
    /// The provider answers this many of the test's requests with an error.
    ProviderError {
        test: usize,
        times: usize,
    },
    /// The tool has no key on this machine, and hands its error to the model.
    BrokenTool,
    MaxRequests(u64),
    TimeoutSeconds(u64),
    /// The client gives up on a reply sooner than the slow ones come.
    ImpatientClient,
}

impl Accident {
    fn generate(random: &mut Random, project: &Project, is_live: bool) -> Self {
        let (test, after_calls) = (random.random_range(0..12), random.random_range(0..3));
        let mut choices =
            vec![Self::FailingTest { test, after_calls }, Self::TimeoutSeconds(random.random_range(1..8))];
        if let Runner::Plugin { .. } = project.runner {
            choices.extend([
                Self::SkippedTest(test),
                Self::SkippedModule(test),
                Self::DeadWorker { test, after_calls },
            ]);
        }
        if is_live {
            let error = Self::ProviderError { test, times: pick(random, &[1, 99]) };
            choices.extend([error, error, Self::MaxRequests(random.random_range(1..6))]);
        } else if project.sites.iter().any(|site| matches!(site.kind, SiteKind::Tool { .. })) {
            choices.extend([Self::BrokenTool; 3]);
        }
        pick(random, &choices)
    }
}

impl Refresh {
    fn generate(random: &mut Random, project: &Project, modes: &[Mode], odds_of_accident: f64) -> Self {
        let mode = pick(random, modes);
        let has_accident = random.random_bool(odds_of_accident);
        Self { mode, accident: has_accident.then(|| Accident::generate(random, project, mode != Mode::Free)) }
    }
}

impl History {
    pub(crate) fn generate(seed: u64) -> Self {
        let (random, supply) = (&mut Random::seed_from_u64(seed), &mut Supply::new());
        let start = Project::generate(random, supply);
        let first = Refresh::generate(random, &start, &[Mode::Live], 0.15);
        let mut steps = vec![Step::Refresh(first)];
        if first.accident.is_some() {
            steps.push(Step::Refresh(Refresh { mode: Mode::OnlyStale, accident: None }));
        }
        let mut project = start.clone();
        for pull_request in 0..pick(random, &[1, 1, 1, 2]) {
            if pull_request == 0 || random.random_bool(0.5) {
                steps.push(Step::Merge);
            }
            for _ in 0..pick(random, &[0, 1, 1, 1, 1, 2, 2, 3]) {
                for edit in Edit::generate(random, supply, &project) {
                    edit.apply(&mut project);
                    steps.push(Step::Edit(edit));
                }
            }
            steps.extend(commands(random, &project));
        }
        let mut history = Self { project: start, steps };
        history.add_surroundings(random);
        history
    }

    /// Adds secrets, time and another host. They are drawn last, so that a seed's edits and commands do not depend on them.
    fn add_surroundings(&mut self, random: &mut Random) {
        let odds = [
            (Trait::RepeatsSecret, 0.1),
            (Trait::HasSlowReplies, 0.1),
            (Trait::StatesTimeout, 0.3),
            (Trait::FetchesPages, 0.2),
        ];
        let traits = odds.into_iter().filter(|(_, odds)| random.random_bool(*odds));
        self.project.traits.extend(traits.map(|(name, _)| name));
        let odds_of_impatience = if self.project.has(Trait::HasSlowReplies) { 0.5 } else { 0.02 };
        if random.random_bool(odds_of_impatience) {
            self.steps.push(Step::Gate { against_main: false, accident: Some(Accident::ImpatientClient) });
        }
    }
}

/// The commands that one pull request meets.
fn commands(random: &mut Random, project: &Project) -> Vec<Step> {
    const MODES: [Mode; 5] = [Mode::Free, Mode::Free, Mode::Live, Mode::OnlyStale, Mode::OnlyStale];
    let against_main = random.random_bool(0.5);
    let gate = Step::Gate { against_main, accident: None };
    match random.random_range(0..10) {
        0 => vec![gate],
        1..3 => vec![Step::Gate { against_main, accident: Some(Accident::generate(random, project, false)) }],
        3..5 => vec![Step::FollowAdvice { against_main }],
        5 => vec![Step::FollowAdvice { against_main }, Step::Gate { against_main: true, accident: None }],
        6..9 => vec![Step::Refresh(Refresh::generate(random, project, &MODES, 0.65)), gate],
        _ => {
            let [first, second] = [0.3, 0.6].map(|odds| Refresh::generate(random, project, &MODES, odds));
            vec![Step::TwoRefreshes(first, second), gate]
        }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Project { runner, sites, tests, on_error, traits, limits, .. } = &self.project;
        writeln!(f, "  {runner:?}, on an error {on_error:?}, {traits:?}, {limits:?}")?;
        sites.iter().try_for_each(|site| writeln!(f, "  {site:?}"))?;
        tests.iter().try_for_each(|test| writeln!(f, "  {test:?}"))?;
        self.steps.iter().zip(1..).try_for_each(|(step, number)| writeln!(f, "  {number}. {step:?}"))
    }
}
