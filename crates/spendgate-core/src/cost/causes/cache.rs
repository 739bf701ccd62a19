//! Says how a request's use of the cache changed, and where it was lost.

use crate::cost::Span;
use crate::ledger::{BlockKind, Ledger, Record, Usage};
use crate::util::{Scrubber, text};

#[derive(Clone, Debug, Default)]
pub(super) struct Shift {
    /// Then and now.
    pub(super) usage: [Usage; 2],
    /// The request has stopped asking for the cache.
    is_unasked: bool,
    /// It is now sent together with the request that writes what it used to read.
    races: bool,
    /// How many of its first blocks it used to read, if it now reads less.
    blocks_read: usize,
}

impl Shift {
    pub(super) fn of((old, before): (&Record, &[Span]), (new, after): (&Record, &[Span])) -> Self {
        let asks = |record: &Record| {
            let request = &record.request;
            [!request.breakpoints().is_empty(), request.cache.as_ref().is_some_and(|it| !it.opted_out)]
        };
        let read = |spans: &[Span]| spans.iter().map(|span| span.read).sum::<u64>();
        let blocks = before.iter().filter(|span| span.block.is_some() && span.read > 0).count();
        Self {
            usage: [old, new].map(|record| record.bill.main_usage()),
            is_unasked: asks(old).into_iter().zip(asks(new)).any(|(old, new)| old && !new),
            races: new.raced && !old.raced && read(after) < read(before),
            blocks_read: if read(after) < read(before) {
                blocks.max(1) + new.request.prompt.len().saturating_sub(old.request.prompt.len())
            } else {
                0
            },
        }
    }

    /// Whether the cache starts or stops only because an edit of `growth` tokens crosses the least size that it keeps.
    pub(super) fn crosses(&self, minimum: u64, growth: i64) -> bool {
        let cached = self.usage.map(|it| it.cache_read_tokens + it.cache_write_tokens);
        let [short, long] = if growth > 0 { cached } else { [cached[1], cached[0]] };
        !self.is_unasked && short == 0 && (minimum..minimum + growth.unsigned_abs()).contains(&long)
    }

    pub(super) fn only_writes(&self) -> bool {
        let [then, now] =
            self.usage.map(|it| (it.cache_read_tokens, it.cache_write_tokens, it.long_cache_write_tokens));
        then.0 == now.0 && then != now
    }

    /// Keeps its own place, if it has one, since that goes with the first of a line's records.
    pub(super) fn add(&mut self, other: &Self) {
        self.usage = [self.usage[0] + other.usage[0], self.usage[1] + other.usage[1]];
        self.is_unasked |= other.is_unasked;
        self.races |= other.races;
        self.blocks_read = self.blocks_read.max(other.blocks_read);
    }

    pub(super) fn describe(&self) -> String {
        let [then, now] =
            self.usage.map(|it| [it.cache_read_tokens, it.cache_write_tokens, it.long_cache_write_tokens]);
        let moved = ["read", "written", "kept for longer"].into_iter().enumerate().filter_map(|(at, how)| {
            let [then, now] = [then[at], now[at]].map(text::thousands);
            (then != now).then(|| format!("{then} → {now} tokens {how}"))
        });
        Some(Vec::from_iter(moved).join(", "))
            .filter(|it| !it.is_empty())
            .unwrap_or("other tokens are read".into())
    }

    /// Why these requests read less, and the lines that show it.
    pub(super) fn reason(
        &self,
        records: &[&Record],
        ledger: &Ledger,
        scrubber: &Scrubber,
    ) -> Option<(String, Vec<String>)> {
        if self.is_unasked {
            return Some(("they no longer ask for the cache".into(), Vec::new()));
        }
        if self.races {
            return Some(("they are now sent together, before any has written the cache".into(), Vec::new()));
        }
        let record = *records.first().filter(|_| self.blocks_read > 0)?;
        let is_earlier =
            |other: &&Record| other.call < record.call && other.request.has_site_of(&record.request);
        let parent = record.parent.and_then(|parent| ledger.records.get(parent));
        let earlier = parent.or_else(|| ledger.model_requests().filter(is_earlier).last())?;
        let key = |record: &Record| record.request.cache.as_ref().and_then(|it| it.key.clone());
        if key(earlier) != key(record) {
            return Some(("their cache keys differ".into(), Vec::new()));
        }
        let [old, new] = [earlier, record].map(|it| {
            it.request.prompt.iter().take(self.blocks_read).filter(|it| it.kind() != BlockKind::Reasoning)
        });
        let (old, new) = old.zip(new).find(|(old, new)| old.digest() != new.digest())?;
        if old.label() != new.label() {
            return Some((format!("{} takes the place of {}", new.label(), old.label()), Vec::new()));
        }
        let [before, after] = [old, new].map(|block| scrubber.scrub(block.text()));
        let at = before[..text::shared_start(&before, &after)].chars().count() + 1;
        let place = format!("their prompts differ at character {at} of {}", old.label());
        Some((place, text::first_difference(&before, &after)))
    }
}
