//! `stable-prefix`: keeps the start of the prompts alike, so that a cache can serve it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::forecast::{Edit, Group, each_request};
use super::{MIN_SHARE, Proposal, SavingKind, caching, chained};
use crate::ledger::{Block, BlockKind, Record, Request};
use crate::util::{Digest, diff, text};

const MAX_EXAMPLES: usize = 3;

/// Returns the positions of a prompt's system text and of the user's messages that follow it at once.
fn opening(request: &Request) -> std::ops::Range<usize> {
    let start = request
        .prompt
        .iter()
        .take_while(|block| block.kind() == BlockKind::ToolDefinition || block.is_header())
        .count();
    let is_text = |block: &&Arc<Block>| matches!(block.kind(), BlockKind::System | BlockKind::User);
    start..start + request.prompt[start..].iter().take_while(is_text).count()
}

fn identity(blocks: &[Arc<Block>]) -> Digest {
    blocks.iter().map(|block| block.digest()).fold(Digest::default(), Digest::then)
}

/// An opening with the lines that vary taken out of it.
struct Sorted {
    /// One block for each of the opening's, holding only the lines that other requests share.
    shared: Vec<Arc<Block>>,
    /// The lines that last as long as the conversation, which go after the shared ones.
    own: Option<Arc<Block>>,
    /// The lines that change from turn to turn, which go last.
    changing: Option<Arc<Block>>,
    /// The varying lines that stood before a shared line.
    in_the_way: Vec<String>,
}

type Counts<'a> = HashMap<&'a str, usize>;

/// Counts, for each line, how many of these openings have it.
fn count_lines<'a>(openings: impl Iterator<Item = &'a [Arc<Block>]>) -> Counts<'a> {
    let mut counts = Counts::new();
    for blocks in openings {
        let lines = HashSet::<&str>::from_iter(blocks.iter().flat_map(|block| diff::pieces(block.text())));
        lines.into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
    }
    counts
}

impl Sorted {
    /// Sorts an opening's lines by how much they vary. `is_lasting` says whether a line is in every turn of the
    /// conversation.
    fn of(blocks: &[Arc<Block>], counts: &Counts<'_>, is_lasting: impl Fn(&str) -> bool) -> Option<Self> {
        let lines = Vec::from_iter(blocks.iter().map(|block| diff::pieces(block.text())));
        // The lines to put first are those that save most: the more requests have them, the fewer there are.
        let mut sizes = BTreeMap::<usize, usize>::new();
        lines.iter().flatten().for_each(|line| *sizes.entry(counts[line]).or_default() += line.len());
        let mut bytes = 0;
        let savings = sizes.into_iter().rev().map(|(count, size)| {
            bytes += size;
            (bytes * (count - 1), count)
        });
        let (_, least) = savings.max().filter(|(saved, _)| *saved > 0)?;

        let mut own = String::new();
        let mut changing = String::new();
        let mut moved = Vec::new();
        let mut in_the_way = 0;
        let mut shared = Vec::new();
        for (block, lines) in blocks.iter().zip(lines) {
            let mut kept = String::new();
            for line in lines {
                let is_shared = is_lasting(line) && counts[line] >= least;
                if !is_shared {
                    moved.push(line);
                } else if !line.trim().is_empty() {
                    in_the_way = moved.len();
                }
                *(if is_shared {
                    &mut kept
                } else if is_lasting(line) {
                    &mut own
                } else {
                    &mut changing
                }) += line;
            }
            shared.push(Arc::new(block.with_text(kept)));
        }
        // Where most of the opening changes, another agent has taken over.
        let is_one_prompt = changing.len() < shared.iter().map(|block| block.text().len()).sum();
        let block = |text: String| (!text.is_empty()).then(|| Arc::new(Block::new(BlockKind::User, text)));
        let in_the_way = moved[..in_the_way].iter().map(|line| line.trim().to_owned()).collect::<Vec<_>>();
        (is_one_prompt && !in_the_way.is_empty()).then(|| Self {
            shared,
            own: block(own),
            changing: block(changing),
            in_the_way,
        })
    }

    fn apply(&self, request: &mut Request) {
        let place = opening(request);
        let shared = self.shared.iter().filter(|block| !block.text().is_empty());
        let blocks = Vec::from_iter(shared.chain(&self.own).cloned());
        for mark in request.cache.iter_mut().flat_map(|cache| &mut cache.breakpoints) {
            mark.blocks = if mark.blocks > place.end
                || (mark.blocks == place.end && !request.prompt[place.end - 1].kind().is_setup())
            {
                mark.blocks + blocks.len() - place.len()
            } else {
                let emptied = self.shared.iter().take(mark.blocks.saturating_sub(place.start));
                mark.blocks - emptied.filter(|block| block.text().is_empty()).count()
            };
        }
        request.prompt.splice(place, blocks);
        request.prompt.extend(self.changing.clone());
    }
}

/// For each request, returns its opening in a better order, if there is one.
fn sort_openings(records: &[Record]) -> Vec<Option<Rc<Sorted>>> {
    let openings =
        Vec::from_iter(records.iter().map(|record| &record.request.prompt[opening(&record.request)]));
    let mut conversations = BTreeMap::<usize, HashMap<Digest, &[Arc<Block>]>>::new();
    let mut roots = Vec::new();
    for (index, (record, blocks)) in records.iter().zip(&openings).enumerate() {
        roots.push(record.parent.map_or(index, |parent| roots[parent]));
        conversations.entry(roots[index]).or_default().insert(identity(blocks), blocks);
    }
    let distinct = HashMap::<_, _>::from_iter(conversations.values().flatten());
    if distinct.len() < 2 {
        return vec![None; records.len()];
    }
    let counts = count_lines(distinct.into_values().copied());
    let mut sorted = HashMap::new();
    for (root, turns) in &conversations {
        let own = if turns.len() > 1 { count_lines(turns.values().copied()) } else { Counts::new() };
        let is_lasting = |line: &str| own.get(line).is_none_or(|&count| count == turns.len());
        sorted.extend(
            turns
                .iter()
                .map(|(&id, blocks)| ((*root, id), Sorted::of(blocks, &counts, is_lasting).map(Rc::new))),
        );
    }
    roots.into_iter().zip(openings).map(|(root, blocks)| sorted[&(root, identity(blocks))].clone()).collect()
}

fn move_lines(records: &mut [Record]) {
    for (sorted, record) in sort_openings(records).into_iter().zip(records) {
        sorted.inspect(|sorted| sorted.apply(Arc::make_mut(&mut record.request)));
    }
}

fn sort_tools(request: &mut Request) {
    let end = request.prompt.iter().take_while(|block| block.kind() == BlockKind::ToolDefinition).count();
    request.prompt[..end].sort_by(|a, b| a.name().cmp(&b.name()));
}

fn tool_order(record: &Record) -> Vec<Option<&str>> {
    record.request.blocks(BlockKind::ToolDefinition).map(|tool| tool.name()).collect()
}

fn key(record: &Record) -> Option<&String> {
    record.request.cache.as_ref()?.key.as_ref()
}

pub(super) fn keep_stable(group: &Group<'_>) -> Vec<Proposal> {
    let records = group.records();
    if records.len() < 2 || !group.has_prompts() || group.cache_rule().is_none() {
        return Vec::new();
    }
    let mut changes: Vec<(&str, &str, Edit)> = Vec::new();
    if records.iter().any(|record| tool_order(record) != tool_order(&records[0])) {
        let edit = each_request(sort_tools);
        changes.push(("the order of the tools changes", "sort the tools by name", edit));
    }
    // A key for each conversation is what providers advise.
    if HashSet::<_>::from_iter(records.iter().map(key)).len() == records.len() {
        let edit = each_request(|request| request.cache.iter_mut().for_each(|cache| cache.key = None));
        changes.push((
            "each request has a cache key of its own",
            "send one `prompt_cache_key` with all of them",
            edit,
        ));
    }
    let sorted = Vec::from_iter(sort_openings(records).into_iter().flatten());
    if !sorted.is_empty() {
        let fix = if sorted.iter().any(|opening| opening.changing.is_some()) {
            "move the text that varies to the end of the newest message"
        } else {
            "put the shared text first, and the text that varies in a block after it"
        };
        changes.push(("text that varies comes before text that does not", fix, Rc::new(move_lines)));
    }
    let Some(edit) = changes.iter().map(|(_, _, edit)| edit.clone()).reduce(chained) else {
        return Vec::new();
    };

    // A stable prefix is worth nothing until it is marked, and it is only worth advising for what marks alone
    // cannot save.
    let mut ways = vec![(String::new(), edit.clone())];
    let markings = if group.first().breakpoints().is_empty() { caching::markings(group) } else { Vec::new() };
    let by_marks = caching::best(group, markings.clone()).map_or(0.0, |(_, gain)| gain.max(0.0));
    let after_edit = |(words, marks): caching::Marking| {
        // Marks that are placed first stay ahead of what is moved to the end.
        let is_moved_last = sorted.iter().any(|opening| opening.changing.is_some());
        let both = if is_moved_last { chained(marks, edit.clone()) } else { chained(edit.clone(), marks) };
        let words = if is_moved_last {
            words.replace("on the newest message", "just before the moved text")
        } else {
            words
        };
        (format!(" Then put {words}."), both)
    };
    ways.extend(markings.into_iter().map(after_edit));
    let best = caching::best(group, ways).filter(|(_, gain)| *gain >= by_marks + MIN_SHARE);
    let Some(((marks, edit), _)) = best else { return Vec::new() };

    let (faults, fixes): (Vec<_>, Vec<_>) = changes.iter().map(|&(fault, fix, _)| (fault, fix)).unzip();
    let requests = text::count(records.len(), "request");
    let message = format!("{}, so {requests} miss the cache", faults.join(", and "));
    let fix = text::sentence(&fixes.join(", and ")) + &marks;
    let mut details =
        Vec::from_iter(sorted.iter().filter_map(|opening| opening.in_the_way.first()).take(2 * MAX_EXAMPLES));
    details.dedup();
    // A credential may run on past the line, so a line that holds a part of one is not shown.
    let scrubbed = |line: &&String| {
        let blocks = records.iter().flat_map(|record| &record.request.prompt[opening(&record.request)]);
        let block = blocks.clone().find(|block| block.text().contains(line.as_str()));
        block.is_some_and(|block| group.advisor.scrubber.scrub(block.text()).contains(line.as_str()))
    };
    let details =
        details.into_iter().filter(scrubbed).take(MAX_EXAMPLES).map(|line| text::excerpt(line, 120));
    let proposal = Proposal::new(SavingKind::StablePrefix, message, fix, edit);
    vec![Proposal { may_change_behavior: !sorted.is_empty(), details: details.collect(), ..proposal }]
}
