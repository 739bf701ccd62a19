//! What was spent in a sliding window of time.

use std::collections::VecDeque;
use std::time::Duration;

use super::Spend;

/// Spend leaves the window one slice at a time, so memory does not grow with the number of requests.
const SLICES: u32 = 60;

#[derive(Debug)]
pub(super) struct Window {
    pub(super) length: Duration,
    now: Duration,
    slices: VecDeque<Slice>,
}

#[derive(Debug, Default)]
pub(super) struct Slice {
    ends: Duration,
    pub(super) spent: Spend,
    pub(super) unseen: Spend,
}

impl Window {
    pub(super) fn new(length: Duration) -> Self {
        Self { length, now: Duration::ZERO, slices: VecDeque::new() }
    }

    /// The slice that takes what is spent now.
    pub(super) fn current(&mut self) -> &mut Slice {
        if self.slices.back().is_none_or(|last| last.ends <= self.now) {
            self.slices.push_back(Slice { ends: self.now + self.length / SLICES, ..Slice::default() });
        }
        self.slices.back_mut().expect("there is at least one slice")
    }

    /// Moves the window on to `now`, and returns the oldest slice if that has left it.
    pub(super) fn expired(&mut self, now: Duration) -> Option<Slice> {
        self.now = now;
        self.slices.pop_front_if(|first| first.ends.saturating_add(self.length) <= now)
    }
}
