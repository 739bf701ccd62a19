//! The stress curve: spend against history, whose scale gives each doubling the same width.

use askama::Template;
use spendgate_core::report::{Ladder, Rung};
use spendgate_core::util::text::thousands;

use super::{line, percent};

/// The share of the width that is kept free at each end, for the labels.
const MARGIN: f64 = 0.05;
/// A label that would be nearer than this to the one before it is left out.
const LABEL_ROOM: f64 = 0.07;

#[derive(Template)]
#[template(path = "ladder.html", whitespace = "minimize")]
pub(super) struct Curve<'a> {
    ladder: &'a Ladder,
    points: Vec<Point<'a>>,
    /// The spend at the top of the axis.
    top: f64,
}

struct Point<'a> {
    rung: &'a Rung,
    x: String,
    y: String,
    label: Option<String>,
    tooltip: String,
}

impl<'a> Curve<'a> {
    pub(super) fn of(ladder: &'a Ladder) -> Self {
        let sizes = ladder.rungs.iter().map(|rung| rung.history_tokens).filter(|&size| size > 0);
        // A run with no added history has no place on this scale, so it stands one doubling before the smallest.
        let least = sizes.clone().min().unwrap_or(2) as f64 / 2.0;
        let doublings = |size: u64| (size as f64 / least).max(1.0).log2();
        let width = doublings(sizes.max().unwrap_or(2));
        let spends = ladder.rungs.iter().filter_map(|rung| Some((rung, rung.metrics.get(ladder.growth_of)?)));
        let top = spends.clone().map(|(_, spend)| spend).fold(0.0, f64::max);
        let mut labelled = f64::NEG_INFINITY;
        let points = spends.map(|(rung, spend)| {
            let x = MARGIN + (1.0 - 2.0 * MARGIN) * doublings(rung.history_tokens) / width;
            let size = thousands(rung.history_tokens);
            let has_room = x - labelled >= LABEL_ROOM;
            labelled = if has_room { x } else { labelled };
            let tooltip =
                format!("{size} tokens of history: {}, {}", ladder.growth_of.format(spend), rung.verdict);
            Point {
                rung,
                x: percent(x, 1.0),
                y: percent(top - spend, top),
                label: has_room.then_some(size),
                tooltip,
            }
        });
        Self { ladder, points: points.collect(), top }
    }
}
