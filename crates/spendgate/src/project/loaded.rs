//! A scenario with all that it is run from and judged by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use spendgate_core::budget::{Caps, OUTSIDE, Purpose, Scenario, Selection, Variables};
use spendgate_core::judge::Judge;
use spendgate_core::replay::{Recording, Script};
use spendgate_core::stored::{CaseReader, FaultBaseline, Suite};
use spendgate_core::util::{Scrubber, text};
use spendgate_core::{CustomCheck, Pricing};
use spendgate_wire::host::HostAnswer;

use super::stored::Damage;
use super::{Project, RunOptions};
use crate::session::{Routes, Sources, Tally};
use crate::{Breaker, Error, ErrorKind, Session};

#[derive(Clone, Debug)]
pub struct LoadedScenario {
    pub name: String,
    pub scenario: Scenario,
    /// The stored cases that answer its runs.
    pub(crate) suite: Arc<Suite>,
    /// The stored cases in the project's own files. Under `--against`, `suite` also has those that were deleted.
    pub(crate) own: Arc<Suite>,
    /// The stored cases of an earlier commit, which its runs are held to.
    pub(crate) earlier: Option<Arc<Suite>>,
    /// The baseline under faults that its runs are held to, and the one in the project's own files.
    pub(crate) faults: Option<Arc<FaultBaseline>>,
    pub(crate) own_faults: Option<Arc<FaultBaseline>>,
    pub selection: Selection,
    pub project: Project,
    /// What a reader of its report should know of how it was put together.
    pub notes: Vec<String>,
    /// Its reports are to list their savings.
    pub advises: bool,
    /// The checks that a Rust test brought along.
    pub(crate) custom_checks: Vec<CustomCheck>,
    script: Option<Arc<Script>>,
    routes: Arc<Routes>,
    /// The environment is read once for all the runs.
    scrubber: OnceLock<Scrubber>,
}

impl Project {
    pub fn load(&self, name: &str) -> Result<LoadedScenario, Error> {
        let loaded =
            self.load_with(name, CaseReader::new(&self.root.to_string_lossy()), Damage::IsAnError)?;
        let faults = self.fault_baseline(name)?;
        Ok(LoadedScenario { own_faults: faults.clone(), faults, ..loaded })
    }

    /// A live refresh is the way out of a damaged recording, so it does not need to read the old one.
    pub fn load_to_refresh(&self, name: &str, live: bool) -> Result<LoadedScenario, Error> {
        let damage = if live { Damage::IsLeftOut } else { Damage::IsAnError };
        let loaded = self.load_with(name, CaseReader::for_a_refresh(&self.root.to_string_lossy()), damage)?;
        // Likewise, a refresh with --chaos is the way out of a damaged baseline under faults.
        Ok(LoadedScenario { own_faults: Damage::IsLeftOut.apply(self.fault_baseline(name))?, ..loaded })
    }

    fn load_with(&self, name: &str, reader: CaseReader<'_>, damage: Damage) -> Result<LoadedScenario, Error> {
        let mut scenario = self.scenario(name)?;
        scenario.volumes = self
            .parse(Self::VOLUMES_FILE, spendgate_core::budget::Volumes::parse)?
            .unwrap_or_default()
            .into();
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
        let suite = Arc::new(self.read_stored(name, reader, damage)?);
        Ok(LoadedScenario {
            name: name.to_owned(),
            scenario,
            own: suite.clone(),
            suite,
            earlier: None,
            faults: None,
            own_faults: None,
            selection: Selection::default(),
            project: self.clone(),
            notes: Vec::new(),
            advises: false,
            custom_checks: Vec::new(),
            script,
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

    pub fn has_baseline(&self) -> bool {
        !self.suite.is_empty()
    }

    /// Whether it is stored as one unnamed case, so that the cases which its runs name are ignored.
    pub fn is_whole(&self) -> bool {
        self.suite.is_whole
    }

    /// Why a command leaves it out, if it does. `records` says that the command is a live refresh.
    pub fn why_skipped(&self, records: bool) -> Option<String> {
        let chooses_cases = matches!(&self.selection, Selection::Patterns(patterns) if !patterns.is_empty());
        if records && self.script.is_some() {
            Some(
                "it has a script, which a live refresh cannot record; leave out --live, or remove the script"
                    .into(),
            )
        } else {
            (chooses_cases && self.is_whole())
                .then(|| "it is stored whole, so --case cannot choose from it".into())
        }
    }

    /// Holds it to the baselines, rules and prices of an earlier commit, so that a change cannot raise or remove its
    /// own.
    pub fn hold_to(&mut self, earlier: &Project, reference: &str) -> Result<(), Error> {
        self.compare_with(earlier, reference)?;
        let (then, now) = (&earlier.settings, &self.project.settings);
        if then.prices != now.prices || then.models != now.models {
            self.notes.push(format!(
                "[prices] has been changed, and the prices in {reference} still apply. Merge new ones first."
            ));
        }
        self.project.prices = earlier.prices.clone();
        if !earlier.scenario_names()?.contains(&self.name) {
            return Ok(());
        }
        let earlier = earlier.with_stored_budgets(&self.name).map_err(|error| error.within(reference))?;
        if self.scenario.command.is_none() && earlier.in_code.budgets != self.project.in_code.budgets {
            self.notes.push(format!(
                "The test's budget is not the one that {reference} has stored, which still applies. A refresh stores it."
            ));
        }
        let rules = earlier.scenario(&self.name).map_err(|error| error.within(reference))?;
        self.scenario = std::mem::take(&mut self.scenario).with_rules_of(rules);
        Ok(())
    }

    fn compare_with(&mut self, earlier: &Project, reference: &str) -> Result<(), Error> {
        let faults = earlier.fault_baseline(&self.name).map_err(|error| error.within(reference))?;
        if faults.is_some() && faults != self.own_faults {
            self.notes.push(format!(
                "The baseline under faults has been changed, and the one in {reference} still applies until a maintainer merges the change."
            ));
        }
        self.faults = faults.or(self.faults.take());
        let folder = self.project.root.to_string_lossy();
        let earlier = earlier
            .read_stored(&self.name, CaseReader::new(&folder).beside(&self.own), Damage::IsAnError)
            .map_err(|error| error.within(reference))?;
        if earlier.is_empty() {
            self.notes
                .push(format!("{reference} has no baseline of this scenario, so it is held to its own."));
            return Ok(());
        }
        let own = self.suite.clone();
        let has_changed = own.is_whole != earlier.is_whole
            || own
                .cases
                .iter()
                .any(|(name, case)| earlier.cases.get(name).is_some_and(|then| !case.has_files_of(then)));
        if has_changed && !own.is_empty() {
            self.notes.push(format!("The baseline has been changed, and the one in {reference} still applies until a maintainer merges the change."));
        }

        // Deleting a case's files, or all of them, does not take the case out of the comparison.
        if own.is_empty() || (own.is_whole && !earlier.is_whole) {
            self.suite = Arc::new(earlier.clone());
        } else if !earlier.is_whole {
            if let added @ 1.. = own.cases.keys().filter(|name| !earlier.cases.contains_key(*name)).count() {
                self.notes.push(format!(
                    "This change stores {} under names that {reference} does not have.",
                    text::count(added, "case")
                ));
            }
            self.suite = Arc::new(own.with_deleted_cases_of(&earlier, &self.scenario.masks));
        }
        // Nor does a script take the place of their recordings.
        if !earlier.is_whole && earlier.cases.values().any(|case| !case.recording.is_empty()) {
            self.script = None;
        }
        self.earlier = Some(Arc::new(earlier));
        Ok(())
    }

    /// The same scenario, answered from the earlier commit's recordings and from those of the `added` cases.
    pub(crate) fn with_earlier_recordings(&self, added: &[String]) -> Self {
        let mut suite = Suite::clone(self.earlier.as_ref().unwrap_or(&self.suite));
        for (name, case) in added.iter().filter_map(|name| self.suite.cases.get_key_value(name)) {
            suite.cases.entry(name.clone()).or_insert(case.clone());
        }
        Self { suite: Arc::new(suite), ..self.clone() }
    }

    /// The same scenario, with what is stored now.
    pub(crate) fn reloaded(&self) -> Result<Self, Error> {
        let folder = self.project.root.to_string_lossy();
        let suite =
            self.project.read_stored(&self.name, CaseReader::for_a_refresh(&folder), Damage::IsLeftOut)?;
        let suite = Arc::new(suite);
        Ok(Self { own: suite.clone(), suite, ..self.clone() })
    }

    /// The recordings that a replay would serve.
    fn recordings(&self) -> impl Iterator<Item = &Recording> {
        let recordings = self.suite.cases.values().map(|case| &*case.recording);
        recordings.filter(|recording| self.script.is_none() && !recording.is_empty())
    }

    /// The dialect of each recorded request.
    pub fn dialects(&self) -> impl Iterator<Item = &str> {
        let requests = self.recordings().flat_map(|recording| recording.ledger().model_requests());
        requests.map(|record| record.request.dialect.as_str())
    }

    /// The variables that held the keys of other hosts when those were recorded.
    pub fn host_key_variables(&self) -> BTreeSet<String> {
        let answers = self.recordings().flat_map(Recording::exchanges).filter_map(HostAnswer::of);
        answers.flat_map(|answer| answer.variables().clone()).filter(|name| is_a_variable(name)).collect()
    }

    /// The variables that the agent had when any of its cases was recorded, and whether every case tells that.
    pub fn recorded_variables(&self) -> (Variables, bool) {
        let each = || self.own.cases.values().map(|case| case.measured.variables.as_deref());
        let names = |of: fn(&Variables) -> &BTreeSet<String>| {
            each().flatten().flat_map(of).filter(|name| is_a_variable(name)).cloned().collect()
        };
        let all = Variables { keys: names(|it| &it.keys), base_urls: names(|it| &it.base_urls) };
        (all, self.scenario.script.is_none() && each().next().is_some() && each().all(|it| it.is_some()))
    }

    /// Work that a run would stop for, and that another thread can do while the agent starts: the first price
    /// decodes its provider's table, and the first text that is scrubbed compiles the patterns.
    pub fn warm_up(&self) -> impl FnOnce() + Send + 'static {
        let first = self.recordings().find_map(|recording| recording.ledger().model_requests().next());
        let (bill, prices) =
            (first.map(|record| record.bill.clone()).unwrap_or_default(), self.project.prices.clone());
        let date = self.priced_at();
        move || {
            prices.cost(&bill, date);
            Scrubber::default().scrub("");
        }
    }

    /// Prices are those of the baseline's date, so that a gate does not change with the calendar.
    pub fn judge(&self, purpose: Purpose, live: bool) -> Judge<'_> {
        let date = if purpose == Purpose::Refresh && live { now() } else { self.priced_at() };
        Judge::new(&self.name, &self.scenario, &self.project.prices, date, purpose)
            .with_stored(&self.suite)
            .against(self.earlier.as_deref())
            .with_checks(&self.custom_checks)
            .with_selection(&self.selection)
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
        if !options.live && !self.can_play_back() {
            return Err(Error::of(
                ErrorKind::NotFound,
                format!("{} has no recording; make one with a live refresh", self.name),
            ));
        }
        plan.replies = sources.of(OUTSIDE, Some(OUTSIDE));
        let mut caps = Caps::for_scenario(&self.scenario, self.usual_spend(options), options.live);
        if options.records && options.breaker.is_some() {
            // A new recording may be meant to be far larger, so caps that were asked for replace the derived ones.
            caps = Caps::default();
        }
        let caps = options.load.as_ref().map_or(caps, |load| load.widen(caps));
        let own = Breaker::derived(caps, "that a run of this scenario has by default");
        plan.breakers = options.breaker.iter().chain(&options.second_breaker).cloned().chain([own]).collect();
        (plan.is_live, plan.records) = (options.live, options.records);
        plan.replays_tools = options.replays_tools || self.replays_tools();
        plan.answers_at_once = options.answers_at_once;
        plan.runs_functions = !options.replays_tools && self.scenario.replay_tools.is_none();
        plan.from_cassettes = options.from_cassettes;
        plan.swaps.clone_from(&options.swaps);
        plan.host_guard = options.host_guard;
        plan.all_recordings = sources.recordings.values().cloned().collect();
        plan.masks = self.scenario.masks.clone();
        plan.priced_at = self.priced_at();
        plan.folder = folder.to_owned();
        plan.is_in_process = options.in_process;
        if options.in_process {
            (plan.tallies, plan.routes) = (vec![Tally::default()], Some(self.routes.clone()));
        }
        let session = builder.build_with((!self.is_whole() || options.starts_afresh).then_some(sources));
        if matches!(options.pairs.get(OUTSIDE), Some(Some(found)) if found.needs_own_questions) {
            session.state().builder.require_own_questions();
        }
        Ok(session)
    }

    /// The requests, tokens and dollars that a run is expected to spend, with what it has been quoted.
    fn usual_spend(&self, options: &RunOptions) -> [Option<f64>; 3] {
        let mut usual = self.suite.usual_spend();
        let quoted = options.rerecord.iter().flat_map(|plan| plan.likely);
        usual.iter_mut().zip(quoted).for_each(|(usual, quoted)| *usual = usual.map(|usual| usual + quoted));
        usual
    }

    fn sources(&self, options: &RunOptions, folder: &str) -> Result<Sources, Error> {
        let is_home = folder == self.project.root.to_string_lossy();
        let mut recordings = BTreeMap::new();
        for (name, case) in &self.suite.cases {
            let recording = if is_home { Ok(case.recording.clone()) } else { case.recording_in(folder) };
            recordings.insert(name.clone(), recording.map_err(|error| Error::in_file(name, &error))?);
        }
        Ok(Sources {
            recordings,
            script: if options.live { None } else { self.script.clone() },
            selection: self.selection.clone(),
            is_replay: !options.live,
            has_stored_cases: self.has_baseline() && !self.is_whole(),
            rerecord: options.rerecord.clone(),
            pairs: options.pairs.clone(),
            counts_fixtures_once: true,
        })
    }

    /// Unless the scenario says, recorded MCP servers are replayed where nothing looks at what their tools do.
    fn replays_tools(&self) -> bool {
        let has_servers = self.recordings().any(|recording| {
            let ledger = recording.ledger();
            !ledger.mcp.exchanges.is_empty()
                || ledger
                    .records
                    .iter()
                    .any(|record| record.request.tool().is_some_and(|tool| tool.server.is_some()))
        });
        self.scenario.replay_tools.unwrap_or(has_servers && self.scenario.verify.is_none())
    }

    pub(crate) fn pricing(&self) -> Pricing<'_> {
        Pricing { book: &self.project.prices, date: self.priced_at() }
    }

    fn priced_at(&self) -> Timestamp {
        self.earlier.as_ref().unwrap_or(&self.suite).priced_at().unwrap_or_else(now)
    }
}

/// Whole seconds keep stored files short.
fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

fn is_a_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}
