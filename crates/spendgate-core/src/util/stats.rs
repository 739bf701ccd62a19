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

/// The ratio of two means, and how sure it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ratio {
    pub estimate: f64,
    /// The low end of the interval. It and `high` each hold with 95% confidence.
    pub low: f64,
    pub high: f64,
    /// The spread of one run as a share of its mean, squared.
    variance: f64,
}

impl Ratio {
    /// Compares the mean of `now` with that of `baseline`. Both sides are taken to have the same relative spread,
    /// so a side with one run borrows the other's. With one run on each side the interval is a point. Returns
    /// `None` if the baseline's mean is zero.
    pub(crate) fn of(now: &[f64], baseline: &[f64]) -> Option<Self> {
        let estimate = Some(mean(now) / mean(baseline)).filter(|ratio| ratio.is_finite())?;
        let squares = |values: &[f64]| match mean(values) {
            0.0 => 0.0,
            mean => values.iter().map(|value| (value / mean - 1.0).powi(2)).sum(),
        };
        let freedom = (now.len() + baseline.len()).saturating_sub(2).max(1);
        let variance = (squares(now) + squares(baseline)) / freedom as f64;
        let error = (variance * (1.0 / now.len() as f64 + 1.0 / baseline.len() as f64)).sqrt();
        let reach = (student_t(freedom) * error).exp();
        Some(Self { estimate, low: estimate / reach, high: estimate * reach, variance })
    }

    /// Returns how many runs a side would put the interval on one side of `limit`, if the estimate held.
    pub(crate) fn runs_to_settle(&self, limit: f64) -> Option<usize> {
        let distance = (self.estimate / limit).ln().abs();
        (2..=10_000)
            .find(|&runs| student_t(2 * runs - 2) * (2.0 * self.variance / runs as f64).sqrt() < distance)
    }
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
    fn quantiles_interpolate() {
        assert_eq!(quantile(&[4.0, 1.0, 3.0, 2.0], 0.5), Some(2.5));
        assert_eq!(quantile(&[], 0.5), None);
    }
}
