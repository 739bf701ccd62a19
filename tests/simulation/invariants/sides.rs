//! The true cases of a run, paired with their baselines.

use crate::limits::{Limits, Over};
use crate::truth::{Case, pair};
use crate::world::{Observed, World};

/// The cases that started in a run, by what is known of them.
pub(super) struct Sides<'a> {
    pub(super) all: Vec<&'a Case>,
    /// Those with a baseline that ran to their end.
    pub(super) finished: Vec<&'a Case>,
    /// Each case that has a baseline, after that baseline.
    pub(super) compared: Vec<(&'a Case, &'a Case)>,
    pub(super) new: Vec<&'a Case>,
    /// The same with the cases that did not start, which share the cache when they do.
    whole_suite: Vec<(&'a Case, &'a Case)>,
    /// The baselines of cases that no longer exist.
    pub(super) gone: Vec<&'a Case>,
}

impl<'a> Sides<'a> {
    pub(super) fn of(world: &'a World, observed: &Observed, baselines: &'a [Case]) -> Self {
        let earlier = pair(&world.cases, baselines);
        let gone =
            (0..baselines.len()).filter(|old| !earlier.contains(&Some(*old))).map(|old| &baselines[old]);
        let gone = Vec::from_iter(gone);
        // A command that has failed does not show which of the cases that it left out are gone.
        let may_exist = gone.iter().filter(|_| !observed.has_passed);
        let mut sides = Self {
            all: Vec::new(),
            finished: Vec::new(),
            compared: Vec::new(),
            new: Vec::new(),
            whole_suite: may_exist.map(|old| (*old, *old)).collect(),
            gone,
        };
        for (position, case) in world.cases.iter().enumerate() {
            sides.whole_suite.extend(earlier[position].map(|old| (&baselines[old], case)));
            if let Some(transcript) = &observed.transcripts[position] {
                sides.all.push(case);
                if transcript.has_passed && earlier[position].is_some() {
                    sides.finished.push(case);
                }
                match earlier[position] {
                    Some(old) => sides.compared.push((&baselines[old], case)),
                    None => sides.new.push(case),
                }
            }
        }
        sides
    }

    /// The compared cases are priced with a cache of their own, and each new one may be a gone one that was renamed and reworded.
    pub(super) fn may_be_over(&self, limits: &Limits) -> bool {
        let compared = Vec::from_iter(self.compared.iter().map(|(_, case)| *case));
        let has_grown = |pairs: &[(&Case, &Case)]| limits.growth(pairs, &[], Over::Possibly).is_some();
        // A row that has lost its questions may also be the one that has shifted.
        let emptied =
            self.compared.iter().filter(|(old, case)| !old.shares_a_question(case)).map(|(old, _)| old);
        let replaced = self.gone.iter().chain(emptied);
        let mut replacements = replaced.flat_map(|old| self.new.iter().map(move |new| (*old, *new)));
        has_grown(&self.compared)
            || has_grown(&self.whole_suite)
            || replacements.any(|pair| has_grown(&[&self.compared[..], &[pair]].concat()))
            || [&self.all, &compared, &self.finished]
                .iter()
                .any(|cases| limits.absolute(cases, Over::Possibly).is_some())
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.compared.iter().all(|(old, case)| old.is_made_of(&case.exchanges))
            && self.new.iter().chain(&self.gone).all(|case| case.exchanges.is_empty())
    }
}

/// The cases that have a baseline are priced without the new ones.
pub(super) fn is_within_absolute_limits(world: &World) -> bool {
    let stored = world
        .cases
        .iter()
        .zip(pair(&world.cases, &world.stored))
        .filter_map(|(case, old)| old.and(Some(case)));
    let groups = [Vec::from_iter(&world.cases), stored.collect()];
    groups.iter().all(|cases| world.limits.absolute(cases, Over::Possibly).is_none())
}
