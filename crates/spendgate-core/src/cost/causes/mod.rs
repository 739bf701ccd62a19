//! Says why a cost moved. Each request is held against its counterpart, block by block, so the causes add up.

mod cache;
mod effects;
mod lines;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::effects::Effects;
use self::lines::{Line, Subject};

use super::pairing::pair_requests;
use super::{Estimator, Pricing, plain_name, spans};
use crate::ledger::{Charge, Ledger, Record, RecordKind, Request, Source, Usd};
use crate::util::{Scrubber, text};

/// One reason why the cost moved from the baseline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Cause {
    /// What moved, such as `system prompt`, `retries` or `lost cache`.
    pub part: String,
    /// The change in dollars, as a decimal with a minus sign for a saving.
    pub cost_usd: String,
    /// The change in tokens over the whole run, which is 0 where only the cache or the price moved.
    pub tokens: i64,
    /// The part and how it changed, in words.
    pub message: String,
    /// The call site, by its case, agent or opening words. `None` if the run has one, or several moved alike.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// For the largest rise, a few of the lines of prompt that caused it, as a diff.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
}

#[warn(missing_docs)]
impl Cause {
    pub(crate) fn new(part: &str, description: &str, tokens: i64, dollars: f64) -> Self {
        let price =
            if dollars == 0.0 { String::new() } else { format!(", {}", text::signed_dollars(dollars)) };
        Self {
            part: part.to_owned(),
            cost_usd: format!("{dollars:.9}"),
            tokens,
            message: format!("{part}: {description}{price}"),
            site: None,
            diff: Vec::new(),
        }
    }

    /// `cost_usd` as a number.
    pub fn dollars(&self) -> f64 {
        self.cost_usd.parse().unwrap_or_default()
    }

    /// Adds what these causes leave of `change`, if that is worth a line, and says `why`.
    pub(crate) fn add_rest(causes: &mut Vec<Self>, change: f64, why: &str) {
        let rest = change - causes.iter().map(Self::dollars).sum::<f64>();
        if rest.abs() > change.abs() / 100.0 && rest.abs() >= 5e-7 {
            let place = causes.partition_point(|cause| cause.dollars().abs() >= rest.abs());
            causes.insert(place, Self::new("other", why, 0, rest));
        }
    }
}

/// Compares runs whose bills are to be taken as they are.
#[derive(Clone, Copy)]
pub(crate) struct Explainer<'a> {
    pub(crate) estimator: &'a Estimator,
    pub(crate) pricing: Pricing<'a>,
    pub(crate) scrubber: &'a Scrubber,
}

/// A run's billed requests in call order: the calls, and the attempts that had to be made again.
pub(crate) fn calls_and_retried(ledger: &Ledger) -> [Vec<&Record>; 2] {
    let (mut calls, mut retried) = (Vec::new(), Vec::new());
    for attempts in ledger.calls() {
        let last_retry = attempts.iter().rposition(|&index| ledger.records[index].retry);
        for (position, record) in attempts.iter().map(|&index| &ledger.records[index]).enumerate() {
            if record.kind != RecordKind::Tool && record.was_billed() {
                // A request that a replay had no reply for is priced as if it had been answered.
                let was_lost = !record.is_good() && record.source != Source::Synthetic;
                if was_lost && Some(position) < last_retry { &mut retried } else { &mut calls }.push(record);
            }
        }
    }
    [calls, retried]
}

/// The models and terms that a request was billed by.
fn tariff(record: &Record) -> String {
    let one = |charge: &Charge| match charge.terms.get("service_tier") {
        Some(tier) if !matches!(tier.as_str(), "default" | "standard") => {
            format!("{} ({tier})", charge.model)
        }
        _ => charge.model.clone(),
    };
    Vec::from_iter(record.bill.charges.iter().map(one)).join(" and ")
}

impl Explainer<'_> {
    /// What moved from one run to the other, largest first.
    pub(crate) fn causes(&self, then: &Ledger, now: &Ledger) -> Vec<Cause> {
        let ([old, old_retried], [new, new_retried]) = (calls_and_retried(then), calls_and_retried(now));
        let mut found: Vec<Line<'_>> = Vec::new();
        for pair in pair_requests(&old, &new) {
            match (pair.0.map(|index| old[index]), pair.1.map(|index| new[index])) {
                (Some(old), Some(new)) => found.extend(self.lines_of_pair(old, new)),
                (None, Some(new)) => found.push(self.whole(Subject::Extra, new, 1)),
                (Some(old), None) => found.push(self.whole(Subject::Fewer, old, -1)),
                (None, None) => {}
            }
        }
        found.extend(old_retried.iter().map(|record| self.whole(Subject::Retries, record, -1)));
        found.extend(new_retried.iter().map(|record| self.whole(Subject::Retries, record, 1)));
        if found.is_empty() {
            return Vec::new();
        }
        let sites = [now, then].map(|ledger| (ledger, ledger.sites()));
        let members = sites.iter().flat_map(|(ledger, sites)| sites.iter().map(move |site| (ledger, site)));
        let site_of: HashMap<*const Record, usize> = (members.enumerate())
            .flat_map(|(number, (ledger, site))| {
                site.iter().map(move |&index| (std::ptr::from_ref(&ledger.records[index]), number))
            })
            .collect();
        let mut by_site = BTreeMap::<_, Line<'_>>::new();
        for mut line in found {
            let site = site_of.get(&std::ptr::from_ref(line.records[0])).copied();
            line.sites.extend(site.filter(|_| line.subject != Subject::Retries));
            match by_site.entry((line.subject.clone(), line.sites.first().copied())) {
                std::collections::btree_map::Entry::Occupied(sum) => sum.into_mut().add(line),
                std::collections::btree_map::Entry::Vacant(place) => drop(place.insert(line)),
            }
        }
        let has_sites = sites.iter().any(|(_, sites)| sites.len() > 1);
        lines::causes(by_site.into_values().collect(), has_sites.then_some(now), now, self.scrubber)
    }

    fn whole<'r>(&self, subject: Subject, record: &'r Record, sign: i64) -> Line<'r> {
        let tokens = record.bill.usage().unwrap_or_default().total_tokens() as i64;
        let dollars = self.pricing.cost(record).unwrap_or_default().dollars();
        let line = Line::new(subject, sign as f64 * dollars, sign * tokens);
        Line { records: vec![record], sizes: [u64::from(sign < 0), u64::from(sign > 0)], ..line }
    }

    fn lines_of_pair<'r>(&self, old: &'r Record, new: &'r Record) -> Vec<Line<'r>> {
        if old.bill.charges == new.bill.charges {
            return Vec::new();
        }
        // A price that is missing on one side would read as a saving.
        let costs = self.pricing.cost(old).zip(self.pricing.cost(new));
        let (old_cost, new_cost) = costs.map_or((0.0, 0.0), |(old, new)| (old.dollars(), new.dollars()));
        let [old_tariff, new_tariff] = [old, new].map(tariff);
        let is_repriced = old_tariff != new_tariff
            && (old.request.model != new.request.model
                || plain_name(&old_tariff) != plain_name(&new_tariff)
                || old_tariff.contains(' '));
        let moved = is_repriced.then(|| self.on_model_of(old, new));
        let moved_cost = moved.as_ref().filter(|_| costs.is_some()).and_then(|it| self.pricing.cost(it));
        let moved_cost = moved_cost.map_or(old_cost, Usd::dollars);
        let is_seen = !old.request.prompt.is_empty() && !new.request.prompt.is_empty();
        let [before, after] =
            [(moved.as_ref().unwrap_or(old), moved_cost), (new, new_cost)].map(|(it, cost)| {
                let unseen = (!is_seen).then(|| Record { request: Arc::default(), ..it.clone() });
                spans(unseen.as_ref().unwrap_or(it), cost, self.estimator, self.pricing)
            });
        let effects = Effects::of(&before, &after);
        let mut lines = if is_repriced {
            let input = |record: &Record| record.bill.main_usage().input_tokens as i64;
            let recounted = moved.as_ref().map_or(0, |moved| input(moved) - input(old));
            effects.with_new_price(format!("{old_tariff} → {new_tariff}"), moved_cost - old_cost, recounted)
        } else {
            let minimum = self.pricing.book.cache_rule(&new.request).map_or(0, |rule| rule.minimum);
            effects.at_one_price(cache::Shift::of((old, &before), (new, &after)), minimum)
        };
        lines.iter_mut().for_each(|line| line.records.push(new));
        lines
    }

    /// The old request as the new one's model would have counted and billed it.
    fn on_model_of(&self, old: &Record, new: &Record) -> Record {
        let request = Request { model: new.request.model.clone(), ..Request::clone(&old.request) };
        let usage = old.bill.main_usage();
        let input = self.estimator.input_near(&request, &old.request, usage.input_tokens);
        let mut moved = Record { request: Arc::new(request), bill: new.bill.clone(), ..old.clone() };
        moved.bill.charges.iter_mut().take(1).for_each(|charge| charge.usage = usage.with_input(input));
        moved
    }
}
