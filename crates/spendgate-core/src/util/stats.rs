//! The statistics of live runs, which differ from one to the next.

/// The standard normal quantile for 95%.
const Z: f64 = 1.644_853_626_951_472;

/// Returns the value below which `share` of the values lie, interpolated. The result is `None` if there are none.
pub(crate) fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The samples of some cases, each before and after a change. Each case is compared only with itself.
#[derive(Default)]
pub(crate) struct Paired<'a>(pub(crate) Vec<[&'a [f64]; 2]>);

/// The variance of some values, as an estimate of that of all such values.
pub(crate) fn variance(values: impl Iterator<Item = f64>) -> f64 {
    let values = Vec::from_iter(values);
    let mean = mean(&values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64
}

impl Paired<'_> {
    /// The sum of the cases' means, before and after.
    pub(crate) fn totals(&self) -> [f64; 2] {
        [0, 1].map(|side| self.0.iter().map(|case| mean(case[side])).sum())
    }

    /// The same for each case's middle sample, or the lower of two, which a run that went on and on does not move.
    pub(crate) fn typical_totals(&self) -> [f64; 2] {
        let middle = |values: &[f64]| {
            let mut sorted = values.to_vec();
            sorted.sort_by(f64::total_cmp);
            sorted.get(values.len().saturating_sub(1) / 2).copied().unwrap_or_default()
        };
        [0, 1].map(|side| self.0.iter().map(|case| middle(case[side])).sum())
    }

    /// By what factor the total has changed. A rise from nothing is infinite.
    pub(crate) fn ratio(&self) -> f64 {
        let [before, after] = self.totals();
        if before == after { 1.0 } else { after / before }
    }

    /// Whether every sample of each case is the same, as only a model with no noise makes them.
    pub(crate) fn is_exact(&self) -> bool {
        self.0.iter().all(|[before, after]| {
            before.iter().chain(*after).all(|value| (value - before[0]).abs() <= 1e-9 * before[0])
        })
    }

    /// By how many standard errors the samples lie above a change by the factor `ratio`.
    ///
    /// Square roots keep one dear case from drowning the others, and still weigh it more than a cheap one. A case's
    /// variance is that of both sides together, so that it has one even with one sample a side.
    pub(crate) fn z(&self, ratio: f64) -> f64 {
        let (mut difference, mut squared_error) = (0.0, 0.0);
        for [before, after] in &self.0 {
            let before = Vec::from_iter(before.iter().map(|value| value.sqrt()));
            let after = Vec::from_iter(after.iter().map(|value| (value / ratio).sqrt()));
            difference += mean(&after) - mean(&before);
            squared_error += variance(before.iter().chain(&after).copied())
                * (1.0 / before.len() as f64 + 1.0 / after.len() as f64);
        }
        if squared_error > 0.0 { difference / squared_error.sqrt() } else { 0.0 }
    }

    /// How far the total lies above a change by the factor `ratio`, in margins of error at 95%, by Welch's test.
    ///
    /// [`Self::z`] takes a change itself for noise, so a few samples cannot get far there however steady they are. Here
    /// a case that [shows its own noise](shows_its_noise) has only the spread within each side.
    pub(crate) fn margins_above(&self, ratio: f64) -> f64 {
        let (mut difference, mut squared_error, mut squares_by_freedom) = (0.0, 0.0, 0.0);
        for [before, after] in &self.0 {
            let after = Vec::from_iter(after.iter().map(|value| value / ratio));
            let sizes = [before.len(), after.len()];
            let [before_count, after_count] = sizes.map(|size| size as f64);
            let (spread, freedom) = if shows_its_noise(sizes) {
                let squares = |side: &[f64]| variance(side.iter().copied()) * (side.len() - 1) as f64;
                let freedom = before_count + after_count - 2.0;
                ((squares(before) + squares(&after)) / freedom, freedom)
            } else {
                (variance(before.iter().chain(&after).copied()), before_count + after_count - 1.0)
            };
            let own = spread * (1.0 / before_count + 1.0 / after_count);
            difference += mean(&after) - mean(before);
            squared_error += own;
            squares_by_freedom += own * own / freedom;
        }
        if squares_by_freedom == 0.0 {
            return if difference == 0.0 { 0.0 } else { f64::INFINITY.copysign(difference) };
        }
        let freedom = (squared_error * squared_error / squares_by_freedom).round().max(1.0) as usize;
        difference / squared_error.sqrt() / student_t(freedom)
    }

    /// The least and the most that the ratio is likely to be, each with 95% confidence. `None` if the samples are too
    /// few to show any noise.
    pub(crate) fn interval(&self) -> Option<[f64; 2]> {
        let (ratio, [total, _]) = (self.ratio(), self.totals());
        let freedom = self
            .0
            .iter()
            .map(|[before, after]| before.len() + after.len() - 1)
            .sum::<usize>()
            .checked_sub(1)?;
        if freedom == 0 || !ratio.is_normal() || total == 0.0 {
            return None;
        }
        let squared_error = |[before, after]: &[&[f64]; 2]| {
            let scaled = before.iter().copied().chain(after.iter().map(|value| value / ratio));
            variance(scaled) * (1.0 / before.len() as f64 + 1.0 / after.len() as f64)
        };
        // One degree of freedom went into the ratio.
        let correction = (freedom + 1) as f64 / freedom as f64;
        let error = (correction * self.0.iter().map(squared_error).sum::<f64>()).sqrt() / total;
        let reach = (student_t(freedom) * error).exp();
        Some([ratio / reach, ratio * reach])
    }
}

/// Whether a case has enough samples, before and after, for the spread within each side to stand for its noise. An
/// agent that has two ways to do a task takes one in all of these runs before, and the other in all after, at most
/// about once in 45 times.
pub(crate) fn shows_its_noise([before, after]: [usize; 2]) -> bool {
    before.min(after) >= 2 && before + after >= 6
}

pub(crate) fn geometric_mean(values: &[f64]) -> f64 {
    mean(&Vec::from_iter(values.iter().map(|value| value.ln()))).exp()
}

/// By how many standard errors the share of successes has fallen. Each side is its successes and its trials.
pub(crate) fn fall_in_share(before: [usize; 2], after: [usize; 2]) -> f64 {
    let [[won_before, all_before], [won_after, all_after]] =
        [before, after].map(|side| side.map(|count| count as f64));
    let pooled = (won_before + won_after) / (all_before + all_after);
    let error = (pooled * (1.0 - pooled) * (1.0 / all_before + 1.0 / all_after)).sqrt();
    if error > 0.0 { (won_before / all_before - won_after / all_after) / error } else { 0.0 }
}

/// Returns student's t quantile for 95%, by the Cornish-Fisher expansion.
fn student_t(freedom: usize) -> f64 {
    let n = freedom as f64;
    match freedom {
        1 => 6.314,
        2 => 2.920,
        3 => 2.353,
        _ => {
            Z + (Z.powi(3) + Z) / (4.0 * n)
                + (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / (96.0 * n.powi(2))
                + (3.0 * Z.powi(7) + 19.0 * Z.powi(5) + 17.0 * Z.powi(3) - 15.0 * Z) / (384.0 * n.powi(3))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn t_agrees_with_published_tables() {
        for (freedom, published) in [(3, 2.353), (5, 2.015), (18, 1.734), (120, 1.658)] {
            assert!((student_t(freedom) - published).abs() < 0.005, "{freedom}");
        }
    }

    #[test]
    fn z_grows_with_the_cases_that_agree_and_is_zero_at_the_true_ratio() {
        let cases = |count| Paired(vec![[&[4.0][..], &[9.0][..]]; count]);
        assert!((cases(1).z(1.0) - 1.0).abs() < 1e-9 && (cases(16).z(1.0) - 4.0).abs() < 1e-9);
        assert_eq!((cases(16).z(2.25), cases(16).ratio(), cases(1).interval()), (0.0, 2.25, None));
    }

    #[test]
    fn the_interval_of_one_case_is_that_of_a_t_test() {
        // The standard error is 10 × √(2/3) on a mean of 100, and t for 4 degrees of freedom is 2.132.
        let [low, high] = Paired(vec![[&[90.0, 100.0, 110.0], &[180.0, 200.0, 220.0]]]).interval().unwrap();
        assert!(((high / 2.0).ln() - 0.174).abs() < 0.001 && (low * high - 4.0).abs() < 1e-9, "{low} {high}");
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile(&[4.0, 1.0, 3.0, 2.0], 0.5), Some(2.5));
        assert_eq!(quantile(&[], 0.5), None);
    }
}
