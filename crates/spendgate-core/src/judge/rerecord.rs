//! What a run must pay for to bring the recordings up to date, as a replay has shown it. The same plan gives the
//! price that a report quotes, the caps of that run, and the replies that it may serve again.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Judge;
use super::check::changed_requests;
use super::end::{EndCause, NotRun, OpenTables};
use super::members::{Cases, Member};
use crate::budget::{Check, Finding, Outcome, Purpose, Run, Setting, is_shared};
use crate::cost::Metrics;
use crate::ledger::{BlockKind, Charge, Fit, Ledger, Record, RecordKind, Request, Source, Usd};
use crate::replay::{CaseMatch, Masker, Recording, ReusableReplies, family, has_same_question};
use crate::util::Digest;

/// For each case of a run, the stored case that it is.
pub type Pairs = BTreeMap<String, Option<CaseMatch>>;

#[derive(Clone, Debug, Default)]
pub struct RerecordPlan {
    pub pairs: Pairs,
    /// By case. A run with no cases has them under [`OUTSIDE`](crate::budget::OUTSIDE).
    pub reusable: BTreeMap<String, ReusableReplies>,
    /// The cases that have something to pay for, or that the replay could not judge.
    pub to_run: BTreeSet<String>,
    /// The requests, tokens and dollars that it will probably pay for.
    pub likely: [f64; 3],
    /// One of those requests has no price.
    is_unpriced: bool,
}

impl RerecordPlan {
    pub(super) fn cost(&self) -> Option<Usd> {
        let [.., dollars] = self.likely;
        if self.is_unpriced || dollars == 0.0 { None } else { Usd::from_dollars(dollars) }
    }

    fn add(&mut self, spend: [f64; 3]) {
        self.likely.iter_mut().zip(spend).for_each(|(sum, added)| *sum += added);
    }
}

impl Judge<'_> {
    /// The right pairs, if a replay gave some case the replies of another. That replay must then be made again.
    pub fn corrected_pairs(&self, replay: &Run) -> Option<Pairs> {
        if replay.source != Source::Replay {
            return None;
        }
        let cases = self.pair(replay);
        let is_wrong = |member: &Member<'_>| {
            let Some(case) = replay.parts.get(&member.name).filter(|_| member.made.is_some()) else {
                return false;
            };
            let was_answered = case.run.ledger.records.iter().any(|record| record.source == Source::Replay);
            let has_failed = matches!(replay.told.outcomes.get(&member.name), Some(Outcome::Failed(_)));
            let paired = member.matched.as_ref().map(|found| &found.stored);
            member.end != EndCause::LeftOut
                && paired != case.stored.as_ref()
                && (paired.is_some() || was_answered || has_failed)
        };
        let (pairs, mut masker) = (pairs(&cases), Masker::new(self.scenario.masks.clone()));
        let rests_on_a_guess = |member: &Member<'_>| {
            let is_in_doubt =
                matches!(pairs.get(&member.name), Some(Some(found)) if found.needs_own_questions);
            is_in_doubt && member.made.is_some_and(|run| answered_another_question(run, &mut masker))
        };
        (cases.members.iter().any(is_wrong) || cases.members.iter().any(rests_on_a_guess)).then_some(pairs)
    }

    /// A refresh also asks the model about the prompts that an earlier one accepted with no key, and a gate does not.
    pub fn rerecord_plan(&self, replay: &Run, purpose: Purpose) -> RerecordPlan {
        self.plan(&self.check_replay(self.pair(replay), &HashSet::new()), purpose)
    }

    fn pays_for_changed_prompts(&self) -> bool {
        !matches!(self.scenario.checks.get(&Check::ChangedPrompt), Some(Setting::Warn | Setting::Off))
    }

    /// The requests of a case that must go to the provider.
    fn to_ask_again(&self, member: &Member<'_>, purpose: Purpose) -> HashSet<usize> {
        let accepted = if purpose == Purpose::Gate { member.baseline() } else { None };
        let run = member.made.filter(|_| self.pays_for_changed_prompts());
        let changed = run
            .into_iter()
            .flat_map(|run| changed_requests(run, member.own.as_deref(), accepted, &self.scenario.masks));
        changed.map(|found| found.index).chain(member.stale.iter().copied()).collect()
    }

    /// If the change has recorded some cases again, the stored cases that it has added. A replay of the earlier
    /// recordings needs those too.
    pub fn added_beside_new_recordings(&self, replay: &Run) -> Option<Vec<String>> {
        let earlier =
            self.earlier.filter(|earlier| earlier.cases.values().any(|case| !case.recording.is_empty()))?;
        let cases = self.pair(replay);
        let is_recorded_again =
            (earlier.is_whole && !cases.is_unnamed) || cases.members.iter().any(Member::is_recorded_again);
        let added = cases.members.iter().filter(|member| member.held_to.is_none() && !earlier.is_whole);
        (is_recorded_again && replay.source == Source::Replay)
            .then(|| added.filter_map(|member| Some(member.own.as_ref()?.name().to_owned())).collect())
    }

    pub(super) fn plan(&self, cases: &Cases<'_>, purpose: Purpose) -> RerecordPlan {
        let mut plan = RerecordPlan { pairs: pairs(cases), ..RerecordPlan::default() };
        let changes = SeenChanges::of(cases);
        let usual = LazyCell::new(|| self.usual_spend_by_family(&changes));
        let not_run = NotRun::of(cases.whole, self.suite);
        let is_unjudged = |member: &&Member<'_>| {
            matches!(
                member.end,
                EndCause::Unfinished
                    | EndCause::Blocked
                    | EndCause::FailedAfterRefusal
                    | EndCause::TurnedAway
            )
        };
        plan.to_run.extend(cases.members.iter().filter(is_unjudged).map(|member| member.name.clone()));
        let (nothing, mut cached) = (Ledger::default(), HashSet::new());
        let will_run = |member: &&Member<'_>| {
            member.made.is_some()
                || (member.end == EndCause::Unfinished && not_run.may_need(&member.name, cases.whole))
        };
        // The shared cases come first, since any other may pass on the replies that they will get anew.
        let (mut members, mut renewed) = (Vec::from_iter(cases.members.iter().filter(will_run)), Vec::new());
        members.sort_by_key(|member| !is_shared(&member.name));
        for member in members {
            let ledger = member.made.map_or(&nothing, |run| &run.ledger);
            let recording = member
                .made
                .map_or(member.own.as_ref().map(|own| &own.recording), |run| run.recording.as_ref());
            let Some(recording) = recording.filter(|_| member.end != EndCause::LeftOut) else { continue };

            // The second run serves this case only what its own recording has.
            let is_own = (member.own.is_some() && !recording.is_empty()) || cases.is_unnamed;
            let mut reusable = if member.made.is_some() && is_own {
                ReusableReplies::of(ledger, &self.to_ask_again(member, purpose), recording)
            } else {
                ReusableReplies::default()
            };
            let got_to_its_end =
                member.end == EndCause::Finished && !member.made.is_some_and(Run::was_refused);
            let empty = Recording::empty();
            let mut paid = to_be_paid(
                ledger,
                if is_own { recording } else { &empty },
                &reusable,
                (!got_to_its_end).then_some(&changes),
                &renewed,
            );
            // A recording that this case was not served may be that of a test which it kept from running.
            if let Some(own) =
                member.own.as_ref().filter(|own| !is_own && not_run.may_need(own.name(), cases.whole))
            {
                paid.extend(to_be_paid(
                    &nothing,
                    &own.recording,
                    &ReusableReplies::default(),
                    Some(&changes),
                    &[],
                ));
            }
            // A replay cannot show all that the agent makes of a new reply, so any case may then have a changed prompt.
            let may_change = !renewed.is_empty() && ledger.records.iter().any(Record::is_chat);
            if self.pays_for_changed_prompts() {
                let varying = member.own.as_ref().map(|own| own.measured.varying.clone()).unwrap_or_default();
                reusable =
                    reusable.only_to_prompts_of([ledger, recording.ledger()], &self.scenario.masks, varying);
                if is_shared(&member.name) {
                    renewed.extend(paid.iter().filter(|it| it.is_chat()).map(|it| it.reply.text()));
                }
            }
            let paid = Vec::from_iter(paid.into_iter().map(|record| billed_from_cold(record, &mut cached)));
            let metrics = Metrics::of(paid.iter(), self.pricing);
            plan.is_unpriced |= metrics.cost_usd.is_none();
            let mut spend = spend(&metrics);
            // A case with no recording was refused its first request, and is taken to be like its peers.
            if !is_own
                && (metrics.requests > 0 || ledger.unrecorded_host_call().is_some())
                && let Some(usual) = usual.get(&Some(family(&member.name))).or(usual.get(&None))
            {
                spend = [0, 1, 2].map(|figure| spend[figure].max(usual[figure]));
            }
            if metrics.requests > 0
                || may_change
                || member.made.is_some_and(Run::was_refused)
                || member.findings.iter().any(Finding::is_serious)
            {
                plan.to_run.insert(member.name.clone());
            }
            let set_ups = cases.whole.told.set_ups.get(&member.name).copied().unwrap_or(1);
            plan.add(spend.map(|figure| figure * set_ups as f64));
            if member.made.is_some() {
                plan.reusable.insert(member.name.clone(), reusable);
            }
        }
        plan
    }

    /// The mean spend of the stored cases of each family, and under `None` of all.
    fn usual_spend_by_family(&self, changes: &SeenChanges<'_>) -> HashMap<Option<String>, [f64; 3]> {
        let mut groups = HashMap::<_, Vec<[f64; 3]>>::new();
        for (name, case) in &self.suite.cases {
            let records =
                Vec::from_iter(case.ledger().records.iter().map(|record| changes.applied_to(record)));
            let spend = spend(&Metrics::of(records.iter(), self.pricing));
            [Some(family(name)), None]
                .into_iter()
                .for_each(|group| groups.entry(group).or_default().push(spend));
        }
        let mean = |spends: Vec<[f64; 3]>| {
            [0, 1, 2]
                .map(|figure| spends.iter().map(|spend| spend[figure]).sum::<f64>() / spends.len() as f64)
        };
        groups.into_iter().map(|(group, spends)| (group, mean(spends))).collect()
    }
}

/// That a changed question is a recorded one in other words is a guess. It stands only if the case went well, and
/// nothing else could have been asking for that reply.
fn pairs(cases: &Cases<'_>) -> Pairs {
    let open_tables = OpenTables::of(&[cases.whole]);
    let pair = |member: &Member<'_>| {
        let mut openings = member.made?.ledger.openings();
        let is_in_doubt = openings.any(|record| matches!(record.fit, Fit::Nowhere { .. }))
            || matches!(member.end, EndCause::Failed | EndCause::CommandStopped | EndCause::Unfinished)
            || open_tables.has_row(&member.name);
        let matched = member.matched.clone();
        let matched = matched.map(|found| CaseMatch {
            needs_own_questions: found.needs_own_questions || is_in_doubt,
            ..found
        });
        Some((member.name.clone(), matched))
    };
    cases.members.iter().filter_map(pair).collect()
}

/// Whether a conversation of this replay began with the reply to a question that it does not ask.
fn answered_another_question(replay: &Run, masker: &mut Masker) -> bool {
    let Some(recording) = &replay.recording else { return false };
    replay.ledger.openings().any(|record| match record.fit {
        Fit::Drifted(exchange) | Fit::Nowhere { nearest: Some(exchange), .. } => {
            record.source == Source::Replay
                && !has_same_question(&record.request, &recording.exchanges()[exchange].request, masker)
        }
        _ => false,
    })
}

/// A request as it is billed if only those that are paid for fill the cache. `cached` has the set-ups that they have sent.
fn billed_from_cold(mut record: Record, cached: &mut HashSet<Digest>) -> Record {
    let request = &record.request;
    if let Some(Charge { usage, .. }) = record.bill.charges.first_mut()
        && !request.breakpoints().is_empty()
    {
        let tokens = usage.cache_read_tokens + usage.cache_write_tokens;
        if cached.insert(request.digest_of(BlockKind::is_setup)) {
            *usage = usage.with_cache(0, tokens, usage.long_cache_write_tokens);
        } else if record.parent.is_none() {
            *usage = usage.with_cache(tokens, 0, 0);
        }
    }
    record
}

fn spend(metrics: &Metrics) -> [f64; 3] {
    let dollars = metrics.known_cost().unwrap_or_default().dollars();
    [metrics.requests as f64, metrics.total_tokens.unwrap_or_default() as f64, dollars]
}

/// What a replay has shown of a change, which is taken to hold for the requests that it did not get to.
#[derive(Default)]
struct SeenChanges<'a> {
    /// For each call site at which a recorded request has changed, one such request and the record that it now has.
    sites: Vec<(&'a Request, &'a Record)>,
    /// For each recorded model that is no longer asked, a charge of the one that took its place.
    successors: HashMap<&'a str, &'a Charge>,
}

impl<'a> SeenChanges<'a> {
    fn of(cases: &'a Cases<'_>) -> Self {
        const MAX_SITES: usize = 64;
        let (mut seen, mut still_asked) = (Self::default(), HashSet::new());
        for run in cases.members.iter().filter(|member| member.own.is_some()).filter_map(|member| member.made)
        {
            let Some(recording) = &run.recording else { continue };
            for record in run.ledger.model_requests() {
                still_asked.insert(&*record.request.model);
                let (site, recorded) = match record.fit {
                    Fit::Drifted(exchange) => (&recording.exchanges()[exchange], Some(exchange)),
                    Fit::Nowhere { nearest, .. } => (record, nearest),
                    _ => continue,
                };
                if seen.sites.len() < MAX_SITES
                    && !seen.sites.iter().any(|(known, _)| known.has_site_of(&site.request))
                {
                    seen.sites.push((&site.request, record));
                }
                let former_model = recorded.map(|exchange| &*recording.exchanges()[exchange].request.model);
                seen.successors.extend(former_model.zip(record.bill.charges.first()));
            }
        }
        seen.successors.retain(|model, _| !still_asked.contains(model));
        seen
    }

    fn at_site_of(&self, exchange: &Record) -> Option<&'a Record> {
        self.sites.iter().find(|(site, _)| site.has_site_of(&exchange.request)).map(|(_, now)| *now)
    }

    /// A recorded request, with the bill that it would now have.
    fn applied_to(&self, exchange: &Record) -> Record {
        let mut record = exchange.clone();
        let moved = self.at_site_of(exchange).filter(|now| now.request.model != exchange.request.model);
        let successor = moved.and_then(|now| now.bill.charges.first());
        if let Some(successor) = successor.or(self.successors.get(&*exchange.request.model).copied())
            && let Some(charge) = record.bill.charges.first_mut()
        {
            *charge = Charge { usage: charge.usage, quote: None, ..successor.clone() };
        }
        record
    }
}

/// The requests that will go to the provider: those of the replay that the recording may not answer, and all that
/// follow from them. If the replay ended early, recorded requests stand for those that it did not get to, and they
/// are taken to have the same `changes`. `renewed` holds the replies that shared cases will get anew.
fn to_be_paid(
    replay: &Ledger,
    recording: &Recording,
    reusable: &ReusableReplies,
    changes: Option<&SeenChanges<'_>>,
    renewed: &[String],
) -> Vec<Record> {
    let (mut goes_live, mut paid) = (Vec::<bool>::new(), Vec::new());
    let mut reached =
        HashSet::<usize>::from_iter(replay.records.iter().filter_map(|record| record.fit.exchange()));
    let mut live_exchanges = BTreeSet::new();
    let unanswered_host = replay.unrecorded_host_call();
    let mut exchanges = recording.exchanges().iter().enumerate();
    let has_skipped_a_call =
        exchanges.any(|(index, exchange)| exchange.is_chat() && !reached.contains(&index));
    for record in &replay.records {
        // With the host's real answer, the agent will make that call, and get a new reply to it.
        let has_gone_live = paid.iter().any(|paid: &&Record| paid.is_chat())
            || unanswered_host.is_some_and(|host| has_skipped_a_call && host.sequence < record.sequence);
        let is_live = record.parent.is_some_and(|parent| goes_live[parent])
            || !reusable.covers(record, None, has_gone_live)
            || quotes_any(record, &paid)
            || is_told_any(record, renewed);
        goes_live.push(is_live);
        if !is_live || record.kind != RecordKind::Llm || record.retry {
            continue;
        }
        // A request that got no reply takes the place of the recorded one that is nearest to it.
        let replaced = match record.fit {
            Fit::Nowhere { nearest, .. } => {
                nearest.filter(|&nearest| changes.is_some() && reached.insert(nearest))
            }
            _ => None,
        };
        live_exchanges.extend(record.fit.exchange().or(replaced));
        // What the provider refused has no bill, so its neighbours stand for it.
        let answered = || recording.ledger().model_requests().find(|exchange| exchange.was_billed());
        paid.push(if record.was_billed() { record } else { answered().unwrap_or(record) });
    }
    let mut paid = Vec::from_iter(paid.into_iter().cloned());
    let Some(changes) = changes else { return paid };
    for (index, exchange) in recording.exchanges().iter().enumerate() {
        // A conversation that waited while another call was made, as for a tool that asks a model, gets that reply too.
        let is_live = || {
            exchange.parent.is_some_and(|parent| live_exchanges.range(parent..index).next().is_some())
                || unanswered_host.is_some()
                || reusable.rules_out(index)
                || changes.at_site_of(exchange).is_some()
        };
        if exchange.kind == RecordKind::Llm && !reached.contains(&index) && is_live() {
            live_exchanges.insert(index);
            paid.push(changes.applied_to(exchange));
        }
    }
    paid
}

/// A shorter reply may be found in a prompt by chance.
const MIN_QUOTED_BYTES: usize = 12;

/// Whether a prompt has one of these replies in its system or user text.
fn is_told_any(record: &Record, replies: &[String]) -> bool {
    let told = || record.request.blocks(BlockKind::System).chain(record.request.blocks(BlockKind::User));
    let mut replies = replies.iter().filter(|reply| reply.len() >= MIN_QUOTED_BYTES);
    replies.any(|reply| told().any(|block| block.text().contains(reply.trim())))
}

/// Whether a request passes on one of the latest of these replies, and so will change with it.
fn quotes_any(record: &Record, earlier: &[&Record]) -> bool {
    const LATEST: usize = 8;
    let mut replies = earlier
        .iter()
        .rev()
        .take(LATEST)
        .map(|earlier| earlier.reply.text())
        .filter(|reply| reply.len() >= MIN_QUOTED_BYTES);
    replies.any(|reply| record.request.newest_turn().any(|block| block.text().contains(reply.trim())))
}
