//! Which of a profile's rules strikes an attempt.

use std::time::Duration;

use chacha20::ChaCha8Rng;
use chacha20::rand_core::{Rng, SeedableRng};

use super::{FaultRule, Profile, Times};
use crate::ledger::{OUTSIDE, Record};
use crate::util::{Digest, text};

/// A profile and a seed: all that decides which faults fire.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub profile: Profile,
    pub seed: u64,
}

impl Schedule {
    /// Returns the index of the rule that strikes. Rules for the same call take their turns in the order written.
    /// `turns_had` says how often a rule has struck this attempt's call.
    pub fn rule_for(
        &self,
        attempt: &Record,
        case: Option<&str>,
        turns_had: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        self.profile.faults.iter().enumerate().position(|(index, rule)| {
            let has_turn = match rule.times() {
                Times::Always => true,
                Times::Count(times) => turns_had(index) < times,
            };
            has_turn && self.selects(rule, attempt, case)
        })
    }

    /// Returns whether a rule will strike this attempt, and every later one at its call.
    pub fn is_permanent(&self, attempt: &Record, case: Option<&str>) -> bool {
        let mut lasting =
            self.profile.faults.iter().filter(|rule| rule.times() == Times::Always && rule.until.is_none());
        lasting.any(|rule| self.selects(rule, attempt, case))
    }

    fn selects(&self, rule: &FaultRule, attempt: &Record, case: Option<&str>) -> bool {
        let fits = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|pattern| text::glob(pattern, actual))
        };
        let window = rule.from.unwrap_or_default()..rule.until.unwrap_or(Duration::MAX);
        attempt.can_meet(rule.kind)
            && rule.call.is_none_or(|call| call == attempt.call)
            && fits(&rule.model, &attempt.request.model)
            && fits(&rule.tool, attempt.request.target())
            && fits(&rule.case, case.unwrap_or(OUTSIDE))
            && fits(&rule.agent, &attempt.agent)
            && fits(&rule.upstream, &attempt.upstream)
            && window.contains(&attempt.started)
            && rule.probability.is_none_or(|chance| self.chance_of(rule, attempt.call) < chance.0)
    }

    /// Draws a number from the seed, the rule and the call alone, so that nothing else changes which calls are struck.
    fn chance_of(&self, rule: &FaultRule, call: u32) -> f64 {
        let narrowed = [&rule.model, &rule.tool, &rule.agent, &rule.upstream].map(|by| by.as_deref());
        let narrowed = narrowed.map(Option::unwrap_or_default).join("\n");
        draw(self.seed, &[&rule.kind.to_string(), &call.to_string(), &narrowed])
    }
}

/// Returns a number in `[0, 1)` that is the same for the same seed and identity, in every release.
pub fn draw(seed: u64, identity: &[&str]) -> f64 {
    let mut key = [0; 32];
    key[..16].copy_from_slice(&Digest::of(identity).bytes());
    key[16..24].copy_from_slice(&seed.to_be_bytes());
    (ChaCha8Rng::from_seed(key).next_u64() >> 11) as f64 / (1u64 << 53) as f64
}
