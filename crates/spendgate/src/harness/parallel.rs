//! A sweep on every core: each thread makes one shard of it.

use std::fmt::Display;

use spendgate_core::judge::{as_shard, merge};
use spendgate_core::report::Shard;

use super::Scenario;
use crate::workflow::ChaosJob;
use crate::{Error, Report, Session};

impl Scenario {
    /// The [sweep](Self::sweep) on every core, each with a paused clock of its own. It blocks until all are done, and needs
    /// the `test-util` feature.
    ///
    /// Runs overlap, so the agent must share no state between them. A live sweep is refused, since a paused clock
    /// does not wait for a provider.
    ///
    /// ```
    /// # use spendgate::{Scenario, Script, Session};
    /// # use tower::{Layer, ServiceExt};
    #[doc = include_str!("../example.md")]
    /// # let agent = async |session: Session| {
    /// #     let response = session.model_layer().layer(http_client).oneshot(chat_request()).await?;
    /// #     http_body_util::BodyExt::collect(response.into_body()).await
    /// # };
    /// let report = Scenario::new("greeting")?.replies(Script::new().text("Hi.")).par_sweep(agent)?;
    /// assert!(report.runs.len() > 20);
    /// # Ok(())
    /// # }
    /// ```
    pub fn par_sweep<T, E: Display>(
        &self,
        agent: impl AsyncFn(Session) -> Result<T, E> + Sync,
    ) -> Result<Report, Error> {
        if self.options.live {
            return Err(Error::new("`par_sweep` pauses the clock, which a live run needs; use `sweep`"));
        }
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let sweep = |shard: Shard| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
            let runtime = runtime
                .map_err(|error| Error::new(format!("cannot start a runtime: {error}")).caused_by(error))?;
            let job = ChaosJob { sweep: true, shard: Some(shard), ..ChaosJob::default() };
            Ok(as_shard(runtime.block_on(self.under(job, &agent))?, shard, true))
        };
        let parts: Result<Vec<Report>, Error> = std::thread::scope(|scope| {
            let threads =
                Vec::from_iter((1..=count).map(|index| scope.spawn(move || sweep(Shard::new(index, count)))));
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        Ok(merge(parts?))
    }
}
