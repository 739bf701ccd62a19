//! The grid that the runs of a sweep make.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cell, HOW_TO_ATTACH_TOOLS, Reaction, Report, RunReport};
use crate::budget::{Check, Verdict};
use crate::cost::Metric;
use crate::ledger::RecordKind;

/// The sweep of one scenario.
#[derive(Debug)]
pub struct Grid<'a> {
    pub name: &'a str,
    pub columns: Vec<Column<'a>>,
    pub rows: Vec<GridRow<'a>>,
    /// The text of a cell with no run. In a shard, such a cell may belong to another shard.
    blank: &'static str,
}

/// A call, which is numbered within its case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column<'a> {
    pub case: Option<&'a str>,
    pub call: u32,
}

impl Column<'_> {
    pub fn heading(&self) -> String {
        format!("Call {}{}", self.call, self.case.map(|case| format!(" in {case}")).unwrap_or_default())
    }
}

#[derive(Debug)]
pub struct GridRow<'a> {
    /// What its cells have in common, which is all but their call.
    pub cell: Cell,
    /// One for each of the grid's columns. `None` where no run was made.
    pub runs: Vec<Option<&'a RunReport>>,
    /// For each column, whether a run was planned there.
    planned: Vec<bool>,
}

impl Grid<'_> {
    /// The text of a cell.
    pub fn outcome(&self, row: &GridRow<'_>, column: usize) -> String {
        match row.runs[column] {
            Some(run) => run.outcome(),
            None if row.is_left(column) => "not run".into(),
            None => self.blank.into(),
        }
    }

    /// Returns a note on each kind of fault that the sweep could not try.
    pub fn untested(&self) -> Vec<String> {
        let runs = || self.rows.iter().flat_map(|row| row.runs.iter().flatten());
        let has_tools = self.rows.iter().any(|row| row.cell.kind.strikes_tools())
            || runs().any(|run| run.ledger.iter().any(|entry| entry.kind == RecordKind::Tool));
        let of_tools = (!has_tools).then(|| {
            format!("Tools were not tested: no tool call passed through spendgate. {HOW_TO_ATTACH_TOOLS}")
        });
        let not_taken = runs().filter_map(|run| run.chaos.as_ref()).flat_map(|chaos| &chaos.not_taken);
        let names = Vec::from_iter(BTreeSet::from_iter(not_taken.map(ToString::to_string)));
        let of_types = (!names.is_empty()).then(|| {
            format!(
                "Not tried, since `ModelRequest::response` builds no response from a changed reply: {}.",
                names.join(", ")
            )
        });
        of_tools.into_iter().chain(of_types).collect()
    }
}

impl GridRow<'_> {
    pub fn is_left(&self, column: usize) -> bool {
        self.planned[column] && self.runs[column].is_none()
    }

    pub fn fault(&self) -> String {
        self.cell.fault()
    }
}

pub(super) fn grids(report: &Report) -> Vec<Grid<'_>> {
    type Rows<'a> = BTreeMap<Cell, BTreeMap<Column<'a>, Option<&'a RunReport>>>;
    let mut scenarios: BTreeMap<&str, Rows<'_>> = BTreeMap::new();
    for (run, chaos) in report.runs.iter().filter_map(|run| Some((run, run.chaos.as_ref()?))) {
        let left = chaos.left.iter().map(|left| (left.cell, &left.case, None));
        for (cell, case, made) in left.chain([(chaos.cell, &chaos.case, Some(run))]) {
            let Some(cell) = cell else { continue };
            let row = scenarios.entry(&run.name).or_default().entry(cell.at(0));
            row.or_default().insert(Column { case: case.as_deref(), call: cell.call }, made);
        }
    }
    let is_part =
        report.shard.is_some() || report.findings().any(|finding| finding.check == Check::MissingShard);
    let blank = if is_part { "-" } else { "n/a" };
    let grids = scenarios.into_iter().map(|(name, rows)| {
        let columns: BTreeSet<Column<'_>> = rows.values().flat_map(|row| row.keys().copied()).collect();
        let rows = rows.iter().map(|(&cell, row)| GridRow {
            cell,
            runs: columns.iter().map(|column| row.get(column).copied().flatten()).collect(),
            planned: columns.iter().map(|column| row.contains_key(column)).collect(),
        });
        Grid { name, rows: rows.collect(), columns: columns.into_iter().collect(), blank }
    });
    grids.collect()
}

impl RunReport {
    /// A cell's text: how the run came out, and its spend as a multiple of the baseline's.
    pub(super) fn outcome(&self) -> String {
        let ratio = |metric| {
            let row = self.comparison.iter().find(|row| row.metric == metric && row.agent.is_none())?;
            Some(row.now? / row.baseline?).filter(|ratio| ratio.is_finite())
        };
        let spend =
            ratio(Metric::CostUsd).or(ratio(Metric::TotalTokens)).map(|ratio| format!(" {ratio:.1}x"));
        let word = match (self.main_finding(), self.completed) {
            _ if self.chaos.as_ref().is_some_and(|chaos| chaos.unfinished) => return "not finished".into(),
            (None, _) if self.chaos.as_ref().is_some_and(|chaos| !chaos.fired()) => return "n/a".into(),
            _ if self.is_unjudged() => return "not judged".into(),
            (Some(main), _) if self.verdict == Verdict::Fail => main.check.to_string().to_uppercase(),
            (Some(main), _) => main.check.to_string(),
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
