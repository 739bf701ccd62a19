//! Prices both sides of a comparison. The cases share one prompt cache, as they do when they run.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::rc::Rc;
use std::sync::Arc;

use super::Judge;
use super::baseline::{Baseline, billed_like};
use super::cache::ColdStart;
use super::end::{EndCause, NotRun};
use super::members::{Cases, Member};
use super::unrecorded::Unrecorded;
use crate::budget::{Outcome, Run};
use crate::cost::cache;
use crate::ledger::Source;
use crate::replay::{Recording, billing};
use crate::report::CaseStatus;
use crate::stored::{Joined, StoredCase};

/// Gives the stored case that a case is compared with.
type StoredOf = for<'m> fn(&'m Member<'_>) -> Option<&'m StoredCase>;

pub(super) struct Priced<'r> {
    pub(super) run: Cow<'r, Run>,
    pub(super) cache: ColdStart,
}

/// A case or a total, and what it is held to.
pub(super) struct Part<'r> {
    pub(super) now: Priced<'r>,
    pub(super) baseline: Option<Baseline>,
}

/// The figures of a run's total, and what it takes to work out those of each case. A case is priced when it is
/// judged, so that the figures of thousands are never held at once.
pub(super) struct Prices<'r> {
    pub(super) total: Part<'r>,
    /// The total of the cases that have a baseline, where some have none.
    pub(super) compared: Option<Priced<'r>>,
    pub(super) unrecorded: Option<Unrecorded>,
    /// For each member, its share if it was measured apart from the total.
    shares: Vec<Option<Share>>,
}

/// Cases that were billed with one cache.
struct Group {
    now: ColdStart,
    before: ColdStart,
    stored_of: StoredOf,
    /// How many of them did not get to their end, or may not have.
    cut_short: usize,
}

/// Where a case's records begin in the joined ledgers of its group.
struct Share {
    group: Rc<Group>,
    now_start: usize,
    stored_start: usize,
}

/// Some cases, priced together.
struct GroupTotal {
    cache: ColdStart,
    baseline: Baseline,
    shares: Vec<Share>,
}

impl Prices<'_> {
    /// Whether the member at this position was measured apart from the total.
    pub(super) fn has_case(&self, position: usize) -> bool {
        self.shares[position].is_some()
    }
}

impl Judge<'_> {
    pub(super) fn price<'r>(&self, cases: &Cases<'r>) -> Prices<'r> {
        let whole_baseline =
            |source| Some(Baseline::alone(cases.whole_baseline.as_ref()?, source, self.pricing));
        if let [Member { run: Some(run), .. }] = &cases.members[..]
            && cases.is_unnamed
        {
            let total = self.part(run.clone(), whole_baseline(run.source));
            return Prices { total, compared: None, unrecorded: None, shares: vec![None] };
        }

        let measured = Vec::from_iter(cases.members.iter().filter(|member| member.run.is_some()));
        let (compared, new) =
            measured.split_at(measured.partition_point(|member| member.status == CaseStatus::Compared));
        let all = self.total_run(cases, &measured);

        // A replayed case that did not get to its end still has its share in the stored writes to the cache.
        let not_run = LazyCell::new(|| NotRun::of(cases.whole, self.suite));
        let is_missing = |member: &&Member<'_>| match member.end {
            _ if all.source != Source::Replay => false,
            EndCause::Unfinished => not_run.may_exist(&member.name, cases.whole),
            end => end == EndCause::Blocked,
        };
        let missing = Vec::from_iter(cases.members.iter().filter(is_missing));

        // The compared cases have a cache of their own, or the new ones' share of its writes would hide their growth.
        let apart = (!compared.is_empty() && !new.is_empty()).then(|| self.total_run(cases, compared));
        let mut of_compared = (!compared.is_empty()).then(|| {
            self.price_group(compared, &missing, |it| it.baseline(), apart.as_ref().unwrap_or(&all))
        });
        let mut shares =
            of_compared.as_mut().map(|total| std::mem::take(&mut total.shares)).unwrap_or_default();
        if !new.is_empty() {
            // A new case is held to its own baseline, which shared the cache with the project's own and no commit's.
            let stored_of: StoredOf =
                if compared.is_empty() { |it| it.baseline() } else { |it| it.own.as_deref() };
            let of_all = self.price_group(&measured, &missing, stored_of, &all);
            shares.extend(of_all.shares.into_iter().skip(compared.len()));
        }
        let mut shares = shares.into_iter();
        let shares =
            cases.members.iter().map(|member| member.run.as_ref().and_then(|_| shares.next())).collect();

        let (total, compared) = match (whole_baseline(all.source), of_compared, apart) {
            (None, Some(GroupTotal { cache, baseline, .. }), None) => {
                (Part { now: Priced { run: Cow::Owned(all), cache }, baseline: Some(baseline) }, None)
            }
            (None, Some(GroupTotal { cache, baseline, .. }), Some(apart)) => {
                (self.part(Cow::Owned(all), Some(baseline)), Some(Priced { run: Cow::Owned(apart), cache }))
            }
            (baseline, ..) => (self.part(Cow::Owned(all), baseline), None),
        };
        let prices = Prices { total, compared, unrecorded: None, shares };
        let each = (0..cases.members.len()).filter_map(|position| self.price_case(cases, &prices, position));
        let each = each.map(|part| (part.now.cache, part.baseline));
        Prices { unrecorded: self.unrecorded(cases, each), ..prices }
    }

    pub(super) fn part<'r>(&self, run: Cow<'r, Run>, baseline: Option<Baseline>) -> Part<'r> {
        let baseline_caches = baseline.as_ref().is_some_and(|baseline| baseline.provider_caches);
        Part {
            now: Priced { cache: ColdStart::of_run(&run, baseline_caches, self.pricing.book), run },
            baseline,
        }
    }

    /// The figures of the member at this position, if it was measured apart from the total.
    pub(super) fn price_case(
        &self,
        cases: &Cases<'_>,
        prices: &Prices<'_>,
        position: usize,
    ) -> Option<Part<'static>> {
        let (member, Share { group, now_start, stored_start }) =
            (&cases.members[position], prices.shares[position].as_ref()?);
        let mut run = member.run.as_deref()?.clone();
        let billed = &prices.total.now.run.ledger.records[*now_start..];
        run.ledger
            .records
            .iter_mut()
            .zip(billed)
            .for_each(|(record, billed)| record.bill = billed.bill.clone());
        let mut cache = group.now.of_case(*now_start, &run.ledger);
        let baseline = (group.stored_of)(member).map(|stored| {
            let then = group.before.of_case(*stored_start, stored.ledger());
            // A case that was cut short might have shared in the writes, so the others do not take over its share.
            if group.cut_short > 1 && member.may_be_short() {
                cache.write_nothing();
            } else if group.cut_short > 0 {
                cache.write_no_more_than(&then);
            }
            Baseline::of_case(stored, &then, run.source, self.pricing)
        });
        Some(Part { now: Priced { run: Cow::Owned(run), cache }, baseline })
    }

    /// `joined` is the run of the members, which come first among the measured cases.
    fn price_group(
        &self,
        members: &[&Member<'_>],
        missing: &[&Member<'_>],
        stored_of: StoredOf,
        joined: &Run,
    ) -> GroupTotal {
        let Joined { ledger: mut stored, recorded } =
            joined_baselines(&[members, missing].concat(), stored_of);
        let teaches = joined.source != Source::Script && !recorded.records.is_empty();
        let recorded = teaches.then(|| Recording::holding(recorded, self.pricing.date));
        let before =
            ColdStart::of(&stored, recorded.as_ref(), billed_like(joined.source), false, self.pricing.book);
        drop(recorded);
        let their_share = (!missing.is_empty()).then(|| {
            stored = joined_baselines(members, stored_of).ledger;
            before.of_case(0, &stored)
        });
        let baseline =
            Baseline::of_total(&stored, their_share.as_ref().unwrap_or(&before), joined.source, self.pricing);
        drop(stored);

        let now = ColdStart::of_run(joined, baseline.provider_caches, self.pricing.book);
        let mut cache = now.clone();
        their_share.iter().for_each(|before| cache.write_no_more_than(before));
        let cut_short = missing.len() + members.iter().filter(|member| member.may_be_short()).count();
        let group = Rc::new(Group { now, before, stored_of, cut_short });
        let (mut now_start, mut stored_start) = (0, 0);
        let share = |member: &&Member<'_>| {
            let share = Share { group: group.clone(), now_start, stored_start };
            now_start += member.run.as_ref().map_or(0, |run| run.ledger.records.len());
            stored_start += stored_of(member).map_or(0, |stored| stored.ledger().records.len());
            share
        };
        GroupTotal { cache, baseline, shares: members.iter().map(share).collect() }
    }

    /// The run that some of the measured cases make together.
    fn total_run(&self, cases: &Cases<'_>, members: &[&Member<'_>]) -> Run {
        let whole = cases.whole;
        let runs = || members.iter().filter_map(|member| Some((&*member.name, member.run.as_deref()?)));
        let Joined { mut ledger, recorded } =
            Joined::of(runs().map(|(name, run)| (name, &run.ledger, run.recording.as_deref())));
        ledger.mcp = whole.ledger.mcp.clone();
        if !members.iter().any(|member| member.is_floor) {
            ledger.breaker.clone_from(&whole.ledger.breaker);
        }
        let pays_for_none = whole.replayed.is_some() && runs().all(|(_, run)| run.source != Source::Live);
        let source = if pays_for_none { Source::Replay } else { whole.source };
        let has_replayed = source == Source::Replay
            || (whole.replayed.is_some()
                && ledger.records.iter().any(|record| record.source == Source::Replay));
        let recording = has_replayed.then(|| Arc::new(Recording::holding(recorded, self.pricing.date)));
        // By itself, each replayed case was billed for writing what they share.
        if let Some(recording) = &recording {
            billing::correct_cached_share(&mut ledger, recording, &recording.estimator(), self.pricing.book);
        } else if source == Source::Script {
            ledger = cache::from_cold(&ledger, false, &ledger.estimator(), self.pricing.book);
        }
        Run {
            ledger,
            source,
            recording: recording.filter(|_| source == Source::Replay),
            ending: cases.ending.clone(),
            failed_a_test: whole.told.outcomes.values().any(|outcome| matches!(outcome, Outcome::Failed(_))),
            verified: whole.verified,
            in_process: whole.in_process,
            replays_tools: whole.replays_tools,
            last_stderr: whole.last_stderr.clone(),
            escapes: whole.escapes.clone(),
            hosts: whole.hosts.clone(),
            chaos: whole.chaos.clone(),
            has_cost_cap: whole.has_cost_cap,
            took: whole.took,
            start_up: whole.start_up,
            scrubber: whole.scrubber.clone(),
            files: whole.files.clone(),
            ..Run::default()
        }
    }
}

/// Each goes under its case's own name, since baselines from two commits may have the same one.
fn joined_baselines(members: &[&Member<'_>], stored_of: StoredOf) -> Joined {
    let stored = members.iter().filter_map(|member| Some((&*member.name, stored_of(member)?)));
    Joined::of(stored.map(|(name, case)| (name, case.ledger(), Some(&*case.recording))))
}
