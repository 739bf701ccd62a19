//! What a project has stored, for the commands that read it and run nothing.

use std::collections::HashSet;
use std::sync::Arc;

use spendgate_core::budget::{Baseline, Purpose, Scenario};
use spendgate_core::judge::{CalledTools, Judge};
use spendgate_core::replay::Recording;

use super::{Project, pair};
use crate::Error;

impl Project {
    /// A scenario's baseline with its requests, as they read in `folder`. For a suite, the total of its cases.
    pub fn stored(&self, name: &str, folder: &str) -> Result<Option<Baseline>, Error> {
        if let Some(suite) = self.suite(name, folder)? {
            let date = suite.0.values().map(|case| case.recording.recorded_at()).max().unwrap_or_default();
            let scenario = Scenario::default();
            return Ok(Some(
                Judge::new(name, &scenario, None, (&self.prices, date), Purpose::Gate).total_of(&suite),
            ));
        }
        let Some((baseline, text)) = self.load_pair(name)? else { return Ok(None) };
        let recording = text.map(|text| Recording::parse(&text, folder)).transpose();
        let recording = recording.map_err(|error| Error::in_file(pair::recording_file(name), &error))?;
        let mut baseline = self.explained(name, baseline, recording.as_ref(), folder);
        // Format 1 does not hold the changed requests that it accepted, and the recorded ones are the nearest.
        baseline.requests = baseline.requests.or(recording.map(|it| it.shared_ledger()));
        Ok(Some(baseline))
    }

    pub fn called_tools(&self) -> CalledTools {
        let project = self.clone();
        CalledTools(Arc::new(move |tool| {
            project.called.get_or_init(|| project.read_called_tools()).contains(tool)
        }))
    }

    /// A damaged scenario is left out here, and reported when it is run.
    fn read_called_tools(&self) -> HashSet<String> {
        let mut tools = HashSet::new();
        for name in self.scenario_names().unwrap_or_default() {
            let Ok(Some(baseline)) = self.stored(&name, &self.root.to_string_lossy()) else { continue };
            tools.extend(baseline.requests.iter().flat_map(|it| it.called_tools()).map(str::to_owned));
        }
        tools
    }
}
