//! Finds the first place at which a prompt stops matching the one that was cached before it.

use std::collections::HashMap;
use std::sync::Arc;

use super::CheckContext;
use crate::budget::{Check, Finding, Severity};
use crate::cost::CacheKind;
use crate::cost::cache::digest_in_cache;
use crate::ledger::{Block, BlockKind, Record, Request};
use crate::replay::Masker;
use crate::util::{Digest, text};

/// A loss of less than this share of the earlier prompt is not worth a finding.
const MIN_LOSS: f64 = 0.1;

pub(super) fn broken(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let mut masker = Masker::new(cx.scenario.masks.clone());
    let mut roots: HashMap<Digest, &Record> = HashMap::new();
    let cached = |record: &Record| record.attempt == 1 && cacheable_blocks(cx, record) > 0;
    let root_count = records.iter().filter(|record| record.parent.is_none() && cached(record)).count();
    let breaks: Vec<Finding> = (cx.run.ledger.call_order().into_iter())
        .filter(|&index| records[index].attempt == 1 && records[index].request.cache.is_some())
        .filter_map(|index| {
            let record = &records[index];
            let (earlier, setup_only) = match record.parent {
                Some(parent) => (&records[parent], false),
                None if root_count > 1 => {
                    (roots.insert(masked_setup(&record.request, &mut masker), record)?, true)
                }
                None => return None,
            };
            Some(first_break(cx, earlier, record, setup_only)?.about([index]))
        })
        .collect();
    let count = breaks.len() as f64;
    Finding::once(breaks).into_iter().map(|finding| finding.measuring(count, 0.0)).collect()
}

/// Whether a replay costs less than its baseline all the same, as it may once old turns are trimmed.
fn pays_off(cx: &CheckContext<'_>) -> bool {
    let then =
        cx.baseline.filter(|_| !cx.mode.is_live()).and_then(|baseline| baseline.figures.metrics.cost_usd);
    cx.cold.cost_usd.zip(then).is_some_and(|(now, then)| now < then)
}

/// The same for two set-ups that differ only in order, or in what the masks hide.
fn masked_setup(request: &Request, masker: &mut Masker) -> Digest {
    let setup = request.prompt.iter().filter(|block| block.kind().is_setup());
    let mut digests: Vec<_> = setup.map(|block| masker.digest(block).bytes()).collect();
    digests.sort_unstable();
    Digest::of(digests).then(Digest::of([&request.model]))
}

/// How many of a prompt's first blocks the provider would have cached.
fn cacheable_blocks(cx: &CheckContext<'_>, record: &Record) -> usize {
    let Some(rule) = cx.pricing.book.cache_rule(&record.request) else { return 0 };
    let is_automatic =
        rule.kind != CacheKind::Marked && record.request.cache.iter().all(|caching| !caching.opted_out);
    let asked = record.request.breakpoints().iter().map(|point| point.blocks).max();
    match asked {
        _ if record.bill.main_usage().input_tokens < rule.minimum.max(1) => 0,
        _ if is_automatic && (cx.provider_caches || asked.is_some() || !cx.mode.is_gate()) => {
            record.request.prompt.len()
        }
        asked => asked.unwrap_or_default().min(record.request.prompt.len()),
    }
}

fn first_break(
    cx: &CheckContext<'_>,
    earlier: &Record,
    record: &Record,
    setup_only: bool,
) -> Option<Finding> {
    let (before, now) = (&earlier.request, &record.request);
    let cached = &before.prompt[..cacheable_blocks(cx, earlier)];
    // Providers drop old reasoning themselves.
    let compared =
        |block: &Arc<Block>| block.kind() != BlockKind::Reasoning && (!setup_only || block.kind().is_setup());
    let old = cached.iter().enumerate().filter(|(_, block)| compared(block));
    let new = now.prompt.iter().filter(|block| compared(block));
    let ((position, old), new) =
        old.zip(new).find(|((_, old), new)| digest_in_cache(before, old) != digest_in_cache(now, new))?;
    let compacted = now.text_bytes() < before.text_bytes() * 4 / 5;
    if before.model != now.model || earlier.agent != record.agent && !setup_only || compacted {
        return None;
    }
    let rule = cx.pricing.book.cache_rule(before)?;
    let input = earlier.bill.main_usage().input_tokens;
    let sizes = cx.estimator.split(before, input);
    let shared = text::shared_start(old.text(), new.text());
    let (lost_from, kept) = match rule.kind == CacheKind::Prefix {
        true => (position, sizes[position] * shared as u64 / old.text().len().max(1) as u64),
        false => (
            before
                .breakpoints()
                .iter()
                .map(|point| point.blocks)
                .filter(|&end| end <= position)
                .max()
                .unwrap_or(0),
            0,
        ),
    };
    let end = if setup_only {
        cached.iter().take_while(|block| block.kind().is_setup()).count()
    } else {
        cached.len()
    };
    let lost = sizes.get(lost_from..end)?.iter().sum::<u64>().saturating_sub(kept);
    let was_cached =
        sizes[..end].iter().sum::<u64>() + input.saturating_sub(sizes.iter().sum()) >= rule.minimum;
    (was_cached && lost as f64 >= MIN_LOSS * input as f64).then(|| {
        let place = match old.label() == new.label() {
            true => format!("at character {} of {}", old.text()[..shared].chars().count() + 1, old.label()),
            false => format!("where {} took the place of {}", new.label(), old.label()),
        };
        let message = format!(
            "{} first differs from {} {place}, so {} cached tokens are paid for again",
            record.label(),
            earlier.label(),
            text::thousands(lost)
        );
        let severity = if cx.mode.is_gate() && !pays_off(cx) { Severity::Fail } else { Severity::Warn };
        let fix = "Keep the start of the prompt the same on every turn: fix the order of tools, and move what varies to the end.";
        Finding::new(Check::CacheBroken, severity, message, fix).showing(text::first_difference(old.text(), new.text()))
    })
}
