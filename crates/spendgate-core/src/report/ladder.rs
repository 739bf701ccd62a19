//! What a scenario costs as its history grows.

use serde::{Deserialize, Serialize};

use crate::analysis::Carrier;
use crate::budget::{Check, Verdict};
use crate::cost::{Metric, Metrics};
use crate::util::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ladder {
    pub model: String,
    /// The window that was asked for, or else the model's, if that is known.
    pub window: Option<u64>,
    pub carried_by: Carrier,
    /// Smallest first, from the run with no added history.
    pub rungs: Vec<Rung>,
    /// The cost, or the tokens where the cost is unknown.
    pub growth_of: Metric,
    /// From the smallest history to the largest that fitted. `1.0` is twice the spend for twice the history.
    pub growth_per_doubling: Option<f64>,
    /// The first size at which too few live runs completed.
    pub quality_drops_at: Option<u64>,
}

/// The runs at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rung {
    pub history_tokens: u64,
    pub verdict: Verdict,
    /// The most serious finding.
    pub check: Option<Check>,
    pub runs: usize,
    pub completed: usize,
    /// Only live runs can show it.
    pub completion_rate: Option<f64>,
    /// Of the completed run with the median spend.
    pub metrics: Metrics,
    /// That run's requests that were too large for the window.
    pub overflows: usize,
    /// Since the rung before.
    pub growth_per_doubling: Option<f64>,
}

impl Rung {
    /// The text under each of [`Ladder::HEADINGS`].
    #[doc(hidden)]
    pub fn cells(&self) -> [String; 9] {
        let shown =
            |metric: Metric| self.metrics.get(metric).map_or("unknown".into(), |it| metric.format(it));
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
    #[doc(hidden)]
    pub const HEADINGS: [&str; 9] = [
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

    /// What the table comes to, in sentences.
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
