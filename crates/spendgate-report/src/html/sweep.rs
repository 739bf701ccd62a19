//! The grid of a sweep: a cell for each fault at each call.

use askama::Template;
use spendgate_core::Verdict;
use spendgate_core::report::{Column, Grid, GridRow, RunReport};

use super::line;
use crate::reading;

/// In a wider grid, a cell holds a sign in place of words.
const MAX_WORDY_COLUMNS: usize = 6;

/// How a run came out. The sign says it without colour.
struct Look {
    class: &'static str,
    sign: char,
    meaning: &'static str,
}

const RECOVERED: Look = Look { class: "pass", sign: '✓', meaning: "completed" };
const GAVE_UP: Look = Look { class: "gave-up", sign: '○', meaning: "gave up, as it may" };
const UNCLEAR: Look = Look { class: "inconclusive", sign: '?', meaning: "not judged" };
const FAILED: Look = Look { class: "fail", sign: '✕', meaning: "failed" };
const UNTRIED: Look = Look { class: "untried", sign: '·', meaning: "does not apply" };
const LEGEND: [Look; 5] = [RECOVERED, GAVE_UP, UNCLEAR, FAILED, UNTRIED];

#[derive(Template)]
#[template(path = "sweep.html", whitespace = "minimize")]
pub(super) struct Sweep<'a> {
    grid: Grid<'a>,
    /// The runs that the page shows in full.
    cases: &'a [RunReport],
}

struct CellView {
    look: Look,
    outcome: String,
    tooltip: String,
    /// The case that has the same cause.
    case: Option<usize>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(grid: Grid<'a>, cases: &'a [RunReport]) -> Self {
        Self { grid, cases }
    }

    fn is_dense(&self) -> bool {
        self.grid.columns.len() > MAX_WORDY_COLUMNS
    }

    fn cells(&self, row: &GridRow<'_>) -> Vec<CellView> {
        let cell = |(index, (run, column)): (usize, (&Option<&RunReport>, &Column<'_>))| {
            let outcome = self.grid.outcome(row, index);
            let why = run.and_then(RunReport::main_finding).map(|main| format!(": {}", main.message));
            CellView {
                look: run.map_or(if row.is_left(index) { UNCLEAR } else { UNTRIED }, look),
                tooltip: format!("{}, {outcome}{}", column.heading(), why.unwrap_or_default()),
                outcome,
                case: run.and_then(|run| self.case_like(run)),
            }
        };
        row.runs.iter().zip(&self.grid.columns).enumerate().map(cell).collect()
    }

    fn case_like(&self, run: &RunReport) -> Option<usize> {
        let check = run.main_finding()?.check;
        self.cases.iter().position(|case| {
            let same_cause = case.main_finding().is_some_and(|main| main.check == check);
            same_cause && case.name == run.name && reading::is_explored(case)
        })
    }
}

fn look(run: &RunReport) -> Look {
    match run.verdict {
        _ if run.chaos.as_ref().is_some_and(|chaos| chaos.unfinished) => UNCLEAR,
        Verdict::Pass if reading::no_fault_fired(run) => UNTRIED,
        Verdict::Pass if run.is_unjudged() => UNCLEAR,
        Verdict::Pass if run.completed == Some(true) => RECOVERED,
        Verdict::Pass => GAVE_UP,
        Verdict::Inconclusive => UNCLEAR,
        _ => FAILED,
    }
}
