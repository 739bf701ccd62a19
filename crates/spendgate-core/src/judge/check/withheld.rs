//! Reports a reply that was not served, because a value that was removed from it could not be put back.

use super::ReplayContext;
use crate::budget::{Check, Finding, Remedy, Severity};
use crate::ledger::Record;
use crate::replay::labels_in;
use crate::util::placeholder::{REDACTED, UNKNOWN_LABEL, labelled};
use crate::util::text;

pub(super) fn replies(cx: &ReplayContext<'_>) -> Vec<Finding> {
    if !cx.mode.must_follow_recording() {
        return Vec::new();
    }
    let first_attempts = cx.run.ledger.records.iter().enumerate().filter(|(_, record)| record.attempt == 1);
    Finding::once(first_attempts.filter_map(|(index, record)| {
        let label = record.missing_values.first()?;
        let recorded = cx.run.recording.as_ref().zip(record.fit.exchange());
        let exchange = recorded.map(|(recording, chosen)| &recording.exchanges()[chosen]);
        let message = format!(
            "the reply to {} was not served, since a value that was redacted from it cannot be put back",
            record.label()
        );
        let (fix, remedy) = match exchange {
            Some(exchange) => way_out(label, exchange),
            None => (format!("In the script, write a made-up value in place of {REDACTED}."), Remedy::None),
        };
        let shown = exchange.and_then(|exchange| excerpt(label, exchange));
        let finding = Finding::new(Check::StaleRecording, Severity::Inconclusive, message, &fix);
        Some(finding.settled_by(remedy).about([index]).showing(Vec::from_iter(shown)))
    }))
}

fn way_out(label: &str, exchange: &Record) -> (String, Remedy) {
    const OR_ALLOW: &str = "If the value is no credential, add a pattern for it to `allow` under [secrets] in \
                            spendgate.toml, and record again with `--live --only-stale`.";
    if label == UNKNOWN_LABEL {
        let fix = "The recording is too old to say which value it was. Record it again.";
        (fix.to_owned(), Remedy::RecordStale)
    } else if !label.starts_with(|c: char| c.is_ascii_digit()) {
        let (name, what) =
            label.split_once('.').map_or((label, "value"), |(name, _)| (name, "value of the same form"));
        (format!("Set {name} in .env or in the environment. A made-up {what} will do."), Remedy::None)
    } else if labels_in(&exchange.request.prompt).any(|shown| shown == label) {
        let fix = format!(
            "The recorded request showed the value, and this one does not. Give the run the file or the real tool \
             that it came from; a made-up value will do. {OR_ALLOW}"
        );
        (fix, Remedy::None)
    } else {
        let fix = format!(
            "No request showed the value, so the model may have made it up. {OR_ALLOW} If it is one, put it in .env instead."
        );
        (fix, Remedy::None)
    }
}

/// Returns the part of the reply that leads up to the placeholder.
fn excerpt(label: &str, exchange: &Record) -> Option<String> {
    const BYTES_BEFORE: usize = 60;
    let placeholder = labelled(label);
    exchange.reply.blocks.iter().find_map(|block| {
        let (before, _) = block.whole_text().split_once(&placeholder)?;
        let before = &before[before.floor_char_boundary(before.len().saturating_sub(BYTES_BEFORE))..];
        Some(format!("in {}: {}", block.label(), text::excerpt(&format!("{before}{placeholder}"), 160)))
    })
}
