//! A header that stays the same through a conversation may be what leads it to the server that holds its cache.

use std::collections::HashMap;

use super::ReplayContext;
use super::stale::stale;
use crate::budget::Finding;

pub(super) fn lost(cx: &ReplayContext<'_>) -> Vec<Finding> {
    let Some(recording) = cx.run.recording.as_ref().filter(|_| cx.mode.must_follow_recording()) else {
        return Vec::new();
    };
    let roots = recording.ledger().roots();
    let mut constant = HashMap::<usize, Vec<&String>>::new();
    for (exchange, root) in recording.exchanges().iter().zip(&roots) {
        if exchange.parent.is_some() {
            let names = constant.entry(*root).or_insert_with(|| Vec::from_iter(&exchange.kept_headers));
            names.retain(|name| exchange.kept_headers.contains(name));
        }
    }
    let continued = cx.run.ledger.records.iter().enumerate().filter(|(_, record)| record.parent.is_some());
    Finding::once(continued.filter_map(|(index, record)| {
        let mut names = constant.get(&roots[record.fit.exchange()?])?.iter();
        let name = names.find(|name| !record.kept_headers.contains(name) && !cx.scenario.is_free(name))?;
        let is_sent = record.headers.iter().any(|(sent, _)| sent == *name);
        let message = format!(
            "{} {} the header `{name}`, which was the same all through its conversation, and a replay cannot know \
             whether the prompt cache depends on it",
            record.label(),
            if is_sent { "changes" } else { "no longer sends" },
        );
        let mut finding = stale(cx, message).about([index]);
        finding.fix += &format!(" If it costs nothing, add \"{name}\" to `free_options` in the scenario.");
        Some(finding)
    }))
}
