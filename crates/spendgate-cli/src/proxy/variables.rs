//! The variables that point an agent at the proxy. Some clients behave otherwise once one is set, so with interception
//! a run sets only those that the agent would have anyway.

use std::collections::{BTreeMap, BTreeSet};

use super::upstreams::{Chooser, Surroundings, Upstream, Upstreams, variable_of};

/// Azure's client for JavaScript takes this in place of its own endpoint.
const MISLEADS_AZURE: &str = "OPENAI_BASE_URL";

/// Which of the variables that clients read by themselves a run sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BaseUrls {
    /// Those that the user has set. The other calls are intercepted.
    Own,
    /// All but one that would lead a client to another provider.
    Safe,
    All,
}

impl Upstreams {
    /// Each variable with its value, for a proxy at `url`. One that the agent must not have is empty.
    pub(crate) fn variables(
        &self,
        url: &str,
        which: BaseUrls,
        around: &Surroundings,
    ) -> Vec<(String, String)> {
        let is_set = |upstream: &Upstream, variable: &str| match which {
            BaseUrls::All => true,
            _ if upstream.own_variable.as_deref() == Some(variable) => true,
            _ if variable == MISLEADS_AZURE && self.has_azure() => {
                around.has(variable) && upstream.chosen_by != Chooser::Project
            }
            BaseUrls::Safe => true,
            BaseUrls::Own => around.has(variable),
        };
        let of_models = self.models.iter().flat_map(|upstream| {
            upstream.variables().map(move |variable| {
                let address = is_set(upstream, variable).then(|| Self::address(url, &upstream.name));
                (variable.to_owned(), address.unwrap_or_default())
            })
        });
        // Where two upstreams have one variable, the later is the project's own.
        let of_models = BTreeMap::from_iter(of_models);
        let mcp =
            self.mcp.iter().map(|server| (server.variable.clone(), format!("{url}/mcp/{}", server.name)));
        of_models.into_iter().chain(mcp).chain([("SPENDGATE_URL".to_owned(), url.to_owned())]).collect()
    }

    /// The base-URL variables that the agent has whether or not spendgate sets them.
    pub(crate) fn own_variables(&self, around: &Surroundings) -> BTreeSet<String> {
        let usual = self.models.iter().flat_map(|upstream| &upstream.usual_variables);
        usual.filter(|variable| around.has(variable)).map(|&variable| variable.to_owned()).collect()
    }

    /// The variables that would hold the keys of the project's own upstreams.
    pub(crate) fn key_variables(&self) -> impl Iterator<Item = String> {
        let own = self.models.iter().filter(|upstream| !upstream.is_built_in);
        own.map(|upstream| variable_of(&upstream.name, "API_KEY"))
    }
}
