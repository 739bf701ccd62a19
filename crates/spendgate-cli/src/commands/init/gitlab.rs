//! `init --ci gitlab`: fits the jobs of ci/gitlab to a project.

use std::path::Path;

use serde::Deserialize;
use spendgate::Error;
use spendgate_core::util::text::printable;

use super::jobs::{Jobs, folder_name, with_part, yaml_block, yaml_string};
use super::setup::{Exports, Step, shell_word};
use super::stack::DEFAULT_PYTHON;
use super::workflow_rules::file_against_merge_requests;

const TEMPLATE: &str = include_str!("../../../gitlab/spendgate.yml");
const PIPELINE: &str = ".gitlab-ci.yml";
/// Where the jobs go in a project that has a pipeline of its own.
const INCLUDED: &str = ".gitlab/spendgate.yml";
const DEFAULT_STAGE: &str = "test";

const EXPORTS: Exports =
    Exports { path: r#"export PATH="$bin:$PATH""#, variable: |name, value| format!("export {name}={value}") };

fn step(step: &Step) -> String {
    let folder = format!("cd \"$CI_PROJECT_DIR\"/{}", shell_word(&folder_name(&step.folder)));
    format!("- |\n  # {}\n{}", step.name, yaml_block(&[&[folder], &step.lines[..]].concat(), 2))
}

/// A variable's value, in which GitLab would expand `$`.
fn variable(text: &str) -> String {
    yaml_string(&text.replace('$', "$$"))
}

/// A job has one image. What that lacks is installed beside it.
fn image_and_tools(jobs: &Jobs) -> (String, String) {
    let mut lines = Vec::new();
    let mut image = format!("python:{}", jobs.python_version());
    if let Some(node) = &jobs.stack.node {
        image = format!("node:{}", node.version.trim_start_matches("lts/"));
        lines.extend([
            "python3 -m ensurepip --version || { apt-get update -qq && apt-get install -qq --yes python3-venv; }".into(),
            r#"python3 -m venv "$RUNNER_TEMP/python""#.into(),
            r#"export PATH="$RUNNER_TEMP/python/bin:$PATH""#.into(),
        ]);
        if let Some(python) = &jobs.stack.python {
            lines.extend([
                "python3 -m pip install --quiet uv".into(),
                format!(r#"uv venv --seed --python {} "$RUNNER_TEMP/pinned""#, python.version),
                r#"export PATH="$RUNNER_TEMP/pinned/bin:$PATH""#.into(),
            ]);
        }
    }
    if jobs.stack.has_rust || jobs.source.as_ref().is_some_and(|source| source.starts_with("git+")) {
        lines.extend([
            "hash cargo || curl --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --profile minimal".into(),
            r#"export PATH="$PATH:$HOME/.cargo/bin""#.into(),
        ]);
    }
    (image, if lines.is_empty() { String::new() } else { format!("- |\n{}", yaml_block(&lines, 2)) })
}

/// A stage that a pipeline has. The jobs wait for no other, so any will do.
fn stage(pipeline: &str) -> String {
    #[derive(Deserialize)]
    struct Pipeline {
        #[serde(default)]
        stages: Vec<String>,
    }
    let documents: Vec<Pipeline> = serde_saphyr::from_multiple(pipeline).unwrap_or_default();
    let stages = Vec::from_iter(documents.into_iter().flat_map(|pipeline| pipeline.stages));
    let own = stages.iter().find(|stage| *stage == DEFAULT_STAGE);
    // A pipeline that has only `.pre` and `.post` does not run.
    own.or(stages.iter().find(|stage| !stage.starts_with('.'))).map_or(DEFAULT_STAGE.into(), String::clone)
}

fn fitted(jobs: &Jobs, stage: &str) -> String {
    let (image, tools) = image_and_tools(jobs);
    let usual_keys = "unset OPENAI_API_KEY ANTHROPIC_API_KEY GEMINI_API_KEY";
    let more_keys = jobs.secrets.iter().filter(|key| usual_keys.split(' ').all(|usual| usual != *key));
    let keys = more_keys.fold(usual_keys.to_owned(), |line, key| format!("{line} {key}"));
    let source = variable(jobs.source.as_deref().unwrap_or_default());
    let folder = variable(&folder_name(jobs.repository.project));
    let text = with_part(TEMPLATE, "tools", Some(&tools))
        .replace(&format!("image: python:{DEFAULT_PYTHON}"), &format!("image: {image}"))
        .replace(&format!("stage: \"{DEFAULT_STAGE}\""), &format!("stage: {}", yaml_string(stage)))
        .replace(usual_keys, &keys)
        .replace("SPENDGATE_FOLDER: \".\"", &format!("SPENDGATE_FOLDER: {folder}"))
        .replace("SPENDGATE_SOURCE: \"\"", &format!("SPENDGATE_SOURCE: {source}"));
    jobs.with_steps(&text, &EXPORTS, step)
}

/// Refuses a project in which the gate would never run.
pub(super) fn check(jobs: &Jobs) -> Result<(), Error> {
    if let Some(file) = file_against_merge_requests(PIPELINE, |file| jobs.repository.read(Path::new(file))) {
        return Err(Error::new(format!(
            "the `workflow: rules` of {} let no merge request have a pipeline, so the gate would never run; in {PIPELINE}, \
             start `workflow: rules` with `- if: $CI_PIPELINE_SOURCE == \"merge_request_event\"`, have your own jobs run in \
             those pipelines too, and run this again",
            printable(&file)
        )));
    }
    Ok(())
}

/// Writes the jobs, and returns what is left for the user to do.
pub(super) fn write(jobs: &Jobs) -> Result<Vec<String>, Error> {
    let pipeline = jobs.repository.read(Path::new(PIPELINE));
    let own = pipeline.filter(|text| text.contains(INCLUDED) || !text.contains("spendgate-gate:"));
    let file = if own.is_some() { INCLUDED } else { PIPELINE };
    let is_written = jobs.repository.add(file, &fitted(jobs, &stage(own.as_deref().unwrap_or_default())))?;
    let mut next = Vec::new();
    if is_written {
        jobs.print_summary();
    }
    next.extend(jobs.step_to_set_source("SPENDGATE_SOURCE", file));
    // Where there is a merge request pipeline, no other holds back a merge. So the user must choose to add one.
    if own.is_some_and(|text| !text.contains(INCLUDED)) {
        next.push(format!(
            "In {PIPELINE}, add `- local: {INCLUDED}` under `include:`. The gate runs in merge request pipelines, so \
             have your own jobs run in those too, or they will no longer hold back a merge."
        ));
    }
    next.push(
        "Commit all of this. On GitLab, turn on \"Pipelines must succeed\", and add a nightly schedule for chaos."
            .into(),
    );
    next.push(
        "For a note on each merge request, and for the label `cost-accepted`, add the variable SPENDGATE_API_TOKEN: a \
         token with the role Reporter and the scope api. Limit that variable to the environment `spendgate-api`."
            .into(),
    );
    Ok(next)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stage_is_one_that_the_pipeline_has() {
        for (pipeline, stage) in [
            ("", "test"),
            ("lint:\n  script: [make]", "test"),
            ("stages: [build, test]", "test"),
            ("stages: [.pre, check, ship]", "check"),
            ("stages:\r\n  - check\r\nlint:\r\n  script: !reference [.base, script]\r\n", "check"),
            ("spec:\n  inputs: {}\n---\nstages: [check]", "check"),
        ] {
            assert_eq!(super::stage(pipeline), stage, "{pipeline}");
        }
    }
}
