//! Prices both sides of a comparison. The cases share one prompt cache, as they do when they run.

use std::borrow::Cow;
use std::cell::LazyCell;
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

pub(super) struct Prices<'r> {
    /// For each member, its figures if it was measured apart from the total.
    pub(super) cases: Vec<Option<Part<'r>>>,
    pub(super) total: Part<'r>,
    /// The total of the cases that have a baseline, where some have none.
    pub(super) compared: Option<Priced<'r>>,
    pub(super) unrecorded: Option<Unrecorded>,
}

impl Judge<'_> {
    pub(super) fn price<'r>(&self, cases: &Cases<'r>) -> Prices<'r> {
        let whole_baseline =
            |source| Some(Baseline::alone(cases.whole_baseline.as_ref()?, source, self.pricing));
        let mut parts = Vec::from_iter(cases.members.iter().map(|_| None));
        if let [Member { run: Some(run), .. }] = &cases.members[..]
            && cases.is_unnamed
        {
            let total = self.part(run.clone(), whole_baseline(run.source));
            return Prices { cases: parts, total, compared: None, unrecorded: None };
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
        let [compared_total, _] = [(compared, 0), (&measured[..], compared.len())].map(|(group, first)| {
            if group.len() == first {
                return None;
            }
            let run = if group.len() == measured.len() { all.clone() } else { self.total_run(cases, group) };
            // A new case is held to its own baseline, which shared the cache with the project's own and no commit's.
            let stored_of: StoredOf = if first == 0 { |it| it.baseline() } else { |it| it.own.as_deref() };
            let (total, each) = self.price_group(group, &missing, stored_of, run, &all);
            let positions =
                (0..cases.members.len()).filter(|&position| cases.members[position].run.is_some());
            positions.zip(each).skip(first).for_each(|(position, part)| parts[position] = Some(part));
            Some(total)
        });

        let baselines =
            Vec::from_iter(parts.iter().flatten().filter_map(|part: &Part<'_>| part.baseline.as_ref()));
        let ledgers = Vec::from_iter(parts.iter().flatten().filter_map(|part| part.now.cache.cold()));
        let unrecorded = self.unrecorded(cases, &baselines, &ledgers);
        let (total, compared) = match (whole_baseline(all.source), compared_total) {
            (None, Some(total)) if new.is_empty() => (total, None),
            (None, Some(Part { now, baseline })) => (self.part(Cow::Owned(all), baseline), Some(now)),
            (baseline, _) => (self.part(Cow::Owned(all), baseline), None),
        };
        Prices { cases: parts, total, compared, unrecorded }
    }

    pub(super) fn part<'r>(&self, run: Cow<'r, Run>, baseline: Option<Baseline>) -> Part<'r> {
        let baseline_caches = baseline.as_ref().is_some_and(|baseline| baseline.provider_caches);
        Part {
            now: Priced { cache: ColdStart::of_run(&run, baseline_caches, self.pricing.book), run },
            baseline,
        }
    }

    /// The total of some cases and each of them. `joined` is their run, and they come first in that of `all`.
    fn price_group<'r>(
        &self,
        group: &[&Member<'r>],
        missing: &[&Member<'r>],
        stored_of: StoredOf,
        joined: Run,
        all: &Run,
    ) -> (Part<'r>, Vec<Part<'r>>) {
        let Joined { ledger: stored, recorded } = joined_baselines(&[group, missing].concat(), stored_of);
        let teaches = joined.source != Source::Script && !recorded.records.is_empty();
        let recorded = teaches.then(|| Recording::holding(recorded, self.pricing.date));
        let before =
            ColdStart::of(&stored, recorded.as_ref(), billed_like(joined.source), false, self.pricing.book);
        let their_share = (!missing.is_empty()).then(|| {
            let stored = joined_baselines(group, stored_of).ledger;
            (before.of_case(0, &stored), stored)
        });
        let baseline = match &their_share {
            Some((before, stored)) => Baseline::of_total(stored, before, joined.source, self.pricing),
            None => Baseline::of_total(&stored, &before, joined.source, self.pricing),
        };
        let mut total = self.part(Cow::Owned(joined), Some(baseline));

        // A case that was cut short might have shared in the writes, so the others do not take over its share.
        let cut_short = missing.len() + group.iter().filter(|member| member.may_be_short()).count();
        let (mut now_start, mut stored_start, mut parts) = (0, 0, Vec::new());
        for (member, run) in group.iter().filter_map(|member| Some((member, member.run.as_deref()?))) {
            let mut run = run.clone();
            let billed = &all.ledger.records[now_start..];
            run.ledger
                .records
                .iter_mut()
                .zip(billed)
                .for_each(|(record, billed)| record.bill = billed.bill.clone());
            let mut cache = total.now.cache.of_case(now_start, &run.ledger);
            now_start += run.ledger.records.len();
            let baseline = stored_of(member).map(|stored| {
                let then = before.of_case(stored_start, stored.ledger());
                stored_start += stored.ledger().records.len();
                if cut_short > 1 && member.may_be_short() {
                    cache.write_nothing();
                } else if cut_short > 0 {
                    cache.write_no_more_than(&then);
                }
                Baseline::of_case(stored, &then, run.source, self.pricing)
            });
            parts.push(Part { now: Priced { run: Cow::Owned(run), cache }, baseline });
        }
        if let Some((before, _)) = &their_share {
            total.now.cache.write_no_more_than(before);
        }
        (total, parts)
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
