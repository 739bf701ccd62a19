//! The hosts of model providers, which the table of models lists.

use std::collections::HashSet;
use std::sync::Arc;

use http::Uri;
use spendgate_core::cost::{Table, fits_host};

/// Normalizes a host for comparison.
pub(crate) fn normal(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// The host and the port that an address leads to.
pub(crate) fn host_and_port(address: &Uri) -> Option<(String, u16)> {
    let usual = if address.scheme_str() == Some("https") { 443 } else { 80 };
    Some((normal(address.host()?), address.port_u16().unwrap_or(usual)))
}

/// The pattern of each host that serves models, after the name of its upstream.
#[derive(Clone, Debug, Default)]
pub(crate) struct ModelHosts(Arc<[(String, String)]>);

impl ModelHosts {
    /// Those of the built-in table, and any that a project's own adds.
    pub(crate) fn with(table: &Table) -> Self {
        let mut seen = HashSet::new();
        let all = Table::built_in().hosts().chain(table.hosts()).filter(|(_, pattern)| seen.insert(*pattern));
        Self(all.map(|(name, pattern)| (name.to_owned(), normal(pattern))).collect())
    }

    pub(super) fn provider_at(&self, host: &str) -> Option<&str> {
        self.0.iter().find(|(_, pattern)| fits_host(pattern, host)).map(|(name, _)| name.as_str())
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, pattern)| pattern.as_str())
    }

    /// The narrowest domains that hold them all.
    pub(super) fn domains(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(_, pattern)| match pattern.rsplit_once('*') {
            Some((_, fixed)) => Some(fixed.split_once('.')?.1),
            None => Some(pattern.as_str()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_only_resembles_a_providers_is_not_one() {
        let hosts = ModelHosts::with(Table::built_in());
        for (host, provider) in [
            ("API.OpenAI.com.", Some("openai")),
            ("europe-west4-aiplatform.googleapis.com", Some("vertex")),
            ("bedrock-runtime.eu-west-1.amazonaws.com", Some("bedrock")),
            ("adb-1.7.azuredatabricks.net", Some("databricks")),
            ("ai-gateway.vercel.sh", Some("vercel")),
            ("aws-external-anthropic.eu-west-1.api.aws", Some("anthropic-aws")),
            ("api.eu.residency.elevenlabs.io", Some("elevenlabs")),
            ("api.openai.com.shop.test", None),
            ("myapi.openai.com", None),
            ("storage.googleapis.com", None),
            ("s3.eu-west-1.amazonaws.com", None),
            ("bedrock-runtime.bucket.s3.amazonaws.com", None),
            ("notmodal.run", None),
        ] {
            let host = normal(host);
            assert_eq!(hosts.provider_at(&host), provider, "{host}");
            assert!(provider.is_none() || hosts.domains().any(|domain| host.ends_with(domain)), "{host}");
        }
    }
}
