//! Coding agents that a base-URL variable does not move. They get flags, and their own files are only read.

mod claude;
mod codex;

use std::env;
use std::path::{Path, PathBuf};

use spendgate::Error;
use spendgate_core::budget::Command;

use crate::proxy::{AgentUpstream, Upstreams};

/// Programs that start the one named among their arguments.
const LAUNCHERS: [&str; 10] = ["npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "env", "timeout", "nice"];

trait CodingAgent {
    /// Where its own settings send its requests, if not to the provider.
    fn upstream(&self) -> Option<AgentUpstream>;

    /// The variable that its own settings take a key from.
    fn key_variable(&self) -> Option<String> {
        None
    }

    /// Its arguments, changed to reach the upstream of each name at `address`. `scratch` is a folder
    /// that is deleted when the run ends.
    fn arguments(&self, address: &dyn Fn(&str) -> String, scratch: &Path) -> Result<Vec<String>, Error>;
}

/// A command, and the coding agent that it starts, if any.
pub(super) struct Attachment<'a> {
    command: &'a Command,
    /// The agent, and the number of leading arguments that belong to its launcher.
    agent: Option<(Box<dyn CodingAgent>, usize)>,
}

impl<'a> Attachment<'a> {
    /// Finds the coding agent that a command starts. `folder` is where the command will run.
    pub(super) fn of(command: &'a Command, folder: &Path) -> Result<Self, Error> {
        let words = [&command.program].into_iter().chain(&command.arguments);
        let is_launcher = |word: &str| LAUNCHERS.contains(&file_name(word));
        let is_setting = |word: &str| {
            word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || word.contains('=')
                || matches!(word, "exec" | "dlx" | "x")
        };
        let mut started = words.enumerate().filter(|(at, word)| {
            let is_package = *at > 1 && matches!(command.arguments[at - 2].as_str(), "-p" | "--package");
            !(is_launcher(word) || *at > 0 && is_setting(word) || is_package)
        });
        let Some((at, program)) = started.next() else { return Ok(Self { command, agent: None }) };
        // The `--` of `npm exec codex -- ARGS` is the launcher's.
        let at = at + usize::from(at > 0 && command.arguments.get(at).is_some_and(|word| word == "--"));
        let arguments = &command.arguments[at..];
        let agent: Option<Box<dyn CodingAgent>> = match without_version(program) {
            name if name == "@anthropic-ai/claude-code" || file_name(name) == "claude" => {
                Some(Box::new(claude::Claude::read(arguments, folder)?))
            }
            name if file_name(name) == "codex" => Some(Box::new(codex::Codex::read(arguments))),
            _ => None,
        };
        Ok(Self { command, agent: agent.map(|agent| (agent, at)) })
    }

    pub(super) fn upstream(&self) -> Option<AgentUpstream> {
        self.agent.as_ref()?.0.upstream()
    }

    pub(super) fn key_variable(&self) -> Option<String> {
        self.agent.as_ref()?.0.key_variable()
    }

    /// The command to run, for a proxy at `url`.
    pub(super) fn command(&self, url: &str, scratch: &Path) -> Result<Command, Error> {
        let mut command = self.command.clone();
        if let Some((agent, at)) = &self.agent {
            command.arguments.splice(at.., agent.arguments(&|name| Upstreams::address(url, name), scratch)?);
        }
        Ok(command)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `@openai/codex@latest` is `@openai/codex`.
fn without_version(package: &str) -> &str {
    match package.rsplit_once('@') {
        Some((name, version)) if !name.is_empty() && !version.contains('/') => name,
        _ => package,
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The folder that `moved_by` names, or else `usual` in the home folder.
fn settings_folder(moved_by: &str, usual: &str) -> Option<PathBuf> {
    variable(moved_by).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(usual)))
}

/// The values given to a flag, and the other arguments. What follows `--` is not a flag.
fn split_flag(arguments: &[String], spellings: &[&str]) -> (Vec<String>, Vec<String>) {
    let (mut values, mut others) = (Vec::new(), Vec::new());
    let mut words = arguments.iter().cloned();
    while let Some(word) = words.next() {
        match word.split_once('=').filter(|(flag, _)| spellings.contains(flag)) {
            Some((_, value)) => values.push(value.to_owned()),
            None if spellings.contains(&word.as_str()) => values.extend(words.next()),
            None if word == "--" => others.extend([word].into_iter().chain(words.by_ref())),
            None => others.push(word),
        }
    }
    (values, others)
}

/// Puts `flags` after the agent's own, since the last of a kind wins.
fn with_flags(arguments: &[String], flags: impl IntoIterator<Item = String>) -> Vec<String> {
    let end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    let mut arguments = arguments.to_vec();
    arguments.splice(end..end, flags);
    arguments
}
