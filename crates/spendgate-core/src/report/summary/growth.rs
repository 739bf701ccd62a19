//! How each agent's context grew from turn to turn.

use std::collections::HashMap;

use super::{MAX_LINES, Page, Table};
use crate::ledger::RecordKind;
use crate::report::{Entry, RunReport};
use crate::util::text;

fn context(turn: &Entry) -> u64 {
    turn.usage.map_or(0, |usage| usage.input_tokens)
}

fn signed(from: u64, to: u64, turns: usize) -> String {
    format!("{}{}", if to < from { '-' } else { '+' }, text::thousands(to.abs_diff(from) / turns as u64))
}

impl Page {
    /// Prints a line for each agent, and a table of the first agent's turns.
    pub(super) fn context_growth(&mut self, run: &RunReport) {
        let mut turns_of: HashMap<&str, Vec<&Entry>> = HashMap::new();
        let answered =
            run.ledger.iter().filter(|entry| entry.kind == RecordKind::Llm && entry.failure.is_none());
        for turn in answered.filter(|turn| context(turn) > 0) {
            turns_of.entry(&turn.agent).or_default().push(turn);
        }
        let tree = run.agent_tree();
        let agents = tree.iter().filter_map(|(_, agent)| Some((&agent.id, turns_of.get(agent.id.as_str())?)));
        for (nth, (id, turns)) in agents.take(MAX_LINES).enumerate() {
            if nth < 2 {
                self.gap();
            }
            self.line(2, format!("Context of {id}: {}.", overview(turns)));
            if nth == 0 && turns.len() > 1 {
                self.turns(turns);
            }
        }
    }

    /// Prints a table of turns. A long conversation shows only its first, its last and its largest steps.
    fn turns(&mut self, turns: &[&Entry]) {
        let mut shown: Vec<usize> = (0..turns.len()).collect();
        shown.sort_by_key(|&index| {
            let is_end = index == 0 || index + 1 == turns.len();
            std::cmp::Reverse(if is_end {
                u64::MAX
            } else {
                context(turns[index]).abs_diff(context(turns[index - 1]))
            })
        });
        shown.truncate(MAX_LINES);
        shown.sort_unstable();
        let mut table = Table::new(["turn", "context", "growth", ""]);
        for &index in &shown {
            let before = index.checked_sub(1).map(|before| turns[before]);
            let growth = before.map(|before| signed(context(before), context(turns[index]), 1));
            let tools = before.map(|before| before.tool_calls.join(", ")).filter(|tools| !tools.is_empty());
            table.row([
                (index + 1).to_string(),
                text::thousands(context(turns[index])),
                growth.unwrap_or_default(),
                tools.map(|tools| format!("after {}", text::excerpt(&tools, 60))).unwrap_or_default(),
            ]);
        }
        self.table(&table);
        if shown.len() < turns.len() {
            self.line(2, "These are the largest steps. The JSON report has every turn.");
        }
    }
}

fn overview(turns: &[&Entry]) -> String {
    let (first, last) = (context(turns[0]), context(turns[turns.len() - 1]));
    let peak = turns.iter().map(|turn| context(turn)).max().filter(|&peak| peak > first.max(last));
    match turns.len() {
        1 => format!("{} in 1 turn", text::count(first, "token")),
        count => format!(
            "{} → {} tokens in {count} turns, {} a turn{}",
            text::thousands(first),
            text::thousands(last),
            signed(first, last, count - 1),
            peak.map(|peak| format!(", with a peak of {}", text::thousands(peak))).unwrap_or_default(),
        ),
    }
}
