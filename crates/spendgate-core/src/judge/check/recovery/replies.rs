//! What becomes of a reply that a fault has broken. One that nothing uses was rejected, as it should be.

use crate::analysis::Undisturbed;
use crate::analysis::quotes::draws_on;
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::{Block, BlockKind, Record, Request};

/// A text is known by this many bytes from its start. With fewer than the least, it could turn up by chance.
const OPENING_BYTES: std::ops::RangeInclusive<usize> = 12..=24;

fn opening(text: &str) -> Option<&str> {
    let text = text.trim();
    let opening = &text[..text.floor_char_boundary(*OPENING_BYTES.end())];
    (opening.len() >= *OPENING_BYTES.start()).then_some(opening)
}

fn times_in(request: &Request, text: &str) -> usize {
    request.prompt.iter().map(|block| block.text().matches(text).count()).sum()
}

fn later<'a>(cx: &CheckContext<'a>, index: usize) -> impl Iterator<Item = (usize, &'a Record)> + use<'a> {
    cx.run.ledger.records.iter().enumerate().skip(index + 1).filter(|(_, record)| record.is_chat())
}

fn spoiled<'a>(cx: &CheckContext<'a>) -> impl Iterator<Item = (usize, &'a Record)> + use<'a> {
    let records = cx.run.ledger.records.iter().enumerate();
    records.filter(|(_, record)| record.is_chat() && record.fault.is_some() && !record.is_good())
}

/// Whether a later request or the command's output uses a broken reply that was never asked for again.
pub(crate) fn is_used(cx: &CheckContext<'_>, index: usize) -> bool {
    let (record, output) = (&cx.run.ledger.records[index], &*cx.run.output);
    let text = record.reply.text();
    let part = opening(&text).filter(|part| times_in(&record.request, part) == 0);
    // An empty reply leaves nothing to find, but its conversation goes on as if it had been answered.
    let is_next_turn = |position: usize, next: &Record| {
        let continues_it = |it: &Undisturbed<'_>| {
            it.counterpart(position)
                .is_some_and(|usual| usual.parent.is_some() && usual.parent == it.position_of(index))
        };
        next.request.prompt.starts_with(&record.request.prompt) && cx.after_faults().is_some_and(continues_it)
    };
    let passes_it_on = |(position, next): (usize, &Record)| {
        next.parent == Some(index)
            || part.is_some_and(|part| times_in(&next.request, part) > 0)
            || is_next_turn(position, next)
    };
    if later(cx, index).any(passes_it_on) || part.is_some_and(|part| output.contains(part)) {
        return true;
    }
    if later(cx, index).any(|(_, next)| next.started >= record.ended) {
        return false;
    }
    // It is the last reply. Unless the undisturbed run prints that, it goes where nobody sees it, such as to a file.
    let prints_it = |it: &&Undisturbed<'_>| {
        let whole = it.counterpart(index).map(|usual| usual.reply.text()).unwrap_or_default();
        opening(&whole).is_some_and(|part| it.output.contains(part)) || draws_on(&whole, it.output)
    };
    // A reply with no words to follow was the result itself if most of the output has gone with it.
    cx.after_faults().filter(prints_it).is_none_or(|it| part.is_none() && 2 * output.len() < it.output.len())
}

/// Finds a later request with text that no whole reply gave.
pub(crate) fn kept(cx: &CheckContext<'_>) -> Vec<Finding> {
    let finding = |(index, broken): (usize, &Record)| {
        let answer = later(cx, index).find(|(_, next)| next.call == broken.call && next.is_good());
        match answer {
            Some(answer) => part_kept(cx, broken, answer),
            None => error_kept(cx, index),
        }
    };
    Finding::once(spoiled(cx).filter_map(finding))
}

/// The start of a failed attempt is still there beside the reply that the retry got.
fn part_kept(cx: &CheckContext<'_>, broken: &Record, (index, answer): (usize, &Record)) -> Option<Finding> {
    let (part, whole) = (broken.reply.text(), answer.reply.text());
    let joined = format!("{part}{}", &whole[..whole.floor_char_boundary(*OPENING_BYTES.end())]);
    let mark = opening(&part).or((!part.trim().is_empty() && !whole.is_empty()).then_some(&*joined))?;
    // The model was asked to go on from that part, which a recorded one cannot do.
    let before = times_in(&broken.request, mark);
    if times_in(&answer.request, mark) > before {
        return None;
    }
    let mut given = before + whole.matches(mark).count();
    let (position, keeper) = later(cx, index).find(|&(position, next)| {
        let usual = cx.after_faults().and_then(|undisturbed| undisturbed.counterpart(position));
        let allowed = usual.map_or(given, |usual| times_in(&usual.request, mark).max(given));
        given += if next.is_good() { next.reply.text().matches(mark).count() } else { 0 };
        times_in(&next.request, mark) > allowed
    })?;
    let message = format!(
        "{} has text that no whole reply gave: \"{}\" is left from the attempt at {} that `{}` broke",
        keeper.label(),
        cx.quote(&part),
        broken.label(),
        broken.fault?,
    );
    let fix = "Throw away all that a failed attempt has sent before you try again.";
    Some(Finding::new(Check::BrokenReplyKept, Severity::Fail, message, fix).about([position]))
}

/// The provider's error is passed on as if the model had said it.
fn error_kept(cx: &CheckContext<'_>, index: usize) -> Option<Finding> {
    let failed = &cx.run.ledger.records[index];
    let error = &failed.failure.as_ref().filter(|failure| failure.status.is_some())?.message;
    let mark = opening(error).filter(|mark| times_in(&failed.request, mark) == 0)?;
    let has_it = |next: &Record| next.request.blocks(BlockKind::Assistant).any(|it| it.text().contains(mark));
    let (position, keeper) = later(cx, index).find(|(_, next)| next.call != failed.call && has_it(next))?;
    let message = format!(
        "{} has text that no whole reply gave: the error of {} stands there as the model's own words",
        keeper.label(),
        failed.label(),
    );
    let severity = if cx.run.claims_success() { Severity::Fail } else { Severity::Warn };
    let fix = "Raise an error, and do not return its text as the reply.";
    Some(Finding::new(Check::BrokenReplyKept, severity, message, fix).about([position]))
}

/// Finds a tool call whose broken arguments are sent back. Not every server reads them, so this only warns.
pub(crate) fn calls_kept(cx: &CheckContext<'_>) -> Vec<Finding> {
    let finding = |(index, broken): (usize, &Record)| {
        let (_, got, _) = broken.broken_calls().find(|(.., whole)| whole.arguments().is_some())?;
        let is_it = |call: &Block| {
            call.name() == got.name()
                && !call.text().is_empty()
                && call.text().starts_with(got.text())
                && call.arguments().is_none()
        };
        let has_it = |next: &Record| next.request.blocks(BlockKind::ToolCall).any(|call| is_it(call));
        let keepers = Vec::from_iter(later(cx, index).filter(|(_, next)| has_it(next)).map(|(at, _)| at));
        let message = format!(
            "the arguments that `{}` broke at {} were sent back as they came, which a server that parses the history refuses: {}",
            broken.fault?,
            broken.label(),
            cx.quote(got.text()),
        );
        let fix = "Leave a broken call out of the history, or put {} in place of its arguments.";
        (!keepers.is_empty())
            .then(|| Finding::new(Check::BrokenCallKept, Severity::Warn, message, fix).about(keepers))
    };
    Finding::once(spoiled(cx).filter_map(finding))
}
