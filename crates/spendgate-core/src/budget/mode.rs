//! The circumstances of a run that decide what it is held to.

use super::Run;
use crate::ledger::Source;

/// Why a run is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To show what a past run did. Nothing fails it, though a file with no call in it is inconclusive.
    Describe,
    /// Only what was written down is limited.
    Meter,
    Gate,
    /// The change is shown, and what matters is whether the run is fit to be stored.
    Refresh,
}

/// Why a run is judged, what answered it, and whether it was disturbed. The judge and its checks ask this alone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    purpose: Purpose,
    source: Source,
    is_under_chaos: bool,
    had_fault: bool,
    is_guessing: bool,
}

impl Mode {
    pub(crate) fn of(run: &Run, purpose: Purpose) -> Self {
        Self {
            purpose,
            source: run.source,
            is_under_chaos: run.chaos.is_some(),
            had_fault: run.had_fault(),
            is_guessing: run.chaos.is_some() && run.had_fault() && run.got_synthetic_reply(),
        }
    }

    /// Whether the run is compared with a baseline.
    pub(crate) fn is_gate(self) -> bool {
        self.purpose == Purpose::Gate
    }

    /// Whether the run is to become the baseline.
    pub(crate) fn is_refresh(self) -> bool {
        self.purpose == Purpose::Refresh
    }

    /// Whether the run has no default limits.
    pub(crate) fn only_meters(self) -> bool {
        matches!(self.purpose, Purpose::Meter | Purpose::Describe)
    }

    pub(crate) fn only_describes(self) -> bool {
        self.purpose == Purpose::Describe
    }

    /// Whether the run's requests went to a provider.
    pub(crate) fn is_live(self) -> bool {
        self.source == Source::Live
    }

    /// Whether the run was read from a file.
    pub(crate) fn is_imported(self) -> bool {
        self.source == Source::Import
    }

    /// Whether a recording answered the run.
    pub(crate) fn is_replay(self) -> bool {
        self.source == Source::Replay
    }

    /// Whether a real model answered, now or in the past. If so, figures differ from one run to the next.
    pub(crate) fn has_real_model(self) -> bool {
        self.is_live() || self.is_imported()
    }

    /// Whether faults were planned, even if none fired.
    pub(crate) fn is_under_chaos(self) -> bool {
        self.is_under_chaos
    }

    pub(crate) fn had_fault(self) -> bool {
        self.had_fault
    }

    /// Whether the run got a synthetic reply after a fault. If so, its spend is not what a real model would cost.
    pub(crate) fn is_guessing(self) -> bool {
        self.is_guessing
    }

    /// Whether the run must follow its recording or script. After a fault, an agent may rightly leave it.
    pub(crate) fn must_follow_recording(self) -> bool {
        !self.has_real_model() && !self.had_fault
    }
}
