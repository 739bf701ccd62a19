//! A replay passes only what it can know.

use std::collections::HashSet;

use super::{CheckContext, Scope};
use crate::budget::{Check, Ending, Finding, Severity};
use crate::cost::Metric;
use crate::ledger::{Block, Fit, Record, RecordKind, Request, Source};
use crate::replay::{Masker, Recording};
use crate::util::text;

pub(super) fn stale(cx: &CheckContext<'_>, message: String) -> Finding {
    Finding::new(Check::StaleRecording, Severity::Inconclusive, message, cx.how_to_record())
}

pub(super) fn misses(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = cx.run.ledger.records.iter().enumerate();
    let missed = records.filter(|(_, record)| {
        // A request can lose its place, after it was answered, to one that fits the place better.
        let displaced = record.kind == RecordKind::Llm
            && !record.request.embeds
            && matches!(record.fit, Fit::Nowhere { .. });
        cx.mode.must_follow_recording()
            && record.attempt == 1
            && (record.source == Source::Synthetic || displaced)
    });
    Finding::once(missed.enumerate().map(|(nth, (index, record))| {
        let (Fit::Nowhere { nearest, ambiguous }, Some(recording)) = (&record.fit, &cx.run.recording) else {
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
pub(super) fn lookup(cx: &CheckContext<'_>) -> Vec<Finding> {
    let has_failed = matches!(cx.run.ending, Ending::Failed(_)) && cx.run.recording.is_some();
    let is_unanswered =
        |it: &Record| it.kind == RecordKind::Unmetered && !it.may_cost_unseen() && it.answer.is_none();
    let last = cx.run.ledger.records.iter().enumerate().next_back();
    let last = last.filter(|(_, it)| has_failed && cx.mode.must_follow_recording() && is_unanswered(it));
    Vec::from_iter(last.map(|(index, it)| {
        stale(cx, format!("{} is not in the recording, so it got a 404", it.label())).about([index])
    }))
}

fn nearest_by_history(cx: &CheckContext<'_>, record: &Record, recording: &Recording) -> Option<usize> {
    let continued = record.parent.and_then(|parent| cx.run.ledger.records[parent].fit.exchange());
    let alike = |exchange: &Record| {
        exchange.kind == record.kind && exchange.request.target() == record.request.target()
    };
    continued.or_else(|| recording.exchanges().iter().position(alike))
}

/// The blocks that differ, after masks.
pub(super) fn diff(cx: &CheckContext<'_>, recorded: &Request, sent: &Request) -> Vec<String> {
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
            (_, [(label, old)], [(same, new)]) if label == same => {
                lines.push(format!("in {label}:"));
                lines.extend(text::first_difference(old, new));
            }
            (_, old, new) => lines.extend(old.iter().map(whole('-')).chain(new.iter().map(whole('+')))),
        }
    }
    lines.truncate(MAX_LINES);
    lines
}

pub(super) fn unused(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let may_have_misread = match run.ending {
        Ending::Completed | Ending::Contradicted(_) => true,
        // An agent that fails on the very replies that its requests were given has failed by itself.
        Ending::Failed(_) => run.ledger.model_requests().any(|record| matches!(record.fit, Fit::Drifted(_))),
        _ => false,
    };
    if !cx.mode.must_follow_recording()
        || !may_have_misread
        || run.was_refused()
        || (cx.metrics.requests == 0 && cx.scope == Scope::Run)
    {
        return Vec::new();
    }
    // A refresh drops them.
    let is_whole = run.completed() && !run.may_be_cut_short;
    if (cx.mode.is_refresh() && is_whole) || run.may_leave_replies {
        return Vec::new();
    }
    let message = match &run.recording {
        Some(recording) => {
            let used: HashSet<usize> =
                run.ledger.records.iter().filter_map(|record| record.fit.exchange()).collect();
            let exchanges = recording.exchanges().iter().enumerate();
            let left = exchanges.filter(|(index, exchange)| {
                exchange.kind == RecordKind::Llm && !exchange.request.embeds && !used.contains(index)
            });
            let left: Vec<_> = left.map(|(_, exchange)| exchange.label()).collect();
            left.first().map(|first| {
                format!(
                    "the agent left {} unused, from {first} on",
                    text::count(left.len(), "recorded reply")
                )
            })
        }
        None => (cx.baseline.filter(|_| cx.mode.is_gate()))
            .and_then(|baseline| baseline.bill.metrics.get(Metric::Requests))
            .filter(|&usual| (cx.metrics.requests as f64) < usual)
            .map(|usual| {
                format!(
                    "the agent used {} of the {usual} scripted replies in its baseline",
                    cx.metrics.requests
                )
            }),
    };
    let finding = |message| match is_whole && run.recording.is_some() {
        true => Finding { fix: DROP_THEM.into(), ..stale(cx, message) },
        false => stale(cx, message),
    };
    message.map(finding).into_iter().collect()
}

const DROP_THEM: &str = "If a step was removed on purpose, a refresh with no key drops its replies.";

/// Whether a refresh with no key would settle this finding.
pub(in crate::judge) fn only_leaves_replies(finding: &Finding) -> bool {
    finding.fix == DROP_THEM
}
