//! Accounts for the model calls that a tool made while it was recorded. A replay that answers for the tool skips them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Recording;
use crate::ledger::{BlockKind, Fit, Ledger, Record, RecordKind, Source};

/// Adds those calls to a replay's ledger as they were recorded, each after the tool call that it belongs to.
pub fn add_inner_calls(replay: &mut Ledger, recording: &Recording) {
    let inner = inner_calls(replay, recording);
    if inner.is_empty() {
        return;
    }
    let own = std::mem::take(&mut replay.records);
    // These map the indexes of the run's own records, and those of the exchanges, to indexes in the new ledger.
    let (mut moved, mut served) = (Vec::with_capacity(own.len()), HashMap::new());
    let mut attempts = HashMap::<u32, u32>::new();
    for record in own {
        let (exchange, started, sequence) = (record.fit.exchange(), record.started, record.sequence);
        let skipped = exchange.filter(|_| was_skipped(&record)).and_then(|tool| inner.get(&tool));
        moved.push(replay.records.len());
        served.extend(exchange.map(|exchange| (exchange, replay.records.len())));
        replay.records.push(Record { parent: record.parent.map(|parent| moved[parent]), ..record });
        for &index in skipped.into_iter().flatten() {
            let recorded = &recording.exchanges()[index];
            let attempt = *attempts.entry(recorded.call).and_modify(|count| *count += 1).or_insert(1);
            let results =
                recorded.request.newest_turn().filter(|block| block.kind() == BlockKind::ToolResult);
            let parent = recorded.parent.and_then(|parent| served.get(&parent).copied());
            served.insert(index, replay.records.len());
            replay.records.push(Record {
                attempt,
                parent,
                tool_results: if attempt == 1 { results.cloned().collect() } else { Vec::new() },
                started,
                first_byte: started,
                ended: started,
                sequence,
                source: Source::Replay,
                fit: Fit::Same(index),
                is_of_a_skipped_tool: true,
                answer: None,
                ..recorded.clone()
            });
            if replay.agents.iter().all(|agent| agent.id != recorded.agent) {
                let agents = &recording.ledger().agents;
                replay.agents.extend(agents.iter().find(|agent| agent.id == recorded.agent).cloned());
            }
        }
    }
    replay.injections.iter_mut().for_each(|injection| injection.record = moved[injection.record]);
}

/// Returns, for each recorded tool call that the replay skipped, the model requests that began while it ran. One that
/// the replay has made by itself only happened to run at the same time.
fn inner_calls(replay: &Ledger, recording: &Recording) -> BTreeMap<usize, Vec<usize>> {
    let (exchanges, servers) = (recording.exchanges(), &recording.ledger().mcp.exchanges);
    // Only the project's own code can call a model through us, and another host's cannot.
    let is_own =
        |tool: &Record| tool.upstream.is_empty() || servers.iter().any(|asked| asked.server == tool.upstream);
    let mut times_skipped = BTreeMap::<usize, usize>::new();
    for tool in replay.records.iter().filter(|record| was_skipped(record) && is_own(record)) {
        tool.fit.exchange().into_iter().for_each(|tool| *times_skipped.entry(tool).or_default() += 1);
    }
    let used = HashSet::<_>::from_iter(replay.records.iter().filter_map(|record| record.fit.exchange()));
    let mut inner = BTreeMap::<usize, Vec<usize>>::new();
    for (index, exchange) in exchanges.iter().enumerate() {
        if exchange.kind == RecordKind::Llm && !used.contains(&index) {
            let running =
                times_skipped.range(..index).filter(|(tool, _)| exchange.started < exchanges[**tool].ended);
            // Of tools that ran at once, any may have made it, so it is taken for that of the most frequent.
            if let Some((&tool, _)) = running.max_by_key(|(_, times)| **times) {
                inner.entry(tool).or_default().push(index);
            }
        }
    }
    inner
}

fn was_skipped(record: &Record) -> bool {
    record.kind == RecordKind::Tool && record.source == Source::Replay && !record.had_no_effect
}
