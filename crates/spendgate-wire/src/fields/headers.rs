//! The headers that change a bill, or may.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderName};
use spendgate_core::Digest;
use spendgate_core::util::names_a_credential;

use super::{fits, has};
use crate::Json;

static BETA: HeaderName = HeaderName::from_static("anthropic-beta");
static COSTLY: [HeaderName; 4] = [
    HeaderName::from_static("x-vertex-ai-llm-request-type"),
    HeaderName::from_static("x-vertex-ai-llm-shared-request-type"),
    HeaderName::from_static("x-amzn-bedrock-service-tier"),
    HeaderName::from_static("x-amzn-bedrock-performanceconfig-latency"),
];

/// These betas only name the client, or let it send a field that is judged by itself. SDKs add them unasked.
const FREE_BETAS: &str = "oauth-* claude-code-* files-api-* structured-outputs-* prompt-caching-* pdfs-* \
                          fine-grained-tool-streaming-* extended-cache-ttl-* token-counting-* tools-*";

/// These headers belong to HTTP, name the client or the account, trace a request, or are judged as options.
const FREE: &str = "accept* content-* host connection keep-alive te transfer-encoding expect date cache-control pragma \
                    origin referer http-referer sec-* proxy-* via forwarded x-forwarded-* *user-agent x-title \
                    x-stainless-* x-server-timeout x-goog-api-client x-goog-user-project amz-sdk-* x-amz-* x-amzn-* \
                    x-ms-* x-vertex-ai-* anthropic-version anthropic-beta anthropic-dangerous-* openai-organization \
                    openai-project *-auth trace* baggage sentry-* b3 x-b3-* x-datadog-* x-cloud-trace-context \
                    x-request-id x-spendgate-* ai-* x-vercel-* api-revision";

/// Returns the headers by which a provider may route a request, each with a digest of its value.
pub fn telling_headers(headers: &HeaderMap) -> Vec<(String, Digest)> {
    static LISTED: LazyLock<Vec<&str>> = LazyLock::new(|| FREE.split_ascii_whitespace().collect());
    let is_telling = |name: &str| !LISTED.iter().any(|free| fits(free, name)) && !names_a_credential(name);
    let names = headers.keys().filter(|name| is_telling(name.as_str()));
    let digest = |name| headers.get_all(name).iter().map(Digest::quick).fold(Digest::default(), Digest::then);
    let mut telling = Vec::from_iter(names.map(|name| (name.to_string(), digest(name))));
    telling.sort_unstable();
    telling
}

pub(super) fn options(headers: &HeaderMap, body: &Json) -> Vec<(String, String)> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let in_body = body["anthropic_beta"].or(&body["betas"]).items().iter().map(Json::text);
    let betas = values(&BETA).flat_map(|list| list.split(',')).chain(in_body).map(str::trim);
    let betas = std::collections::BTreeSet::from_iter(
        betas.filter(|beta| !beta.is_empty() && !has(FREE_BETAS, beta)),
    );
    let tiers = COSTLY
        .iter()
        .flat_map(|name| values(name).map(move |value| (name.to_string(), value.to_lowercase())));
    let special = tiers.filter(|(_, value)| !has("default standard", value));
    betas.into_iter().map(|beta| (format!("anthropic-beta.{beta}"), "set".into())).chain(special).collect()
}
