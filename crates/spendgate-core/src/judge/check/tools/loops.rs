//! Whether an agent's use of its tools converges.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::progress::{self, Move, Progress};
use super::worst_of_each_tool;
use crate::budget::{Check, Finding};
use crate::judge::check::CheckContext;
use crate::util::text;

/// A longer cycle shows as `no-progress`.
const LONGEST_CYCLE: usize = 8;

pub(crate) fn all(cx: &CheckContext<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for moves in progress::conversations(cx.trace, &cx.scenario.masks) {
        for check in [streaks, repeats, cycles, stalls] {
            findings.extend(check(cx, &moves));
        }
    }
    worst_of_each_tool(findings)
}

fn turns<'m, 't>(moves: &'m [Move<'t>]) -> impl Iterator<Item = &'m [Move<'t>]> {
    moves.chunk_by(|a, b| a.step.turn == b.step.turn)
}

fn streaks(cx: &CheckContext<'_>, moves: &[Move<'_>]) -> Vec<Finding> {
    // For each tool, one move from each turn, and whether the tool's calls in that turn were all stale.
    let mut uses: BTreeMap<usize, Vec<(&Move<'_>, bool)>> = BTreeMap::new();
    for tool_move in moves.iter().filter(|tool_move| tool_move.step.was_asked()) {
        let turns = uses.entry(tool_move.step.tool).or_default();
        match turns.last_mut().filter(|(last, _)| last.step.turn == tool_move.step.turn) {
            Some((_, is_stale)) => *is_stale &= tool_move.progress == Progress::Stale,
            None => turns.push((tool_move, tool_move.progress == Progress::Stale)),
        }
    }
    let streaks = uses.values().flat_map(|turns| turns.chunk_by(|a, b| a.0.step.turn + 1 == b.0.step.turn));
    let finding = |streak: &[(&Move<'_>, bool)]| {
        let first = streak[0].0.step;
        let tool = cx.trace.tool_of(first);
        let allowed = tool.rules.max_streak();
        if streak.len() <= allowed {
            return None;
        }
        let stale = streak.split(|(_, is_stale)| !is_stale).map(<[_]>::len).max().unwrap_or_default();
        let (severity, how, fix) = if stale >= allowed {
            let fix = "Make the tool's result say what to do instead, and cap the agent's turns.";
            (cx.severity_by_default(), format!("and {stale} in a row brought nothing new"), fix)
        } else {
            let fix = "Each turn sends the context again: let one call take a batch, or raise `max_streak`.";
            (cx.warning(Check::ToolStreak), "with new results".into(), fix)
        };
        let message = format!(
            "{} was called in {} turns running from {}, {how}; the limit is {allowed}",
            tool.name,
            streak.len(),
            cx.place(first),
        );
        let finding = Finding::new(Check::ToolStreak, severity, message, fix).of_tool(tool.name);
        Some(
            finding
                .measuring(streak.len() as f64, allowed as f64)
                .about(streak.iter().map(|(tool_move, _)| tool_move.step.record)),
        )
    };
    streaks.filter_map(finding).collect()
}

fn repeats(cx: &CheckContext<'_>, moves: &[Move<'_>]) -> Vec<Finding> {
    let mut series: Vec<Vec<&Move<'_>>> = Vec::new();
    let mut current: HashMap<usize, usize> = HashMap::new();
    for tool_move in moves {
        if tool_move.times == 1 {
            current.insert(tool_move.identity, series.len());
            series.push(Vec::new());
        }
        series[current[&tool_move.identity]].push(tool_move);
    }
    let finding = |same: Vec<&Move<'_>>| {
        let first = same[0].step;
        let tool = cx.trace.tool_of(first);
        let allowed = tool.rules.max_repeats();
        if same.len() <= allowed {
            return None;
        }
        let outcome = first.outcome?;
        let message = format!(
            "{} was called {} times from {}, with the same {} and nothing new in between; the limit is {allowed}",
            cx.show(first),
            same.len(),
            cx.place(first),
            if outcome.failed() { "error" } else { "result" },
        );
        let fix = "Tell the model that it has this result already. If the tool is meant to be polled, set `exempt = true`.";
        let result = (!outcome.is_abridged).then(|| format!("result: {}", cx.quote(outcome.text)));
        let finding = Finding::new(Check::RepeatedToolCall, cx.severity_by_default(), message, fix);
        let finding = finding.of_tool(tool.name).showing(result.into_iter().collect());
        Some(
            finding
                .measuring(same.len() as f64, allowed as f64)
                .about(same.iter().map(|tool_move| tool_move.step.record)),
        )
    };
    series.into_iter().filter_map(finding).collect()
}

fn cycles(cx: &CheckContext<'_>, moves: &[Move<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for period in 2..=LONGEST_CYCLE {
        let echoes: Vec<usize> = (period..moves.len())
            .filter(|&index| moves[index].identity == moves[index - period].identity)
            .collect();
        for echo in echoes.chunk_by(|a, b| a + 1 == *b).filter(|echo| echo.len() >= period) {
            let stretch = &moves[echo[0] - period..echo[0] + echo.len()];
            let repeats_after = |shift: usize| {
                (0..period).all(|index| stretch[index].identity == stretch[index + shift].identity)
            };
            if !(1..period).any(repeats_after) {
                findings.push(cycle(cx, stretch, period));
            }
        }
    }
    findings
}

fn cycle(cx: &CheckContext<'_>, stretch: &[Move<'_>], period: usize) -> Finding {
    let (round, rounds) = (&stretch[..period], stretch.len() / period);
    let tools = || round.iter().map(|tool_move| cx.trace.tool_of(tool_move.step));
    let allowed = tools().map(|tool| tool.rules.max_repeats()).max().unwrap_or_default();
    let message = format!(
        "the cycle {} went round {rounds} times from {}, with the same results; the limit is {allowed}",
        Vec::from_iter(tools().map(|tool| tool.name)).join(" → "),
        cx.place(round[0].step),
    );
    let severity = if rounds > allowed { cx.severity_by_default() } else { cx.warning(Check::ToolLoop) };
    let fix = "Find which result sends the model back, and give it a way out. Cap the agent's turns.";
    Finding::new(Check::ToolLoop, severity, message, fix)
        .of_tool(tools().map(|tool| tool.name).min().unwrap_or_default())
        .showing(round.iter().map(|tool_move| cx.show(tool_move.step)).collect())
        .measuring(rounds as f64, allowed as f64)
        .about(stretch.iter().map(|tool_move| tool_move.step.record))
}

fn stalls(cx: &CheckContext<'_>, moves: &[Move<'_>]) -> Vec<Finding> {
    let turns: Vec<&[Move<'_>]> = turns(moves).collect();
    let finding = |stretch: &[&[Move<'_>]]| {
        let idle = || {
            stretch.iter().filter(|turn| turn.iter().all(|tool_move| tool_move.progress == Progress::Stale))
        };
        let tools = || idle().copied().flatten().map(|tool_move| cx.trace.tool_of(tool_move.step));
        let allowed = tools().map(|tool| tool.rules.max_idle_turns()).max()?;
        let count = idle().count();
        if count <= allowed {
            return None;
        }
        let names: BTreeSet<&str> = tools().map(|tool| tool.name).collect();
        let message = format!(
            "{} from {} got nothing new out of {}; the limit is {allowed}",
            text::count(count, "turn"),
            cx.place(idle().next()?[0].step),
            text::excerpt(&Vec::from_iter(names.iter().copied()).join(", "), 80),
        );
        let fix = "Stop, or ask for help, when the same results or errors keep coming back.";
        let finding = Finding::new(Check::NoProgress, cx.severity_by_default(), message, fix);
        let finding = finding.of_tool(names.first()?).measuring(count as f64, allowed as f64);
        Some(finding.about(idle().map(|turn| turn[0].step.record)))
    };
    // An exempt tool has no moves, but what it found still starts a new era.
    let eras = turns.chunk_by(|a, b| a[a.len() - 1].era == b[b.len() - 1].era);
    eras.filter_map(finding).collect()
}
