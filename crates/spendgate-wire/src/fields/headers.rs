//! The headers that change a bill.

use http::HeaderMap;

use super::has;
use crate::Json;

const COSTLY: [&str; 4] = [
    "x-vertex-ai-llm-request-type",
    "x-vertex-ai-llm-shared-request-type",
    "x-amzn-bedrock-service-tier",
    "x-amzn-bedrock-performanceconfig-latency",
];

/// These betas only name the client, or let it send a field that is judged by itself. SDKs add them unasked.
const FREE_BETAS: &str = "oauth-* claude-code-* files-api-* structured-outputs-* prompt-caching-* pdfs-* \
                          fine-grained-tool-streaming-* extended-cache-ttl-* token-counting-* tools-*";

pub(super) fn options(headers: &HeaderMap, body: &Json) -> Vec<(String, String)> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let in_body = body["anthropic_beta"].or(&body["betas"]).items().iter().map(Json::text);
    let betas = values("anthropic-beta").flat_map(|list| list.split(',')).chain(in_body).map(str::trim);
    let betas = std::collections::BTreeSet::from_iter(
        betas.filter(|beta| !beta.is_empty() && !has(FREE_BETAS, beta)),
    );
    let tiers = COSTLY
        .into_iter()
        .flat_map(|name| values(name).map(move |value| (name.to_owned(), value.to_lowercase())));
    let special = tiers.filter(|(_, value)| !has("default standard", value));
    betas.into_iter().map(|beta| (format!("anthropic-beta.{beta}"), "set".into())).chain(special).collect()
}
