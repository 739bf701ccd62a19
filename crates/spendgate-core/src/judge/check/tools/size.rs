//! Finds oversized tool results. A large result is paid for on every turn after it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::analysis::Outcome;
use crate::budget::{Check, Finding, Severity, ToolRules};
use crate::judge::check::CheckContext;
use crate::ledger::{Block, BlockKind, Record, RecordKind, Usd};
use crate::util::{Digest, text};

/// The tokens of each tool's oversized results that are in one request.
type Load<'a> = BTreeMap<&'a str, u64>;

/// What one tool's oversized results came to.
struct Burden<'a> {
    /// The largest result, with its tokens and the request that first carried it.
    largest: (&'a Block, u64, usize),
    results: usize,
    requests: Vec<usize>,
    tokens: u64,
    cost: Option<Usd>,
}

/// The tool and the tokens of a block that is over its limit.
type Excess<'a> = (&'a str, u64);

struct Scales<'a> {
    cx: &'a CheckContext<'a>,
    rules: HashMap<&'a str, ToolRules>,
    /// The lowest limit of any tool. No text has more tokens than bytes, so a text with fewer bytes needs no closer
    /// look.
    least_limit: u64,
    weighed: HashMap<(Digest, Option<&'a str>), Option<Excess<'a>>>,
    burdens: BTreeMap<&'a str, Burden<'a>>,
}

pub(crate) fn oversized(cx: &CheckContext<'_>) -> Vec<Finding> {
    let limits = cx.scenario.tools.values().map(ToolRules::quiet_result_tokens);
    let mut scales = Scales {
        cx,
        rules: cx.trace.tools.iter().map(|tool| (tool.name, tool.rules.clone())).collect(),
        least_limit: limits.fold(ToolRules::default().quiet_result_tokens(), u64::min),
        weighed: HashMap::new(),
        burdens: BTreeMap::new(),
    };
    let records = &cx.run.ledger.records;
    let mut loads: HashMap<usize, Load<'_>> = HashMap::new();
    for (index, record) in records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm) {
        let before = record.parent.and_then(|parent| Some((&records[parent], loads.get(&parent)?)));
        let (mut load, blocks) = match before {
            _ if !record.request.prompt.is_empty() => (Load::new(), &record.request.prompt),
            // A transcript has no prompts. A result stays in one until the context shrinks.
            Some((parent, load)) if !has_shrunk(parent, record, load) => (load.clone(), &record.tool_results),
            _ => (Load::new(), &record.tool_results),
        };
        for (tool, tokens) in blocks.iter().filter_map(|block| scales.weigh(block, index)) {
            *load.entry(tool).or_default() += tokens;
        }
        for (tool, &tokens) in &load {
            let old = before.and_then(|(_, load)| load.get(tool)).map_or(0, |&old| old.min(tokens));
            scales.charge(tool, index, tokens - old, old);
        }
        if !load.is_empty() {
            loads.insert(index, load);
        }
    }
    scales.burdens.iter().map(|(tool, burden)| finding(cx, tool, &scales.rules[tool], burden)).collect()
}

fn has_shrunk(parent: &Record, record: &Record, load: &Load<'_>) -> bool {
    let [then, now] = [parent, record].map(|turn| turn.bill.main_usage().input_tokens);
    now > 0 && now.saturating_add(load.values().sum::<u64>() / 2) < then
}

impl<'a> Scales<'a> {
    fn weigh(&mut self, block: &'a Arc<Block>, index: usize) -> Option<Excess<'a>> {
        let may_be_result = matches!(block.kind(), BlockKind::ToolResult | BlockKind::User);
        if !may_be_result || block.text_bytes() <= self.least_limit {
            return None;
        }
        let key = (block.digest(), block.id());
        if !self.weighed.contains_key(&key) {
            let weight = self.weigh_new(block, index);
            self.weighed.insert(key, weight);
        }
        self.weighed[&key]
    }

    fn weigh_new(&mut self, block: &'a Arc<Block>, index: usize) -> Option<(&'a str, u64)> {
        let cx = self.cx;
        let tool = match block.kind() {
            BlockKind::ToolResult => block.name().unwrap_or("an unnamed tool"),
            _ => self.tool_pasted_into(block, index)?,
        };
        let limit = self.rules.entry(tool).or_insert_with(|| cx.scenario.tool(tool)).quiet_result_tokens();
        let tokens = cx.estimator.output(&cx.run.ledger.records[index].request, std::slice::from_ref(block));
        if tokens <= limit {
            return None;
        }
        let this = (&**block, tokens, index);
        let empty =
            Burden { largest: this, results: 0, requests: Vec::new(), tokens: 0, cost: Some(Usd::ZERO) };
        let burden = self.burdens.entry(tool).or_insert(empty);
        burden.results += 1;
        if tokens > burden.largest.1 {
            burden.largest = this;
        }
        Some((tool, tokens))
    }

    /// Finds the tool whose result makes up most of a message. An agent that calls tools from its own code pastes
    /// their results into a message.
    fn tool_pasted_into(&self, message: &Block, index: usize) -> Option<&'a str> {
        const MAX_LOOKED_AT: usize = 64;
        let trace = self.cx.trace;
        let earlier = &trace.steps[..trace.steps.partition_point(|step| step.record < index)];
        let is_most_of_it = |outcome: Outcome<'_>| {
            outcome.bytes > message.text_bytes() / 2 && message.text().contains(outcome.text)
        };
        let mut untold = earlier.iter().rev().take(MAX_LOOKED_AT).filter(|step| step.told.is_none());
        untold.find(|step| step.outcome.is_some_and(is_most_of_it)).map(|step| trace.tool_of(step).name)
    }

    /// Adds what a request would have saved without these tokens. Old ones may have come from the cache.
    fn charge(&mut self, tool: &str, index: usize, new: u64, old: u64) {
        let (record, pricing) = (&self.cx.run.ledger.records[index], self.cx.pricing);
        let Some(burden) = self.burdens.get_mut(tool) else { return };
        let mut lighter = record.bill.clone();
        let Some(charge) = lighter.charges.first_mut().filter(|charge| charge.usage.input_tokens > 0) else {
            return;
        };
        let usage = charge.usage;
        let tokens = (new + old).min(usage.input_tokens);
        let uncached = usage.input_tokens.saturating_sub(usage.cache_read_tokens);
        let read = old.max(tokens.saturating_sub(uncached)).min(usage.cache_read_tokens);
        let written = tokens.saturating_sub(read).min(usage.cache_write_tokens);
        charge.usage = usage.with_input(usage.input_tokens - tokens).with_cache(
            usage.cache_read_tokens - read,
            usage.cache_write_tokens - written,
            usage.long_cache_write_tokens,
        );
        let without = pricing.book.cost(&lighter, record.made_at.unwrap_or(pricing.date));
        let saved = pricing.cost(record).zip(without).map(|(with, without)| with.saturating_sub(without));
        burden.cost = burden.cost.zip(saved).map(|(sum, saved)| sum + saved);
        burden.tokens = burden.tokens.saturating_add(tokens);
        burden.requests.push(index);
    }
}

fn finding(cx: &CheckContext<'_>, tool: &str, rules: &ToolRules, burden: &Burden<'_>) -> Finding {
    let (block, tokens, index) = burden.largest;
    let what = if Outcome::of(block).failed() { "an error" } else { "a result" };
    let (others, they) = match burden.results - 1 {
        0 => (String::new(), "it"),
        others => (format!(", as did {others} more"), "they"),
    };
    let dollars = burden.cost.map(|cost| format!(" ({})", text::dollars(cost.dollars())));
    let cost = match burden.requests.len() {
        0 => "no request with it was billed".to_owned(),
        requests => format!(
            "over {} {they} cost about {} input tokens{}",
            text::count(requests, "request"),
            text::thousands(burden.tokens),
            dollars.unwrap_or_default(),
        ),
    };
    let message = format!(
        "{what} of {tool} with about {} tokens entered the context whole at {}{others}; {cost}; {} {}",
        text::thousands(tokens),
        cx.run.ledger.records[index].label(),
        if tokens > rules.max_result_tokens() { "the limit is" } else { "it would fail above" },
        text::thousands(rules.max_result_tokens()),
    );
    let severity = if tokens <= rules.max_result_tokens() {
        cx.warning(Check::OversizedResult)
    } else if rules.limits_size() {
        Severity::Fail
    } else {
        cx.severity_by_default()
    };
    let fix = "Cap or page the result before the model sees it, or raise `max_result_tokens` for this tool.";
    let requests = if burden.requests.is_empty() { vec![index] } else { burden.requests.clone() };
    Finding::new(Check::OversizedResult, severity, message, fix)
        .of_tool(tool)
        .measuring(tokens as f64, rules.max_result_tokens() as f64)
        .about(requests)
}
