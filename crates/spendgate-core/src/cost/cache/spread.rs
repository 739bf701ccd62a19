//! Spreads what it costs to put a text into the cache over all the cases that use it.
//!
//! Otherwise the case that happens to come first would pay for all the others, and its figures would move whenever a
//! test is added, renamed or left out.

use std::collections::{BTreeMap, HashMap};

use super::Simulated;
use crate::ledger::{Record, Usage};

/// The most that one case read of what one request of another case had added to the cache.
#[derive(Clone, Copy)]
struct Read {
    reader: usize,
    tokens: u64,
}

impl Simulated {
    /// The usage of each request that shares cached text with another case, once the writes are spread. Tokens only
    /// move between requests, so the sum of each kind stays what it was.
    pub(crate) fn spread_writes(&self) -> HashMap<usize, Usage> {
        let mut spread = HashMap::new();
        for (writer, by_case) in self.reads_across_cases() {
            let written = self.usage(writer);
            let mut reads = Vec::from_iter(by_case.into_values());
            reads.sort_by_key(|read| read.tokens);
            let (mut share, mut shared_up_to) = (0.0, 0);
            for (position, read) in reads.iter().enumerate() {
                // These tokens are used by the writer, by this reader and by all who read more.
                let users = reads.len() - position + 1;
                share += (read.tokens - shared_up_to) as f64 / users as f64;
                shared_up_to = read.tokens;

                let [mut paid, mut gained] = [writer, read.reader]
                    .map(|index| spread.get(&index).copied().unwrap_or_else(|| self.usage(index)));
                move_write(share as u64, written, &mut paid, &mut gained);
                spread.extend([(writer, paid), (read.reader, gained)]);
            }
        }
        spread
    }

    fn usage(&self, index: usize) -> Usage {
        self.ledger.records[index].bill.main_usage()
    }

    /// For each request, what each other case has read of the text that it added.
    fn reads_across_cases(&self) -> BTreeMap<usize, BTreeMap<Option<&str>, Read>> {
        let case = |index: usize| {
            let record: &Record = &self.ledger.records[index];
            record.case.as_deref()
        };
        let mut reads = BTreeMap::<usize, BTreeMap<_, Read>>::new();
        for reader in 0..self.ledger.records.len() {
            let mut left = self.usage(reader).cache_read_tokens;
            let mut next = self.writers.get(&reader).copied();
            // A writer may itself have read the start of its text from an earlier one.
            while let Some(writer) = next
                && left > 0
                && case(writer) != case(reader)
            {
                let read_by_writer = self.usage(writer).cache_read_tokens;
                if let tokens @ 1.. = left.saturating_sub(read_by_writer) {
                    let most = reads
                        .entry(writer)
                        .or_default()
                        .entry(case(reader))
                        .or_insert(Read { reader, tokens });
                    if tokens > most.tokens {
                        *most = Read { reader, tokens };
                    }
                }
                left = left.min(read_by_writer);
                next = self.writers.get(&writer).copied();
            }
        }
        reads
    }
}

/// Has a reader pay for some tokens as the writer did, and the writer pay for them as a reader.
fn move_write(tokens: u64, written: Usage, writer: &mut Usage, reader: &mut Usage) {
    let is_billed_as_write = written.cache_write_tokens > 0;
    let available = if is_billed_as_write { writer.cache_write_tokens } else { writer.fresh_input_tokens() };
    let tokens = tokens.min(available).min(reader.cache_read_tokens);
    writer.cache_read_tokens += tokens;
    reader.cache_read_tokens -= tokens;
    if is_billed_as_write {
        let long_lived = tokens.min(writer.long_cache_write_tokens);
        writer.cache_write_tokens -= tokens;
        reader.cache_write_tokens += tokens;
        writer.long_cache_write_tokens -= long_lived;
        reader.long_cache_write_tokens += long_lived;
    }
}
