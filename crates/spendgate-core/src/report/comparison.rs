//! A row of the table of changes.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::cost::Metric;
use crate::util::{is_default, text};

/// One metric against its baseline and its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// What is compared, which also sets the unit of `baseline` and `now`.
    pub metric: Metric,
    /// The agent that the figures are of. `None` for the whole run.
    pub agent: Option<String>,
    /// The baseline's value. `None` if there is no baseline, or it lacks the figure.
    pub baseline: Option<f64>,
    /// The run's value, or the mean of several runs. `None` if it is unknown.
    pub now: Option<f64>,
    /// The part of `now` that new cases make up. A growth limit holds the rest, and an absolute limit all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_cases: Option<f64>,
    /// `now` is only the least that the run would come to, since its replay ended early or is stale.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_least: bool,
    /// Over several runs, the least and the most that the change is likely to be, as shares of the baseline.
    pub interval: Option<[f64; 2]>,
    /// The limit as people write it, such as `+10%`. `None` if the metric has none.
    pub limit: Option<String>,
    /// Whether it keeps to the limit.
    pub standing: Standing,
}

/// Where a metric stands against its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Standing {
    /// It keeps to its limit, or has none.
    Within,
    /// The figures cannot show whether it keeps to its limit.
    Unclear,
    /// It is over its limit or, for the completion rate, under its floor.
    Over,
}

impl Comparison {
    /// `total_tokens`, or `total_tokens of billing`.
    #[doc(hidden)]
    pub fn label(&self) -> String {
        self.agent.as_ref().map_or(self.metric.to_string(), |agent| format!("{} of {agent}", self.metric))
    }

    /// The value that is compared with the baseline: `now` without the new cases.
    pub(crate) fn comparable(&self) -> Option<f64> {
        Some(self.now? - self.new_cases.unwrap_or_default())
    }

    /// The baseline, the value now, the change and the limit, as text.
    #[doc(hidden)]
    pub fn cells(&self) -> [String; 4] {
        let value = |value: Option<f64>| value.map(|value| self.metric.format(value));
        let change = match self.baseline.zip(self.comparable()) {
            Some((then, now)) if self.at_least && now <= then => String::new(),
            Some((then, now)) if (now - then).abs() < 1e-13 => "0%".into(),
            Some((0.0, now)) => format!("+{}", self.metric.format(now)),
            Some((then, now)) => text::percent_change(now / then - 1.0),
            None => String::new(),
        };
        let interval =
            self.interval.map(|ends| format!(" ({})", ends.map(text::percent_change).join(" to ")));
        let new = value(self.new_cases).map(|new| format!(" ({new} new)")).unwrap_or_default();
        [
            value(self.baseline).unwrap_or_default(),
            value(self.now)
                .map_or("unknown".into(), |now| if self.at_least { format!("at least {now}") } else { now })
                + &new,
            change + &interval.unwrap_or_default(),
            self.limit.clone().unwrap_or_default(),
        ]
    }
}
