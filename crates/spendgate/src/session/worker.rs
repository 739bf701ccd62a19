//! What a plugin tells a session of the tests that it runs, and what it is told to do.

use spendgate_core::budget::{OUTSIDE, Outcome};

use super::Session;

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
        }
        let (stored, selection) = (&cases.sources.recordings, &cases.sources.selection);
        let is_chosen = |name: &&String| *name != OUTSIDE && selection.has(name);
        // A chosen case that is no test may be a row within any of them.
        let is_within_a_test = stored.keys().filter(is_chosen).any(|name| !cases.outcomes.contains_key(name));
        let left_out = tests.into_iter().filter(|(name, _)| !is_within_a_test && !selection.has(name));
        left_out.map(|(_, given)| given).collect()
    }

    /// `None` starts the work of a shared fixture. Says whether the case is to be left out.
    pub fn start(&self, case: Option<&str>, inside: Option<&str>) -> bool {
        let Some(mut cases) = self.0.cases() else { return false };
        let [case, inside] = [case, inside].map(|name| name.map(|name| self.0.case_name(name)));
        cases.outcomes.extend(case.clone().map(|name| (name, Outcome::Unfinished)));
        let is_left_out = case.as_ref().is_some_and(|name| !cases.sources.selection.has(name));
        cases.running.start(self.0.worker, case, inside);
        is_left_out
    }

    /// Whether a case has been turned away for having no recording, so that its failure means nothing.
    pub fn must_skip(&self, case: &str) -> bool {
        self.0.cases().is_some_and(|cases| cases.has_refused(&self.0.case_name(case)))
    }

    pub fn end(&self, case: Option<&str>, outcome: Outcome) {
        let Some(mut cases) = self.0.cases() else { return };
        let case = case.map(|name| self.0.case_name(name));
        cases.running.end(self.0.worker, case.as_deref());
        let outcome = match outcome {
            Outcome::Failed(why) => {
                let why = self.0.state().scrubber.scrub(&why);
                Outcome::Failed(spendgate_core::util::text::excerpt(
                    why.lines().next().unwrap_or_default(),
                    200,
                ))
            }
            other => other,
        };
        cases.outcomes.extend(case.map(|name| (name, outcome)));
    }
}
