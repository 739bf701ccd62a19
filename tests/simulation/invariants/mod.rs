//! What must hold after every step. Each compares what spendgate said or did with the world's own account.
//!
//! 1. A pass means that the true cost is within the limits, and a fail that it is not.
//! 2. A case gets only replies that were given to its own question.
//! 3. No paid reply that a test can still use is lost.
//! 4. The command that a verdict advises settles it, for about the price quoted.
//! 5. An unchanged project that is fully recorded passes.
//! 6. No file holds a key, no agent gets a placeholder for one, and a replay reaches no other host.

mod advice;
mod refresh;
mod replies;
mod sides;
mod verdict;

pub(crate) use advice::{Advice, check_advice, check_settled};
pub(crate) use refresh::{check_nothing_leaked, check_nothing_lost, check_refresh};
pub(crate) use replies::has_foreign_reply;
use spendgate::RunReport;
pub(crate) use verdict::check_gate;

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    /// Failures of one kind are grouped, and the shrinker keeps the kind.
    pub(crate) kind: &'static str,
    pub(crate) detail: String,
}

type Checked = Result<(), Violation>;

impl Violation {
    pub(crate) fn new(kind: &'static str, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    pub(crate) fn with(self, report: &RunReport) -> Self {
        Self { detail: format!("{}\n{report}", self.detail), ..self }
    }

    pub(crate) fn at_step(self, number: usize) -> Self {
        Self { detail: format!("At step {number}: {}", self.detail), ..self }
    }
}

fn forbid(kind: &'static str, evidence: Option<String>) -> Checked {
    evidence.map_or(Ok(()), |detail| Err(Violation::new(kind, detail)))
}

fn require(holds: bool, kind: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(Violation::new(kind, kind)) }
}
