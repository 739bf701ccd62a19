//! Makes one run of an agent that is a closure.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use spendgate_core::{Ending, Run};
use tokio::time::Instant;

use crate::project::{FileWatch, LoadedScenario, RunOptions};
use crate::workflow::Executor;
use crate::{Error, Session};

pub(super) struct InProcess<A> {
    pub(super) agent: A,
    /// How many runs go at once, if the scenario says that they may overlap.
    pub(super) jobs: usize,
}

impl<T, E: Display, A: AsyncFn(Session) -> Result<T, E>> Executor for InProcess<A> {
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
}
