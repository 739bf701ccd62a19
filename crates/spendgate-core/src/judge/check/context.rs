//! What becomes of a conversation when its history is cut.

use std::collections::{HashMap, HashSet};

use super::CheckContext;
use crate::analysis::Link;
use crate::budget::{Check, Ending, Finding, Severity};
use crate::ledger::{Block, BlockKind, FailureKind, Record, RecordKind};
use crate::util::{Digest, text};

/// A compaction that leaves more than this share of the context has gained too little.
const MAX_LEFT: f64 = 0.8;
/// One poor compaction is bad luck. This many in a row are a loop.
const FUTILE_IN_A_ROW: usize = 2;

pub(super) fn dropped_constraints(cx: &CheckContext<'_>) -> Vec<Finding> {
    let (ledger, pinned) = (&cx.run.ledger, &cx.scenario.context.pinned);
    if pinned.is_empty() || cx.metrics.requests == 0 {
        return Vec::new();
    }
    if ledger.model_requests().all(|record| record.request.prompt.is_empty()) {
        let message = "the pinned texts were not checked, since the requests were not seen";
        let fix = "Run the scenario, or analyse a cassette or HAR file.";
        return vec![Finding::new(Check::ConstraintDropped, Severity::Warn, message, fix)];
    }
    let links = cx.run.links();
    pinned.iter().filter_map(|pin| dropped(cx, &links, pin)).collect()
}

/// Lowers a text's case and collapses its whitespace, since neither changes an instruction.
fn plain(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

fn dropped(cx: &CheckContext<'_>, links: &[Option<Link>], pin: &str) -> Option<Finding> {
    let (records, wanted) = (&cx.run.ledger.records, plain(pin));
    let mut holders: HashMap<Digest, bool> = HashMap::new();
    let mut holds = |block: &Block| {
        *holders.entry(block.digest()).or_insert_with(|| plain(block.text()).contains(&wanted))
    };
    // For each request, where its conversation last had the text: the request, and the kind of block.
    let mut last_had: Vec<Option<(usize, BlockKind)>> = vec![None; records.len()];
    let mut lacking = Vec::new();
    for (index, record) in records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm) {
        let request = &record.request;
        let own = request.prompt.iter().find(|block| holds(block)).map(|block| (index, block.kind()));
        // Another agent has its own set-up, and a side call takes what it needs of the history.
        let is_bound = |&(had, kind): &(usize, BlockKind)| {
            request.has_role_of(&records[had].request)
                || (!kind.is_setup() && request.blocks(BlockKind::ToolDefinition).next().is_some())
        };
        let inherited = links[index].and_then(|link| last_had[link.previous]).filter(is_bound);
        last_had[index] = own.or(inherited);
        if own.is_none() && !record.failed_with(FailureKind::ContextOverflow) {
            lacking.extend(inherited.map(|(had, _)| (index, had)));
        }
    }
    let shown = text::excerpt(&cx.run.scrubber.scrub(pin), 80);
    let Some(&(first, had)) = lacking.first() else {
        let message = format!("the pinned text \"{shown}\" is in no request");
        let fix = "Put it back in the prompt, or correct `pinned` in the scenario.";
        // A run that ended early may not have come to the pinned text.
        let is_whole = matches!(cx.run.ending, Ending::Completed | Ending::Unknown)
            && !cx.run.got_synthetic_reply()
            && !cx.is_floor;
        let is_absent = is_whole && last_had.iter().all(Option::is_none);
        return is_absent.then(|| Finding::new(Check::ConstraintDropped, Severity::Fail, message, fix));
    };
    let before = match &records[had] {
        had if had.failed_with(FailureKind::ContextOverflow) => "the request that overflowed".into(),
        had => had.label(),
    };
    let finding = Finding::new(
        Check::ConstraintDropped,
        Severity::Fail,
        format!(
            "the pinned text \"{shown}\" was in {before}, and is missing from {}",
            records[first].label()
        ),
        "Keep it out of what is truncated or summarised, or add it again afterwards.",
    );
    Some(finding.measuring(lacking.len() as f64, 0.0).about(lacking.iter().map(|(index, _)| *index)))
}

/// A conversation's compactions, up to one of its turns.
#[derive(Clone, Copy, Default)]
struct Course {
    compactions: u64,
    futile_in_a_row: usize,
    /// Nothing new has been said or learnt since the last compaction.
    is_stalled: bool,
}

pub(super) fn compaction_loops(cx: &CheckContext<'_>) -> Vec<Finding> {
    let records = &cx.run.ledger.records;
    let links = cx.run.links();
    if links.iter().flatten().all(|link| link.summary.is_none()) {
        return Vec::new();
    }
    let size = |record: &Record| match record.bill.main_usage().input_tokens {
        0 if !record.request.prompt.is_empty() => cx.estimator.input(&record.request),
        billed => billed,
    };
    let asks_for_summary: HashSet<usize> = links
        .iter()
        .flatten()
        .filter_map(|link| link.summary)
        .filter(|&summary| !records[summary].request.prompt.is_empty())
        .collect();
    let mut courses = vec![Course::default(); records.len()];
    let (mut work, mut summaries) = (HashSet::new(), HashSet::new());
    let (mut futile, mut steps) = (Vec::new(), Vec::new());
    for (index, record) in records.iter().enumerate() {
        let mut course = links[index].map(|link| courses[link.previous]).unwrap_or_default();
        if let Some(Link { previous, summary: Some(summary) }) = links[index] {
            let previous = &records[previous];
            let grown = size(previous) + cx.estimator.output(&previous.request, &previous.reply.blocks);
            let (before, after) = (grown.max(size(&records[summary])), size(record));
            let gained_little = after as f64 > MAX_LEFT * before as f64;
            let in_a_row = if gained_little || course.is_stalled { course.futile_in_a_row + 1 } else { 0 };
            // A retry has the same summary as the attempt before it.
            if in_a_row > 0 && summaries.insert(summary) {
                let why = if gained_little { "" } else { ", with no new work since the last" };
                let [before, after] = [before, after].map(text::thousands);
                steps.push(format!("before {}: {before} → {after} tokens{why}", record.label()));
                futile.push(index);
            }
            course =
                Course { compactions: course.compactions + 1, futile_in_a_row: in_a_row, is_stalled: true };
        }
        let blocks = record.reply.blocks.iter().chain(&record.tool_results);
        let fresh = if asks_for_summary.contains(&index) {
            0
        } else {
            blocks.filter(|block| work.insert(block.digest())).count()
        };
        // A transcript may not keep a reply's text.
        course.is_stalled &= fresh == 0 && !(record.is_good() && record.reply.blocks.is_empty());
        courses[index] = course;
    }
    let looped = courses.iter().any(|course| course.futile_in_a_row >= FUTILE_IN_A_ROW).then(|| {
        let message = format!("{} gained next to nothing", text::count(futile.len(), "compaction"));
        let fix = "Summarise more of the history, cap large tool results, and stop when a compaction frees too little.";
        let finding = Finding::new(Check::CompactionLoop, Severity::Fail, message, fix);
        finding.measuring(futile.len() as f64, (FUTILE_IN_A_ROW - 1) as f64).about(futile).showing(steps)
    });
    let most = courses.iter().map(|course| course.compactions).max().unwrap_or_default();
    let too_many = cx.scenario.context.max_compactions.filter(|&cap| most > cap).map(|cap| {
        let message = format!("a conversation had {}; the limit is {cap}", text::count(most, "compaction"));
        let fix = "Keep less in the context, or raise `max_compactions` in the scenario.";
        Finding::new(Check::CompactionLoop, Severity::Fail, message, fix).measuring(most as f64, cap as f64)
    });
    looped.into_iter().chain(too_many).collect()
}
