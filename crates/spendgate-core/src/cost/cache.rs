//! A model of the providers' prompt caches, started cold.
//!
//! Many recordings begin with a warm cache, so a replay compares the baseline and the run through this model
//! and not by their bills. It sees the unmasked text, and takes requests in call order, so that concurrency
//! does not change its figures. Nothing expires: a run is taken to be shorter than a cache's lifetime.

use std::collections::HashMap;
use std::sync::Arc;

use super::Estimator;
use crate::ledger::{Block, CacheRules, Ledger, Usage};
use crate::util::{Digest, text};

/// How many blocks before a breakpoint a provider looks for an earlier entry.
const LOOKBACK: usize = 20;
/// How many of the latest blocks that followed one prefix are searched for a shared start.
const MOST_BRANCHES: usize = 16;

/// Whether a ledger shows that its provider caches.
pub fn shows_cache_use(ledger: &Ledger) -> bool {
    let cached = |usage: Usage| usage.cache_read_tokens + usage.cache_write_tokens > 0;
    ledger.model_requests().any(|record| cached(record.bill.main_usage()))
}

/// The ledger as it would have been billed from a cold cache.
/// The model applies to requests that ask for caching, and to the rest if `provider_caches`.
pub fn from_cold(ledger: &Ledger, provider_caches: bool, estimator: &Estimator) -> Ledger {
    let mut cache = Cache::default();
    let mut cold = ledger.clone();
    for index in ledger.call_order() {
        let record = &mut cold.records[index];
        let request = record.request.clone();
        let (Some(rules), Some(charge)) = (&request.cache, record.bill.charges.first_mut()) else { continue };
        if (provider_caches && rules.automatic) || !rules.breakpoints.is_empty() {
            let sizes = estimator.split(&request, charge.usage.input_tokens);
            charge.usage = cache.serve(&request.model, &request.prompt, &sizes, rules, charge.usage);
        } else if !rules.automatic {
            charge.usage = charge.usage.with_cache(0, 0, 0);
        }
    }
    cold
}

#[derive(Default)]
struct Cache {
    /// The tokens of each prefix that was written at a breakpoint.
    entries: HashMap<Digest, u64>,
    /// The blocks that have followed each prefix, for automatic caches.
    branches: HashMap<Digest, Vec<Arc<Block>>>,
}

impl Cache {
    fn serve(
        &mut self,
        model: &str,
        prompt: &[Arc<Block>],
        sizes: &[u64],
        rules: &CacheRules,
        usage: Usage,
    ) -> Usage {
        // Index `n` describes the first `n` blocks. The provider's own framing comes first.
        let mut prefixes = vec![(Digest::of([model]), usage.input_tokens.saturating_sub(sizes.iter().sum()))];
        for (index, (block, size)) in prompt.iter().zip(sizes).enumerate() {
            prefixes.push((prefixes[index].0.then(block.digest()), prefixes[index].1 + size));
        }
        if rules.automatic {
            let shared = self.longest_shared(prompt, &prefixes);
            let stepped = |tokens: u64| tokens - tokens % rules.step_tokens.max(1);
            let cacheable = |tokens: u64| if tokens >= rules.minimum_tokens { stepped(tokens) } else { 0 };
            let read = cacheable(shared);
            let write =
                if rules.bills_writes { cacheable(usage.input_tokens).saturating_sub(read) } else { 0 };
            let long_lived = rules.breakpoints.iter().any(|breakpoint| breakpoint.long_lived);
            return usage.with_cache(read, write, if long_lived { write } else { 0 });
        }
        let reached =
            rules.breakpoints.iter().filter_map(|point| Some((point, *prefixes.get(point.blocks)?)));
        let cacheable: Vec<_> = reached.filter(|(_, (_, tokens))| *tokens >= rules.minimum_tokens).collect();
        let searched = cacheable
            .iter()
            .flat_map(|(index, _)| &prefixes[index.blocks.saturating_sub(LOOKBACK)..=index.blocks]);
        let read =
            searched.filter_map(|(prefix, _)| self.entries.get(prefix)).copied().max().unwrap_or_default();
        let (mut write, mut long_write) = (0, 0);
        for (breakpoint, (prefix, tokens)) in cacheable {
            let unread = self.entries.entry(prefix).or_insert(tokens).saturating_sub(read);
            write = write.max(unread);
            if breakpoint.long_lived {
                long_write = long_write.max(unread);
            }
        }
        usage.with_cache(read, write, long_write)
    }

    /// The tokens that this prompt shares with the start of any earlier one. Remembers the prompt.
    fn longest_shared(&mut self, prompt: &[Arc<Block>], prefixes: &[(Digest, u64)]) -> u64 {
        let mut shared = 0;
        for (index, block) in prompt.iter().enumerate() {
            let ((prefix, before), (next, after)) = (prefixes[index], prefixes[index + 1]);
            if self.branches.contains_key(&next) {
                shared = after;
                continue;
            }
            let branches = self.branches.entry(prefix).or_default();
            let earlier =
                branches.iter().rev().take(MOST_BRANCHES).filter(|earlier| earlier.kind() == block.kind());
            if let Some(bytes) = earlier.map(|earlier| text::shared_start(earlier.text(), block.text())).max()
            {
                shared = before
                    + ((after - before) as f64 * bytes as f64 / block.text().len().max(1) as f64) as u64;
            }
            branches.push(block.clone());
            self.branches.insert(next, Vec::new());
        }
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Ending;
    use crate::ledger::{Breakpoint, Request};
    use crate::testing::{Agent, request};

    /// What each request reads and writes from cold, in thousands of tokens. A letter is a block of a thousand.
    fn served(
        rules: impl Fn(usize) -> CacheRules,
        provider_caches: bool,
        prompts: &[&str],
    ) -> Vec<(u64, u64)> {
        let mut agent = Agent::live();
        for prompt in prompts {
            let blocks =
                Vec::from_iter(prompt.chars().map(|it| format!("user: {it}{}", " word".repeat(995))));
            let blocks = Vec::from_iter(blocks.iter().map(String::as_str));
            // The provider's cache was warm, which the model must not believe.
            let usage = Usage::new(1000 * blocks.len() as u64, 10).with_cache(1000, 0, 0);
            agent.ask(
                Request { cache: Some(rules(blocks.len())), ..request(&blocks) },
                "assistant: Yes.",
                usage,
            );
        }
        let cold = from_cold(&agent.end(Ending::Completed).ledger, provider_caches, &Estimator::default());
        let thousands = |tokens: u64| (tokens + 500) / 1000;
        let usages = cold.records.iter().map(|record| record.bill.main_usage());
        usages.map(|it| (thousands(it.cache_read_tokens), thousands(it.cache_write_tokens))).collect()
    }

    fn marked(blocks: &[usize]) -> CacheRules {
        let breakpoints = blocks.iter().map(|&blocks| Breakpoint { blocks, long_lived: false }).collect();
        CacheRules { minimum_tokens: 1500, breakpoints, ..CacheRules::default() }
    }

    #[test]
    fn a_prefix_is_read_only_where_a_breakpoint_wrote_it() {
        let far = format!("ab{}", "c".repeat(25));
        let cases: [(&str, &[&str], &[(u64, u64)]); 5] = [
            ("a growing history", &["ab", "abc", "abcd"], &[(0, 2), (2, 1), (3, 1)]),
            ("a changed start", &["ab", "xbc"], &[(0, 2), (0, 3)]),
            ("a shared start that no breakpoint ends", &["abc", "abd"], &[(0, 3), (0, 3)]),
            ("under the minimum", &["a", "a"], &[(0, 0), (0, 0)]),
            ("beyond the look-back", &["ab", &far], &[(0, 2), (0, 27)]),
        ];
        for (name, prompts, expected) in cases {
            assert_eq!(served(|length| marked(&[length]), false, prompts), expected, "{name}");
        }
        assert_eq!(served(|_| marked(&[2]), false, &["abc", "abd"]), [(0, 2), (2, 0)]);
        assert_eq!(served(|_| marked(&[]), true, &["abc", "abc"]), [(0, 0), (0, 0)]);
    }

    #[test]
    fn an_automatic_cache_reads_any_shared_start() {
        let automatic = |bills_writes| move |_| CacheRules { automatic: true, bills_writes, ..marked(&[]) };
        assert_eq!(served(automatic(false), true, &["abc", "abd", "axy"]), [(0, 0), (2, 0), (0, 0)]);
        assert_eq!(served(automatic(true), true, &["abc", "abd"]), [(0, 3), (2, 1)]);
    }
}
