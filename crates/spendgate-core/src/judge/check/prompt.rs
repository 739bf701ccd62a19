//! A replay can price a changed prompt, but only the model can say what it now does with it.

use std::collections::HashSet;

use super::ReplayContext;
use super::stale::diff;
use crate::budget::{Check, Finding, Run, Severity};
use crate::ledger::{Fit, Ledger, Record};
use crate::replay::{Mask, PromptPart, PromptReader, VaryingText};
use crate::stored::StoredCase;

/// A request that tells the model something new.
pub(crate) struct Changed<'a> {
    pub(crate) index: usize,
    recorded: &'a Record,
    part: PromptPart,
}

/// The requests whose prompts are not the recorded ones, unless a refresh with no key has stored them in `accepted`.
pub(crate) fn changed_requests<'a>(
    run: &'a Run,
    own: Option<&StoredCase>,
    accepted: Option<&StoredCase>,
    masks: &[Mask],
) -> Vec<Changed<'a>> {
    let Some(recording) = &run.recording else { return Vec::new() };
    let nothing = VaryingText::default();
    let mut reader = PromptReader::new(masks, own.map_or(&nothing, |own| &own.measured.varying));
    let mut changed = Vec::new();
    for (index, record) in run.ledger.records.iter().enumerate().filter(|(_, record)| record.is_chat()) {
        if let Fit::Drifted(exchange) = record.fit {
            let recorded = &recording.exchanges()[exchange];
            changed.extend(reader.difference(recorded, record).map(|part| Changed { index, recorded, part }));
        }
    }
    match accepted.filter(|stored| stored.is_estimate() && !changed.is_empty()) {
        // All that is known of the accepted prompts is their size.
        Some(stored) if stored.lacks_prompts() => {
            let [then, now] = [stored.ledger(), &run.ledger].map(input_tokens);
            if then.abs_diff(now) <= then / 100 { Vec::new() } else { changed }
        }
        Some(stored) => {
            let accepted =
                HashSet::<_>::from_iter(stored.ledger().model_requests().map(|record| reader.digest(record)));
            changed
                .into_iter()
                .filter(|found| !accepted.contains(&reader.digest(&run.ledger.records[found.index])))
                .collect()
        }
        None => changed,
    }
}

fn input_tokens(ledger: &Ledger) -> u64 {
    ledger.model_requests().map(|record| record.bill.main_usage().input_tokens).sum()
}

pub(super) fn changed(cx: &ReplayContext<'_>) -> Vec<Finding> {
    if !cx.mode.is_replay() || cx.mode.is_under_chaos() || cx.mode.only_meters() {
        return Vec::new();
    }
    let (severity, fix) = if cx.mode.is_refresh() {
        (
            Severity::Warn,
            "Only what a replay can price is accepted. To see what the model now does, add --live --only-stale.",
        )
    } else {
        (
            Severity::Inconclusive,
            "The figures hold the old replies. To sample new ones and store nothing, run the gate with --live --only-stale.",
        )
    };
    let changed = changed_requests(cx.run, cx.own, cx.baseline, &cx.scenario.masks);
    Finding::once(changed.into_iter().enumerate().map(|(position, Changed { index, recorded, part })| {
        let record = &cx.run.ledger.records[index];
        let what = match part {
            PromptPart::Model => {
                format!("its model from {} to {}", recorded.request.model, record.request.model)
            }
            part => format!("its {}", part.in_words()),
        };
        let message = format!(
            "{} changed {what}, and a replay cannot know what the model would now do",
            record.label()
        );
        let lines = if position == 0 { diff(cx, &recorded.request, &record.request) } else { Vec::new() };
        Finding::new(Check::ChangedPrompt, severity, message, fix).about([index]).showing(lines)
    }))
}
