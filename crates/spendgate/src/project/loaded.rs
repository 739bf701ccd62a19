//! A scenario with all that it is run from and judged by.

use std::sync::Arc;

use jiff::Timestamp;
use spendgate_core::CustomCheck;
use spendgate_core::budget::{Baseline, Caps, Purpose, Scenario};
use spendgate_core::judge::Judge;
use spendgate_core::replay::{Recording, Script};

use super::{Project, RunOptions, pair};
use crate::session::Replies;

use crate::{Breaker, Error, Session};

#[derive(Clone, Debug)]
pub struct LoadedScenario {
    pub name: String,
    pub scenario: Scenario,
    pub baseline: Option<Baseline>,
    pub project: Project,
    /// What a reader of its report should know of how it was put together.
    pub notes: Vec<String>,
    /// The checks that a Rust test brought along.
    pub(crate) custom_checks: Vec<CustomCheck>,
    /// The stored text, and how it reads in the project's root.
    recording: Option<(Arc<str>, Arc<Recording>)>,
    script: Option<Arc<Script>>,
}

impl Project {
    pub fn load(&self, name: &str) -> Result<LoadedScenario, Error> {
        let mut loaded = self.load_without_baseline(name)?;
        let Some((mut baseline, recording)) = self.load_pair(name)? else { return Ok(loaded) };
        if let Some(text) = recording.filter(|_| loaded.script.is_none()) {
            let recording = loaded.read_recording(&text, &self.root.to_string_lossy())?;
            baseline = baseline.simulated_again(&recording, &self.prices);
            loaded.recording = Some((text.into(), recording));
        }
        Ok(LoadedScenario { baseline: Some(baseline), ..loaded })
    }

    /// A scenario's baseline, with its figures worked out again from the recording where that is its own.
    pub fn simulated_baseline(&self, name: &str, folder: &str) -> Result<Option<Baseline>, Error> {
        let pair = self.load_pair(name).ok().flatten();
        match pair.and_then(|(baseline, text)| Some((baseline, Recording::parse(&text?, folder).ok()?))) {
            Some((baseline, recording)) => Ok(Some(baseline.simulated_again(&recording, &self.prices))),
            None => self.baseline(name),
        }
    }

    /// A live refresh is the way out of a damaged recording, so it does not need to read the old one.
    pub fn load_to_refresh(&self, name: &str, live: bool) -> Result<LoadedScenario, Error> {
        let bare = self.load_without_baseline(name)?;
        match (&bare.script, live) {
            (Some(_), true) => Err(Error::new(format!(
                "{} has a `script`, which a live refresh cannot record; leave out --live, or remove `script`",
                Self::scenario_file(name)
            ))),
            (None, true) => {
                self.load(name).or_else(|_| Ok(LoadedScenario { baseline: self.baseline(name)?, ..bare }))
            }
            (_, false) => self.load(name),
        }
    }

    fn load_without_baseline(&self, name: &str) -> Result<LoadedScenario, Error> {
        let scenario = self.scenario(name)?;
        let script = scenario.script.as_ref().map(|file| {
            self.parse(file, Script::parse)?.map(Arc::new).ok_or_else(|| {
                let scenario = Self::scenario_file(name);
                Error::new(format!(
                    "{scenario}: the script {} does not exist; give its path from the project root",
                    file.display()
                ))
            })
        });
        let script = script.transpose()?;
        if script.is_some() && scenario.replay_tools == Some(true) {
            return Err(Error::new(format!(
                "{}: `replay_tools` needs a recording, and a scenario with a `script` has none; set it to false",
                Self::scenario_file(name)
            )));
        }
        Ok(LoadedScenario {
            name: name.to_owned(),
            scenario,
            baseline: None,
            project: self.clone(),
            notes: Vec::new(),
            custom_checks: Vec::new(),
            recording: None,
            script,
        })
    }
}

impl LoadedScenario {
    /// Whether it can run with no provider.
    pub fn can_play_back(&self) -> bool {
        self.script.is_some() || self.recording.is_some()
    }

    /// The dialect of each recorded request.
    pub fn dialects(&self) -> impl Iterator<Item = &str> {
        let requests = self.recording.iter().flat_map(|(_, recording)| recording.ledger().model_requests());
        requests.map(|record| record.request.dialect.as_str())
    }

    /// Prices are those of the baseline's date, so that a gate does not change with the calendar.
    pub fn judge(&self, purpose: Purpose, live: bool) -> Judge<'_> {
        let date = if purpose == Purpose::Refresh && live { now() } else { self.priced_at() };
        Judge::new(&self.name, &self.scenario, self.baseline.as_ref(), (&self.project.prices, date), purpose)
            .with_checks(&self.custom_checks)
    }

    /// The session of one run, for an agent that works in `folder`.
    pub fn session(&self, options: &RunOptions, folder: &str) -> Result<Session, Error> {
        let mut builder = self.project.session().schedule(options.chaos.clone(), &self.scenario);
        if let Some(load) = &options.load {
            builder = builder.load(load.clone(), &self.scenario);
        }
        let plan = &mut builder.plan;
        plan.replies = match (&self.script, &self.recording) {
            _ if options.live => Replies::Live,
            (Some(script), _) => Replies::Script(script.clone()),
            (_, Some((_, recording))) if folder == self.project.root.to_string_lossy() => {
                Replies::Replay(recording.clone())
            }
            (_, Some((text, _))) => Replies::Replay(self.read_recording(text, folder)?),
            (None, None) => {
                return Err(Error::new(format!(
                    "{} has no recording; make one with a live refresh",
                    self.name
                )));
            }
        };
        let mut caps = Caps::for_scenario(&self.scenario, self.baseline.as_ref(), options.live);
        if options.records && options.breaker.is_some() {
            // A new recording may be meant to be far larger, so caps that were asked for replace the derived ones.
            caps = Caps::for_scenario(&self.scenario, None, false);
        }
        let caps = options.load.as_ref().map_or(caps, |load| load.widen(caps));
        let own = Breaker::derived(caps, "that a run of this scenario has by default");
        plan.breakers = options.breaker.iter().cloned().chain([own]).collect();
        plan.records = options.records;
        plan.replays_tools = options.replays_tools || self.replays_tools();
        plan.masks = self.scenario.masks.clone();
        plan.priced_at = self.priced_at();
        plan.folder = folder.to_owned();
        Ok(builder.build())
    }

    /// Unless the scenario says, recorded MCP servers are replayed where nothing looks at what their tools do.
    fn replays_tools(&self) -> bool {
        let has_servers = self.recording.as_ref().is_some_and(|(_, recording)| {
            let ledger = recording.ledger();
            !ledger.mcp.exchanges.is_empty()
                || ledger.records.iter().any(|it| it.request.tool().is_some_and(|tool| tool.server.is_some()))
        });
        self.scenario.replay_tools.unwrap_or(has_servers && self.scenario.verify.is_none())
    }

    fn priced_at(&self) -> Timestamp {
        self.baseline.as_ref().map_or_else(now, |baseline| baseline.priced_at)
    }

    fn read_recording(&self, text: &str, folder: &str) -> Result<Arc<Recording>, Error> {
        Recording::parse(text, folder)
            .map(Arc::new)
            .map_err(|error| Error::in_file(pair::recording_file(&self.name), &error))
    }
}

/// Whole seconds keep stored files short.
fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}
