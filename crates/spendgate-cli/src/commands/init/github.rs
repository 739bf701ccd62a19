//! `init --ci github`: fits the workflows of ci/github to a project.

use std::path::Path;

use spendgate::Error;

use super::jobs::{Jobs, folder_name, with_part, yaml_block, yaml_string};
use super::setup::{Exports, Step};
use super::stack::DEFAULT_PYTHON;
use crate::output;

macro_rules! shipped {
    ($($name:literal),*) => {
        [$((concat!(".github/", $name), include_str!(concat!("../../../github/", $name)))),*]
    };
}
const FILES: [(&str, &str); 5] = shipped!(
    "actions/spendgate/action.yml",
    "workflows/spendgate-gate.yml",
    "workflows/spendgate-chaos.yml",
    "workflows/spendgate-refresh.yml",
    "workflows/spendgate-drift.yml"
);
const ACTION: &str = FILES[0].0;
const GATE: &str = FILES[1].0;
const DRIFT: &str = FILES[4].0;

const EXPORTS: Exports = Exports {
    path: r#"echo "$bin" >>"$GITHUB_PATH""#,
    variable: |name, value| format!(r#"echo {name}={value} >>"$GITHUB_ENV""#),
};

fn folder(path: &Path) -> String {
    if path.as_os_str().is_empty() { folder_name(path) } else { yaml_string(&folder_name(path)) }
}

fn step(step: &Step) -> String {
    let (name, folder, lines) = (step.name, folder(&step.folder), yaml_block(&step.lines, 4));
    format!("- name: {name}\n  shell: bash\n  working-directory: {folder}\n  run: |\n{lines}")
}

/// Gives the live steps each of the project's keys, from the secret of that name.
fn with_secrets(template: &str, jobs: &Jobs) -> String {
    let line = |key: &str| format!("          {key}: ${{{{ secrets.{key} }}}}\n");
    let last = line("GEMINI_API_KEY");
    let more = jobs.secrets.iter().map(|key| line(key)).filter(|line| !template.contains(line));
    template.replace(&last, &(last.clone() + &String::from_iter(more)))
}

fn fitted(template: &str, jobs: &Jobs, is_live: bool) -> String {
    let mut text = with_part(template, "live", if is_live { None } else { Some("") });
    if !is_live {
        // Only the live job refers to this anchor, and actionlint rejects one that is unused.
        text = text.replace("&find-accepted\n        ", "");
    }
    let node = jobs.stack.node.as_ref().map(|node| {
        let settings = format!("node-version: \"{}\"\n    package-manager-cache: false", node.version);
        format!("- uses: actions/setup-node@v6\n  with:\n    {settings}\n")
    });
    let python = |version: &str| format!("python-version: \"{version}\"");
    let text = with_part(&text, "node", node.as_deref())
        .replace(&python(DEFAULT_PYTHON), &python(jobs.python_version()))
        .replace(
            "working-directory: .\n",
            &format!("working-directory: {}\n", folder(jobs.repository.project)),
        )
        .replace(
            "SOURCE: \"\"",
            &format!("SOURCE: {}", yaml_string(jobs.source.as_deref().unwrap_or_default())),
        );
    with_secrets(&jobs.with_steps(&text, &EXPORTS, step), jobs)
}

/// Fails if GitHub would evaluate a text of the project's as an expression.
pub(super) fn check(jobs: &Jobs) -> Result<(), Error> {
    // The action has no expression of its own, and holds every such text.
    let action = fitted(FILES[0].1, jobs, false) + &folder_name(jobs.repository.project);
    match action.lines().find(|line| line.contains("${{")) {
        Some(line) => Err(Error::new(format!(
            "a workflow cannot hold `{}` as text; leave out the `${{{{`",
            line.trim()
        ))),
        None => Ok(()),
    }
}

/// Writes the files, and returns what is left for the user to do. `is_live` adds the gate's live job and the nightly
/// live run.
pub(super) fn write(jobs: &Jobs, is_live: bool) -> Result<Vec<String>, Error> {
    let (mut next, mut is_set_up_anew) = (Vec::new(), false);
    for (file, template) in FILES.into_iter().filter(|(file, _)| is_live || *file != DRIFT) {
        let is_written = jobs.repository.add(file, &fitted(template, jobs, is_live))?;
        is_set_up_anew |= is_written && file == ACTION;
        let lacks_live_job = || !jobs.repository.read(Path::new(GATE)).unwrap_or_default().contains("--live");
        if is_live && file == GATE && lacks_live_job() {
            output::to_stdout("It has no live job. To add one, delete that file and run this again.");
        }
    }
    if is_set_up_anew {
        jobs.print_summary();
    }
    next.extend(jobs.step_to_set_source("SOURCE", ACTION));
    next.push(
        "Commit all of this. On GitHub, require the check `gate`, and create the label `cost-accepted`."
            .into(),
    );
    if is_live {
        next.push(format!(
            "Live runs cost money. Check MAX_COST in the workflows, and add to the repository's secrets {}.",
            super::named_keys(&jobs.secrets)
        ));
    }
    Ok(next)
}
