//! What the jobs of every CI service are made from.

use std::collections::BTreeSet;
use std::path::Path;

use spendgate::Error;
use spendgate::internal::Project;
use spendgate_core::util::text::printable;

use super::repository::Repository;
use super::setup::{self, Exports, Step};
use super::stack::{DEFAULT_PYTHON, Stack, Variables};
use crate::output;

pub(super) struct Jobs<'a> {
    pub(super) repository: Repository<'a>,
    pub(super) stack: &'a Stack,
    pub(super) variables: &'a Variables,
    /// What pip installs spendgate from.
    pub(super) source: Option<String>,
    /// The variables that a live run gets from the service's store of secrets.
    pub(super) secrets: BTreeSet<String>,
}

impl Jobs<'_> {
    pub(super) fn python_version(&self) -> &str {
        self.stack.python.as_ref().map_or(DEFAULT_PYTHON, |python| &python.version)
    }

    /// Fills in a template's parts `dependencies` and `settings`. `render` gives a step as an item of a YAML list.
    pub(super) fn with_steps(
        &self,
        template: &str,
        exports: &Exports,
        render: impl Fn(&Step) -> String,
    ) -> String {
        let dependencies = setup::dependencies(self.stack, exports);
        let dependencies = dependencies.map(|steps| String::from_iter(steps.iter().map(&render)));
        let settings = setup::settings(self.variables, self.repository.project, exports);
        let text = with_part(template, "dependencies", dependencies.as_deref());
        with_part(&text, "settings", settings.map(|step| render(&step)).as_deref())
    }

    /// What is left to do if the file, whether new or kept, does not say where spendgate comes from.
    pub(super) fn step_to_set_source(&self, variable: &str, file: &str) -> Option<String> {
        let is_empty = self.repository.read(Path::new(file))?.contains(&format!("{variable}: \"\""));
        let value = self.source.as_deref().map_or("where CI gets spendgate".into(), printable);
        is_empty.then(|| format!("Before you push, set {variable} in {file} to {value}."))
    }

    /// Says what the jobs were fitted to, so that a wrong guess is seen.
    pub(super) fn print_summary(&self) {
        let python = self
            .stack
            .python
            .iter()
            .map(|python| format!("Python {} with {}", python.version, python.manager.name()));
        let node =
            self.stack.node.iter().map(|node| format!("Node {} with {}", node.version, node.manager.name()));
        let tools = Vec::from_iter(python.chain(node));
        if !tools.is_empty() {
            output::to_stdout(format!("The jobs use {}.", tools.join(", and ")));
        }
        if !self.variables.settings.is_empty() {
            let names = Vec::from_iter(self.variables.settings.keys().cloned()).join(", ");
            output::to_stdout(format!(
                "They hold a copy of these settings, which a replay needs too: {names}."
            ));
        }
    }
}

/// The names that the project's files have, and those that its scenarios list or were recorded with.
pub(super) fn secrets(project: &Project, variables: &Variables) -> Result<BTreeSet<String>, Error> {
    let mut secrets = variables.secrets.clone();
    for name in project.scenario_names()? {
        for key in project.scenario(&name)?.keys.unwrap_or_default() {
            if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(Error::new(format!(
                    "{}: `{key}` in `keys` cannot name a secret; use only letters, digits and `_`",
                    Project::scenario_file(&name)
                )));
            }
            secrets.insert(key);
        }
        // The gate reports a recording that cannot be read.
        if let Ok(loaded) = project.load(&name) {
            secrets.extend(loaded.recorded_variables().0.keys);
            secrets.extend(loaded.host_key_variables());
        }
    }
    Ok(secrets)
}

/// Drops a template's lines `# begin NAME` and `# end NAME`. What stands between them is kept, or is replaced by a text,
/// which gets their indentation.
pub(super) fn with_part(template: &str, name: &str, replacement: Option<&str>) -> String {
    let (mut text, mut is_inside) = (String::new(), false);
    for line in template.split_inclusive('\n') {
        if line.trim().strip_prefix("# begin ") == Some(name) {
            is_inside = true;
            let indentation = &line[..line.len() - line.trim_start().len()];
            text.extend(replacement.unwrap_or_default().lines().map(|line| format!("{indentation}{line}\n")));
        } else if line.trim().strip_prefix("# end ") == Some(name) {
            is_inside = false;
        } else if !is_inside || replacement.is_none() {
            text += line;
        }
    }
    text
}

/// A JSON string is also a YAML one.
pub(super) fn yaml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A folder's path from the top of the repository, as a job names it.
pub(super) fn folder_name(folder: &Path) -> String {
    if folder.as_os_str().is_empty() { ".".into() } else { folder.to_string_lossy().into_owned() }
}

/// Lines of shell as the text of a YAML block that starts `depth` spaces in.
pub(super) fn yaml_block(lines: &[String], depth: usize) -> String {
    let lines = lines.iter().flat_map(|line| line.split(['\n', '\r']));
    String::from_iter(lines.map(|line| format!("{:depth$}{line}\n", "")))
}
