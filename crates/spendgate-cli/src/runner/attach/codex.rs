//! Codex. It ignores `OPENAI_BASE_URL`, and takes a provider from its configuration or from `-c`.

use std::path::Path;

use spendgate::Error;
use spendgate::internal::read_text;
use toml::{Table, Value};

use super::{CodingAgent, settings_folder, split_flag, variable, with_flags};
use crate::proxy::AgentUpstream;

const MAX_BYTES: u64 = 2 << 20;
/// The provider that Codex uses unless told otherwise.
const USUAL: &str = "openai";

pub(super) struct Codex {
    arguments: Vec<String>,
    /// Its configuration, the strongest part first.
    layers: Vec<Table>,
}

impl Codex {
    pub(super) fn read(arguments: &[String]) -> Self {
        let home = settings_folder("CODEX_HOME", ".codex");
        let has = |flag: &str| arguments.iter().any(|word| word == flag);
        // Codex reports a broken file itself.
        let file = |name: &str| -> Option<Table> {
            read_text(&home.as_ref()?.join(name), MAX_BYTES).ok()??.parse().ok()
        };
        let overrides = split_flag(arguments, &["-c", "--config"]).0;
        let mut layers: Vec<Table> = overrides.iter().rev().filter_map(|text| read_override(text)).collect();
        if has("--oss") {
            layers.splice(0..0, read_override("model_provider=oss"));
        }
        let profile = split_flag(arguments, &["-p", "--profile"]).0.pop();
        layers.extend(profile.and_then(|profile| file(&format!("{profile}.config.toml"))));
        if !has("--ignore-user-config") {
            layers.extend(file("config.toml"));
        }
        Self { arguments: arguments.to_vec(), layers }
    }

    fn setting(&self, first: &str, rest: &[&str]) -> Option<&str> {
        let within = |layer| rest.iter().try_fold(Table::get(layer, first)?, |value, key| value.get(key));
        self.layers.iter().find_map(within)?.as_str()
    }

    fn provider(&self) -> &str {
        self.setting("model_provider", &[]).unwrap_or(USUAL)
    }
}

/// Parses `KEY=VALUE`, where a value that is not TOML is text.
fn read_override(text: &str) -> Option<Table> {
    let (key, value) = text.split_once('=')?;
    text.parse().or_else(|_| format!("{key}={}", Value::from(value.trim())).parse()).ok()
}

impl CodingAgent for Codex {
    fn upstream(&self) -> Option<AgentUpstream> {
        let url = match self.provider() {
            USUAL => self.setting("openai_base_url", &[]),
            own => self.setting("model_providers", &[own, "base_url"]),
        };
        let name = self
            .provider()
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        Some(AgentUpstream { name, url: url?.into(), has_own_key: self.provider() != USUAL })
    }

    fn key_variable(&self) -> Option<String> {
        self.setting("model_providers", &[self.provider(), "env_key"]).map(str::to_owned)
    }

    fn arguments(&self, address: &dyn Fn(&str) -> String, _scratch: &Path) -> Result<Vec<String>, Error> {
        let overrides = match (self.provider(), self.upstream()) {
            (USUAL, _) => {
                let key =
                    if variable("CODEX_API_KEY").is_some() { "CODEX_API_KEY" } else { "OPENAI_API_KEY" };
                let url = address(USUAL);
                vec![
                    "model_provider=spendgate".into(),
                    format!(
                        r#"model_providers.spendgate={{name="spendgate",base_url="{url}",env_key="{key}"}}"#
                    ),
                ]
            }
            (own, Some(upstream)) => {
                vec![format!(r#"model_providers.{own}.base_url="{}""#, address(&upstream.name))]
            }
            (own, None) => {
                return Err(Error::new(format!(
                    "cannot point codex's provider `{own}` at the proxy; use one with a `base_url` under [model_providers]"
                )));
            }
        };
        Ok(with_flags(&self.arguments, overrides.into_iter().flat_map(|setting| ["-c".into(), setting])))
    }
}
