//! What a request will probably cost, and the most that it can.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cost::{PriceBook, image_tokens};
use crate::ledger::{Basis, Bill, Block, BlockKind, Charge, Record, Reply, Request, Usage};

/// Guesses a request's charge from its bytes and from earlier usage, with no tokenizer.
#[derive(Debug, Default)]
pub struct Forecast {
    by_model: HashMap<String, ModelStats>,
    /// By model, the output that whole replies were billed for and did not show, and how many they were.
    hidden: HashMap<String, (u64, u64)>,
}

#[derive(Debug)]
struct ModelStats {
    /// The latest charge, which shows the model and terms that the requested name resolves to.
    last_charge: Charge,
    tokens_per_byte: f64,
    replies: u64,
    output_tokens: u64,
}

impl Forecast {
    /// This ratio is a little high for English, and about right for JSON, code and Chinese.
    const TOKENS_PER_BYTE: f64 = 0.3;
    const OUTPUT_TOKENS: u64 = 200;
    /// The reasoning tokens assumed for a reasoning model until it has answered once.
    const REASONING_TOKENS: u64 = 1000;
    /// The longest reply of current models, where a request sets no limit.
    const MAX_OUTPUT_TOKENS: u64 = 128_000;
    /// The widest window of current models, where the table has none.
    const MAX_INPUT_TOKENS: u64 = 1_000_000;
    /// The searches that a provider may make for one reply, where a request sets no limit.
    const MAX_SEARCHES: u32 = 50;

    pub fn learn(&mut self, record: &Record) {
        if record.bill.basis == Basis::Unknown {
            return;
        }
        let Some(charge) = record.bill.charges.first() else { return };
        let earlier = self.by_model.remove(&record.request.model);
        let (replies, output) = earlier.map_or((0, 0), |stats| (stats.replies, stats.output_tokens));
        let stats = ModelStats {
            last_charge: Charge { extras: Default::default(), ..charge.clone() },
            // Media and a provider's own framing would inflate the ratio of a short text without bound.
            tokens_per_byte: (charge.usage.input_tokens as f64 / weight(record)).min(1.0),
            replies: replies + 1,
            output_tokens: output.saturating_add(charge.usage.output_tokens),
        };
        self.by_model.insert(record.request.model.clone(), stats);
    }

    /// Whether a model of this name has answered before.
    pub fn knows(&self, model: &str) -> bool {
        self.by_model.contains_key(model)
    }

    /// Predicts a request's charge. `asked` is an empty charge to the model that the request names.
    pub fn charge(&self, record: &Record, parent: Option<&Record>, asked: Charge) -> Charge {
        let stats = self.by_model.get(&record.request.model);
        let per_byte = stats.map_or(Self::TOKENS_PER_BYTE, |stats| stats.tokens_per_byte);
        let before = parent.map(|parent| (parent.bill.main_usage(), weight(parent)));
        let (usage_before, input) = match before.filter(|(usage, _)| usage.input_tokens > 0) {
            Some((usage, bytes)) => {
                let added = (weight(record) - bytes) * Self::TOKENS_PER_BYTE;
                (usage, usage.input_tokens as f64 + added)
            }
            None => (Usage::default(), weight(record) * per_byte),
        };
        let cached = usage_before.cache_read_tokens.saturating_add(usage_before.cache_write_tokens);
        let usage = Usage::new(input.max(1.0) as u64, self.typical_output(record)).with_cache(cached, 0, 0);
        Charge { usage, ..stats.map_or(asked, |stats| stats.last_charge.clone()) }
    }

    /// The most that a request can come to, given its likely charge.
    pub fn largest(record: &Record, likely: &Charge, book: &PriceBook) -> Charge {
        let request = &record.request;
        let unlimited = || book.window(likely).unwrap_or(u64::MAX).min(Self::MAX_OUTPUT_TOKENS);
        let replies = request.billing_options.get("n").and_then(|n| n.parse().ok()).unwrap_or(1);
        let output = if request.embeds { 0 } else { request.output_cap.unwrap_or_else(unlimited) };
        let mut extras = likely.extras.clone();
        let known = if request.runs_providers_tools() {
            let most_uses = request.other_options.iter().filter(|(name, _)| name.ends_with(".max_uses"));
            let searches = most_uses.filter_map(|(_, uses)| uses.parse::<u32>().ok()).max();
            extras.insert("web_searches".into(), searches.unwrap_or(Self::MAX_SEARCHES).into());
            None
        } else {
            most_input(record)
        };
        // At worst nothing is cached, and what cannot be counted fills the window.
        let input = known.unwrap_or_else(|| book.window(likely).unwrap_or(Self::MAX_INPUT_TOKENS));
        let output = output.saturating_mul(replies).min(u32::MAX.into());
        Charge { usage: Usage::new(input.max(likely.usage.input_tokens), output), extras, ..likely.clone() }
    }

    /// Learns from a reply whose counts the provider gave.
    pub fn learn_hidden(&mut self, request: &Request, reply: &Reply, usage: Usage) {
        let most_shown = reply.blocks.iter().map(|block| block.text().len() as u64 / 2 + 32).sum();
        let (tokens, replies) = self.hidden.entry(request.model.clone()).or_default();
        *tokens =
            tokens.saturating_add(usage.output_tokens.saturating_sub(most_shown).max(usage.reasoning_tokens));
        *replies += 1;
    }

    /// Adds to the bill of a broken reply the reasoning that probably came before it, and that no stream shows.
    pub fn add_hidden(&self, bill: &mut Bill, request: &Request, book: &PriceBook) {
        let Some(Charge { usage, .. }) = bill.charges.first_mut() else { return };
        let usual = match self.hidden.get(&request.model) {
            Some((tokens, replies)) => tokens / replies,
            None if book.may_reason(request) => Self::REASONING_TOKENS,
            None => 0,
        };
        let room = request.output_cap.unwrap_or(u64::MAX).saturating_sub(usage.output_tokens);
        let hidden = usual.saturating_sub(usage.reasoning_tokens).min(room);
        usage.output_tokens = usage.output_tokens.saturating_add(hidden);
        usage.reasoning_tokens += hidden;
    }

    pub fn typical_output(&self, record: &Record) -> u64 {
        let stats = self.by_model.get(&record.request.model);
        let usual = stats.map_or(Self::OUTPUT_TOKENS, |stats| stats.output_tokens.div_ceil(stats.replies));
        usual.min(record.request.output_cap.unwrap_or(u64::MAX))
    }
}

/// The most tokens that a prompt can have, with one for each byte of text. The result is `None` if it has a part that
/// cannot be counted, such as a document or history that the provider holds.
fn most_input(record: &Record) -> Option<u64> {
    let request = &record.request;
    let beside_text = |block: &Arc<Block>| match block.kind() {
        BlockKind::Media => image_tokens(&request.model, block),
        _ => Some(block.opaque_bytes() as f64),
    };
    let beside_text: f64 = request.prompt.iter().map(beside_text).sum::<Option<_>>()?;
    (!request.has_unseen_history()).then(|| (weight(record) + beside_text) as u64)
}

impl Request {
    /// Whether the provider may search, fetch or run code for it. That has fees, and adds input that no prompt shows.
    fn runs_providers_tools(&self) -> bool {
        const RUN_BY_THE_AGENT: [&str; 8] = [
            "bash",
            "text_editor",
            "computer",
            "memory",
            "local_shell",
            "apply_patch",
            "custom",
            "namespace",
        ];
        let is_providers = |option: &String| match option.split_once("tools.") {
            Some((_, tool)) => !RUN_BY_THE_AGENT.iter().any(|name| tool.starts_with(name)),
            None => ["web_search", "search_parameters", "mcp_servers", "plugins"]
                .iter()
                .any(|name| option.starts_with(name)),
        };
        self.options().any(|(name, _)| is_providers(name))
            || ["search", "sonar", "compound", ":online"].iter().any(|word| self.model.contains(word))
    }
}

/// A prompt's bytes, with an allowance for the framing of each block.
fn weight(record: &Record) -> f64 {
    (record.request.text_bytes() + 16 * (record.request.prompt.len() as u64 + 1)) as f64
}
