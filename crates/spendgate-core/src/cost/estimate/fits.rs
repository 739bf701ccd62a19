//! A fit for each family that a model may be of, and the choice among them.

use super::family::Family;
use super::fit::{Fit, Observation};
use super::tally::Tally;

/// Up to this many observations are kept in the place of the fits.
const MAX_KEPT: usize = 32;

/// The fits take as much memory as hundreds of observations, and each case of a suite has its own. So while there
/// are few observations, the fits are made from them when they are needed.
#[derive(Clone, Debug)]
pub(super) enum Fits {
    Unfitted(Vec<Observation>),
    Fitted(Vec<Fit>),
}

impl Default for Fits {
    fn default() -> Self {
        Self::Unfitted(Vec::new())
    }
}

impl Fits {
    pub(super) fn observe(&mut self, seen: Observation) {
        match self {
            Self::Fitted(fits) => fits.iter_mut().for_each(|fit| fit.observe(&seen)),
            Self::Unfitted(observations) => {
                observations.reserve_exact(1);
                observations.push(seen);
                if observations.len() > MAX_KEPT {
                    *self = Self::Fitted(fitted_to(observations).collect());
                }
            }
        }
    }

    /// Returns the rates of the family that explains the counts best. `named` is the one that the model's name suggests.
    pub(super) fn best_rates(&self, named: Option<Family>) -> Tally {
        let weighed = |fit: &Fit| (fit.surprise + fit.family.doubt(named), fit.rates());
        let each = match self {
            Self::Fitted(fits) => Vec::from_iter(fits.iter().map(weighed)),
            Self::Unfitted(observations) => Vec::from_iter(fitted_to(observations).map(|fit| weighed(&fit))),
        };
        let best = each.into_iter().min_by(|(a, _), (b, _)| a.total_cmp(b));
        best.expect("there is a fit for each family").1
    }
}

fn fitted_to(observations: &[Observation]) -> impl Iterator<Item = Fit> {
    let priors = Family::ALL.into_iter().map(Fit::new);
    priors.flat_map(|fit| [fit.clone(), fit.with_hidden_prompt()]).map(|mut fit| {
        observations.iter().for_each(|seen| fit.observe(seen));
        fit
    })
}

#[cfg(test)]
mod tests {
    use super::super::tally::Item;
    use super::*;

    #[test]
    fn the_rates_are_the_same_whether_or_not_the_fits_are_kept() {
        let (mut fits, mut kept) = (Fits::default(), Fits::Fitted(fitted_to(&[]).collect()));
        for count in 1..=2 * MAX_KEPT {
            let mut amounts = Tally::default();
            amounts[Item::Text] = 100.0 * count as f64;
            let seen = Observation { amounts, tokens: 130.0 * count as f64, variance: 4.0 };
            fits.observe(seen.clone());
            kept.observe(seen);
            assert_eq!(fits.best_rates(None).0, kept.best_rates(None).0, "after {count}");
        }
        assert!(matches!(fits, Fits::Fitted(_)));
    }
}
