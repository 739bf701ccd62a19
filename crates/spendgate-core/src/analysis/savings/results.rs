//! `cap-result`: a large tool result, which every later request of its conversation carries.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::forecast::{Edit, Group, replacing};
use super::{Proposal, SavingKind};
use crate::ledger::{Block, BlockKind, Record};
use crate::util::{Digest, text};

/// The advice is to cap a result at this many tokens.
const CAP: u64 = 1000;
/// A tool is named only for a result of this many tokens, that is sent at least twice.
const LARGE: u64 = 2 * CAP;
/// At most this many tools are weighed, since each takes a pass over the requests.
const MAX_TOOLS: usize = 5;

/// One result that is over the cap.
struct Oversized {
    block: Arc<Block>,
    tokens: u64,
    /// The first request that carries it, and how many do.
    first: usize,
    sent: u64,
}

fn in_prompts(group: &Group<'_>) -> Vec<Oversized> {
    let (mut found, mut positions) = (Vec::<Oversized>::new(), HashMap::<Digest, usize>::new());
    let may_be_over = |block: &Block| block.kind() == BlockKind::ToolResult && block.text_bytes() > CAP;
    for (first, record) in group.records().iter().enumerate() {
        let mut sizes = None;
        for (index, block) in record.request.prompt.iter().enumerate().filter(|(_, block)| may_be_over(block))
        {
            let position = *positions.entry(block.digest()).or_insert_with(|| {
                let split =
                    || group.advisor.estimator.split(&record.request, record.bill.main_usage().input_tokens);
                found.push(Oversized {
                    block: block.clone(),
                    tokens: sizes.get_or_insert_with(split)[index],
                    first,
                    sent: 0,
                });
                found.len() - 1
            });
            found[position].sent += 1;
        }
    }
    found
}

/// For each request of a transcript, returns the earlier request whose whole prompt it carries.
fn carried(group: &Group<'_>) -> Vec<Option<usize>> {
    let input = |index: usize| group.records()[index].bill.main_usage().input_tokens;
    let parent = |(index, record): (usize, &Record)| {
        let is_compacted = group.ledger.after_compaction.binary_search(&index).is_ok();
        record.parent.filter(|&parent| !is_compacted && input(parent) <= input(index))
    };
    group.records().iter().enumerate().map(parent).collect()
}

/// Finds the oversized results from token counts alone. A transcript may hold more of a result than the model got,
/// so the growth of the prompt bounds its size.
fn in_counts(group: &Group<'_>) -> Vec<Oversized> {
    let (records, parents) = (group.records(), carried(group));
    let mut carriers = vec![1; records.len()];
    for (index, parent) in parents.iter().enumerate().rev() {
        parent.iter().for_each(|&parent| carriers[parent] += carriers[index]);
    }
    let mut found = Vec::new();
    for (first, (record, parent)) in records.iter().zip(parents).enumerate() {
        let Some(before) = parent.map(|parent| records[parent].bill.main_usage()) else { continue };
        let growth = (record.bill.main_usage().input_tokens + before.reasoning_tokens)
            .saturating_sub(before.total_tokens());
        let size = |block: &Arc<Block>| block.text_size().tokens as f64;
        let scale = (growth as f64 / record.tool_results.iter().map(size).sum::<f64>().max(1.0)).min(1.5);
        found.extend(record.tool_results.iter().map(|block| Oversized {
            block: block.clone(),
            tokens: (scale * size(block)) as u64,
            first,
            sent: carriers[first],
        }));
    }
    found
}

fn cut_texts(results: &[Oversized]) -> Edit {
    let cut = |Oversized { block, tokens, .. }: &Oversized| {
        let end = block.text().floor_char_boundary((block.text_bytes() * CAP / tokens) as usize);
        (block.digest(), Arc::new(block.with_text(&block.text()[..end])))
    };
    replacing(results.iter().map(cut).collect())
}

/// Caps results in a transcript's token counts. What is new in a request comes off its writes or fresh input, and
/// what it carries off its reads.
fn cut_counts(results: &[Oversized], parents: Vec<Option<usize>>) -> Edit {
    let mut new = vec![0; parents.len()];
    results.iter().for_each(|result| new[result.first] += result.tokens - CAP);
    Rc::new(move |records| {
        let mut removed = Vec::new();
        for ((record, parent), new) in records.iter_mut().zip(&parents).zip(&new) {
            let old: u64 = parent.map_or(0, |parent| removed[parent]);
            removed.push(old + new);
            let Some(usage) = record.bill.charges.first_mut().map(|charge| &mut charge.usage) else {
                continue;
            };
            // A miss pays again for the end of the prompt, where the results are.
            let unread = usage.input_tokens - usage.cache_read_tokens;
            let off_reads =
                if 2 * unread > usage.input_tokens { (old + new).saturating_sub(unread) } else { old };
            let write = usage.cache_write_tokens.saturating_sub(old + new - off_reads);
            *usage = usage
                .with_cache(
                    usage.cache_read_tokens.saturating_sub(off_reads),
                    write,
                    usage.long_cache_write_tokens,
                )
                .with_input(usage.input_tokens.saturating_sub(old + new));
        }
    })
}

pub(super) fn cap(group: &Group<'_>) -> Vec<Proposal> {
    let mut by_tool = BTreeMap::<String, Vec<Oversized>>::new();
    for result in if group.has_prompts() { in_prompts(group) } else { in_counts(group) } {
        if result.tokens > CAP {
            by_tool.entry(result.block.name().unwrap_or("a tool").to_owned()).or_default().push(result);
        }
    }
    let mut tools = Vec::from_iter(by_tool);
    tools.retain(|(_, results)| results.iter().any(|result| result.tokens >= LARGE && result.sent > 1));
    tools.sort_by_key(|(_, results)| {
        std::cmp::Reverse(results.iter().map(|result| result.tokens * result.sent).sum::<u64>())
    });
    let proposal = |(tool, results): &(String, Vec<Oversized>)| {
        let worst = results.iter().max_by_key(|result| result.tokens * result.sent)?;
        let others =
            (results.len() > 1).then(|| format!(", as the largest of {} over the cap", results.len()));
        let message = format!(
            "a result of {tool} has {} and is sent {}{}",
            text::count(worst.tokens, "token"),
            text::count(worst.sent, "time"),
            others.unwrap_or_default(),
        );
        let fix = format!(
            "Cap the results of {tool} at {}, and let the model ask for more.",
            text::count(CAP, "token")
        );
        let edit = if group.has_prompts() { cut_texts(results) } else { cut_counts(results, carried(group)) };
        Some(Proposal::new(SavingKind::CapResult, message, fix, edit).risky())
    };
    tools.iter().take(MAX_TOOLS).filter_map(proposal).collect()
}
