//! `CONNECT`: a tunnel to a model host is opened and metered, and any other is passed on untouched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::uri::Authority as Address;
use http::{Request, Uri, header};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use spendgate::Error;
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tower::{BoxError, ServiceExt};

use super::authority::Authority;
use super::{Upstreams, client, hosts};

const MAX_WAIT: Duration = Duration::from_secs(30);

pub(crate) struct Interceptor {
    authority: Authority,
    upstreams: Arc<Upstreams>,
    users_proxy: Matcher,
    hosts: Mutex<BTreeMap<String, Seen>>,
}

#[derive(Default)]
struct Seen {
    has_had_a_request: bool,
    /// A client broke off the handshake once it had our certificate.
    was_refused: bool,
}

/// A tunnel that has been granted. It begins once the reply has been sent.
pub(super) struct Granted {
    upgrade: OnUpgrade,
    opened: Opened,
    /// The connection to the real host, if it is not a model host.
    onward: Option<TcpStream>,
}

/// The destination of the requests in a tunnel. It overrides their own headers.
#[derive(Clone, Debug)]
pub(super) struct Opened {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) worker: usize,
}

impl Interceptor {
    pub(crate) fn new(upstreams: Arc<Upstreams>) -> Result<Self, Error> {
        let own = Vec::from_iter(upstreams.hosts());
        let authority = Authority::limited_to(
            own.iter().map(String::as_str).chain(hosts::domains().map(|domain| domain as &str)),
        )
        .map_err(|error| Error::new(format!("cannot make a certificate authority: {error}")))?;
        Ok(Self { authority, upstreams, users_proxy: Matcher::from_env(), hosts: Mutex::default() })
    }

    pub(crate) fn certificate(&self) -> String {
        self.authority.certificate()
    }

    /// Whether an entry of `NO_PROXY` would let a request to a model host go round the proxy.
    pub(crate) fn is_escaped_by(&self, entry: &str) -> bool {
        let is_any_host = entry == "*";
        let entry = hosts::normal(entry.split(':').next().unwrap_or_default().trim_start_matches(['*', '.']));
        let is_within = |host: &str| host == entry || host.ends_with(&format!(".{entry}"));
        is_any_host
            || hosts::provider_at(&entry).is_some()
            || hosts::domains().any(is_within)
            || self.upstreams.hosts().any(|host| is_within(&host))
    }

    /// The hosts for which a client would not take our certificate. Some clients only hang up, after the handshake.
    pub(crate) fn refused_hosts(&self) -> Vec<String> {
        let hosts = self.hosts();
        hosts
            .iter()
            .filter(|(_, seen)| seen.was_refused || !seen.has_had_a_request)
            .map(|(host, _)| host.clone())
            .collect()
    }

    pub(super) fn note_request(&self, host: &str) {
        if let Some(seen) = self.hosts().get_mut(host) {
            seen.has_had_a_request = true;
        }
    }

    fn hosts(&self) -> MutexGuard<'_, BTreeMap<String, Seen>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Grants a `CONNECT` request, or returns the status and message with which to refuse it.
    pub(super) async fn grant<B>(&self, request: Request<B>) -> Result<Granted, (u16, String)> {
        let address = request
            .uri()
            .authority()
            .filter(|authority| !authority.as_str().contains('@') && request.uri().scheme().is_none());
        let Some((address, port)) =
            address.and_then(|authority| Some((authority.clone(), authority.port_u16()?)))
        else {
            return Err((400, "CONNECT takes a host and a port, like api.openai.com:443".into()));
        };
        let opened =
            Opened { host: hosts::normal(address.host()), port, worker: worker_of(&request).unwrap_or(0) };
        let onward = if self.upstreams.is_for_models(&opened.host, port) {
            None
        } else {
            let connected = tokio::time::timeout(MAX_WAIT, self.connect(&address))
                .await
                .map_err(BoxError::from)
                .flatten();
            Some(
                connected
                    .map_err(|error| (502, format!("cannot reach {address}: {}", client::cause(&error))))?,
            )
        };
        Ok(Granted { upgrade: hyper::upgrade::on(request), opened, onward })
    }

    async fn connect(&self, address: &Address) -> Result<TcpStream, BoxError> {
        let target: Uri = format!("https://{address}").parse()?;
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        let Some(proxy) = self.users_proxy.intercept(&target) else {
            return Ok(connector.oneshot(target).await?.into_inner());
        };
        if proxy.uri().scheme_str() != Some("http") {
            return Err("a tunnel can only go on through an HTTPS_PROXY that starts with http://".into());
        }
        let tunnel = proxy
            .basic_auth()
            .into_iter()
            .cloned()
            .fold(Tunnel::new(proxy.uri().clone(), connector), Tunnel::with_auth);
        Ok(tunnel.oneshot(target).await?.into_inner())
    }

    /// Carries a tunnel to its end or, if it leads to a model host, returns the connection within it.
    pub(super) async fn begin(
        &self,
        granted: Granted,
    ) -> Result<Option<(TlsStream<TokioIo<Upgraded>>, Opened)>, BoxError> {
        let Granted { upgrade, opened, onward } = granted;
        let mut client = TokioIo::new(upgrade.await?);
        if let Some(mut onward) = onward {
            tokio::io::copy_bidirectional(&mut client, &mut onward).await?;
            return Ok(None);
        }
        let hello =
            tokio::time::timeout(MAX_WAIT, LazyConfigAcceptor::new(Default::default(), client)).await??;
        self.hosts().entry(opened.host.clone()).or_default();
        let handshake = hello.into_stream(self.authority.server_for(&opened.host)?).await;
        let is_alert =
            |error: &std::io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
        self.hosts().entry(opened.host.clone()).or_default().was_refused |=
            handshake.as_ref().is_err_and(is_alert);
        Ok(Some((handshake?, opened)))
    }
}

/// A proxy's address has no path, so a plugin gives its worker's number as the user name.
fn worker_of<B>(request: &Request<B>) -> Option<usize> {
    let encoded = request.headers().get(header::PROXY_AUTHORIZATION)?.to_str().ok()?.rsplit(' ').next()?;
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?.split(':').next()?.parse().ok()
}
