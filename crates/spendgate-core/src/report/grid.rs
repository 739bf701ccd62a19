//! The grid that the runs of a sweep make.

use std::collections::{BTreeMap, BTreeSet};

use super::{Reaction, Report, RunReport};
use crate::budget::{Check, Verdict};
use crate::cost::Metric;
use crate::ledger::{FaultKind, Source, Variant};

/// The sweep of one scenario.
#[derive(Debug)]
pub struct Grid<'a> {
    pub name: &'a str,
    pub calls: Vec<u32>,
    pub rows: Vec<GridRow<'a>>,
    /// What a square with no run shows. In a part of a divided job, it may be another part's.
    pub blank: &'static str,
}

#[derive(Debug)]
pub struct GridRow<'a> {
    pub kind: FaultKind,
    pub variant: Option<Variant>,
    pub persistent: bool,
    /// One for each of the grid's calls. `None` where the fault cannot apply.
    pub runs: Vec<Option<&'a RunReport>>,
}

impl GridRow<'_> {
    pub fn fault(&self) -> String {
        self.kind.with_variant(self.variant)
    }
}

impl Report {
    #[doc(hidden)]
    pub fn grids(&self) -> Vec<Grid<'_>> {
        type Rows<'a> = BTreeMap<(FaultKind, Option<Variant>, bool), BTreeMap<u32, &'a RunReport>>;
        let mut scenarios: BTreeMap<&str, Rows<'_>> = BTreeMap::new();
        for (run, cell) in self.runs.iter().filter_map(|run| Some((run, run.chaos.as_ref()?.cell?))) {
            scenarios
                .entry(&run.name)
                .or_default()
                .entry((cell.kind, cell.variant, cell.persistent))
                .or_default()
                .insert(cell.call, run);
        }
        let is_part = self.shard.is_some() || self.findings().any(|it| it.check == Check::MissingShard);
        let blank = if is_part { "-" } else { "n/a" };
        let grids = scenarios.into_iter().map(|(name, rows)| {
            let calls: BTreeSet<u32> = rows.values().flat_map(|row| row.keys().copied()).collect();
            let rows = rows.iter().map(|(&(kind, variant, persistent), row)| GridRow {
                kind,
                variant,
                persistent,
                runs: calls.iter().map(|call| row.get(call).copied()).collect(),
            });
            Grid { name, rows: rows.collect(), calls: calls.into_iter().collect(), blank }
        });
        grids.collect()
    }
}

impl RunReport {
    /// A square's text: how the run came out, and its spend as a multiple of the baseline's.
    #[doc(hidden)]
    pub fn outcome(&self) -> String {
        let ratio = |metric| {
            let row = self.comparison.iter().find(|row| row.metric == metric && row.agent.is_none())?;
            Some(row.now? / row.baseline?).filter(|ratio| ratio.is_finite())
        };
        let spend =
            ratio(Metric::CostUsd).or(ratio(Metric::TotalTokens)).map(|ratio| format!(" {ratio:.1}x"));
        let word = match (self.main_finding(), self.completed) {
            (None, _) if self.chaos.as_ref().is_some_and(|chaos| !chaos.fired()) => return "n/a".into(),
            (Some(main), _) if self.verdict == Verdict::Fail => main.check.to_string().to_uppercase(),
            (Some(main), _) => main.check.to_string(),
            _ if self.ledger.iter().any(|entry| entry.source == Source::Synthetic) => "not judged".into(),
            (None, Some(true)) => "ok".into(),
            (None, _) => "gave up".into(),
        };
        let word = match self.chaos.as_ref().and_then(|chaos| chaos.reaction).map(Reaction::words) {
            Some(reaction) if word == "ok" || word == reaction => reaction.to_owned(),
            Some(reaction) => format!("{reaction}, {word}"),
            None => word,
        };
        word + &spend.unwrap_or_default()
    }
}
