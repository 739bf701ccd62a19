//! The finding on a figure that has passed its growth limit, in a replay or in samples.

use crate::budget::{Bound, Check, Finding, Severity};
use crate::cost::Metric;

/// The advice for growth that may be intended.
pub(super) const ACCEPT: &str = "Bring it down, or have it accepted if the increase is intended.";

pub(super) struct Growth {
    pub(super) metric: Metric,
    pub(super) observed: f64,
    pub(super) allowed: f64,
    /// The baseline lacks an answer, so the task may always have cost this much.
    pub(super) is_from_a_floor: bool,
}

impl Growth {
    pub(super) fn finding(&self, message: String, fix: &str) -> Finding {
        if self.is_from_a_floor {
            let message = format!("{message}, but the baseline was recorded with a provider's error");
            let fix = "Record it again, and have that accepted.";
            return Finding::new(Check::UnknownFigure, Severity::Inconclusive, message, fix);
        }
        Finding::new(Check::OverLimit, Severity::Fail, message, fix)
            .measuring(self.observed, self.allowed)
            .past(Bound::Growth(self.metric))
    }
}
