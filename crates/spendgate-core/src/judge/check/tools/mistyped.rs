//! Warns of a rule for a tool or an argument that does not exist, since such a rule would never fail.

use std::collections::{BTreeSet, HashSet};

use crate::budget::{CallPattern, Check, Finding, Severity, Target, fits_tool};
use crate::judge::check::CheckContext;
use crate::ledger::{Block, BlockKind};
use crate::util::{argument_names, text};

fn warning(message: String) -> Finding {
    Finding::new(Check::Workflow, Severity::Warn, message, "Correct the name, or the rule checks nothing.")
}

/// Returns each distinct definition that a model was offered, with its tool's name.
fn definitions<'a>(cx: &CheckContext<'a>) -> impl Iterator<Item = (&'a str, &'a Block)> {
    let mut seen = HashSet::new();
    let all =
        cx.run.ledger.model_requests().flat_map(|record| record.request.blocks(BlockKind::ToolDefinition));
    all.filter(move |block| seen.insert(block.digest())).filter_map(|block| Some((block.name()?, &**block)))
}

pub(crate) fn names(cx: &CheckContext<'_>) -> Vec<Finding> {
    let asserted = cx.scenario.workflow.patterns().filter_map(|pattern| match &pattern.target {
        Target::Tool(name) => Some(name),
        Target::Skill(_) => None,
    });
    let written: BTreeSet<&String> =
        cx.scenario.tools.keys().chain(asserted).filter(|name| !name.contains('*')).collect();
    if written.is_empty() {
        return Vec::new();
    }
    let called = cx.trace.tools.iter().flat_map(|tool| tool.names());
    let known: BTreeSet<&str> = definitions(cx).map(|(name, _)| name).chain(called).collect();
    let finding = |name: &String| {
        let is_near = |known: &&&str| {
            strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase()) >= 0.75
        };
        let meant = known.iter().find(is_near)?;
        if known.iter().any(|tool| fits_tool(name, tool)) {
            return None;
        }
        Some(warning(format!(
            "the scenario names a tool `{name}`, which the agent does not have; did you mean `{meant}`?"
        )))
    };
    written.into_iter().filter_map(finding).collect()
}

pub(crate) fn arguments(cx: &CheckContext<'_>) -> Vec<Finding> {
    let finding = |pattern: &CallPattern| {
        let (Target::Tool(tool), Some(with)) = (&pattern.target, pattern.with.as_ref()?.as_object()) else {
            return None;
        };
        let own = definitions(cx).filter(|(name, _)| fits_tool(tool, name));
        let known: BTreeSet<String> =
            own.flat_map(|(_, definition)| argument_names(definition.text())).collect();
        let unknown = with.keys().find(|key| !known.is_empty() && !known.contains(*key))?;
        let known = text::excerpt(&Vec::from_iter(known).join(", "), 80);
        Some(warning(format!("the scenario names an argument `{unknown}` of {tool}, which takes: {known}")))
    };
    cx.scenario.workflow.patterns().filter_map(finding).collect()
}
