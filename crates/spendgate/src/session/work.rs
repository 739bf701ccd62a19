//! Tells an agent's work from its sleep, in the wait between a failed attempt and the next.
//!
//! A busy machine stretches the work unevenly, which would pass for backoff with jitter.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Session, State};

/// For each of the agent's threads by its id, how long it has run or been ready to run.
pub type BusyTimes = HashMap<u32, Duration>;

pub(super) type BusyClock = Arc<dyn Fn() -> BusyTimes + Send + Sync>;

impl Session {
    /// Only under faults do the waits decide anything.
    pub(super) fn busy_clock(&self) -> Option<BusyClock> {
        self.plan().chaos.as_ref().and_then(|_| self.timing().busy_clock.clone())
    }
}

impl State {
    pub(super) fn begin_wait(&mut self, failed: usize, clock: &BusyClock) {
        let record = self.builder.record(failed);
        self.busy_at_failure.insert((record.kind, record.call), clock());
    }

    pub(super) fn end_wait(&mut self, again: usize, clock: &BusyClock) {
        let record = self.builder.record_mut(again);
        if let Some(before) = self.busy_at_failure.remove(&(record.kind, record.call)) {
            record.work_in_wait = least_work(&before, &clock());
        }
    }
}

/// The thread that resends is one of those that ran, so it has worked for at least as long as the idlest of them.
fn least_work(before: &BusyTimes, after: &BusyTimes) -> Duration {
    let worked =
        after.iter().map(|(id, busy)| busy.saturating_sub(before.get(id).copied().unwrap_or_default()));
    worked.filter(|work| !work.is_zero()).min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_thread_is_not_taken_for_the_one_that_slept() {
        let times =
            |ms: &[u64]| BusyTimes::from_iter((1..).zip(ms.iter().copied().map(Duration::from_millis)));
        for (before, after, least) in [
            (&[10][..], &[70][..], 60),
            (&[10, 500], &[70, 500], 60),
            (&[10, 500], &[12, 900], 2),
            (&[10], &[12, 300], 2),
            (&[], &[], 0),
        ] {
            assert_eq!(least_work(&times(before), &times(after)), Duration::from_millis(least), "{after:?}");
        }
    }
}
