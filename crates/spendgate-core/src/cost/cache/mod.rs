//! A model of the providers' prompt caches, started cold.
//!
//! Many recordings begin with a warm cache, so a replay compares the baseline and the run through this model
//! and not by their bills. It sees the unmasked text, and takes requests in call order, so that concurrency
//! does not change its figures. A marked entry expires only between the requests of a file that dates them.

mod spread;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{CacheKind, CacheRule, Estimator, PriceBook};
use crate::ledger::{Block, BlockKind, Breakpoint, Ledger, Record, Request, Usage};
use crate::util::{Digest, text};

/// How many positions a provider looks back for an earlier entry, the breakpoint's own included.
const LOOKBACK: usize = 20;
/// How many of the latest blocks that followed one prefix are searched for a shared start.
const MAX_BRANCHES: usize = 16;

/// How long a marked entry lasts after its last use.
pub(crate) fn lifetime(long_lived: bool) -> SignedDuration {
    SignedDuration::from_mins(if long_lived { 60 } else { 5 })
}

/// Whether a ledger shows that its provider caches.
pub fn shows_cache_use(ledger: &Ledger) -> bool {
    ledger.model_requests().any(is_used_by)
}

pub(crate) fn is_used_by(record: &Record) -> bool {
    let usage = record.bill.main_usage();
    usage.cache_read_tokens + usage.cache_write_tokens > 0
}

/// The ledger as it would have been billed from a cold cache.
/// The model applies to requests that ask for caching, and to the rest if `provider_caches`.
pub fn from_cold(ledger: &Ledger, provider_caches: bool, estimator: &Estimator, book: &PriceBook) -> Ledger {
    simulate(ledger, provider_caches, estimator, book).ledger
}

/// A ledger as it would have been billed from a cold cache.
pub(crate) struct Simulated {
    pub(crate) ledger: Ledger,
    /// For each request that read from the cache, the request that had put the end of that text there.
    writers: HashMap<usize, usize>,
}

pub(crate) fn simulate(
    ledger: &Ledger,
    provider_caches: bool,
    estimator: &Estimator,
    book: &PriceBook,
) -> Simulated {
    let mut rules = HashMap::new();
    let mut rule_of = |request: &Request| {
        let automatic = request.cache.as_ref()?.automatic;
        *rules.entry((request.model.clone(), automatic)).or_insert_with(|| book.cache_rule(request))
    };
    let mut cache = Cache::default();
    let mut cold = ledger.clone();
    for index in ledger.call_order() {
        cache.serving = index;
        let record = &ledger.records[index];
        let (request, charge) = (&record.request, cold.records[index].bill.charges.first_mut());
        let (Some(rule), Some(charge)) = (rule_of(request), charge) else { continue };
        let is_automatic = rule.kind != CacheKind::Marked
            && request.cache.as_ref().is_some_and(|caching| !caching.opted_out);
        if request.breakpoints().is_empty() && !(is_automatic && provider_caches) {
            if !is_automatic {
                charge.usage = charge.usage.with_cache(0, 0, 0);
            }
        } else if rule.kind == CacheKind::Prefix && is_automatic {
            charge.usage = cache.serve_shared_start(record, &prefixes(record, estimator), rule);
        } else {
            charge.usage = cache.serve_breakpoints(record, &prefixes(record, estimator), rule, is_automatic);
        }
    }
    Simulated { ledger: cold, writers: cache.writers }
}

/// The bill, except that a request which found its prompt cached by an earlier run has its figures from `cold`.
///
/// That shows on the first request of a conversation, as a read of more than this run had sent. Every other count
/// stays the provider's, since a bill shows the misses that no model can.
pub(crate) fn without_warm_start(ledger: &Ledger, cold: &Ledger, estimator: &Estimator) -> Option<Ledger> {
    if !shows_cache_use(ledger) {
        return None;
    }
    let (mut sent, mut warm, mut corrected) = (Cache::default(), vec![false; ledger.records.len()], None);
    for (index, record) in
        ledger.records.iter().enumerate().filter(|(_, record)| record.request.cache.is_some())
    {
        let usage = record.bill.main_usage();
        let shared = sent.longest_shared(&record.request.prompt, &prefixes(record, estimator), false);
        let continued =
            record.parent.map_or(0, |parent| ledger.records[parent].bill.main_usage().total_tokens());
        // With a tool of its own, a provider reads the prompt again at each step.
        let reads_itself = record.reply.has_server_tool();
        warm[index] = record.parent.is_none_or(|parent| warm[parent])
            && !reads_itself
            && usage.cache_read_tokens > shared.max(continued) + usage.input_tokens / 50;
        if warm[index] {
            corrected.get_or_insert_with(|| ledger.clone()).records[index].bill =
                cold.records[index].bill.clone();
        }
    }
    corrected
}

/// The digest and the tokens of a prompt's first `n` blocks, at index `n`. The provider's own framing comes first.
fn prefixes(record: &Record, estimator: &Estimator) -> Vec<(Digest, u64)> {
    let (request, input) = (&record.request, record.bill.main_usage().input_tokens);
    let sizes = estimator.split(request, input);
    let mut tokens = input.saturating_sub(sizes.iter().sum());
    let sums = [0].into_iter().chain(sizes).map(|size| {
        tokens += size;
        tokens
    });
    prefix_digests(request).zip(sums).collect()
}

/// Identifies each start of a prompt in a provider's cache, from the empty one on.
pub(crate) fn prefix_digests(request: &Request) -> impl Iterator<Item = Digest> {
    let key = request.cache.iter().filter_map(|caching| caching.key.as_ref());
    let mut digest = Digest::of([&request.model].into_iter().chain(key));
    [digest].into_iter().chain(request.prompt.iter().map(move |block| {
        digest = digest.then(digest_in_cache(request, block));
        digest
    }))
}

/// Claude Code's header differs on every request. Anthropic leaves it out of its cache, and other providers do not.
pub(crate) fn digest_in_cache(request: &Request, block: &Block) -> Digest {
    if block.is_header() && request.model.contains("claude") {
        Digest::quick("header")
    } else {
        block.digest()
    }
}

/// The fewest blocks that an entry may end at, if a breakpoint after these blocks is to find it.
fn lookback(blocks: &[Arc<Block>]) -> usize {
    let is_one_position = |a: &Arc<Block>, b: &Arc<Block>| {
        use BlockKind::{Media, ToolCall, ToolResult};
        matches!(
            (a.kind(), b.kind()),
            (ToolCall, ToolCall) | (ToolResult | Media, ToolResult) | (ToolResult, Media)
        )
    };
    let searched: usize = blocks.chunk_by(is_one_position).rev().take(LOOKBACK).map(<[_]>::len).sum();
    (blocks.len() - searched + 1).min(blocks.len())
}

/// A prefix that was written at a breakpoint.
#[derive(Clone, Copy)]
struct Entry {
    tokens: u64,
    writer: Writer,
    long_lived: bool,
    used_at: Option<Timestamp>,
}

/// The request that first sent some text.
#[derive(Clone, Copy)]
struct Writer {
    index: usize,
    raced: bool,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<Digest, Entry>,
    /// The blocks that have followed each prefix.
    branches: HashMap<Digest, Vec<(Arc<Block>, Writer)>>,
    prefixes: HashMap<Digest, Writer>,
    /// The index of the request that is being served.
    serving: usize,
    /// For each request that has read, the request whose text it read.
    writers: HashMap<usize, usize>,
}

impl Cache {
    fn serve_shared_start(&mut self, record: &Record, prefixes: &[(Digest, u64)], rule: CacheRule) -> Usage {
        let usage = record.bill.main_usage();
        let cacheable =
            |tokens: u64| if tokens >= rule.minimum { tokens - tokens % rule.step.max(1) } else { 0 };
        let read = cacheable(self.longest_shared(&record.request.prompt, prefixes, record.raced));
        let write = if rule.bills_writes { cacheable(usage.input_tokens).saturating_sub(read) } else { 0 };
        let long_lived = record.request.breakpoints().iter().any(|breakpoint| breakpoint.long_lived);
        usage.with_cache(read, write, if long_lived { write } else { 0 })
    }

    fn serve_breakpoints(
        &mut self,
        record: &Record,
        prefixes: &[(Digest, u64)],
        rule: CacheRule,
        has_implicit: bool,
    ) -> Usage {
        let prompt = &record.request.prompt;
        let latest_message =
            prompt.iter().rposition(|block| !block.kind().is_reply()).filter(|_| has_implicit);
        let implicit = latest_message.map(|index| Breakpoint { blocks: index + 1, long_lived: false });
        let is_cacheable =
            |point: &Breakpoint| prefixes.get(point.blocks).is_some_and(|prefix| prefix.1 >= rule.minimum);
        let points =
            Vec::from_iter(record.request.breakpoints().iter().copied().chain(implicit).filter(is_cacheable));
        let searched = points.iter().flat_map(|point| match rule.kind {
            CacheKind::Marked => &prefixes[lookback(&prompt[..point.blocks])..=point.blocks],
            _ if has_implicit => &prefixes[..=point.blocks],
            _ => &prefixes[point.blocks..=point.blocks],
        });
        let (now, mut read) = (record.made_at.filter(|_| rule.kind == CacheKind::Marked), 0);
        for (prefix, _) in searched {
            let Some(entry) = self.entries.get_mut(prefix) else { continue };
            if now
                .zip(entry.used_at)
                .is_some_and(|(now, then)| now.duration_since(then) > lifetime(entry.long_lived))
            {
                self.entries.remove(prefix);
            } else if !(entry.writer.raced && record.raced) {
                entry.used_at = now;
                if entry.tokens > read {
                    read = entry.tokens;
                    self.writers.insert(self.serving, entry.writer.index);
                }
            }
        }
        let (mut write, mut long_write) = (0, 0);
        let writer = Writer { index: self.serving, raced: record.raced };
        for point in points {
            let (prefix, tokens) = prefixes[point.blocks];
            let entry = Entry { tokens, writer, long_lived: point.long_lived, used_at: now };
            let unread = self.entries.entry(prefix).or_insert(entry).tokens.saturating_sub(read);
            write = write.max(unread);
            if point.long_lived {
                long_write = long_write.max(unread);
            }
        }
        record.bill.main_usage().with_cache(read, write, long_write)
    }

    /// The tokens that this prompt shares with the start of any earlier one but its rivals. Remembers the prompt.
    fn longest_shared(&mut self, prompt: &[Arc<Block>], prefixes: &[(Digest, u64)], races: bool) -> u64 {
        let (mut shared, mut is_whole, mut read_from) = (0, true, None);
        let can_read = |writer: &Writer| !(writer.raced && races);
        for (index, block) in prompt.iter().enumerate() {
            let ((prefix, before), (next, after)) = (prefixes[index], prefixes[index + 1]);
            let known = self.prefixes.get(&next).copied();
            if is_whole && known.as_ref().is_some_and(can_read) {
                (shared, read_from) = (after, known);
                continue;
            }
            let branches = self.branches.entry(prefix).or_default();
            if std::mem::take(&mut is_whole) {
                let earlier = branches.iter().rev().take(MAX_BRANCHES);
                let earlier =
                    earlier.filter(|(other, writer)| other.kind() == block.kind() && can_read(writer));
                let starts =
                    earlier.map(|(other, writer)| (text::shared_start(other.text(), block.text()), *writer));
                if let Some((bytes, writer)) = starts.max_by_key(|(bytes, _)| *bytes) {
                    let tokens = (after - before) as f64 * bytes as f64 / block.text().len().max(1) as f64;
                    (shared, read_from) = (before + tokens as u64, Some(writer));
                }
            }
            if known.is_none() {
                let writer = Writer { index: self.serving, raced: races };
                branches.push((block.clone(), writer));
                self.prefixes.insert(next, writer);
            }
        }
        self.writers.extend(read_from.map(|writer| (self.serving, writer.index)));
        shared
    }
}

#[cfg(test)]
mod tests;
