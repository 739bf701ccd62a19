//! Checks what a replay could know, and keeps of a stale case only what it is sure to spend.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Judge;
use super::check::{Patience, ReplayContext, StandIns};
use super::end::EndCause;
use super::members::{Cases, Member};
use crate::budget::{Check, Finding, Mode, Remedy, Run};
use crate::ledger::{Fit, Ledger, Record, Source, Usage};

impl Judge<'_> {
    pub(super) fn check_replay<'r>(
        &self,
        mut cases: Cases<'r>,
        with_a_sample: &HashSet<String>,
    ) -> Cases<'r> {
        let stand_ins = stand_ins(&cases);
        let whole = cases.whole;
        let gave_up = |member: &Member<'_>| member.end.is_own_failure(&member.name, whole);
        let made = cases.members.iter().filter_map(|member| Some((member.made?, gave_up(member))));
        let patience = Patience::shown_by(made);
        let follows_a_refusal = cases.whole.was_refused();
        let is_unnamed = cases.is_unnamed;
        for member in &mut cases.members {
            member.has_a_sample = with_a_sample.contains(&member.name);
            let Some(run) = member.run.as_deref() else { continue };
            let mode = Mode::of(run, self.purpose);
            let context = ReplayContext {
                run,
                mode,
                scenario: self.scenario,
                pricing: self.pricing,
                end: member.end,
                gave_up: gave_up(member),
                is_unnamed,
                follows_a_refusal,
                pays_for_all: mode.is_live() && cases.whole.replayed.is_none(),
                own: member.own.as_deref(),
                baseline: member.baseline(),
                stand_ins,
                patience: &patience,
                has_a_sample: member.has_a_sample,
                room: &|| self.room(member, run, is_unnamed),
            };
            let mut findings = self.grade(context.findings(), run, mode, None);
            // A stale case must be recorded again whatever its prompt.
            if !findings.iter().any(|finding| finding.is_serious() && finding.remedy == Remedy::RecordStale) {
                findings.extend(self.grade(context.changed_prompts(), run, mode, None));
            }
            // A recorded error is no more the model's answer than a refusal is.
            let stale = findings.iter().filter(|finding| match finding.check {
                Check::ProviderError => mode.must_follow_recording(),
                check => check == Check::StaleRecording,
            });
            member.stale = stale.clone().flat_map(|finding| finding.requests.iter().copied()).collect();
            // What follows a tool's error is not what would follow its result.
            let failed_tools = findings
                .iter()
                .filter(|finding| finding.check == Check::ToolFailed && mode.must_follow_recording());
            let doubts = stale.chain(failed_tools);
            let unsure =
                HashSet::from_iter(doubts.clone().flat_map(|finding| finding.requests.iter().copied()));
            member.is_floor = !unsure.is_empty() && doubts.clone().any(Finding::is_serious);
            member.findings = findings;
            if member.is_floor {
                keep_the_floor(member, &unsure, stand_ins);
            }
        }
        cases
    }
}

/// Where a search may have rested on made-up vectors: a model was asked after one was served, or was not asked what
/// it had been asked before.
fn stand_ins(cases: &Cases<'_>) -> Option<StandIns> {
    let records = || cases.whole.ledger.records.iter();
    let first = records().filter(|record| record.stand_ins > 0).map(|record| record.sequence).min()?;
    let has_unused = |member: &Member<'_>| {
        member.end == EndCause::Unfinished
            || member.run.as_ref().is_some_and(|run| !run.unused_replies().is_empty())
    };
    let matters = records().any(|record| record.is_chat() && record.sequence > first)
        || cases.members.iter().any(has_unused);
    matters.then_some(StandIns { first })
}

fn keep_the_floor(member: &mut Member<'_>, unsure: &HashSet<usize>, stand_ins: Option<StandIns>) {
    let Some(run) = member.run.as_deref() else { return };
    let (ledger, kept) = floor(&run.ledger, unsure, stand_ins);
    member.run = Some(Cow::Owned(Run { ledger, ..run.clone() }));
    let renumbered = |finding: Finding| {
        let requests =
            Vec::from_iter(finding.requests.iter().filter_map(|index| kept.binary_search(index).ok()));
        finding.about(requests)
    };
    member.findings = std::mem::take(&mut member.findings).into_iter().map(renumbered).collect();
}

/// What a live run would be sure to spend, and the indexes of the records that are left.
///
/// A stale request would be sent, so its input counts. Its reply is not known, and nor is whatever follows from that
/// reply. What an agent does once spendgate has refused it, such as a retry or a fallback, it would not do live.
pub(super) fn floor(
    ledger: &Ledger,
    stale: &HashSet<usize>,
    stand_ins: Option<StandIns>,
) -> (Ledger, Vec<usize>) {
    let is_refusal = |(index, record): (usize, &Record)| {
        (record.source == Source::Synthetic || !record.is_good()) && stale.contains(&index)
    };
    let refusal = ledger.records.iter().enumerate().position(is_refusal);
    let mut is_kept: Vec<bool> = Vec::new();
    for (index, record) in ledger.records.iter().enumerate() {
        let follows_a_stale_reply =
            record.parent.is_some_and(|parent| stale.contains(&parent) || !is_kept[parent]);
        let follows_a_search = stand_ins.is_some_and(|stand_ins| stand_ins.precede(record))
            && !matches!(record.fit, Fit::Same(_));
        is_kept.push(
            refusal.is_none_or(|refusal| index <= refusal) && !follows_a_stale_reply && !follows_a_search,
        );
    }
    let kept = Vec::from_iter((0..is_kept.len()).filter(|&index| is_kept[index]));
    let mut floor = ledger.keeping(|index| is_kept[index]);
    for (record, _) in floor.records.iter_mut().zip(&kept).filter(|(_, index)| stale.contains(index)) {
        record.bill.charges.truncate(1);
        for charge in &mut record.bill.charges {
            charge.usage = Usage { output_tokens: 0, reasoning_tokens: 0, ..charge.usage };
            (charge.extras, charge.quote) = (Default::default(), None);
        }
    }
    if refusal.is_some() {
        floor.breaker = None;
    }
    (floor, kept)
}
