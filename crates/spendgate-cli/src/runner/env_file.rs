//! The `.env` file from which an agent takes its keys.

use std::path::Path;

use spendgate::Error;
use spendgate::internal::{LoadedScenario, Project, read_text};
use spendgate_core::util::Scrubber;

const MAX_BYTES: u64 = 1 << 20;

/// The file that a scenario names, or else the project's `.env`. CI usually has neither, which is no error.
pub(super) struct EnvFile {
    variables: Vec<(String, String)>,
    is_named: bool,
}

impl EnvFile {
    pub(super) fn of(loaded: &LoadedScenario) -> Result<Self, Error> {
        let named = loaded.scenario.env_file.as_deref();
        let file = named.unwrap_or(Path::new(".env"));
        // A `.env` that nobody named may be anything, such as a folder with a Python environment.
        let text = read_text(&loaded.project.root.join(file), MAX_BYTES);
        let text = if named.is_some() { text? } else { text.unwrap_or_default() }.unwrap_or_default();
        let mut variables = Vec::new();
        for line in dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes()) {
            match line {
                Ok(variable) => variables.push(variable),
                // The parser's own message would show the value.
                Err(_) if named.is_some() => {
                    let place = variables
                        .last()
                        .map_or("the first variable".into(), |(name, _)| format!("the line after {name}"));
                    return Err(Error::new(format!(
                        "{}: cannot read {place}; write it like NAME=\"value\"",
                        file.display()
                    )));
                }
                Err(_) => {}
            }
        }
        Ok(Self { variables, is_named: named.is_some() })
    }

    /// Whether the agent can find a value for this variable, here or in the environment.
    pub(super) fn is_set(&self, name: &str) -> bool {
        std::env::var_os(name).is_some_and(|value| !value.is_empty())
            || self.variables.iter().any(|(known, value)| known == name && !value.is_empty())
    }

    /// What a named file adds to the environment.
    pub(super) fn added(&self) -> Vec<(String, String)> {
        let is_added = |(name, _): &&(String, String)| {
            self.is_named && std::env::var_os(name).is_none_or(|value| value.is_empty())
        };
        self.variables.iter().filter(is_added).cloned().collect()
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        let mut scrubber = Project::scrubber();
        self.variables.iter().for_each(|(name, value)| scrubber.add_if_credential(name, value));
        scrubber
    }
}
