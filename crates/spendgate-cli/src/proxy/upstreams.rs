//! Where each of the proxy's paths leads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::env;

use http::{HeaderMap, Uri};
use spendgate::Error;
use spendgate_core::budget::Settings;

use super::hosts::{self, ModelHosts};

/// The built-in upstreams: a name, the variables that clients read, and the provider's own address.
const BUILT_IN: [(&str, &[&str], &str); 5] = [
    ("openai", &["OPENAI_BASE_URL", "OPENAI_API_BASE"], "https://api.openai.com/v1"),
    ("anthropic", &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"], "https://api.anthropic.com"),
    ("gemini", &["GOOGLE_GEMINI_BASE_URL"], "https://generativelanguage.googleapis.com"),
    ("bedrock", &["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"], "https://bedrock-runtime.REGION.amazonaws.com"),
    ("vertex", &["GOOGLE_VERTEX_BASE_URL"], "https://aiplatform.googleapis.com"),
];
/// Azure has no address of its own, so it is an upstream only where the user has given one.
const AZURE: (&str, &[&str]) = ("azure", &["AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"]);
/// Google's SDK leaves the project and the model out of the path, unless the base URL ends as Google's own does.
const AS_IF_GOOGLE: &str = "/aiplatform.googleapis.com";

#[derive(Clone, Debug)]
pub(crate) struct Upstreams {
    pub(super) models: Vec<Upstream>,
    pub(super) mcp: Vec<McpUpstream>,
    /// Only a run that intercepts or watches needs them.
    pub(super) providers: ModelHosts,
}

#[derive(Clone, Debug)]
pub(super) struct McpUpstream {
    pub(super) name: String,
    pub(super) max_result_bytes: Option<usize>,
    endpoint: Uri,
    pub(super) variable: String,
}

#[derive(Clone, Debug)]
pub(super) struct Upstream {
    pub(super) name: String,
    base: Uri,
    pub(super) chosen_by: Chooser,
    /// The variables that the provider's clients read by themselves.
    pub(super) usual_variables: Vec<&'static str>,
    /// The variable that the project has given it.
    pub(super) own_variable: Option<String>,
    pub(super) is_built_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chooser {
    Project,
    Environment,
    /// It was found where the agent may look. Only a client that takes it from there is led to it.
    Found,
    Default,
}

/// An address in a coding agent's own settings.
#[derive(Debug)]
pub(crate) struct AgentUpstream {
    pub(crate) name: String,
    pub(crate) url: String,
    /// Whether the settings also choose the key, which is then not meant for the environment's address.
    pub(crate) has_own_key: bool,
}

/// What an agent would find with no spendgate, beside the environment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Surroundings {
    /// The variables of its `.env` file.
    pub(crate) file: BTreeMap<String, String>,
    /// The scenario names that file, so that its variables count as the environment's.
    pub(crate) is_file_named: bool,
    /// The base-URL variables that were set when it was recorded.
    pub(crate) recorded: BTreeSet<String>,
}

impl Surroundings {
    fn value(&self, name: &str) -> Option<String> {
        let is_filled = |value: &String| !value.trim().is_empty();
        env::var(name).ok().filter(is_filled).or_else(|| self.file.get(name).cloned().filter(is_filled))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.recorded.contains(name) || self.value(name).is_some()
    }
}

impl Upstreams {
    /// The project's settings come first, then the environment, then the `.env` file, then the provider's own address.
    pub(crate) fn resolve(settings: &Settings, around: &Surroundings) -> Result<Self, Error> {
        let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| around.value(name));
        let region = region.unwrap_or("us-east-1".into());
        let mut upstreams = Vec::new();
        for (name, variables, own) in BUILT_IN {
            let inherited = variables.iter().find_map(|&variable| Some((variable, around.value(variable)?)));
            let chosen_by = match &inherited {
                Some((variable, _))
                    if around.is_file_named || env::var(variable).is_ok_and(|it| !it.trim().is_empty()) =>
                {
                    Chooser::Environment
                }
                Some(_) => Chooser::Found,
                None => Chooser::Default,
            };
            let (origin, url) = inherited.unwrap_or(("AWS_REGION", own.replace("REGION", &region)));
            let is_overridden = settings.upstreams.keys().any(|written| written.eq_ignore_ascii_case(name));
            let base = if is_overridden { Uri::default() } else { base(origin, &url)? };
            upstreams.push(Upstream {
                usual_variables: variables.into(),
                is_built_in: true,
                ..Upstream::new(name, base, chosen_by)
            });
        }
        upstreams.extend(Upstream::azure(around));
        let chosen_by = Chooser::Project;
        for (name, written) in &settings.upstreams {
            let name = name.to_ascii_lowercase();
            let base = base(&format!("spendgate.toml: upstream `{name}`"), &written.url)?;
            // These names were free for a project's own upstream before they were built in.
            let is_built_in = name != "vertex" && BUILT_IN.iter().any(|(known, ..)| *known == name);
            let own_variable =
                written.variable.clone().or((!is_built_in).then(|| variable_of(&name, "BASE_URL")));
            let upstream = Upstream { own_variable, is_built_in, ..Upstream::new(&name, base, chosen_by) };
            match upstreams.iter_mut().find(|known| known.name == name) {
                Some(known) if known.chosen_by == chosen_by => {
                    return Err(Error::new(format!(
                        "spendgate.toml: two upstreams are named `{name}`; rename one"
                    )));
                }
                Some(known) => {
                    *known = Upstream { usual_variables: known.usual_variables.clone(), ..upstream }
                }
                None => upstreams.push(upstream),
            }
        }
        let mcp = settings.mcp.iter().map(|(name, written)| {
            Ok(McpUpstream {
                name: name.to_ascii_lowercase(),
                max_result_bytes: written.max_result_bytes,
                endpoint: address(
                    &format!("spendgate.toml: MCP server `{name}`"),
                    &written.url,
                    "http://127.0.0.1:3001/mcp",
                )?,
                variable: written.variable.clone().unwrap_or_else(|| variable_of(name, "MCP_URL")),
            })
        });
        let upstreams = Self {
            models: upstreams,
            mcp: mcp.collect::<Result<_, Error>>()?,
            providers: ModelHosts::default(),
        };
        upstreams.refuse_shared_variable().map(|()| upstreams)
    }

    pub(crate) fn beside(self, providers: ModelHosts) -> Self {
        Self { providers, ..self }
    }

    /// Fails if two upstreams share a variable, since one would get the other's requests and its key.
    fn refuse_shared_variable(&self) -> Result<(), Error> {
        let mut owners = HashMap::new();
        for upstream in self.models.iter().filter(|upstream| upstream.chosen_by == Chooser::Project) {
            for variable in upstream.variables() {
                if let Some(other) = owners.insert(variable, &upstream.name)
                    && *other != upstream.name
                {
                    return Err(Error::new(format!(
                        "spendgate.toml: the upstreams `{other}` and `{}` both use {variable}; give one another `variable`",
                        upstream.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Returns a copy that includes the address from a coding agent's own settings.
    pub(crate) fn with(&self, own: &AgentUpstream) -> Result<Self, Error> {
        let mut upstreams = self.models.clone();
        let base = || base("the agent's own settings", &own.url);
        match upstreams.iter_mut().find(|known| known.name == own.name) {
            Some(known) => match known.chosen_by {
                Chooser::Project => {}
                Chooser::Environment if !own.has_own_key => {}
                _ => known.base = base()?,
            },
            None => upstreams.push(Upstream::new(&own.name, base()?, Chooser::Default)),
        }
        Ok(Self { models: upstreams, ..self.clone() })
    }

    /// The MCP server that a request to the proxy is for, and its address there.
    pub(super) fn route_mcp(&self, asked: &Uri) -> Option<(&McpUpstream, Uri)> {
        let name = asked.path().strip_prefix("/mcp/")?.trim_end_matches('/');
        let server = self.mcp.iter().find(|server| server.name.eq_ignore_ascii_case(name))?;
        let joiner = if server.endpoint.query().is_some() { '&' } else { '?' };
        let query = asked.query().map(|query| format!("{joiner}{query}")).unwrap_or_default();
        Some((server, format!("{}{query}", server.endpoint).parse().ok()?))
    }

    /// Where a proxy at `url` takes the requests for an upstream.
    pub(crate) fn address(url: &str, name: &str) -> String {
        let ending = match name {
            "openai" => "/v1",
            "vertex" => AS_IF_GOOGLE,
            _ => "",
        };
        format!("{url}/{name}{ending}")
    }

    /// The upstream's name, and the address there of a request to the proxy.
    pub(super) fn route(&self, asked: &Uri) -> Option<(&str, Uri)> {
        let path = asked.path().strip_prefix('/')?;
        let (name, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let upstream = self.models.iter().find(|upstream| upstream.name == name)?;
        let rest = rest.strip_prefix(AS_IF_GOOGLE).unwrap_or(rest);
        let is_default_vertex = name == "vertex" && upstream.chosen_by == Chooser::Default;
        let own_host = if is_default_vertex { vertex_host(rest) } else { None };
        let base = own_host.unwrap_or(upstream.base.clone());
        let is_versioned = base.path().trim_end_matches('/').ends_with("/v1");
        let unversioned = rest.strip_prefix("/v1").filter(|rest| rest.is_empty() || rest.starts_with('/'));
        // Anthropic's clients disagree on whether the base URL holds the version.
        let (version, rest) = match (name, unversioned) {
            ("anthropic", None) if rest.starts_with("/messages") && !is_versioned => ("/v1", rest),
            ("anthropic", Some(rest)) if is_versioned => ("", rest),
            ("openai", Some(rest)) => ("", rest),
            _ => ("", rest),
        };
        Some((&upstream.name, joined(&base, &format!("{version}{rest}"), asked.query())?))
    }

    /// The hosts of the upstreams that a client would reach through `HTTPS_PROXY`.
    pub(super) fn hosts(&self) -> impl Iterator<Item = String> {
        self.models.iter().filter_map(|upstream| Some(upstream.secure_address()?.0))
    }

    /// The pattern of each host that serves models.
    pub(super) fn host_patterns(&self) -> Vec<String> {
        self.providers.patterns().map(str::to_owned).chain(self.hosts()).collect()
    }

    /// The host and the port of each upstream.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (String, u16)> {
        self.models.iter().filter_map(|upstream| hosts::host_and_port(&upstream.base))
    }

    /// The address of each upstream by its name, without the parts that may hold a key.
    pub(crate) fn bases(&self) -> BTreeMap<String, String> {
        let named = |Upstream { name, base, .. }: &Upstream| {
            let (host, port) = hosts::host_and_port(base)?;
            Some((name.clone(), format!("{host}:{port}{}", base.path().trim_end_matches('/'))))
        };
        self.models.iter().filter_map(named).collect()
    }

    fn at(&self, host: &str, port: u16) -> Option<&Upstream> {
        self.models.iter().find(|upstream| {
            let usual = if upstream.base.scheme_str() == Some("https") { 443 } else { 80 };
            upstream.base.host().is_some_and(|own| hosts::normal(own) == host)
                && upstream.base.port_u16().unwrap_or(usual) == port
        })
    }

    pub(crate) fn is_for_models(&self, host: &str, port: u16) -> bool {
        self.providers.provider_at(host).is_some() || self.at(host, port).is_some()
    }

    /// The same as [`Self::route`], for a request that was sent to a model host itself.
    pub(super) fn route_host(&self, host: &str, port: u16, asked: &Uri) -> Option<(&str, Uri)> {
        let path = asked.path();
        if !path.starts_with('/') {
            return None;
        }
        let provider = self.providers.provider_at(host);
        // Another of the provider's own hosts, such as another region, is no stand-in for this one.
        let stands_in = |upstream: &&Upstream| {
            Some(&*upstream.name) == provider
                && upstream.chosen_by != Chooser::Found
                && upstream.base.host().and_then(|host| self.providers.provider_at(&hosts::normal(host)))
                    != provider
        };
        if let Some(Upstream { name, base, .. }) = self.models.iter().find(stands_in) {
            let has_version = name == "openai" || base.path().trim_end_matches('/').ends_with("/v1");
            let rest = match path.find("/v1/") {
                Some(at) if has_version => &path[at + "/v1".len()..],
                _ => path,
            };
            return Some((name, joined(base, rest, asked.query())?));
        }
        if let Some(plain) = self.at(host, port).filter(|upstream| upstream.secure_address().is_none()) {
            return Some((
                &plain.name,
                joined(&format!("http://{host}:{port}").parse().ok()?, path, asked.query())?,
            ));
        }
        let name = self.at(host, port).map(|upstream| &*upstream.name).or(provider)?;
        let port = if port == 443 { String::new() } else { format!(":{port}") };
        Some((name, joined(&format!("https://{host}{port}").parse().ok()?, path, asked.query())?))
    }

    pub(super) fn mounts(&self) -> String {
        let mcp = self.mcp.iter().map(|server| format!("/mcp/{}", server.name));
        self.models
            .iter()
            .map(|upstream| Self::address("", &upstream.name))
            .chain(mcp)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether the agent may have a client for Azure. Its calls to OpenAI must then be intercepted.
    pub(crate) fn has_azure(&self) -> bool {
        let (name, variables) = AZURE;
        let is_azure = |upstream: &Upstream| {
            upstream.name == name || upstream.variables().any(|it| variables.contains(&it))
        };
        self.models.iter().any(is_azure)
    }

    /// Whether a request for Azure has taken OpenAI's address for its own, so that another provider would get its key.
    /// `uri` is where it would go.
    pub(super) fn is_misled(&self, name: &str, uri: &Uri, headers: &HeaderMap) -> bool {
        let is_for_azure = headers.contains_key("api-key")
            || uri.query().is_some_and(|query| query.contains("api-version="));
        // Where the user has set the variable, the agent goes there with no spendgate too.
        let is_our_doing =
            |it: &Upstream| it.name == name && it.chosen_by == Chooser::Project && self.has_azure();
        name == "openai"
            && is_for_azure
            && (uri.host() == Some("api.openai.com") || self.models.iter().any(is_our_doing))
    }

    pub(super) fn refuse_loop(&self, port: u16) -> Result<(), Error> {
        let is_self =
            |uri: &Uri| uri.port_u16() == Some(port) && matches!(uri.host(), Some("127.0.0.1" | "localhost"));
        if let Some(McpUpstream { name, .. }) = self.mcp.iter().find(|server| is_self(&server.endpoint)) {
            return Err(Error::new(format!(
                "the MCP server {name} is this proxy itself; choose another port"
            )));
        }
        match self.models.iter().find(|upstream| is_self(&upstream.base)) {
            Some(upstream) => Err(Error::new(format!(
                "the upstream {} is this proxy itself; start it without {} set, and set that only for the agent",
                upstream.name,
                upstream.variables().next().unwrap_or("its variable")
            ))),
            None => Ok(()),
        }
    }
}

impl Upstream {
    fn new(name: &str, base: Uri, chosen_by: Chooser) -> Self {
        let name = name.to_owned();
        Self { name, base, chosen_by, usual_variables: Vec::new(), own_variable: None, is_built_in: false }
    }

    fn azure(around: &Surroundings) -> Option<Self> {
        let (name, variables) = AZURE;
        let given = |variable: &str| base(variable, &around.value(variable)?).ok();
        let base = variables.iter().find_map(|variable| given(variable));
        // A variable that names another resource is left as it is, and its calls are intercepted.
        let leads_there = |variable: &&str| match given(variable) {
            None => around.recorded.contains(*variable),
            own => own == base,
        };
        let usual_variables = Vec::from_iter(variables.iter().copied().filter(leads_there));
        // A replay needs no address.
        let base = base.unwrap_or(Uri::from_static("https://azure.invalid"));
        let upstream = Self { usual_variables, is_built_in: true, ..Self::new(name, base, Chooser::Found) };
        (!upstream.usual_variables.is_empty()).then_some(upstream)
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &str> {
        self.usual_variables.iter().copied().chain(self.own_variable.as_deref())
    }

    fn secure_address(&self) -> Option<(String, u16)> {
        if self.base.scheme_str() != Some("https") {
            return None;
        }
        hosts::host_and_port(&self.base)
    }
}

fn joined(base: &Uri, path: &str, query: Option<&str>) -> Option<Uri> {
    let query: Vec<&str> = [base.query(), query].into_iter().flatten().collect();
    let target = format!(
        "{}{path}{}{}",
        base.path().trim_end_matches('/'),
        if query.is_empty() { "" } else { "?" },
        query.join("&")
    );
    let mut parts = base.clone().into_parts();
    parts.path_and_query =
        Some(if target.starts_with('/') { target } else { format!("/{target}") }.parse().ok()?);
    Uri::from_parts(parts).ok()
}

/// Each location of Vertex but `global` has a host of its own.
fn vertex_host(path: &str) -> Option<Uri> {
    let location = path.split_once("/locations/")?.1.split('/').next()?;
    let host = match location {
        _ if location == "global" || !location.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
            return None;
        }
        "us" | "eu" => format!("aiplatform.{location}.rep"),
        _ => format!("{location}-aiplatform"),
    };
    format!("https://{host}.googleapis.com").parse().ok()
}

pub(super) fn variable_of(name: &str, suffix: &str) -> String {
    format!("{}_{suffix}", name.to_ascii_uppercase().replace('-', "_"))
}

fn base(origin: &str, url: &str) -> Result<Uri, Error> {
    address(origin, url, "https://api.openai.com/v1")
}

fn address(origin: &str, url: &str, example: &str) -> Result<Uri, Error> {
    let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    url.trim().parse().ok().filter(is_web).ok_or_else(|| {
        let shown = spendgate_core::util::Scrubber::default().scrub(url);
        Error::new(format!("{origin}: `{shown}` is not an address; write it like {example}"))
    })
}
