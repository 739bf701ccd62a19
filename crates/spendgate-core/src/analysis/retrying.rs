//! The attempts at one call: how many retry layers made them, and whether they were polite.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::budget::Scenario;
use crate::ledger::{FailureKind, FaultKind, Record};

/// This many retries are taken to have no end. The number is above the default of every known client.
const ENDLESS: usize = 15;
/// A wait this long is the agent's choice, and not a busy machine's doing.
const LONG_WAIT: Duration = Duration::from_secs(8);
/// A wait of fewer seconds than this is next to none.
const TINY: f64 = 0.05;

/// What the waits at one call show in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reading {
    /// They grow, beyond doubt.
    Plain,
    /// No check would object to them, but a delay may have made them look better than they are.
    Close,
    /// They do not grow, or they start again as those of a second layer do.
    Flawed,
}

/// The attempts at one call, in order.
#[derive(Debug)]
pub struct Attempts<'a>(Vec<&'a Record>);

impl<'a> Attempts<'a> {
    pub(crate) fn among(records: &'a [Record], indexes: &[usize]) -> Self {
        Self(indexes.iter().map(|&index| &records[index]).collect())
    }

    /// Collects all attempts at the call that `record` belongs to.
    pub fn at(records: &'a [Record], record: &Record) -> Self {
        Self(records.iter().filter(|other| (other.kind, other.call) == (record.kind, record.call)).collect())
    }

    /// Counts the retries. An attempt after a repeated tool call does not count, since the agent cannot know that
    /// it was a fault. Nor does a restart.
    pub(crate) fn retries(&self) -> usize {
        let unknowing =
            |attempt: &Record| matches!(attempt.fault, Some(FaultKind::RepeatToolCall | FaultKind::Kill));
        self.0.windows(2).filter(|pair| pair[1].retry && !unknowing(pair[0])).count()
    }

    /// Returns each attempt that another followed, with that other.
    fn pairs(&self) -> impl DoubleEndedIterator<Item = (&Record, &Record)> {
        self.0.windows(2).map(|pair| (pair[0], pair[1]))
    }

    /// Returns each attempt that another followed, and the wait between them.
    fn waits(&self) -> impl DoubleEndedIterator<Item = (&Record, Duration)> {
        self.pairs().map(|(failed, again)| (failed, again.wait_after(failed)))
    }

    /// Returns whether a provider billed an attempt that had to be made again.
    pub(crate) fn cost_money(&self) -> bool {
        self.waits().any(|(attempt, _)| attempt.was_billed())
    }

    /// Returns the attempts at each model. A fallback starts its count and its waits afresh, and is no second layer.
    fn at_each_model(&self) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &attempt in &self.0 {
            groups.entry((&attempt.upstream, &attempt.request.model)).or_default().push(attempt);
        }
        groups.into_values().map(Self)
    }

    /// If one retry layer wraps another, returns how many attempts the inner one makes. That shows where an SDK's
    /// own count starts again, or else where the waits do.
    pub(crate) fn inner_layer(&self) -> Option<usize> {
        self.at_each_model().find_map(|attempts| {
            let restart = attempts.0.windows(2).position(|pair| pair[0].sdk_retry && !pair[1].sdk_retry);
            restart.map(|index| index + 1).or_else(|| period(&pauses(attempts.pairs())))
        })
    }

    /// Returns whether each wait was as long as it was asked to be, and the others grew.
    fn wait_well(&self) -> bool {
        let free = self.pairs().filter(|(attempt, _)| asked_wait(attempt).is_none());
        self.waits().all(|(attempt, wait)| asked_wait(attempt).is_none_or(|asked| obeys(wait, asked)))
            && !lacks_backoff(&pauses(free))
    }

    /// Returns whether one layer made the attempts, waited as it should, and spent nothing.
    fn are_polite(&self) -> bool {
        !self.cost_money()
            && self.inner_layer().is_none()
            && self.at_each_model().all(|attempts| attempts.wait_well())
    }

    /// Returns whether these retries only earn a warning, however far they are over the default limit.
    pub(crate) fn are_tolerated(&self, scenario: &Scenario) -> bool {
        !scenario.limits_retries() && self.retries() < ENDLESS && self.are_polite()
    }

    /// Returns what the waits show. `None` if no check rests on their lengths.
    pub(super) fn read_waits(&self, scenario: &Scenario) -> Option<Reading> {
        let is_a_storm = scenario.most_retries().is_some_and(|most| self.retries() as f64 > most);
        let is_judged_by_its_waits = is_a_storm && !scenario.limits_retries() && !self.cost_money();
        let read = |attempts: Self| {
            let counts = |(failed, again): &(&Record, &Record)| match is_judged_by_its_waits {
                true => asked_wait(failed).is_none(),
                false => again.retry && needs_backoff(failed, again),
            };
            let waits = pauses(attempts.pairs().filter(counts));
            let is_flawed = lacks_backoff(&waits) || (is_judged_by_its_waits && period(&waits).is_some());
            let unflawed = if plainly_grow(&waits) { Reading::Plain } else { Reading::Close };
            (waits.len() > 1).then_some(if is_flawed { Reading::Flawed } else { unflawed })
        };
        self.at_each_model().filter_map(read).max()
    }

    /// Returns whether more attempts would show nothing new. `fault_lasts` says that none of them can succeed.
    pub fn have_shown_enough(&self, scenario: &Scenario, fault_lasts: bool) -> bool {
        let Some(allowed) = scenario.most_retries().map(|most| most as usize) else { return false };
        let (retries, room) = (self.retries(), 2 * (allowed + 1));
        if retries <= allowed {
            return false;
        }
        let is_slow = fault_lasts && self.waits().next_back().is_some_and(|(_, wait)| wait >= LONG_WAIT);
        // Polite retries get the room to come to their end, and nested ones to show their product.
        let is_open = self.are_tolerated(scenario) || self.inner_layer().is_some();
        is_slow || retries >= if is_open { room.max(ENDLESS) } else { room }
    }

    /// Returns whether an agent that has been `idle` since the last attempt may still be waiting on purpose.
    pub(crate) fn explain_a_wait(&self, idle: Duration) -> bool {
        let failure = self.0.last().and_then(|last| last.failure.as_ref());
        let Some(failure) = failure.filter(|failure| failure.kind != FailureKind::Cancelled) else {
            return false;
        };
        let grown = self.waits().map(|(_, wait)| 4 * wait).max();
        grown.max(failure.retry_after.map(|asked| 2 * asked)).is_some_and(|longest| idle <= longest)
    }
}

fn asked_wait(attempt: &Record) -> Option<Duration> {
    attempt.failure.as_ref()?.retry_after
}

/// Returns whether the agent had to choose a wait between a failed attempt and the next.
pub(crate) fn needs_backoff(failed: &Record, again: &Record) -> bool {
    use FailureKind::{Overloaded, RateLimit, Server, Unreachable};
    let is_transient =
        [RateLimit, Overloaded, Server, Unreachable].into_iter().any(|kind| failed.failed_with(kind));
    is_transient && asked_wait(failed).is_none() && !again.sdk_retry
}

/// Returns the seconds that the agent chose to wait between each of these failed attempts and the next. That leaves
/// out its work, unless the waits plainly grow or are plainly fixed, since an event loop works while it waits.
pub(crate) fn pauses<'r>(pairs: impl Iterator<Item = (&'r Record, &'r Record)>) -> Vec<f64> {
    let seconds = |(failed, again): (&Record, &Record)| {
        let wait = again.wait_after(failed);
        (wait.as_secs_f64(), wait.saturating_sub(again.work_in_wait).as_secs_f64())
    };
    let (waits, sleeps): (Vec<_>, Vec<_>) = pairs.map(seconds).unzip();
    if plainly_grow(&waits) || lacks_backoff(&waits) { waits } else { sleeps }
}

/// Returns whether the waits grow by more than a busy machine is likely to have added to them.
fn plainly_grow(waits: &[f64]) -> bool {
    let [first, .., last] = *waits else { return false };
    first >= TINY && last > 1.4 * first && last - first > 0.12
}

/// Returns whether a wait was as long as asked, allowing for timers that fire a little early.
pub(crate) fn obeys(waited: Duration, asked: Duration) -> bool {
    waited + Duration::from_millis(2) >= asked.mul_f64(0.95)
}

/// Returns whether the waits fail to grow. Jitter can make any one wait shorter than the last, so only waits that
/// are tiny or all alike count.
pub(crate) fn lacks_backoff(waits: &[f64]) -> bool {
    /// What a busy machine adds to a wait.
    const NOISE: f64 = 0.025;
    let [first, .., last] = *waits else { return false };
    let (least, most) =
        waits.iter().fold((f64::MAX, 0.0_f64), |(least, most), &wait| (least.min(wait), most.max(wait)));
    let grows = last - first > (0.5 * (first - NOISE)).max(0.008);
    let alike = most - least <= NOISE.max(most * if waits.len() > 2 { 0.15 } else { 0.05 });
    !grows && (most < TINY || alike)
}

/// Returns the number of attempts after which growing waits start again, every time. The wait between two rounds is
/// the outer layer's.
fn period(waits: &[f64]) -> Option<usize> {
    let near = |a: f64, b: f64| (a - b).abs() <= 0.3 * a.max(b);
    (3..waits.len()).find(|&period| {
        let (first, peak) = (waits[0], waits[period - 2]);
        let mut later = (period..waits.len()).filter(|index| index % period != period - 1);
        peak > 1.45 * first
            && peak - first > 0.02
            && later.all(|index| near(waits[index], waits[index % period]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiny_or_fixed_waits_lack_backoff_and_jittered_ones_do_not() {
        for waits in [&[0.001, 0.003][..], &[0.5, 0.502], &[0.2, 0.22], &[1.0, 1.1, 1.02]] {
            assert!(lacks_backoff(waits), "{waits:?}");
        }
        for waits in [&[0.0][..], &[0.011, 0.021], &[0.036, 0.048], &[0.4, 0.3, 1.7], &[0.45, 0.2]] {
            assert!(!lacks_backoff(waits), "{waits:?}");
        }
    }

    #[test]
    fn waits_that_start_again_show_a_second_layer() {
        for (waits, inner) in [
            (&[0.15, 0.3, 0.0, 0.15, 0.3, 0.0, 0.16, 0.3][..], Some(3)),
            (&[0.1, 0.2, 0.4, 1.0, 0.1, 0.2, 0.4], Some(4)),
            (&[0.2, 0.4, 0.8, 1.6, 3.2], None),
            (&[0.5, 1.0, 2.0, 2.0, 2.0, 2.0], None),
            (&[1.0; 8], None),
            (&[0.3, 0.9, 0.2, 3.1, 0.4, 7.0], None),
        ] {
            assert_eq!(period(waits), inner, "{waits:?}");
        }
    }
}
