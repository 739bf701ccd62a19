//! When noisy samples are enough to say that a figure keeps to its growth limit, or does not.
//!
//! The thresholds were chosen on public trials of real agents, for the default limit of 10%. Another limit moves them
//! all by the same factor.

use crate::cost::{Metric, Metrics};
use crate::util::stats::{Paired, geometric_mean, mean, shows_its_noise};

/// The growth that a replay allows by default, and that samples are held to as well.
pub(crate) const DEFAULT_GROWTH: f64 = 0.1;
/// How many times all the cases are run before the samples are taken as they are.
pub(super) const MAX_ROUNDS: usize = 4;
/// One case with one baseline run needs this many to outweigh growth that a replay has priced.
pub(super) const MAX_ROUNDS_AGAINST_PRICED_GROWTH: usize = 6;
/// A case that is far dearer this many times in a row fails by itself.
pub(super) const OUTLIER_RUNS: usize = 8;
/// The same where no more runs can be made, for a case that stands out from the noise of the others.
pub(super) const FEWEST_OUTLIER_RUNS: usize = 3;

/// The standard errors that it takes to fail, and to pass.
const TO_FAIL: f64 = 2.5;
const TO_PASS: f64 = -2.0;
/// Samples also fail if they lie this many of their own margins of error over the limit.
const STEADILY_OVER: f64 = 2.0;
/// A pass says that the factor is surely under this.
const RULED_OUT: f64 = 1.25;
/// Samples that decide nothing fail only past this factor.
const BEYOND_NOISE: f64 = 1.5;
/// A case is far dearer past this factor.
const OUTLIER: f64 = 2.5;
/// Keeps rounding from deciding a value that lies exactly at a threshold.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Within,
    Over,
    Open,
}

fn scale(growth: f64) -> f64 {
    (1.0 + growth) / (1.0 + DEFAULT_GROWTH)
}

pub(super) fn decide(samples: &Paired<'_>, growth: f64) -> Decision {
    let (limit, ratio) = (1.0 + growth, samples.ratio());
    if samples.is_exact() || ratio.is_infinite() {
        return if ratio > limit + ROUNDING { Decision::Over } else { Decision::Within };
    }
    let is_steadily_over = ratio > limit + ROUNDING && samples.margins_above(limit) > STEADILY_OVER;
    if is_steadily_over || (samples.z(scale(growth)) > TO_FAIL && samples.z(limit) > ROUNDING) {
        Decision::Over
    } else if samples.z(RULED_OUT * scale(growth)) < TO_PASS - ROUNDING {
        Decision::Within
    } else {
        Decision::Open
    }
}

/// Whether `rounds` more could still turn samples that have decided nothing into a failure.
pub(super) fn could_still_fail(samples: &Paired<'_>, growth: f64, rounds: usize) -> bool {
    let Some([_, most]) = samples.interval() else { return rounds > 0 };
    // However they fall, n samples of a case add at most n − 1 to the square of z.
    let greatest_z = samples
        .0
        .iter()
        .map(|[before, after]| (before.len() + after.len() + rounds - 1) as f64)
        .sum::<f64>()
        .sqrt();
    let least_to_fail = if greatest_z > TO_FAIL { 1.0 + growth } else { BEYOND_NOISE.max(1.0 + growth) };
    let will_show_its_noise =
        |[before, after]: &[&[f64]; 2]| shows_its_noise([before.len(), after.len() + rounds]);
    let may_be_steadily_over = samples.ratio() > 1.0 + growth && samples.0.iter().any(will_show_its_noise);
    rounds > 0 && (most > least_to_fail || may_be_steadily_over)
}

/// Whether samples are over the limit, once there will be no more of them.
pub(crate) fn is_over(samples: &Paired<'_>, growth: f64) -> bool {
    match decide(samples, growth) {
        Decision::Open => samples.ratio() > BEYOND_NOISE.max(1.0 + growth) + ROUNDING,
        decided => decided == Decision::Over,
    }
}

/// Whether samples show that a figure keeps to its limit, as they must where a replay has priced it as over.
pub(super) fn is_shown_within(samples: &Paired<'_>, growth: f64) -> bool {
    let ([usual, _], [_, after]) = (samples.typical_totals(), samples.totals());
    samples.z(1.0 + growth) < TO_PASS - ROUNDING || after * BEYOND_NOISE <= usual * (1.0 + growth)
}

/// Whether the two sides are samples of different things, in either direction.
pub(super) fn differ(samples: &Paired<'_>) -> bool {
    let [before, after] = samples.typical_totals();
    let is_far = |ratio: f64| !(1.0 / BEYOND_NOISE..BEYOND_NOISE).contains(&ratio);
    samples.z(1.0).abs() > TO_FAIL || (is_far(samples.ratio()) && is_far(after / before))
}

/// Whether each new run of a case is far dearer than its baseline.
pub(super) fn is_outlier([before, after]: [&[f64]; 2], growth: f64) -> bool {
    let threshold = OUTLIER * scale(growth).max(1.0) * geometric_mean(before);
    after.iter().all(|&value| value > threshold)
}

/// The largest factor by which any of the cases has become cheaper. Chance moves cases down as it moves them up, so
/// this shows how far it can move one.
pub(super) fn largest_fall(samples: &Paired<'_>) -> f64 {
    let falls = samples.0.iter().map(|[before, after]| geometric_mean(before) / geometric_mean(after));
    falls.filter(|fall| fall.is_finite()).fold(1.0, f64::max)
}

/// Whether a case is far dearer even after an allowance for chance, which shrinks as its runs grow in number. In a
/// large suite of a real agent, some case is usually far dearer in one run or a few.
pub(super) fn stands_out([before, after]: [&[f64]; 2], growth: f64, largest_fall: f64) -> bool {
    let allowance = largest_fall.powf(2.0 / (after.len() as f64).sqrt());
    is_outlier([before, &Vec::from_iter(after.iter().map(|value| value / allowance))], growth)
}

/// The failed runs of a case that count as samples, beside passing ones with these `tokens`. One that stopped early
/// would pass for a saving. One that ran away, as in a loop up to the agent's limit on steps, is part of what it costs.
pub(crate) fn runaways<'a>(
    failures: &'a [Metrics],
    tokens: &[f64],
) -> impl Iterator<Item = &'a Metrics> + use<'a> {
    let least = if tokens.is_empty() { f64::INFINITY } else { BEYOND_NOISE * mean(tokens) };
    failures.iter().filter(move |run| run.get(Metric::TotalTokens).is_some_and(|own| own > least))
}

/// Whether the share of runs that pass has fallen by more than chance.
pub(super) fn has_fallen(before: [usize; 2], after: [usize; 2]) -> bool {
    crate::util::stats::fall_in_share(before, after) > TO_FAIL
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_cases_decide_a_small_rise_and_one_case_only_a_large_one() {
        for (cases, after, growth, decision, over) in [
            (1, 100.0, 0.1, Decision::Within, false),
            (1, 120.0, 0.1, Decision::Open, false),
            (1, 160.0, 0.1, Decision::Open, true),
            (1, 160.0, 1.0, Decision::Open, false),
            (10, 120.0, 0.1, Decision::Over, true),
            (10, 105.0, 0.1, Decision::Within, false),
            (10, 145.0, 0.5, Decision::Within, false),
            (10, 160.0, 0.5, Decision::Over, true),
        ] {
            let after = [after];
            let samples = Paired(vec![[&[100.0][..], &after[..]]; cases]);
            assert_eq!(
                (decide(&samples, growth), is_over(&samples, growth)),
                (decision, over),
                "{cases} cases at {after:?}"
            );
        }
    }

    #[test]
    fn a_few_steady_samples_fail_a_rise_that_as_many_noisy_ones_cannot_show() {
        const STEADY: &[f64] = &[99.0, 100.0, 101.0];
        let rows: [(&[[&[f64]; 2]], bool); 7] = [
            (&[[STEADY, &[126.0, 127.0, 128.0]]], true),
            (&[[&[100.0; 3], &[115.0; 3]]], true),
            (&[[STEADY, &[180.0, 182.0, 184.0]], [STEADY, STEADY]], true),
            (&[[STEADY, &[108.0, 109.0, 110.0]]], false),
            (&[[&[100.0; 3], &[110.0; 3]]], false),
            (&[[&[80.0, 100.0, 120.0], &[107.0, 127.0, 147.0]]], false),
            (&[[STEADY, &[127.0]]], false),
        ];
        for (cases, expected) in rows {
            assert_eq!(is_over(&Paired(cases.to_vec()), DEFAULT_GROWTH), expected, "{cases:?}");
        }
        let after_one_round = |value| could_still_fail(&Paired(vec![[STEADY, &[value]]]), DEFAULT_GROWTH, 3);
        assert!(after_one_round(127.0) && !after_one_round(105.0));
    }

    #[test]
    fn one_run_that_went_on_and_on_neither_outweighs_priced_growth_nor_shows_drift() {
        const LOOPED: &[f64] = &[100.0, 800.0, 100.0];
        let is_within = |after| is_shown_within(&Paired(vec![[LOOPED, &[after]]]), DEFAULT_GROWTH);
        assert!(!is_within(200.0) && is_within(60.0));
        let differs = |before, after| differ(&Paired(vec![[before, after]]));
        assert!(
            !differs(LOOPED, &[100.0; 3]) && !differs(&[100.0; 3], LOOPED) && differs(LOOPED, &[900.0; 3])
        );
    }

    #[test]
    fn a_dear_case_stands_out_unless_another_shows_that_chance_could_have_made_it() {
        for (other, runs, expected) in [(100.0, 1, true), (0.0, 1, true), (60.0, 1, false), (60.0, 3, true)] {
            let (other, dear) = ([other], vec![500.0; runs]);
            let samples = Paired(vec![[&[100.0], &dear], [&[100.0], &other]]);
            assert_eq!(stands_out(samples.0[0], 0.1, largest_fall(&samples)), expected, "{other:?}, {runs}");
        }
    }
}
