//! Makes one run of an agent that is a closure.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use spendgate_core::{Ending, Run};
use tokio::time::Instant;

use super::job::JobFolder;
use crate::project::{FileWatch, LoadedScenario, RunOptions};
use crate::workflow::Executor;
use crate::{Error, Session};

pub(super) struct InProcess<'a, A> {
    pub(super) agent: A,
    /// How many runs go at once, if the scenario says that they may overlap.
    pub(super) jobs: usize,
    /// The folder of the command that has started the test, through which it passes on a Ctrl-C.
    pub(super) command: Option<&'a JobFolder>,
}

impl<A> InProcess<'_, A> {
    /// For a test that no command has started.
    pub(super) fn alone(agent: A) -> Self {
        Self { agent, jobs: 1, command: None }
    }
}

async fn interruption(command: Option<&JobFolder>) {
    const POLL: Duration = Duration::from_millis(50);
    let Some(command) = command else { return std::future::pending().await };
    while !command.is_interrupted() {
        tokio::time::sleep(POLL).await;
    }
}

impl<T, E: Display, A: AsyncFn(Session) -> Result<T, E>> Executor for InProcess<'_, A> {
    async fn execute(&self, loaded: &LoadedScenario, options: RunOptions) -> Result<Run, Error> {
        let session = loaded.session(&options, &loaded.project.root.to_string_lossy())?;
        let files = FileWatch::start(loaded, &loaded.project.root)?;
        let (started, limit) = (Instant::now(), options.timeout(&loaded.scenario));
        let mut life = 1;
        let ending = loop {
            let agent = AssertUnwindSafe((self.agent)(session.clone())).catch_unwind();
            tokio::select! {
                biased;
                () = session.killed(life) => life += 1,
                // A replay has nothing to lose, and polling would slow it on a paused clock.
                () = interruption(self.command.filter(|_| options.live)) => break Ending::Interrupted,
                () = session.must_be_stopped() => break Ending::Stopped,
                () = tokio::time::sleep_until(started + limit) => break Ending::TimedOut(limit),
                outcome = agent => break match outcome {
                    Ok(Ok(_)) => Ending::Completed,
                    Ok(Err(error)) => Ending::Failed(format!("the agent failed: {error}")),
                    Err(_) => Ending::Failed("the agent panicked".into()),
                },
            }
        };
        let took = started.elapsed();
        if matches!(ending, Ending::Completed | Ending::Failed(_)) {
            session.wait_for_stragglers().await;
        }
        if let Some(why) = session.config_error() {
            return Err(why.clone());
        }
        Ok(Run { in_process: true, took, files: files.finish(), ..session.finish(ending).await })
    }

    fn jobs(&self, loaded: &LoadedScenario) -> usize {
        if loaded.scenario.parallel() { self.jobs } else { 1 }
    }

    fn is_interrupted(&self) -> bool {
        self.command.is_some_and(JobFolder::is_interrupted)
    }
}
