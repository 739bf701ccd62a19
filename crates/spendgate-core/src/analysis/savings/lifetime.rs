//! `add-cache`: the cache's other lifetime. A long one costs more to write, and outlasts pauses.

use std::rc::Rc;

use super::forecast::{Edit, Group, each_request};
use super::{Proposal, SavingKind};
use crate::cost::{CacheKind, cache};
use crate::ledger::{Record, Usage};
use crate::util::text;

fn cached(usage: Usage) -> u64 {
    usage.cache_read_tokens + usage.cache_write_tokens
}

/// Returns whether an entry that the request before this one used has outlived this lifetime.
fn has_expired(records: &[Record], record: &Record, long_lived: bool) -> bool {
    let then = record.parent.and_then(|parent| records[parent].made_at);
    then.zip(record.made_at).is_some_and(|(then, now)| now.duration_since(then) > cache::lifetime(long_lived))
}

/// Changes the lifetime in a transcript's token counts. A transcript lacks the prompts, so what the turn before had
/// cached stands for the prefix.
fn of_counts(long_lived: bool) -> Edit {
    Rc::new(move |records| {
        for index in 0..records.len() {
            let (record, usage) = (&records[index], records[index].bill.main_usage());
            let read = match [long_lived, !long_lived]
                .map(|lifetime_is_long| has_expired(records, record, lifetime_is_long))
            {
                [true, false] => 0,
                [false, true] => {
                    let before = record.parent.map_or(0, |parent| cached(records[parent].bill.main_usage()));
                    // A prompt that has shrunk was rewritten.
                    if before <= cached(usage) {
                        before.max(usage.cache_read_tokens)
                    } else {
                        usage.cache_read_tokens
                    }
                }
                _ => usage.cache_read_tokens,
            };
            let write = cached(usage) - read;
            let usage = usage.with_cache(read, write, if long_lived { write } else { 0 });
            records[index].bill.charges.iter_mut().take(1).for_each(|charge| charge.usage = usage);
        }
    })
}

fn of_marks(long_lived: bool) -> Edit {
    each_request(move |request| {
        request
            .cache
            .iter_mut()
            .flat_map(|cache| &mut cache.breakpoints)
            .for_each(|mark| mark.long_lived = long_lived);
    })
}

pub(super) fn choose_the_other(group: &Group<'_>) -> Vec<Proposal> {
    let records = group.records();
    let usage: Usage = records.iter().map(|record| record.bill.main_usage()).sum();
    let is_long = if group.has_prompts() {
        group.first().breakpoints().iter().any(|mark| mark.long_lived)
    } else {
        2 * usage.long_cache_write_tokens > usage.cache_write_tokens
    };
    let has_choice = match group.cache_rule() {
        Some(rule) => rule.kind == CacheKind::Marked && !group.first().breakpoints().is_empty(),
        None => group.first().model.contains("claude") && usage.cache_write_tokens > 0,
    };
    // A call or two say nothing of an agent's pauses.
    if !has_choice || records.len() < 3 {
        return Vec::new();
    }
    let pauses = records.iter().filter(|record| has_expired(records, record, false)).count();
    let message = match (is_long, records.iter().any(|record| record.made_at.is_some())) {
        (false, _) => format!("the cache expires in {} of over five minutes, and is written again", text::count(pauses, "pause")),
        (true, true) => format!(
            "the cache is written for an hour at a higher price, and {} of {} follow a pause of over five minutes",
            text::thousands(pauses as u64),
            text::count(records.len(), "request"),
        ),
        (true, false) => "the cache is written for an hour at a higher price, which pays only if calls are over five minutes apart".into(),
    };
    let (fix, edit) = match (group.has_prompts(), is_long) {
        (true, true) => (r#"Leave `"ttl": "1h"` out of the cache marks."#, of_marks(false)),
        (true, false) => (r#"Add `"ttl": "1h"` to the cache marks."#, of_marks(true)),
        (false, true) => ("Set `promptCacheTtl` to `5m` in Claude Code's settings.", of_counts(false)),
        (false, false) => ("Set `promptCacheTtl` to `1h` in Claude Code's settings.", of_counts(true)),
    };
    vec![Proposal::new(SavingKind::AddCache, message, fix, edit)]
}
