//! A baseline's cost, commit by commit.

use askama::Template;
use spendgate_core::Metric;
use spendgate_core::report::History;

use super::{line, percent};

/// The share of the width that is kept free at each end, for the labels.
const MARGIN: f64 = 0.1;
const MAX_LABELS: usize = 4;

#[derive(Template)]
#[template(path = "history.html", whitespace = "minimize")]
pub(super) struct Trend<'a> {
    history: &'a History,
    rows: Vec<[String; 8]>,
    metric: Metric,
    points: Vec<Point>,
    /// The spend at the top of the axis.
    top: f64,
}

struct Point {
    x: String,
    y: String,
    label: Option<String>,
    tooltip: String,
}

impl<'a> Trend<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let (rows, (metric, spend)) = (history.rows(), history.spend());
        let top = spend.iter().flatten().copied().fold(0.0, f64::max);
        let (steps, every) = (rows.len().saturating_sub(1).max(1), rows.len().div_ceil(MAX_LABELS));
        let point = |(index, ([commit, date, .., why], spend)): (usize, (&[String; 8], Option<f64>))| {
            Some(Point {
                x: percent(MARGIN + (1.0 - 2.0 * MARGIN) * index as f64 / steps as f64, 1.0),
                y: percent(top - spend?, top),
                label: (rows.len() - 1 - index).is_multiple_of(every).then(|| commit.clone()),
                tooltip: format!("{commit}, {date}: {}. {why}", metric.format(spend?)),
            })
        };
        let points = rows.iter().zip(spend).enumerate().filter_map(point).collect();
        Self { history, rows, metric, points, top }
    }
}
