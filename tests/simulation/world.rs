//! Plays a history, and keeps its own account of what has been paid for and stored.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use spendgate::{Error, RunReport, Verdict};
use tempfile::TempDir;

use crate::agent::Transcript;
use crate::engine::{self, SCENARIO};
use crate::executor::Command;
use crate::history::{Accident, History, Mode, Refresh, Step};
use crate::invariants::{self, Violation};
use crate::limits::{Limits, Over};
use crate::model::{Model, Stamp};
use crate::project::{Project, Runner};
use crate::provider::Payment;
use crate::truth::{self, Case};

/// The text of each baseline and recording, by its path in the project.
pub(crate) type Files = BTreeMap<PathBuf, String>;

/// How often each situation arose, which shows that the invariants had something to check.
pub(crate) type Tally = BTreeMap<String, u64>;

pub(crate) struct World {
    pub(crate) project: Project,
    pub(crate) limits: Limits,
    /// The cases of the project as it is now.
    pub(crate) cases: Vec<Case>,
    /// Each case as it was when a refresh last stored it.
    pub(crate) stored: Vec<Case>,
    pub(crate) stored_on_main: Vec<Case>,
    pub(crate) files: Files,
    folder: TempDir,
}

/// What one command was seen to do.
pub(crate) struct Observed {
    pub(crate) report: RunReport,
    pub(crate) accident: Option<Accident>,
    /// For each of the project's cases, what it did in the command's last run, if it started.
    pub(crate) transcripts: Vec<Option<Transcript>>,
    pub(crate) payments: Vec<Payment>,
    /// The requests that the search service got.
    pub(crate) fetches: usize,
    /// The last run came to its end, and no test failed.
    pub(crate) has_passed: bool,
    /// A worker died in the middle of a test.
    pub(crate) has_died: bool,
}

impl Observed {
    pub(crate) fn has_paid_for(&self, case: &Case) -> bool {
        self.payments.iter().any(|paid| paid.case == case.name)
    }
}

/// Why a history ends before its last step.
pub(crate) enum Stop {
    Violation(Violation),
    /// A case was stored with the reply to the question that it asked before. From then on, no replay can know its cost.
    AcceptedChangedQuestion,
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Violation::new("a command could not run", error.to_string()).into()
    }
}

/// Checks the invariants after each step, and returns the first that is broken.
pub(crate) async fn play(history: &History, tally: &mut Tally) -> Result<(), Violation> {
    let mut world = World::new(history.project.clone());
    for (step, number) in history.steps.iter().zip(1..) {
        match world.take(step, tally).await {
            Ok(()) => {}
            Err(Stop::AcceptedChangedQuestion) => {
                count(tally, "history ended by a changed question".into());
                break;
            }
            Err(Stop::Violation(violation)) => return Err(violation.at_step(number)),
        }
    }
    Ok(())
}

pub(crate) fn count(tally: &mut Tally, situation: String) {
    *tally.entry(situation).or_default() += 1;
}

pub(crate) fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().expect("a folder")).unwrap();
    fs::write(path, text).unwrap();
}

impl World {
    pub(crate) fn new(project: Project) -> Self {
        let cases = truth::cases_of(&project);
        // A refresh flushes every file that it writes, which is slow on a disk.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let limits = Limits::new(&project, &cases);
        let (stored, stored_on_main, files) = (Vec::new(), Vec::new(), Files::new());
        let world = Self { project, limits, cases, stored, stored_on_main, files, folder };
        world.check_out(&world.root());
        world.check_out(&world.main());
        world
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    pub(crate) fn main(&self) -> PathBuf {
        self.folder.path().join("main")
    }

    fn check_out(&self, root: &Path) {
        write(&root.join("spendgate.toml"), &Model::ALL.map(Model::price_table).concat());
        write(&root.join(format!("budgets/{SCENARIO}.toml")), &self.limits.scenario_file());
        self.files.iter().for_each(|(path, text)| write(&root.join(path), text));
    }

    /// Makes the stored files those of the main branch.
    pub(crate) fn merge(&mut self) {
        self.files = self.read_files();
        fs::remove_dir_all(self.main()).unwrap();
        self.check_out(&self.main());
        self.stored_on_main.clone_from(&self.stored);
    }

    fn read_files(&self) -> Files {
        let (root, mut files) = (self.root(), Files::new());
        let mut paths = vec![root.join("budgets/baselines"), root.join("budgets/recordings")];
        while let Some(path) = paths.pop() {
            if let Ok(entries) = fs::read_dir(&path) {
                paths.extend(entries.map(|entry| entry.unwrap().path()));
            } else if let Ok(text) = fs::read_to_string(&path) {
                files.insert(path.strip_prefix(&root).unwrap().to_owned(), text);
            }
        }
        files
    }

    async fn take(&mut self, step: &Step, tally: &mut Tally) -> Result<(), Stop> {
        match *step {
            Step::Edit(ref edit) => {
                edit.apply(&mut self.project);
                self.cases = truth::cases_of(&self.project);
            }
            Step::Merge => self.merge(),
            Step::Gate { against_main, accident } => drop(self.gate(against_main, accident, tally).await?),
            Step::FollowAdvice { against_main } => self.follow_advice(against_main, tally).await?,
            Step::Refresh(refresh) => {
                let observed = self.refresh(refresh, None).await?;
                self.settle(&[(refresh.mode, &observed)], tally)?;
            }
            Step::TwoRefreshes(first, second) => {
                let (one, other) =
                    tokio::join!(self.refresh_beside_another(first), self.refresh_beside_another(second));
                let finished = Vec::from_iter([one?, other?].into_iter().flatten());
                self.settle(
                    &Vec::from_iter(finished.iter().map(|(mode, observed)| (*mode, observed))),
                    tally,
                )?;
            }
        }
        Ok(())
    }

    async fn gate(
        &self,
        against_main: bool,
        accident: Option<Accident>,
        tally: &mut Tally,
    ) -> Result<Observed, Stop> {
        let command = Command::new(&self.project, accident);
        let main = against_main.then(|| self.main());
        let observed = self.observe(engine::gate(&self.root(), main.as_deref(), &command).await?, &command);
        count(tally, format!("gate: {}", observed.report.verdict));
        invariants::check_gate(self, &observed, against_main)
            .map_err(|broken| broken.with(&observed.report))?;
        Ok(observed)
    }

    async fn refresh(&self, refresh: Refresh, max_cost: Option<f64>) -> Result<Observed, Error> {
        let command = Command::new(&self.project, refresh.accident);
        Ok(self.observe(engine::refresh(&self.root(), refresh.mode, max_cost, &command).await?, &command))
    }

    /// A refresh that has paid for nothing may give way to the other.
    async fn refresh_beside_another(&self, refresh: Refresh) -> Result<Option<(Mode, Observed)>, Error> {
        let command = Command::new(&self.project, refresh.accident);
        match engine::refresh(&self.root(), refresh.mode, None, &command).await {
            Err(_) if command.provider.payments().is_empty() => Ok(None),
            report => Ok(Some((refresh.mode, self.observe(report?, &command)))),
        }
    }

    async fn follow_advice(&mut self, against_main: bool, tally: &mut Tally) -> Result<(), Stop> {
        let gate = self.gate(against_main, None, tally).await?;
        let Some(advice) = invariants::Advice::of(&gate.report) else { return Ok(()) };
        count(tally, format!("advice: {:?}", advice.mode));
        let refresh = self.refresh(Refresh { mode: advice.mode, accident: None }, advice.max_cost).await?;
        let must_settle = invariants::check_advice(self, &advice, &gate, &refresh)
            .map_err(|broken| broken.with(&gate.report).with(&refresh.report))?;
        self.settle(&[(advice.mode, &refresh)], tally)?;
        let again = self.gate(false, None, tally).await?;
        if must_settle {
            invariants::check_settled(&advice, &again)
                .map_err(|broken| broken.with(&gate.report).with(&again.report))?;
        }
        Ok(())
    }

    fn observe(&self, report: RunReport, command: &Command<'_>) -> Observed {
        let (mut by_name, mut payments) = (command.transcripts(), command.provider.payments());
        if self.project.runner == Runner::NoCases {
            by_name = [(String::new(), command.whole_transcript())].into();
            payments.iter_mut().for_each(|payment| payment.case.clear());
        }
        let transcripts = self.cases.iter().map(|case| by_name.remove(&case.name)).collect();
        Observed {
            report,
            accident: command.accident,
            transcripts,
            payments,
            fetches: command.service.requests(),
            has_passed: command.has_passed.get(),
            has_died: command.has_died.get(),
        }
    }

    /// Brings the account of what is stored up to date, after one refresh or two at once.
    fn settle(&mut self, refreshes: &[(Mode, &Observed)], tally: &mut Tally) -> Result<(), Stop> {
        let before = std::mem::take(&mut self.files);
        self.files = self.read_files();
        let with_reports =
            |broken: Violation| refreshes.iter().fold(broken, |broken, (_, seen)| broken.with(&seen.report));
        for (mode, observed) in refreshes {
            count(tally, format!("refresh {mode:?}: {}", observed.report.verdict));
            invariants::check_refresh(self, *mode, observed).map_err(with_reports)?;
        }

        invariants::check_nothing_leaked(self)?;
        invariants::check_nothing_lost(self).map_err(with_reports)?;

        let earlier = truth::pair(&self.cases, &self.stored);
        let mut stored = Vec::new();
        let mut replaced = Vec::new();
        for (position, case) in self.cases.iter().enumerate() {
            let was_written = self.files_of(case).any(|(path, text)| before.get(path) != Some(text));
            let (mut is_stored, mut is_paid_for, mut part) = (false, false, None);
            for (_, observed) in refreshes {
                let Some(transcript) = &observed.transcripts[position] else { continue };
                if was_written && invariants::has_foreign_reply(transcript) && transcript.unanswered == 0 {
                    return Err(Stop::AcceptedChangedQuestion);
                }
                // One good set-up of a fixture is enough, though the transcript is that of one that went wrong.
                let has_good_set_up = case.name == self.project.index_name() && observed.has_paid_for(case);
                let is_whole = case.is_made_of(&transcript.exchanges) || (has_good_set_up && was_written);
                // Beside another refresh, one may store only what it has paid for.
                let is_due = self.must_store(position, observed)
                    && (refreshes.len() == 1 || observed.has_paid_for(case));
                // The files may be those of the other refresh.
                let mut stamps = transcript.exchanges.iter().filter_map(|exchange| exchange.stamp);
                let is_its_own = transcript.has_passed || stamps.all(|stamp| self.holds(stamp));
                let stores = is_whole && ((was_written && is_its_own) || is_due);
                // Without a plugin, a case that fails between two calls looks like one that has ended.
                if self.project.runner == Runner::Headers
                    && was_written
                    && observed.has_paid_for(case)
                    && transcript.unanswered == 0
                {
                    part = Some(Case::new(case.name.clone(), transcript.exchanges.clone()));
                }
                is_stored |= stores;
                is_paid_for |= stores && observed.has_paid_for(case) && !self.is_accepted_unpaid(case);
            }
            if is_stored {
                let recorded = match earlier[position] {
                    Some(old) if !is_paid_for => self.stored[old].recorded.clone(),
                    _ => case.recorded.clone(),
                };
                stored.push(Case { recorded, ..case.clone() });
                replaced.extend(earlier[position]);
            } else if let Some(part) = part {
                stored.push(part);
                replaced.extend(earlier[position]);
            }
        }
        for (position, old) in self.stored.iter().enumerate() {
            let has_files =
                self.files_of(old).next().is_some() && stored.iter().all(|new| new.name != old.name);
            let is_wanted = self.cases.iter().any(|case| case.shares_a_question(old));
            let is_set_aside = old.exchanges.iter().filter_map(|exchange| exchange.stamp).any(|stamp| {
                self.holds(stamp)
                    && stored.iter().flat_map(|new| &new.exchanges).all(|own| own.stamp != Some(stamp))
            });
            // A refresh that is disturbed may not be sure that a name is free.
            let is_left_over = has_files && (refreshes.len() > 1 || refreshes[0].1.accident.is_some());
            if !replaced.contains(&position) && (has_files || is_wanted) {
                stored.push(old.clone());
            } else if is_set_aside || is_left_over {
                stored.push(Case { name: format!("{} (set aside)", old.name), ..old.clone() });
            }
        }
        self.stored = stored;
        Ok(invariants::check_nothing_lost(self).map_err(with_reports)?)
    }

    /// Whether any stored file has this reply.
    pub(crate) fn holds(&self, stamp: Stamp) -> bool {
        let reply = stamp.to_string();
        self.files.values().any(|text| text.contains(&reply))
    }

    /// Whether a case's recording ends with requests that a refresh with no key has accepted.
    fn is_accepted_unpaid(&self, case: &Case) -> bool {
        self.files_of(case).any(|(baseline, _)| {
            let recording =
                baseline.to_string_lossy().replace("baselines", "recordings").replace(".toml", ".jsonl");
            self.files.get(Path::new(&recording)).is_some_and(|text| text.contains(r#"{"accepted":true}"#))
        })
    }

    /// The files that name a case: its baseline or, if it makes no call, the list of such tests.
    fn files_of(&self, case: &Case) -> impl Iterator<Item = (&PathBuf, &String)> {
        let line = format!("{}\"{}\"", if case.exchanges.is_empty() { "" } else { "case = " }, case.name);
        let is_whole = case.name.is_empty();
        self.files.iter().filter(move |(_, text)| is_whole || text.lines().any(|own| own == line))
    }

    /// Whether a refresh has to store a case that made all of its calls. It may store others too.
    fn must_store(&self, position: usize, observed: &Observed) -> bool {
        let (case, all) = (&self.cases[position], Vec::from_iter(&self.cases));
        if !observed.transcripts[position].as_ref().is_some_and(|transcript| transcript.has_passed) {
            return false;
        }
        if observed.report.verdict == Verdict::Pass {
            return true;
        }

        let is_over = match self.project.runner {
            Runner::NoCases => self.limits.absolute(&all, Over::Possibly).is_some(),
            _ => self.limits.is_case_over(case, &[case], Over::Possibly),
        };
        // Without a plugin, only the end of the whole command shows that a case has ended well.
        let is_known_to_pass = matches!(self.project.runner, Runner::Plugin { .. }) || observed.has_passed;
        observed.has_paid_for(case) && is_known_to_pass && !is_over
    }
}
