//! Sums up the judged runs of a stress ladder.

use crate::analysis::{Carrier, Survey};
use crate::budget::{Check, Scenario, StressSettings};
use crate::cost::Metric;
use crate::ledger::{FailureKind, Source};
use crate::report::{Ladder, RunReport, Rung};

/// The least share of live runs that must complete.
pub(super) fn floor(scenario: &Scenario) -> Option<f64> {
    scenario.limits.get(&Metric::CompletionRate).and_then(|limit| limit.min)
}

/// The ladder that these sets of reports make. The first is the foot.
pub(super) fn sum_up(
    survey: &Survey,
    carrier: Carrier,
    (scenario, settings): (&Scenario, &StressSettings),
    sets: &[Vec<RunReport>],
) -> Ladder {
    let mut rungs: Vec<Rung> = sets.iter().filter_map(|set| rung(set)).collect();
    let is_priced = rungs.iter().all(|rung| rung.metrics.cost_usd.is_some());
    let metric = if is_priced { Metric::CostUsd } else { Metric::TotalTokens };
    // A run that ended early, or overflowed, is cheap for a reason that is no merit.
    let point = |rung: &Rung| {
        let is_whole = rung.history_tokens > 0 && rung.completed > 0 && rung.overflows == 0;
        rung.metrics
            .get(metric)
            .filter(|&spend| is_whole && spend > 0.0)
            .map(|value| (rung.history_tokens as f64, value))
    };
    let growth = |from: (f64, f64), to: (f64, f64)| {
        (to.0 > from.0).then(|| (to.1 / from.1).powf(1.0 / (to.0 / from.0).log2()) - 1.0)
    };
    for index in 1..rungs.len() {
        rungs[index].growth_per_doubling =
            point(&rungs[index - 1]).zip(point(&rungs[index])).and_then(|(a, b)| growth(a, b));
    }
    let points: Vec<_> = rungs.iter().filter_map(point).collect();
    let usual = floor(scenario).or(rungs.first().and_then(|foot| foot.completion_rate));
    let has_dropped =
        |rung: &&Rung| rung.completion_rate.zip(usual).is_some_and(|(rate, usual)| rate < usual);
    Ladder {
        model: survey.model().to_owned(),
        window: survey.window(settings),
        carried_by: carrier,
        growth_of: metric,
        growth_per_doubling: points.first().zip(points.last()).and_then(|(a, b)| growth(*a, *b)),
        quality_drops_at: rungs.iter().skip(1).find(has_dropped).map(|rung| rung.history_tokens),
        rungs,
    }
}

fn rung(runs: &[RunReport]) -> Option<Rung> {
    let completed = runs.iter().filter(|run| run.completed == Some(true)).count();
    let mut counted: Vec<_> =
        runs.iter().filter(|run| run.completed == Some(true) || completed == 0).collect();
    counted.sort_by_key(|run| run.metrics.total_tokens);
    let typical = counted.get(counted.len() / 2)?;
    let worst = runs.iter().filter_map(|run| run.findings.first()).max_by_key(|finding| finding.severity);
    let failures = typical.ledger.iter().filter_map(|entry| entry.failure.as_ref());
    Some(Rung {
        history_tokens: typical.history_tokens.unwrap_or_default(),
        verdict: runs.iter().map(|run| run.verdict).max()?,
        check: worst.map(|finding| finding.check).filter(|&check| check != Check::Unpriced),
        runs: runs.len(),
        completed,
        completion_rate: (typical.source == Source::Live).then(|| completed as f64 / runs.len() as f64),
        metrics: typical.metrics.clone(),
        overflows: failures.filter(|failure| failure.kind == FailureKind::ContextOverflow).count(),
        growth_per_doubling: None,
    })
}
