//! A replay passes only what it can know.

use super::{ReplayContext, how_to_record};
use crate::budget::{Check, Ending, Finding, Remedy, Severity};
use crate::judge::end::EndCause;
use crate::ledger::{Block, Fit, Record, RecordKind, Request, Source};
use crate::replay::{Masker, Recording};
use crate::util::text;

pub(super) fn stale(cx: &ReplayContext<'_>, message: String) -> Finding {
    Finding::new(Check::StaleRecording, Severity::Inconclusive, message, how_to_record(cx.scenario))
}

pub(super) fn rejected(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let records = cx.run.ledger.records.iter().enumerate().filter(|_| cx.mode.must_follow_recording());
    Finding::once(records.filter_map(|(index, record)| {
        let message = format!("{} {}, so it got the error that a provider gives", record.label(), record.rejection.as_ref()?);
        let fix = "Mend how the agent builds or trims its history. If your provider takes such a request, record again.";
        Some(Finding::new(Check::StaleRecording, Severity::Inconclusive, message, fix).about([index]))
    }))
}

pub(super) fn misses(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let records = cx.run.ledger.records.iter().enumerate();
    let missed = records.filter(|(_, record)| {
        // A request can lose its place, after it was answered, to one that fits the place better.
        let displaced = record.kind == RecordKind::Llm
            && !record.request.embeds
            && matches!(record.fit, Fit::Nowhere { .. });
        cx.mode.must_follow_recording()
            && record.attempt == 1
            && record.missing_values.is_empty()
            && record.rejection.is_none()
            && (record.source == Source::Synthetic || displaced)
    });
    Finding::once(missed.enumerate().map(|(nth, (index, record))| {
        let (Fit::Nowhere { nearest, ambiguous }, Some(recording)) = (&record.fit, &cx.run.recording) else {
            if record.request.is_http() {
                let message = format!(
                    "{} was not sent, and a scenario with a script has no recording of it",
                    record.label()
                );
                let fix = format!(
                    "Add \"{}\" to `live_hosts`, or record the scenario in place of its script.",
                    record.upstream
                );
                return Finding::new(Check::StaleRecording, Severity::Inconclusive, message, &fix)
                    .about([index]);
            }
            return stale(cx, format!("the script has no reply left for {}", record.label())).about([index]);
        };
        let nearest = nearest.or_else(|| nearest_by_history(cx, record, recording));
        let nearest = nearest.map(|exchange| &recording.exchanges()[exchange]);
        let why = if *ambiguous {
            "fits several recorded requests equally well"
        } else {
            "is not in the recording"
        };
        let hint = nearest.map(|exchange| format!("; the nearest is recorded {}", exchange.label()));
        let shown = nearest.filter(|_| nth == 0).map(|exchange| diff(cx, &exchange.request, &record.request));
        stale(cx, format!("{} {why}{}", record.label(), hint.unwrap_or_default()))
            .about([index])
            .showing(shown.unwrap_or_default())
    }))
}

/// A lookup is free, but one that was never recorded cannot be answered, and an agent may fail of that.
pub(super) fn lookup(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let has_failed = matches!(cx.run.ending, Ending::Failed(_)) && cx.run.recording.is_some();
    let is_unanswered = |record: &Record| {
        record.kind == RecordKind::Unmetered && !record.is_a_job() && record.answer.is_none()
    };
    let last = cx.run.ledger.records.iter().enumerate().next_back();
    let last =
        last.filter(|(_, record)| has_failed && cx.mode.must_follow_recording() && is_unanswered(record));
    Vec::from_iter(last.map(|(index, record)| {
        stale(cx, format!("{} is not in the recording, so it got a 404", record.label())).about([index])
    }))
}

fn nearest_by_history(cx: &ReplayContext<'_>, record: &Record, recording: &Recording) -> Option<usize> {
    let continued = record.parent.and_then(|parent| cx.run.ledger.records[parent].fit.exchange());
    let alike = |exchange: &Record| {
        exchange.kind == record.kind && exchange.request.target() == record.request.target()
    };
    continued.or_else(|| recording.exchanges().iter().position(alike))
}

/// The blocks that differ, after masks.
pub(super) fn diff(cx: &ReplayContext<'_>, recorded: &Request, sent: &Request) -> Vec<String> {
    const MAX_LINES: usize = 12;
    let masker = Masker::new(cx.scenario.masks.clone());
    let [old, new] = [recorded, sent].map(|request| {
        // Scrubbed before it is cut short, since half a key is no longer recognised.
        let shown = |block| (Block::label(block), cx.run.scrubber.scrub(&masker.text(block)));
        request.prompt.iter().map(|block| shown(block)).collect::<Vec<_>>()
    });
    let mut lines = Vec::new();
    for change in similar::capture_diff_slices(similar::Algorithm::Myers, &old, &new) {
        let whole = |sign: char| {
            move |(label, text): &(String, String)| format!("{sign} {label}: {}", text::excerpt(text, 100))
        };
        match (change.tag(), &old[change.old_range()], &new[change.new_range()]) {
            (similar::DiffTag::Equal, ..) => {}
            (_, old, new) if old.iter().map(|it| &it.0).eq(new.iter().map(|it| &it.0)) => {
                for ((label, old), (_, new)) in old.iter().zip(new) {
                    lines.push(format!("in {label}:"));
                    lines.extend(text::first_difference(old, new));
                }
            }
            (_, old, new) => lines.extend(old.iter().map(whole('-')).chain(new.iter().map(whole('+')))),
        }
    }
    lines.truncate(MAX_LINES);
    lines
}

/// A search that rests on a made-up vector may find other texts than it would live, and those are what a model reads.
pub(super) fn searches(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let Some(stand_ins) = cx.stand_ins.filter(|_| cx.mode.must_follow_recording()) else { return Vec::new() };
    let records = || cx.run.ledger.records.iter().enumerate();
    let made_up = records().filter(|(_, record)| record.stand_ins > 0).map(|(index, record)| {
        let inputs = text::count(record.stand_ins, "input");
        let message = format!(
            "{} embeds {inputs} with no recorded vector, so a replay cannot know what a search would find",
            record.label()
        );
        stale(cx, message).about([index])
    });
    let changed = records()
        .filter(|(_, record)| stand_ins.precede(record) && matches!(record.fit, Fit::Drifted(_)))
        .map(|(index, record)| {
            stale(
                cx,
                format!("{} has changed after a search that rests on a stand-in vector", record.label()),
            )
            .about([index])
        });
    Finding::once(made_up.chain(changed))
}

pub(super) fn unused(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let requests = run.ledger.model_requests().count();
    let has_drifted = || run.ledger.model_requests().any(|record| matches!(record.fit, Fit::Drifted(_)));
    let is_a_sign_of_change = match cx.end {
        EndCause::Finished => run.ending != Ending::Unknown,
        // An agent that fails on the very replies that its requests were given has failed by itself.
        EndCause::Failed => matches!(run.ending, Ending::Failed(_)) && has_drifted(),
        EndCause::CommandStopped => cx.follows_a_refusal || has_drifted(),
        _ => false,
    };
    // A refresh drops them.
    let can_be_dropped = cx.end == EndCause::Finished && run.completed() && cx.stand_ins.is_none();
    let is_settled = cx.mode.is_refresh() && can_be_dropped;
    if !cx.mode.must_follow_recording()
        || !is_a_sign_of_change
        || is_settled
        || run.was_refused()
        || run.ledger.records.iter().any(|record| record.rejection.is_some())
        || (requests == 0 && cx.is_unnamed)
    {
        return Vec::new();
    }

    let Some(recording) = &run.recording else {
        let usual = cx.baseline.map_or(0, |baseline| baseline.ledger().model_requests().count());
        let message = format!("the agent used {requests} of the {usual} scripted replies in its baseline");
        return Vec::from_iter((cx.mode.is_gate() && requests < usual).then(|| stale(cx, message)));
    };
    let left = run.unused_replies();
    Vec::from_iter(left.first().map(|&first| {
        let (count, first) =
            (text::count(left.len(), "recorded reply"), recording.exchanges()[first].label());
        let message = format!("the agent left {count} unused, from {first} on");
        if !can_be_dropped {
            return stale(cx, message);
        }
        let fix = "If a step was removed on purpose, a refresh with no key drops its replies.";
        Finding::new(Check::StaleRecording, Severity::Inconclusive, message, fix).settled_by(Remedy::Accept)
    }))
}
