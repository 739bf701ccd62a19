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

    /// It is held to a baseline.
    pub(crate) fn is_gate(self) -> bool {
        self.purpose == Purpose::Gate
    }

    /// It is to become the baseline.
    pub(crate) fn is_refresh(self) -> bool {
        self.purpose == Purpose::Refresh
    }

    /// It has no default limits.
    pub(crate) fn only_meters(self) -> bool {
        matches!(self.purpose, Purpose::Meter | Purpose::Describe)
    }

    pub(crate) fn only_describes(self) -> bool {
        self.purpose == Purpose::Describe
    }

    /// spendgate passed its requests to a provider.
    pub(crate) fn is_live(self) -> bool {
        self.source == Source::Live
    }

    /// It was read from a file.
    pub(crate) fn is_imported(self) -> bool {
        self.source == Source::Import
    }

    /// A recording answered it.
    pub(crate) fn is_replay(self) -> bool {
        self.source == Source::Replay
    }

    /// A real model answered, now or in the past, so its figures differ from one run to the next.
    pub(crate) fn has_real_model(self) -> bool {
        self.is_live() || self.is_imported()
    }

    /// Faults were planned, whether or not any fired.
    pub(crate) fn is_under_chaos(self) -> bool {
        self.is_under_chaos
    }

    pub(crate) fn had_fault(self) -> bool {
        self.had_fault
    }

    /// After a fault it got a made-up reply, so its spend says nothing of what a real model would cost.
    pub(crate) fn is_guessing(self) -> bool {
        self.is_guessing
    }

    /// It must keep to its recording or script. After a fault an agent may rightly leave that path.
    pub(crate) fn must_follow_recording(self) -> bool {
        !self.has_real_model() && !self.had_fault
    }
}
