//! Each case's live samples, before and after. Cases differ greatly in size, so each is drawn against its own baseline,
//! on a scale that gives each doubling the same width.

use askama::Template;
use spendgate_core::Metric;
use spendgate_core::report::{CaseSamples, Sampling};
use spendgate_core::util::text;

use super::{line, percent};

const MAX_ROWS: usize = 500;
/// How far the scale may reach on each side. A sample beyond that stands at its end.
const MAX_DOUBLINGS: f64 = 4.0;

#[derive(Template)]
#[template(path = "samples.html", whitespace = "minimize")]
pub(super) struct SampleChart<'a> {
    metric: Metric,
    rows: Vec<Row<'a>>,
    left_out: usize,
    /// How far the scale reaches on each side of the baseline's mean.
    doublings: f64,
}

struct Row<'a> {
    case: &'a CaseSamples,
    /// The means.
    before: f64,
    now: f64,
}

impl<'a> Row<'a> {
    fn of(case: &'a CaseSamples) -> Self {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len().max(1) as f64;
        Self { case, before: mean(&case.before), now: mean(&case.now) }
    }

    fn sides(&self) -> [(&'static str, &[f64]); 2] {
        [("before", &self.case.before), ("now", &self.case.now)]
    }

    /// How many doublings a value lies above the baseline's mean.
    fn doublings(&self, value: f64) -> f64 {
        let doublings = if value == self.before { 0.0 } else { (value / self.before).log2() };
        doublings.clamp(-MAX_DOUBLINGS, MAX_DOUBLINGS)
    }

    fn change(&self) -> String {
        match (self.before > 0.0, self.now > 0.0) {
            (true, _) => text::percent_change(self.now / self.before - 1.0),
            (false, true) => "from nothing".into(),
            (false, false) => text::percent_change(0.0),
        }
    }
}

impl<'a> SampleChart<'a> {
    pub(super) fn of(sampling: &'a Sampling) -> Self {
        let mut rows = Vec::from_iter(sampling.cases.iter().map(Row::of));
        rows.sort_by(|a, b| (b.now - b.before).total_cmp(&(a.now - a.before)));
        rows.truncate(MAX_ROWS);
        let farthest = rows
            .iter()
            .flat_map(|row| {
                row.case.before.iter().chain(&row.case.now).map(|&value| row.doublings(value).abs())
            })
            .fold(1.0, f64::max);
        let left_out = sampling.cases.len() - rows.len();
        Self { metric: sampling.metric, rows, left_out, doublings: farthest.ceil() }
    }

    fn position(&self, doublings: f64) -> String {
        percent(self.doublings + doublings, 2.0 * self.doublings)
    }

    /// The position and the label of each mark on the scale.
    fn ticks(&self) -> impl Iterator<Item = (String, String)> {
        let reach = self.doublings as i32;
        (-reach..=reach).map(|doublings| {
            let sign = if doublings < 0 { '÷' } else { '×' };
            (self.position(doublings.into()), format!("{sign}{}", 1 << doublings.abs()))
        })
    }
}
