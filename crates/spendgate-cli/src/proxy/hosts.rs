//! The hosts of model providers.

/// Each provider of the price table, under the name that its upstream has. `*` stands for part of one label, and `**.`
/// for any subdomain.
const PROVIDERS: &[(&str, &[&str])] = &[
    ("openai", &["api.openai.com", "*.api.openai.com"]),
    ("anthropic", &["api.anthropic.com"]),
    ("gemini", &["generativelanguage.googleapis.com"]),
    (
        "vertex",
        &["aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"],
    ),
    ("bedrock", &["bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com"]),
    ("bedrock-mantle", &["bedrock-mantle.*.api.aws"]),
    (
        "azure",
        &[
            "*.openai.azure.com",
            "*.cognitiveservices.azure.com",
            "*.services.ai.azure.com",
            "*.api.cognitive.microsoft.com",
            "*.azure-api.net",
        ],
    ),
    ("arcee", &["api.arcee.ai"]),
    ("avian", &["api.avian.io"]),
    ("baseten", &["inference.baseten.co"]),
    ("cerebras", &["api.cerebras.ai"]),
    ("cloudflare", &["api.cloudflare.com"]),
    ("cohere", &["api.cohere.ai", "api.cohere.com"]),
    ("cursor", &["api.cursor.com"]),
    ("databricks", &["**.cloud.databricks.com", "**.azuredatabricks.net", "**.gcp.databricks.com"]),
    ("deepseek", &["api.deepseek.com"]),
    ("doubleword", &["api.doubleword.ai"]),
    ("elevenlabs", &["api.elevenlabs.io", "api.*.elevenlabs.io", "api.*.residency.elevenlabs.io"]),
    ("fireworks", &["api.fireworks.ai"]),
    ("github-copilot", &["api.githubcopilot.com"]),
    ("groq", &["api.groq.com"]),
    ("huggingface", &["router.huggingface.co"]),
    ("meta", &["api.meta.ai"]),
    ("minimax", &["api.minimax.com", "api.minimax.io", "api.minimaxi.com", "api.minimaxi.io"]),
    ("mistral", &["api.mistral.ai"]),
    ("modal", &["**.modal.run", "**.modal.direct"]),
    ("moonshot", &["api.moonshot.ai", "api.moonshot.cn"]),
    ("novita", &["api.novita.ai"]),
    ("openrouter", &["openrouter.ai", "api.openrouter.ai"]),
    ("ovhcloud", &["oai.endpoints.kepler.ai.cloud.ovh.net"]),
    ("perplexity", &["api.perplexity.ai"]),
    ("quicksilverpro", &["api.quicksilverpro.io"]),
    ("together", &["api.together.xyz", "api.together.ai"]),
    ("typesafe", &["api.typesafe.ai"]),
    ("voyage", &["api.voyageai.com"]),
    ("xai", &["api.x.ai", "*.api.x.ai"]),
    ("zai", &["api.z.ai"]),
    ("zhipuai", &["open.bigmodel.cn"]),
];

/// Normalizes a host for comparison.
pub(super) fn normal(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

pub(super) fn provider_at(host: &str) -> Option<&'static str> {
    let fits = |pattern: &&str| match pattern.strip_prefix("**") {
        Some(domain) => host.ends_with(domain),
        None => {
            let is_as_deep = pattern.split('.').count() == host.split('.').count();
            is_as_deep
                && pattern
                    .split('.')
                    .zip(host.split('.'))
                    .all(|(wanted, label)| spendgate_core::util::text::glob(wanted, label))
        }
    };
    PROVIDERS.iter().find(|(_, patterns)| patterns.iter().any(fits)).map(|(name, _)| *name)
}

/// The narrowest domains that hold every provider's hosts.
pub(super) fn domains() -> impl Iterator<Item = &'static str> {
    let patterns = PROVIDERS.iter().flat_map(|(_, patterns)| *patterns);
    patterns.filter_map(|pattern| match pattern.rsplit_once('*') {
        Some((_, fixed)) => Some(fixed.split_once('.')?.1),
        None => Some(*pattern),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_only_resembles_a_providers_is_not_one() {
        for (host, provider) in [
            ("API.OpenAI.com.", Some("openai")),
            ("europe-west4-aiplatform.googleapis.com", Some("vertex")),
            ("bedrock-runtime.eu-west-1.amazonaws.com", Some("bedrock")),
            ("adb-1.7.azuredatabricks.net", Some("databricks")),
            ("api.openai.com.shop.test", None),
            ("myapi.openai.com", None),
            ("storage.googleapis.com", None),
            ("s3.eu-west-1.amazonaws.com", None),
            ("bedrock-runtime.bucket.s3.amazonaws.com", None),
            ("notmodal.run", None),
        ] {
            let host = normal(host);
            assert_eq!(provider_at(&host), provider, "{host}");
            assert!(provider.is_none() || domains().any(|domain| host.ends_with(domain)), "{host}");
        }
    }
}
