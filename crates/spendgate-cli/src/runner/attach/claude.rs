//! Claude Code. The `env` of its settings files overrides the process's, and `--settings` overrides those.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde_json::{Value, json};
use spendgate::Error;
use spendgate::internal::read_text;

use super::{CodingAgent, settings_folder, split_flag, with_flags};
use crate::proxy::AgentUpstream;

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const MAX_BYTES: u64 = 2 << 20;

pub(super) struct Claude {
    /// Its arguments without `--settings`, since only the last such flag counts.
    arguments: Vec<String>,
    /// What `--settings` gave.
    given: Value,
    is_given_as_file: bool,
    /// Its settings files, the strongest first.
    files: Vec<Value>,
}

impl Claude {
    pub(super) fn read(arguments: &[String], folder: &Path) -> Result<Self, Error> {
        let (mut given, arguments) = split_flag(arguments, &["--settings"]);
        let given = given.pop().unwrap_or("{}".into());
        let is_given_as_file = !given.trim_start().starts_with('{');
        let refuse = |why: String| {
            let what = if is_given_as_file { given.as_str() } else { "the text" };
            Error::new(format!("cannot add to claude's --settings: {what} {why}; correct it"))
        };
        let text =
            if is_given_as_file { read_text(&folder.join(&given), MAX_BYTES)? } else { Some(given.clone()) };
        let given: Value = parse(&text.ok_or_else(|| refuse("does not exist".into()))?)
            .map_err(|error| refuse(format!("is not JSON ({error})")))?;
        if !given.is_object() || !(given["env"].is_object() || given["env"].is_null()) {
            return Err(refuse("is not an object like {\"env\": {}}".into()));
        }
        let of_project =
            ["settings.local.json", "settings.json"].map(|name| folder.join(".claude").join(name));
        let of_user = settings_folder("CLAUDE_CONFIG_DIR", ".claude").map(|home| home.join("settings.json"));
        // Claude Code reports a broken file itself.
        let files = (of_project.into_iter().chain(of_user))
            .filter_map(|path| parse(&read_text(&path, MAX_BYTES).ok()??).ok());
        Ok(Self { arguments, given, is_given_as_file, files: files.collect() })
    }
}

impl CodingAgent for Claude {
    fn upstream(&self) -> Option<AgentUpstream> {
        let mut settings = [&self.given].into_iter().chain(&self.files);
        let has_own_key = settings.clone().any(|layer| {
            [
                &layer["apiKeyHelper"],
                &layer["env"]["ANTHROPIC_API_KEY"],
                &layer["env"]["ANTHROPIC_AUTH_TOKEN"],
            ]
            .iter()
            .any(|key| key.as_str().is_some_and(|key| !key.is_empty()))
        });
        let url = settings.find_map(|layer| layer["env"][BASE_URL].as_str()).filter(|url| !url.is_empty())?;
        Some(AgentUpstream { name: "anthropic".into(), url: url.into(), has_own_key })
    }

    fn arguments(&self, address: &dyn Fn(&str) -> String, scratch: &Path) -> Result<Vec<String>, Error> {
        let mut settings = self.given.clone();
        settings["env"][BASE_URL] = json!(address("anthropic"));
        let mut settings = settings.to_string();
        // The file may hold a key, and other users of the machine can read a command line.
        if self.is_given_as_file {
            let path = scratch.join("claude-settings.json");
            let private = File::options().write(true).create_new(true).mode(0o600).open(&path);
            let written = private.and_then(|mut file| file.write_all(settings.as_bytes()));
            written.map_err(|error| Error::io("write", &path, error))?;
            settings = path.to_string_lossy().into_owned();
        }
        Ok(with_flags(&self.arguments, ["--settings".into(), settings]))
    }
}

fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
}
