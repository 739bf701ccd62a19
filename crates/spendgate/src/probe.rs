//! What the layers of one stack learn of each other from `poll_ready`, which passes through them all.

use std::cell::Cell;

use crate::Session;

const BESIDE_A_SESSION: &str = "a session's layer is in one stack with a ChaosLayer, and cannot tell what its faults \
                                cost; give the faults to `SessionBuilder::inject` or `Scenario::inject` instead";

tokio::task_local! {
    static STACK: Cell<Stack>;
}

/// What injects faults on one side of a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Faults {
    chaos_layers: u8,
    sessions: u8,
    /// For the side below a layer, this says that another layer already meters the faults.
    are_taken: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) above: Faults,
    pub(crate) below: Faults,
}

impl Faults {
    pub(crate) const OF_A_CHAOS_LAYER: Self = Self { chaos_layers: 1, sessions: 0, are_taken: false };
    pub(crate) const OF_A_METER: Self = Self { chaos_layers: 0, sessions: 0, are_taken: true };

    pub(crate) fn any(self) -> bool {
        self.chaos_layers > 0 || self.sessions > 0
    }

    fn and(self, other: Self) -> Self {
        Self {
            chaos_layers: self.chaos_layers.saturating_add(other.chaos_layers),
            sessions: self.sessions.saturating_add(other.sessions),
            are_taken: self.are_taken || other.are_taken,
        }
    }

    /// Returns the side with more faults. Where a layer polls several services, the one with the most speaks for all.
    fn or(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |faults| {
            (faults.chaos_layers.saturating_add(faults.sessions), faults.are_taken)
        })
    }
}

/// Runs the `poll_ready` of a layer that adds `own`.
pub(crate) fn probe<T>(own: Faults, poll_ready: impl FnOnce() -> T) -> (T, Stack) {
    let above = STACK.try_with(|stack| stack.get().above).unwrap_or_default();
    let inner = Cell::new(Stack { above: above.and(own), ..Stack::default() });
    let (ready, below) = STACK.sync_scope(inner, || (poll_ready(), STACK.with(Cell::get).below));
    // A meter with no faults below it has taken none.
    let passed_up = if below.any() || own.any() { below.and(own) } else { below };
    let _ = STACK.try_with(|stack| stack.update(|known| Stack { below: known.below.or(passed_up), ..known }));
    (ready, Stack { above, below })
}

impl Session {
    /// Runs the `poll_ready` of one of this session's layers.
    pub(crate) fn probe<T>(&self, poll_ready: impl FnOnce() -> T) -> T {
        let own = Faults { sessions: self.chaos().is_some().into(), ..Faults::OF_A_METER };
        let (ready, Stack { above, below }) = probe(own, poll_ready);
        if above.chaos_layers > 0 || below.chaos_layers > 0 {
            self.set_config_error(BESIDE_A_SESSION);
        }
        ready
    }
}
