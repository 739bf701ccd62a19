//! What the samples of a real model show.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::cost::Metric;
use crate::ledger::Usd;
use crate::util::text;

/// The cases that a real model answered, just now or when they were recorded again, beside their baselines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sampling {
    /// The figure that decides: the cost, unless that is unknown or has no limit.
    pub metric: Metric,
    /// How often all of the cases were run live. It is 0 for samples that were committed.
    pub rounds: usize,
    /// How many further runs were made of single cases.
    pub repeats: usize,
    /// The requests that this command sent to a provider.
    pub paid_requests: u64,
    /// What those cost. `None` if that is unknown.
    pub paid_usd: Option<Usd>,
    /// The change in the cases' total, as a share of their baseline. `None` for a rise from nothing.
    pub change: Option<f64>,
    /// The least and the most that the change is likely to be. A rise up to the latter could hide in a pass.
    pub interval: Option<[f64; 2]>,
    /// Where the change in cost came from. `None` if the cost is unknown.
    pub sources: Option<ChangeSources>,
    /// The samples of each case, sorted by name.
    pub cases: Vec<CaseSamples>,
}

/// A change in the cost of one run, in dollars, by where it came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeSources {
    /// The input of each request, and its price.
    pub input_usd: f64,
    /// The length of each reply.
    pub replies_usd: f64,
    /// The number of requests.
    pub turns_usd: f64,
}

/// One case's value of the deciding figure, in each of its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaseSamples {
    /// The case, or the scenario if it has no cases.
    pub name: String,
    /// In the baseline's runs.
    pub before: Vec<f64>,
    /// In the new runs.
    pub now: Vec<f64>,
}

impl Sampling {
    /// The same in sentences, for a report's notes.
    pub(crate) fn in_words(&self, has_passed: bool) -> Vec<String> {
        let cases = if self.cases.len() > 1 {
            format!(" of {}", text::count(self.cases.len(), "case"))
        } else {
            String::new()
        };
        let repeats = if self.repeats > 0 {
            format!(", and {} of single cases", text::count(self.repeats, "more run"))
        } else {
            String::new()
        };
        let what = match self.rounds {
            0 => format!("The committed samples{cases}"),
            rounds => format!("{}{cases}{repeats}", text::count(rounds, "live round")),
        };
        let change = self
            .change
            .map_or("from nothing".into(), |change| format!("by {}", text::percent_change(change)));
        let interval =
            self.interval.map(|ends| format!(" (likely {})", ends.map(text::percent_change).join(" to ")));
        let mut sentences =
            vec![format!("{what}: {} changed {change}{}.", self.metric, interval.unwrap_or_default())];

        if let Some(ChangeSources { input_usd, replies_usd, turns_usd }) = self.sources
            && self.change.is_none_or(|change| change.abs() >= 0.005)
        {
            let [input, replies, turns] = [input_usd, replies_usd, turns_usd].map(text::signed_dollars);
            sentences.push(format!("Of that, {input} came from input, {replies} from the length of replies and {turns} from the number of turns."));
        }
        match self.interval {
            Some([_, most]) if has_passed && most >= 0.005 => {
                sentences.push(format!("A rise of up to {:.0}% could still hide in the noise.", 100.0 * most))
            }
            None if has_passed => sentences.push(
                "One run a side cannot show how large the noise is. For more, pass --runs to a live refresh."
                    .into(),
            ),
            _ => {}
        }
        if self.paid_requests > 0 {
            let cost = self.paid_usd.map(|cost| format!(", for {}", text::dollars(cost.dollars())));
            sentences.push(format!(
                "In all, {} went to the provider{}.",
                text::count(self.paid_requests, "request"),
                cost.unwrap_or_default()
            ));
        }
        sentences
    }
}
