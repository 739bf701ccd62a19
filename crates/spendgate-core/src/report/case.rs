//! One case of a judged run.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

use super::Comparison;
use crate::budget::{Finding, Verdict};
use crate::cost::{Cause, Metric, Metrics};

/// A named part of a run, such as one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaseReport {
    /// The name of the case, such as a test's id.
    pub name: String,
    /// Whether it is in the run, in the baseline or in both.
    pub status: CaseStatus,
    /// How it was judged.
    pub verdict: Verdict,
    /// Its name in the baseline, where that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
    /// What it came to. `None` for a case that was not measured.
    pub metrics: Option<Metrics>,
    /// Its metrics against its own baseline and limits.
    #[serde(default)]
    pub comparison: Vec<Comparison>,
    /// Why its cost moved, largest first.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// What the checks found in it.
    #[serde(default)]
    pub findings: Vec<Finding>,
}

/// Whether a case is in the run, in the baseline or in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CaseStatus {
    /// It is in the run and in the baseline.
    Compared,
    /// It is only in the run.
    New,
    /// It is only in the baseline.
    Removed,
    /// `--case` left it out.
    NotRun,
}

impl CaseReport {
    pub(super) fn not_run(self) -> Self {
        let (comparison, causes, findings) = Default::default();
        Self { status: CaseStatus::NotRun, metrics: None, comparison, causes, findings, ..self }
    }

    fn row(&self, metric: Metric) -> Option<&Comparison> {
        self.comparison.iter().find(|row| row.metric == metric)
    }

    /// The greatest change in its spend, as a share of the baseline.
    pub(super) fn change(&self) -> f64 {
        let rows = Metric::SPEND.into_iter().filter_map(|metric| self.row(metric));
        rows.filter_map(|row| Some((row.now? / row.baseline? - 1.0).abs())).fold(0.0, f64::max)
    }

    pub(super) fn has_moved(&self) -> bool {
        self.verdict != Verdict::Pass
            || matches!(self.status, CaseStatus::New | CaseStatus::Removed)
            || self.change() >= 0.02
    }

    /// Its name, status, requests, tokens and cost, and why it moved.
    #[doc(hidden)]
    pub fn cells(&self) -> [String; 6] {
        let [requests, tokens, cost] =
            Metric::SPEND.map(|metric| match self.row(metric).map(Comparison::cells) {
                Some([_, now, change, _]) if !["", "0%"].contains(&&*change) => format!("{now} ({change})"),
                Some([_, now, ..]) => now,
                None => self
                    .metrics
                    .as_ref()
                    .and_then(|it| it.get(metric))
                    .map(|now| metric.format(now))
                    .unwrap_or_default(),
            });
        let status = match self.status {
            CaseStatus::New | CaseStatus::Removed | CaseStatus::NotRun if self.verdict == Verdict::Pass => {
                self.status.to_string()
            }
            _ => self.verdict.to_string(),
        };
        let check =
            self.findings.first().filter(|_| self.verdict != Verdict::Pass).map(|it| it.check.to_string());
        let cause =
            self.causes.first().filter(|_| self.verdict != Verdict::Inconclusive).map(|it| it.part.clone());
        [
            self.name.clone(),
            status,
            requests,
            tokens,
            cost,
            Vec::from_iter(check.into_iter().chain(cause)).join(": "),
        ]
    }
}
