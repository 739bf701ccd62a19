//! Which calls a workflow's pattern picks out.

use serde_json::Value;

use crate::analysis::{Step, Trace};
use crate::budget::{CallPattern, Target, fits_tool};
use crate::util::text;

/// The tools of Claude Code and Codex that write a file.
const EDITORS: [&str; 5] = ["Write", "Edit", "MultiEdit", "NotebookEdit", "apply_patch"];

pub(super) fn is_editor(tool: &str) -> bool {
    EDITORS.contains(&tool)
}

pub(super) fn matching<'t>(trace: &'t Trace<'t>, pattern: &CallPattern) -> Vec<&'t Step<'t>> {
    let by_name = trace.tools.iter().map(|tool| match &pattern.target {
        Target::Tool(wanted) => tool.names().iter().any(|name| fits_tool(wanted, name)),
        Target::Skill(_) => !is_editor(tool.name),
    });
    let by_name: Vec<bool> = by_name.collect();
    let fits = |step: &&Step<'_>| {
        by_name[step.tool]
            && !step.cannot_have_run()
            && pattern.ok.is_none_or(|ok| step.outcome.is_some_and(|outcome| outcome.failed() != ok))
            && match &pattern.target {
                Target::Tool(_) => true,
                Target::Skill(skill) => loads_skill(trace.tool_of(step).name, step.call.text(), skill),
            }
            && pattern.with.as_ref().is_none_or(|with| has_arguments(step, with))
    };
    trace.steps.iter().filter(fits).collect()
}

/// Returns whether a call loads the wanted skill. Claude Code has a tool for that, and other agents read the
/// skill's file.
fn loads_skill(tool: &str, arguments: &str, wanted: &str) -> bool {
    if ["skill", "*_skill"].iter().any(|name| fits_tool(name, tool)) {
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
        let keys = ["skill", "skill_name", "name", "command"];
        let name = keys.iter().find_map(|key| arguments[key].as_str()).unwrap_or_default();
        let without_plugin = name.rsplit([':', '/']).next().unwrap_or_default();
        return text::glob(wanted, name) || text::glob(wanted, without_plugin);
    }
    arguments.match_indices("/SKILL.md").any(|(end, _)| {
        let folder = arguments[..end].rsplit(['/', ' ', '"', '\'']).next().unwrap_or_default();
        text::glob(wanted, folder)
    })
}

fn has_arguments(step: &Step<'_>, with: &Value) -> bool {
    let text = step.call.text();
    match (with, serde_json::from_str::<Value>(text)) {
        (Value::String(pattern), arguments) => {
            text::glob(pattern, text)
                || arguments.is_ok_and(|arguments| any_value(&arguments, &|value| fits(with, value)))
        }
        (_, arguments) => arguments.is_ok_and(|arguments| fits(with, &arguments)),
    }
}

fn any_value(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    test(value)
        || match value {
            Value::Object(fields) => fields.values().any(|field| any_value(field, test)),
            Value::Array(items) => items.iter().any(|item| any_value(item, test)),
            _ => false,
        }
}

fn fits(pattern: &Value, value: &Value) -> bool {
    match (pattern, value) {
        (Value::Object(wanted), _) => {
            wanted.iter().all(|(key, wanted)| value.get(key).is_some_and(|field| fits(wanted, field)))
        }
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.iter().all(|wanted| items.iter().any(|item| fits(wanted, item)))
        }
        // A command is often a list of words.
        (Value::String(wanted), Value::Array(items)) => {
            let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            text::glob(wanted, &words.join(" ")) || items.iter().any(|item| fits(pattern, item))
        }
        (Value::String(wanted), Value::String(text)) => text::glob(wanted, text),
        (Value::String(wanted), _) => text::glob(wanted, &value.to_string()),
        (Value::Number(wanted), Value::Number(number)) if wanted.is_f64() || number.is_f64() => {
            wanted.as_f64() == number.as_f64()
        }
        (_, Value::String(text)) => {
            serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *pattern)
        }
        _ => pattern == value,
    }
}
