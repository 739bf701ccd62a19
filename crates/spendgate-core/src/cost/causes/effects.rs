//! Divides the difference between two requests' costs among the blocks that changed, the cache and the price.

use std::collections::BTreeMap;

use super::cache::Shift;
use super::lines::{Line, Subject};
use crate::cost::pairing::Pairing;
use crate::cost::{Part, Span};

/// A cache is read in steps of up to this many tokens, so any edit moves it by as much.
const CACHE_STEP: f64 = 128.0;

#[derive(Default)]
pub(super) struct Effects<'r> {
    /// The parts whose content and size changed.
    parts: BTreeMap<Part, Line<'r>>,
    /// What the tokens that both requests have cost more, since fewer came from the cache.
    cache: f64,
    /// How much of that says nothing.
    cache_noise: f64,
    /// What belongs to no changed block: another rate, or another count of the same text.
    rest: (f64, i64),
}

impl<'r> Effects<'r> {
    pub(super) fn of(old: &[Span], new: &[Span]) -> Self {
        let pairing = Pairing::new(old.len(), new.len()).by((old, new), Span::identity);
        let mut effects = Self::default();
        for pair in pairing.by((old, new), |span| Some(&span.part)).pairs() {
            effects.add(pair.0.map(|index| &old[index]), pair.1.map(|index| &new[index]));
        }
        let input = new.iter().filter(|span| span.part != Part::Output);
        let rate = input.clone().map(|span| span.rates.fresh).fold(0.0, f64::max);
        effects.cache_noise = rate * (CACHE_STEP + input.map(|span| span.tokens as f64).sum::<f64>() / 50.0);
        effects
    }

    fn add(&mut self, old: Option<&Span>, new: Option<&Span>) {
        let Some(part) = new.or(old).map(|span| &span.part) else { return };
        let sizes = [old, new].map(|span| span.map_or(0, |span| span.tokens));
        let (kept, tokens) = (sizes[0].min(sizes[1]), sizes[1] as i64 - sizes[0] as i64);
        let change = new.map_or(0.0, Span::dollars) - old.map_or(0.0, Span::dollars);
        let cache = old.zip(new).filter(|(_, new)| new.rates.fresh > 0.0).map_or(0.0, |(old, new)| {
            new.dollars_of_first(kept) * old.rates.fresh / new.rates.fresh - old.dollars_of_first(kept)
        });
        self.cache += cache;
        let [before, after] = [old, new].map(|span| span.and_then(Span::identity));
        if tokens != 0 && (before != after || *part == Part::Output) {
            let mut line = Line { sizes, ..Line::new(Subject::Part(part.clone()), change - cache, tokens) };
            line.sample = Some((tokens, [old, new].map(|span| span.and_then(|span| span.block.clone()))));
            let empty = || Line::new(Subject::Part(part.clone()), 0.0, 0);
            self.parts.entry(part.clone()).or_insert_with(empty).add(line);
        } else {
            self.rest = (self.rest.0 + change - cache, self.rest.1 + tokens);
        }
    }

    /// Another model has its own count, rates and cache. `dollars` and `tokens` are those of the old prompt on it.
    pub(super) fn with_new_price(self, how: String, dollars: f64, tokens: i64) -> Vec<Line<'r>> {
        let price = Line::new(Subject::Price(how), dollars + self.cache + self.rest.0, tokens + self.rest.1);
        self.parts.into_values().chain([price]).collect()
    }

    pub(super) fn at_one_price(mut self, shift: Shift, minimum: u64) -> Vec<Line<'r>> {
        let size = |line: &Line<'_>| match line.subject {
            Subject::Part(Part::Output) => 0.0,
            _ => line.tokens.abs() as f64,
        };
        let edited: f64 = self.parts.values().map(size).sum();
        let mut lines = Vec::new();
        let growth = self.parts.values().filter(|it| size(it) > 0.0).map(|it| it.tokens).sum();
        let crosses_minimum = shift.crosses(minimum, growth);
        let is_own_cause = self.cache.abs() > if edited == 0.0 { 1e-12 } else { self.cache_noise };
        if is_own_cause && !crosses_minimum {
            let subject = match self.cache > 0.0 {
                _ if shift.only_writes() => Subject::CacheWrites,
                true => Subject::LostCache,
                false => Subject::GainedCache,
            };
            lines.push(Line { shift: Some(shift), ..Line::new(subject, self.cache, 0) });
        } else {
            self.rest.0 += self.cache;
        }
        // Splitting a prompt among its blocks is an estimate. The error belongs to those that were edited.
        for line in self.parts.values_mut().filter(|_| edited > 0.0) {
            let share = size(line) / edited;
            line.crosses_minimum = crosses_minimum && share > 0.0;
            line.dollars += self.rest.0 * share;
            line.tokens += (self.rest.1 as f64 * share).round() as i64;
        }
        if edited == 0.0 && (self.rest.0.abs() > 1e-12 || self.rest.1 != 0) {
            lines.push(Line::new(Subject::Part(Part::Input), self.rest.0, self.rest.1));
        }
        lines.extend(self.parts.into_values());
        lines
    }
}
