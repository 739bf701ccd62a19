//! A scenario in a test that a `spendgate` command has started. Its `gate` then does what that command asks.

use std::fmt::Display;

use spendgate_core::budget::{Caps, Selection, Spend};
use spendgate_core::judge::{conclude, left_to_the_command};
use spendgate_core::report::Skipped;

use super::Scenario;
use super::in_process::InProcess;
use super::job::{Answer, Job, JobFolder, Task};
use crate::project::{LoadedScenario, Project, RunOptions};
use crate::{Breaker, Error, Report, RunReport, Session, workflow};

impl Scenario {
    /// The report of a call that the command has no use for, and that therefore runs nothing.
    pub(super) fn left_out(&self, folder: &JobFolder) -> Result<Report, Error> {
        if self.project.root == folder.job()?.root {
            folder.answer(&self.name, &Answer::NotGated)?;
        }
        Ok(self.skipped())
    }

    fn skipped(&self) -> Report {
        left_to_the_command(Skipped::new(&self.name, "the spendgate command did not ask for this"))
    }

    pub(super) async fn obey<T, E: Display>(
        &self,
        folder: &JobFolder,
        agent: impl AsyncFn(Session) -> Result<T, E>,
    ) -> Result<Report, Error> {
        let job = folder.job()?;
        let answer = match self.take(folder, &job) {
            Ok(false) => return Ok(self.skipped()),
            Ok(true) => {
                self.answer(folder, &job, &InProcess { agent, jobs: job.jobs, command: Some(folder) }).await
            }
            Err(error) => Err(error),
        };
        let answer = answer.unwrap_or_else(|error| Answer::Failed(error.to_string()));
        folder.answer(&self.name, &answer)?;
        match answer {
            Answer::Judged(runs) => Ok(conclude(runs, Vec::new())),
            Answer::Failed(why) => Err(Error::new(why)),
            Answer::Skipped(_) | Answer::Elsewhere(_) | Answer::NotGated => Ok(self.skipped()),
        }
    }

    /// Whether this call is the one that answers for the scenario.
    fn take(&self, folder: &JobFolder, job: &Job) -> Result<bool, Error> {
        let (name, root) = (&self.name, &self.project.root);
        if folder.is_interrupted() || (!job.names.is_empty() && !job.names.contains(name)) {
            return Ok(false);
        }
        if *root != job.root {
            if let Ok(inner) = root.strip_prefix(&job.root) {
                folder.answer(name, &Answer::Elsewhere(inner.to_owned()))?;
            }
            return Ok(false);
        }
        if self.project.scenario(name)?.command.is_some() {
            return Ok(false);
        }
        if folder.claim(name)? {
            return Ok(true);
        }
        Err(Error::new(format!(
            "`gate` is called twice on the scenario {name}; give each call a scenario of its own, or leave a test out with `test_command` in spendgate.toml"
        )))
    }

    async fn answer(
        &self,
        folder: &JobFolder,
        job: &Job,
        executor: &impl workflow::Executor,
    ) -> Result<Answer, Error> {
        let loaded = self.loaded_for(job)?;
        let is_scripted = loaded.scenario.script.is_some();
        if let Some(why) = loaded.why_skipped(job.live && matches!(job.task, Task::Refresh { .. })) {
            return Ok(Answer::Skipped(why));
        }
        let mut options = RunOptions { live: job.live && !is_scripted, ..self.options.clone() };
        if job.caps == Caps::default() || job.live != options.live {
            return self.work(&job.task, executor, &loaded, options).await.map(Answer::Judged);
        }
        // The caps are over all the tests, so those take turns, and each starts from what the others have spent.
        let _turn = folder.take_turn().await?;
        let unknown =
            || Error::new("a test died while it was spending, so the caps cannot be kept; run it again");
        let breaker = Breaker::explicit(job.caps, "from the command line");
        breaker.lock().settle(Spend::default(), folder.spent()?.ok_or_else(unknown)?);
        folder.set_spent(None)?;
        options.second_breaker = options.breaker.replace(breaker.clone());
        let runs = self.work(&job.task, executor, &loaded, options).await;
        folder.set_spent(Some(breaker.lock().used()))?;
        runs.map(Answer::Judged)
    }

    fn loaded_for(&self, job: &Job) -> Result<LoadedScenario, Error> {
        let mut loaded = self.with_checks(match job.task {
            Task::Refresh { .. } => self.project.load_to_refresh(&self.name, job.live)?,
            _ => self.project.load(&self.name)?,
        });
        if let Task::Gate { against: Some(against), .. } = &job.task {
            loaded.hold_to(&Project::at(&against.root)?, &against.reference)?;
        }
        loaded.selection = Selection::Patterns(job.cases.clone());
        (loaded.advises, loaded.scenario.is_commanded) = (job.advises, true);
        Ok(loaded)
    }

    async fn work(
        &self,
        task: &Task,
        executor: &impl workflow::Executor,
        loaded: &LoadedScenario,
        options: RunOptions,
    ) -> Result<Vec<RunReport>, Error> {
        match *task {
            Task::Gate { runs, only_stale, .. } => {
                let options = RunOptions { only_stale, in_rounds: runs.is_none(), ..options };
                let mut reports = workflow::gate(executor, loaded, &options, runs.unwrap_or(1)).await?;
                reports.iter_mut().for_each(|report| report.notes.extend(loaded.notes.clone()));
                Ok(reports)
            }
            Task::Refresh { runs, only_stale, ref storing } => {
                self.store(executor, loaded, (&RunOptions { only_stale, ..options }, runs), storing).await
            }
            Task::Chaos(ref job) => workflow::chaos(executor, loaded, &options, job).await,
        }
    }
}
