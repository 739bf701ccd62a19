//! What a plugin tells a session of the tests that it runs, and what it is told to do.

use spendgate_core::Source;
use spendgate_core::budget::{Outcome, Selection, is_shared};
use spendgate_core::replay::may_lie_within;

use super::Session;
use super::running::Place;

/// One process that runs tests, one at a time. Where the run is judged whole, telling it anything does nothing.
#[derive(Clone, Debug)]
pub struct Worker(Session);

impl Worker {
    /// The worker with this number, which is 0 for the command itself.
    pub fn of(session: &Session, number: usize) -> Self {
        Self(Session { worker: number, ..session.clone() })
    }

    /// The session for this worker's requests.
    pub fn session(&self) -> Session {
        self.0.clone()
    }

    pub fn may_call_providers(&self) -> bool {
        (self.0.plan().is_live || self.0.source() == Source::Live) && !self.0.plan().from_cassettes
    }

    /// Keeps the credentials among these names and values out of all that the run stores and shows.
    pub fn learn_credentials(&self, values: &[(String, String)]) {
        let mut state = self.0.state();
        values.iter().for_each(|(name, value)| state.scrubber.add_if_credential(name, value));
    }

    /// Lets the session tell the agent's work from its sleep.
    pub fn measure_work(&self, clock: impl Fn() -> super::BusyTimes + Send + Sync + 'static) {
        self.0.timing().busy_clock = Some(std::sync::Arc::new(clock));
    }

    /// Takes note that no cassette answers a request of this case, and returns the name that the case is known by.
    pub fn leave_unanswered(&self, case: &str) -> String {
        let case = self.0.case_name(case);
        if let Some(mut cases) = self.0.cases() {
            cases.unanswered.insert(case.clone());
        }
        case
    }

    pub fn has_made_requests(&self, case: &str) -> bool {
        self.0.cases().is_some_and(|cases| cases.has_made_requests(case))
    }

    /// Has an unanswered case stored even with no call, so that a gate does not take it for a new test.
    pub fn keep_outgrown(&self, case: &str) {
        if let Some(mut cases) = self.0.cases() {
            cases.outgrown.insert(case.to_owned());
        }
    }

    /// Whether the run may become a recording.
    pub fn records(&self) -> bool {
        self.0.plan().records
    }

    /// The case that this worker is running, if it is one alone.
    pub fn running_case(&self) -> Option<String> {
        match self.0.cases()?.running.place(self.0.worker) {
            Place::Case(name) => Some(name.to_owned()),
            Place::Outside | Place::Unknown => None,
        }
    }

    /// Whether this is the case that the worker is running, alone.
    pub fn runs_only(&self, case: &str) -> bool {
        self.running_case() == Some(self.0.case_name(case))
    }

    /// The number of a new worker.
    pub fn add(&self) -> usize {
        self.0.cases().map_or(0, |mut cases| {
            cases.workers += 1;
            cases.workers
        })
    }

    /// Takes note of the tests that are to run, and returns those to leave out.
    pub fn collected(&self, tests: Vec<String>) -> Vec<String> {
        let Some(mut cases) = self.0.cases() else { return Vec::new() };
        let tests = Vec::from_iter(tests.into_iter().map(|given| (self.0.case_name(&given), given)));
        for (name, _) in &tests {
            cases.outcomes.entry(name.clone()).or_insert(Outcome::Unfinished);
            cases.collected.insert(name.clone());
        }
        let (stored, selection) = (&cases.sources.recordings, &cases.sources.selection);
        let is_chosen = |name: &&String| !is_shared(name) && selection.has(name);
        // A chosen case that is no test may be a row within any of them.
        let is_within_a_test = matches!(selection, Selection::Patterns(_))
            && stored.keys().filter(is_chosen).any(|name| !cases.outcomes.contains_key(name));
        let left_out =
            tests.into_iter().filter(|(name, _)| !is_within_a_test && cases.sources.leaves_out(name));
        left_out.map(|(_, given)| given).collect()
    }

    /// Takes note of tests that exist and will not run.
    pub fn deselected(&self, tests: &[String]) {
        let Some(mut cases) = self.0.cases() else { return };
        cases.outcomes.extend(tests.iter().map(|name| (self.0.case_name(name), Outcome::Skipped)));
    }

    /// Says whether the case is to be left out. `is_set_up` begins a shared fixture anew.
    pub fn start(&self, case: &str, inside: Option<&str>, is_set_up: bool) -> bool {
        let Some(mut cases) = self.0.cases() else { return false };
        let (case, inside) = (self.0.case_name(case), inside.map(|name| self.0.case_name(name)));
        cases.outcomes.insert(case.clone(), Outcome::Unfinished);
        if is_set_up {
            cases.set_ups.entry(case.clone()).or_default().push(self.0.worker);
        }
        if let Some(outer) = inside.clone().filter(|_| !is_shared(&case)) {
            cases.rows.entry(outer).or_default().push(case.clone());
        }
        let (stored, selection) = (&cases.sources.recordings, &cases.sources.selection);
        // An exact selection names the test of each row itself, but not every test that a subtest lies in.
        let is_searched = |name: &str| matches!(selection, Selection::Patterns(_)) || name.starts_with(&case);
        let is_chosen_within =
            |name: &String| may_lie_within(name, &case) && is_searched(name) && selection.has(name);
        let is_left_out =
            !is_shared(&case) && cases.sources.leaves_out(&case) && !stored.keys().any(is_chosen_within);
        cases.running.start(self.0.worker, case, inside);
        is_left_out
    }

    /// Whether a failure of the case means nothing, since it, a case within it or a fixture that it `uses` has been
    /// turned away for having no recording.
    pub fn must_skip(&self, case: &str, uses: &[String]) -> bool {
        let Some(cases) = self.0.cases() else { return false };
        let case = self.0.case_name(case);
        let rows = cases.rows.get(&case).into_iter().flatten().filter(|_| !is_shared(&case)).cloned();
        uses.iter()
            .map(|name| self.0.case_name(name))
            .chain(rows)
            .chain([case.clone()])
            .any(|name| cases.has_refused(&name) || cases.unanswered.contains(&name))
    }

    /// Takes note of a folder, a file or a block of tests. Unless it has passed, it may hold tests that did not run.
    pub fn end_group(&self, group: &str, outcome: Outcome, uses: &[String]) {
        let has_failed = matches!(outcome, Outcome::Failed(_));
        self.end(group, if has_failed { Outcome::Skipped } else { outcome.clone() }, &[]);
        if let Some(mut cases) = self.0.cases().filter(|_| outcome != Outcome::Passed) {
            cases.unproven_fixtures.extend(uses.iter().map(|name| self.0.case_name(name)));
        }
        if has_failed && !self.must_skip(group, uses) {
            // A name has one outcome, and this failure must not be taken for that of a test.
            self.end(&format!("{group} (outside its tests)"), outcome, &[]);
        }
    }

    pub fn end(&self, case: &str, outcome: Outcome, uses: &[String]) {
        let is_excused = outcome != Outcome::Passed && self.must_skip(case, uses);
        let Some(mut cases) = self.0.cases() else { return };
        let case = self.0.case_name(case);
        cases.running.end(self.0.worker, &case);
        let lacks_a_fixture = uses.iter().any(|name| cases.has_refused(&self.0.case_name(name)));
        let outcome = match outcome {
            // Its plugin is told to skip it. What it got before that is stored, as for any test that skips itself.
            _ if cases.unanswered.contains(&case) => Outcome::Skipped,
            _ if (is_excused || lacks_a_fixture) && !cases.has_refused(&case) => Outcome::Blocked,
            Outcome::Failed(why) => {
                let why = self.0.state().scrubber.scrub(&why);
                Outcome::Failed(spendgate_core::util::text::excerpt(
                    why.lines().next().unwrap_or_default(),
                    200,
                ))
            }
            other => other,
        };
        if outcome == Outcome::Passed && (!uses.is_empty() || cases.collected.contains(&case)) {
            cases.uses.insert(case.clone(), uses.iter().map(|name| self.0.case_name(name)).collect());
        }
        if outcome != Outcome::Passed {
            cases.unproven_fixtures.extend(uses.iter().map(|name| self.0.case_name(name)));
        }
        if matches!(outcome, Outcome::Failed(_)) && cases.sources.is_replay && self.0.has_refused_a_request()
        {
            cases.failed_after_a_refusal.insert(case.clone());
        }
        cases.outcomes.insert(case, outcome);
    }
}
