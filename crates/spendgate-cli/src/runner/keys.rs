//! Provider keys: a replay must not have real ones, and a live run cannot do without.

use spendgate::internal::{LoadedScenario, Project};
use spendgate_core::budget::Scenario;
use spendgate_core::util::DUMMY_KEY;

use super::env_file::EnvFile;

pub(super) const BEDROCK: &str = "AWS_BEARER_TOKEN_BEDROCK";
/// Signs that the agent can log in to a cloud that serves a dialect. A replay leaves them, since tools use them too.
const LOGINS: [(&str, &[&str]); 3] = [
    ("bedrock", &["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"]),
    ("gemini", &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"]),
    ("anthropic", &["ANTHROPIC_VERTEX_PROJECT_ID"]),
];

/// The key variables of each dialect. SDKs refuse to start without the first of each, so a replay always sets it.
const KEYS: [(&str, &[&str]); 4] = [
    (
        "openai",
        &[
            "OPENAI_API_KEY",
            "CODEX_API_KEY",
            "AZURE_OPENAI_API_KEY",
            "AZURE_API_KEY",
            "OPENROUTER_API_KEY",
            "DEEPSEEK_API_KEY",
            "GROQ_API_KEY",
            "MISTRAL_API_KEY",
            "XAI_API_KEY",
            "TOGETHER_API_KEY",
            "FIREWORKS_API_KEY",
            "CEREBRAS_API_KEY",
            "PERPLEXITY_API_KEY",
            "AI_GATEWAY_API_KEY",
        ],
    ),
    ("anthropic", &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]),
    ("gemini", &["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"]),
    ("bedrock", &[BEDROCK]),
];

pub(super) fn dummies(
    scenario: &Scenario,
    file: &EnvFile,
    others: impl Iterator<Item = String>,
) -> Vec<(String, String)> {
    let known = KEYS
        .iter()
        .flat_map(|(_, names)| names.iter().enumerate().filter(|(at, name)| *at == 0 || file.is_set(name)));
    let names = known
        .map(|(_, &name)| name.to_owned())
        .chain(others)
        .chain(scenario.keys.clone().unwrap_or_default());
    names.map(|name| (name, DUMMY_KEY.to_owned())).collect()
}

/// The dummy keys for the tests that replay these scenarios.
pub(crate) fn dummy_keys(project: &Project, scenarios: &[LoadedScenario]) -> Vec<(String, String)> {
    let named = scenarios.iter().flat_map(|loaded| loaded.scenario.keys.clone().unwrap_or_default());
    dummies(&project.settings.defaults, &EnvFile::default(), named)
}

/// Why a scenario cannot run live, if that is for want of a key.
pub(crate) fn missing_key(loaded: &LoadedScenario) -> Option<String> {
    // If the file cannot be read, the run itself reports that.
    let file = EnvFile::of(loaded).ok()?;
    let is_set = |name: &str| file.is_set(name);
    if let Some(keys) = &loaded.scenario.keys {
        return keys.iter().find(|name| !is_set(name)).map(|name| format!("{name} is not set"));
    }
    let has_own_upstream = loaded
        .project
        .settings
        .upstreams
        .keys()
        .any(|name| KEYS.iter().all(|(known, _)| !name.eq_ignore_ascii_case(known)));
    let used = KEYS
        .iter()
        .filter(|(dialect, _)| !has_own_upstream && loaded.dialects().any(|used| used.starts_with(dialect)));
    let can_log_in =
        |dialect| LOGINS.iter().any(|(of, names)| *of == dialect && names.iter().any(|name| is_set(name)));
    let lacking = used
        .filter(|(dialect, _)| !can_log_in(*dialect))
        .map(|(_, names)| names)
        .find(|names| !names.iter().any(|name| is_set(name)))?;
    Some(format!(
        "{} is not set (if the agent finds its key by itself or needs none, write `keys = []` in the scenario)",
        lacking[0]
    ))
}
