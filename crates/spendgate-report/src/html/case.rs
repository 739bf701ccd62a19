//! One run: its figures against the baseline, and who spent them.

use std::cmp::Reverse;

use askama::Template;
use spendgate_core::report::{CaseReport, Comparison, RunReport, ToolTotals};
use spendgate_core::util::text;
use spendgate_core::{Metric, Metrics};

use super::context::ContextChart;
use super::ladder::Curve;
use super::samples::SampleChart;
use super::spending::SiteChart;
use super::timeline::Timeline;
use super::{HEADLINE, line, percent};
use crate::reading;

const MAX_ROWS: usize = 200;
const MAX_CASE_ROWS: usize = 1000;
const MAX_CAUSES: usize = 8;
const MAX_INDENT: usize = 8;

#[derive(Template)]
#[template(path = "case.html", whitespace = "minimize")]
pub(super) struct Case<'a> {
    pub(super) run: &'a RunReport,
}

/// A run's spend, divided one way.
struct Breakdown<'a> {
    title: &'static str,
    shares: Vec<Share<'a>>,
    left_out: usize,
}

struct Share<'a> {
    name: &'a str,
    depth: usize,
    note: String,
    metrics: &'a Metrics,
}

impl<'a> Breakdown<'a> {
    fn new(title: &'static str, mut shares: Vec<Share<'a>>) -> Self {
        let left_out = shares.len().saturating_sub(MAX_ROWS);
        shares.truncate(MAX_ROWS);
        Self { title, shares, left_out }
    }
}

impl Case<'_> {
    fn has_baseline(&self) -> bool {
        self.run.comparison.iter().any(|row| row.baseline.is_some())
    }

    /// Returns the widths of a row's two bars: the baseline's, and now.
    fn bars(row: &Comparison) -> Option<[String; 2]> {
        let (then, now) = row.baseline.zip(row.now)?;
        Some([then, now].map(|value| percent(value, then.max(now))))
    }

    fn breakdowns(&self) -> Vec<Breakdown<'_>> {
        let agents = self.run.related_agents().into_iter().map(|(depth, agent)| Share {
            name: &agent.id,
            depth: depth.min(MAX_INDENT),
            note: agent.name.clone().unwrap_or_default(),
            metrics: &agent.metrics,
        });
        let models = self.run.models.iter().map(|model| Share {
            name: &model.model,
            depth: 0,
            note: model.price_row.as_ref().map_or("has no price".into(), |row| format!("priced by {row}")),
            metrics: &model.metrics,
        });
        let upstreams = self.run.upstreams.iter().map(|(name, metrics)| Share {
            name,
            depth: 0,
            note: String::new(),
            metrics,
        });
        let breakdowns = [
            (agents.len() > 0).then(|| Breakdown::new("Agent", agents.collect())),
            (!self.run.models.is_empty()).then(|| Breakdown::new("Model", models.collect())),
            (self.run.upstreams.len() > 1).then(|| Breakdown::new("Upstream", upstreams.collect())),
        ];
        breakdowns.into_iter().flatten().collect()
    }

    fn share_of_tokens(&self, part: &Metrics) -> Option<String> {
        Some(percent(part.get(Metric::TotalTokens)?, self.run.metrics.get(Metric::TotalTokens)?))
    }

    /// Returns the cases that were measured and are not among the `moved`, the dearest first.
    fn steady_cases(&self, moved: &[&CaseReport]) -> Vec<&CaseReport> {
        let is_steady =
            |case: &&CaseReport| case.metrics.is_some() && moved.iter().all(|other| other.name != case.name);
        let mut cases = Vec::from_iter(self.run.cases.iter().filter(is_steady));
        cases.sort_by_key(|case| {
            Reverse(case.metrics.as_ref().map(|metrics| (metrics.cost_usd, metrics.total_tokens)))
        });
        cases.truncate(MAX_CASE_ROWS);
        cases
    }

    fn costliest_tools(&self) -> Vec<&ToolTotals> {
        let mut tools: Vec<_> = self.run.tools.iter().collect();
        tools.sort_by_key(|tool| Reverse((tool.result_tokens, tool.calls)));
        tools.truncate(MAX_ROWS);
        tools
    }
}

fn headline_name(metric: &Metric) -> &'static str {
    match metric {
        Metric::CostUsd => "Cost",
        Metric::TotalTokens => "Tokens",
        _ => "Requests",
    }
}
