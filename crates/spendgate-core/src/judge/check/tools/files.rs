//! The scenario's assertions on files.

use std::path::Path;

use serde_json::Value;

use super::pattern::is_editor;
use super::workflow::failure;
use crate::analysis::Step;
use crate::budget::{Check, FileFate, Finding, Severity};
use crate::judge::check::CheckContext;

pub(crate) fn asserted(cx: &CheckContext<'_>) -> Vec<Finding> {
    let workflow = &cx.scenario.workflow;
    if cx.mode.is_imported() {
        return from_calls(cx);
    }
    let fate = |path: &Path| cx.run.files.get(path);
    let missing = workflow.files_exist.iter().filter_map(|path| match fate(path)? {
        _ if !cx.went_to_its_end() => None,
        FileFate::Absent => Some(failure(format!("{} does not exist after the run", path.display()))),
        FileFate::Untouched if cx.scenario.workspace.is_none() => {
            let message =
                format!("{} exists, but it is from before the run, which did not write it", path.display());
            let fix = "Set `workspace`, so that each run starts in a fresh folder.";
            Some(Finding::new(Check::Workflow, Severity::Warn, message, fix))
        }
        _ => None,
    });
    let changed = workflow.files_unchanged.iter().filter_map(|path| {
        let (how, details) = match fate(path)? {
            FileFate::Absent => ("deleted", Vec::new()),
            FileFate::Changed(inside) => ("changed", inside.iter().take(10).cloned().collect()),
            FileFate::Untouched | FileFate::Written => return None,
        };
        Some(failure(format!("{} was {how}, and must stay as it is", path.display())).showing(details))
    });
    missing.chain(changed).collect()
}

/// Checks the assertions against a past run's tool calls. A transcript shows the edits that an agent's own file
/// tools made, and nothing of what its commands did.
fn from_calls(cx: &CheckContext<'_>) -> Vec<Finding> {
    let workflow = &cx.scenario.workflow;
    let (mut findings, mut unseen) = (Vec::new(), Vec::from_iter(&workflow.files_exist));
    if !workflow.files_unchanged.is_empty() {
        let succeeded = |step: &&Step<'_>| step.outcome.is_some_and(|outcome| !outcome.failed());
        let edits = cx.trace.steps.iter().filter(|step| is_editor(cx.trace.tool_of(step).name));
        let edits: Vec<_> =
            edits.filter(succeeded).map(|step| (step, edited_files(step.call.text()))).collect();
        for path in &workflow.files_unchanged {
            let is_within =
                |file: &String| Path::new(file).ancestors().any(|ancestor| ancestor.ends_with(path));
            match edits
                .iter()
                .find_map(|(step, files)| Some((step, files.iter().find(|file| is_within(file))?)))
            {
                Some((step, file)) => {
                    let message = format!(
                        "{} was edited at {}, and must stay as it is",
                        path.display(),
                        cx.place(step)
                    );
                    findings.push(failure(message).showing(vec![file.clone()]).about([step.record]));
                }
                None => unseen.push(path),
            }
        }
    }
    if !unseen.is_empty() {
        let names = Vec::from_iter(unseen.iter().map(|path| path.display().to_string())).join(", ");
        let message = format!("a past run does not show its files, so these are not checked: {names}");
        findings.push(Finding::new(
            Check::Workflow,
            Severity::Warn,
            message,
            "Run the scenario with `gate` to check them.",
        ));
    }
    findings
}

fn edited_files(arguments: &str) -> Vec<String> {
    let json: Value = serde_json::from_str(arguments).unwrap_or_default();
    let patch = json.as_str().or(json["input"].as_str()).unwrap_or(arguments);
    let headings = ["*** Update File: ", "*** Add File: ", "*** Delete File: ", "*** Move to: "];
    let patched =
        patch.lines().filter_map(|line| headings.iter().find_map(|heading| line.strip_prefix(heading)));
    let named = ["file_path", "notebook_path"].into_iter().filter_map(|key| json[key].as_str());
    named.chain(patched).map(|file| file.trim().to_owned()).collect()
}
