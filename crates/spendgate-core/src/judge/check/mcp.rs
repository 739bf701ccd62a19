//! What went wrong with a run's MCP servers.

use super::{CheckContext, how_to_record};
use crate::budget::{Check, Finding, Severity};
use crate::ledger::mcp::{Problem, ProblemKind};

pub(super) fn problems(cx: &CheckContext<'_>) -> Vec<Finding> {
    let finding = |Problem { kind, server, what }: &Problem| {
        let message = format!("MCP server {server} {what}");
        let fix = match kind {
            // Under chaos an agent may rightly leave the recorded path.
            ProblemKind::NotRecorded if cx.mode.had_fault() => return None,
            ProblemKind::NotRecorded => {
                let fix = how_to_record(cx.scenario);
                return Some(Finding::new(Check::StaleRecording, Severity::Inconclusive, message, fix));
            }
            ProblemKind::Absent if cx.run.recording.is_some() => {
                "Make the server available, or set `replay_tools = true` in the scenario."
            }
            ProblemKind::Absent => "Correct the server's command or address.",
            ProblemKind::Died => "Read what the server wrote to stderr.",
            ProblemKind::Hung => "Find what the server waits for, and give the client a timeout.",
            ProblemKind::StrayLine => "Make the server log to stderr. Its stdout is for messages only.",
            ProblemKind::Bypassed => "Send each message by itself, to the server's final address.",
            ProblemKind::SharedName => "Give each relay its own --name, and record again.",
        };
        Some(Finding::new(Check::McpServer, Severity::Warn, message, fix))
    };
    cx.run.ledger.mcp.problems.iter().filter_map(finding).collect()
}
