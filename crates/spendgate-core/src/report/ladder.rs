//! What a scenario costs as its history grows.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::analysis::Carrier;
use crate::budget::{Check, Verdict};
use crate::cost::{Metric, Metrics};
use crate::util::text;

/// A stress test: what a scenario costs as its history grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ladder {
    /// The model whose conversation got the added history.
    pub model: String,
    /// The context window in tokens: the one asked for, or else the model's. `None` if neither is known.
    pub window: Option<u64>,
    /// Who put the added history in the requests.
    pub carried_by: Carrier,
    /// One for each size of history, smallest first, from the run with none added.
    pub rungs: Vec<Rung>,
    /// The metric that growth is measured in: the cost, or the tokens where the cost is unknown.
    pub growth_of: Metric,
    /// The mean growth from the smallest history to the largest that fitted, where `1.0` is twice the spend
    /// for twice the history. `None` if fewer than two sizes can be compared.
    pub growth_per_doubling: Option<f64>,
    /// The first size of history, in tokens, at which too few live runs completed. `None` if there is none.
    pub quality_drops_at: Option<u64>,
}

/// The runs at one size of history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rung {
    /// The tokens of history that were added.
    pub history_tokens: u64,
    /// The worst of the runs' verdicts.
    pub verdict: Verdict,
    /// The check of the most serious finding. `None` if there is none, or if it is `unpriced`.
    pub check: Option<Check>,
    /// How many runs were made.
    pub runs: usize,
    /// How many of them completed.
    pub completed: usize,
    /// The share of them that completed, from 0 to 1. `None` unless they were live.
    pub completion_rate: Option<f64>,
    /// The figures of the run with the median tokens, among those that completed if any did.
    pub metrics: Metrics,
    /// How many of that run's requests were too large for the window.
    pub overflows: usize,
    /// The growth in spend per doubling since the rung before. `None` if the two cannot be compared.
    pub growth_per_doubling: Option<f64>,
}

impl Rung {
    /// The text under each of [`Ladder::HEADINGS`].
    #[doc(hidden)]
    pub fn cells(&self) -> [String; 9] {
        let shown =
            |metric: Metric| self.metrics.get(metric).map_or("unknown".into(), |value| metric.format(value));
        let outcome = match (self.verdict, self.check) {
            (Verdict::Pass, Some(check)) => format!("warn: {check}"),
            (verdict, Some(check)) => format!("{verdict}: {check}"),
            (verdict, None) => verdict.to_string(),
        };
        [
            text::thousands(self.history_tokens),
            shown(Metric::PeakContextTokens),
            shown(Metric::Requests),
            shown(Metric::TotalTokens),
            shown(Metric::CostUsd),
            self.growth_per_doubling.map(text::percent_change).unwrap_or_default(),
            if self.overflows > 0 { self.overflows.to_string() } else { String::new() },
            self.completion_rate.map(|_| format!("{} of {}", self.completed, self.runs)).unwrap_or_default(),
            outcome,
        ]
    }
}

impl Ladder {
    /// The headings of its table.
    #[doc(hidden)]
    pub const HEADINGS: [&'static str; 9] = [
        "history",
        "peak context",
        "requests",
        "tokens",
        "cost",
        "per doubling",
        "overflows",
        "completed",
        "",
    ];

    /// The conclusions to print below the table.
    #[doc(hidden)]
    pub fn conclusions(&self) -> Vec<String> {
        let what = if self.growth_of == Metric::CostUsd { "cost" } else { "tokens" };
        let growth = self.growth_per_doubling.map(|growth| {
            format!(
                "Each doubling of the history changes the {what} by {}, on average.",
                text::percent_change(growth)
            )
        });
        let quality = match self.quality_drops_at {
            Some(size) => format!("Quality first drops at {} tokens of history.", text::thousands(size)),
            None if self.rungs.iter().any(|rung| rung.completion_rate.is_some()) => {
                "Quality did not drop.".into()
            }
            None => "Only --live can show the completion rate, and where quality drops.".into(),
        };
        let window = self.window.map(|window| format!("The window is {} tokens.", text::thousands(window)));
        let carrier = (self.carried_by == Carrier::Proxy)
            .then(|| "The agent does not carry added text from turn to turn, so the history was put in its requests.".into());
        [growth, Some(quality), window, carrier].into_iter().flatten().collect()
    }
}
