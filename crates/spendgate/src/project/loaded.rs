//! A scenario with all that it is run from and judged by.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use spendgate_core::CustomCheck;
use spendgate_core::budget::{Baseline, Caps, OUTSIDE, Purpose, Scenario, Selection, Suite};
use spendgate_core::judge::Judge;
use spendgate_core::replay::{Recording, Script};
use spendgate_core::util::Scrubber;

use super::{Project, RunOptions, pair};
use crate::session::{Replies, Routes, Sources, Tally};

use crate::{Breaker, Error, ErrorKind, Session};

#[derive(Clone, Debug)]
pub struct LoadedScenario {
    pub name: String,
    pub scenario: Scenario,
    /// That of the whole run.
    pub baseline: Option<Baseline>,
    pub suite: Option<Arc<Suite>>,
    pub selection: Selection,
    pub project: Project,
    /// What a reader of its report should know of how it was put together.
    pub notes: Vec<String>,
    /// Its reports are to list their savings.
    pub advises: bool,
    /// The scenario with its own baseline, where it is held to another.
    pub refreshed: Option<Box<Self>>,
    /// The checks that a Rust test brought along.
    pub(crate) custom_checks: Vec<CustomCheck>,
    /// The stored text, and how it reads in the project's root.
    recording: Option<(Arc<str>, Arc<Recording>)>,
    script: Option<Arc<Script>>,
    ignores_cases: bool,
    routes: Arc<Routes>,
    /// The environment is read once for all the runs.
    scrubber: OnceLock<Scrubber>,
}

impl Project {
    pub fn load(&self, name: &str) -> Result<LoadedScenario, Error> {
        let mut loaded = self.load_without_baseline(name)?;
        let Some((baseline, recording)) = self.load_pair(name)? else {
            let suite = self.suite(name, &self.root.to_string_lossy())?;
            return Ok(LoadedScenario {
                suite: suite.filter(|_| loaded.script.is_none()).map(Arc::new),
                ..loaded
            });
        };
        if let Some(text) = recording.filter(|_| loaded.script.is_none()) {
            let recording = loaded.read_recording(&text, &self.root.to_string_lossy())?;
            loaded.recording = Some((text.into(), recording));
        }
        let recording = loaded.recording.as_ref().map(|(_, recording)| &**recording);
        let baseline = self.explained(name, baseline, recording, &self.root.to_string_lossy());
        Ok(LoadedScenario { baseline: Some(baseline), ..loaded })
    }

    /// A scenario's baseline, with its figures worked out again from the recording where that is its own.
    pub fn simulated_baseline(&self, name: &str, folder: &str) -> Result<Option<Baseline>, Error> {
        let text = self.load_pair(name).ok().flatten().and_then(|(_, text)| text);
        let recording = text.and_then(|text| Recording::parse(&text, folder).ok());
        Ok(self.baseline(name)?.map(|baseline| self.explained(name, baseline, recording.as_ref(), folder)))
    }

    /// A live refresh is the way out of a damaged recording, so it does not need to read the old one.
    pub fn load_to_refresh(&self, name: &str, live: bool) -> Result<LoadedScenario, Error> {
        let bare = self.load_without_baseline(name)?;
        match (&bare.script, live) {
            (Some(_), true) => Err(Error::new(format!(
                "{} has a `script`, which a live refresh cannot record; leave out --live, or remove `script`",
                Self::scenario_file(name)
            ))),
            (None, true) if self.has_cases(name)? => {
                Ok(LoadedScenario { suite: self.sound_part_of_suite(name)?.map(Arc::new), ..bare })
            }
            (None, true) => {
                self.load(name).or_else(|_| Ok(LoadedScenario { baseline: self.baseline(name)?, ..bare }))
            }
            (_, false) => self.load(name),
        }
    }

    fn load_without_baseline(&self, name: &str) -> Result<LoadedScenario, Error> {
        let mut scenario = self.scenario(name)?;
        if self.in_code.script.is_some() {
            scenario.script = Some("(in code)".into());
        }
        let script = scenario.script.as_ref().map(|file| {
            if let Some(script) = &self.in_code.script {
                return script.read().map(Arc::new);
            }
            self.parse(file, Script::parse)?.map(Arc::new).ok_or_else(|| {
                let scenario = Self::scenario_file(name);
                Error::of(
                    ErrorKind::NotFound,
                    format!(
                        "{scenario}: the script {} does not exist; give its path from the project root",
                        file.display()
                    ),
                )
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
            suite: None,
            selection: Selection::default(),
            project: self.clone(),
            notes: Vec::new(),
            advises: false,
            refreshed: None,
            custom_checks: Vec::new(),
            recording: None,
            script,
            ignores_cases: false,
            routes: Arc::default(),
            scrubber: OnceLock::new(),
        })
    }
}

impl LoadedScenario {
    /// Whether it can run with no provider.
    pub fn can_play_back(&self) -> bool {
        self.script.is_some() || self.has_recording()
    }

    pub(crate) fn has_recording(&self) -> bool {
        self.recordings().next().is_some()
    }

    /// Whether its runs are judged whole, whatever cases they name.
    pub fn is_whole(&self) -> bool {
        self.ignores_cases || self.script.is_some() || (self.suite.is_none() && self.baseline.is_some())
    }

    pub(crate) fn judge_whole(&mut self) {
        self.ignores_cases = true;
    }

    /// Holds it to these cases, in place of its own recording.
    pub fn hold_to(&mut self, suite: Suite) {
        (self.suite, self.baseline, self.recording, self.script) = (Some(Arc::new(suite)), None, None, None);
    }

    fn recordings(&self) -> impl Iterator<Item = &Recording> {
        let of_cases = self.suite.iter().flat_map(|suite| suite.0.values()).map(|case| &*case.recording);
        self.recording.iter().map(|(_, recording)| &**recording).chain(of_cases)
    }

    /// The dialect of each recorded request.
    pub fn dialects(&self) -> impl Iterator<Item = &str> {
        let requests = self.recordings().flat_map(|recording| recording.ledger().model_requests());
        requests.map(|record| record.request.dialect.as_str())
    }

    /// Work that a run would stop for, and that another thread can do while the agent starts: the first price
    /// decodes its provider's table, and the first text that is scrubbed compiles the patterns.
    pub fn warm_up(&self) -> impl FnOnce() + Send + 'static {
        let first = self.recordings().find_map(|it| it.ledger().model_requests().next());
        let (bill, prices) =
            (first.map(|it| it.bill.clone()).unwrap_or_default(), self.project.prices.clone());
        let date = self.priced_at();
        move || {
            prices.cost(&bill, date);
            Scrubber::default().scrub("");
        }
    }

    /// The baseline of the whole run, which for a suite is the total of its cases.
    pub fn total(&self) -> Option<Baseline> {
        self.suite
            .as_ref()
            .map(|suite| self.judge(Purpose::Gate, false).total_of(suite))
            .or(self.baseline.clone())
    }

    /// Prices are those of the baseline's date, so that a gate does not change with the calendar.
    pub fn judge(&self, purpose: Purpose, live: bool) -> Judge<'_> {
        let date = if purpose == Purpose::Refresh && live { now() } else { self.priced_at() };
        Judge::new(&self.name, &self.scenario, self.baseline.as_ref(), (&self.project.prices, date), purpose)
            .with_checks(&self.custom_checks)
            .with_cases(self.suite.as_deref(), &self.selection)
            .with_advice(self.advises.then(|| self.project.called_tools()))
    }

    /// The session of one run, for an agent that works in `folder`.
    pub fn session(&self, options: &RunOptions, folder: &str) -> Result<Session, Error> {
        let scrubber = options
            .scrubber
            .as_ref()
            .unwrap_or_else(|| self.scrubber.get_or_init(|| self.project.own_scrubber()));
        let mut builder =
            self.project.session_with(scrubber.clone()).schedule(options.chaos.clone(), &self.scenario);
        if let Some(load) = &options.load {
            builder = builder.load(load.clone());
        }
        let sources = self.sources(options, folder)?;
        let plan = &mut builder.plan;
        plan.replies = match &self.script {
            Some(script) if !options.live => Replies::Script(script.clone()),
            _ if options.live || self.has_recording() => sources.of(OUTSIDE, Some(OUTSIDE)),
            _ => {
                return Err(Error::of(
                    ErrorKind::NotFound,
                    format!("{} has no recording; make one with a live refresh", self.name),
                ));
            }
        };
        let mut caps = Caps::for_scenario(&self.scenario, self.total().as_ref(), options.live);
        if options.records && options.breaker.is_some() {
            // A new recording may be meant to be far larger, so caps that were asked for replace the derived ones.
            caps = Caps::default();
        }
        let caps = options.load.as_ref().map_or(caps, |load| load.widen(caps));
        let own = Breaker::derived(caps, "that a run of this scenario has by default");
        plan.breakers = options.breaker.iter().cloned().chain([own]).collect();
        (plan.is_live, plan.records) = (options.live, options.records);
        plan.replays_tools = options.replays_tools || self.replays_tools();
        plan.masks = self.scenario.masks.clone();
        plan.priced_at = self.priced_at();
        plan.folder = folder.to_owned();
        if options.in_process {
            (plan.tallies, plan.routes) = (vec![Tally::default()], Some(self.routes.clone()));
        }
        // Recording all of it again is how a scenario that was stored whole gets its cases.
        let starts_afresh = options.records && options.payment.is_none();
        Ok(builder.build_with((!self.is_whole() || starts_afresh).then_some(sources)))
    }

    /// A run with no cases is all outside them.
    fn sources(&self, options: &RunOptions, folder: &str) -> Result<Sources, Error> {
        let is_home = folder == self.project.root.to_string_lossy();
        let mut recordings = BTreeMap::new();
        for (name, case) in self.suite.iter().flat_map(|suite| &suite.0) {
            let recording = if is_home { Ok(case.recording.clone()) } else { case.recording_in(folder) };
            recordings.insert(name.clone(), recording.map_err(|error| Error::in_file(name, &error))?);
        }
        if let Some((text, recording)) =
            self.recording.as_ref().filter(|_| !options.live || options.payment.is_some())
        {
            let recording = if is_home { recording.clone() } else { self.read_recording(text, folder)? };
            recordings.insert(OUTSIDE.to_owned(), recording);
        }
        let (selection, payment) = (self.selection.clone(), options.payment.clone());
        Ok(Sources { recordings, selection, is_replay: !options.live, payment, counts_fixtures_once: true })
    }

    /// Unless the scenario says, recorded MCP servers are replayed where nothing looks at what their tools do.
    fn replays_tools(&self) -> bool {
        let has_servers = self.recordings().any(|recording| {
            let ledger = recording.ledger();
            !ledger.mcp.exchanges.is_empty()
                || ledger.records.iter().any(|it| it.request.tool().is_some_and(|tool| tool.server.is_some()))
        });
        self.scenario.replay_tools.unwrap_or(has_servers && self.scenario.verify.is_none())
    }

    fn priced_at(&self) -> Timestamp {
        let newest = || self.recordings().map(Recording::recorded_at).max();
        self.baseline.as_ref().map(|baseline| baseline.priced_at).or_else(newest).unwrap_or_else(now)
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
